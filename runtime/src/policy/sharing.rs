//! What a tenant's neighbours and cap mean for a piece of work. `docs/guides/sharing.md` has the
//! rules.

use smcc_abi::control::{CLAIM, HOLD};
use smcc_abi::ledger::{Confinement, Route};
use smcc_abi::settings::Class;
use smcc_registry::Units;

use super::route::Choice;
use super::{Above, Anchor, Facts, Gate, KernelFacts, Neighbours, Place, Sample, Work};

/// Gates are this share of a latency tenant's patience apart, within these microseconds. Closer
/// ones would cost over a tenth of the throughput, and wider ones would gain nothing.
const SPACING: f32 = 1.0 / 16.0;
const LEAST_SPACING: f32 = 25.0;
const MOST_SPACING: f32 = 200.0;
/// The microseconds of a sample that are its events' and not the work's.
const TIMING: f32 = 4.0;
/// For a graph that has not been timed.
const FIRST_STRIDE: usize = 4;
/// Any fence has room for a cluster of so many blocks.
const PORTABLE_CLUSTER: u32 = 8;

/// A fixed tenant has SMs of its own, so it gives way only where it would slow the other anyway.
pub fn gate(
    Facts { work, partition, neighbours, measured }: &Facts<'_>,
    choice: &Choice,
) -> Option<Gate> {
    let Above { patience, takes_turns, .. } = neighbours.above?;
    let is_in_the_way = partition.class == Class::Batch
        || takes_turns
        || measured.is_memory_bound()
        || choice.route == Route::Unfenced
        || partition.anchor == Some(Anchor::Away);
    let time = measured.time.value.map(|it| (it - TIMING).max(TIMING / 2.0));
    let spacing = (SPACING * patience).clamp(LEAST_SPACING, MOST_SPACING);
    let (stretch, stride) = match *work {
        Work::Graph { kernels } if partition.anchor.is_none() => {
            // A power of two, since each new stride needs a new executable.
            let stride_for =
                |time: f32| 1 << ((kernels as f32 * spacing / time) as usize).max(1).ilog2();
            let stride = Some(time.map_or(FIRST_STRIDE, stride_for)).filter(|&it| it < kernels);
            let stretch = |stride| time.map_or(spacing, |it| it * stride as f32 / kernels as f32);
            (stride.map(stretch).or(time), stride)
        }
        _ if choice.is_preemptible() => (measured.step, None),
        _ => (time, None),
    };
    is_in_the_way.then_some(Gate { spacing, time, stretch, stride })
}

pub fn place(
    Facts { work, partition, neighbours, .. }: &Facts<'_>,
    choice: &Choice,
    gate: Option<Gate>,
) -> Place {
    let place = place_workers(neighbours, gate.and_then(|it| it.stretch));
    let Place::Part(units, why) = place else { return place };
    let sms = neighbours.layout.sms(units);
    let stays = match work {
        // So few blocks are in the way only on SMs that they share.
        Work::Kernel(kernel)
            if why != Confinement::InUse && kernel.geometry.blocks() <= sms.into() =>
        {
            true
        }
        Work::Kernel(kernel) => !fits(kernel, choice, sms),
        _ => false,
    };
    if stays || partition.anchor.is_some() { Place::Home } else { place }
}

/// Where work goes that cannot give way for a `stretch` of so many microseconds. A request waits
/// for half of that on average.
pub fn place_workers(neighbours: &Neighbours, stretch: Option<f32>) -> Place {
    let Neighbours { own, home, peers, taken, above, .. } = *neighbours;
    let busy_peers = peers & Units(taken);
    let (units, why) = match (above.filter(|it| !it.takes_turns), stretch) {
        // Under a hold, work starts only once the latency tenant has done.
        (Some(Above { leaves: Some(left), .. }), _) if taken & (CLAIM | HOLD) == CLAIM => {
            (left, Confinement::InUse)
        }
        (Some(_), None) => (own, Confinement::Untimed),
        (Some(above), Some(time)) if time > (2.0 * above.patience).max(LEAST_SPACING) => {
            (own, Confinement::TooLong)
        }
        _ => ((home - busy_peers) | own, Confinement::InUse),
    };
    if units.contains(home) { Place::Home } else { Place::Part(units, why) }
}

/// The bits of `taken` that can take work away from home.
pub fn confining_bits(Neighbours { peers, above, .. }: &Neighbours) -> u32 {
    peers.0 | above.map_or(0, |_| CLAIM)
}

/// The bits of `taken` at which a grid of workers leaves these `units`.
pub fn yields(neighbours: &Neighbours, units: Units, is_gated: bool) -> u32 {
    let must_move =
        neighbours.above.is_some_and(|it| !it.leaves.unwrap_or(neighbours.own).contains(units));
    (neighbours.peers & units).0
        | if is_gated { HOLD } else { 0 }
        | if must_move { CLAIM } else { 0 }
}

/// Whether a launch that is safe at home is safe on so few SMs.
fn fits(kernel: &KernelFacts<'_>, choice: &Choice, sms: u32) -> bool {
    let (blocks, cluster) = (kernel.geometry.blocks(), kernel.cluster);
    let has_waves = kernel.capacity.is_some_and(|it| blocks > it.gpu);
    let is_resident = blocks <= sms.into() && cluster.is_none() && choice.twin.is_none();
    cluster.is_none_or(|it| it.iter().product::<u32>() <= PORTABLE_CLUSTER)
        && (!kernel.needs_all_blocks() || has_waves || is_resident)
}

/// A preemptible launch counts its own bytes as it runs.
pub fn charge(Facts { work, partition, measured, .. }: &Facts<'_>, choice: &Choice) -> Option<u64> {
    match work {
        _ if !partition.is_capped || choice.is_preemptible() => None,
        Work::Copy { bytes } => Some(*bytes),
        _ => {
            let nanoseconds = measured.share.value? * measured.time.value? * 1e3;
            Some((f64::from(nanoseconds) * partition.bandwidth) as u64)
        }
    }
}

pub fn sample(
    Facts { work, partition, neighbours, measured }: &Facts<'_>,
    choice: &Choice,
) -> Option<Sample> {
    let gives_way = neighbours.above.is_some();
    let is_minded = gives_way && partition.class == Class::Fixed;
    let needs_share = match work {
        Work::Copy { .. } => false,
        _ if choice.is_preemptible() => is_minded && !partition.is_capped,
        _ => is_minded || partition.is_capped,
    };
    if measured.is_sampling {
        None
    } else if !(gives_way || partition.is_capped || choice.needs_time) {
        // One sample tells how much work a stream of repeats holds.
        let is_wanted = partition.class != Class::Latency && matches!(work, Work::Kernel(_));
        (is_wanted && measured.time.value.is_none()).then_some(Sample::Time)
    } else if !measured.time.is_settled || measured.is_due {
        Some(Sample::Time)
    } else {
        let can_be_measured = measured.time.value.is_some() && !measured.is_brief();
        (needs_share && can_be_measured && !measured.share.is_settled)
            .then_some(Sample::BandwidthShare)
    }
}
