//! smcc as nvcc. The real nvcc drives the build, from a toolkit in which cicc and ptxas are smcc.

pub mod cicc;
mod cubin;
pub mod ptxas;
mod shadow;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::process;

/// Carries `--smcc-remarks` through nvcc to the hooks. It changes no output file.
const REMARKS: &str = "SMCC_REMARKS";

/// Replaces this process with nvcc, whose output, status and signals are thus its own.
pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let (mut nvcc, arguments) = match arguments {
        [first, rest @ ..]
            if Path::new(first).ends_with("nvcc") && !first.as_bytes().starts_with(b"-") =>
        {
            (Some(PathBuf::from(first)).filter(|_| first != "nvcc"), rest)
        }
        _ => (None, arguments),
    };
    let (mut passed, mut remarks) = (Vec::new(), false);
    for argument in arguments {
        match argument.as_bytes().strip_prefix(b"--smcc-") {
            None => passed.push(argument),
            Some(b"remarks") => remarks = true,
            Some(option) => match option.strip_prefix(b"nvcc=") {
                Some(path) => nvcc = Some(OsStr::from_bytes(path).into()),
                None => bail!("unknown option {}: see `smcc help`", argument.display()),
            },
        }
    }
    let nvcc =
        nvcc.filter(|it| !process::is_smcc(it)).map_or_else(|| process::real_tool("nvcc"), Ok)?;
    let mut command = Command::new(shadow::nvcc(&nvcc)?);
    command.args(passed).envs(remarks.then_some((REMARKS, "1")));
    Err(command.exec()).with_context(|| format!("cannot run {}", nvcc.display()))
}

fn wants_remarks() -> bool {
    std::env::var_os(REMARKS).is_some()
}

/// A hook never fails a build: what it cannot rewrite stays as the real tool made it.
fn or_leave_alone<T>(result: Result<T>) -> Option<T> {
    if let (Err(error), true) = (&result, wants_remarks()) {
        eprintln!("smcc: remark: no twins in this module: {error:#}");
    }
    result.ok()
}

/// The position of the argument that follows one of `flags`.
fn value_position(arguments: &[OsString], flags: &[&str]) -> Option<usize> {
    let is_flag = |argument: &OsString| flags.iter().any(|flag| argument == flag);
    Some(arguments.iter().rposition(is_flag)? + 1).filter(|&it| it < arguments.len())
}
