//! Times jobs that share one GPU under smcc, beside time slices, priorities and green contexts.

#![allow(clippy::print_stderr, clippy::print_stdout)]

mod bandwidth;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod contest;
mod contests;
mod findings;
mod job;
mod launches;
mod machine;
mod mps;
mod newcomers;
mod options;
mod process;
mod reclaim;
mod results;
mod target;
mod team;
mod trial;
mod vacate;
mod yield_cost;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;

use self::findings::Findings;
use self::machine::Machine;
use self::options::{Options, Part};

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    process::catch_interruptions()?;
    let machine = Machine::new()?;
    let mut all = Vec::new();
    for part in options.parts() {
        println!("\n## {part}\n");
        let (mut findings, began) = (Findings::new(part), Instant::now());
        let run = match part {
            Part::Llm => contests::llm,
            Part::Busy => contests::busy,
            Part::Pairs => contests::pairs,
            Part::Attention => contests::attention,
            Part::Four => contests::four,
            Part::Launches => launches::run,
            Part::Bandwidth => bandwidth::run,
            Part::Vacate => vacate::run,
            Part::Reclaim => reclaim::run,
            Part::YieldCost => yield_cost::run,
            Part::Newcomers => newcomers::run,
        };
        let ended = run(&machine, &options, &mut findings);
        findings.accept(part, ended);
        findings.record("smcc_reports", machine.take_reports());
        print!("{findings}");
        eprintln!("{part} took {:.0} s", began.elapsed().as_secs_f64());
        all.push(findings);
        if let Some(path) = &options.json {
            std::fs::write(path, serde_json::to_vec(&all)?)?;
        }
        process::ensure_uninterrupted()?;
    }
    Ok(if all.iter().all(Findings::passes) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
