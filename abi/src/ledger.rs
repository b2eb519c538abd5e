//! The file in which a program's processes count their launches.
//!
//! It starts with [`SLOTS`] native 64-bit counters, which every process maps; slot 0 counts the
//! slots given out. After them come [`Record`]s, appended as lines of JSON, that say what each slot
//! counts. Nothing is written at exit, so a process that crashes loses no count.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage};

use crate::companion::Decline;

/// In the tenant's folder. It is made, at its full length, with the tenant.
pub const FILE: &str = "ledger";
pub const SLOTS: usize = 1 << 16;
pub const COUNTER_BYTES: usize = SLOTS * size_of::<u64>();
/// Counts the launches for which no slot was left.
pub const OVERFLOW_SLOT: usize = 1;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Record {
    Partition(Partition),
    Counter { slot: usize, counts: Counted },
    Misses { slot: usize, counts: Miss },
    Errors { slot: usize, counts: Miss },
}

/// The launches of a kernel that ran without the probes that chose it, or after an error.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Miss {
    pub kernel: String,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// As the program numbers it.
    pub device: i32,
    pub device_sms: u32,
    /// The SMs that twins use.
    pub sms: u32,
    /// The SMs that other kernels use: `sms`, rounded up to what hardware can fence.
    pub fence_sms: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counted {
    pub device: i32,
    pub kernel: String,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Event {
    Launch(Route, Reason),
    /// A worker of a twin ran blocks on one of its fence's spare SMs.
    Stray,
    /// A launch was also given SMs that the tenant does not hold.
    Borrowed,
    /// It was not, although the tenant may borrow.
    Confined(Confinement),
    /// A launch ran where the tenant no longer holds the SMs.
    Overstay,
    /// A launch was of the kernel's probed copy.
    Probed,
    /// A block was suspended at a yield point.
    Suspension,
    /// A block could not have been, since its save area had no room.
    WithoutRoom,
    /// A byte was allocated for a save area.
    SaveArea,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Twin,
    Fence,
    /// Anywhere on the GPU, because it could not run in the fence.
    Unfenced,
}

/// The stable reasons for which launches of a tenant that may borrow do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(EnumMessage)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    /// a neighbour was at work on its own SMs
    InUse,
    /// they could not give way within a latency tenant's --slowdown
    TooLong,
    /// they had not been timed yet, and might have been too long to give way
    Untimed,
    /// the fence around more SMs could not be made without a wait for the program's other work
    NoFence,
    /// the driver cannot move them from the SMs that they were made for
    Immovable,
}

/// The stable reasons for which a launch takes its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumMessage)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// --route asks for it
    Requested,
    /// only a twin can keep to this number of SMs
    ExactCount,
    /// both routes were being timed
    Trial,
    /// it was the faster when both routes were timed
    Faster,
    /// it interleaves blocks, which is faster on a long grid
    Interleaved,
    /// the twin has not been timed, and is not expected to be faster
    Unmeasured,
    /// the twin could gain nothing on this launch
    NoGain,
    /// workers would keep a stream of higher priority waiting
    Priority,
    /// the kernel was not built by smcc
    NoTwin,
    #[strum(to_string = "{0}")]
    Declined(Decline),
    /// the twin is from another release of smcc
    UnknownVersion,
    /// it is a cooperative launch
    CooperativeLaunch,
    /// it has clusters that its twin was not made for
    ClusterLaunch,
    /// clusters that wait on spare SMs could leave the others too little room
    ClusterRoom,
    /// it may overlap the launch before it
    DependentLaunch,
    /// the twin needs blockDim.x to be a multiple of 32
    BlockShape,
    /// the twin needs more shared memory or registers than the launch leaves
    NoRoom,
    /// the grid has more than 2^30 blocks, or 2^21 in clusters
    HugeGrid,
    /// the launch call or one of its attributes has no counterpart for a twin
    LaunchCall,
    /// the program put it in a green context of its own
    OwnGreenContext,
    /// it is in a context from cuCtxCreate, and the driver can fence only the primary context
    OwnContext,
    /// its twin could not be loaded without a wait for the program's other work
    NotLoaded,
    /// only a twin can give way or be throttled while it runs
    Steered,
    /// its blocks are long, and can give way or be throttled in their loops
    YieldPoints,
    /// its blocks or clusters may need to be resident at once, and the partition has too little room
    Resident,
    /// the driver cannot move it, so it ran on the SMs that it was made for
    Immovable,
    /// the driver refused the better route
    Refused,
}

impl Confinement {
    pub fn explanation(&self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

impl Reason {
    pub fn explanation(&self) -> &'static str {
        let text = match self {
            Self::Declined(decline) => decline.get_documentation(),
            _ => self.get_documentation(),
        };
        text.unwrap_or_default()
    }
}
