//! smcc's own subcommands. Any other command line is nvcc's.

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{rewrite, run, toolkit};

const AS_NVCC: &str = "\
Any other command line goes to nvcc, and each kernel gets a twin:

  smcc [NVCC] [nvcc arguments] [--smcc-remarks] [--smcc-nvcc=PATH]

  --smcc-remarks    Print what was done to each kernel
  --smcc-nvcc=PATH  The real nvcc [default: the first on PATH, else the one under CUDA_HOME]";

/// A drop-in nvcc and PTX rewriter that holds CUDA programs on a partition of SMs
#[derive(Parser)]
#[command(name = "smcc", after_help = AS_NVCC, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add twins to PTX files
    Rewrite(rewrite::Arguments),
    /// Run a program on a partition of SMs
    Run(run::Arguments),
    /// Make a folder to use as CUDA_HOME, whose nvcc and ptxas are smcc
    Toolkit(toolkit::Arguments),
}

pub fn names_subcommand(argument: &OsStr) -> bool {
    argument.to_str().is_some_and(|name| name == "help" || Command::has_subcommand(name))
}

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    match Cli::parse_from(arguments).command {
        Command::Rewrite(arguments) => rewrite::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Run(arguments) => run::run(&arguments),
        Command::Toolkit(arguments) => toolkit::run(&arguments).map(|()| ExitCode::SUCCESS),
    }
}
