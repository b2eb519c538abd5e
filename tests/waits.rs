//! smcc adds no wait that the program could be blocking. `fixtures/waits` has programs that would
//! deadlock at one, and each must print under `smcc run` what it prints alone on the mock driver.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::mock::{Kit, Machine, PLAIN, Running};
use crate::support::{Ended, Run, SMCC, fixture};

const CLASSES: [&str; 3] = ["batch", "fixed", "latency"];
/// `MOCK_DEADLOCKED` in `fixtures/mock/driver.h`.
const DEADLOCKED: i32 = 86;

pub fn machine() -> Machine {
    static KIT: LazyLock<Kit> = LazyLock::new(|| {
        Kit::build(&["kernels.fatbin", "program", "rules"], |machine| {
            let flags = format!("{PLAIN} -arch=sm_90 -o kernels.fatbin");
            machine.command(SMCC, &flags).arg(fixture("waits/kernels.cu")).succeed();
            for name in ["program", "rules"] {
                let mut nvcc = machine.command("nvcc", &format!("-cudart none -o {name}"));
                nvcc.arg(fixture(&format!("waits/{name}.c"))).args(["-L.", "-lcuda"]).succeed();
            }
        })
    });
    KIT.machine()
}

fn plain(machine: &Machine, case: &str) -> Command {
    machine.program("timeout", &format!("60 ./program {case}"))
}

pub fn tenant(machine: &Machine, options: &str, case: &str) -> Command {
    machine.run(&format!("--device 0 --mps off {options} -- timeout 60 ./program {case}"))
}

/// A launch that is given up on and sent to the whole GPU would also avoid a deadlock. Only a
/// tenant that may borrow goes there with no warning.
#[track_caller]
fn assert_held(machine: &Machine, stderr: &str, may_borrow: bool) {
    let log = machine.read("sms.log");
    assert!(!log.is_empty() && (may_borrow || !log.contains("sms=132")), "{log}{stderr}");
    assert!(!stderr.contains("warning"), "{stderr}");
}

#[track_caller]
fn assert_runs_as_alone(machine: &Machine, options: &str, case: &str) -> Ended {
    let alone = plain(&self::machine(), case).succeed();
    let ended = tenant(machine, options, case).succeed();
    assert_eq!(ended.stdout, alone.stdout);
    ended
}

#[track_caller]
fn assert_runs_as_alone_and_is_held(options: &str, case: &str) {
    let machine = machine();
    assert_held(
        &machine,
        &assert_runs_as_alone(&machine, options, case).stderr,
        options.contains("batch"),
    );
}

/// The case `persistent` in a tenant named `t`, and alone, both given the same orders.
struct Persistent([Running; 2]);

impl Persistent {
    fn start(machine: &Machine, alone: &Machine, options: &str) -> Self {
        let mut tenant = tenant(machine, &format!("--name t {options}"), "persistent");
        Self([&mut plain(alone, "persistent"), &mut tenant].map(Running::start))
    }

    #[track_caller]
    fn say(mut self, order: &str) -> Self {
        let answers = self.0.each_mut().map(|Running { smcc, .. }| {
            let mut answer = String::new();
            _ = smcc.stdin.as_mut().unwrap().write_all(format!("{order}\n").as_bytes());
            BufReader::new(smcc.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
            answer
        });
        if answers[0].is_empty() || answers[0] != answers[1] {
            panic!("`{order}` gave {answers:?}:\n{}", self.0.map(|it| it.end().stderr).concat());
        }
        self
    }

    /// Returns what the tenant has printed on standard error.
    #[track_caller]
    fn end(self) -> String {
        let [alone, tenant] = self.0.map(Running::end);
        assert!(alone.status.success() && tenant.status.success(), "{}", tenant.stderr);
        tenant.stderr
    }
}

#[test]
fn the_mock_waits_and_refuses_as_the_driver_does() {
    machine().program("timeout", "60 ./rules").succeed();
}

#[test]
fn the_mock_names_a_call_that_is_deadlocked() {
    let Ended { status, stderr, .. } = plain(&machine(), "frees_too_soon").end();
    let expected = "mock driver: cuMemFreeHost is deadlocked\n  \
        cuMemFreeHost holds the context's lock\n  consume has not ended\n";
    assert_eq!((status.code(), &*stderr), (Some(DEADLOCKED), expected));
}

#[test]
fn a_first_launch_goes_behind_a_gate_that_the_host_opens() {
    assert_runs_as_alone_and_is_held("--sms 32", "gate");
}

#[test]
fn a_preloaded_producer_starts_beside_its_consumer() {
    for options in ["--sms 32", "--sms 32 --route twin", "--sms 33", "--sms 64 --class batch"] {
        assert_runs_as_alone_and_is_held(options, "preloaded");
    }
}

#[test]
fn a_lone_batch_tenants_first_large_launch_starts_beside_its_consumer() {
    assert_runs_as_alone_and_is_held("--sms 64 --class batch", "first_large_launch");
}

fn launches_go_on_beside_a_persistent_kernel_and(neighbour: &str) {
    for class in CLASSES {
        let (machine, alone) = (machine(), machine());
        let options = format!("--sms 16 --class {class}");
        let program = Persistent::start(&machine, &alone, &options).say("launch");
        let neighbour =
            machine.admit(&format!("--device 0 --mps off --sms 24 --class {neighbour}"));
        let program = (0..5).fold(program, |it, _| it.say("launch"));
        neighbour.end();
        assert_held(
            &machine,
            &program.say("launch").say("end").say("launch").end(),
            class != "fixed",
        );
    }
}

#[test]
fn launches_go_on_beside_a_persistent_kernel_and_a_new_batch_neighbour() {
    launches_go_on_beside_a_persistent_kernel_and("batch");
}

#[test]
fn launches_go_on_beside_a_persistent_kernel_and_a_new_fixed_neighbour() {
    launches_go_on_beside_a_persistent_kernel_and("fixed");
}

#[test]
fn launches_go_on_beside_a_persistent_kernel_and_a_new_latency_neighbour() {
    launches_go_on_beside_a_persistent_kernel_and("latency");
}

#[test]
fn a_resize_stops_no_launch_and_holds_once_a_persistent_kernel_has_ended() {
    for (class, sms) in CLASSES.into_iter().flat_map(|it| [(it, 64), (it, 16)]) {
        let (machine, alone) = (machine(), machine());
        let _rest = machine.admit("--device 0 --mps off --name rest --sms 100");
        let options = format!("--sms 32 --class {class}");
        let program = Persistent::start(&machine, &alone, &options).say("launch");
        machine.smcc(&format!("set t --sms {sms} rest --sms {}", 132 - sms)).succeed();
        // The first launches on an idle GPU may go by while the fence is made.
        let program = program.say("launch").say("launch").say("end").say("launch");
        machine.write("sms.log", "");
        let stderr = program.say("launch").end();
        let (log, size) = (machine.read("sms.log"), format!(" sms={sms}"));
        assert!(!log.is_empty() && log.lines().all(|it| it.ends_with(&size)), "{log}{stderr}");
    }
}

#[test]
fn sixty_blocking_streams_launch_beside_persistent_kernels() {
    assert_runs_as_alone(&machine(), "--sms 32", "streams");
}

#[test]
fn sixty_streams_launch_graphs_with_no_error() {
    let machine = machine();
    assert_runs_as_alone(&machine, "--sms 32 --report report.json", "graphs_in_streams");
    let report: Value = serde_json::from_str(&machine.read("report.json")).unwrap();
    assert_eq!(report["errors"], json!([]));
}

#[test]
fn a_refused_launch_holds_back_no_other_stream() {
    assert_runs_as_alone_and_is_held("--sms 32", "refused");
}

#[test]
fn a_graph_of_many_twins_follows_a_resize_at_once() {
    let machine = machine();
    let mut running = Running::start(&mut tenant(&machine, "--name t --sms 33", "large_graph"));
    machine.smcc("set t --sms 21").succeed();
    writeln!(running.smcc.stdin.as_mut().unwrap()).unwrap();
    let Ended { status, stderr, .. } = running.end();
    assert!(status.success() && stderr.contains("200 twin launches"), "{stderr}");
}

#[test]
fn a_graph_stays_movable_when_a_node_is_disabled_after_an_update() {
    let machine = machine();
    let mut running = Running::start(&mut tenant(&machine, "--name t --sms 64", "toggled_graph"));
    machine.smcc("set t --sms 16").succeed();
    writeln!(running.smcc.stdin.as_mut().unwrap()).unwrap();
    let (Ended { status, stderr, .. }, log) = (running.end(), machine.read("sms.log"));
    assert!(status.success(), "{stderr}");
    assert_eq!(log.matches("sms=16").count(), 2, "{log}");
}

#[test]
fn threads_launch_and_free_in_a_batch_tenant_beside_a_latency_tenant() {
    let machine = machine();
    let neighbour = Running::start(&mut tenant(&machine, "--sms 24 --class latency", "requests"));
    assert_eq!(neighbour.line, "ready");
    let ended = assert_runs_as_alone(&machine, "--sms 16 --class batch", "threads");
    assert!(neighbour.end().status.success());
    assert_held(&machine, &ended.stderr, true);
}

#[test]
fn a_context_is_destroyed_on_one_thread_while_another_launches() {
    assert_runs_as_alone(&machine(), "--sms 32", "destroy");
}

#[test]
fn nothing_of_smccs_outlives_a_context_that_is_reset_straight_after_its_work() {
    for options in ["--class batch", "--sms 33"] {
        assert_runs_as_alone(&machine(), options, "reset");
    }
}

#[test]
fn unloading_an_unused_library_waits_for_no_launch() {
    assert_runs_as_alone(&machine(), "--class batch", "unused_library");
}

#[test]
fn a_repeated_launch_that_the_fence_refuses_is_planned_again() {
    assert_runs_as_alone(&machine(), "--sms 32", "late_clusters");
}

#[test]
fn a_capture_ends_with_its_context() {
    let machine = machine();
    let running = Running::start(&mut tenant(&machine, "--name t --sms 33", "reset_in_capture"));
    machine.smcc("set t --sms 16").succeed();
    let Ended { status, stderr, .. } = running.end();
    assert!(status.success() && !stderr.contains("warning"), "{stderr}");
    assert!(machine.read("sms.log").ends_with("sms=16\n"));
}

#[test]
fn graphs_in_forty_streams_run_beside_each_other() {
    assert_runs_as_alone(&machine(), "--sms 32", "graphs_that_meet");
}
