//! Latency and batch tenants that share a mock GPU, with the programs of `fixtures/waits`.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::{Value, json};
use smcc_abi::control::{CLAIM, HOLD};
use smcc_registry::{GpuSignals, Registry, Reservation, now};

use crate::mock::{Machine, PLAIN, Running, eventually};
use crate::support::{Run, SMCC, fixture};
use crate::waits::{machine, tenant};

/// Under MPS, which the mock's daemon only pretends to give.
fn start(machine: &Machine, name: &str, options: &str, case: &str) -> Running {
    let options = format!("--device 0 --name {name} --report {name}.json {options}");
    let mut command = machine.run(&format!("{options} -- timeout 60 ./program {case}"));
    Running::start(command.env("MOCK_MPS_CLIENT", "1"))
}

fn ask(Running { smcc, .. }: &mut Running, order: &str) -> String {
    let mut answer = String::new();
    writeln!(smcc.stdin.as_mut().unwrap(), "{order}").unwrap();
    assert!(BufReader::new(smcc.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap() > 0);
    answer
}

/// The sizes of the fences in which a `persistent` tenant's large kernels now run.
fn sizes(machine: &Machine, running: &mut Running) -> Vec<u32> {
    machine.write("sms.log", "");
    ask(running, "launch");
    let log = machine.read("sms.log");
    let sizes = log.lines().step_by(2).map(|it| it.rsplit('=').next().unwrap().parse().unwrap());
    let mut sizes = Vec::from_iter(sizes);
    sizes.dedup();
    sizes
}

fn report(machine: &Machine, name: &str, running: Running) -> Value {
    let ended = running.end();
    let report: Value = serde_json::from_str(&machine.read(&format!("{name}.json"))).unwrap();
    assert!(ended.status.success() && report["errors"] == json!([]), "{}", ended.stderr);
    report
}

fn signals(machine: &Machine) -> &'static GpuSignals {
    &Registry::open(machine.registry().into()).unwrap().signals.gpus[0]
}

#[test]
fn a_tenant_uses_all_but_fixed_tenants_sms_and_those_of_a_peer_at_work() {
    for class in ["batch", "latency"] {
        let (machine, options) = (machine(), format!("--class {class} --route fence"));
        let _fixed = machine.admit("--device 0 --sms 32");
        let mut peer = start(&machine, "peer", &format!("{options} --sms 36"), "persistent");
        let mut own = start(&machine, "own", &options, "persistent");
        ask(&mut own, "end");
        eventually(|| sizes(&machine, &mut own) == [64]);
        let top = machine.smcc("top --once").succeed().stdout;
        assert!(top.contains("launches did not borrow, since a neighbour was at work"), "{top}");
        ask(&mut peer, "end");
        eventually(|| sizes(&machine, &mut own) == [100]);

        let report = report(&machine, "own", own);
        let kernel = &report["kernels"][1];
        assert_eq!(kernel["not_borrowed"][0]["reason"], "in_use", "{report}");
        assert!(kernel["borrowed_launches"].as_u64() > Some(0), "{report}");
    }
}

#[test]
fn no_kind_of_batch_work_runs_while_the_gpu_is_held() {
    let kinds = [
        ("fence", "persistent", "launch"),
        ("twin", "persistent", "launch"),
        ("fence", "large_graph", ""),
    ];
    for ((route, case, order), mps) in kinds.into_iter().flat_map(|it| [(it, "auto"), (it, "off")])
    {
        let machine = machine();
        let _api = machine.admit(&format!("--device 0 --class latency --mps {mps}"));
        let mut train =
            start(&machine, "train", &format!("--class batch --route {route} --mps {mps}"), case);
        (0..3).for_each(|_| drop(ask(&mut train, order)));

        let (gpu, mut reservation, is_done) =
            (signals(&machine), Reservation::default(), AtomicBool::new(false));
        let mut reserve = |bits| (reservation.set(gpu, bits, now()), gpu.update_taken(now()));
        reserve(HOLD | CLAIM);
        let (start, mut has_lapsed) = (now(), false);
        let has_run = scope(|scope| {
            scope.spawn(|| (ask(&mut train, order), is_done.store(true, SeqCst)));
            let mut renewed = start;
            while renewed - start < Duration::from_millis(200) {
                sleep(Duration::from_millis(1));
                reserve(HOLD | CLAIM);
                // On a busy machine, this thread may not run within its lease.
                has_lapsed |=
                    std::mem::replace(&mut renewed, now()) + Duration::from_millis(40) < renewed;
            }
            (is_done.load(SeqCst), reserve(0)).0
        });
        assert!(!has_run || has_lapsed, "{route} {case}, MPS {mps}");
        let usage = &report(&machine, "train", train)["usage"][0];
        assert!(usage["gave_way_seconds"].as_f64() > Some(0.0), "{usage}");
    }
}

#[test]
fn a_latency_tenant_that_never_rests_starves_no_one_and_is_told_the_cost() {
    let machine = machine();
    let mut train = start(&machine, "train", "--class batch --mps off", "large_graph");
    let options = "--class latency --slowdown 100% --report api.json";
    let mut api = Running::start(&mut tenant(&machine, options, "persistent"));
    eventually(|| signals(&machine).taken.load(SeqCst) & HOLD != 0);
    ask(&mut train, "");
    eventually(|| {
        machine.gpus()[0]["tenants"][1]["usage"]["slowdown_percent"].as_f64() > Some(1.0)
    });
    ask(&mut api, "end");
    eventually(|| signals(&machine).taken.load(SeqCst) == 0);
    assert!(report(&machine, "api", api)["usage"][0]["busy_seconds"].as_f64() > Some(0.9));
}

#[test]
fn a_latency_tenant_holds_no_one_while_it_is_paused_or_has_work_behind_gates() {
    let machine = machine();
    let _train = machine.admit("--device 0 --class batch");
    let is_held = || signals(&machine).taken.load(SeqCst) & HOLD != 0;
    // The floor lifts a hold for moments.
    let stays_free = || !(0..100).any(|_| (sleep(Duration::from_millis(2)), is_held()).1);
    let mut api = start(&machine, "api", "--class latency --route twin", "persistent");
    eventually(is_held);
    machine.smcc("pause api").succeed();
    eventually(stays_free);
    machine.smcc("resume api").succeed();
    eventually(is_held);
    ask(&mut api, "end");
    eventually(stays_free);

    let mut promoted = start(&machine, "promoted", "--class batch", "persistent");
    machine.smcc("set promoted --class latency").succeed();
    assert!(stays_free());
    ask(&mut promoted, "end");
    eventually(|| (ask(&mut promoted, "launch"), is_held()).1);
}

#[test]
fn every_repeat_of_a_launch_is_counted_and_follows_a_resize() {
    let machine = machine();
    let mut running = start(&machine, "t", "--sms 32 --route fence", "persistent");
    ask(&mut running, "end");
    (0..300).for_each(|_| drop(ask(&mut running, "launch")));
    machine.smcc("set t --sms 16").succeed();
    assert_eq!(sizes(&machine, &mut running), [16]);
    assert_eq!(report(&machine, "t", running)["kernels"][1]["launches"][0]["count"], 1 + 6 * 301);
}

#[test]
fn a_latency_partition_that_waits_for_a_batch_partition_does_not_hold_it() {
    let machine = machine();
    machine.smcc("sdk sdk").succeed();
    let mut nvcc = machine.command("nvcc", "-cudart none -o pipeline -Isdk/include");
    nvcc.arg(fixture("waits/pipeline.c")).args(["-Lsdk/lib", "-lsmcc", "-L.", "-lcuda"]).succeed();
    let mut program = machine.program("timeout", "60 ./pipeline");
    let running = Running::start(program.env("LD_PRELOAD", machine.path("sdk/lib/libsmcc.so")));
    let taken = signals(&machine).taken.load(SeqCst);
    let (line, ended) = (running.line.clone(), running.end());
    assert!(line == "waiting" && ended.status.success(), "{}", ended.stderr);
    assert_eq!(taken & HOLD, 0);
}

#[test]
fn memory_is_counted_with_no_cap_and_a_cap_can_come_and_go() {
    let machine = machine();
    let mut running = start(&machine, "t", "", "allocations");
    let uncapped = ask(&mut running, "96");
    machine.smcc("set t --memory 128M").succeed();
    assert_eq!(
        ["64", "32"].map(|it| ask(&mut running, it)),
        ["2 of 128M, ready\n", "0 of 128M, ready\n"]
    );
    assert!(machine.smcc("top --once").succeed().stdout.contains(" 128M/128M "));
    machine.smcc("set t --memory off").succeed();
    assert_eq!(ask(&mut running, "64"), uncapped);
    let usage = &report(&machine, "t", running)["usage"][0];
    assert_eq!([&usage["memory_in_use"], &usage["peak_memory"]], [0, 192 << 20]);
}

#[test]
fn a_block_that_never_ends_is_suspended_by_a_hold_and_by_a_pause_but_not_when_it_is_alone() {
    for has_neighbour in [true, false] {
        let machine = machine();
        let flags = format!("{PLAIN} --smcc-yield-points -arch=sm_90 -o kernels.fatbin");
        machine.command(SMCC, &flags).arg(fixture("waits/long_blocks.cu")).succeed();
        let _api = has_neighbour.then(|| machine.admit("--device 0 --class latency"));
        let mut train = start(&machine, "train", "--class batch", "persistent");
        let grids = || machine.read("sms.log").matches("consume yielding twin").count();
        if has_neighbour {
            // The first grid and the reserve, and then one after each suspension.
            assert_eq!(grids(), 2);
            let (gpu, mut reservation) = (signals(&machine), Reservation::default());
            let mut reserve = |bits| (reservation.set(gpu, bits, now()), gpu.update_taken(now()));
            eventually(|| (reserve(HOLD | CLAIM), grids() > 2).1);
            reserve(0);
            let before = grids();
            machine.smcc("pause train").succeed();
            machine.smcc("resume train").succeed();
            eventually(|| grids() > before);
        }
        ask(&mut train, "end");
        let report = report(&machine, "train", train);
        let (kernel, bytes) = (&report["kernels"][0], report["save_area_bytes"].as_u64().unwrap());
        assert_eq!(kernel["launches"][0]["reason"] == "yield_points", has_neighbour, "{report}");
        assert_eq!(kernel["suspensions"].as_u64() > Some(0), has_neighbour, "{report}");
        assert_eq!(bytes >> 20, if has_neighbour { 66 } else { 0 });
    }
}
