//! Several tenants on mock GPUs, and the commands that steer and show them.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use smcc_abi::ledger::{self, Counted, Event, Reason, Record, Route};
use smcc_registry::Registry;

use crate::mock::{Machine, Running, assert_refused, eventually};
use crate::support::Run;

/// A line for each GPU, with the SMs of each tenant. No two may have a unit in common.
pub fn holdings(machine: &Machine) -> Vec<String> {
    let line = |gpu: &Value| {
        let tenants = gpu["tenants"].as_array().unwrap();
        let units = Vec::from_iter(tenants.iter().flat_map(|it| it["units"].as_array().unwrap()));
        assert!((0..units.len()).all(|at| !units[..at].contains(&units[at])), "{gpu}");
        let sizes = tenants.iter().map(|it| format!(" {}={}", it["name"], it["sms"]));
        format!("{}:{}", gpu["name"], String::from_iter(sizes)).replace('"', "")
    };
    machine.gpus().iter().map(line).collect()
}

#[test]
fn tenants_hold_disjoint_parts_of_the_gpus_that_they_see() {
    let machine = Machine::new();
    let both = machine.admit("--name both --sms 64");
    let _first = machine.admit("--name first --sms 17 --device 0");
    let visible = "CUDA_VISIBLE_DEVICES";
    let _second = Running::start(machine.tenant("--name second --sms 25%").env(visible, "1"));
    let _rest = Running::start(machine.tenant("--name rest --device 0").env(visible, "1,0"));
    assert_eq!(
        holdings(&machine),
        ["aaaaaaaa: both=64 first=17", "bbbbbbbb: both=64 second=32 rest=36"]
    );
    both.end();
    assert_eq!(holdings(&machine), ["aaaaaaaa: first=17", "bbbbbbbb: second=32 rest=36"]);
}

#[test]
fn a_refusal_says_who_holds_what() {
    let machine = Machine::new();
    let _held = ["--name api --sms 64", "--name train --sms 36"].map(|it| machine.admit(it));
    let taken = "has 32 SMs free, which is too few: api holds 64, train holds 36";
    assert_refused(&mut machine.run("--sms 40 --device 1 -- echo"), &format!("bbbbbbbb {taken}\n"));
    assert_refused(&mut machine.run("--sms 40 -- echo"), "choose one with --device");
    assert_refused(&mut machine.run("--name api --sms 8 -- echo"), "api is already running");
}

#[test]
fn tenants_that_start_at_once_never_overlap() {
    let machine = Machine::new();
    let start = || Running::start(&mut machine.tenant("--sms 8 --device 0"));
    let all = std::thread::scope(|scope| {
        [(); 20].map(|()| scope.spawn(start)).map(|it| it.join().unwrap())
    });
    assert_eq!(all.iter().filter(|it| !it.line.is_empty()).count(), 16);
    assert_eq!(holdings(&machine)[0].matches("=8").count(), 16);
    _ = all.map(Running::end);
    assert_eq!(machine.read("mps.log"), "start\nquit\n");
}

#[test]
fn a_killed_tenants_sms_are_free() {
    let machine = Machine::new();
    let killed = machine.admit("--name api");
    assert_refused(&mut machine.run("-- echo"), "api holds 132");
    killed.signal(libc::SIGKILL);
    killed.wait();
    machine.admit("--name api --sms 132").end();
}

#[test]
fn set_changes_all_that_it_is_asked_to_or_nothing() {
    let machine = Machine::new();
    let _held = ["--name a --sms 64", "--name b --sms 64 --device 1"].map(|it| machine.admit(it));
    let terms = || {
        let tenant = machine.first_tenant();
        json!([tenant["sms"], tenant["class"], tenant["bandwidth"]])
    };
    machine.smcc("set a --sms 16 --class batch --bandwidth 30%").succeed();
    assert_eq!(holdings(&machine), ["aaaaaaaa: a=16", "bbbbbbbb: a=16 b=64"]);
    assert_refused(&mut machine.smcc("set a --sms 100 --class latency"), "b holds 68");
    assert_eq!(terms(), json!([16, "batch", 30.0]));
    machine.smcc("set a --bandwidth off").env_remove("LD_LIBRARY_PATH").succeed();
    assert_eq!(terms(), json!([16, "batch", null]));
    assert_refused(&mut machine.smcc("set c --sms 8"), "no tenant is named c: there are a, b");
    for words in ["set a", "set a --bandwidth 30", "set a --class fast"] {
        assert_eq!(machine.smcc(words).end().status.code(), Some(2), "{words}");
    }
}

#[test]
fn set_changes_several_tenants_at_once_or_none() {
    let machine = Machine::new();
    let _held = ["--name a --sms 100", "--name b --sms 32"].map(|it| machine.admit(it));
    assert_refused(&mut machine.smcc("set b --sms 100"), "a holds 100");
    machine.smcc("set b --sms 100 --memory 2G a --sms 32 --class latency --slowdown 25%").succeed();
    assert_refused(&mut machine.smcc("set a --slowdown 9% b --sms 120"), "a holds 32");
    assert_refused(&mut machine.smcc("set a --sms 8 a --sms 16"), "a is named twice");
    assert_eq!(machine.smcc("set a --sms 8 b").end().status.code(), Some(2));
    let terms = |it: &Value| json!([it["sms"], it["slowdown"], it["memory"]]);
    let tenants =
        Vec::from_iter(machine.gpus()[0]["tenants"].as_array().unwrap().iter().map(terms));
    assert_eq!(json!(tenants), json!([[32, 25.0, null], [100, null, 2_u64 << 30]]));
}

#[test]
fn tenants_that_grow_together_keep_their_sms_and_halves_can_be_swapped() {
    let machine = Machine::new();
    let _held = ["a", "b"].map(|it| machine.admit(&format!("--device 0 --sms 16 --name {it}")));
    machine.smcc("set a --sms 32 b --sms 32").succeed();
    let units = [0, 1].map(|it| machine.gpus()[0]["tenants"][it]["units"].take());
    assert_eq!(json!(units), json!([[0, 1, 4, 5], [2, 3, 6, 7]]));
    for [a, b] in [[64, 68], [68, 64], [64, 68]] {
        machine.smcc(&format!("set a --sms {a} b --sms {b}")).succeed();
        assert_eq!(holdings(&machine), [format!("aaaaaaaa: a={a} b={b}")]);
    }
}

#[test]
fn tenants_with_no_size_divide_what_the_others_leave() {
    let machine = Machine::new();
    let admit = |options| machine.admit(&format!("--device 0 --name {options}"));
    let _api = admit("api --class latency");
    assert_eq!(holdings(&machine), ["aaaaaaaa: api=132"]);
    let train = admit("train --class batch");
    assert_eq!(holdings(&machine), ["aaaaaaaa: api=64 train=68"]);
    let _sized = admit("sized --sms 64");
    assert_eq!(holdings(&machine), ["aaaaaaaa: api=32 train=36 sized=64"]);
    let refusal = "has 52 SMs free, which is too few: api needs 8, train needs 8, sized holds 64";
    assert_refused(&mut machine.run("--device 0 --sms 60 -- echo"), refusal);
    train.end();
    let _fixed = admit("fixed");
    assert_eq!(holdings(&machine), ["aaaaaaaa: api=36 sized=64 fixed=32"]);
}

#[test]
fn a_paused_tenant_is_resumed_by_name_or_by_a_terminating_signal() {
    let machine = Machine::new();
    let script = "trap '' TERM; echo ready; exec cat";
    let running = Running::start(machine.run("--name a -- sh -c").arg(script));
    for (words, is_paused) in [("pause a", true), ("resume a", false), ("pause a", true)] {
        machine.smcc(words).succeed();
        assert_eq!(machine.first_tenant()["paused"], is_paused);
    }
    running.signal(libc::SIGTERM);
    eventually(|| machine.first_tenant()["paused"] == false);
    assert!(running.end().status.success());
}

#[test]
fn top_draws_the_gpu() {
    let machine = Machine::new();
    assert_eq!(machine.smcc("top").succeed().stdout, "No tenant is running.\n");
    let _api = machine.admit("--name api --sms 33 --class latency --device 0 --memory 20G");
    let _train = machine.admit("--name train --sms 64 --class batch --device 0 --bandwidth 30%");
    machine.smcc("pause train").succeed();
    count_twin_launches(&machine, 12_345);
    let expected = "\
GPU aaaaaaaa: 32 of 132 SMs free
[BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB................AAAAAAAAAAAAAAAAAA]
  TENANT  CLASS    SMS  STATE    BW   MEM     LOAD  LEND  BORROW  WAIT  SLOWED  MPS  TWIN   FENCE  UNFENCED
A api     latency  33   running  -    0G/20G  0%    100%  0%      0%    0%/5%   yes  12345  0      0
B train   batch    64   paused   30%  0G      0%    100%  0%      0%    -       yes  0      0      0
";
    assert_eq!(machine.smcc("top --once").succeed().stdout, expected);

    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(machine.smcc("top").stdout(closed).succeed().stderr, "");
}

/// Writes the first tenant's ledger as its runtime would.
fn count_twin_launches(machine: &Machine, count: u64) {
    let registry = Registry::open(machine.registry().into()).unwrap();
    let path = registry.folder_of(registry.table().unwrap().tenants[0].id).join(ledger::FILE);
    let mut file = std::fs::File::options().write(true).open(&path).unwrap();
    file.write_all(&[1, 0, count].map(u64::to_ne_bytes).concat()).unwrap();
    let event = Event::Launch(Route::Twin, Reason::Requested);
    let record =
        Record::Counter { slot: 2, counts: Counted { device: 0, kernel: "k".into(), event } };
    serde_json::to_writer(std::fs::File::options().append(true).open(path).unwrap(), &record)
        .unwrap();
}

#[test]
fn top_measures_load_and_borrowing() {
    let machine = Machine::new();
    let _running = machine.admit("--device 0");
    let activity = &Registry::open(machine.registry().into()).unwrap().signals.gpus[0].activity[0];
    let (start, is_done) = (Instant::now(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && start.elapsed() < Duration::from_secs(30) {
                let nanoseconds = start.elapsed().as_nanos() as u64;
                activity.busy.store(3 * nanoseconds, Relaxed);
                activity.borrowing.store(nanoseconds / 2, Relaxed);
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        eventually(|| {
            let tenant = machine.first_tenant();
            tenant["load"] == 100 && (45..=55).contains(&tenant["borrowing"].as_u64().unwrap())
        });
        is_done.store(true, Relaxed);
    });
}
