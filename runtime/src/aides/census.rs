//! Finds the values of `%smid` in a fence, which no driver call tells.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use smcc_abi::dispatch::SM_SLOTS;

use super::Aide;
use crate::cuda::{Mapped, Result, Status};
use crate::fence::{Fence, Site};

pub struct Census {
    kernel: Aide,
    /// For each SM, the last census that found it.
    marks: Mapped<AtomicU32>,
    taken: AtomicU32,
}

impl Census {
    pub(super) fn load() -> Result<Self> {
        let kernel = Aide::load(include_str!("census.ptx"))?;
        Ok(Self { kernel, marks: Mapped::new(SM_SLOTS)?, taken: AtomicU32::new(0) })
    }

    /// `site`, or failing a census, all the SMs of its fence, which are the tenant's too.
    pub fn trim(&self, site: Site, patience: Duration) -> Site {
        let fence = &site.fence;
        if site.has_spares() && fence.smids.get().is_none() {
            _ = self.take(fence, patience).map(|it| fence.smids.set(it));
        }
        if fence.smids.get().is_some() { site } else { Site { sms: fence.sms, ..site } }
    }

    /// Other kernels may keep an SM full, so it goes round until it has seen all, or gives up.
    fn take(&self, fence: &Fence, patience: Duration) -> Result<Vec<u32>> {
        let (number, start) = (self.taken.fetch_add(1, Relaxed) + 1, Instant::now());
        let stream = fence.stream(i32::MIN)?;
        let found = loop {
            let marked = (0..).zip(&*self.marks).filter(|(_, it)| it.load(Relaxed) == number);
            let sms: Vec<_> = marked.map(|(sm, _)| sm).collect();
            if sms.len() == fence.sms as usize {
                break Ok(sms);
            }
            if start.elapsed() > patience {
                break Err(Status::NOT_READY);
            }
            if !stream.is_pending() {
                _ = self.kernel.launch(
                    fence.sms * 64,
                    &[self.marks.address(0), number.into()],
                    stream,
                );
            }
        };
        stream.destroy();
        found
    }
}
