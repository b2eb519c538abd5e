//! What `smcc run` puts into a program as it runs: probes, and twins for code that is made then.
//! `fixtures/injection` has the programs, which run on the mock driver in all but the GPU's tests.

mod containers;
mod gpu;
mod jit;
mod maps;
mod probes;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::mock::{Kit, Machine, PLAIN, Running};
use crate::support::{Ended, Folder, Run, SMCC, fixture};

const PROBES: [&str; 3] = ["counter.bpf.c", "gated.bpf.c", "ring.bpf.c"];

/// A machine with `program` and the images that it can load.
struct Rig(Machine);

/// A tenant named `t`, whose program obeys lines of input.
struct Session<'s> {
    folder: &'s Folder,
    running: Running,
}

struct Outcome {
    stderr: String,
    report: Value,
}

impl std::ops::Deref for Rig {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Rig {
    fn new() -> Self {
        static KIT: LazyLock<Kit> = LazyLock::new(|| {
            Kit::build(&["program", "kernels.ptx"], |machine| build_program(machine, "-arch=sm_90"))
        });
        let machine = KIT.machine();
        copy_probes(&machine);
        Self(machine)
    }

    fn smcc(&self, words: &str) -> Command {
        let mut command = self.0.smcc(words);
        command.env("XDG_CACHE_HOME", self.path("cache")).env("MOCK_PTXAS", tool("ptxas"));
        command
    }

    fn run(&self, options: &str, program: &str) -> Command {
        _ = fs::remove_file(self.path("launches.log"));
        self.smcc(&run_words(&format!("--device 0 {options}"), &format!("./program {program}")))
    }

    #[track_caller]
    fn start(&self, options: &str, program: &str) -> Session<'_> {
        Session::start(self, &mut self.run(options, program))
    }

    /// Those since the program started, or since this was last asked.
    fn launches(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("launches.log")).unwrap_or_default();
        self.write("launches.log", "");
        log.lines().map(str::to_owned).collect()
    }

    /// The same, without their figures: `add`, `add probed` or `add probed twin`.
    fn kernels(&self) -> Vec<String> {
        let kernel = |line: &String| {
            assert!(line.contains(" n=42 ") && !line.contains("detached"), "{line}");
            line.split(" n=").next().unwrap().to_owned()
        };
        self.launches().iter().map(kernel).collect()
    }

    /// When each file of this name in smcc's cache was made.
    fn cached(&self, name: &str) -> Vec<std::time::SystemTime> {
        let folders = fs::read_dir(self.path("cache/smcc")).unwrap();
        let files = folders.flat_map(|it| it.unwrap().path().join(name).metadata());
        files.map(|it| it.modified().unwrap()).collect()
    }
}

impl<'s> Session<'s> {
    #[track_caller]
    fn start(folder: &'s Folder, command: &mut Command) -> Self {
        let running = Running::start(command);
        if running.line != "ready" {
            panic!("{}: {}", running.line.clone(), running.end().stderr);
        }
        Self { folder, running }
    }

    fn tell(&mut self, line: &str) {
        _ = self.running.smcc.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes());
    }

    /// Returns once the program has done each of these lines, which have `;` between them.
    #[track_caller]
    fn say(mut self, lines: &str) -> Self {
        for line in lines.split(';') {
            self.tell(line.trim());
            let (smcc, mut echo) = (&mut self.running.smcc, String::new());
            BufReader::new(smcc.stdout.as_mut().unwrap()).read_line(&mut echo).unwrap();
            if echo.trim() != line.trim() {
                let Ended { status, stderr, .. } = self.running.end();
                panic!("`{line}` gave `{echo}`, and {status}: {stderr}");
            }
        }
        self
    }

    #[track_caller]
    fn end(self) -> Outcome {
        let Ended { status, stdout, stderr } = self.running.end();
        assert!(status.success(), "{status}: {stdout}{stderr}");
        Outcome { stderr, report: serde_json::from_str(&self.folder.read("report.json")).unwrap() }
    }
}

impl Outcome {
    fn kernel(&self, name: &str) -> &Value {
        let mut kernels = self.report["kernels"].as_array().unwrap().iter();
        kernels.find(|it| it["name"] == name).unwrap_or_else(|| panic!("{}", self.report))
    }

    fn rows(&self, map: &str) -> Value {
        named(&self.report["maps"], map)["rows"].take()
    }

    fn launches(&self, kernel: &str, route: &str) -> u64 {
        let rows = self.kernel(kernel)["launches"].as_array().unwrap().iter();
        rows.filter(|it| it["route"] == route).map(|it| it["count"].as_u64().unwrap()).sum()
    }

    #[track_caller]
    fn assert_no_warning(&self) {
        assert!(!self.stderr.contains("warning"), "{}", self.stderr);
    }

    /// That so many launches of `kernel` were not probed, for a reason that has `why` in it.
    #[track_caller]
    fn assert_unprobed(&self, kernel: &str, count: u64, why: &str) {
        let rows = self.report["unprobed"].as_array().unwrap();
        let is_it = |it: &&Value| {
            it["name"] == kernel && it["count"] == count && it["why"].to_string().contains(why)
        };
        let why = &rows.iter().find(is_it).unwrap_or_else(|| panic!("{}", self.report))["why"];
        // Kernels with one cause share a warning.
        let alike = Vec::from_iter(rows.iter().filter(|it| it["why"] == *why));
        let total: u64 = alike.iter().map(|it| it["count"].as_u64().unwrap()).sum();
        let kernels = match alike.len() - 1 {
            0 => kernel.to_owned(),
            more => format!("{} and {more} more", alike[0]["demangled"].as_str().unwrap()),
        };
        let why = why.as_str().unwrap();
        let warning =
            format!("smcc: warning: {kernels}: {total} launches were not probed: {why}\n");
        assert!(self.stderr.contains(&warning), "{warning}{}", self.stderr);
    }
}

/// What `smcc maps` or `smcc detach` says of a map.
#[track_caller]
fn live_map(command: &mut Command, name: &str) -> Value {
    let Ended { stdout, stderr, .. } = command.args(["--format", "json"]).succeed();
    assert_eq!(stderr, "");
    named(&serde_json::from_str(&stdout).unwrap(), name)
}

fn named(maps: &Value, name: &str) -> Value {
    let found = maps.as_array().unwrap().iter().find(|it| it["map"] == name);
    found.unwrap_or_else(|| panic!("there is no {name} in {maps}")).clone()
}

fn run_words(options: &str, program: &str) -> String {
    format!("run --name t --mps off --report report.json {options} -- timeout 60 {program}")
}

fn copy_probes(folder: &Folder) {
    for name in PROBES {
        fs::copy(fixture("injection").join(name), folder.path(name)).unwrap();
    }
}

fn compile_kernels(folder: &Folder, compiler: &str, flags: &str) {
    folder.command(compiler, flags).arg(fixture("injection/kernels.cu")).succeed();
}

/// Also writes `kernels.ptx`, as nvcc does.
fn build_program(folder: &Folder, gpu: &str) {
    compile_kernels(folder, SMCC, &format!("{PLAIN} {gpu} -o kernels.fatbin"));
    compile_kernels(folder, "nvcc", &format!("-ptx {gpu} -o kernels.ptx"));
    link_program(folder, "");
}

fn link_program(folder: &Folder, flags: &str) {
    let mut nvcc = folder.command("nvcc", &format!("-cudart none -w {flags} -o program"));
    nvcc.arg(fixture("injection/program.c")).args(["-L.", "-lcuda"]).succeed();
}

fn tool(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file()).unwrap()
}

/// Builds `fixtures/injection/nvrtc.c`. Returns the folder of NVRTC's libraries.
fn build_nvrtc(folder: &Folder, flags: &str) -> PathBuf {
    let toolkit = || tool("nvcc").canonicalize().unwrap().ancestors().nth(2).map(Path::to_owned);
    let home = std::env::var_os("NVRTC_HOME").map(PathBuf::from).or_else(toolkit).unwrap();
    let libraries = ["lib64", "lib"].map(|it| home.join(it)).into_iter().find(|it| it.exists());
    let (mut cc, libraries) = (folder.command("cc", "-w -I"), libraries.unwrap());
    cc.arg(home.join("include")).arg(fixture("injection/nvrtc.c")).arg("-L").arg(&libraries);
    cc.args(flags.split(' ')).arg("-ldl").succeed();
    fs::copy(fixture("injection/kernels.cu"), folder.path("kernels.cu")).unwrap();
    libraries
}
