//! All that a plan depends on.

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::companion::Twin;
use smcc_abi::ledger::Reason;
use smcc_abi::settings::{Class, Routing};
use smcc_registry::{Layout, Units};

use super::trials::Trials;
use crate::cuda::{Attribute, Geometry};

/// Work that takes more of the memory bandwidth than this slows its neighbours.
const MEMORY_BOUND_SHARE: f32 = 0.2;
/// Shorter work spends much of its time starting and ending, and its bandwidth cannot be measured.
const BRIEF_MICROSECONDS: f32 = 25.0;

/// A cluster's size in blocks.
pub type Cluster = [u32; 3];
/// What a launch without clusters amounts to.
pub const ONE_BLOCK: Cluster = [1; 3];

#[derive(Clone, Copy)]
pub struct Facts<'f> {
    pub work: Work<'f>,
    pub partition: PartitionFacts,
    pub neighbours: Neighbours,
    pub measured: Measured,
}

#[derive(Clone, Copy)]
pub enum Work<'w> {
    Kernel(KernelFacts<'w>),
    /// Its kernels have had plans of their own.
    Graph {
        kernels: usize,
    },
    /// A copy or a fill, which reads and writes so many bytes.
    Copy {
        bytes: u64,
    },
}

#[derive(Clone, Copy)]
pub struct KernelFacts<'k> {
    pub geometry: Geometry,
    pub attributes: &'k [Attribute],
    pub cluster: Option<Cluster>,
    /// It is left out for a grid that is too small to need it.
    pub capacity: Option<Capacity>,
    /// Whether its PTX shows that a block may wait for another.
    pub may_wait: bool,
    /// Its twin, or why that cannot be used.
    pub twin: Result<TwinFacts, Reason>,
    /// Whether the program has launched in a stream of higher priority than this one.
    pub is_outranked: bool,
}

/// How many of a launch's blocks can be resident at once.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub partition: u64,
    pub fence: u64,
    pub gpu: u64,
}

#[derive(Clone, Copy)]
pub struct TwinFacts {
    pub traits: Twin,
    /// How many blocks of the original, and of the twin, an SM holds.
    pub original_per_sm: u32,
    pub per_sm: u32,
    /// For a launch in clusters, how many of the twin's are sure to run beside those that wait on
    /// the fence's spare SMs.
    pub running_clusters: u32,
    /// Its yielding twin, if that could be used, with how many of its blocks an SM holds.
    pub yielding: Option<(Twin, u32)>,
}

/// The tenant's home, where work runs unless it must make room for a neighbour, and its terms.
#[derive(Clone, Copy, Debug)]
pub struct PartitionFacts {
    pub sms: u32,
    pub fence_sms: u32,
    /// Why the work can run only on these SMs, if that is so.
    pub anchor: Option<Anchor>,
    pub routing: Routing,
    pub class: Class,
    pub is_capped: bool,
    /// Whether a scheduler will add workers to a running twin.
    pub can_preempt: bool,
    /// The GPU's, in bytes a nanosecond.
    pub bandwidth: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// They are the tenant's home now.
    AtHome,
    /// They are those of an earlier fence.
    Away,
    /// They are the whole GPU, for this reason.
    Unfenced(Reason),
}

/// What the other tenants of the GPU are doing now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Neighbours {
    pub layout: Layout,
    /// The units that the tenant holds, those of its home, and those that others of its class hold.
    pub own: Units,
    pub home: Units,
    pub peers: Units,
    /// The GPU's word of that name.
    pub taken: u32,
    /// If there is a latency tenant to give way to.
    pub above: Option<Above>,
}

#[derive(Clone, Copy, Debug)]
pub struct Above {
    /// The microseconds for which it can wait for this tenant's work, on average.
    pub patience: f32,
    /// The units that it leaves this tenant while it works, if any.
    pub leaves: Option<Units>,
    /// Whether the GPU runs only one of the two at a time.
    pub takes_turns: bool,
}

/// What has been measured of such work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    /// Its microseconds at home.
    pub time: Figure,
    /// The microseconds that a step of its twin takes.
    pub step: Option<f32>,
    /// Its share of the memory bandwidth.
    pub share: Figure,
    /// Whether a sample is still on its way. Only one is taken at a time.
    pub is_sampling: bool,
    /// Whether a settled time is due to be checked.
    pub is_due: bool,
    pub trials: Trials,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figure {
    pub value: Option<f32>,
    /// Whether it has had all its samples.
    pub is_settled: bool,
}

impl PartitionFacts {
    /// For work that has no neighbour to mind, and that no scheduler looks after.
    pub const fn alone(sms: u32, fence_sms: u32, routing: Routing) -> Self {
        Self {
            sms,
            fence_sms,
            anchor: None,
            routing,
            class: Class::Fixed,
            is_capped: false,
            can_preempt: false,
            bandwidth: 0.0,
        }
    }
}

impl KernelFacts<'_> {
    /// Whether its blocks may have to be resident at once.
    pub fn needs_all_blocks(&self) -> bool {
        self.may_wait || is_cooperative(self.attributes)
    }
}

impl Neighbours {
    /// Whether work may have to keep to a part of the tenant's home.
    pub fn may_confine(&self) -> bool {
        !self.peers.is_empty() || self.above.is_some_and(|it| !it.takes_turns)
    }
}

impl Measured {
    pub fn is_brief(&self) -> bool {
        self.time.value.is_some_and(|it| it < BRIEF_MICROSECONDS)
    }

    /// Work counts as memory-bound until it has been measured.
    pub fn is_memory_bound(&self) -> bool {
        !self.is_brief() && self.share.value.is_none_or(|it| it > MEMORY_BOUND_SHARE)
    }
}

impl Capacity {
    /// Whether so many blocks would all be resident on the whole GPU, but not in the fence.
    pub fn needs_gpu(&self, blocks: u64) -> bool {
        self.fence < blocks && blocks <= self.gpu
    }
}

pub fn is_cooperative(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|it| it.is_set(CU_LAUNCH_ATTRIBUTE_COOPERATIVE))
}

/// The size of a launch's clusters, if it has any, given the size that its kernel requires.
pub fn cluster(required: Option<Cluster>, attributes: &[Attribute]) -> Option<Cluster> {
    let given = || attributes.iter().find(|it| it.is_set(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
    required.or_else(|| given().map(Attribute::sizes))
}
