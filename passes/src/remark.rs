//! What a pass did to a kernel, or why it declined.

use std::fmt;

use serde::Serialize;
use smcc_abi::companion::Decline;
use strum::{Display, EnumMessage};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remark {
    pub kernel: String,
    /// The name of the twin, or of the empty kernel that records a decline.
    pub companion: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// A twin whose workers loop over blocks, `width` at a time.
    Loop {
        width: u32,
    },
    /// A twin whose workers run one block each, or one cluster.
    Single {
        reason: Obstacle,
    },
    Declined {
        reason: Decline,
    },
    /// The module had a companion for the kernel already.
    Kept,
}

/// The stable reasons for which a twin's workers cannot loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumMessage, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// threads may leave before a barrier
    ExitBeforeBarrier,
    /// lanes may leave before a warp collective
    ExitBeforeCollective,
    /// a function that it calls ends threads or synchronises them
    CalleeControl,
    /// it calls a recursive function
    Recursion,
    /// it has named or partial barriers
    NamedBarrier,
    /// it changes state that only the end of a block restores
    BlockState,
    /// its blocks run in clusters
    Cluster,
    /// in a loop, ptxas might not bring its lanes together again after a branch
    SharedJoin,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = |reason: &dyn EnumMessage| reason.get_documentation().unwrap_or_default();
        match self {
            Self::Loop { width: 1 } => write!(f, "twin, looping over blocks"),
            Self::Loop { width } => write!(f, "twin, looping over {width} blocks at a time"),
            Self::Single { reason } => {
                let unit = if *reason == Obstacle::Cluster { "cluster" } else { "block" };
                write!(f, "twin, one {unit} a worker: {} [{reason}]", why(reason))
            }
            Self::Declined { reason } => write!(f, "no twin: {} [{reason}]", why(reason)),
            Self::Kept => write!(f, "rewritten already"),
        }
    }
}
