//! The real CUPTI on a real GPU, beside PyTorch's profiler and Nsight Compute.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use super::Traced;
use crate::support::{Folder, GPU, Run, SMCC, fixture};

const KERNELS: [&str; 4] = ["arithmetic 3", "node 12", "tiny 4000", "triad 5"];
const COPIES: [&str; 3] = [
    "copy device to host, pageable 1 1048576",
    "copy host to device, pageable 1 4194304",
    "fill 3 805306368",
];

fn program() -> Folder {
    let (folder, flags) = (Folder::new(), "-O2 -arch=native -lineinfo -w -o program");
    folder.command(SMCC, flags).arg(fixture("tracing/launches.cu")).succeed();
    folder
}

fn command(folder: &Folder, options: &str, program: &str) -> Command {
    folder
        .command(SMCC, &format!("{options} --json tables.json -o t.json -- timeout 100 {program}"))
}

#[track_caller]
fn record(folder: &Folder, options: &str, program: &str) -> Traced {
    Traced::read(folder, command(folder, options, program).succeed().stderr)
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

#[track_caller]
fn assert_whole(traced: &Traced) {
    assert_eq!(sorted(traced.rows("kernels", "name calls")), KERNELS, "{}", traced.stderr);
    assert_eq!(sorted(traced.rows("copies", "name calls bytes")), COPIES, "{}", traced.stderr);
}

fn named<'t>(traced: &'t Traced, table: &str, name: &str) -> &'t Value {
    let row = traced.tables[table].as_array().into_iter().flatten().find(|it| it["name"] == name);
    row.unwrap_or_else(|| panic!("{table} has no {name}: {}", traced.stderr))
}

#[test]
#[ignore = "needs a GPU"]
fn launch_counts_are_exact_however_the_program_ends() {
    let (folder, _shared) = (program(), GPU.read());
    for ending in ["", "reset"] {
        let traced = record(&folder, "trace --stages", &format!("./program {ending}"));
        assert_whole(&traced);
        traced.assert_no_warning();
        assert_eq!(named(&traced, "stages", "tiny")["calls"], 4000);
        let starts = traced.events.iter().filter(|it| it["flow_out"] == true);
        let calls: std::collections::HashMap<_, _> =
            starts.map(|it| (it["bind_id"].as_u64(), it)).collect();
        for kernel in traced.spans("kernel") {
            let call = calls
                .get(&kernel["bind_id"].as_u64())
                .unwrap_or_else(|| panic!("no call for {kernel}"));
            let lag = kernel["ts"].as_f64().unwrap() - call["ts"].as_f64().unwrap();
            assert!((-20.0..5e6).contains(&lag), "the clocks differ: {call} {kernel}");
        }
    }
    let traced = Traced::read(&folder, command(&folder, "trace", "./program abort").end().stderr);
    assert_whole(&traced);
    traced.assert_warns("did not reach `exit`");
}

#[test]
#[ignore = "needs a GPU"]
fn a_tenants_trace_is_that_of_the_plain_program() {
    let (folder, _alone) = (program(), GPU.write());
    for options in
        ["--route fence --mps off", "--route twin", "--route twin --bandwidth 50% --mps off"]
    {
        let traced =
            record(&folder, &format!("trace --properties --each --sms 32 {options}"), "./program");
        assert_whole(&traced);
        traced.assert_no_warning();
        assert_eq!(named(&traced, "properties", "triad")["grid"], "262144x1x1", "{options}");
        let streams =
            traced.rows("timeline", "name stream").into_iter().filter(|it| it.starts_with("tiny "));
        assert_eq!(BTreeSet::from_iter(streams).len(), 4, "{options}");
        let calls = traced.rows("driver_calls", "name");
        assert!(!calls.iter().any(|it| it.contains("Green") || it.contains("Event")), "{calls:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_twin_that_is_resized_as_it_runs_is_one_launch() {
    let (folder, flags) = (Folder::new(), "-O2 -arch=native -lcuda -o program");
    folder.command(SMCC, flags).arg(fixture("tracing/resized.cu")).succeed();
    let _alone = GPU.write();
    for api in ["driver", "runtime"] {
        let options = "trace --each --name t --sms 64 --route twin --mps off";
        let traced = record(&folder, options, &format!("./program {api} {SMCC}"));
        traced.assert_no_warning();
        assert_eq!(traced.rows("kernels", "name calls"), ["dawdle 1"], "{api}: {}", traced.stderr);
        assert!(traced.rows("timeline", "name grid").contains(&"dawdle 200000x1x1".into()));
        let calls = ["driver_calls", "runtime_calls"].map(|it| traced.rows(it, "name")).concat();
        assert!(!calls.iter().any(|it| it.contains("Priority")), "{calls:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn blocks_lie_within_their_kernels_on_the_partitions_sms() {
    let (folder, _alone) = (program(), GPU.write());
    let traced =
        record(&folder, "trace --sms 32 --mps off --probe blocks --kernel arithmetic", "./program");
    let (kernels, blocks) = (traced.spans("kernel"), traced.spans("block"));
    assert_eq!((kernels.len(), blocks.len()), (3, 3 * 4096), "{}", traced.stderr);
    let end = |it: &Value| it["ts"].as_f64().unwrap() + it["dur"].as_f64().unwrap();
    for (kernel, blocks) in kernels.iter().zip(blocks.chunks(4096)) {
        let last = blocks.iter().map(|it| end(it)).fold(0.0, f64::max);
        assert!((last - end(kernel)).abs() < 30.0, "the last block ends at {last}: {kernel}");
    }
    let rows = traced.events.iter().filter_map(|it| it["args"]["name"].as_str());
    assert_eq!(rows.filter(|it| it.starts_with("SM ") && !it.contains('(')).count(), 32);
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn kernel_times_are_those_of_pytorchs_profiler() {
    let (folder, _alone) = (Folder::new(), GPU.write());
    std::fs::copy(fixture("tracing/pytorch.py"), folder.path("work.py")).unwrap();
    let theirs = folder.command("timeout", "100 python3 work.py own").succeed().stdout;
    let mut theirs: Vec<(u64, f64, String)> = serde_json::from_str(&theirs).unwrap();
    theirs.sort_by(|a, b| b.1.total_cmp(&a.1));
    let traced = record(&folder, "trace --paused", "python3 work.py");
    assert_eq!(traced.rows("ranges", "calls name"), ["50 step"]);
    let ours = traced.tables["kernels"].as_array().unwrap_or_else(|| panic!("{}", traced.stderr));
    assert_eq!(ours.len(), theirs.len(), "{theirs:?}\n{}", traced.stderr);
    for (ours, (calls, nanoseconds, name)) in ours.iter().zip(theirs) {
        let ratio = ours["total_ns"].as_f64().unwrap() / nanoseconds;
        println!("{ratio:.4} of PyTorch's time: {name:.80}");
        assert!(ours["calls"] == calls && (ratio - 1.0).abs() <= 0.02, "{ratio}: {ours}");
    }
}

#[test]
#[ignore = "needs a GPU, and ncu"]
fn counters_are_those_of_nsight_compute() {
    let (folder, _alone) = (program(), GPU.write());
    let traced = record(&folder, "profile --kernel triad|arithmetic", "./program");
    assert_eq!(
        sorted(traced.rows("counters", "name calls limit")),
        ["arithmetic 3 compute", "triad 5 DRAM bandwidth"],
        "{}",
        traced.stderr
    );
    for kernel in ["triad", "arithmetic"] {
        let ours = named(&traced, "counters", kernel).as_object().unwrap();
        let metrics = Vec::from_iter(ours.keys().filter(|it| it.contains("__")).cloned());
        // smcc neither fixes the clocks nor empties the caches.
        let flags =
            "--csv --clock-control none --cache-control none --launch-skip 1 --launch-count 1";
        let words =
            format!("100 ncu {flags} -k {kernel} --metrics {} ./program", metrics.join(","));
        let theirs = folder.command("timeout", &words).succeed().stdout;
        for metric in metrics {
            let line = theirs
                .lines()
                .find(|it| it.contains(&metric))
                .unwrap_or_else(|| panic!("{theirs}"));
            let value: f64 = line.rsplit('"').nth(1).unwrap().parse().unwrap();
            let own = ours[&metric].as_f64().unwrap();
            println!("{kernel} {metric}: {own:.2}, and by ncu {value}");
            assert!(
                (own - value).abs() <= 0.05 * value.max(10.0),
                "{kernel} {metric}: {own}, not {value}"
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn samples_and_stalls_find_what_limits_each_kernel() {
    let (folder, _alone) = (program(), GPU.write());
    let sampled =
        record(&folder, "profile --sample --interval 50 --kernel triad|arithmetic", "./program");
    sampled.assert_no_warning();
    assert_eq!(
        sorted(sampled.rows("counters", "name limit")),
        ["arithmetic compute", "triad DRAM bandwidth"],
        "{}",
        sampled.stderr
    );

    let stalled = record(&folder, "profile --stalls --kernel triad", "./program");
    let text = std::fs::read_to_string(fixture("tracing/launches.cu")).unwrap();
    let line = 1 + text.lines().position(|it| it.contains("b[i] + 3 * c[i]")).unwrap();
    let worst = stalled.rows("lines", "place reasons").into_iter().next().unwrap_or_default();
    assert!(worst.contains(&format!("launches.cu:{line} long_scoreboard")), "{}", stalled.stderr);
}
