//! Points kernel nodes at the fence, and at their twins.
//!
//! A node runs in the context that it names, whichever stream its graph is launched in, and an
//! executable's nodes cannot change context. So the nodes of the program's own graph are changed
//! just before it is instantiated, and changed back just after. A clone would not do, since the
//! program updates an executable by the handles of its own nodes.

use std::sync::Arc;

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::ledger::{Event, Reason, Route};

use crate::cuda::{
    Attribute, Context, Executable, Function, KernelNode, KernelNodeV1, Node, Packed, Result,
    Status,
};
use crate::kernel::{self, Kernel};
use crate::ledger::Counter;
use crate::partition::Partition;
use crate::route::{Choice, Decision};
use crate::tuner::Shape;

/// A kernel node as the program made it.
#[derive(Clone)]
pub struct Original {
    pub node: Node,
    pub parameters: KernelNode,
    /// Those that bear on its route.
    pub attributes: Vec<Attribute>,
}

/// How a node was left.
pub struct Pinned {
    pub counter: Counter,
    /// The original's arguments, if the node now has the twin's.
    arguments: Option<Packed>,
    is_changed: bool,
}

/// Gives a node a queue of its own. Without one it is fenced.
pub type Supply<'s> = &'s mut dyn FnMut(&Arc<Partition>) -> Result<u64>;

impl Original {
    pub fn read(node: Node) -> Result<Self> {
        let ids = [
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
        ];
        let attributes = ids.into_iter().flat_map(|id| node.attribute(id)).collect();
        Ok(Self { node, parameters: node.kernel()?, attributes })
    }

    /// Changes the node, in its graph or else in an executable. After an error it is as it was.
    pub fn pin(&self, within: Option<Executable>, supply: Supply<'_>) -> Result<Pinned> {
        let context = self.context();
        let Some(partition) = Partition::of_context(context) else {
            let counter = self.counter_if_unchanged(context);
            within.map_or(Ok(()), |_| self.parameters.assign(self.node, within, None))?;
            return Ok(Pinned { counter, arguments: None, is_changed: false });
        };
        context.enter(|| {
            let kernel =
                partition.kernels.get(partition.primary.device, self.parameters.handle())?;
            let ((mut route, mut reason), workers_per_sm) = self.decide(&partition, &kernel);
            let mut arguments = None;
            if route == Route::Twin {
                let queue = supply(&partition);
                arguments = queue
                    .and_then(|it| self.pin_twin(within, &partition, &kernel, workers_per_sm, it))
                    .ok();
                if arguments.is_none() {
                    (route, reason) = (Route::Fence, Reason::Refused);
                }
            }
            if route == Route::Fence {
                let launch = KernelNodeV1 { function: kernel.function, ..self.parameters.launch };
                self.assign(within, &partition, launch, None)?;
            }
            Ok(Pinned {
                counter: kernel.counter(Event::Launch(route, reason)),
                arguments,
                is_changed: true,
            })
        })
    }

    /// Undoes [`Self::pin`] in the node's graph.
    pub fn restore(&self, pinned: &Pinned) -> Result<()> {
        if !pinned.is_changed {
            return Ok(());
        }
        let mut parameters = self.parameters;
        parameters.launch.arguments = self.node.kernel()?.launch.arguments;
        self.context().enter(|| parameters.assign(self.node, None, pinned.arguments.as_ref()))
    }

    pub fn unpinned(&self) -> Pinned {
        Pinned {
            counter: self.counter_if_unchanged(self.context()),
            arguments: None,
            is_changed: false,
        }
    }

    fn counter_if_unchanged(&self, context: Context) -> Counter {
        let event = match context.enter(|| Ok(crate::cuda::Stream::default().is_green())) {
            Ok(true) => Event::Launch(Route::Fence, Reason::OwnGreenContext),
            _ => Event::Launch(Route::Unfenced, Reason::Refused),
        };
        kernel::counter_outside(context, self.parameters.handle(), event)
    }

    fn context(&self) -> Context {
        let named = Some(self.parameters.context).filter(|it| *it != Context::default());
        named.or_else(|| Context::current().ok()).unwrap_or_default()
    }

    /// A node cannot be timed by itself, so it goes by the launches that streams have seen.
    fn decide(&self, partition: &Partition, kernel: &Kernel) -> (Decision, u32) {
        let geometry = self.parameters.launch.geometry;
        let (choice, workers_per_sm) =
            kernel.choose(partition, geometry, &self.attributes, partition.is_outranked(0));
        let decision = match (choice, &kernel.twin) {
            (Choice::Measure { guess }, Ok(twin)) => {
                twin.tuners.lock().entry(Shape::of(geometry)).or_default().best(guess)
            }
            (Choice::Take(decision) | Choice::Measure { guess: decision }, _) => decision,
        };
        (decision, workers_per_sm)
    }

    /// Returns the original's arguments.
    fn pin_twin(
        &self,
        within: Option<Executable>,
        partition: &Partition,
        kernel: &Kernel,
        workers_per_sm: u32,
        queue: u64,
    ) -> Result<Packed> {
        let (twin, launch) =
            (kernel.twin.as_ref().or(Err(Status::NOT_FOUND))?, self.parameters.launch);
        let arguments = launch.arguments.pack(&twin.slots).ok_or(Status::INVALID_VALUE)?;
        let new =
            kernel.as_twin(partition, launch.geometry, arguments.clone(), workers_per_sm, queue)?;
        let launch = KernelNodeV1 { function: twin.function, geometry: new.geometry, ..launch };
        self.assign(within, partition, launch, Some(&new.arguments)).map(|()| arguments)
    }

    /// A node that names a `CUfunction` takes the current context.
    fn assign(
        &self,
        within: Option<Executable>,
        partition: &Partition,
        launch: KernelNodeV1,
        arguments: Option<&Packed>,
    ) -> Result<()> {
        partition.fence.enter(|green| {
            let context = green.map_or(partition.primary.context, |(_, context)| context);
            KernelNode { launch, kernel: Function::default(), context }
                .assign(self.node, within, arguments)
        })
    }
}
