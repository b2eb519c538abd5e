//! How a twin is launched: its queue, its extra parameters, and the size of its worker grid.
//!
//! The queue counts steps. A step is one block, or for a twin that interleaves, a few neighbouring
//! blocks in one row of the grid, or for one whose workers are clusters, a cluster.
//! `docs/internals/exactly-once.md` argues that the protocol runs every block once.
//!
//! A fixed launch has one worker grid, which runs it to its end. A preemptible launch has worker
//! grids that come and go, as the words in [`crate::control`] say.

use std::array;

use crate::companion::{Form, Twin};

/// SMs are told apart by `%smid` modulo this, which is a power of two.
pub const SM_SLOTS: usize = 256;

/// Room for either mailbox. In a kernel that uses dynamic shared memory it lies after the kernel's
/// own, whose alignment may matter.
const MAILBOX_BYTES: u32 = size_of::<LoopMailbox>() as u32;
/// A chunk should outlast the claim that fetches it many times over.
const CHUNK_CYCLES: u32 = 24_000;
/// Bounds the imbalance when heavy blocks follow a run of light ones.
const MAX_STEPS: u32 = 16;
/// A chunk has at most so many times the steps of the worker's last one. It is a power of two.
pub const CHUNK_GROWTH: u32 = 4;
/// How long a worker that waits on the queue sleeps between reads.
pub const QUEUE_POLL_NANOSECONDS: u32 = 1000;
/// Reads of a queue that does not move, before a waiting worker strays.
const PATIENCE: u32 = 1 << 20;
/// Keeps step numbers, and the claims past the last, within 32 bits.
pub const MAX_BLOCKS: u64 = 1 << 30;
/// A twin's clusters lie in one row, and ptxas finds a block's place in its cluster by dividing its
/// index in single precision. This keeps that exact.
pub const MAX_CLUSTERED_BLOCKS: u64 = 1 << 21;

/// The device memory that the workers of one grid share. They find it as zeros, and leave it so.
#[repr(C)]
pub struct Queue {
    /// From the top: steps claimed (32 bits), workers admitted (16), workers that have left (16).
    pub word: u64,
    /// Keeps the ranks out of the word's cache line.
    padding: [u64; 15],
    /// For each SM, the workers on it.
    pub ranks: [Rank; SM_SLOTS],
}

pub type Rank = u32;

impl Queue {
    /// Where the two upper counts start in [`Self::word`].
    pub const CLAIMED_SHIFT: u32 = 32;
    pub const ADMITTED_SHIFT: u32 = 16;
}

/// The shared memory of a worker that loops. Its leader claims steps in chunks, and passes them to
/// the other threads in runs: the part of a chunk in one row of the grid.
#[repr(C)]
pub struct LoopMailbox {
    /// Columns of the grid of steps.
    pub run_start: u32,
    pub run_end: u32,
    pub run_y: u32,
    pub run_z: u32,
    /// The steps that are left of the chunk.
    pub next_step: u32,
    pub chunk_end: u32,
    /// How many steps were last claimed, and `%clock` at that time.
    pub chunk_steps: u32,
    pub claim_clock: u32,
    /// The SM in whose rank the worker was counted.
    pub ranked_sm: u32,
    pub steps_run: u32,
    /// In a preemptible launch, the low half of `%globaltimer` at the last claim.
    pub claim_time: u32,
}

/// The shared memory of each block of a worker that does not loop.
#[repr(C)]
pub struct SingleMailbox {
    pub step: u32,
    /// In a cluster, the SM that the block is on.
    pub sm: u32,
}

/// One parameter that a twin has after the original's. PTX names it `__smcc_<name>`, and the
/// manifest gives that name to users.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub ptx_type: &'static str,
    pub offset: usize,
}

/// Defines a struct whose fields are parameters of a kernel, in order.
macro_rules! parameters {
    ($(#[$about:meta])* $struct:ident { $($(#[$doc:meta])* $name:ident: $type:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(C)]
        pub struct $struct {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl $struct {
            pub const PARAMETERS: &[$crate::dispatch::Parameter] = &[$($crate::dispatch::Parameter {
                name: stringify!($name),
                ptx_type: stringify!($type),
                offset: std::mem::offset_of!(Self, $name),
            },)*];

            /// In the order of [`Self::PARAMETERS`].
            pub fn values(&self) -> impl Iterator<Item = u64> + use<> {
                [$(u64::from(self.$name),)*].into_iter()
            }
        }
    };
}
pub(crate) use parameters;

parameters! {
    /// The values of a twin's extra parameters.
    Dispatch {
        /// The device address of a [`Queue`] that no overlapping worker grid uses. A preemptible
        /// launch needs one only if `gate` is not 0.
        queue: u64,
        /// The word from which steps are claimed: the queue's, or else one that all the worker
        /// grids of a preemptible launch share, whose lower half counts the steps that have been
        /// run.
        tickets: u64,
        /// The launch's [`crate::control::LaunchStatus`], or 0 if the launch is fixed.
        status: u64,
        /// The partition's [`crate::control::ControlBlock`].
        control: u64,
        /// The addresses of the host's words, of which the control block has a copy.
        taken_at: u64,
        generation_at: u64,
        /// The device address of a 64-bit count of the workers that ran outside the partition.
        strays: u64,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        /// Blocks in a step.
        grain: u32,
        /// Steps in a row of the grid.
        columns: u32,
        /// With `shift_x`, divides by `columns`.
        magic_x: u32,
        shift_x: u32,
        /// With `shift_y`, divides by the rows of steps: `grid_y`, over the height of any clusters.
        magic_y: u32,
        shift_y: u32,
        steps: u32,
        /// The first steps, which go to the workers by their index with no claim. It is the number
        /// of workers, or else 0.
        dealt: u32,
        /// The most steps in a chunk.
        max_steps: u32,
        /// 2^32 over twice `crew`, with which chunks shrink toward the end of the queue.
        taper: u32,
        chunk_cycles: u32,
        /// How many workers an SM admits, or 0 if all are admitted.
        gate: u32,
        /// An SM with a higher `%smid` is a spare of the fence, and admits none.
        last_sm: u32,
        /// How many workers the whole partition admits.
        crew: u32,
        /// How often a worker that is not admitted reads a queue that stands still before it
        /// strays.
        patience: u32,
        /// The worker grid is preempted when the tenant's generation differs from this in the bits
        /// of `heeds`: the lowest 16, or none.
        generation: u32,
        heeds: u32,
        /// And when any of these bits is taken.
        yields: u32,
        /// The index in [`crate::control::LaunchStatus::notices`] of the flag that it then sets.
        notice: u32,
        /// Differs from that of the partition's other worker grids.
        serial: u32,
        /// The [`crate::control::cost`] of memory while nothing is taken, and while anything is.
        /// With 0 it is free.
        calm_cost: u32,
        pressed_cost: u32,
        /// The mailbox's offset in dynamic shared memory.
        mailbox: u32,
        /// If not 0, a looping twin asks that the data it streams be evicted from L2 first.
        evicts: u32,
    }
}

/// Where a launch goes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub partition_sms: u32,
    /// At least `partition_sms`.
    pub fence_sms: u32,
    /// The highest `%smid` of the partition, if the fence has more SMs.
    pub last_sm: u32,
    /// How many blocks of the twin an SM can hold at once; at least 1.
    pub workers_per_sm: u32,
}

impl Room {
    /// Of the workers that cannot loop and that the fence holds at once, how many are sure to run.
    /// Each of the others waits, for it has a block in one of the places on the spare SMs.
    pub fn beside_waiting(&self, in_fence: u32) -> u32 {
        in_fence.saturating_sub(self.spare_places())
    }

    fn spare_places(&self) -> u32 {
        (self.fence_sms - self.partition_sms) * self.workers_per_sm
    }
}

/// The dynamic shared memory of a twin whose original is launched with `bytes`.
pub fn shared_bytes(bytes: u32) -> u32 {
    mailbox_offset(bytes) + MAILBOX_BYTES
}

fn mailbox_offset(shared_bytes: u32) -> u32 {
    shared_bytes.next_multiple_of(4)
}

impl Dispatch {
    /// Plans a fixed launch of 1 to [`MAX_BLOCKS`] blocks. Returns the twin's grid and
    /// parameters, in which the caller fills in the addresses.
    pub fn plan(twin: Twin, grid: [u32; 3], shared_bytes: u32, room: Room) -> ([u32; 3], Self) {
        let [grid_x, grid_y, grid_z] = grid;
        let capacity = room.partition_sms * room.workers_per_sm;
        // Interleave only once there are more blocks than workers to give them to.
        let grain = match twin.form {
            Form::Single => 1,
            Form::Loop { width } => (grid_x * grid_y * grid_z).div_ceil(capacity).min(width),
        };
        let columns = grid_x.div_ceil(grain);
        let ((magic_x, shift_x), (magic_y, shift_y)) = (reciprocal(columns), reciprocal(grid_y));
        let mut dispatch = Self {
            grid_x,
            grid_y,
            grid_z,
            grain,
            columns,
            magic_x,
            shift_x,
            magic_y,
            shift_y,
            steps: columns * grid_y * grid_z,
            chunk_cycles: CHUNK_CYCLES,
            last_sm: room.last_sm,
            patience: PATIENCE,
            mailbox: mailbox_offset(shared_bytes),
            ..Self::default()
        };
        let workers = match twin.form {
            Form::Single => dispatch.plan_single(room),
            Form::Loop { .. } => [dispatch.plan_loop(twin.polls, room), 1, 1],
        };
        (workers, dispatch)
    }

    /// The same, for a launch in clusters of a size that divides the grid. No more workers can
    /// touch the spare SMs than blocks fit on them, so the plan is that for a grid of clusters.
    pub fn plan_clusters(
        twin: Twin,
        [grid, cluster]: [[u32; 3]; 2],
        shared_bytes: u32,
        room: Room,
    ) -> ([u32; 3], Self) {
        let clusters = array::from_fn(|axis| grid[axis] / cluster[axis]);
        let (workers, plan) = Self::plan(twin, clusters, shared_bytes, room);
        let [grid_x, grid_y, grid_z] = grid;
        let blocks = array::from_fn(|axis| workers[axis] * cluster[axis]);
        (blocks, Self { grid_x, grid_y, grid_z, ..plan })
    }

    fn plan_single(&mut self, room: Room) -> [u32; 3] {
        if room.spare_places() == 0 {
            self.dealt = self.steps;
            return [self.grid_x, self.grid_y, self.grid_z];
        }
        // No worker counts itself as admitted, so those on the spare SMs wait until the queue is
        // empty.
        self.crew = 1;
        [self.steps + room.spare_places(), 1, 1]
    }

    /// Plans one worker grid of a preemptible launch, whose steps are those of this plan. Returns
    /// its number of workers and its parameters, in which the caller fills in the addresses and
    /// what preempts or throttles it.
    pub fn plan_worker_grid(self, room: Room) -> (u32, Self) {
        let mut dispatch = Self { dealt: 0, last_sm: room.last_sm, ..self };
        (dispatch.plan_admission(room), dispatch)
    }

    fn plan_loop(&mut self, polls: bool, room: Room) -> u32 {
        self.max_steps = if polls { 1 } else { MAX_STEPS };
        let workers = self.plan_admission(room);
        // A worker on a spare SM could not give an assigned step back.
        if self.gate > 0 {
            return workers;
        }
        // Blocks that poll come one at a time, which the hardware does best. Assigning only some
        // would let later blocks take the place of an earlier one for which they wait.
        self.dealt = if polls { self.steps } else { workers };
        self.dealt
    }

    /// Returns how many workers it takes for enough to be admitted.
    fn plan_admission(&mut self, room: Room) -> u32 {
        let per_sm = self.steps.div_ceil(room.partition_sms).min(room.workers_per_sm);
        self.crew = per_sm * room.partition_sms;
        self.taper = u32::MAX / (2 * self.crew);
        let has_spares = room.fence_sms > room.partition_sms;
        self.gate = if has_spares { per_sm } else { 0 };
        if has_spares { room.fence_sms * room.workers_per_sm } else { self.crew.min(self.steps) }
    }
}

/// The `(magic, shift)` for which `n / divisor == (mul_hi(n, magic) + n) >> shift`, for any `n`
/// under 2^31 (Granlund and Montgomery).
fn reciprocal(divisor: u32) -> (u32, u32) {
    let (divisor, shift) = (u64::from(divisor), divisor.next_power_of_two().ilog2());
    (((((1 << shift) - divisor) << 32) / divisor + 1) as u32, shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reciprocals_divide_exactly() {
        let most = MAX_BLOCKS as u32;
        for divisor in (1..2000).chain([65_535, 65_537, most / 3, most - 1, most]) {
            let (magic, shift) = reciprocal(divisor);
            let last_multiple = most / divisor * divisor;
            for n in [0, divisor - 1, divisor, last_multiple - 1, last_multiple, most] {
                let high = ((u64::from(n) * u64::from(magic)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
            }
        }
    }
}
