//! Tenants side by side on a GPU that has 132 SMs, with MPS installed.

mod containers;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, RwLockWriteGuard};
use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::Value;
use smcc_abi::settings::{Class, Size};
use smcc_board::Board;

use crate::support::{Folder, GPU, Run, SMCC, fixture};

const CASES: [&str; 7] = ["clusters", "exits", "hopper", "indices", "launches", "order", "twins"];

/// `tenant`, its twinless build `stock`, and the cases.
static PROGRAMS: LazyLock<Folder> = LazyLock::new(|| {
    let folder = Folder::new();
    let tenants =
        [(SMCC, "tenant"), ("nvcc", "stock")].map(|(by, it)| (by, it, "runtime/tenant".to_owned()));
    let cases = CASES.map(|it| (SMCC, it, format!("cases/{it}")));
    scope(|scope| {
        for (compiler, name, source) in tenants.into_iter().chain(cases) {
            let mut command = folder.command(compiler, &format!("-O2 -arch=native -w -o {name}"));
            scope.spawn(move || command.arg(fixture(&format!("{source}.cu"))).succeed());
        }
    });
    folder
});

/// The GPU, and a board of its own.
struct House {
    folder: Folder,
    _alone: RwLockWriteGuard<'static, ()>,
}

/// A running `tenant.cu`.
struct Tenant {
    smcc: Child,
    answers: BufReader<ChildStdout>,
    report: std::path::PathBuf,
}

impl House {
    fn new() -> Self {
        LazyLock::force(&PROGRAMS);
        Self { folder: Folder::new(), _alone: GPU.write().unwrap_or_else(|it| it.into_inner()) }
    }

    fn smcc(&self, words: &str) -> String {
        self.folder.command(SMCC, words).succeed().stdout
    }

    fn run(&self, name: &str, options: &str, program: &str) -> Command {
        let words =
            format!("run --name {name} {options} --report {name}.json -- timeout --foreground 60");
        let mut command = self.folder.command(SMCC, &words);
        command.arg(PROGRAMS.path(program));
        command
    }

    fn start(&self, name: &str, options: &str, program: &str) -> Tenant {
        Tenant::new(self.run(name, options, program), self.folder.path(&format!("{name}.json")))
    }
}

impl Tenant {
    fn new(mut command: Command, report: std::path::PathBuf) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        // SAFETY: `signal` is async-signal-safe. A shell's background jobs ignore this one.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
        let mut smcc = command.spawn().unwrap();
        let mut tenant =
            Self { answers: BufReader::new(smcc.stdout.take().unwrap()), smcc, report };
        tenant.ask("pid");
        tenant
    }

    fn tell(&mut self, order: &str) {
        writeln!(self.smcc.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    fn hear(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }

    fn ask(&mut self, order: &str) -> String {
        self.tell(order);
        self.hear()
    }

    /// Takes streams, launches in each, and blocks in each.
    #[track_caller]
    fn relay(&mut self, sizes: &str) {
        assert_eq!([self.ask(&format!("relay {sizes}")), self.hear()], ["launched", "ok"]);
    }

    fn end(&mut self) -> ExitStatus {
        drop(self.smcc.stdin.take());
        self.smcc.wait().unwrap()
    }

    /// Ends it, and gives its report.
    #[track_caller]
    fn report(mut self) -> Report {
        assert!(self.end().success());
        Report(serde_json::from_slice(&std::fs::read(&self.report).unwrap()).unwrap())
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if self.smcc.try_wait().unwrap().is_none() {
            kill(self.smcc.id() as i32, libc::SIGTERM);
            self.end();
        }
    }
}

struct Report(Value);

impl Report {
    fn of(&self, kernel: &str) -> &Value {
        let is_it =
            |it: &&Value| it["demangled"].as_str().unwrap().split('(').next() == Some(kernel);
        self.0["kernels"].as_array().unwrap().iter().find(is_it).unwrap()
    }

    fn count(&self, kernel: &str, reason: &str) -> u64 {
        let rows = self.of(kernel)["launches"].as_array().unwrap().iter();
        rows.filter(|it| it["reason"] == reason).map(|it| it["count"].as_u64().unwrap()).sum()
    }

    fn borrowed(&self, kernel: &str) -> u64 {
        self.of(kernel)["borrowed_launches"].as_u64().unwrap()
    }
}

fn kill(process: i32, signal: i32) {
    // SAFETY: `kill` has no preconditions.
    assert_eq!(unsafe { libc::kill(process, signal) }, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn four_tenants_fill_the_gpu_at_once() {
    let house = House::new();
    let mut tenants = [(0, 64), (64, 28), (92, 24), (116, 16)].map(|(first, sms)| {
        (first, house.start(&format!("t{first}"), &format!("--sms {sms}"), "stock"))
    });
    let refusal = house.folder.command(SMCC, "run --sms 1 -- true").end().stderr;
    assert!(refusal.contains("t0 holds 64, t64 holds 28"), "{refusal}");
    // Each fills its SMs with blocks that wait for all the others', so none can share an SM.
    let place = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    for (first, tenant) in &mut tenants {
        tenant.tell(&format!("meet_other {} {first} 132", place.path().display()));
    }
    assert_eq!(tenants.map(|(_, mut it)| it.hear()), ["ok"; 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_resize_moves_launches_and_graphs() {
    let house = House::new();
    for (program, mps, sizes) in [
        ("tenant", "auto", [64, 16, 33, 132, 7, 64]),
        ("tenant", "off", [64, 16, 33, 132, 7, 64]),
        ("stock", "auto", [64, 16, 36, 132, 8, 64]),
    ] {
        let mut tenant = house.start("t", &format!("--sms 64 --mps {mps}"), program);
        assert_eq!(tenant.ask("free"), "ok");
        for sms in sizes {
            house.smcc(&format!("set t --sms {sms}"));
            let answers =
                ["census", "graph", "graph", "allocating_graph", "meet"].map(|it| tenant.ask(it));
            let moved = &format!("sms {sms}");
            assert_eq!(answers, [moved, moved, moved, "sms 64", "ok"], "{program}, MPS {mps}");
        }
        let report = tenant.report();
        assert_eq!(["meet", "cooperate"].map(|it| report.count(it, "resident")), [3, 3]);
        assert_eq!(report.count("looping", "immovable"), 4);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pause_stops_a_running_twin() {
    let house = House::new();
    let mut tenant = house.start("t", "--sms 8 --class batch", "tenant");
    // One launch of about 0.6 s.
    assert_eq!(tenant.ask("relay 1 1 4000000"), "launched");
    assert_pauses(&house, &mut tenant, || _ = house.smcc("set t --sms 100"));
}

/// The tenant has under a second's work left.
fn assert_pauses(house: &House, tenant: &mut Tenant, meanwhile: impl FnOnce()) {
    house.smcc("pause t");
    let is_done = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| (assert_eq!(tenant.hear(), "ok"), is_done.store(true, Relaxed)));
        sleep(Duration::from_millis(1500));
        let has_run_on = is_done.load(Relaxed);
        meanwhile();
        house.smcc("resume t");
        assert!(!has_run_on);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_running_twin_shrinks_whatever_call_its_program_is_in() {
    let house = House::new();
    for mps in ["auto", "off"] {
        let mut tenant = house.start("t", &format!("--sms 64 --route twin --mps {mps}"), "tenant");
        for call in "download upload rows pageable free free_host launch new_kernel".split(' ') {
            house.smcc("set t --sms 64");
            assert_eq!(tenant.ask(&format!("block {call} 4000000")), "launched");
            house.smcc("set t --sms 33");
            assert_eq!(tenant.hear(), "ok");
        }
        assert_eq!(tenant.report().of("relay")["overstayed_launches"], 0, "MPS {mps}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_running_twin_whose_new_fence_has_to_wait_still_pauses() {
    let house = House::new();
    let cases = [("--class batch", 8, 0), ("--class batch", 64, 0), ("--bandwidth 90%", 8, 1)];
    for (options, sms, overstays) in cases {
        let mut tenant = house.start("t", &format!("--sms 16 {options}"), "tenant");
        // One launch of 0.4 to 0.8 s. The next one needs the new fence.
        assert_eq!(tenant.ask("block launch 5000000"), "launched");
        house.smcc(&format!("set t --sms {sms}"));
        sleep(Duration::from_millis(100));
        assert_pauses(&house, &mut tenant, || ());
        assert_eq!(tenant.ask("census"), format!("sms {sms}"));
        assert_eq!(tenant.report().of("relay")["overstayed_launches"], overstays, "{options}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn latency_and_batch_borrow_from_each_other() {
    let house = House::new();
    for mps in ["auto", "off"] {
        let mut api =
            house.start("api", &format!("--sms 64 --class latency --mps {mps}"), "tenant");
        let mut train =
            house.start("train", &format!("--sms 68 --class batch --mps {mps}"), "tenant");
        api.ask("serve");
        train.relay("1 300 100000");
        // More streams than a context has hardware connections, each waiting for its crews.
        train.relay("40 12 100000");
        assert!(house.smcc("top --once").contains("train"));
        assert!(train.report().borrowed("relay") > 0, "MPS {mps}");
        assert!(api.report().borrowed("looping") > 0 || mps == "off");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn fixed_tenants_neither_lend_nor_borrow() {
    let house = House::new();
    for [first, second] in [["latency", "fixed"], ["fixed", "batch"]] {
        let mut api = house.start("api", &format!("--sms 64 --class {first}"), "tenant");
        let mut train = house.start("train", &format!("--sms 68 --class {second}"), "tenant");
        api.ask("serve");
        train.relay("2 50 100000");
        assert_eq!([train.report().borrowed("relay"), api.report().borrowed("looping")], [0, 0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_tenant_that_ends_with_work_in_flight_harms_no_other() {
    let house = House::new();
    let mut other = house.start("other", "--sms 64", "tenant");
    for (ending, signal) in [
        ("term", Some(libc::SIGTERM)),
        ("interrupt", Some(libc::SIGINT)),
        ("handle", Some(libc::SIGINT)),
        ("kill smcc", Some(libc::SIGKILL)),
        ("abort", Some(libc::SIGABRT)),
        ("_exit", None),
        ("exit", None),
    ] {
        let mut command = house.folder.command(SMCC, "run --sms 68 --");
        command.arg(PROGRAMS.path("tenant"));
        let mut tenant = Tenant::new(command, "".into());
        let smcc = tenant.smcc.id() as i32;
        other.ask("serve");
        assert_eq!(tenant.ask("linger 3000"), "ok");
        match ending {
            "term" | "kill smcc" => kill(smcc, signal.unwrap()),
            "interrupt" => kill(-smcc, libc::SIGINT),
            "handle" => (assert_eq!(tenant.ask("handle"), "ok"), kill(-smcc, libc::SIGINT)).1,
            _ => tenant.tell(ending),
        }
        assert_eq!((tenant.hear(), tenant.end().signal()), (String::new(), signal), "{ending}");
        sleep(Duration::from_millis(300));
        assert!(other.smcc.try_wait().unwrap().is_none(), "{ending}");
        assert_eq!(other.ask("census"), "sms 64", "{ending}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_in_an_open_launch_lets_the_program_end() {
    let house = House::new();
    let mut tenant = house.start("t", "--sms 64 --class batch", "tenant");
    assert_eq!(tenant.ask("fault"), "ok");
    assert_eq!(tenant.report().count("relay", "steered"), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_stopped_or_killed_latency_tenant_holds_no_one_back() {
    let house = House::new();
    // Under MPS, to kill a process with a kernel running is to fault every other.
    for (signal, mps) in [(libc::SIGSTOP, "auto"), (libc::SIGKILL, "off")] {
        let mut api =
            house.start("api", &format!("--sms 64 --class latency --mps {mps}"), "tenant");
        let mut train =
            house.start("train", &format!("--sms 68 --class batch --mps {mps}"), "tenant");
        let (process, board) =
            (api.ask("pid").parse().unwrap(), Board::open(house.folder.board().into()).unwrap());
        let taken = || board.signals.gpus[0].taken.load(Relaxed);
        train.relay("1 1 100000");
        api.ask("linger 500");
        assert_ne!(taken(), 0);
        kill(process, signal);
        train.relay("1 100 100000");
        assert_eq!(taken(), 0);
        if signal == libc::SIGSTOP {
            kill(process, libc::SIGCONT);
        }
        api.end();
        house.smcc("set train --sms 132");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn ten_thousand_orders_change_no_result() {
    let house = House::new();
    let (board, orders) = (Board::open(house.folder.board().into()).unwrap(), AtomicU32::new(0));
    let mut api = house.start("api", "--sms 64 --class latency", "tenant");
    api.ask("serve");
    scope(|scope| {
        let cases = scope.spawn(|| {
            while orders.load(Relaxed) < 10_000 {
                for case in CASES {
                    println!("{case} after {orders:?} orders");
                    let lines = house
                        .run("t", "--sms 68 --class batch --route twin", case)
                        .succeed()
                        .stdout;
                    assert!(
                        lines.lines().count() >= 5 && lines.lines().all(|it| it.starts_with("ok ")),
                        "{lines}"
                    );
                }
                let mut tenant = house.start("t", "--sms 68 --class batch", "tenant");
                ["1 100 100000", "4 20 30000", "1 1 5000000"]
                    .into_iter()
                    .for_each(|it| tenant.relay(it));
                assert_eq!(tenant.ask("meet"), "ok");
            }
        });
        let mut rng = fastrand::Rng::with_seed(3);
        while !cases.is_finished() {
            let order = board.edit(|roster| {
                let tenant = roster.named("t")?;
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
                    _ => roster.resize("t", Size::Sms(rng.u32(6..=68)))?,
                }
                Ok::<_, smcc_board::Error>(())
            });
            orders.fetch_add(order.is_ok().into(), Relaxed);
            // A launch can take as long to follow an order as the next order takes to come, and one
            // case makes twenty thousand. The lulls are too short to outlast the watchman's patience.
            let longest = if rng.u32(..16) == 0 { 20_000 } else { 2000 };
            sleep(Duration::from_micros(rng.u64(..longest)));
        }
    });
    println!("{orders:?} orders");
    api.report();
}
