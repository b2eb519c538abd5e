//! Finds a moment at which a context has no work.
//!
//! To make a green context, load a kernel or grow a pool of streams, the driver waits for all the
//! context's work, and some of that may be waiting for the program's next call. So smcc does these
//! only while it holds an [`Idle`], and until then uses what exists.
//!
//! A program that always has work queued is held back while that work drains. The wait ends as soon
//! as the work stops moving, and is not repeated until it has moved again.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};

use super::capture;
use crate::cuda::{Context, OwnedEvent, RelaxedCapture, api};
use crate::error::{Logged, Result};

/// A launch counts as at most so many microseconds, and as that many unless it is known to be
/// short.
pub const LONG_LAUNCH: f32 = 128.0;
/// A milestone follows so many. Together they cover more launches than the driver queues.
const MICROSECONDS_PER_MILESTONE: usize = 16 * LONG_LAUNCH as usize;
const MILESTONES: usize = 128;
const POLL: Duration = Duration::from_micros(50);
/// Most waits are shorter than this, and a sleep would leave the GPU with no work after them.
const SPIN: Duration = Duration::from_micros(500);

/// Shared by each call that adds work which may wait for the program. It is taken alone only by
/// `try_write`, so a reader waits only for work that is known to be short.
static GATE: RwLock<()> = RwLock::new(());

/// While it lives, the context is idle and no work can be submitted.
pub struct Idle {
    _gate: RwLockWriteGuard<'static, ()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Without it, launches are slower or cannot borrow.
    Wanted,
    /// Without it, launches leave the tenant's SMs.
    Needed,
    /// The user has attached a probe, and expects it to see the next launch.
    Probing,
    /// Without it, a latency tenant leaves this one no SMs while it works.
    Pacing,
}

pub struct Backlog {
    context: Context,
    now: OwnedEvent,
    submitted: AtomicUsize,
    /// Each follows all the context's work up to some recent launch.
    milestones: Vec<OwnedEvent>,
    /// By urgency.
    stalls: [Stall; 4],
}

/// The waits that have been in vain since the context was last found idle.
struct Stall {
    count: Mutex<u32>,
    /// Follows the work that did not move in the last.
    work: OwnedEvent,
}

/// Makes a `call` that adds a kernel, a host function or a wait to a stream. It must not itself
/// wait for an [`Idle`], which cannot come meanwhile.
pub fn submit<T>(call: impl FnOnce() -> T) -> T {
    let _gate = GATE.read();
    call()
}

impl Backlog {
    pub fn new(context: Context) -> Result<Self> {
        let stall = || OwnedEvent::new().map(|work| Stall { count: Mutex::new(0), work });
        Ok(Self {
            context,
            now: OwnedEvent::new()?,
            submitted: AtomicUsize::new(0),
            milestones: (0..MILESTONES).map(|_| OwnedEvent::new()).collect::<Result<_>>()?,
            stalls: [stall()?, stall()?, stall()?, stall()?],
        })
    }

    /// Notes that work has been submitted.
    pub fn note(&self, microseconds: f32) {
        let added = (microseconds as usize).clamp(1, MICROSECONDS_PER_MILESTONE);
        let before = self.submitted.fetch_add(added, Relaxed);
        let milestone = (before + added) / MICROSECONDS_PER_MILESTONE;
        if milestone > before / MICROSECONDS_PER_MILESTONE {
            self.mark(&self.milestones[milestone % MILESTONES]);
        }
    }

    /// Never waits. During a capture the context counts as busy.
    pub fn if_idle(&self) -> Option<Idle> {
        let gate = GATE.try_write()?;
        (self.mark(&self.now) && !self.now.is_pending()).then(|| {
            self.stalls.iter().for_each(|it| *it.count.lock() = 0);
            Idle { _gate: gate }
        })
    }

    /// Whether the context may have work, whoever has submitted it. After a fault it has none.
    pub fn may_have_work(&self) -> bool {
        let ask =
            || Ok(if self.mark(&self.now) { self.now.is_pending() } else { capture::is_any() });
        self.context.enter(ask) == Ok(true)
    }

    /// Waits for as long as the context's work moves, and the caller `is_wanting`.
    pub fn when_idle(&self, urgency: Urgency, is_wanting: impl Fn() -> bool) -> Option<Idle> {
        let poll = || if is_wanting() { self.if_idle().map(Some) } else { Some(None) };
        self.wait(urgency, poll, || false).flatten()
    }

    /// Waits until `poll` gives something, but only for as long as the context's work moves or
    /// `is_held` at a gate.
    pub fn wait<T>(
        &self,
        urgency: Urgency,
        poll: impl Fn() -> Option<T>,
        is_held: impl Fn() -> bool,
    ) -> Option<T> {
        if let Some(result) = poll() {
            return Some(result);
        }
        let stall = &self.stalls[urgency as usize];
        let stalls = *stall.count.lock();
        if stalls > 0 && stall.work.is_pending() || capture::is_any() {
            return None;
        }
        let (patience, start) = (urgency.patience(stalls), Instant::now());
        let (mut ahead, mut still) = (Vec::from_iter(&self.milestones), Duration::ZERO);
        while still < patience {
            let before = Instant::now();
            if before - start < SPIN {
                std::thread::yield_now();
            } else {
                let has_moved = ahead.extract_if(.., |it| !it.is_pending()).count() > 0;
                std::thread::sleep(POLL);
                still += if is_held() { Duration::ZERO } else { before.elapsed() };
                still = if has_moved { Duration::ZERO } else { still };
            }
            if let Some(result) = poll() {
                return Some(result);
            }
        }
        log::info!("the context's work has not moved for {patience:?}, so smcc uses what exists");
        self.mark(&stall.work);
        *stall.count.lock() = stalls + 1;
        None
    }

    /// Has `event` follow all the context's work, that of its green contexts included.
    pub fn mark(&self, event: &OwnedEvent) -> bool {
        let _relaxed = RelaxedCapture::begin();
        let recorded = capture::unless_any(|| api::cuCtxRecordEvent(self.context, **event));
        recorded.and_then(Result::logged).is_some()
    }
}

impl Urgency {
    /// For how long the work may pass no milestone before a wait ends. That doubles after each wait
    /// in vain, in case the kernels are merely long.
    fn patience(self, stalls: u32) -> Duration {
        Duration::from_millis(match self {
            Self::Wanted => 25 << stalls.min(5),
            Self::Needed => 250 << stalls.min(5),
            Self::Probing => 10_000,
            Self::Pacing => 25,
        })
    }
}
