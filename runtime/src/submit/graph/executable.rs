//! One of the program's executable graphs, and the replicas that stand in for it.

use std::sync::Arc;

use cudarc::driver::sys::CUgraphInstantiate_flags as Flags;
use smcc_abi::ledger::{Event, Reason, Route};

use super::instance::{Destination, Instance, Pinning};
use super::template::{Template, Variant};
use crate::cuda::{Executable, Graph, OwnedEvent, Stopwatch, Stream, api};
use crate::error::{Error, Logged, Result};
use crate::policy::{self, Plan, Work};
use crate::probes::{ProbeVersion, Selection};
use crate::resources::{Counter, Placement, Profile, Scaled, StreamProxy, backlog};
use crate::submit::Partition;
use crate::submit::submission::Submission;

pub struct ExecutableState {
    pub own: Instance,
    profile: Arc<Profile>,
    /// Without one, it cannot be moved.
    template: Option<Template>,
    /// What the replicas of a dropped template use. They may be running.
    retired: Vec<Instance>,
    last: Option<LastLaunch>,
    /// The probes with which the driver would make no replica, and its answer.
    refusal: Option<(ProbeVersion, Error)>,
    /// For each event that has been counted since it last changed, its kernels' counters.
    counters: Vec<(Event, Vec<Counter>)>,
}

struct LastLaunch {
    executable: Executable,
    /// Follows it.
    event: OwnedEvent,
    partition: Arc<Partition>,
}

impl LastLaunch {
    /// The driver keeps launches of one executable from overlapping, but not those of two.
    fn precede(last: Option<&Self>, next: Executable, stream: Stream) -> Result<()> {
        last.filter(|it| it.executable != next).map_or(Ok(()), |it| stream.wait_for(*it.event))
    }
}

impl ExecutableState {
    /// `call` instantiates `graph`. It is tried in the fence, then on the whole GPU, and last as
    /// the program made it, which gets the driver's own error.
    pub fn new(graph: Graph, flags: u64, call: &dyn Fn() -> Result<()>) -> Result<Self> {
        let of = |flag: Flags| flags & u64::from(flag.0);
        let launches_from_device = of(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0;
        let attempt =
            |pinning| Instance::new(graph, (pinning, None), launches_from_device, None, call);
        let pinned =
            attempt(Pinning::Initial).logged().or_else(|| attempt(Pinning::WholeGpu).logged());
        // Its kernels are reported as unfenced only if the driver takes it.
        let plain = || Instance::new(graph, (Pinning::None, None), false, None, || Ok(()));
        let own =
            pinned.map_or_else(|| call().map(|()| plain().logged().unwrap_or_default()), Ok)?;
        if launches_from_device {
            for (partition, placement) in &own.destinations {
                partition.anchor.get_or_init(|| placement.clone());
            }
        }
        let flags = of(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
        let is_movable = own.pinning == Pinning::Initial && !launches_from_device;
        let template = is_movable.then(|| Template::new(graph, flags)).and_then(Result::logged);
        let (profile, retired, last, refusal, counters) = Default::default();
        Ok(Self { own, profile, template, retired, last, refusal, counters })
    }

    /// Keeps the template up with a change to the executable, or else gives it up.
    pub fn follow(&mut self, change: impl FnOnce(&mut Template) -> Result<()>) {
        self.counters.clear();
        if self.template.as_mut().is_some_and(|it| change(it).logged().is_none()) {
            self.drop_template();
        }
    }

    /// With the only place where it can run, if it cannot be moved.
    pub fn profile_and_anchor(&self, partition: &Partition) -> (Scaled, Option<Placement>) {
        let own = || {
            self.own.placement_in(partition).unwrap_or(&partition.resources.allocations.whole_gpu)
        };
        (
            Scaled { profile: self.profile.clone(), scale: 1.0 },
            self.template.is_none().then(|| own().clone()),
        )
    }

    /// After an error, nothing has been launched.
    pub fn launch(
        &mut self,
        own: Executable,
        (partition, submission): (&Arc<Partition>, &Submission<'_>),
        probes: Option<&Selection>,
    ) -> Result<()> {
        let work = Work::Graph { kernels: self.own.size() };
        let (plan, whole_gpu) =
            (&submission.plan(work), &partition.resources.allocations.whole_gpu);
        let launch = |proxy: &mut StreamProxy, placement: &Placement, stream: Stream| {
            let destination = (partition.clone(), placement.clone());
            let mut launch = |stream| self.launch_at(own, &destination, plan, probes, stream);
            // The driver's waits for the whole device, as in `cudaFree`, overlook a graph that was
            // launched in a green context's stream.
            if !stream.is_green() {
                return launch(stream);
            }
            let plain = proxy.stream(&whole_gpu.fence, submission.priority)?;
            proxy.hop(stream, plain, |_| launch(plain))
        };
        submission.run(work, plan, launch)?.notable.inspect(|&event| self.count(partition, event));
        Ok(())
    }

    /// Makes the program's own `call`, after any `error` of smcc's.
    pub fn launch_plainly(
        &mut self,
        (own, stream): (Executable, Stream),
        error: Option<Error>,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        LastLaunch::precede(self.last.as_ref(), own, stream).logged();
        call()?;
        self.own.count();
        if let Some((partition, _)) = self.own.destinations.first().cloned() {
            error.inspect(|it| partition.resources.tenant.ledger.note_error("a graph", it));
            self.note(own, &partition, stream);
        }
        Ok(())
    }

    /// Lets go of `partition`. Returns whether the program's own executable can do without it.
    pub fn outlives(&mut self, partition: &Arc<Partition>) -> bool {
        let uses = |it: &Instance| it.placement_in(partition).is_some();
        self.template.iter_mut().for_each(|it| drop(it.remove(uses)));
        self.retired.retain(|it| !uses(it));
        self.counters.clear();
        self.last.take_if(|it| Arc::ptr_eq(&it.partition, partition));
        !uses(&self.own)
    }

    fn launch_at(
        &mut self,
        own: Executable,
        destination @ (partition, placement): &Destination,
        plan: &Plan,
        probes: Option<&Selection>,
        stream: Stream,
    ) -> Result<()> {
        let (resources, last) = (&partition.resources, self.last.as_ref().map(|it| *it.event));
        let retire = |instance| match last.map_or(Ok(()), |it| stream.wait_for(it)) {
            Ok(()) => resources.deferred.behind(stream, instance),
            Err(_) => std::mem::forget(instance),
        };
        let stride = plan.gate.and_then(|it| it.stride);
        let obstacle = probes.and_then(|it| self.probe((destination, stride), it, retire).err());
        let probed = probes.filter(|it| it.has_copies() && obstacle.is_none());
        let own_placement = self.own.placement_in(partition);
        let is_there =
            own_placement.map_or(self.own.functions().next().is_none(), |it| it == placement);
        let own_route = if own_placement.is_some() { Route::Fence } else { Route::Unfenced };
        let template =
            self.template.as_mut().filter(|_| !is_there || probed.is_some() || stride.is_some());
        let (executable, instance, failure) =
            match template.map(|it| it.replica((destination, stride), probed, retire)) {
                Some(Ok(replica)) => (replica.executable, &mut replica.instance, None),
                other => (own, &mut self.own, other.and_then(Result::err)),
            };
        LastLaunch::precede(self.last.as_ref(), executable, stream)?;
        let may_hang = instance.may_hang.take();
        let stopwatch = Stopwatch::time(may_hang.is_some(), stream, || {
            backlog::submit(|| api::cuGraphLaunch(executable, stream))
        })?;
        may_hang
            .zip(stopwatch)
            .into_iter()
            .for_each(|(kernel, it)| resources.long_kernels.watch(&kernel.name, it));

        if probed.is_some() {
            instance.count_probed();
        }
        if let Some(failure) = failure {
            resources.tenant.ledger.note_error("a graph", &failure);
            self.count(partition, Event::Launch(own_route, Reason::Immovable));
            self.drop_template();
        } else if plan.reason != policy::AS_PINNED {
            self.count(partition, Event::Launch(plan.route, plan.reason));
        } else {
            instance.count();
        }
        if let Some(probes) = probes.filter(|_| probed.is_none()) {
            probes.miss(self.own.functions(), obstacle.as_ref());
        }
        self.note(executable, partition, stream);
        Ok(())
    }

    /// Makes the replica that has `probes` in it, or says why there can be none. The program's own
    /// executable never has any, so that they can be detached.
    fn probe(
        &mut self,
        variant @ (destination, _): Variant<'_>,
        probes: &Selection,
        retire: impl Fn(Instance),
    ) -> Result<()> {
        let template = self.template.as_mut().ok_or("its graph cannot be copied")?;
        let device = destination.0.resources.device;
        if self.own.destinations.iter().any(|(it, _)| it.resources.device != device) {
            return Err("its graph has kernels on another GPU than its stream".into());
        }
        self.refusal.take_if(|(it, _)| *it != probes.version);
        if probes.has_copies() && self.refusal.is_none() {
            let error = template.replica(variant, Some(probes), retire).err();
            self.refusal =
                error.map(|it| (probes.version, it.context("the driver refused its probed graph")));
        }
        self.refusal.clone().map_or(Ok(()), |(_, error)| Err(error))
    }

    fn count(&mut self, partition: &Partition, event: Event) {
        if self.counters.iter().all(|(it, _)| *it != event) {
            let kernels = self.own.functions().flat_map(|it| partition.kernel(it));
            self.counters.push((event, kernels.map(|it| it.counter(event)).collect()));
        }
        let counters = self.counters.iter().filter(|(it, _)| *it == event);
        counters.flat_map(|(_, it)| it).for_each(|it| it.add(1));
    }

    fn note(&mut self, executable: Executable, partition: &Arc<Partition>, stream: Stream) {
        // An event is recorded only in its own context's streams.
        let last = self
            .last
            .take()
            .filter(|it| it.partition.resources.context == partition.resources.context);
        let event = last.map_or_else(OwnedEvent::new, |it| Ok(it.event));
        let event = event.and_then(|it| it.record(stream).map(|()| it)).logged();
        self.last =
            event.map(|event| LastLaunch { executable, event, partition: partition.clone() });
    }

    fn drop_template(&mut self) {
        self.retired
            .extend(self.template.take().into_iter().flat_map(|mut it| it.remove(|_| true)));
    }
}

impl Drop for ExecutableState {
    fn drop(&mut self) {
        self.drop_template();
        if let Some(LastLaunch { event, partition, .. }) = self.last.take() {
            self.retired.push(std::mem::take(&mut self.own));
            partition.resources.deferred.after(event, std::mem::take(&mut self.retired));
        }
    }
}
