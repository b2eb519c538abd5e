//! Tracing with the real runtime in the process, whose own calls and work must not show.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use smcc_recording::{Reader, Record, TenantState};
use smcc_registry::Registry;

use super::{Rig, Traced, compile_kernels, words};
use crate::mock::{Running, assert_refused, eventually};
use crate::support::{Run, SMCC};

const TENANT: &str = "trace --device 0 --mps off --each --properties";

fn rig() -> Rig {
    let rig = Rig::new();
    compile_kernels(&rig);
    rig
}

/// What the driver has been asked to launch.
fn launched(rig: &Rig) -> usize {
    fs::read_to_string(rig.path("launches.log")).unwrap_or_default().lines().count()
}

/// Of the tenant whose recording is `kept`.
fn await_state(rig: &Rig, holds: fn(&TenantState) -> bool) {
    eventually(|| {
        let (reader, mut latest) = (Reader::open(&rig.path("kept")).unwrap(), false);
        let note = |record: Record<'_>| {
            if let Record::TenantState(state) = record {
                latest = holds(&state);
            }
        };
        reader.read(reader.writers()[0], note).map(|()| latest).unwrap()
    });
}

fn states(traced: &Traced) -> Vec<String> {
    let state =
        |it: &&serde_json::Value| format!("{}: {}", traced.place(it)[1], words([&it["name"]]));
    traced.spans("state").iter().map(state).collect()
}

#[test]
fn a_hop_and_a_twin_look_as_the_program_launched_them() {
    let rig = rig();
    for (route, ran_as) in [("fence", "original"), ("twin", "twin")] {
        let orders = "module,kernels.fatbin clear run,add,40 run_by_runtime,add,50";
        let options = format!("{TENANT} --sms 16 --route {route} --calls");
        let traced = rig.finish(&mut rig.record(&options, orders));
        traced.assert_no_warning();
        let each = ["7 null 64 fill", "7 40x1x1 null add", "7 50x1x1 null add"];
        assert_eq!(traced.rows("timeline", "stream grid bytes name"), each);
        assert_eq!(
            traced.rows("properties", "dynamic_shared_bytes ran_as"),
            [(); 2].map(|()| format!("64 {ran_as}"))
        );
        let mut calls =
            [traced.rows("runtime_calls", "name calls"), traced.rows("driver_calls", "name calls")]
                .concat();
        calls.retain(|it| !["Ctx", "Module"].iter().any(|word| it.contains(word)));
        calls.sort();
        assert_eq!(calls, ["cuLaunchKernel 1", "cuMemsetD8Async 1", "cudaLaunchKernel 1"]);
        for kernel in traced.spans("kernel") {
            assert!(
                traced
                    .events
                    .iter()
                    .any(|it| it["flow_out"] == true && it["bind_id"] == kernel["bind_id"])
            );
        }
        let logged = "gridDimX=40, gridDimY=1, gridDimZ=1, \
            blockDimX=32, blockDimY=1, blockDimZ=1, sharedMemBytes=64, hStream=0x0";
        assert!(traced.stderr.contains(logged), "{}", traced.stderr);
    }
}

#[test]
fn a_twins_worker_grids_are_one_launch_and_a_resize_is_marked() {
    let rig = rig();
    for verb in ["run", "run_by_runtime"] {
        rig.write("launches.log", "");
        let orders = format!("module,kernels.fatbin hold {verb},add,100000 wait finish push,end");
        let running = Running::start(
            &mut rig
                .record(&format!("{TENANT} --name t --save kept --sms 16 --route twin"), &orders),
        );
        // The first worker grid and the reserve, and then the scheduler's grid after the resize.
        assert_eq!(launched(&rig), 2);
        rig.smcc("set t --sms 32 --bandwidth 30%").succeed();
        eventually(|| launched(&rig) > 2);
        await_state(&rig, |it| it.sms == 32);
        let traced = rig.results(running.end().stderr);
        traced.assert_no_warning();
        assert_eq!(traced.rows("timeline", "stream grid name"), ["7 100000x1x1 add"]);
        assert!(
            traced.tables["timeline"][0]["time_ns"].as_u64() >= Some(20_000),
            "{}",
            traced.tables
        );
        let expected = [
            "size on GPU aaaaaaaa: 16 SMs",
            "size on GPU aaaaaaaa: 32 SMs",
            "cap on GPU aaaaaaaa: 30% of the bandwidth",
        ];
        assert_eq!(states(&traced), expected);
    }
}

#[test]
fn a_twin_in_flight_at_a_shrink_is_reported_only_if_it_has_no_fallback() {
    let rig = rig();
    for (options, overstays) in [("--route twin", false), ("--bandwidth 90%", true)] {
        rig.write("launches.log", "");
        let orders = "module,kernels.fatbin hold run,add,100000 wait finish";
        let running = Running::start(
            &mut rig.record(&format!("{TENANT} --name t --sms 64 {options}"), orders),
        );
        rig.smcc("set t --sms 24").succeed();
        eventually(|| launched(&rig) > 2);
        let stderr = running.end().stderr;
        assert_eq!(stderr.contains("had given up"), overstays, "{stderr}");
    }
}

#[test]
fn borrowing_and_giving_way_are_marked_as_the_registry_shows_them() {
    let rig = Rig::new();
    let _neighbour = rig.admit("--device 0 --mps off --sms 16 --class latency");
    let options = format!("{TENANT} --name t --class batch --save kept");
    let running = Running::start(&mut rig.record(&options, "init launch,k,0,1 wait launch,k,1,1"));
    let registry = Registry::open(rig.registry().into()).unwrap();
    let (slot, gpu) =
        (registry.table().unwrap().named("t").unwrap().slot, &registry.signals.gpus[0]);
    gpu.activity[slot].borrowing.fetch_add(1, Relaxed);
    gpu.taken.store(smcc_abi::control::CLAIM, Relaxed);
    await_state(&rig, |it| it.is_giving_way && !it.is_borrowing);
    gpu.taken.store(0, Relaxed);
    await_state(&rig, |it| !it.is_giving_way);
    let expected = [
        "size on GPU aaaaaaaa: 116 SMs",
        "borrowing on GPU aaaaaaaa: on a neighbour's SMs",
        "giving way on GPU aaaaaaaa: a latency tenant works",
    ];
    assert_eq!(states(&rig.results(running.end().stderr)), expected);
}

#[test]
fn an_smcc_run_inside_a_trace_is_not_taken_for_the_program() {
    let rig = rig();
    let inner = format!("{SMCC} run --device 0 --mps off --route twin -- ./program");
    let words = format!("trace --each --save kept --json tables.json -o t.json -- {inner}");
    let traced = rig.finish(rig.smcc(&words).args(["module,kernels.fatbin", "run,add,40"]));
    assert_eq!(traced.rows("timeline", "grid name"), ["40x1x1 add"]);
    assert_eq!(Reader::open(&rig.path("kept")).unwrap().writers().len(), 1);
}

#[test]
fn the_blocks_probe_gives_a_row_for_each_sm_on_the_kernels_clock() {
    let rig = rig();
    for name in ["a", "b"] {
        let options = format!(
            "{TENANT} --name {name} --save {name} --route fence --probe blocks,size=blocks=64"
        );
        let mut command =
            rig.record(&options, "module,kernels.fatbin run,add,4 run_by_runtime,scale,4");
        rig.finish(command.env("MOCK_PROBE", "idle")).assert_no_warning();
    }
    let traced = rig.finish(&mut rig.smcc("merge a b --json tables.json -o t.json --each"));
    // The runtime's copies of the probe's ring are not the program's.
    assert_eq!(traced.rows("timeline", "name"), ["add", "scale", "add", "scale"]);
    assert!(traced.tables["verdicts"][1].as_str().unwrap().contains(" limit tenant b: "));
    let (kernels, blocks) = (traced.spans("kernel"), traced.spans("block"));
    assert_eq!(blocks.len(), 16);
    for (kernel, blocks) in kernels.iter().zip(blocks.chunks(4)) {
        let mut seen = Vec::from_iter(blocks.iter().map(|it| {
            assert_eq!(traced.place(it)[0], format!("SMs of {}", traced.place(kernel)[0]));
            let after = (it["ts"].as_f64().unwrap() - kernel["ts"].as_f64().unwrap()).round();
            format!(
                "{} {after} {}",
                words([&it["args"]["block"][0], &it["dur"], &it["name"]]),
                traced.place(it)[1]
            )
        }));
        seen.sort();
        let name = kernel["name"].as_str().unwrap();
        assert_eq!(
            seen,
            [0, 1, 2, 3].map(|it| format!("{it} 4.0 {name} {} SM {}", it / 2 * 5, it % 2))
        );
    }
    assert!(
        traced.place(blocks[0])[0].ends_with("tenant a")
            && traced.place(blocks[15])[0].ends_with("tenant b")
    );
}

#[test]
fn counting_a_tenants_launches_keeps_its_kernels_whole() {
    let rig = rig();
    let traced = rig.finish(&mut rig.record(
        "profile --device 0 --sms 16 --bandwidth 50%",
        "module,kernels.fatbin run,add,100000",
    ));
    assert_eq!(traced.rows("counters", "calls name"), ["1 add"]);
    assert!(!rig.read("launches.log").contains("twin"), "a cap alone would have asked for one");
    assert_refused(&mut rig.smcc("profile --route twin -- echo ran"), "add --sample");
}
