//! How a yielding twin is launched, and where it saves the blocks that it suspends.
//!
//! It takes the parameters of any [`crate::dispatch`], and then those of a [`Saving`]. Its launches
//! are always preemptible, and its workers use every SM of their fence.
//! `docs/internals/exactly-once.md` has the protocol.

use crate::companion::{Form, Twin, YieldingTwin};
use crate::control;
use crate::dispatch::{Dispatch, LoopMailbox, Room, parameters};

/// The most slots in a save area: more blocks than any GPU holds at once, and a power of two.
pub const MAX_SLOTS: u32 = 8192;
/// A slot starts with the number of its block. Shared memory follows, and then the threads.
pub const SLOT_HEADER_BYTES: u32 = 128;
/// The lanes of a warp keep each of their words side by side, in a row.
pub const ROW_BYTES: u32 = 128;
/// A thread's first word is the number of its yield point, or 0 if it has finished, or this.
pub const EXITED: u32 = u32::MAX;

/// A thread looks at its block's state once in about so many cycles, and one thread of the block
/// reads the host's words at most once in so many.
pub const POLL_CYCLES: u32 = 20_480;
pub const READ_CYCLES: u32 = POLL_CYCLES / 2;
/// It makes a new copy of them out of its turn if the last is so many ticks old. That is longer than
/// from one poll to the next, or else blocks that poll in step would all try.
pub const STALE_TICKS: u32 = 5;
/// All of a block's threads count their bytes, and the throttle's cost is that of so many.
pub const COST_BYTES: u32 = 32;

/// What the worker grids of one launch share, at [`Dispatch::tickets`]. It starts as zeros.
#[repr(C)]
pub struct Counters {
    /// From the top: blocks claimed (32 bits), blocks finished (32).
    pub tickets: u64,
    /// The suspended blocks that no worker has claimed. Below 0 there are none.
    pub suspended: i32,
    /// These count the places that have been given out in [`SaveArea::suspended`], to fill and to
    /// empty.
    pub suspensions: u32,
    pub resumptions: u32,
    pub without_room: u32,
}

/// The start of a save area, which the slots follow. A launch finds it as zeros, and leaves it so.
#[repr(C)]
pub struct SaveArea {
    /// A bit for each slot that a worker or a suspended block has.
    pub taken: [u32; MAX_SLOTS as usize / 32],
    /// A circular list of the slots whose blocks no worker has taken, each plus 1.
    pub suspended: [u32; MAX_SLOTS as usize],
}

/// The shared memory of a yielding twin's worker.
#[repr(C)]
pub struct Mailbox {
    /// The block that the worker runs, and whether that has been suspended before.
    pub step: u32,
    pub is_resumed: u32,
    pub slot: u32,
    /// [`Self::PREEMPTED`], [`Self::LACKS_SLOT`] and [`Self::RESTS`].
    pub state: u32,
    /// `%clock` when the host's words were last read.
    pub read_clock: u32,
    /// The bytes that the throttle has yet to charge for.
    pub moved: u32,
    /// The low half of `%globaltimer` at the last charge, and the nanoseconds to rest from then.
    pub charge_time: u32,
    pub rest: u32,
    /// The blocks that the worker has finished, and not yet added to the launch's count.
    pub finished: u32,
    /// Where threads may have exited, the others number themselves from this.
    pub ranks: u32,
}

impl Mailbox {
    pub const PREEMPTED: u32 = 1;
    pub const LACKS_SLOT: u32 = 2;
    pub const RESTS: u32 = 4;
}

// So a yielding twin has the dynamic shared memory of any other.
const _: () = assert!(size_of::<Mailbox>() <= size_of::<LoopMailbox>());

parameters! {
    /// The values of a yielding twin's last parameters.
    Saving {
        /// The device address of a [`SaveArea`] that no overlapping launch uses, aligned to 128.
        area: u64,
        /// Those of two 64-bit counts: of suspensions, and of blocks that could not be suspended
        /// for want of a slot.
        suspensions: u64,
        without_room: u64,
        slots: u32,
        slot_bytes: u32,
        /// Where the threads start in a slot.
        threads_at: u32,
    }
}

impl Saving {
    /// For a launch of the original with so many `threads` in a block and dynamic `shared_bytes`.
    /// The caller fills in the slots and the addresses.
    pub fn plan(twin: YieldingTwin, threads: u32, shared_bytes: u32) -> Self {
        let shared = twin.shared_bytes + shared_bytes;
        let threads_at = SLOT_HEADER_BYTES + shared.next_multiple_of(ROW_BYTES);
        let slot_bytes = threads_at + threads.div_ceil(32) * twin.thread_words * ROW_BYTES;
        Self { slot_bytes, threads_at, ..Self::default() }
    }

    /// The size of a save area with so many slots.
    pub fn area_bytes(&self, slots: u32) -> u64 {
        size_of::<SaveArea>() as u64 + u64::from(slots.min(MAX_SLOTS)) * u64::from(self.slot_bytes)
    }

    /// With as many slots as a save area of `bytes` has room for.
    pub fn in_area(self, area: u64, bytes: u64) -> Self {
        let room = bytes.saturating_sub(size_of::<SaveArea>() as u64) / u64::from(self.slot_bytes);
        Self { area, slots: room.min(MAX_SLOTS.into()) as u32, ..self }
    }
}

impl YieldingTwin {
    /// Plans a launch of 1 to [`crate::dispatch::MAX_BLOCKS`] blocks, each of which is a step.
    pub fn plan(&self, grid: [u32; 3], shared_bytes: u32) -> Dispatch {
        let anywhere = Room { partition_sms: 1, fence_sms: 1, last_sm: !0, workers_per_sm: 1 };
        Dispatch::plan(Twin { form: Form::Single, ..self.twin }, grid, shared_bytes, anywhere).1
    }

    /// The size of one worker grid. Where each worker runs one block, the reserve needs one more to
    /// wait for the launch's end.
    pub fn workers(&self, steps: u32, room: Room) -> u32 {
        match self.twin.form {
            Form::Single => steps + 1,
            Form::Loop { .. } => steps.min(room.fence_sms * room.workers_per_sm),
        }
    }
}

/// What [`Dispatch::pressed_cost`] is for a yielding twin.
pub fn cost(bytes_per_nanosecond: f64) -> u32 {
    control::cost(COST_BYTES, bytes_per_nanosecond)
}
