//! What a pass did to a kernel, or why it declined.

use std::collections::BTreeSet;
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
    /// If they were asked for, and the kernel has a twin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yield_points: Option<YieldPoints>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct YieldPoints {
    /// The name of the yielding twin.
    pub companion: Option<String>,
    /// How many loops have been given a yield point. It is 0 if the module had that twin already.
    pub loops: usize,
    /// The reason for each loop that can run long and has none.
    pub missed: Vec<NoYield>,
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

/// The stable reasons for which a loop has no yield point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumMessage, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum NoYield {
    /// the kernel may hold a lock, or wait for another thread
    MayWait,
    /// the kernel's blocks run in clusters
    Cluster,
    /// the kernel reads its SM's number or clock
    ReadsSm,
    /// the kernel has asynchronous state that cannot be saved
    BlockState,
    /// the kernel has named or partial barriers
    NamedBarrier,
    /// a function that the kernel calls ends threads, synchronises them or recurses
    CalleeControl,
    /// threads that synchronise may take different paths
    Divergent,
    /// no point after the loop is passed by all the threads that synchronise next
    NoJoin,
    /// ptxas might not bring the kernel's lanes together again after a branch
    SharedJoin,
    /// the loop's length depends on data, and a loop around it has a yield point
    UnevenInnerLoop,
    /// a live value is in a place that added code cannot name
    HiddenState,
    /// an approximate operation on a constant might give other bits
    Rounding,
    /// a thread would have over 4 KiB to save
    TooMuchState,
    /// only the 32 loops with the longest turns are tried
    TooManyLoops,
    /// the kernel's parameters leave no room for the twin's
    ParameterSpace,
}

fn why(reason: &dyn EnumMessage) -> &'static str {
    reason.get_documentation().unwrap_or_default()
}

impl Remark {
    /// What it says, point by point and without its counts, for summing up many.
    pub fn verdicts(&self) -> impl Iterator<Item = String> {
        let points = self.yield_points.iter();
        let added = points.clone().filter(|it| it.loops > 0).map(|_| "yield points".to_owned());
        let missed = BTreeSet::from_iter(points.flat_map(|it| &it.missed)).into_iter();
        let missed = missed.map(|it| format!("no yield point in a loop: {} [{it}]", why(it)));
        std::iter::once(self.outcome.to_string()).chain(added).chain(missed)
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.outcome)?;
        let Some(YieldPoints { companion, loops, missed }) = &self.yield_points else {
            return Ok(());
        };
        let count = |loops: usize| format!("{loops} loop{}", if loops == 1 { "" } else { "s" });
        match (companion, loops) {
            (None, _) if missed.is_empty() => write!(f, "; no long loop")?,
            (_, 1..) => write!(f, "; yield points in {}", count(*loops))?,
            _ => {}
        }
        BTreeSet::from_iter(missed).into_iter().try_for_each(|reason| {
            let loops = count(missed.iter().filter(|it| *it == reason).count());
            write!(f, "; no yield point in {loops}: {} [{reason}]", why(reason))
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
