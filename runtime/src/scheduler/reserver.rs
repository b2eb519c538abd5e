//! Carries out what [`super::reservation::step`] decides, on the words that tenants share.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use smcc_abi::settings::Class;
use smcc_registry::{Neighbour, Reservation, Units, View, now};

use super::reservation::{Event, Priority, State, Terms, step};
use super::tuner::Tuner;
use crate::cuda::{OwnedEvent, RelaxedCapture, Stream};
use crate::error::{Logged, Result};
use crate::resources::{Allocation, Resources};

/// For this long after its work, a latency tenant's scheduler polls for more. Waking it would cost
/// a request tens of microseconds.
const POLLING: Duration = Duration::from_secs(1);
/// What an H200 takes to turn from one process to another.
const CONTEXT_SWITCH: Duration = Duration::from_micros(150);
/// Pacing costs batch tenants about a tenth of their throughput, which they win back only if they
/// hold one unit in so many.
const PACED_SHARE: usize = 3;

pub struct Reserver {
    /// How many launches have begun, and have ended.
    begun: AtomicU64,
    ended: AtomicU64,
    is_reserved: AtomicBool,
    inner: Mutex<Inner>,
    /// Whether the tenant was a latency tenant when it last reserved anything.
    was_latency: AtomicBool,
    /// Follows a wait that a hold would keep from ending: for another tenant's work, or at a gate.
    awaited: Mutex<Option<OwnedEvent>>,
    resources: Arc<Resources>,
}

#[derive(Default)]
struct Inner {
    state: State,
    reservation: Reservation,
    /// As of the last poll: the tenant's generation, and the count of launches.
    generation: u32,
    launches: u64,
    last_reserved: Duration,
}

/// Keeps the reservation from being withdrawn until a launch is in its stream.
pub struct Launching<'r>(&'r Reserver);

impl Reserver {
    pub(super) fn new(resources: &Arc<Resources>) -> Self {
        let (begun, ended, is_reserved, inner, was_latency, awaited) = Default::default();
        Self {
            begun,
            ended,
            is_reserved,
            inner,
            was_latency,
            awaited,
            resources: resources.clone(),
        }
    }

    pub fn begin_launch(&self) -> Launching<'_> {
        let launches = self.begun.fetch_add(1, SeqCst);
        if !self.is_reserved.load(SeqCst) {
            self.reserve(launches);
        }
        Launching(self)
    }

    /// `stream` now waits for work that has not ended. If the tenant has none, that is another's.
    pub fn note_wait(&self, stream: Stream) -> Result<()> {
        if !self.is_reserved.load(SeqCst) {
            let (_relaxed, event) = (RelaxedCapture::begin(), OwnedEvent::new()?);
            event.record(stream)?;
            *self.awaited.lock() = Some(event);
        }
        Ok(())
    }

    pub(super) fn expects_launch(&self) -> bool {
        now() < self.inner.lock().last_reserved + POLLING
    }

    /// Renews the reservation, or withdraws it. If one is left, returns how long it lingers for.
    /// The driver is asked only between launches, and with no lock held.
    pub(super) fn review(
        &self,
        Allocation { view, generation, .. }: &Allocation,
    ) -> Option<Duration> {
        if !self.is_reserved.load(SeqCst) {
            return None;
        }
        let is_latency = view.class == Class::Latency;
        if !self.was_latency.swap(is_latency, Relaxed) && is_latency {
            // The work that it has queued may be behind gates.
            *self.awaited.lock() =
                OwnedEvent::new().logged().filter(|it| self.resources.backlog.mark(it));
        }
        let (ended, launches) = (self.ended.load(SeqCst), self.begun.load(SeqCst));
        let is_launching = ended != launches || self.inner.lock().launches != launches;
        let is_busy = is_launching || self.resources.is_busy();

        let (inner, terms) = (&mut *self.inner.lock(), self.terms(view));
        if std::mem::replace(&mut inner.generation, *generation) != *generation {
            inner.state.tuner = Tuner::default();
        }
        inner.launches = launches;
        self.apply(inner, terms, Event::Poll { launches, is_busy });
        // Either a launch sees that this has been cleared, or this sees the launch.
        self.is_reserved.store(inner.state.bits(terms) != 0, SeqCst);
        if self.begun.load(SeqCst) != launches {
            self.apply(inner, terms, Event::Launch { launches });
            self.is_reserved.store(true, SeqCst);
        }
        self.publish(inner, view, terms);
        self.is_reserved.load(SeqCst).then(|| inner.state.linger(now(), terms))
    }

    /// For when the scheduler ends.
    pub(super) fn withdraw(&self) {
        let signals = &self.resources.signals;
        self.inner.lock().reservation.set(signals.gpu, 0, now());
        if signals.gpu.update_taken(now()) {
            signals.all.wake_all();
        }
    }

    #[cold]
    fn reserve(&self, launches: u64) {
        let Some(allocation) = self.resources.allocations.current().logged() else { return };
        let view = &allocation.view;
        self.was_latency.store(view.class == Class::Latency, Relaxed);
        let (inner, terms) = (&mut *self.inner.lock(), self.terms(view));
        let is_polling = now() < inner.last_reserved + POLLING / 2;
        self.apply(inner, terms, Event::Launch { launches });
        self.publish(inner, view, terms);
        self.resources.signals.gpu.update_taken(now());
        self.is_reserved.store(true, SeqCst);
        if terms.priority.is_some() && !is_polling {
            self.resources.signals.all.wake_all();
        }
    }

    fn apply(&self, inner: &mut Inner, terms: Terms, event: Event) {
        let delay = step(&mut inner.state, now(), terms, event);
        self.resources.signals.activity.delayed.fetch_add(delay.as_nanos() as u64, Relaxed);
    }

    /// What is given up is left for the scheduler, which wakes those that wait for it.
    fn publish(&self, inner: &mut Inner, view: &View, terms: Terms) {
        let (Inner { state, reservation, last_reserved, .. }, signals) =
            (inner, &self.resources.signals);
        if view.class == Class::Latency {
            signals.activity.quarters_left.store(state.quarters_left(terms), Relaxed);
            signals.activity.burst.store(state.typical.as_nanos() as u64, Relaxed);
        }
        if let Some(Priority { slowdown, overrun, .. }) = terms.priority {
            let others = view.neighbours.iter().filter(|it| it.class == Class::Latency);
            let least = others.map(|it| it.slowdown.fraction() as f32).fold(slowdown, f32::min);
            signals.gpu.set_floor(least, overrun);
        }
        *last_reserved = now();
        reservation.set(signals.gpu, state.bits(terms), *last_reserved);
    }

    fn terms(&self, view: &View) -> Terms {
        let signals = &self.resources.signals;
        let taken = Units(signals.gpu.taken.load(Relaxed));
        let is_working = |it: &&Neighbour| taken.contains(it.units);
        let is_paced =
            |it: &Neighbour| it.class != Class::Batch || signals.of(it).is_paced.load(Relaxed) != 0;
        let is_beside = view.below().all(|it| !it.takes_turns);
        let batch: Units =
            view.below().filter(|it| it.class == Class::Batch).map(|it| it.units).collect();
        let overruns = view.below().map(|it| signals.of(it).overrun.load(Relaxed));
        let mut awaited = self.awaited.lock();
        awaited.take_if(|it| !it.is_pending());
        let may_hold = awaited.is_none() && !view.is_paused;
        let priority = overruns.max().filter(|_| may_hold).map(|overrun| Priority {
            slowdown: view.slowdown.fraction() as f32,
            overrun: Duration::from_nanos(overrun)
                + if is_beside { Duration::ZERO } else { CONTEXT_SWITCH },
            is_contended: view.below().any(|it| is_working(&it)),
            would_gain: is_beside
                && (batch.is_empty() || PACED_SHARE * batch.count() >= view.reach.count()),
            is_paced: view.below().filter(is_working).all(is_paced),
        });
        Terms { units: view.units.0, priority }
    }
}

impl Drop for Launching<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}
