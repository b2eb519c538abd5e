//! Measures how much of the memory bandwidth a launch takes, whoever compiled its kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use smcc_abi::control::CLAIM;

use super::kernel::HelperKernel;
use crate::cuda::{Device, Mapped, Memory, Stream};
use crate::error::{Logged, Result};
use crate::resources::pool::{Pool, Pooled};

const READINGS: usize = 4096;
const LINE_BYTES: usize = 16 * 4224;
const MOST_MICROSECONDS: f32 = 1000.0;

pub struct MemoryPressure {
    kernel: HelperKernel,
    start_gate: HelperKernel,
    lines: Memory,
    results: Arc<Results>,
    free: Pool<usize>,
}

struct Results {
    /// The cycles of a load before the launch and beside it, and whether the kernel started too
    /// late.
    words: Mapped<[AtomicU32; 3]>,
    /// The fewest cycles that a load has taken before any launch.
    unloaded: AtomicU32,
}

/// The result of one measurement, when it comes.
pub struct Reading {
    index: Pooled<usize>,
    results: Arc<Results>,
}

impl MemoryPressure {
    pub(super) fn load(device: Device) -> Result<Self> {
        let free = Pool::default();
        free.add(0..READINGS);
        Ok(Self {
            // Warps beside it would slow it however little they load.
            kernel: HelperKernel::load(include_str!("memory_pressure.ptx"))?
                .alone_on_its_sm(device)?,
            start_gate: HelperKernel::load(include_str!("start_gate.ptx"))?,
            lines: Memory::new(LINE_BYTES)?,
            results: Arc::new(Results { words: Mapped::new(READINGS)?, unloaded: u32::MAX.into() }),
            free,
        })
    }

    /// Measures, from `beside`, the next launch in `stream`, which lasts about `microseconds`. That
    /// waits until the measuring kernel runs, since it may leave no room for it later.
    pub fn start(
        &self,
        (stream, beside): (Stream, Stream),
        microseconds: f32,
        taken_address: u64,
    ) -> Result<Reading> {
        let index = self.free.take().ok_or("too many measurements are on their way")?;
        self.results.words[*index].iter().for_each(|it| it.store(0, Relaxed));
        let window = (0.7 * microseconds.min(MOST_MICROSECONDS) * 1000.0) as u64;
        let reading = self.results.words.address(*index);
        let arguments = [self.lines.address, taken_address, reading, window, CLAIM.into()];
        self.kernel.launch(1, &arguments, beside)?;
        self.start_gate.launch(1, &[reading], stream).logged();
        Ok(Reading { index, results: self.results.clone() })
    }
}

impl Reading {
    pub fn has_ended(&self) -> bool {
        self.results.words[*self.index][1].load(Relaxed) != 0
    }

    /// Roughly, the share of the nominal bandwidth that was in use.
    pub fn share(&self) -> Option<f32> {
        let Results { words, unloaded } = &*self.results;
        let [before, beside, was_late] = words[*self.index].each_ref().map(|it| it.load(Relaxed));
        let unloaded = unloaded.fetch_min(before, Relaxed).min(before);
        // The curve of a queue. The factor fits a copy on 8 to 68 SMs of an H100.
        (beside > 1 && was_late == 0)
            .then(|| (1.7 * (1.0 - unloaded as f32 / beside as f32)).clamp(0.0, 0.9))
    }
}
