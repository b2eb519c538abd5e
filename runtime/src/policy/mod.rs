//! Decides how and where each kernel, graph or copy runs. [`plan`] is the only place that does, and
//! the later worker grids of a running twin go by the same rules. Work leaves its plan only if the
//! driver refuses that, and the report then has the error.
//!
//! It is a pure function of [`Facts`]: nothing here calls the driver, takes a lock or reads a
//! clock.

mod facts;
mod route;
mod sharing;
#[cfg(test)]
mod tests;
pub mod trials;

use smcc_abi::ledger::{Confinement, Reason, Route};
use smcc_registry::Units;

pub use self::facts::*;
pub use self::route::{AS_PINNED, is_too_small_for_twin, may_suspend};
pub use self::sharing::{place_workers, yields};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// What the report says of a kernel's launch.
    pub route: Route,
    pub reason: Reason,
    /// Without one, the program's own work is submitted.
    pub twin: Option<TwinPlan>,
    pub place: Place,
    /// For work that must not start while a latency tenant holds the GPU.
    pub gate: Option<Gate>,
    /// The bytes for which a tenant with a bandwidth cap pays before the work starts.
    pub charge: Option<u64>,
    pub sample: Option<Sample>,
    /// Whether the kernel would hang if its blocks wait for each other, which smcc cannot tell.
    pub may_hang: bool,
    /// If the same launch can go straight to the driver for a while: the bits of `taken` that end
    /// that.
    pub repeats_until: Option<u32>,
}

/// A gate is a wait in a stream or a graph, for as long as a latency tenant holds the GPU. Each
/// costs a few microseconds, so short pieces of work share one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gate {
    /// The microseconds of work that may follow one.
    pub spacing: f32,
    /// Those of this work, if they are known, and of its longest part that cannot give way.
    pub time: Option<f32>,
    pub stretch: Option<f32>,
    /// For a graph that gets gates inside it, the kernels from one to the next.
    pub stride: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TwinPlan {
    pub workers: Workers,
    /// Whether its workers can leave while it runs, and others take over.
    pub is_preemptible: bool,
    /// Whether it asks L2 to evict its data first.
    pub evicts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workers {
    /// How many of their blocks an SM holds.
    pub per_sm: u32,
    pub cluster: Cluster,
    /// Whether they are those of the yielding twin.
    pub yields: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The SMs that [`PartitionFacts`] describes.
    Home,
    /// Only some of those, for this reason.
    Part(Units, Confinement),
    WholeGpu,
}

/// What is measured of the work as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    Time,
    BandwidthShare,
}

pub fn plan(facts: &Facts<'_>) -> Plan {
    let choice = route::choose(facts);
    let gate = sharing::gate(facts, &choice);
    let place = match choice.route {
        Route::Unfenced => Place::WholeGpu,
        _ => sharing::place(facts, &choice, gate),
    };
    let sample = sharing::sample(facts, &choice);
    let is_settled = sample.is_none() && !facts.measured.is_sampling && place == Place::Home;
    Plan {
        route: choice.route,
        reason: choice.reason,
        twin: choice.twin,
        place,
        gate,
        charge: sharing::charge(facts, &choice),
        sample,
        may_hang: route::may_hang(facts, place),
        repeats_until: (is_settled && route::is_repeatable(facts, &choice))
            .then(|| sharing::confining_bits(&facts.neighbours)),
    }
}
