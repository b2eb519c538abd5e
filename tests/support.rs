//! Running tools on fixtures.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::RwLock;

pub const SMCC: &str = env!("CARGO_BIN_EXE_smcc");

/// Programs take turns on the GPU. Tests that time it, or count its SMs, hold it alone.
pub static GPU: RwLock<()> = RwLock::new(());

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join(name)
}

/// A working folder, removed at the end of the test.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// A command that runs in this folder, with `words` split at spaces.
    pub fn command(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).args(words.split_whitespace());
        command
    }
}

pub struct Ended {
    pub status: std::process::ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn end(&mut self) -> Ended;

    #[track_caller]
    fn succeed(&mut self) -> Ended;
}

impl Run for Command {
    fn end(&mut self) -> Ended {
        let Output { status, stdout, stderr } = self.output().unwrap_or_else(|error| {
            panic!("cannot run {self:?} ({error}): `scripts/test` sets the tools up")
        });
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ended { status, stdout: text(stdout), stderr: text(stderr) }
    }

    fn succeed(&mut self) -> Ended {
        let ended = self.end();
        assert!(
            ended.status.success(),
            "{self:?}: {}\n{}{}",
            ended.status,
            ended.stdout,
            ended.stderr
        );
        ended
    }
}
