//! Latency and batch tenants that have no size, and so take turns on the whole GPU.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{SharedGpu, kill};

#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_work_has_all_the_sms_that_no_fixed_tenant_holds() {
    let gpu = SharedGpu::new();
    for (mps, program) in [("auto", "tenant"), ("off", "stock")] {
        let start = |class| gpu.start(class, &format!("--class {class} --mps {mps}"), program);
        let mut tenants = ["latency", "batch"].map(start);
        let mut assert_sms = |sms| {
            for (tenant, order) in [0, 1].into_iter().flat_map(|it| [(it, "census"), (it, "graph")])
            {
                // A launch is timed before it borrows, and a latency tenant's fence takes two
                // seconds.
                let has_all = |_| {
                    // Batch work borrows only if it is short beside the requests.
                    tenants[0].ask("linger 30");
                    sleep(Duration::from_millis(50));
                    tenants[tenant].ask(order) == sms
                };
                assert!(
                    (0..100).any(has_all),
                    "{order} of tenant {tenant} never had {sms}, MPS {mps}"
                );
            }
        };
        assert_sms("sms 132");
        let fixed = gpu.start("fixed", &format!("--sms 32 --mps {mps}"), "stock");
        assert_sms("sms 100");
        fixed.report();
        assert_sms("sms 132");
        _ = tenants.map(|it| it.report());
    }
}

/// The batch work would take about 200 ms, and the latency tenant's takes 700.
#[test]
#[ignore = "needs a GPU"]
fn work_that_is_already_queued_gives_way() {
    let gpu = SharedGpu::new();
    for mps in ["auto", "off"] {
        let mut api = gpu.start("api", &format!("--class latency --mps {mps}"), "stock");
        let mut train = gpu.start("train", &format!("--class batch --mps {mps}"), "stock");
        assert_eq!(api.ask("linger 1"), "ok");
        for order in ["relay 1 400 50000", "relay_graph 400 50000"] {
            assert_eq!(train.ask(order), "launched");
            let start = Instant::now();
            assert_eq!([api.ask("linger 700"), train.hear()], ["ok"; 2]);
            assert!(start.elapsed() > Duration::from_millis(600), "{order}, MPS {mps}");
        }
        let (usage, _) = (train.report().0["usage"][0].take(), api.report());
        assert!(usage["gave_way_seconds"].as_f64() > Some(1.0), "{usage}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn without_mps_neither_a_kill_nor_a_fault_reaches_the_server() {
    let gpu = SharedGpu::new();
    let mut api = gpu.start("api", "--class latency --mps off", "tenant");
    for is_killed in [true, false] {
        let mut train = gpu.start("train", "--class batch --mps off", "tenant");
        let process = train.ask("pid").parse().unwrap();
        api.ask("serve");
        if is_killed {
            assert_eq!(train.ask("linger 3000"), "ok");
            kill(process, libc::SIGKILL);
        } else {
            assert_eq!(train.ask("fault"), "ok");
        }
        assert_eq!(train.end().success(), !is_killed);
        api.relay("1 10 100000");
    }
    api.report();
}
