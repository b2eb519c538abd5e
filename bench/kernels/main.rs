//! Times kernels under `smcc run` beside a plain launch, a green context and the FGPU scheme.
//! `docs/reference/performance.md` has the method and the figures.

#![allow(clippy::print_stdout)]

#[path = "../common/mod.rs"]
mod common;
mod table;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::common::{SMCC, compile, figure, output};
use self::table::{Table, Way};

#[derive(Parser)]
struct Arguments {
    /// The partition's size: an even number
    #[arg(long, default_value_t = 64)]
    sms: u32,
    /// How often to run each way, in turn
    #[arg(long, default_value_t = 3)]
    rounds: u32,
    /// Only the kernels whose name contains this
    #[arg(default_value = "")]
    filter: String,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode> {
    let Arguments { sms, rounds, filter, .. } = Arguments::parse();
    let sms = &sms.to_string();
    let folder = tempfile::tempdir()?;
    let (program, report) = (&folder.path().join("bench"), &folder.path().join("report.json"));
    let under_smcc = |route| {
        let mut command = Command::new(SMCC);
        command.args(["run", "--sms", sms, "--route", route, "--report"]).arg(report);
        // Otherwise a scan whose grid fits only the whole GPU would run there, unlike its peer.
        command.args(["--visible-sms", "partition", "--"]);
        command
    };
    output(under_smcc("auto").arg("true"))?;
    compile("kernels/bench.cu", program, "")?;

    let mut table = Table::default();
    for _ in 0..rounds {
        table.add(Way::Plain, &output(Command::new(program).args([&filter, sms]))?)?;
        table.add(Way::Auto, &output(under_smcc("auto").arg(program).arg(&filter))?)?;
        table.add(Way::Twin, &output(under_smcc("twin").arg(program).arg(&filter))?)?;
        ensure_all_twins(report)?;
        table.add(
            Way::Whole,
            &output(Command::new(SMCC).args(["run", "--"]).arg(program).arg(&filter))?,
        )?;
    }
    print!("{table}");
    Ok(figure::conclude("Against the green context", &table.summary()))
}

/// A launch that fell back on the fence would pass for a twin as fast as the green context.
fn ensure_all_twins(report: &Path) -> Result<()> {
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(report)?)?;
    for kernel in report["kernels"].as_array().context("the report lists no kernels")? {
        let mut launches = kernel["launches"].as_array().into_iter().flatten();
        let is_held = launches.all(|it| it["route"] == "twin") && kernel["stray_workers"] == 0;
        ensure!(is_held, "not every launch was a twin inside the partition: {kernel}");
    }
    Ok(())
}
