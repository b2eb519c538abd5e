//! The thread that sees to it that every preemptible launch ends, and that every gate opens.
//!
//! A process has few hardware connections, and a stream that waits blocks the one that it is in.
//! With all of them behind a launch, a grid that the scheduler sends never starts, and the
//! scheduler itself may be kept in the driver. So each launch has a reserve grid in its own stream,
//! and this thread lets it start if no other comes. It makes no call to the driver, and takes no
//! lock that is held across one. For the same reason it too lets the holds of other tenants lapse.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use smcc_abi::control::LaunchStatus;
use smcc_abi::ledger;
use smcc_registry::{Units, View, now};

use super::step::{Action, Event, Orders, State, step};
use crate::error::{Logged, Result};
use crate::resources::{Kernel, LaunchCounters, Profile, Tenant};

const TICK: Duration = Duration::from_millis(5);
const IDLE_TICK: Duration = Duration::from_millis(25);
/// A thousand more launches may be queued behind one that was stuck, so for this long after it the
/// ticks are short.
const CONGESTION: Duration = Duration::from_secs(1);
const CONGESTED_TICK: Duration = Duration::from_micros(50);

pub struct Watchdog(Sender<Arc<Watched>>);

/// What the scheduler and the watchdog both know of a launch.
pub struct Watched {
    pub counters: Arc<LaunchCounters>,
    pub profile: Arc<Profile>,
    kernel: Arc<Kernel>,
    /// Those of its first grid, and so of its reserve.
    units: Units,
    /// The bits of `taken` at which it may run nowhere.
    yields: u32,
    has_overstayed: AtomicBool,
}

impl Watchdog {
    /// The thread ends once this is dropped and its launches have ended.
    pub fn start(tenant: &Arc<Tenant>, gpu: usize) -> Result<Self> {
        let ((sender, arrivals), tenant) = (channel(), tenant.clone());
        smcc_signals::spawn_without_signals("smcc watchdog", move || run(&tenant, gpu, &arrivals))?;
        Ok(Self(sender))
    }

    pub fn watch(&self, launch: &Arc<Watched>) {
        self.0.send(launch.clone()).logged();
    }
}

fn run(tenant: &Tenant, gpu: usize, arrivals: &Receiver<Arc<Watched>>) {
    let signals = &tenant.registry.signals.gpus[gpu];
    let (mut view, mut congested_until) = (None::<(u32, View)>, Duration::ZERO);
    loop {
        signals.update_taken(now());
        let first = match arrivals.recv_timeout(IDLE_TICK) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let mut launches = vec![(first, State::default())];
        while !launches.is_empty() {
            let tick = if now() < congested_until { CONGESTED_TICK } else { TICK };
            std::thread::sleep(tick);
            launches.extend(arrivals.try_iter().map(|it| (it, State::default())));
            launches.retain(|(it, _)| !it.counters.status().is_finished());
            signals.update_taken(now());
            let generation = tenant.generation().load(SeqCst);
            if view.as_ref().is_none_or(|(it, _)| *it != generation) {
                view = tenant.view(gpu);
            }
            let is_paused = view.as_ref().is_some_and(|(_, it)| it.is_paused);
            let orders = Orders { generation, is_paused, taken: signals.taken.load(SeqCst) };
            for (launch, state) in &mut launches {
                let held = view.as_ref().map_or(launch.units, |(_, it)| it.reach);
                if launch.check(state, orders, tick, held) && tick == TICK {
                    congested_until = now() + CONGESTION;
                }
            }
        }
    }
}

impl Watched {
    pub fn new(
        counters: LaunchCounters,
        kernel: &Arc<Kernel>,
        profile: &Arc<Profile>,
        units: Units,
        yields: u32,
    ) -> Arc<Self> {
        let (counters, kernel, profile) = (Arc::new(counters), kernel.clone(), profile.clone());
        Arc::new(Self { counters, profile, kernel, units, yields, has_overstayed: false.into() })
    }

    /// A grid of its own runs on `units`, and the tenant may now use `held`.
    pub fn note_stay(&self, units: Units, held: Units) {
        if !held.contains(units) {
            self.note_overstay();
        }
    }

    pub fn note_overstay(&self) {
        if !self.has_overstayed.swap(true, Relaxed) {
            self.kernel.counter(ledger::Event::Overstay).add(1);
        }
    }

    /// Returns whether it has been found stuck, and has had its reserve released.
    fn check(&self, state: &mut State, orders: Orders, tick: Duration, held: Units) -> bool {
        let status = self.counters.status();
        if status.state.load(SeqCst) == LaunchStatus::RELEASED {
            self.note_stay(self.units, held);
            return false;
        }
        let event = Event::Watched {
            orders,
            tick,
            may_lack_workers: status.may_lack_workers(),
            yields: self.yields,
            step: Duration::from_micros(self.profile.step_microseconds().unwrap_or(0.0) as u64),
        };
        let is_stuck = step(state, event) == Some(Action::ReleaseReserve);
        if is_stuck && status.state.fetch_or(LaunchStatus::RELEASED, SeqCst) == 0 {
            self.note_stay(self.units, held);
        }
        is_stuck
    }
}
