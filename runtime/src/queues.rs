//! A partition's supply of queues. A queue resets itself, so it can serve any series of launches
//! that never overlap: those of one lane, or of one node of an executable graph.

use smcc_abi::dispatch::Queue;

use crate::cuda::{Event, Memory, RelaxedCapture, Result, Status, Stream};
use crate::fence::Fence;
use crate::ledger;

const QUEUES_IN_SLAB: usize = 256;

pub struct Queues {
    idle: Queue,
    /// For filling slabs without waiting for the program's work.
    stream: Stream,
    slabs: Vec<Memory>,
    free: Vec<u64>,
    /// Queues that are free once their event has passed.
    retired: Vec<(Event, Vec<u64>)>,
    /// The ledger's counters on the device, if the fence has spare SMs onto which workers can
    /// stray.
    pub ledger: Option<u64>,
}

impl Queues {
    pub fn new(fence: &Fence, partition_sms: u32) -> Result<Self> {
        let stream = fence.stream(0)?.map_or_else(Stream::new, Ok)?;
        let (slabs, free, retired) = Default::default();
        let mut queues = Self { idle: Queue::new([]), stream, slabs, free, retired, ledger: None };
        if fence.sms > partition_sms {
            queues.idle = Queue::new(fence.census(stream)?.split_off(partition_sms as usize));
            queues.ledger = Some(Memory::share(ledger::counters())?);
        }
        queues.grow().map(|()| queues)
    }

    pub fn take(&mut self) -> Result<u64> {
        if self.free.is_empty() {
            for (event, queues) in self.retired.extract_if(.., |(event, _)| !event.is_pending()) {
                event.destroy();
                self.free.extend(queues);
            }
        }
        if self.free.is_empty() {
            self.grow()?;
        }
        self.free.pop().ok_or(Status::NOT_FOUND)
    }

    fn grow(&mut self) -> Result<()> {
        let _relaxed = RelaxedCapture::begin();
        let slab = Memory::holding(&vec![self.idle.clone(); QUEUES_IN_SLAB], self.stream)?;
        self.free.extend((slab.address..).step_by(size_of::<Queue>()).take(QUEUES_IN_SLAB));
        self.slabs.push(slab);
        Ok(())
    }

    /// Takes back queues whose last launch comes before `after`, and the event with them.
    pub fn retire(&mut self, after: Event, queues: Vec<u64>) {
        self.retired.push((after, queues));
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        self.retired.iter().for_each(|(event, _)| event.destroy());
        self.stream.destroy();
    }
}
