//! Whether a kernel runs as its twin, as itself in the fence, or on the whole GPU, and why.

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::companion::Form;
use smcc_abi::dispatch::{MAX_BLOCKS, MAX_CLUSTERED_BLOCKS};
use smcc_abi::ledger::{Reason, Route};
use smcc_abi::settings::{Class, Routing};

use super::{
    Anchor, Capacity, Facts, KernelFacts, Measured, Neighbours, ONE_BLOCK, PartitionFacts, Place,
    TwinFacts, TwinPlan, Work, Workers,
};
use crate::cuda::{Attribute, Geometry};

const MAX_GRID_HEIGHT: u32 = 65_535;
/// A preemptible launch takes a few microseconds more, so one that is known to be shorter than this
/// is not made so: beside a latency tenant, and elsewhere.
const LEAST_PREEMPTIBLE_MICROSECONDS: (f32, f32) = (80.0, 1000.0);
/// Blocks that are known to be shorter than this give way soon enough by ending.
const LEAST_SUSPENDED_MICROSECONDS: f32 = 20.0;
/// Interleaving is expected to be faster on a grid of more waves than this.
const LONG_GRID_WAVES: u32 = 16;

/// The reason of a copy, and of a graph whose kernels run as their own plans say.
pub const AS_PINNED: Reason = Reason::NoTwin;

pub struct Choice {
    pub route: Route,
    pub reason: Reason,
    pub twin: Option<TwinPlan>,
    /// Whether it could be made preemptible, so that its time is wanted even with no neighbour.
    pub needs_time: bool,
}

impl Choice {
    pub fn is_preemptible(&self) -> bool {
        self.twin.is_some_and(|it| it.is_preemptible)
    }
}

/// A launch of a kernel that has a twin.
struct Candidate<'c> {
    kernel: &'c KernelFacts<'c>,
    twin: TwinFacts,
    partition: &'c PartitionFacts,
    gives_way: bool,
    measured: &'c Measured,
}

pub fn choose(Facts { work, partition, neighbours, measured }: &Facts<'_>) -> Choice {
    let original = |route, reason| Choice { route, reason, twin: None, needs_time: false };
    if let Some(Anchor::Unfenced(reason)) = partition.anchor {
        return original(Route::Unfenced, reason);
    }
    let is_away = partition.anchor == Some(Anchor::Away);
    let Work::Kernel(kernel) = work else {
        return original(Route::Fence, if is_away { Reason::Immovable } else { AS_PINNED });
    };
    match (residency(kernel), kernel.twin) {
        (Some(route), _) => original(route, Reason::Resident),
        _ if is_away => original(Route::Fence, Reason::Immovable),
        (None, Err(reason)) => original(Route::Fence, reason),
        (None, Ok(twin)) => {
            let gives_way = neighbours.above.is_some();
            let candidate = Candidate { kernel, twin, partition, gives_way, measured };
            if let Some(choice) =
                candidate.as_yielding_twin().filter(|_| may_suspend(partition, neighbours))
            {
                return choice;
            }
            match candidate.route() {
                (Route::Twin, reason) => candidate.as_twin(reason),
                (route, reason) => original(route, reason),
            }
        }
    }
}

/// The route on which a launch has room for the blocks that must be resident together, if the
/// partition has too little.
fn residency(kernel: &KernelFacts<'_>) -> Option<Route> {
    let (capacity, blocks) = (kernel.capacity?, kernel.geometry.blocks());
    let needs_all = kernel.needs_all_blocks();
    let fits_no_cluster = capacity.fence == 0 && capacity.gpu > 0;
    if fits_no_cluster || needs_all && capacity.needs_gpu(blocks) {
        Some(Route::Unfenced)
    } else {
        let needs_spares = needs_all && capacity.partition < blocks && blocks <= capacity.fence;
        (needs_spares && kernel.twin.is_ok()).then_some(Route::Fence)
    }
}

/// CUDA promises only a cooperative launch that all its blocks are resident, so a kernel without
/// PTX stays in the fence whatever its grid.
pub fn may_hang(Facts { work, partition, neighbours, .. }: &Facts<'_>, place: Place) -> bool {
    let Work::Kernel(kernel @ KernelFacts { capacity: Some(capacity), twin: Err(_), .. }) = work
    else {
        return false;
    };
    let sms = match place {
        Place::Home => partition.fence_sms,
        // Until the part has a fence, it may go to a smaller one.
        Place::Part(units, _) => neighbours.layout.sms(units & neighbours.own),
        Place::WholeGpu => return false,
    };
    let fence = capacity.fence * u64::from(sms) / u64::from(partition.fence_sms);
    Capacity { fence, ..*capacity }.needs_gpu(kernel.geometry.blocks())
}

/// Whether a launch of the same kernel with the same sizes is sure to be safe on this route, and
/// needs nothing but the program's own call.
pub fn is_repeatable(Facts { work, partition, .. }: &Facts<'_>, choice: &Choice) -> bool {
    let Work::Kernel(kernel) = work else { return false };
    let may_change = [Reason::Trial, Reason::Unmeasured, Reason::NotLoaded, Reason::Refused];
    (choice.route, partition.anchor, partition.is_capped) == (Route::Fence, None, false)
        && !may_change.contains(&choice.reason)
        && !kernel.needs_all_blocks()
}

/// Whether a plain launch of so many blocks gains nothing by any twin. Most small launches are
/// such, and the driver need not be asked about theirs.
pub fn is_too_small_for_twin(partition: &PartitionFacts, blocks: u64) -> bool {
    let PartitionFacts { routing, is_capped, sms, fence_sms, .. } = *partition;
    routing == Routing::Auto && !is_capped && sms == fence_sms && (1..=sms.into()).contains(&blocks)
}

/// Whether anything could ask the tenant's blocks to stop. No other tenant pays for yield points. A
/// yielding twin cannot keep off a fence's spare SMs.
pub fn may_suspend(partition: &PartitionFacts, neighbours: &Neighbours) -> bool {
    let PartitionFacts { is_capped, can_preempt, anchor, sms, fence_sms, .. } = *partition;
    let is_minded = is_capped || neighbours.above.is_some() || !neighbours.peers.is_empty();
    is_minded && can_preempt && anchor.is_none() && sms == fence_sms
}

impl Candidate<'_> {
    fn as_yielding_twin(&self) -> Option<Choice> {
        let (traits, per_sm) = self.twin.yielding?;
        let blocks = self.kernel.geometry.blocks();
        let waves = blocks.div_ceil((self.twin.original_per_sm * self.partition.sms).max(1).into());
        let has_long_blocks = self
            .measured
            .time
            .value
            .is_none_or(|it| it >= LEAST_SUSPENDED_MICROSECONDS * waves as f32);
        let is_wanted = self.partition.routing == Routing::Twin
            || has_long_blocks && (self.partition.is_capped || self.may_be_long());
        let yielding = Self { twin: TwinFacts { traits, per_sm, ..self.twin }, ..*self };
        let workers = Workers { per_sm, cluster: ONE_BLOCK, yields: true };
        (is_wanted && yielding.objection().is_none()).then_some(Choice {
            route: Route::Twin,
            reason: Reason::YieldPoints,
            twin: Some(TwinPlan { workers, is_preemptible: true, evicts: false }),
            needs_time: true,
        })
    }

    fn route(&self) -> (Route, Reason) {
        let TwinFacts { traits, original_per_sm, .. } = self.twin;
        if let Some(reason) = self.objection() {
            (Route::Fence, reason)
        } else if let Some(reason) = self.need() {
            (Route::Twin, reason)
        } else if traits.form == Form::Single
            || self.fits(original_per_sm)
            || self.measured.is_brief()
        {
            (Route::Fence, Reason::NoGain)
        } else if self.kernel.is_outranked {
            (Route::Fence, Reason::Priority)
        } else if matches!(traits.form, Form::Loop { width: 2.. })
            && !self.fits(LONG_GRID_WAVES * original_per_sm)
        {
            self.measured.trials.route((Route::Twin, Reason::Interleaved))
        } else {
            self.measured.trials.route((Route::Fence, Reason::Unmeasured))
        }
    }

    /// Why the twin cannot make this launch.
    fn objection(&self) -> Option<Reason> {
        let KernelFacts { geometry, attributes, cluster, capacity, .. } = *self.kernel;
        let (Geometry { grid, block, .. }, twin) = (geometry, self.twin.traits);
        let mut sizes = grid.into_iter().zip(cluster.unwrap_or(ONE_BLOCK));
        let is_whole = sizes.all(|(grid, cluster)| grid > 0 && grid.is_multiple_of(cluster));
        // Blocks that all fit at once may wait for each other, in any order.
        let may_meet = twin.polls && capacity.is_none_or(|it| geometry.blocks() <= it.partition);
        let needed_clusters = |size: [u32; 3]| match may_meet {
            true => geometry.blocks() / size.map(u64::from).iter().product::<u64>(),
            false => 1,
        };
        if let Some(reason) = attributes.iter().find_map(forbids_twin) {
            Some(reason)
        } else if cluster.is_some_and(|size| !twin.clusters || names_another(attributes, size)) {
            Some(Reason::ClusterLaunch)
        } else if !is_whole || grid[1].max(grid[2]) > MAX_GRID_HEIGHT {
            // The driver will refuse the original, whereas the twin's own grid might be valid.
            Some(Reason::Refused)
        } else if geometry.blocks() > if twin.clusters { MAX_CLUSTERED_BLOCKS } else { MAX_BLOCKS }
        {
            Some(Reason::HugeGrid)
        } else if twin.needs_whole_warps && block[0] % 32 != 0 {
            Some(Reason::BlockShape)
        } else if cluster.is_some_and(|it| needed_clusters(it) > self.twin.running_clusters.into())
        {
            Some(Reason::ClusterRoom)
        } else if self.twin.per_sm == 0 || may_meet && !self.fits(self.twin.per_sm) {
            Some(Reason::NoRoom)
        } else {
            None
        }
    }

    /// Why the twin is wanted whatever its speed.
    fn need(&self) -> Option<Reason> {
        let PartitionFacts { routing, class, is_capped, sms, fence_sms, .. } = *self.partition;
        // One wave cannot give way once it has started, but only a twin can count its own bytes.
        let has_waves = !self.fits(self.twin.original_per_sm);
        let is_steered = is_capped
            || (self.gives_way || class == Class::Batch) && has_waves && self.may_be_long();
        match routing {
            Routing::Twin => Some(Reason::Requested),
            _ if is_steered && self.can_preempt() => Some(Reason::Steered),
            _ => (fence_sms > sms).then_some(Reason::ExactCount),
        }
    }

    fn as_twin(&self, reason: Reason) -> Choice {
        let per_sm = self.twin.per_sm;
        let needs_time = self.can_preempt() && !self.fits(per_sm);
        let twin = TwinPlan {
            workers: Workers {
                per_sm,
                cluster: self.kernel.cluster.unwrap_or(ONE_BLOCK),
                yields: false,
            },
            is_preemptible: self.can_preempt() && self.partition.is_capped
                || needs_time && self.may_be_long(),
            // A batch twin would lose a tenth of its speed, and runs only between requests.
            evicts: self.gives_way
                && self.partition.class == Class::Fixed
                && self.measured.is_memory_bound(),
        };
        Choice { route: Route::Twin, reason, twin: Some(twin), needs_time }
    }

    fn can_preempt(&self) -> bool {
        self.twin.traits.is_steerable()
            && self.partition.can_preempt
            && self.partition.anchor.is_none()
    }

    fn may_be_long(&self) -> bool {
        let (beside_latency, elsewhere) = LEAST_PREEMPTIBLE_MICROSECONDS;
        let least = if self.gives_way { beside_latency } else { elsewhere };
        self.measured.time.value.is_none_or(|it| it >= least)
    }

    fn fits(&self, blocks_per_sm: u32) -> bool {
        self.kernel.geometry.blocks() <= u64::from(blocks_per_sm * self.partition.sms)
    }
}

/// A twin's plan is for one size of cluster, so all attributes that name a size must name that.
fn names_another(attributes: &[Attribute], size: [u32; 3]) -> bool {
    let ids =
        [CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION];
    attributes.iter().any(|it| ids.into_iter().any(|id| it.is_set(id)) && it.sizes() != size)
}

fn forbids_twin(attribute: &Attribute) -> Option<Reason> {
    let harmless = [
        CU_LAUNCH_ATTRIBUTE_IGNORE,
        CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        CU_LAUNCH_ATTRIBUTE_PRIORITY,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
    ];
    let unless_zero = [
        (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, Reason::CooperativeLaunch),
        (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, Reason::DependentLaunch),
        (CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, Reason::LaunchCall),
    ];
    match unless_zero.into_iter().find(|(id, _)| attribute.is(*id)) {
        Some((_, reason)) => (attribute.int() != 0).then_some(reason),
        None => (!harmless.into_iter().any(|id| attribute.is(id))).then_some(Reason::LaunchCall),
    }
}
