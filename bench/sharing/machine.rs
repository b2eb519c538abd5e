//! What all parts use: the MPS daemon, smcc's state, and the compiled jobs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{SMCC, YIELD_POINTS, compile, output};
use crate::mps::Mps;

/// A program and its arguments.
pub type Program = Vec<OsString>;

pub struct Machine {
    // First, so that it stops before its folder goes.
    mps: Mps,
    state: TempDir,
    files: TempDir,
}

impl Machine {
    pub fn new() -> Result<Self> {
        let mut private = tempfile::Builder::new();
        private.prefix("smcc-bench").permissions(Permissions::from_mode(0o700));
        let (state, files) = (private.tempdir_in("/dev/shm")?, private.tempdir()?);
        Ok(Self { mps: Mps::start(&files.path().join("mps"))?, state, files })
    }

    /// `jobs/{name}.cu`, compiled the first time that it is asked for.
    pub fn compiled(&self, name: &str) -> Result<Program> {
        let program = self.file(name);
        if !program.exists() {
            compile(&format!("sharing/jobs/{name}.cu"), &program, YIELD_POINTS)?;
        }
        Ok(vec![program.into()])
    }

    /// smcc, as an assembler.
    pub fn ptxas(&self) -> Result<PathBuf> {
        let toolkit = self.file("toolkit");
        if !toolkit.exists() {
            output(self.smcc(&["toolkit"]).arg(&toolkit))?;
        }
        Ok(toolkit.join("bin/ptxas"))
    }

    /// Tenants without MPS have a folder of their own, so that they are no neighbours of the
    /// others.
    pub fn leave_mps(&self, command: &mut Command) {
        command.env("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent");
        command.env("SMCC_DIR", self.state.path().join("without-mps"));
    }

    pub fn plainly(&self, program: &[OsString]) -> Command {
        let mut command = self.command(&program[0]);
        command.args(&program[1..]);
        command
    }

    pub fn as_tenant(&self, name: &str, options: &[&str], program: &[OsString]) -> Command {
        let mut command = self.smcc(&["run", "--name", name]);
        command.args(options).arg("--report").arg(self.file(&format!("{name}.json")));
        command.arg("--").args(program);
        command
    }

    pub fn smcc(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(SMCC);
        command.args(arguments);
        command
    }

    /// The reports of the tenants that ended since the last call, by name.
    pub fn take_reports(&self) -> BTreeMap<String, Value> {
        let paths = self.files.path().read_dir().into_iter().flatten().flatten();
        let take = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned();
            let bytes = std::fs::read(&path).ok()?;
            std::fs::remove_file(path).ok()?;
            Some((name, serde_json::from_slice(&bytes).ok()?))
        };
        paths.filter_map(|it| take(it.path())).collect()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.mps.command(program);
        command.env("SMCC_DIR", self.state.path());
        command
    }
}
