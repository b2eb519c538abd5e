//! Points kernel nodes at the fence, and at their twins.
//!
//! A node runs in the context that it names, whichever stream its graph is launched in, and an
//! executable's nodes cannot change context. So the nodes of the program's own graph are changed
//! just before it is instantiated, and changed back just after. A clone would not do, since the
//! program updates an executable by the handles of its own nodes.

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::ledger::{Event, Reason, Route};

use super::instance::Berth;
use crate::cuda::{
    Attribute, Context, Executable, Function, KernelNode, KernelNodeV1, Node, Packed, Result,
    Stream,
};
use crate::fence::Site;
use crate::kernel::{self, Kernel};
use crate::launch::Details;
use crate::ledger::Counter;
use crate::partition::Partition;
use crate::probing::ProbedCopy;
use crate::route::{Choice, Decision, Setting};
use crate::tuner::Shape;
use crate::twin::{TwinCall, TwinLaunch, Workers};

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
    /// For a kernel that a probe has chosen: counts its launches as probed, or else as missed.
    pub probing: Option<Counter>,
    /// The original's arguments, if the node now has a twin's or a probed copy's.
    arguments: Option<Packed>,
    is_changed: bool,
}

impl Original {
    pub fn read(node: Node) -> Result<Self> {
        let ids = [
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
            CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
        ];
        let attributes = ids.into_iter().flat_map(|id| node.attribute(id)).collect();
        Ok(Self { node, parameters: node.kernel()?, attributes })
    }

    /// Changes the node, in its graph or else in an executable. After an error it is as it was.
    /// Without a `queue` of its own it is fenced.
    pub fn pin(
        &self,
        within: Option<Executable>,
        (partition, site): &Berth,
        queue: impl FnOnce() -> Result<u64>,
    ) -> Result<Pinned> {
        let KernelNodeV1 { geometry, arguments, .. } = self.parameters.launch;
        let details = Details { geometry, attributes: &self.attributes, arguments };
        partition.primary.context.enter(|| {
            let kernel = partition.kernels.get(self.parameters.handle())?;
            let (site, (decision, workers)) =
                match kernel.is_squeezed(Some(details), site, &partition.told) {
                    true => (&partition.told, ((Route::Fence, Reason::Resident), Workers::NONE)),
                    false => (site, decide(partition, site, &kernel, details)),
                };
            let assign = |function, geometry, arguments: Option<&Packed>| {
                let launch = KernelNodeV1 { function, geometry, ..self.parameters.launch };
                // A node that names a `CUfunction` takes the current context.
                site.fence.enter(|green| {
                    let context = green.map_or(partition.primary.context, |(_, context)| context);
                    let node = KernelNode { launch, kernel: Function::default(), context };
                    node.assign(self.node, within, arguments)
                })
            };
            let as_twin = || {
                let call = TwinCall::new(&kernel, geometry, arguments, workers)?;
                let TwinLaunch { function, geometry, arguments, .. } =
                    call.sealed(site, queue()?, false);
                assign(function, geometry, Some(&arguments)).map(|()| call.arguments)
            };
            let ((route, reason), arguments) = match (decision.0 == Route::Twin).then(as_twin) {
                Some(Ok(arguments)) => (decision, Some(arguments)),
                refusal => {
                    assign(kernel.function, geometry, None)?;
                    (refusal.map_or(decision, |_| (Route::Fence, Reason::Refused)), None)
                }
            };
            let counter = kernel.counter(Event::Launch(route, reason));
            Ok(Pinned { counter, probing: None, arguments, is_changed: true })
        })
    }

    /// Has `pin` pin a node in a graph as if the program had made it of `copy`.
    pub fn pin_probed(
        &self,
        copy: &ProbedCopy,
        pin: impl FnOnce(&Self) -> Result<Pinned>,
    ) -> std::result::Result<Pinned, String> {
        let KernelNodeV1 { geometry, arguments, .. } = self.parameters.launch;
        let own = copy.admit(Details { geometry, attributes: &self.attributes, arguments })?;
        let pinned = copy.with_extras(own.clone()).lend(|arguments| {
            let launch = KernelNodeV1 { function: copy.kernel.function, geometry, arguments };
            pin(&Self { parameters: KernelNode { launch, ..self.parameters }, ..self.clone() })
        });
        let pinned = pinned.map_err(ProbedCopy::refusal)?;
        Ok(Pinned { probing: Some(copy.counter()), arguments: Some(own), ..pinned })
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
        let handle = self.parameters.handle();
        let counter =
            self.context().enter(|| Ok(kernel::counter_outside(None, Stream::default(), handle)));
        let counter = counter.unwrap_or_else(|_| Counter::unread());
        Pinned { counter, probing: None, arguments: None, is_changed: false }
    }

    pub fn context(&self) -> Context {
        let named = Some(self.parameters.context).filter(|it| *it != Context::default());
        named.or_else(|| Context::current().ok()).unwrap_or_default()
    }
}

/// A node cannot be timed by itself, so it goes by the launches that streams have seen.
fn decide(
    partition: &Partition,
    site: &Site,
    kernel: &Kernel,
    details: Details<'_>,
) -> (Decision, Workers) {
    let (choice, workers) = kernel.choose(
        details,
        site,
        Setting { is_outranked: partition.is_outranked(0), ..Setting::default() },
    );
    let decision = match (choice, &kernel.twin) {
        (Choice::Measure { guess }, Ok(twin)) => {
            twin.tuners.lock().entry(Shape::of(details.geometry)).or_default().best(guess)
        }
        (Choice::Take(decision) | Choice::Measure { guess: decision }, _) => decision,
    };
    (decision, workers)
}
