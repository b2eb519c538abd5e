use smcc_abi::control::{CLAIM, HOLD};
use smcc_abi::ledger::Confinement::{InUse, TooLong, Untimed};
use smcc_registry::Layout;

use super::*;

/// The tenant's 68 SMs, a quarter of those, and another tenant's 64.
const OWN: Units = Units(0xFF00);
const QUARTER: Units = Units(0x0300);
const OTHER: Units = Units(0x00FF);

const WHOLE: PartitionFacts = PartitionFacts { sms: 132, fence_sms: 132, ..BATCH };
const NOBODY: Neighbours = Neighbours {
    layout: Layout { groups: 15, group_sms: 8, rest_sms: 12 },
    own: OWN,
    home: Units(0xFFFF),
    peers: Units(0),
    taken: 0,
    above: None,
};
const ABOVE: Above = Above { patience: 1600.0, leaves: None, takes_turns: false };
const SERVER: Neighbours = Neighbours { above: Some(ABOVE), ..NOBODY };
const LEAVES: Neighbours =
    Neighbours { above: Some(Above { leaves: Some(QUARTER), ..ABOVE }), ..NOBODY };
const TURNS: Neighbours =
    Neighbours { above: Some(Above { takes_turns: true, ..ABOVE }), ..NOBODY };

/// With this time, and this share of the bandwidth.
fn measured(figures: [Option<f32>; 2]) -> Measured {
    let [time, share] = figures.map(|value| Figure { value, is_settled: value.is_some() });
    Measured { time, share, ..Measured::default() }
}

fn beside(neighbours: Neighbours, work: Work<'_>, time: Option<f32>) -> Plan {
    plan(&Facts { work, partition: WHOLE, neighbours, measured: measured([time, None]) })
}

fn closed(blocks: u32) -> Work<'static> {
    Work::Kernel(kernel(blocks, None, WHOLE))
}

#[test]
fn batch_work_has_the_whole_gpu_if_it_can_give_way_in_time() {
    let places = |neighbours| {
        [None, Some(3200.0), Some(3210.0)].map(|it| beside(neighbours, closed(9999), it).place)
    };
    assert_eq!(places(SERVER), [Place::Part(OWN, Untimed), Place::Home, Place::Part(OWN, TooLong)]);
    assert_eq!([NOBODY, TURNS].map(places), [[Place::Home; 3]; 2]);
    assert_eq!(beside(SERVER, closed(68), Some(1e6)).place, Place::Home);
}

#[test]
fn a_twin_goes_by_the_length_of_its_steps() {
    let place = |step| {
        let measured = Measured { step, ..measured([Some(1e6), Some(0.0)]) };
        let work = Work::Kernel(kernel(9999, Some(ROOMY), WHOLE));
        plan(&Facts { work, partition: WHOLE, neighbours: SERVER, measured }).place
    };
    assert_eq!([Some(10.0), Some(4000.0)].map(place), [Place::Home, Place::Part(OWN, TooLong)]);
}

#[test]
fn work_keeps_to_what_a_working_neighbour_leaves_it() {
    let place = |neighbours, taken| {
        beside(Neighbours { taken, ..neighbours }, closed(9999), Some(50.0)).place
    };
    let places = [0, CLAIM | OTHER.0, CLAIM | HOLD | OTHER.0].map(|it| place(LEAVES, it));
    assert_eq!(places, [Place::Home, Place::Part(QUARTER, InUse), Place::Home]);
    let peers = Neighbours { peers: OTHER, ..NOBODY };
    let places = [OWN.0, 0x000F, 0xFFFF].map(|it| place(peers, it));
    assert_eq!(places, [Place::Home, Place::Part(Units(0xFFF0), InUse), Place::Part(OWN, InUse)]);
}

#[test]
fn what_might_hang_or_be_refused_on_fewer_sms_stays_at_home() {
    let place = |kernel| {
        beside(Neighbours { taken: CLAIM, ..LEAVES }, Work::Kernel(kernel), Some(50.0)).place
    };
    let waiting = |blocks| KernelFacts { may_wait: true, ..kernel(blocks, None, WHOLE) };
    let (home, part) = (Place::Home, Place::Part(QUARTER, InUse));
    assert_eq!([16, 17, 1056, 1057].map(|it| place(waiting(it))), [part, home, home, part]);
    let clustered = |size| KernelFacts { cluster: Some([size, 1, 1]), ..kernel(9984, None, WHOLE) };
    assert_eq!([8, 16].map(|it| place(clustered(it))), [part, home]);
    assert!(
        beside(SERVER, closed(1056), None).may_hang && !beside(TURNS, closed(1056), None).may_hang
    );
}

#[test]
fn a_long_graph_gets_gates_inside_and_so_has_the_whole_gpu() {
    let graph = |time| beside(SERVER, Work::Graph { kernels: 700 }, time);
    let strides =
        [None, Some(50.0), Some(7000.0), Some(70_000.0)].map(|it| graph(it).gate.unwrap().stride);
    assert_eq!(strides, [Some(4), None, Some(8), Some(1)]);
    assert_eq!([None, Some(70_000.0)].map(|it| graph(it).place), [Place::Home; 2]);
    assert_eq!(graph(Some(7e6)).place, Place::Part(OWN, TooLong));
}

#[test]
fn a_fixed_tenant_gives_way_only_with_memory_bound_work_or_in_turns() {
    let is_gated = |neighbours, figures| {
        let (neighbours, measured) = (Neighbours { home: OWN, ..neighbours }, measured(figures));
        let plan = plan(&Facts {
            work: Work::Graph { kernels: 1 },
            partition: ALONE,
            neighbours,
            measured,
        });
        assert_eq!(plan.place, Place::Home);
        plan.gate.is_some()
    };
    let works =
        [[None, None], [Some(500.0), Some(0.8)], [Some(500.0), Some(0.05)], [Some(5.0), None]];
    assert_eq!(works.map(|it| is_gated(SERVER, it)), [true, true, false, false]);
    assert_eq!(works.map(|it| is_gated(TURNS, it)), [true; 4]);
    assert_eq!(works.map(|it| is_gated(NOBODY, it)), [false; 4]);
}

#[test]
fn workers_leave_only_sms_that_are_wanted_back() {
    let neighbours = Neighbours { peers: Units(0x000F), ..LEAVES };
    let bits = [NOBODY.home, OWN, QUARTER].map(|it| yields(&neighbours, it, true));
    assert_eq!(bits, [HOLD | CLAIM | 0x000F, HOLD | CLAIM, HOLD]);
    assert_eq!(yields(&Neighbours { home: OWN, ..SERVER }, OWN, false), 0);
}

#[test]
fn a_launch_is_repeated_only_once_it_has_been_timed_and_until_a_neighbour_works() {
    let until = |neighbours, time| beside(neighbours, closed(8), time).repeats_until;
    assert_eq!([None, Some(5.0)].map(|it| until(SERVER, it)), [None, Some(CLAIM)]);
    assert_eq!(until(Neighbours { peers: OTHER, ..NOBODY }, Some(5.0)), Some(OTHER.0));
}

#[test]
fn a_cap_times_work_then_measures_its_traffic_and_charges_for_that() {
    let graph = |is_capped, figures| {
        let (work, partition) = (Work::Graph { kernels: 1 }, PartitionFacts { is_capped, ..ALONE });
        let plan =
            plan(&Facts { work, partition, neighbours: NOBODY, measured: measured(figures) });
        (plan.sample, plan.charge)
    };
    assert_eq!(graph(true, [None, None]), (Some(Sample::Time), None));
    assert_eq!(graph(true, [Some(100.0), None]), (Some(Sample::BandwidthShare), None));
    assert_eq!(graph(true, [Some(100.0), Some(0.5)]), (None, Some(50_000_000)));
    assert_eq!(graph(false, [None, None]), (None, None));
}

#[test]
fn long_blocks_get_yield_points_only_where_something_may_ask_them_to_stop() {
    let yields = |(blocks, time), traits, partition, neighbours| {
        let twin = TwinFacts { yielding: Some((traits, 8)), ..ROOMY };
        let (work, measured) =
            (Work::Kernel(kernel(blocks, Some(twin), partition)), measured([time, None]));
        let plan = plan(&Facts { work, partition, neighbours, measured });
        assert_eq!(
            plan.reason == YieldPoints,
            plan.twin.is_some_and(|it| it.workers.yields && it.is_preemptible)
        );
        plan.reason == YieldPoints
    };
    let (long, capped) = ((132, Some(5000.0)), PartitionFacts { is_capped: true, ..ALONE });
    assert!(yields(long, LOOPS, WHOLE, SERVER) && yields(long, LOOPS, capped, NOBODY));
    assert!(yields(long, LOOPS, WHOLE, Neighbours { peers: OTHER, ..NOBODY }));
    assert!(!yields(long, LOOPS, WHOLE, NOBODY) && !yields(long, LOOPS, TRIMMED, SERVER));
    assert!(!yields(long, Twin { needs_whole_warps: true, ..LOOPS }, WHOLE, SERVER));
    let launches = [(132, None), (132, Some(79.0)), (10_560, Some(199.0)), (10_560, Some(200.0))];
    assert_eq!(launches.map(|it| yields(it, LOOPS, WHOLE, SERVER)), [true, false, false, true]);
}
