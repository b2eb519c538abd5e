//! The words that the worker grids of a preemptible launch share. A grid may start after its launch
//! has ended, so each launch has words of its own, which are used again only once all have gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smcc_abi::control::LaunchStatus;
use smcc_abi::yielding::Counters;

use super::DeferredDrop;
use super::pool::{Pool, Pooled};
use crate::cuda::{Mapped, Memory, RelaxedCapture, Stream, api};
use crate::error::Result;

const LAUNCHES_IN_SLAB: usize = 256;
/// Any other twin uses only the first word of these.
const COUNTER_BYTES: usize = size_of::<Counters>();

pub type SlabHandle = Arc<Pooled<CounterSlab>>;

pub struct CounterSlab {
    words: Memory,
    statuses: Mapped<LaunchStatus>,
}

#[derive(Default)]
pub struct CounterSlabs(Pool<CounterSlab>);

/// One launch's place in a slab.
#[derive(Clone)]
pub struct LaunchCounters {
    pub(super) slab: SlabHandle,
    index: usize,
}

impl CounterSlabs {
    /// For the next launch in `stream`, which follows the one that had the `last`.
    pub fn next(
        &self,
        last: &mut Option<LaunchCounters>,
        stream: Stream,
        deferred: &DeferredDrop,
    ) -> Result<LaunchCounters> {
        let (slab, index) = match last.take() {
            Some(last) if last.index + 1 < LAUNCHES_IN_SLAB => (last.slab, last.index + 1),
            full => {
                full.into_iter().for_each(|it| deferred.behind(stream, it));
                let new = || CounterSlab::new().map(|it| self.0.adopt(it));
                let slab = self.0.take().map_or_else(new, Ok)?;
                api::cuMemsetD8Async(
                    slab.words.address,
                    0,
                    LAUNCHES_IN_SLAB * COUNTER_BYTES,
                    stream,
                )?;
                (Arc::new(slab), 0)
            }
        };
        let LaunchStatus { state, progress, notices } = &slab.statuses[index];
        notices.iter().chain([state, progress]).for_each(|it| it.store(0, Relaxed));
        Ok(last.insert(LaunchCounters { slab, index }).clone())
    }
}

impl CounterSlab {
    fn new() -> Result<Self> {
        let _relaxed = RelaxedCapture::begin();
        let words = Memory::new(LAUNCHES_IN_SLAB * COUNTER_BYTES)?;
        Ok(Self { words, statuses: Mapped::new(LAUNCHES_IN_SLAB)? })
    }
}

impl LaunchCounters {
    /// That of the word from which workers claim steps.
    pub fn word_address(&self) -> u64 {
        self.slab.words.address + (self.index * COUNTER_BYTES) as u64
    }

    pub fn status(&self) -> &LaunchStatus {
        &self.slab.statuses[self.index]
    }

    pub fn status_address(&self) -> u64 {
        self.slab.statuses.address(self.index)
    }
}
