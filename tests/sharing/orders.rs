//! Resizes and pauses of a tenant that is at work.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use smcc_abi::settings::{Class, Size};
use smcc_registry::Registry;

use super::{SharedGpu, Tenant};
use crate::support::{CASES, Run};

#[test]
#[ignore = "needs a GPU"]
fn a_resize_moves_launches_and_graphs() {
    let gpu = SharedGpu::new();
    // A grid that fills the SMs that the program was told of does not fit at some of the sizes.
    for (program, options, sizes, unfitting) in [
        ("tenant", "--mps auto", [64, 16, 33, 132, 7, 64], 5),
        ("tenant", "--mps off --visible-sms partition", [64, 16, 33, 132, 7, 64], 3),
        ("stock", "--mps auto", [64, 16, 36, 132, 8, 64], 5),
    ] {
        // Without PTX, nothing shows that the blocks of `meet` wait for each other.
        let resident = if program == "stock" { &["cooperate"][..] } else { &["cooperate", "meet"] };
        let mut tenant = gpu.start("t", &format!("--sms 64 {options}"), program);
        assert_eq!(tenant.ask("free"), "ok");
        for sms in sizes {
            gpu.smcc(&format!("set t --sms {sms}"));
            let answers = ["census", "graph", "graph", "allocating_graph"].map(|it| tenant.ask(it));
            let moved = &format!("sms {sms}");
            assert_eq!(answers, [moved, moved, moved, "sms 64"], "{program} {options}");
            for kernel in resident {
                assert_eq!(tenant.ask(kernel), "ok", "{kernel} on {sms}, {program} {options}");
            }
        }
        let report = tenant.report();
        for kernel in resident {
            let launches = report.of(kernel);
            assert_eq!(report.count(kernel, "resident"), unfitting, "{options}: {launches}");
        }
        assert_eq!(report.count("looping", "immovable"), 4);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pause_stops_a_running_twin() {
    let gpu = SharedGpu::new();
    let mut tenant = gpu.start("t", "--sms 8 --route twin", "tenant");
    // One launch of about 0.6 s.
    assert_eq!(tenant.ask("relay 1 1 4000000"), "launched");
    assert_pauses(&gpu, &mut tenant, || _ = gpu.smcc("set t --sms 100"));
}

/// The tenant has under a second's work left.
fn assert_pauses(gpu: &SharedGpu, tenant: &mut Tenant, meanwhile: impl FnOnce()) {
    gpu.smcc("pause t");
    let is_done = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| (assert_eq!(tenant.hear(), "ok"), is_done.store(true, Relaxed)));
        sleep(Duration::from_millis(1500));
        let has_run_on = is_done.load(Relaxed);
        meanwhile();
        gpu.smcc("resume t");
        assert!(!has_run_on);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_running_twin_shrinks_whatever_call_its_program_is_in() {
    let gpu = SharedGpu::new();
    for mps in ["auto", "off"] {
        let mut tenant = gpu.start("t", &format!("--sms 64 --route twin --mps {mps}"), "tenant");
        for call in "download upload rows pageable free free_host launch new_kernel".split(' ') {
            gpu.smcc("set t --sms 64");
            assert_eq!(tenant.ask(&format!("block {call} 4000000")), "launched");
            gpu.smcc("set t --sms 33");
            assert_eq!(tenant.hear(), "ok");
        }
        assert_eq!(tenant.report().of("relay")["overstayed_launches"], 0, "MPS {mps}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_running_twin_whose_new_fence_has_to_wait_still_pauses() {
    let gpu = SharedGpu::new();
    // With no smaller fence at hand, the twin overstays. So does the next launch, unless the twin
    // ends while that waits for the new fence.
    let cases =
        [("--route twin", 8, 0..=0), ("--route twin", 64, 0..=0), ("--bandwidth 90%", 8, 1..=2)];
    for (options, sms, overstays) in cases {
        let mut tenant = gpu.start("t", &format!("--sms 16 {options}"), "tenant");
        // One launch of 0.4 to 0.8 s. The next one needs the new fence.
        assert_eq!(tenant.ask("block launch 5000000"), "launched");
        gpu.smcc(&format!("set t --sms {sms}"));
        sleep(Duration::from_millis(100));
        assert_pauses(&gpu, &mut tenant, || ());
        assert_eq!(tenant.ask("census"), format!("sms {sms}"));
        let overstayed = tenant.report().of("relay")["overstayed_launches"].as_u64().unwrap();
        assert!(overstays.contains(&overstayed), "{options}, {sms} SMs: {overstayed}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn ten_thousand_orders_change_no_result() {
    let gpu = SharedGpu::new();
    let (registry, orders) =
        (Registry::open(gpu.folder.registry().into()).unwrap(), AtomicU32::new(0));
    let mut api = gpu.start("api", "--sms 64 --class latency", "tenant");
    api.ask("serve");
    scope(|scope| {
        let cases = scope.spawn(|| {
            while orders.load(Relaxed) < 10_000 {
                for case in CASES {
                    println!("{case} after {orders:?} orders");
                    let lines =
                        gpu.run("t", "--sms 68 --class batch --route twin", case).succeed().stdout;
                    assert!(
                        lines.lines().count() >= 5 && lines.lines().all(|it| it.starts_with("ok ")),
                        "{lines}"
                    );
                }
                let mut tenant = gpu.start("t", "--sms 68 --class batch", "tenant");
                ["1 100 100000", "4 20 30000", "1 1 5000000"]
                    .into_iter()
                    .for_each(|it| tenant.relay(it));
                assert_eq!(["meet", "cooperate"].map(|order| tenant.ask(order)), ["ok"; 2]);
            }
        });
        let mut rng = fastrand::Rng::with_seed(3);
        while !cases.is_finished() {
            let order = registry.edit(|table| {
                let tenant = table.named("t")?;
                match rng.u32(..8) {
                    _ if tenant.is_paused => tenant.is_paused = false,
                    0 | 1 => tenant.is_paused = true,
                    2 => {
                        tenant.terms.class =
                            [Class::Fixed, Class::Latency, Class::Batch, Class::Batch]
                                [rng.usize(..4)]
                    }
                    3 => {
                        tenant.terms.bandwidth = (rng.u32(..4) == 0).then(|| "20%".parse().unwrap())
                    }
                    _ => table.resize(&[("t", Size::Sms(rng.u32(6..=68)))])?,
                }
                Ok::<_, smcc_registry::Error>(())
            });
            orders.fetch_add(order.is_ok().into(), Relaxed);
            // A launch can take as long to follow an order as the next order takes to come, and one
            // case makes twenty thousand. The lulls are too short to outlast the watchdog's
            // patience.
            let longest = if rng.u32(..16) == 0 { 20_000 } else { 2000 };
            sleep(Duration::from_micros(rng.u64(..longest)));
        }
    });
    println!("{orders:?} orders");
    api.report();
}
