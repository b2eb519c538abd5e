//! What every kernel, graph and copy goes through: the facts about its partition, and the carrying
//! out of its plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smcc_abi::ledger::{Confinement, Event, Reason};

use super::{Partition, gate};
use crate::cuda::{Stopwatch, Stream, tracer};
use crate::error::{Logged, Result};
use crate::policy::{
    self, Anchor, Facts, Measured, Neighbours, PartitionFacts, Place, Plan, Sample, Work,
};
use crate::resources::backlog::LONG_LAUNCH;
use crate::resources::{
    Allocation, Fence, Placement, ProgramStream, Resources, Scaled, StreamProxy, StreamState,
};
use crate::scheduler::Launching;

/// A capped tenant waits for its first samples, lest it queue a long backlog at no charge. They may
/// be waiting for the host in turn.
const LEARNING_PATIENCE: Duration = Duration::from_millis(20);

pub struct Submission<'s> {
    pub partition: &'s Partition,
    pub allocation: Arc<Allocation>,
    pub neighbours: Neighbours,
    pub profile: &'s Scaled,
    pub measured: Measured,
    /// The program's, and its priority.
    pub stream: Arc<ProgramStream>,
    pub priority: i32,
    /// The only place where the work can run, if there is one.
    anchor: Option<&'s Placement>,
    _launching: Option<Launching<'s>>,
}

/// Puts the work in the stream given, which is inside the placement.
pub trait Enqueue: FnOnce(&mut StreamProxy, &Placement, Stream) -> Result<()> {}

impl<F: FnOnce(&mut StreamProxy, &Placement, Stream) -> Result<()>> Enqueue for F {}

/// How a plan was carried out.
pub struct Outcome {
    /// What the report is to say of the work, beside its route.
    pub notable: Option<Event>,
    /// Whether the work went into the program's own stream, and nothing followed it there.
    pub is_plain: bool,
}

impl<'s> Submission<'s> {
    /// Waits for as long as the tenant is paused.
    pub fn begin(
        partition: &'s Partition,
        stream: Stream,
        profile: &'s Scaled,
        anchor: Option<&'s Placement>,
    ) -> Result<Self> {
        tracer::place(stream);
        let (resources, scheduler) = (&partition.resources, &partition.scheduler);
        let (allocation, priority) = (partition.allocation()?, stream.priority()?);
        let stream = resources.streams.get(stream)?;
        if allocation.view.bandwidth.is_some() {
            let start = Instant::now();
            while profile.profile.is_learning() && start.elapsed() < LEARNING_PATIENCE {
                std::thread::yield_now();
            }
        }
        // A gate would stay shut if its holder died, were no scheduler there to see that.
        let neighbours = scheduler.is_running().then(|| resources.signals.neighbours(&allocation));
        Ok(Self {
            partition,
            neighbours: neighbours.unwrap_or_default(),
            profile,
            measured: profile.next(allocation.home.sms),
            stream,
            priority,
            anchor: anchor.or(partition.anchor.get()),
            _launching: scheduler.begin_launch(),
            allocation,
        })
    }

    /// Where the work runs unless its plan says otherwise.
    pub fn home(&self) -> &Placement {
        self.anchor.unwrap_or(&self.allocation.home)
    }

    pub fn facts(&self) -> PartitionFacts {
        let (view, scheduler) = (&self.allocation.view, &self.partition.scheduler);
        let (home, routing) = (self.home(), self.partition.resources.tenant.routing);
        PartitionFacts {
            anchor: self.anchor(),
            class: view.class,
            is_capped: view.bandwidth.is_some(),
            can_preempt: scheduler.is_running(),
            bandwidth: scheduler.bandwidth.nominal,
            ..PartitionFacts::alone(home.sms, home.fence.sms, routing)
        }
    }

    pub fn plan(&self, work: Work<'_>) -> Plan {
        let (partition, neighbours, measured) = (self.facts(), self.neighbours, self.measured);
        policy::plan(&Facts { work, partition, neighbours, measured })
    }

    /// Carries out the `plan` for `work`. `launch` uses [`crate::resources::backlog::submit`] if
    /// the work may wait for the program. After an error, the work has not been launched.
    pub fn run(&self, work: Work<'_>, plan: &Plan, launch: impl Enqueue) -> Result<Outcome> {
        let resources @ Resources { streams, proxies, deferred, queues, backlog, signals, .. } =
            &*self.partition.resources;
        let origin = self.stream.handle;
        let run = |state: &mut StreamState, proxy: &mut StreamProxy| {
            proxy.drop_stale_streams(&self.allocation, deferred);
            if plan.twin.is_some() {
                proxy.queue.address(queues, Some(backlog))?;
            }
            let (placement, stream) = self.find_place(work, plan, proxy)?;
            let pace = gate::add(resources, (origin, state), plan.gate)?;
            let enqueue = |proxy: &mut StreamProxy| {
                self.enqueue(work, plan, proxy, (placement, stream), launch)
            };
            // A twin uses the proxy's queue, so the proxy must know when it ends.
            let is_plain = stream == origin && plan.twin.is_none() && self.stream.can_be_watched();
            match is_plain {
                true => enqueue(proxy).inspect(|()| self.stream.note_work()),
                false => proxy.hop(origin, stream, enqueue),
            }?;
            signals.note_work(self.allocation.borrows(placement), plan.gate.is_some());
            Ok((Outcome { notable: self.notable(plan, placement), is_plain }, pace))
        };
        let (outcome, pace) = streams
            .with(&self.stream, |state| proxies.with(self.stream.id, |proxy| run(state, proxy)))?;
        let kernels = if let Work::Graph { kernels } = work { kernels.max(1) } else { 1 };
        backlog.note(kernels as f32 * LONG_LAUNCH);
        pace.wait(resources);
        Ok(outcome)
    }

    /// Where the work goes, and the stream that takes it there. Work that is to keep to a part of
    /// its home stays there if the part has no fence, or no room for another stream.
    fn find_place(
        &self,
        work: Work<'_>,
        plan: &Plan,
        proxy: &mut StreamProxy,
    ) -> Result<(&Placement, Stream)> {
        let Resources { allocations, direct, .. } = &*self.partition.resources;
        let origin = self.stream.handle;
        let own =
            if direct.contains(origin) { &allocations.initial } else { &allocations.whole_gpu };
        let mut stream_in = |fence: &Arc<Fence>| {
            // A graph's nodes are fenced in any stream, but helper kernels are not.
            let has_helper = plan.charge.is_some() || plan.sample == Some(Sample::BandwidthShare);
            let is_free = matches!(work, Work::Graph { .. }) && !has_helper;
            let fence = if is_free { &allocations.whole_gpu.fence } else { fence };
            if Arc::ptr_eq(fence, &own.fence) {
                Ok(origin)
            } else {
                proxy.stream(fence, self.priority)
            }
        };
        let home = match plan.place {
            Place::WholeGpu => &allocations.whole_gpu,
            Place::Home => self.home(),
            Place::Part(units, _) => {
                // The plan has found room for all its blocks only in the whole of the part.
                let needs_all = matches!(work, Work::Kernel(it) if it.needs_all_blocks());
                let part = allocations
                    .part(&self.allocation, units)
                    .filter(|it| !needs_all || it.fence.units == units);
                match part.and_then(|it| Some((it, stream_in(&it.fence).logged()?))) {
                    Some(found) => return Ok(found),
                    None => self.home(),
                }
            }
        };
        Ok((home, stream_in(&home.fence)?))
    }

    /// Puts the work in `stream`, with all that its plan has before and after it.
    fn enqueue(
        &self,
        work: Work<'_>,
        plan: &Plan,
        proxy: &mut StreamProxy,
        (placement, stream): (&Placement, Stream),
        launch: impl Enqueue,
    ) -> Result<()> {
        if let Some((bytes, cap)) = plan.charge.zip(self.allocation.view.bandwidth) {
            let bandwidth = &self.partition.scheduler.bandwidth;
            let nanoseconds = bytes as f64 / bandwidth.allowance(cap.fraction());
            self.partition.resources.helpers.throttle(
                bandwidth.account(),
                nanoseconds as u64,
                stream,
            )?;
        }
        if plan.sample == Some(Sample::BandwidthShare) {
            self.measure_bandwidth(proxy, placement, stream);
        }
        let is_timed = plan.sample == Some(Sample::Time);
        let stopwatch = Stopwatch::time(is_timed, stream, || launch(proxy, placement, stream))?;
        // Work is taken to be faster by as much as it has more SMs that it can use.
        let blocks = if let Work::Kernel(it) = work { it.geometry.blocks() } else { u64::MAX };
        let usable = |it: &Placement| blocks.clamp(1, it.sms.into()) as f32;
        let ratio = (usable(placement) / usable(&self.allocation.home)).min(1.0);
        // A graph's sample includes the waits at the gates inside it.
        let has_gates = plan.gate.is_some_and(|it| it.stride.is_some());
        let unheld = if has_gates { self.partition.resources.signals.unheld_share() } else { 1.0 };
        stopwatch.into_iter().for_each(|it| self.profile.add_time(it, ratio * unheld));
        Ok(())
    }

    fn notable(&self, plan: &Plan, placement: &Placement) -> Option<Event> {
        let (allocation, view) = (&self.allocation, &self.allocation.view);
        match plan.place {
            Place::WholeGpu => None,
            // A preemptible launch counts itself.
            _ if self.anchor().is_none() && allocation.excludes(placement) => {
                plan.twin.is_none_or(|it| !it.is_preemptible).then_some(Event::Overstay)
            }
            _ if allocation.borrows(placement) => Some(Event::Borrowed),
            _ if view.reach == view.units => None,
            Place::Part(_, why) => Some(Event::Confined(why)),
            Place::Home if self.anchor.is_some() => Some(Event::Confined(Confinement::Immovable)),
            Place::Home => Some(Event::Confined(Confinement::NoFence)),
        }
    }

    fn anchor(&self) -> Option<Anchor> {
        let is_unfenced = self.home().fence.is_whole_gpu() && self.allocation.excludes(self.home());
        match self.anchor {
            _ if is_unfenced && !self.partition.resources.is_primary() => {
                Some(Anchor::Unfenced(Reason::OwnContext))
            }
            None => None,
            Some(_) if is_unfenced => Some(Anchor::Unfenced(Reason::Immovable)),
            Some(anchor) if *anchor == self.allocation.home => Some(Anchor::AtHome),
            Some(_) => Some(Anchor::Away),
        }
    }

    fn measure_bandwidth(&self, proxy: &mut StreamProxy, placement: &Placement, stream: Stream) {
        let Resources { helpers, signals, deferred, .. } = &*self.partition.resources;
        let mut start = || {
            let (helper, time) = (helpers.memory_pressure.as_ref()?, self.measured.time.value?);
            let beside = proxy.branch(stream, &placement.fence, i32::MIN).logged()?;
            let reading =
                Arc::new(helper.start((stream, beside), time, signals.taken_address).logged()?);
            [stream, beside].into_iter().for_each(|it| deferred.behind(it, reading.clone()));
            Some(reading)
        };
        self.profile.add_reading(start());
    }
}
