//! The device memory in which yielding twins keep their suspended blocks. A launch leaves its area
//! clear, so one serves any series of launches that never overlap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smcc_abi::yielding::SaveArea;

use super::Counter;
use crate::cuda::{Memory, RelaxedCapture, Stream, api};
use crate::error::Result;

/// All the registers and shared memory of an SM.
const BYTES_FOR_AN_SM: u64 = 512 << 10;
/// Launches in further streams run with none.
const MOST_AREAS: usize = 4;

pub struct SaveAreas {
    /// Of each.
    pub bytes: u64,
    made: AtomicUsize,
}

/// Takes an area when it is first asked for one, and keeps it.
#[derive(Default)]
pub struct SaveAreaSlot(Option<Memory>);

impl SaveAreas {
    pub fn new(gpu_sms: u32) -> Self {
        Self { bytes: BYTES_FOR_AN_SM * u64::from(gpu_sms), made: 0.into() }
    }

    /// It is clear for the work that follows in `stream`.
    fn make(&self, stream: Stream) -> Result<Memory> {
        let add = |it| (it < MOST_AREAS).then_some(it + 1);
        self.made.fetch_update(Relaxed, Relaxed, add).or(Err("every save area is in use"))?;
        let _relaxed = RelaxedCapture::begin();
        let clear = |it: Memory| {
            api::cuMemsetD8Async(it.address, 0, size_of::<SaveArea>(), stream).map(|()| it)
        };
        let made = Memory::new(self.bytes as usize).and_then(clear);
        made.inspect_err(|_| _ = self.made.fetch_sub(1, Relaxed))
    }
}

impl SaveAreaSlot {
    /// For a launch in `stream`. The bytes of a new area are added to the `counter`.
    pub fn address(&mut self, areas: &SaveAreas, stream: Stream, counter: Counter) -> Result<u64> {
        let area = match &mut self.0 {
            Some(area) => area,
            none => none.insert(areas.make(stream).inspect(|_| counter.add(areas.bytes))?),
        };
        Ok(area.address)
    }
}
