//! The `smcc` command: an nvcc, the tools that it hooks inside nvcc, and its own subcommands.

mod binary;
mod cache;
mod cli;
mod control;
mod doctor;
mod inject;
mod inspect;
mod jit;
mod manuals;
mod mps;
mod notes;
mod nvcc;
mod output;
mod probe;
mod process;
mod read;
mod report;
mod rewrite;
mod run;
mod runtime;
mod scratch;
mod sdk;
mod stderr;
mod text;
mod toolkit;
mod top;
mod trace;
mod usage;
mod values;

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    dispatch(&arguments).unwrap_or_else(|error| {
        stderr::print(format_args!("{}{error:#}\n", text::ERROR));
        ExitCode::FAILURE
    })
}

fn dispatch(arguments: &[OsString]) -> Result<ExitCode> {
    let called_as = arguments.first().and_then(|it| Path::new(it).file_name());
    let rest = arguments.get(1..).unwrap_or_default();
    match called_as.and_then(OsStr::to_str) {
        Some("cicc") => nvcc::cicc::run(rest),
        Some("ptxas") => nvcc::ptxas::run(rest),
        Some("nvlink") => nvcc::nvlink::run(rest),
        Some("fatbinary") => nvcc::fatbinary::run(rest),
        Some("nvcc") => nvcc::run(rest),
        _ if rest.first().is_none_or(|it| cli::names_subcommand(it)) => cli::run(arguments),
        _ => nvcc::run(rest),
    }
}

/// LLVM's one use of glibc 2.36. Without it, a binary from Debian 12 also starts on Ubuntu 22.04,
/// on which many CUDA images are built.
#[unsafe(no_mangle)]
extern "C" fn arc4random() -> u32 {
    RandomState::new().hash_one(()) as u32
}
