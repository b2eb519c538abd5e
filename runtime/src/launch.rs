//! One launch in a stream: as the twin, else in the fence, else wherever the driver will have it.

use smcc_abi::ledger::{Event, Reason, Route};

use crate::cuda::{Arguments, Attribute, Function, Geometry, Result, Status, Stream};
use crate::kernel::{self, Kernel};
use crate::partition::Partition;
use crate::queues::Queues;
use crate::route::{Choice, Decision};
use crate::tuner::{Shape, Trial};

pub struct Launch<'l> {
    pub function: Function,
    pub stream: Stream,
    /// What a twin needs to know, or why this kind of call cannot launch one.
    pub details: std::result::Result<Details<'l>, Reason>,
    /// Repeats the program's own call, in the stream given.
    pub original: &'l dyn Fn(Stream) -> Status,
}

#[derive(Clone, Copy)]
pub struct Details<'l> {
    pub geometry: Geometry,
    pub attributes: &'l [Attribute],
    pub arguments: Arguments,
}

impl Launch<'_> {
    pub fn run(&self) -> Status {
        // A captured launch is routed when its graph is instantiated.
        if self.stream.is_capturing() {
            return (self.original)(self.stream);
        }
        let context = self.stream.context().unwrap_or_default();
        let held = Partition::of_context(context).map(|it| context.enter(|| self.hold(&it)));
        if held == Some(Ok(())) {
            return Status::SUCCESS;
        }
        // A launch that is simply invalid also ends up here, and gets the driver's own error.
        let status = (self.original)(self.stream);
        if status == Status::SUCCESS {
            let event = match held {
                None if self.stream.is_green() => {
                    Event::Launch(Route::Fence, Reason::OwnGreenContext)
                }
                _ => Event::Launch(Route::Unfenced, Reason::Refused),
            };
            kernel::counter_outside(context, self.function, event).add(1);
        }
        status
    }

    /// Launches inside the partition. After an error, nothing has been launched.
    fn hold(&self, partition: &Partition) -> Result<()> {
        let kernel = partition.kernels.get(partition.primary.device, self.function)?;
        let priority = self.stream.priority()?;
        let is_outranked = partition.is_outranked(priority);
        let placement = Placement { launch: self, partition, kernel: &kernel, priority };
        let (route, reason) = match self.details {
            Ok(details) => placement.by_choice(details, is_outranked)?,
            Err(reason) => placement.fenced(None).map(|()| (Route::Fence, reason))?,
        };
        kernel.counter(Event::Launch(route, reason)).add(1);
        Ok(())
    }
}

struct Placement<'p> {
    launch: &'p Launch<'p>,
    partition: &'p Partition,
    kernel: &'p Kernel,
    priority: i32,
}

impl Placement<'_> {
    fn by_choice(&self, details: Details<'_>, is_outranked: bool) -> Result<Decision> {
        let Details { geometry, attributes, .. } = details;
        let (choice, workers_per_sm) =
            self.kernel.choose(self.partition, geometry, attributes, is_outranked);
        let tuners =
            || self.kernel.twin.as_ref().map(|twin| twin.tuners.lock()).or(Err(Status::NOT_FOUND));
        let decision = match choice {
            Choice::Take(decision) => decision,
            Choice::Measure { guess } => {
                tuners()?.entry(Shape::of(geometry)).or_default().next(guess)
            }
        };
        let trial =
            (decision.1 == Reason::Trial).then(|| Trial::new(decision.0, geometry).ok()).flatten();
        if decision.0 != Route::Twin {
            self.fenced(trial.as_ref())?;
        } else if self.as_twin(details, workers_per_sm, trial.as_ref()).is_err() {
            return self.fenced(None).map(|()| (Route::Fence, Reason::Refused));
        }
        if let (Some(trial), Ok(mut tuners)) = (trial, tuners()) {
            tuners.entry(Shape::of(geometry)).or_default().add(trial);
        }
        Ok(decision)
    }

    fn fenced(&self, trial: Option<&Trial>) -> Result<()> {
        let Self { launch, partition, priority, .. } = *self;
        let original = |stream| timed(trial, stream, || (launch.original)(stream).result());
        if partition.fence.is_whole_gpu() {
            return original(launch.stream);
        }
        partition.lanes.with(launch.stream, priority, &partition.fence, |lane| {
            lane.hop(launch.stream, original)
        })
    }

    fn as_twin(
        &self,
        details: Details<'_>,
        workers_per_sm: u32,
        trial: Option<&Trial>,
    ) -> Result<()> {
        let Self { launch, partition, kernel, priority } = *self;
        let twin = kernel.twin.as_ref().or(Err(Status::NOT_FOUND))?;
        let arguments = details.arguments.pack(&twin.slots).ok_or(Status::INVALID_VALUE)?;
        partition.lanes.with(launch.stream, priority, &partition.fence, |lane| {
            let queue = lane.queue.map_or_else(|| partition.with_queues(Queues::take), Ok)?;
            lane.queue = Some(queue);
            let new =
                kernel.as_twin(partition, details.geometry, arguments, workers_per_sm, queue)?;
            let twin = |stream| {
                twin.function.launch(new.geometry, details.attributes, &new.arguments, stream)
            };
            lane.hop(launch.stream, |stream| timed(trial, stream, || twin(stream)))
        })
    }
}

fn timed(trial: Option<&Trial>, stream: Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    match trial {
        Some(trial) => trial.time(stream, launch),
        None => launch(),
    }
}
