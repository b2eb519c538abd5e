//! smcc's own subcommands. Any other command line is nvcc's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::nvcc::tenant;
use crate::probe::live;
use crate::{
    control, doctor, inject, inspect, manuals, rewrite, run, sdk, toolkit, top, trace, values,
};

const AS_NVCC: &str = "\
Any other command line goes to nvcc, and each kernel gets a twin:

  smcc [NVCC] [nvcc arguments] [options]

  --smcc-probe=P       Build in a probe, which `smcc run` then runs. It may be given several times
  --smcc-remarks       Print what was done to each kernel
  --smcc-no-ptx        Keep the PTX out of cubins, which then cannot be probed at run time
  --smcc-yield-points  Add twins that can give way in the middle of their long loops
  --smcc-nvcc=PATH     The real nvcc [default: the first on PATH, else the one under CUDA_HOME]
  --smcc-tenant=NAME   Link a program that starts itself through `smcc run --name NAME`";

/// A drop-in nvcc and PTX rewriter that holds CUDA programs on a partition of SMs
#[derive(Parser)]
#[command(name = "smcc", after_help = AS_NVCC, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add twins and probes to files of PTX or LLVM IR
    Rewrite(rewrite::Arguments),
    #[command(hide = true)]
    Lower(rewrite::lower::Arguments),
    /// List the kernels of a binary, with their twins and probed copies
    Inspect(inspect::Arguments),
    /// Run a program on a partition of SMs
    Run(run::Arguments),
    /// Change the terms of running tenants
    Set(control::Changes),
    /// Take a tenant's work off its SMs, which it keeps
    Pause(control::Target),
    /// Let a paused tenant go on
    Resume(control::Target),
    /// Attach probes to a running tenant
    Attach(live::Attach),
    /// Detach a tenant's probes, and print their maps
    Detach(live::Selection),
    /// Print the maps of a tenant's probes, or set their entries
    Maps(live::Maps),
    #[command(hide = true, name = smcc_abi::injection::SUBCOMMAND)]
    Inject,
    #[command(hide = true, name = run::gpus::LIST_SUBCOMMAND)]
    ListGpus,
    /// Show who holds each GPU's SMs, and what they are doing
    Top(top::Arguments),
    /// Time a program's calls, kernels and copies
    Trace(trace::Arguments),
    /// Read the GPU's counters for a program's kernels
    Profile(trace::profile::Arguments),
    /// Pause or resume a trace or a profile that is being made
    Recording(trace::control::Arguments),
    /// Report on saved recordings, such as those of several ranks or tenants, on one clock
    Merge(trace::merge::Arguments),
    /// Make a folder to use as CUDA_HOME, whose nvcc and ptxas are smcc
    Toolkit(toolkit::Arguments),
    /// Write the object file that --smcc-tenant links, for a link that is not smcc's
    Tenant(tenant::Arguments),
    /// Write the library, header and Python package with which a program makes its own partitions
    Sdk(sdk::Arguments),
    /// Write the man pages and the shells' completions
    Manuals(manuals::Arguments),
    /// Check the toolkit, the driver, the GPUs and MPS
    Doctor,
}

pub fn names_subcommand(argument: &OsStr) -> bool {
    argument.to_str().is_some_and(|name| name == "help" || Command::has_subcommand(name))
}

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    // SAFETY: nothing has started a thread yet.
    unsafe { tidy_variables() };
    match Cli::parse_from(arguments).command {
        Command::Rewrite(arguments) => rewrite::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Lower(arguments) => rewrite::lower::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Inspect(arguments) => inspect::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Manuals(it) => manuals::run(&it, Cli::command()).map(|()| ExitCode::SUCCESS),
        Command::Doctor => doctor::run(),
        Command::Run(arguments) => run::run(arguments),
        Command::Set(changes) => control::set(changes).map(|()| ExitCode::SUCCESS),
        Command::Pause(target) => control::pause(&target, true).map(|()| ExitCode::SUCCESS),
        Command::Attach(arguments) => live::attach(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Detach(selection) => live::detach(&selection).map(|()| ExitCode::SUCCESS),
        Command::Maps(arguments) => live::maps(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Inject => inject::run().map(|()| ExitCode::SUCCESS),
        Command::ListGpus => run::gpus::list().map(|()| ExitCode::SUCCESS),
        Command::Top(arguments) => top::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Resume(target) => control::pause(&target, false).map(|()| ExitCode::SUCCESS),
        Command::Trace(arguments) => trace::run(arguments),
        Command::Profile(arguments) => trace::profile::run(arguments),
        Command::Recording(it) => trace::control::run(&it).map(|()| ExitCode::SUCCESS),
        Command::Merge(it) => trace::merge::run(&it).map(|()| ExitCode::SUCCESS),
        Command::Toolkit(arguments) => toolkit::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Tenant(arguments) => tenant::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Sdk(arguments) => sdk::run(&arguments).map(|()| ExitCode::SUCCESS),
    }
}

/// A scheduler's template leaves a variable blank to say that it is not set, and a file that was
/// saved on Windows leaves a CR on each.
///
/// # Safety
///
/// The process must have no other thread.
unsafe fn tidy_variables() {
    for (name, value) in env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"SMCC_")) {
        // SAFETY: the caller's promise.
        unsafe {
            match values::trimmed(&value).is_empty() {
                true => env::remove_var(name),
                false => env::set_var(name, values::without_cr(&value)),
            }
        }
    }
}
