//! One run of a program, plainly or as a tenant.

use std::fs::{self, File};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::RwLockWriteGuard;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::program::Program;
use crate::daemon::Daemon;
use crate::mock::PIPES;
use crate::support::{Folder, GPU, SMCC};

const TIMEOUT: [&str; 3] = ["timeout", "--kill-after=5", "90"];
/// An MPS server has this many hardware connections, which its clients divide.
const MPS_CONNECTIONS: usize = 96;
/// What a process has without MPS, and what `smcc run` gives it with.
const USUAL_CONNECTIONS: usize = 8;
pub const MPS_CLIENTS: usize = MPS_CONNECTIONS / USUAL_CONNECTIONS;

/// The GPU, which the test holds alone, and the daemon that all its programs share, if they do.
pub struct Gpu {
    daemon: Option<Daemon>,
    connections: usize,
    _alone: RwLockWriteGuard<'static, ()>,
}

pub struct Running {
    child: Child,
    files: TempDir,
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// It is null after a plain run.
    pub report: Value,
}

impl Gpu {
    pub fn without_mps() -> Self {
        let alone = GPU.write().unwrap_or_else(|poisoned| poisoned.into_inner());
        Self { daemon: None, connections: USUAL_CONNECTIONS, _alone: alone }
    }

    pub fn with_mps() -> Self {
        let (mut gpu, user) = (Self::without_mps(), rustix::process::geteuid().as_raw());
        gpu.daemon.insert(Daemon::start()).ask(&format!("start_server -uid {user}"));
        gpu
    }

    /// Each has half the usual connections, so there is room for twice [`MPS_CLIENTS`].
    pub fn with_mps_for_many() -> Self {
        Self { connections: USUAL_CONNECTIONS / 2, ..Self::with_mps() }
    }

    pub fn has_mps(&self) -> bool {
        self.daemon.is_some()
    }

    /// Whether programs have been served, since CUDA does without MPS in silence.
    pub fn has_had_mps_client(&self) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| daemon.log().contains("NEW CLIENT"))
    }

    /// With `options`, it is a tenant in the registry of `tenants`.
    pub fn start(&self, program: &Program, tenants: &Folder, options: Option<&str>) -> Running {
        let files = TempDir::new().unwrap();
        let mut command = tenants.command(if options.is_some() { SMCC } else { "env" }, "");
        if let Some(options) = options {
            let mps = if self.has_mps() { "auto" } else { "off" };
            command.args(["run", "--mps", mps]).args(options.split_whitespace());
            command.arg("--report").arg(files.path().join("report")).arg("--");
        }
        command.args(TIMEOUT).args(&program.command).current_dir(&program.folder);
        command.env(PIPES, self.daemon.as_ref().map_or(tenants.path("no-daemon"), Daemon::pipes));
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", self.connections.to_string());
        // Each would otherwise start a thread for each core.
        command.envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]);
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(files.path().join(name)).unwrap());
        let input = if program.repeats { Stdio::piped() } else { Stdio::null() };
        Running {
            child: command.stdin(input).stdout(stdout).stderr(stderr).spawn().unwrap(),
            files,
        }
    }

    pub fn run(&self, program: &Program, options: Option<&str>) -> Outcome {
        self.start(program, &Folder::new(), options).end()
    }
}

impl Running {
    /// Waits until this many more rounds of its cases have ended, or it has.
    pub fn await_rounds(&mut self, count: usize) {
        let wanted = self.rounds() + count;
        self.await_that(|running| running.rounds() >= wanted);
    }

    /// Returns whether its standard error is as wanted by about the end of its first round.
    pub fn await_stderr(&mut self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.await_that(|running| running.rounds() > 0 || is_wanted(&running.read("stderr")));
        sleep(Duration::from_millis(300));
        is_wanted(&self.read("stderr"))
    }

    /// Closes its input, and waits for it.
    pub fn end(mut self) -> Outcome {
        let status = self.child.wait().unwrap();
        let report = serde_json::from_str(&self.read("report")).unwrap_or_default();
        Outcome { status, stdout: self.read("stdout"), stderr: self.read("stderr"), report }
    }

    pub fn await_that(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) && self.child.try_wait().unwrap().is_none() {
            sleep(Duration::from_millis(20));
        }
    }

    pub fn rounds(&self) -> usize {
        self.read("stdout").matches("# round\n").count()
    }

    fn read(&self, name: &str) -> String {
        let path = self.files.path().join(name);
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
    }
}

impl Outcome {
    pub fn kernels(&self) -> impl Iterator<Item = &Value> {
        self.report["kernels"].as_array().into_iter().flatten()
    }

    /// The name, the route and the reason of each kind of launch.
    pub fn launches(&self) -> impl Iterator<Item = [&str; 3]> {
        self.kernels().flat_map(|kernel| {
            kernel["launches"].as_array().unwrap().iter().map(move |row| {
                [&kernel["demangled"], &row["route"], &row["reason"]].map(|it| it.as_str().unwrap())
            })
        })
    }

    /// The last thing on its standard error that is not smcc's summary.
    pub fn complaint(&self) -> &str {
        let is_summary = |line: &str| {
            line.starts_with("smcc: GPU")
                || line.starts_with("smcc: saw")
                || line.contains(" borrow")
        };
        self.stderr.lines().rfind(|line| !is_summary(line) && !line.is_empty()).unwrap_or_default()
    }
}
