//! When a preemptible launch gets another grid of workers, as a pure function of what is seen of
//! it.
//!
//! `tests/protocol` runs this file against the twins' own PTX, so it imports nothing.

use std::time::Duration;

/// For how many ticks a launch that is free to run may go without workers, beyond a few of its
/// steps.
const TICKS_WITHOUT_WORKERS: u32 = 6;

/// One thread's knowledge of one launch.
#[derive(Default)]
pub struct State {
    /// Whether its blocks can be suspended. One may be after a later grid has found nothing to do,
    /// so any notice then asks for a grid, wherever that is to go.
    suspends: bool,
    /// The generation of the last grid that was sent.
    generation: u32,
    /// The targets that have had a grid of that generation and given no notice since, as the bits
    /// of their notices.
    served: u32,
    /// For how long it has been free to run, and has had no workers.
    without_workers: Duration,
}

/// What the tenant may do now.
#[derive(Clone, Copy)]
pub struct Orders {
    pub generation: u32,
    pub is_paused: bool,
    /// The GPU's word of that name.
    pub taken: u32,
}

/// A fence to which a grid of workers can be sent.
#[derive(Clone, Copy)]
pub struct Target {
    /// Which of the launch's notices that grid gives when it is dismissed.
    pub notice: u32,
    /// The bits of `taken` at which it leaves.
    pub yields: u32,
    /// The one of those for which it can wait on the GPU, and so start sooner than the host could
    /// launch it.
    pub awaits: u32,
}

pub enum Event {
    /// A grid has been launched.
    Sent { generation: u32, target: Target },
    /// The scheduler has taken these notices from a launch that has started and not finished, and
    /// whose workers now belong at `target`.
    Polled { orders: Orders, notices: u32, target: Target },
    /// A `tick` has passed for the watchdog. The launch may run nowhere while any of `yields` is
    /// taken, and one of its steps takes `step`.
    Watched { orders: Orders, tick: Duration, may_lack_workers: bool, yields: u32, step: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Launch a grid at the target, which starts once none of the bits `after` is taken. If that
    /// fails, the next poll asks again.
    Send { after: u32 },
    /// Let the reserve grid start, since those that the scheduler sends do not arrive.
    ReleaseReserve,
}

pub fn step(state: &mut State, event: Event) -> Option<Action> {
    match event {
        Event::Sent { generation, target } => {
            let served = state.served_in(generation) | 1 << target.notice;
            (state.generation, state.served) = (generation, served);
            None
        }
        Event::Polled { orders, notices, target } => {
            state.served &= if state.suspends && notices != 0 { 0 } else { !notices };
            let is_served = state.served_in(orders.generation) >> target.notice & 1 == 1;
            let after = target.yields & target.awaits & orders.taken;
            // The latency tenant's other bits go with its hold.
            let is_allowed = orders.allow(if after == 0 { target.yields } else { 0 });
            (is_allowed && !is_served).then_some(Action::Send { after })
        }
        Event::Watched { may_lack_workers: false, .. } => {
            state.without_workers = Duration::ZERO;
            None
        }
        // New orders do not restart the clock, or a stream of them could keep a launch waiting.
        Event::Watched { orders, yields, .. } if !orders.allow(yields) => None,
        Event::Watched { tick, step, .. } => {
            state.without_workers += tick;
            // A new grid may find no room until the steps of the last have ended.
            let is_stuck = state.without_workers >= TICKS_WITHOUT_WORKERS * tick + 3 * step;
            is_stuck.then_some(Action::ReleaseReserve)
        }
    }
}

impl State {
    pub fn new(suspends: bool) -> Self {
        Self { suspends, ..Self::default() }
    }

    fn served_in(&self, generation: u32) -> u32 {
        if self.generation == generation { self.served } else { 0 }
    }
}

impl Orders {
    /// Whether a grid that leaves at `yields` may run.
    pub fn allow(self, yields: u32) -> bool {
        !self.is_paused && self.taken & yields == 0
    }
}
