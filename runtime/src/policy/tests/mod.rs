mod sharing;

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::companion::{Form, Twin};
use smcc_abi::ledger::Reason::*;
use smcc_abi::ledger::Route::{Fence, Unfenced};
use smcc_abi::settings::{Class, Routing};

use super::*;
use crate::cuda::{Attribute, Geometry};

const ALONE: PartitionFacts = PartitionFacts {
    can_preempt: true,
    bandwidth: 1000.0,
    ..PartitionFacts::alone(64, 64, Routing::Auto)
};
const TWINS: PartitionFacts = PartitionFacts { routing: Routing::Twin, ..ALONE };
const TRIMMED: PartitionFacts = PartitionFacts { sms: 33, fence_sms: 40, ..ALONE };
const BATCH: PartitionFacts = PartitionFacts { class: Class::Batch, ..ALONE };

const LOOPS: Twin = Twin {
    form: Form::Loop { width: 1 },
    parameters: 0,
    needs_whole_warps: false,
    polls: false,
    clusters: false,
};
const ROOMY: TwinFacts =
    TwinFacts { traits: LOOPS, original_per_sm: 8, per_sm: 8, running_clusters: 0, yielding: None };
const POLLS: TwinFacts = TwinFacts { traits: Twin { polls: true, ..LOOPS }, ..ROOMY };

/// An SM holds 8 of its blocks, and the GPU has 132.
fn kernel(blocks: u32, twin: Option<TwinFacts>, on: PartitionFacts) -> KernelFacts<'static> {
    let [partition, fence, gpu] = [on.sms, on.fence_sms, 132].map(|it| 8 * u64::from(it));
    KernelFacts {
        geometry: Geometry { grid: [blocks, 1, 1], block: [48, 1, 1], shared_bytes: 0 },
        attributes: &[],
        cluster: None,
        capacity: Some(Capacity { partition, fence, gpu }),
        may_wait: twin.is_some_and(|it| it.traits.polls),
        twin: twin.ok_or(NoTwin),
        is_outranked: false,
    }
}

fn plan_of(kernel: KernelFacts<'_>, partition: PartitionFacts) -> Plan {
    let (neighbours, measured) = Default::default();
    plan(&Facts { work: Work::Kernel(kernel), partition, neighbours, measured })
}

fn route_of(kernel: KernelFacts<'_>, partition: PartitionFacts) -> (Route, Reason) {
    let plan = plan_of(kernel, partition);
    (plan.route, plan.reason)
}

fn route(blocks: u32, twin: TwinFacts, partition: PartitionFacts) -> (Route, Reason) {
    route_of(kernel(blocks, Some(twin), partition), partition)
}

#[test]
fn only_grids_of_several_waves_are_timed_on_both_routes() {
    assert_eq!([512, 513].map(|it| route(it, ROOMY, ALONE)), [(Fence, NoGain), (Fence, Trial)]);
    let outranked = KernelFacts { is_outranked: true, ..kernel(513, Some(ROOMY), ALONE) };
    assert_eq!(route_of(outranked, ALONE), (Fence, Priority));
}

#[test]
fn a_count_that_hardware_cannot_fence_takes_the_twin() {
    assert_eq!(route(1, ROOMY, TRIMMED), (Route::Twin, ExactCount));
}

#[test]
fn only_twins_that_can_give_way_are_made_preemptible() {
    let is_preemptible = |blocks, twin, partition| {
        let plan = plan_of(kernel(blocks, Some(twin), partition), partition);
        assert_eq!(plan.reason == Steered, plan.twin.is_some_and(|it| it.is_preemptible));
        plan.reason == Steered
    };
    let capped = PartitionFacts { is_capped: true, ..ALONE };
    assert!(is_preemptible(513, ROOMY, BATCH) && is_preemptible(1, ROOMY, capped));
    assert!(!is_preemptible(512, ROOMY, BATCH) && !is_preemptible(9999, POLLS, capped));
    assert!(!is_preemptible(513, ROOMY, PartitionFacts { anchor: Some(Anchor::AtHome), ..BATCH }));
}

#[test]
fn asking_for_twins_overrides_no_precondition() {
    let whole_warps = TwinFacts { traits: Twin { needs_whole_warps: true, ..LOOPS }, ..ROOMY };
    assert_eq!(route(9, whole_warps, TWINS), (Fence, BlockShape));
    assert_eq!(route(0, ROOMY, TWINS), (Fence, Refused));
    assert_eq!(route(1 << 30 | 1, ROOMY, TWINS), (Fence, HugeGrid));
    let with = |id: u32, value| {
        let attributes = &[Attribute { id, value: [value; 8] }];
        route_of(KernelFacts { attributes, ..kernel(9, Some(ROOMY), TWINS) }, TWINS)
    };
    assert_eq!(with(CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32, 1), (Fence, CooperativeLaunch));
    assert_eq!(with(CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32, 0), (Route::Twin, Requested));
    assert_eq!(with(999, 0), (Fence, LaunchCall));
}

#[test]
fn clusters_need_a_twin_that_was_made_for_them_one_size_and_room_beside_the_spares() {
    let pairs = |blocks, (clusters, polls), running_clusters, attributes: &[Attribute]| {
        let traits = Twin { form: Form::Single, clusters, polls, ..LOOPS };
        let kernel = kernel(blocks, Some(TwinFacts { traits, running_clusters, ..ROOMY }), TRIMMED);
        route_of(KernelFacts { cluster: Some([2, 1, 1]), attributes, ..kernel }, TRIMMED).1
    };
    let preferred = |it| [Attribute::of_sizes(CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION, it)];
    let (plain, polling) = ((true, false), (true, true));
    assert_eq!(pairs(8, plain, 1, &preferred([0; 3])), ExactCount);
    assert_eq!(pairs(8, plain, 1, &preferred([2, 1, 1])), ExactCount);
    assert_eq!(pairs(8, plain, 1, &preferred([4, 1, 1])), ClusterLaunch);
    assert_eq!(pairs(8, (false, false), 1, &[]), ClusterLaunch);
    assert_eq!([9, 1 << 22].map(|it| pairs(it, plain, 1, &[])), [Refused, HugeGrid]);
    assert_eq!(pairs(8, plain, 0, &[]), ClusterRoom);
    let reasons = [26, 28, 9998].map(|it| pairs(it, polling, 13, &[]));
    assert_eq!(reasons, [ExactCount, ClusterRoom, ExactCount]);
}

#[test]
fn blocks_that_may_wait_for_each_other_run_where_they_all_fit() {
    let tight = TwinFacts { per_sm: 6, ..POLLS };
    let routes = [198, 199, 264, 265, 320, 321, 1056, 1057].map(|it| route(it, tight, TRIMMED));
    let (twin, no_room) = ((Route::Twin, ExactCount), (Fence, NoRoom));
    let (fence, gpu) = ((Fence, Resident), (Unfenced, Resident));
    assert_eq!(routes, [twin, no_room, no_room, fence, fence, gpu, gpu, twin]);
}

#[test]
fn a_closed_kernel_leaves_the_fence_only_if_it_cannot_start_there() {
    let closed = |blocks| kernel(blocks, None, ALONE);
    let plans = [512, 513, 1057].map(|it| plan_of(closed(it), ALONE));
    assert_eq!(plans.map(|it| it.place), [Place::Home; 3]);
    assert_eq!(plans.map(|it| it.may_hang), [false, true, false]);
    let cooperative = |it| KernelFacts { attributes: &[Attribute::COOPERATIVE], ..closed(it) };
    let places = [512, 513].map(|it| plan_of(cooperative(it), ALONE).place);
    assert_eq!(places, [Place::Home, Place::WholeGpu]);
    let capacity = Some(Capacity { partition: 0, fence: 0, gpu: 112 });
    assert_eq!(route_of(KernelFacts { capacity, ..closed(9999) }, ALONE), (Unfenced, Resident));
}

#[test]
fn only_a_plain_launch_whose_blocks_need_not_meet_is_repeated() {
    let is_repeated = |kernel, partition| {
        let time = Figure { value: Some(50.0), is_settled: true };
        let (work, measured) = (Work::Kernel(kernel), Measured { time, ..Measured::default() });
        plan(&Facts { work, partition, neighbours: Neighbours::default(), measured })
            .repeats_until
            .is_some()
    };
    let closed = kernel(512, None, ALONE);
    assert!(is_repeated(closed, ALONE) && is_repeated(kernel(512, Some(ROOMY), ALONE), ALONE));
    assert!(!is_repeated(KernelFacts { may_wait: true, ..closed }, ALONE));
    assert!(!is_repeated(closed, PartitionFacts { is_capped: true, ..ALONE }));
    assert!(!is_repeated(kernel(513, Some(ROOMY), ALONE), ALONE));
    assert!(!is_repeated(kernel(1, Some(ROOMY), TRIMMED), TRIMMED));
}

#[test]
fn a_launch_is_not_repeated_while_its_trials_are_still_in_the_queue() {
    let is_repeated = |winner| {
        let time = Figure { value: Some(500.0), is_settled: true };
        let measured =
            Measured { time, trials: trials::Trials::over(winner), ..Measured::default() };
        let work = Work::Kernel(kernel(513, Some(ROOMY), ALONE));
        plan(&Facts { work, partition: ALONE, neighbours: Neighbours::default(), measured })
            .repeats_until
            .is_some()
    };
    assert_eq!([None, Some(Fence)].map(is_repeated), [false, true]);
}
