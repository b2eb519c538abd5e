//! One launch of a kernel in a stream.

use std::sync::Arc;

use smcc_abi::ledger::{Event, Reason};

use super::submission::Submission;
use super::{Partition, StreamCall, count_unheld, graph, kernel_facts, partitions, repeat};
use crate::cuda::{Function, LaunchDetails, Status, Stopwatch, Stream};
use crate::error::{Error, Logged, Result};
use crate::policy::{KernelFacts, Plan, Work};
use crate::probes::ProbedCopy;
use crate::resources::repeats::Repeat;
use crate::resources::{Kernel, Placement, StreamProxy, TwinCall, backlog};
use crate::scheduler::NewLaunch;

#[derive(Clone, Copy)]
pub struct Launch<'l> {
    pub function: Function,
    pub stream: Stream,
    /// The oldest launch calls give none.
    pub details: Option<LaunchDetails<'l>>,
    pub original: StreamCall<'l>,
}

impl Launch<'_> {
    pub fn run(&self) -> Status {
        repeat::launch(self).map_or_else(|| self.run_afresh(), |()| Status::SUCCESS)
    }

    #[inline(never)]
    fn run_afresh(&self) -> Status {
        let is_capturing = self.stream.is_capturing();
        let launched = match partitions::of_stream(self.stream) {
            Some(partition) if is_capturing => self.capture(&partition),
            Some(partition) => {
                let held = partition.enter(|| self.hold(&partition));
                held.or_else(|cause| self.escape(&partition, &cause))
            }
            None if is_capturing => (self.original)(self.stream),
            None => backlog::submit(|| (self.original)(self.stream))
                .map(|()| count_unheld(self.stream, self.function, None)),
        };
        launched.into()
    }

    /// Launches the kernel, or its probed copy if a probe has chosen it. After an error, nothing
    /// has been launched.
    fn hold(&self, partition: &Partition) -> Result<()> {
        let kernel = partition.kernel(self.function)?;
        let Some(choice) = partition.probes.choose(&kernel) else {
            return self.submit(partition, &kernel);
        };
        let probed = choice.attempt(|copy| self.submit_probed(partition, copy));
        probed.or_else(|misses| self.submit(partition, &kernel).inspect(|()| misses.add(1)))
    }

    /// Gathers the facts, gets a plan, carries it out, and counts the launch.
    fn submit(&self, partition: &Partition, kernel: &Arc<Kernel>) -> Result<()> {
        let (resources, epoch) = (&partition.resources, partition.resources.epoch());
        let profile = kernel.profile(self.details.map(|it| it.geometry).unwrap_or_default());
        let submission = Submission::begin(partition, self.stream, &profile, None)?;
        let is_outranked = partition.is_outranked(submission.priority);
        let home = (submission.home(), &submission.facts(), &submission.neighbours);
        let facts = kernel_facts::gather(resources, kernel, self.details, home, is_outranked)?;

        let attempt = |facts| {
            let (work, plan) = (Work::Kernel(facts), submission.plan(Work::Kernel(facts)));
            let launch = |proxy: &mut StreamProxy, placement: &Placement, stream| {
                self.enqueue(&submission, kernel, &plan, proxy, (placement, stream))
            };
            (plan, submission.run(work, &plan, launch))
        };
        let (plan, outcome) = match attempt(facts) {
            (Plan { twin: Some(_), .. }, Err(cause)) => {
                let (plan, outcome) = attempt(KernelFacts { twin: Err(Reason::Refused), ..facts });
                (
                    plan,
                    outcome
                        .inspect(|_| resources.tenant.ledger.note_error(&kernel.name, &cause))?,
                )
            }
            (plan, outcome) => (plan, outcome?),
        };

        let events = [Some(Event::Launch(plan.route, plan.reason)), outcome.notable];
        let counters = events.map(|event| Some(kernel.counter(event?)));
        counters.into_iter().flatten().for_each(|it| it.add(1));

        // A key leaves out the attributes that bear only on a twin.
        let is_keyed = facts.attributes.is_empty() || kernel.twin.is_err();
        let is_alike = outcome.is_plain && is_keyed && resources.tenant.probe_generation() == 0;
        let until = plan.repeats_until.filter(|_| is_alike && submission.allocation.is_complete());
        let microseconds = submission.measured.time.value.unwrap_or(1.0).min(backlog::LONG_LAUNCH);
        let repeat = until.map(|until| Repeat { until, gate: plan.gate, microseconds, counters });
        repeat::remember(self, (resources, &submission.stream), epoch, repeat);
        Ok(())
    }

    /// Makes the launch that `plan` says, in a `stream` that is inside `placement`.
    fn enqueue(
        &self,
        submission: &Submission<'_>,
        kernel: &Arc<Kernel>,
        plan: &Plan,
        proxy: &mut StreamProxy,
        (placement, stream): (&Placement, Stream),
    ) -> Result<()> {
        let Submission { partition, allocation, neighbours, profile, priority, .. } = submission;
        let launch = || {
            let Some((twin, details)) = plan.twin.zip(self.details) else {
                return (self.original)(stream);
            };
            let LaunchDetails { geometry, attributes, arguments } = details;
            let call = TwinCall::new(kernel, geometry, arguments, twin.workers)?;
            if twin.is_preemptible {
                let (profile, priority) = (&profile.profile, *priority);
                let new =
                    NewLaunch { call, attributes, allocation, profile, neighbours, plan, priority };
                return partition.scheduler.launch(new, proxy, (placement, stream));
            }
            let queue = proxy.queue.address(&partition.resources.queues, None)?;
            call.fixed(placement, queue, twin.evicts).launch(attributes, stream)
        };
        let blocks = self.details.map_or(0, |it| it.geometry.blocks());
        let is_watched = plan.may_hang && profile.profile.is_first_of(placement.fence.sms, blocks);
        let is_trial = plan.reason == Reason::Trial;
        let stopwatch =
            Stopwatch::time(is_watched || is_trial, stream, || backlog::submit(launch))?;
        match stopwatch {
            _ if is_trial => profile.add_trial(plan.route, stopwatch),
            Some(stopwatch) => partition.resources.long_kernels.watch(&kernel.name, stopwatch),
            None => {}
        }
        Ok(())
    }

    fn submit_probed(&self, partition: &Partition, copy: &ProbedCopy) -> Result<()> {
        let (resources, function) = (&partition.resources, copy.kernel.function);
        let details = self.details.ok_or("its launch call does not tell its arguments")?;
        let home = &resources.allocations.current()?.home;
        let packed =
            copy.with_extras(copy.admit(details, home, &resources.allocations.whole_gpu)?);
        let original =
            &|stream| function.launch(details.geometry, details.attributes, &packed, stream);
        let submitted = packed.lend(|arguments| {
            let details = Some(LaunchDetails { arguments, ..details });
            Launch { function, stream: self.stream, details, original }
                .submit(partition, &copy.kernel)
        });
        submitted.map_err(ProbedCopy::refusal)?;
        copy.note_launch(self.stream, resources.direct.contains(self.stream));
        Ok(())
    }

    /// Makes the program's own call on the whole GPU, since for this `cause` it could not be held.
    /// A launch that is simply invalid also ends up here, and gets the driver's own error.
    fn escape(&self, partition: &Partition, cause: &Error) -> Result<()> {
        partition.enter(|| partition.allocation()).logged();
        partition.outside_fence(self.stream, &|it| backlog::submit(|| (self.original)(it)))?;
        count_unheld(self.stream, self.function, Some((&partition.resources.tenant, cause)));
        Ok(())
    }

    /// A captured launch is planned when its graph is instantiated. But the driver loads its kernel
    /// now, and fixes the context of a node that the device can update.
    fn capture(&self, partition: &Partition) -> Result<()> {
        let kernel = partition.enter(|| partition.kernel(self.function)).logged();
        match kernel.zip(self.details.filter(LaunchDetails::is_updatable)) {
            Some((kernel, details)) => partition.enter(|| {
                graph::capture_updatable(partition, &kernel, details, self.stream, self.original)
            }),
            None => (self.original)(self.stream),
        }
    }
}
