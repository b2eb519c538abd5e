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
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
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

pub struct Watchdog {
    /// With no launch, it tells the thread to end.
    arrivals: Sender<Option<Arc<Watched>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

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
        let watch = move || run(&tenant, gpu, &arrivals);
        let thread = smcc_signals::spawn_without_signals("smcc watchdog", watch)?;
        Ok(Self { arrivals: sender, thread: Mutex::new(Some(thread)) })
    }

    pub fn watch(&self, launch: &Arc<Watched>) {
        self.arrivals.send(Some(launch.clone())).logged();
    }

    /// For when all its launches have ended. It lets go of their memory, which ends with the context.
    pub fn stop(&self) {
        let Some(thread) = self.thread.lock().take() else { return };
        self.arrivals.send(None).logged();
        thread.thread().unpark();
        thread.join().or(Err("the watchdog has panicked")).logged();
    }
}

fn run(tenant: &Tenant, gpu: usize, arrivals: &Receiver<Option<Arc<Watched>>>) {
    let signals = &tenant.registry.signals.gpus[gpu];
    let (mut view, mut congested_until) = (None::<(u32, View)>, Duration::ZERO);
    loop {
        signals.update_taken(now());
        let first = match arrivals.recv_timeout(IDLE_TICK) {
            Ok(Some(first)) => first,
            Err(RecvTimeoutError::Timeout) => continue,
            Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
        };
        let mut launches = vec![(first, State::default())];
        while !launches.is_empty() {
            let tick = if now() < congested_until { CONGESTED_TICK } else { TICK };
            std::thread::park_timeout(tick);
            for arrival in arrivals.try_iter() {
                let Some(launch) = arrival else { return };
                launches.push((launch, State::default()));
            }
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
