//! Tenants side by side on a GPU that has 132 SMs, with MPS installed.

mod containers;
mod lending;
mod orders;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, RwLockWriteGuard};
use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::{Value, json};
use smcc_abi::control::HOLD;
use smcc_registry::Registry;

use crate::support::{CASES, Folder, GPU, Run, SMCC, fixture};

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

/// The GPU, and a registry of its own.
struct SharedGpu {
    folder: Folder,
    _alone: RwLockWriteGuard<'static, ()>,
}

/// A running `tenant.cu`.
struct Tenant {
    smcc: Child,
    answers: BufReader<ChildStdout>,
    report: std::path::PathBuf,
}

impl SharedGpu {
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

    /// Ends it, and gives its report, which must list no error.
    #[track_caller]
    fn report(self) -> Report {
        let report = self.report_with_errors();
        assert_eq!(report.0["errors"], json!([]));
        report
    }

    #[track_caller]
    fn report_with_errors(mut self) -> Report {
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
    let gpu = SharedGpu::new();
    let mut tenants = [(0, 64), (64, 28), (92, 24), (116, 16)].map(|(first, sms)| {
        (first, sms, gpu.start(&format!("t{first}"), &format!("--sms {sms}"), "stock"))
    });
    let refusal = gpu.folder.command(SMCC, "run --sms 1 -- true").end().stderr;
    assert!(refusal.contains("t0 holds 64, t64 holds 28"), "{refusal}");
    // Each fills its SMs with blocks that wait for all the others', so none can share an SM.
    let place = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    for (first, sms, tenant) in &mut tenants {
        tenant.tell(&format!("meet_other {} {first} {sms} 132", place.path().display()));
    }
    assert_eq!(tenants.map(|(.., mut tenant)| tenant.hear()), ["ok"; 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn latency_and_batch_borrow_from_each_other() {
    let gpu = SharedGpu::new();
    for mps in ["auto", "off"] {
        let mut api = gpu.start("api", &format!("--sms 64 --class latency --mps {mps}"), "tenant");
        let mut train =
            gpu.start("train", &format!("--sms 68 --class batch --mps {mps}"), "tenant");
        api.ask("serve");
        train.relay("1 300 100000");
        // More streams than a context has hardware connections, each waiting for its worker grids.
        train.relay("40 12 100000");
        assert!(gpu.smcc("top --once").contains("train"));
        assert!(train.report().borrowed("relay") > 0, "MPS {mps}");
        assert!(api.report().borrowed("looping") > 0, "MPS {mps}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn fixed_tenants_neither_lend_nor_borrow() {
    let gpu = SharedGpu::new();
    for [first, second] in [["latency", "fixed"], ["fixed", "batch"]] {
        let mut api = gpu.start("api", &format!("--sms 64 --class {first}"), "tenant");
        let mut train = gpu.start("train", &format!("--sms 68 --class {second}"), "tenant");
        api.ask("serve");
        train.relay("2 50 100000");
        api.ask("pid");
        assert_eq!([train.report().borrowed("relay"), api.report().borrowed("looping")], [0, 0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_tenant_that_ends_with_work_in_flight_harms_no_other() {
    let gpu = SharedGpu::new();
    let mut other = gpu.start("other", "--sms 64", "tenant");
    for (ending, signal) in [
        ("term", Some(libc::SIGTERM)),
        ("interrupt", Some(libc::SIGINT)),
        ("handle", Some(libc::SIGINT)),
        ("kill smcc", Some(libc::SIGKILL)),
        ("abort", Some(libc::SIGABRT)),
        ("_exit", None),
        ("exit", None),
    ] {
        let mut command = gpu.folder.command(SMCC, "run --sms 68 --");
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
fn a_fault_in_a_preemptible_launch_lets_the_program_end() {
    let gpu = SharedGpu::new();
    let mut tenant = gpu.start("t", "--sms 64 --class batch", "tenant");
    assert_eq!(tenant.ask("fault"), "ok");
    assert_eq!(tenant.report_with_errors().count("relay", "steered"), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_stopped_or_killed_latency_tenant_holds_no_one_back() {
    let gpu = SharedGpu::new();
    // Under MPS, to kill a process with a kernel running is to fault every other.
    for (signal, mps) in [(libc::SIGSTOP, "auto"), (libc::SIGKILL, "off")] {
        let mut api = gpu.start("api", &format!("--sms 64 --class latency --mps {mps}"), "tenant");
        let mut train =
            gpu.start("train", &format!("--sms 68 --class batch --mps {mps}"), "tenant");
        let (process, registry) = (
            api.ask("pid").parse().unwrap(),
            Registry::open(gpu.folder.registry().into()).unwrap(),
        );
        let taken = || registry.signals.gpus[0].taken.load(Relaxed);
        train.relay("1 1 100000");
        api.ask("linger 500");
        assert_ne!(taken() & HOLD, 0);
        kill(process, signal);
        train.relay("1 100 100000");
        assert_eq!(taken() & HOLD, 0);
        if signal == libc::SIGSTOP {
            kill(process, libc::SIGCONT);
        }
        api.end();
        gpu.smcc("set train --sms 132");
    }
}
