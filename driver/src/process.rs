//! Finding the real tools, and ending as another process did.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

/// In the `bin` of a toolkit that smcc has made, a link to the real toolkit's.
pub const REAL_TOOLS: &str = ".real";

/// The first `name` that is not smcc itself: in the toolkit through which smcc was started, else on
/// `PATH`, else under `CUDA_HOME`.
pub fn real_tool(name: &str) -> Result<PathBuf> {
    let behind = |bin: &Path| bin.join(REAL_TOOLS).read_link().ok();
    let started_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    let own = started_as.parent().filter(|it| !it.as_os_str().is_empty()).and_then(behind);
    let path = env::var_os("PATH").unwrap_or_default();
    let home = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin"));
    let folders = env::split_paths(&path).chain(home).map(|it| behind(&it).unwrap_or(it));
    let mut candidates = own.into_iter().chain(folders).map(|folder| folder.join(name));
    candidates.find(|tool| tool.is_file() && !is_smcc(tool)).with_context(|| {
        format!("found no {name}: put a CUDA toolkit's bin folder on PATH, or set CUDA_HOME")
    })
}

/// The file that a word of a command line names, on `PATH` or else as a path. Only regular files
/// count: opening a pipe or a device could block, or take the program's input.
pub fn locate(word: &OsStr) -> Option<PathBuf> {
    let program = (!word.as_bytes().contains(&b'/')).then(|| on_path(word)).flatten();
    program.or_else(|| Some(PathBuf::from(word)).filter(|it| it.is_file()))
}

pub fn on_path(program: &OsStr) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut files = env::split_paths(&path).map(|folder| folder.join(program));
    files.find(|it| access(it, Access::EXEC_OK).is_ok() && it.is_file())
}

pub fn is_smcc(tool: &Path) -> bool {
    let Ok(target) = tool.canonicalize() else { return false };
    target.ends_with("smcc") || env::current_exe().is_ok_and(|this| this == target)
}

/// Runs a tool whose output is only of interest if it fails.
pub fn quietly(command: &mut Command) -> Result<()> {
    let ended = command.output()?;
    ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim_end());
    Ok(())
}

/// The exit code of a process that has ended. If a signal ended it, the same signal ends this one.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: plain system calls. The limit keeps this process's core from replacing the
        // other's.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &no_core);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}
