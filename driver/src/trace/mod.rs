//! `smcc trace`: runs a program with the collector in each of its processes, and reports on what
//! they have recorded. `smcc profile` and `smcc merge` end in the same way.

mod blocks;
pub mod control;
mod lists;
mod outputs;
pub mod profile;
mod recorder;
mod standings;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use smcc_recording::{Filter, Settings};

use self::outputs::Outputs;
use self::recorder::Recording;
use crate::run;

#[derive(Args)]
#[group(id = "tracing")]
#[command(mut_arg("kernel", |it| it.help(KERNEL_HELP)))]
pub struct Arguments {
    /// Print each call as it begins and ends, with its arguments and its status
    #[arg(long)]
    calls: bool,
    /// Also record cudaGetDevice, cudaGetLastError and the like, as --calls does
    #[arg(long)]
    queries: bool,
    /// Time each launch's stages: queued, submitted and running
    #[arg(long)]
    stages: bool,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten, next_help_heading = TENANT_HEADING)]
    run: run::Arguments,
}

#[derive(Args)]
pub struct Merge {
    /// Files that --save wrote
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,
    /// Show only the kernels whose name, mangled or not, matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<String>,
    #[command(flatten)]
    outputs: Outputs,
}

const KERNEL_HELP: &str = "Show and probe only the kernels whose name, mangled or not, matches";
const TENANT_HEADING: &str = "As for `smcc run` (any but --kernel makes the program a tenant)";

pub fn run(Arguments { calls, queries, stages, recording, run }: Arguments) -> Result<ExitCode> {
    let (logs_calls, times_queries, times_stages) = (calls, calls || queries, stages);
    recording.make(run, Settings { logs_calls, times_queries, times_stages, ..Settings::default() })
}

pub fn merge(Merge { recordings, kernel, outputs }: &Merge) -> Result<()> {
    outputs.check(recordings)?;
    outputs.write(recordings, &filter(kernel.as_deref())?, &mut std::io::stdout().lock())
}

fn filter(pattern: Option<&str>) -> Result<Filter> {
    Filter::new(pattern)
        .map_err(|error| anyhow::anyhow!("--kernel is no regular expression: {error}"))
}

/// `head` may have read all that it wants.
fn unless_reader_left(printed: std::io::Result<()>) -> Result<()> {
    match printed {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
