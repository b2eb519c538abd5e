//! What running workers read from the host and write to it. `docs/internals/exactly-once.md` has
//! the protocol.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A GPU's `taken` word has a bit for each unit whose tenant is at work now, and these.
pub const MAX_UNITS: u32 = 30;
/// A latency tenant is at work, so batch tenants are to keep to the SMs that it leaves them.
pub const CLAIM: u32 = 1 << 30;
/// It leaves them none: work that gives way is to wait.
pub const HOLD: u32 = 1 << 31;

/// The throttle has one account for while nothing is taken, and one for while anything is.
pub const ACCOUNTS: usize = 2;
/// A [`cost`] is in nanoseconds, with so many bits after the point.
pub const COST_SHIFT: u32 = 16;
/// The most bandwidth, as a time, that a partition can save up while it is idle.
pub const BURST_NANOSECONDS: u32 = 32_000;
/// How long a throttled worker sleeps before it reads the host's words again.
pub const THROTTLE_POLL_NANOSECONDS: u32 = 2000;

/// The time, by `%globaltimer`, up to which a partition has spent its bandwidth.
pub type Account = u64;
/// Tells a partition's worker grids apart.
pub type Serial = u32;
/// The flag by which a worker grid that has been preempted asks the host for another.
pub type Notice = AtomicU32;

/// Device memory that all a partition's workers share. It starts as zeros.
#[repr(C)]
pub struct ControlBlock {
    /// A copy of the host's words, since a thousand workers cannot all read across the bus. From
    /// the top: the tick at which it was made (16 bits), the generation (16), `taken` (32).
    pub host_words: u64,
    /// Not 0 while a worker is making that copy.
    pub copy_lock: u32,
    pub spent: [Account; ACCOUNTS],
    /// For each notice, the last worker grid to set it. Only one of a grid's workers does, since
    /// writes across the bus are slow too.
    pub last_serials: [Serial; MAX_UNITS as usize],
}

impl ControlBlock {
    /// The host's words are copied once in this time, which is a power of two.
    pub const TICK_NANOSECONDS: u32 = 4096;
    /// How much of the generation the copy has. The tick has the rest of that half.
    pub const GENERATION_BITS: u32 = 16;
    /// One in so many workers offers to make a given tick's copy. It is a power of two.
    pub const COPY_TURNS: u32 = 16;
    /// A worker that finds a copy this old makes the next, or waits for it.
    pub const STALE_TICKS: u32 = 3;
    /// How long it then sleeps between reads.
    pub const COPY_POLL_NANOSECONDS: u32 = 500;
}

/// Host memory in which the workers of one preemptible launch report. It starts as zeros.
#[derive(Default)]
#[repr(C)]
pub struct LaunchStatus {
    /// What the launch's stream waits for: [`Self::FINISHED`] and [`Self::RELEASED`].
    pub state: AtomicU32,
    /// From the top: the cycles that some worker's last chunk took (27 bits), and its steps (5).
    pub progress: AtomicU32,
    /// The worker grids in one fence have the same one.
    pub notices: [Notice; MAX_UNITS as usize],
}

impl LaunchStatus {
    /// Every step has been run.
    pub const FINISHED: u32 = 1;
    /// The host lets the launch's reserve grid start before that.
    pub const RELEASED: u32 = 2;

    /// The bits of [`Self::progress`] that count steps.
    pub const PROGRESS_STEPS: u32 = 31;
    /// The progress is reported once in so many of the control block's ticks, a power of two.
    pub const REPORT_TICKS: u32 = 64;

    /// A notice as a worker sets it, and once the host has read it.
    pub const GIVEN: u32 = 1;
    const TAKEN: u32 = 2;

    pub fn is_finished(&self) -> bool {
        self.state.load(SeqCst) & Self::FINISHED != 0
    }

    /// Whether all before the launch in its stream is done, so that a worker grid can be added at
    /// any time.
    pub fn has_started(&self) -> bool {
        self.progress.load(SeqCst) != 0 || self.has_been_preempted()
    }

    /// The notices that have been set since the last call, a bit for each.
    pub fn take_notices(&self) -> u32 {
        let take = |it: &AtomicU32| {
            it.load(SeqCst) == Self::GIVEN && it.swap(Self::TAKEN, SeqCst) == Self::GIVEN
        };
        self.notices.iter().rev().fold(0, |bits, it| bits << 1 | u32::from(take(it)))
    }

    /// Whether a worker grid has left, and no step has been reported since the last call. One
    /// report is not enough to go by for long: it may be from a worker that was about to leave.
    pub fn may_lack_workers(&self) -> bool {
        self.has_been_preempted() && self.progress.swap(0, SeqCst) & Self::PROGRESS_STEPS == 0
    }

    fn has_been_preempted(&self) -> bool {
        self.notices.iter().any(|it| it.load(SeqCst) != 0)
    }

    /// The cycles that a step has lately taken, once any has been run.
    pub fn step_cycles(&self) -> Option<u32> {
        let progress = self.progress.load(SeqCst);
        (progress & !Self::PROGRESS_STEPS).checked_div(progress & Self::PROGRESS_STEPS)
    }
}

/// What a worker pays, in 2^-16 ns, for each byte that its leader moves. Its other `threads` are
/// taken to move as many.
pub fn cost(threads: u32, bytes_per_nanosecond: f64) -> u32 {
    (f64::from(threads) * f64::from(1 << COST_SHIFT) / bytes_per_nanosecond).ceil() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_report_of_a_preempted_grid_counts_only_once() {
        let (status, report) = (LaunchStatus::default(), 6400 | 2);
        assert!(!status.has_started() && !status.may_lack_workers());
        status.notices[3].store(LaunchStatus::GIVEN, SeqCst);
        assert_eq!([status.take_notices(), status.take_notices()], [1 << 3, 0]);
        status.progress.store(report, SeqCst);
        assert_eq!(status.step_cycles(), Some(3200));
        assert_eq!([status.may_lack_workers(), status.may_lack_workers()], [false, true]);
        assert!(status.has_started());
    }
}
