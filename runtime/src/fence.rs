//! The green context that holds a partition's launches in hardware.

use std::ffi::CString;
use std::mem::ManuallyDrop;

use parking_lot::Mutex;
use smcc_abi::dispatch::SM_SLOTS;

use crate::cuda::{
    Context, Device, Geometry, GreenContext, Memory, Module, Packed, Result, SmGroups, Status,
    Stream, api,
};

/// Another program may keep an SM busy through a round of the census.
const CENSUS_ROUNDS: usize = 1000;

pub struct Fence {
    pub sms: u32,
    /// A fence around the whole GPU needs none.
    green: Option<Green>,
}

/// A green context is for one thread at a time.
struct Green(Mutex<(GreenContext, Context)>);

/// The parts of a GPU that make a fence.
#[derive(Debug, PartialEq, Eq)]
struct Parts {
    sms: u32,
    groups: u32,
    with_rest: bool,
}

impl Parts {
    /// The smallest fence of at least `wanted` SMs. The SMs that fit in no group cannot hold a
    /// large cluster, so they never stand alone.
    fn smallest(wanted: u32, device_sms: u32, (groups, group_sms): (u32, u32)) -> Option<Self> {
        let rest = device_sms - groups * group_sms;
        let choices = (1..=groups).flat_map(|groups| {
            [(false, 0), (true, rest)].map(|(with_rest, extra)| Self {
                sms: groups * group_sms + extra,
                groups,
                with_rest,
            })
        });
        choices.filter(|it| it.sms >= wanted).min_by_key(|it| (it.sms, it.with_rest))
    }
}

impl Fence {
    pub fn around(device: Device, wanted: u32) -> Result<Self> {
        let whole = Self { sms: device.sms()?, green: None };
        if wanted == whole.sms {
            return Ok(whole);
        }
        let split = SmGroups::split(device)?;
        let parts = Parts::smallest(wanted, whole.sms, split.shape());
        let Some(parts) = parts.filter(|it| it.sms < whole.sms) else { return Ok(whole) };
        let green = split.fence(parts.groups, parts.with_rest)?;
        Ok(Self { sms: parts.sms, green: Some(Green(Mutex::new((green, green.context()?)))) })
    }

    pub fn is_whole_gpu(&self) -> bool {
        self.green.is_none()
    }

    /// A new stream inside the fence, unless every stream is.
    pub fn stream(&self, priority: i32) -> Result<Option<Stream>> {
        self.green.as_ref().map(|green| green.0.lock().0.stream(priority)).transpose()
    }

    /// Runs `work` with the fence's context current, if it has one.
    pub fn enter<T>(
        &self,
        work: impl FnOnce(Option<(GreenContext, Context)>) -> Result<T>,
    ) -> Result<T> {
        let Some(green) = &self.green else { return work(None) };
        let held = green.0.lock();
        held.1.enter(|| work(Some(*held)))
    }

    /// The values of `%smid` in the fence, which no driver call tells. `stream` is inside it.
    pub fn census(&self, stream: Stream) -> Result<Vec<usize>> {
        let ptx = CString::new(include_str!("census.ptx")).map_err(|_| Status::INVALID_VALUE)?;
        // The module stays loaded, since unloading one waits for the whole context.
        let kernel = *Module::load(&ptx)?.functions()?.first().ok_or(Status::NOT_FOUND)?;
        // So does freeing memory. The context takes these few bytes with it.
        let marks = ManuallyDrop::new(Memory::holding(&[0_u8; SM_SLOTS], stream)?);
        let mut arguments = Packed::default();
        arguments.push(&marks.address.to_ne_bytes());
        let geometry = Geometry { grid: [self.sms * 64, 1, 1], block: [1; 3], shared_bytes: 0 };
        kernel.load()?;
        for _ in 0..CENSUS_ROUNDS {
            kernel.launch(geometry, &[], &arguments, stream)?;
            let marked = marks.read(stream)?;
            let sms: Vec<_> = (0..SM_SLOTS).filter(|&sm| marked[sm] != 0).collect();
            if sms.len() == self.sms as usize {
                return Ok(sms);
            }
        }
        Err(Status::NOT_SUPPORTED)
    }
}

impl Drop for Green {
    fn drop(&mut self) {
        _ = api::cuGreenCtxDestroy(self.0.get_mut().0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_round_up_to_groups_and_the_rest() {
        let on_h100 = |wanted| Parts::smallest(wanted, 132, (15, 8)).unwrap();
        let sizes = [1, 8, 9, 17, 33, 64, 68, 121, 131].map(|wanted| on_h100(wanted).sms);
        assert_eq!(sizes, [8, 8, 16, 20, 36, 64, 68, 124, 132]);
        assert_eq!(on_h100(33), Parts { sms: 36, groups: 3, with_rest: true });
        let without_rest = Parts::smallest(5, 108, (54, 2));
        assert_eq!(without_rest, Some(Parts { sms: 6, groups: 3, with_rest: false }));
    }
}
