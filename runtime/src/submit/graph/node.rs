//! Pins one kernel node: points it at a fence, and at its twin.
//!
//! A node runs in the context that it names, whichever stream its graph is launched in, and an
//! executable's nodes cannot change context. So the nodes of the program's own graph are changed
//! just before it is instantiated, and changed back just after. A clone would not do, since the
//! program updates an executable by the handles of its own nodes.

use std::sync::Arc;

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::ledger::{Event, Reason};

use crate::cuda::{
    Attribute, Context, Executable, Function, KernelNode, KernelNodeV1, LaunchDetails, Node, Packed,
};
use crate::error::Result;
use crate::policy::trials::Trials;
use crate::policy::{self, Facts, Measured, Neighbours, PartitionFacts, Place, Plan, Work};
use crate::probes::ProbedCopy;
use crate::resources::{
    Counter, Kernel, Placement, QueueSlot, Resources, Tenant, TwinCall, TwinLaunch,
};
use crate::submit::{Partition, kernel_facts, unheld};

/// A kernel node as the program made it.
#[derive(Clone)]
pub struct Original {
    pub node: Node,
    pub parameters: KernelNode,
    /// Those that bear on its plan.
    pub attributes: Vec<Attribute>,
}

/// How a node was left.
#[derive(Default)]
pub struct Pinned {
    pub counter: Option<Counter>,
    /// For a kernel that a probe has chosen: counts its launches as probed, or else as missed.
    pub probe_counter: Option<Counter>,
    /// The kernel, if it would hang should its blocks wait for each other.
    pub may_hang: Option<Arc<Kernel>>,
    /// The original's arguments, if the node now has a twin's or a probed copy's.
    arguments: Option<Packed>,
    is_changed: bool,
}

/// A node cannot be timed or preempted by itself, so it goes by the launches that streams have
/// seen. `objection` keeps it from using its twin.
pub fn plan(
    partition: &Partition,
    kernel: &Arc<Kernel>,
    details: LaunchDetails<'_>,
    placement: &Placement,
    objection: Option<Reason>,
) -> Result<Plan> {
    let (resources, is_outranked) = (&partition.resources, partition.is_outranked(0));
    let alone = PartitionFacts::alone(placement.sms, placement.fence.sms, resources.tenant.routing);
    let neighbours = Neighbours::default();
    let home = (placement, &alone, &neighbours);
    let mut facts = kernel_facts::gather(resources, kernel, Some(details), home, is_outranked)?;
    facts.twin = facts.twin.and_then(|twin| objection.map_or(Ok(twin), Err));
    let trials = Trials::over(kernel.profile(details.geometry).profile.winner());
    Ok(policy::plan(&Facts {
        work: Work::Kernel(facts),
        partition: alone,
        neighbours,
        measured: Measured { trials, ..Measured::default() },
    }))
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

    pub fn details(&self) -> LaunchDetails<'_> {
        let KernelNodeV1 { geometry, arguments, .. } = self.parameters.launch;
        LaunchDetails { geometry, attributes: &self.attributes, arguments }
    }

    /// Changes the node, in its graph or else in an executable. After an error it is as it was.
    /// Without a `queue` of its own it cannot be a twin.
    pub fn pin(
        &self,
        within: Option<Executable>,
        (partition, placement): (&Partition, &Placement),
        queue: Option<&mut QueueSlot>,
    ) -> Result<Pinned> {
        let (kernel, details) = (partition.kernel(self.parameters.handle())?, self.details());
        let Resources { allocations, queues, backlog, tenant, .. } = &*partition.resources;
        let plan_with = |objection| plan(partition, &kernel, details, placement, objection);
        let mut plan = plan_with(queue.is_none().then_some(Reason::LaunchCall))?;
        let mut arguments = None;
        if let Some((twin, queue)) = plan.twin.zip(queue) {
            let as_twin = TwinCall::new(&kernel, details.geometry, details.arguments, twin.workers)
                .and_then(|call| {
                    let queue = queue.address(queues, Some(backlog))?;
                    let TwinLaunch { function, geometry, arguments, .. } =
                        call.fixed(placement, queue, false);
                    let launch = KernelNodeV1 { function, geometry, arguments: details.arguments };
                    self.assign(within, placement, launch, Some(&arguments))
                        .map(|()| call.arguments)
                });
            arguments =
                as_twin.inspect_err(|cause| tenant.ledger.note_error(&kernel.name, cause)).ok();
            if arguments.is_none() {
                plan = plan_with(Some(Reason::Refused))?;
            }
        }
        // One that the device can update has been in its fence from the start.
        let is_changed = within.is_some() || !details.is_updatable();
        if arguments.is_none() && is_changed {
            let placement =
                if plan.place == Place::WholeGpu { &allocations.whole_gpu } else { placement };
            let launch = KernelNodeV1 { function: kernel.function, ..self.parameters.launch };
            self.assign(within, placement, launch, None)?;
        }
        let counter = Some(kernel.counter(Event::Launch(plan.route, plan.reason)));
        let may_hang = plan.may_hang.then_some(kernel);
        Ok(Pinned { counter, probe_counter: None, may_hang, arguments, is_changed })
    }

    /// Has `pin` pin a node in a graph as if the program had made it of `copy`.
    pub fn pin_probed(
        &self,
        copy: &ProbedCopy,
        (partition, placement): (&Partition, &Placement),
        pin: impl FnOnce(&Self) -> Result<Pinned>,
    ) -> Result<Pinned> {
        let own =
            copy.admit(self.details(), placement, &partition.resources.allocations.whole_gpu)?;
        let pinned = copy.with_extras(own.clone()).lend(|arguments| {
            let launch = KernelNodeV1 {
                function: copy.kernel.function,
                arguments,
                ..self.parameters.launch
            };
            pin(&Self { parameters: KernelNode { launch, ..self.parameters }, ..self.clone() })
        });
        let pinned = pinned.map_err(ProbedCopy::refusal)?;
        Ok(Pinned { probe_counter: Some(copy.counter()), arguments: Some(own), ..pinned })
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

    /// For a node that is left as the program made it.
    pub fn unpinned(&self, reason: Reason) -> Pinned {
        let device = self.context().device().unwrap_or_default();
        let counter = |tenant: &Arc<Tenant>| {
            unheld::counter(tenant, device, self.parameters.handle(), reason)
        };
        Pinned { counter: Tenant::of_program().map(counter), ..Pinned::default() }
    }

    pub fn context(&self) -> Context {
        let named = Some(self.parameters.context).filter(|it| *it != Context::default());
        named.or_else(|| Context::current().ok()).unwrap_or_default()
    }

    /// A node that names a `CUfunction` takes the current context.
    pub fn assign(
        &self,
        within: Option<Executable>,
        Placement { fence, .. }: &Placement,
        launch: KernelNodeV1,
        arguments: Option<&Packed>,
    ) -> Result<()> {
        let node = KernelNode { launch, kernel: Function::default(), context: fence.context };
        fence.enter(|| node.assign(self.node, within, arguments))
    }
}
