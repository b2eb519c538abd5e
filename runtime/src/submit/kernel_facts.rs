//! Asks the driver and the kernel cache what a plan must know of one launch.

use std::sync::Arc;

use smcc_abi::ledger::Reason;
use smcc_abi::settings::Routing;

use crate::cuda::{Geometry, LaunchDetails};
use crate::error::{Logged, Result};
use crate::policy::{self, Capacity, Cluster, KernelFacts, Neighbours, PartitionFacts, TwinFacts};
use crate::resources::backlog::Urgency;
use crate::resources::{Kernel, Placement, Resources, TwinKernel};

/// For a launch at `placement`. The oldest launch calls give no `details`.
pub fn gather<'d>(
    resources: &Resources,
    kernel: &Arc<Kernel>,
    details: Option<LaunchDetails<'d>>,
    (placement, partition, neighbours): (&Placement, &PartitionFacts, &Neighbours),
    is_outranked: bool,
) -> Result<KernelFacts<'d>> {
    let (geometry, attributes) =
        details.map_or((Geometry::default(), &[][..]), |it| (it.geometry, it.attributes));
    let cluster = policy::cluster(kernel.function.required_cluster(), attributes);
    // A launch of which the driver will not say this is one that it refuses.
    let least_sms =
        if neighbours.may_confine() { neighbours.layout.group_sms } else { placement.sms };
    let capacity = (geometry.blocks() > least_sms.into() || cluster.is_some())
        .then(|| capacity(resources, kernel, (geometry, cluster), placement).ok())
        .flatten();
    let may_not_fit = capacity.is_some_and(|it| match neighbours.may_confine() {
        true => geometry.blocks() <= it.gpu,
        false => it.needs_gpu(geometry.blocks()),
    });
    let is_plain = attributes.is_empty() && cluster.is_none();
    let yielding = kernel.yielding.as_ref().filter(|_| policy::may_suspend(partition, neighbours));
    // The policy has said when a twin cannot matter, and the driver is then not asked about it.
    let twin = match &kernel.twin {
        Err(reason) => Err(*reason),
        Ok(_) if partition.routing == Routing::Fence => Err(Reason::Requested),
        Ok(_) if details.is_none() => Err(Reason::LaunchCall),
        Ok(_)
            if is_plain
                && yielding.is_none()
                && policy::is_too_small_for_twin(partition, geometry.blocks()) =>
        {
            Err(Reason::NoGain)
        }
        Ok(twin) if !load(resources, twin)? => Err(Reason::NotLoaded),
        Ok(twin) => {
            let usable = yielding
                .map(|it| &it.1)
                .filter(|it| it.ledger.is_some() && load(resources, it) == Ok(true));
            let yielding = usable.and_then(|it| {
                Some((it.traits, it.blocks_per_sm(kernel.function, geometry).logged()?))
            });
            Ok(TwinFacts {
                yielding,
                ..twin_facts(kernel, twin, (geometry, cluster), placement, capacity)?
            })
        }
    };
    let may_wait = (may_not_fit || twin.is_ok()) && resources.kernels.may_wait(kernel);
    Ok(KernelFacts { geometry, attributes, cluster, capacity, may_wait, twin, is_outranked })
}

fn capacity(
    resources: &Resources,
    kernel: &Kernel,
    (geometry, cluster): (Geometry, Option<Cluster>),
    Placement { fence, sms }: &Placement,
) -> Result<Capacity> {
    let whole_gpu = &resources.allocations.whole_gpu.fence;
    let [partition, fence, gpu] = match cluster {
        Some(cluster) => {
            let blocks = |fence| {
                let clusters = kernel.occupancy.clusters_in(fence, cluster, geometry);
                clusters.map(|it| it * cluster.iter().product::<u32>())
            };
            let in_fence = blocks(fence)?;
            [in_fence, in_fence, blocks(whole_gpu)?]
        }
        None => {
            let per_sm = kernel.occupancy.blocks_per_sm(geometry)?;
            [*sms, fence.sms, whole_gpu.sms].map(|sms| sms * per_sm)
        }
    }
    .map(u64::from);
    Ok(Capacity { partition, fence, gpu })
}

/// A twin is loaded with its original. If that was loaded by a call that passed no hook, the twin
/// has to wait until the context is idle. Returns whether it can be used.
fn load(resources: &Resources, twin: &TwinKernel) -> Result<bool> {
    let wait = || resources.backlog.when_idle(Urgency::Wanted, || !twin.is_loaded());
    if let Some(_idle) = (!twin.is_loaded()).then(wait).flatten() {
        twin.load()?;
    }
    Ok(twin.is_loaded())
}

fn twin_facts(
    kernel: &Kernel,
    twin: &TwinKernel,
    (geometry, cluster): (Geometry, Option<Cluster>),
    placement: &Placement,
    capacity: Option<Capacity>,
) -> Result<TwinFacts> {
    let per_sm = twin.blocks_per_sm(kernel.function, geometry)?;
    let original_per_sm = match capacity.filter(|_| cluster.is_none()) {
        Some(capacity) => capacity.partition as u32 / placement.sms,
        None if per_sm > 0 => kernel.occupancy.blocks_per_sm(geometry)?,
        None => 0,
    };
    let in_fence = |size| {
        twin.occupancy.clusters_in(&placement.fence, size, TwinKernel::worker(geometry)).ok()
    };
    let in_fence = cluster.filter(|_| twin.traits.clusters && per_sm > 0).and_then(in_fence);
    let running_clusters = in_fence.map_or(0, |it| placement.room(per_sm).beside_waiting(it));
    Ok(TwinFacts { traits: twin.traits, original_per_sm, per_sm, running_clusters, yielding: None })
}
