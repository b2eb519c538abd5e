//! `smcc run`: starts a program with the runtime loaded into it, and reports on its launches.

mod child;
mod gpus;
mod report;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use smcc_abi::ledger;
use smcc_abi::settings::{self, Routing, Settings, Size};
use strum::VariantNames;

use self::report::Report;
use crate::{cache, process, text};

const RUNTIME_NAME: &str = "libsmcc.so";
static RUNTIME: &[u8] = include_bytes!(env!("SMCC_RUNTIME_PATH"));

#[derive(Args)]
pub struct Arguments {
    /// The partition's size: a count such as 64, or a share such as 25%
    #[arg(long, default_value = "100%")]
    sms: Size,
    /// Show the program only this GPU [default: a partition on each GPU that it uses]
    #[arg(long, value_name = "D")]
    device: Option<u16>,
    /// How a kernel that has a twin runs. Other kernels are always fenced
    #[arg(long, default_value = "auto", value_parser = routing())]
    route: Routing,
    /// Write each kernel's launches, by route and reason, to this file as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

fn routing() -> impl TypedValueParser<Value = Routing> {
    PossibleValuesParser::new(Routing::VARIANTS).try_map(|name| name.parse())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        env::var_os(settings::VARIABLE).is_none(),
        "this is inside another `smcc run`, whose partition it shares: run the program directly"
    );
    if let Some(path) = arguments.report.as_ref().filter(|path| !path.exists()) {
        ensure!(path.as_os_str() != "-", "standard output is the program's: give --report a file");
        text::draft_beside(path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let only_gpu = gpus::check(arguments.device, arguments.sms)?;

    // The GPU writes to the ledger too, which a file on disk does not allow.
    let ledger = tempfile::Builder::new().prefix("smcc-").tempfile_in("/dev/shm")?;
    ledger.as_file().set_len(ledger::COUNTER_BYTES as u64)?;
    let settings =
        Settings { size: arguments.sms, routing: arguments.route, ledger: ledger.path().into() };
    let mut command = Command::new(&arguments.program[0]);
    command
        .args(&arguments.program[1..])
        .env("LD_PRELOAD", preload()?)
        .env(settings::VARIABLE, serde_json::to_string(&settings)?)
        .envs(only_gpu.map(|gpu| ("CUDA_VISIBLE_DEVICES", gpu)));
    let status = child::run(command)?;

    let report = Report::new(arguments.route, &fs::read(ledger.path())?);
    drop(ledger);
    eprint!("{report}");
    if let Some(path) = &arguments.report {
        text::write_json(path, &report)?;
    }
    Ok(process::exit_like(status))
}

/// `LD_PRELOAD` with the runtime after what is there, since sanitizers insist on being first.
fn preload() -> Result<OsString> {
    let unpack = |draft: &std::path::Path, _: &_| fs::write(draft.join(RUNTIME_NAME), RUNTIME);
    let runtime = cache::folder(RUNTIME, RUNTIME_NAME, unpack)?.join(RUNTIME_NAME);
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preload.is_empty() {
        preload.push(":");
    }
    preload.push(runtime);
    Ok(preload)
}
