//! Counters. Their names, their passes and lines of source come from the real CUPTI.

use super::{Rig, Traced};
use crate::mock::assert_refused;
use crate::support::{Run, fixture};

const DRAM: &str = "dram__throughput.avg.pct_of_peak_sustained_elapsed";

#[track_caller]
fn profile(rig: &Rig, options: &str, orders: &str) -> Traced {
    rig.finish(&mut rig.record(&format!("profile {options}"), &format!("init {orders}")))
}

#[test]
fn each_kernel_gets_the_default_group_and_a_verdict() {
    // Its time, then SM active, compute, occupancy, DRAM and L2.
    let kernels = [
        ("k:6000:99:20:80:91:40", "DRAM bandwidth"),
        ("k:5000:99:85:80:61:40", "compute"),
        ("k:4500:99:20:80:72:81", "DRAM bandwidth"),
        ("k:4000:99:20:80:30:70", "L2 bandwidth"),
        ("k:3000:12:5:80:5:5", "idle SMs"),
        ("k:2000:99:20:12:20:20", "low occupancy"),
        ("k:1000:99:20:80:20:20", "latency"),
    ];
    let traced =
        profile(&Rig::new(), "", &kernels.map(|it| format!("launch,{},0,1 ", it.0)).concat());
    assert_eq!(
        traced.rows("counters", "name limit"),
        kernels.map(|it| format!("{} {}", it.0, it.1))
    );
    let table = "Counters by kernel
  CALLS     TIME  SM ACTIVE %  COMPUTE %  OCCUPANCY %  DRAM %  L2 %  LIMITED BY      NAME
      1  6.00 µs         99.0       20.0         80.0    91.0  40.0  DRAM bandwidth  k:6000";
    assert!(traced.stderr.starts_with(table), "{}", traced.stderr);
    traced.assert_no_warning();
}

#[test]
fn sums_add_up_and_rates_are_averaged_over_time() {
    // A companion goes by its original's name, so these are two launches of `k`.
    let orders = "launch,k__smcc9_a:1000:7:10,0,1 driver,k__smcc9_b:3000:5:50,0,1";
    let traced = profile(&Rig::new(), &format!("--each --metrics dram__bytes.sum,{DRAM}"), orders);
    let keys = format!("total_ns dram__bytes.sum {DRAM} limit name");
    assert_eq!(traced.rows("counters", &keys), ["4000 12.0 40.0 null k"]);
    assert_eq!(traced.rows("launches", &keys), ["1000 7.0 10.0 null k", "3000 5.0 50.0 null k"]);
}

#[test]
fn only_the_launches_that_are_chosen_are_replayed() {
    let rig = Rig::new();
    let orders = "many,a,5 many,b,5 stop many,a2,5 start capture many,a3,1 captured \
        threads,a4,50 graph,a5,0,1,7,1";
    let traced = profile(&rig, "--kernel ^a --first 3 --save kept", orders);
    assert_eq!(traced.rows("counters", "calls name"), ["3 a", "3 a4"]);
    traced.assert_warns("kernels in graphs are not counted");
    let unfiltered = rig.finish(&mut rig.smcc("merge kept --json tables.json -o t.json"));
    assert_eq!(unfiltered.rows("counters", "name"), ["a", "a4"]);
}

#[test]
fn samples_are_joined_to_the_kernels_that_they_overlap() {
    let rig = Rig::new();
    let orders = "launch,a:99:10:80:90:20,0,100 launch,b:99:70:80:10:20,100,50";
    let traced = profile(&rig, "--sample --interval 10", orders);
    assert_eq!(
        traced.rows("counters", &format!("total_ns {DRAM} limit")),
        ["100000 90.0 DRAM bandwidth", "50000 10.0 compute"]
    );
    assert_eq!(traced.rows("kernels", "calls"), ["1", "1"]);
    let levels = traced.events.iter().filter(|it| it["ph"] == "C" && it["name"] == "DRAM %");
    assert_eq!(
        Vec::from_iter(levels.map(|it| &it["args"]["value"])),
        [[90.0; 5], [90.0; 5], [10.0; 5]].concat().iter().collect::<Vec<_>>()
    );
    traced.assert_no_warning();

    // The kernel has half of its last sample.
    let traced =
        profile(&rig, "--sample --interval 10 --metrics dram__bytes.sum", "launch,a:8,0,25");
    assert_eq!(traced.rows("counters", "dram__bytes.sum"), ["20.0"]);
    let mut command = rig.record("profile --sample", "init launch,a,0,1");
    rig.finish(command.env("MOCK_OVERFLOW", "1")).assert_warns("the GPU dropped samples");
}

#[test]
fn the_default_groups_suit_every_chip_from_ampere_on() {
    let rig = Rig::new();
    for chip in ["GA100", "GA102", "AD102", "GH100", "GB100", "GB202"] {
        for words in ["profile", "profile --sample"] {
            let traced =
                rig.finish(rig.record(words, "init launch,k,0,100").env("MOCK_CHIP", chip));
            traced.assert_no_warning();
            assert_eq!(traced.rows("counters", "calls"), ["1"], "{chip}");
        }
    }
}

#[test]
fn stalls_are_summed_by_line_or_else_by_instruction() {
    let rig = Rig::new();
    let source = fixture("injection/kernels.cu");
    rig.command("nvcc", "-cubin -arch=sm_90 -lineinfo -o lines.cubin").arg(&source).succeed();
    let traced =
        profile(&rig, "--stalls --kernel add", "load,lines.cubin many,add,2 launch,scale,0,1");
    traced.assert_no_warning();
    assert_eq!(
        traced.rows("stalls", "samples reasons name"),
        ["128 long_scoreboard 75%, wait 25% add"]
    );
    let text = std::fs::read_to_string(&source).unwrap();
    let line = 1 + text.lines().position(|it| it.contains("+= n + bias")).unwrap();
    assert_eq!(traced.rows("lines", "place")[0], format!("{}:{line}", source.display()));

    let lines = profile(&rig, "--stalls", "launch,add,0,1").rows("lines", "samples place");
    assert_eq!(lines, Vec::from_iter((0..16).map(|it| format!("4 +{:#x}", it * 16))));
}

#[test]
fn what_keeps_counters_from_being_read_is_named() {
    let rig = Rig::new();
    for (options, refusal, cause) in [
        ("", "cuptiRangeProfilerEnable=35", "no permission to read the GPU's counters"),
        ("", "cuptiRangeProfilerStop=26", "another profiler or monitor"),
        ("--sample", "cuptiPmSamplingEnable=35", "no permission"),
        ("--stalls", "cuptiPCSamplingEnable=43", "cannot do that on this GPU"),
        ("--metrics dram__bytes.sum,dram__bites.sum", "", "GH100 has no metric"),
        (
            "--sample --metrics sm__throughput.avg.pct_of_peak_sustained_elapsed",
            "",
            "sampling has only one",
        ),
    ] {
        let mut command = rig.record(&format!("profile {options}"), "init many,k,3");
        let traced = rig.finish(command.env("MOCK_REFUSE", refusal));
        traced.assert_warns(cause);
        assert_eq!(traced.tables["warnings"].as_array().unwrap().len(), 1, "{}", traced.stderr);
        assert_eq!(traced.rows("counters", "name"), [""; 0]);
    }
}

#[test]
fn metrics_and_devices_are_listed() {
    let rig = Rig::new();
    let devices = rig.smcc("profile --list-devices").succeed().stdout;
    assert_eq!(
        devices,
        "GPU  CHIP   SMS  NAME\n0    GH100  132  Mock H100\n1    GH100  132  Mock H100\n"
    );
    let of_first = rig.smcc("profile --list-metrics").succeed().stdout;
    assert!(of_first.contains(&format!("\n{DRAM}\tDRAM throughput")), "{of_first:.500}");

    let real = |words: &str| {
        let mut command = rig.smcc(&format!("profile --list-metrics {words}"));
        command
            .env_remove("LD_LIBRARY_PATH")
            .env("SMCC_CUPTI", super::cupti().join("lib/libcupti.so.13"));
        command
    };
    assert!(real("gh100").succeed().stdout == of_first);
    assert!(real("GH100 --sample").succeed().stdout.len() < of_first.len());
    assert_refused(&mut real("H100"), "CUPTI knows no chip H100: it knows GV100");
}
