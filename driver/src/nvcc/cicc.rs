//! smcc as cicc: adds twins to the PTX that the real cicc writes, so that `-ptx` output and the
//! PTX in a fatbin have them.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use smcc_passes::partition::{self, Options};

use super::{or_leave_alone, value_position, wants_remarks};
use crate::{process, text};

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let output = value_position(arguments, &["-o"]).map(|at| Path::new(&arguments[at]));
    let is_piped = output == Some(Path::new("-"));
    let mut cicc = Command::new(process::real_tool("cicc")?);
    cicc.args(arguments).stdout(if is_piped { Stdio::piped() } else { Stdio::inherit() });
    let ended = cicc.spawn()?.wait_with_output()?;
    match output {
        Some(output) if is_piped => {
            text::write_file(output, [&ended.stdout])?;
            or_leave_alone(with_twins(&ended.stdout, |_, twins| {
                text::write_file(output, &twins.additions)
            }));
        }
        Some(output) if ended.status.success() && output.is_file() => {
            let written = std::fs::read(output)?;
            or_leave_alone(with_twins(&written, |source, twins| {
                text::write_file(output, twins.after(source))
            }));
        }
        _ => {}
    }
    Ok(process::exit_like(ended.status))
}

/// Fails on the binary IR that cicc writes for OptiX and for link-time optimisation.
fn with_twins(
    written: &[u8],
    write: impl FnOnce(&str, &partition::Rewrite) -> Result<()>,
) -> Result<()> {
    let source = str::from_utf8(written).map_err(|_| anyhow::anyhow!("it is not PTX"))?;
    let rewrite = partition::run(source, Options::default())?;
    if wants_remarks() {
        text::print_remarks(&rewrite.remarks);
    }
    write(source, &rewrite)
}
