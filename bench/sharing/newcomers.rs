//! The worst time of a latency job's requests while ten batch jobs start together.

use std::thread;

use anyhow::{Context, Result, anyhow};

use crate::common::quantile;
use crate::findings::Findings;
use crate::job::{Job, SECOND, Work, checked, now};
use crate::machine::{Machine, Program};
use crate::options::Options;
use crate::target::Bound::AtMost;
use crate::target::Target;
use crate::team::{self, Arrangement, Framework, Seat};
use crate::trial::Schedule;

const NEWCOMERS: usize = 10;
const PERIOD: f64 = 0.002 * SECOND;
/// Requests are offered in spells of this length, for as long as jobs are starting.
const SPELL: f64 = 0.25 * SECOND;

pub fn run(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let newcomer = machine.compiled("newcomer")?;
    let mut worst = Vec::new();
    for arrangement in options.among(&[Arrangement::Mps, Arrangement::Smcc]) {
        let times = measure(machine, arrangement, &newcomer);
        if let Some(times) = findings.accept(arrangement, times) {
            findings.record(arrangement, times);
            worst.push((arrangement, times));
        }
    }
    let milliseconds =
        |index: usize| worst.iter().map(move |(way, times)| (*way, times[index] / 1e3));
    findings.judge([
        Target::new("worst request alone, ms", milliseconds(0)),
        Target::new("worst request while they start, ms", milliseconds(1)).must(AtMost(5.0)),
    ]);
    Ok(())
}

/// Gives the worst time before the newcomers, and while they start.
fn measure(machine: &Machine, arrangement: Arrangement, newcomer: &Program) -> Result<[f64; 2]> {
    let seats = [Seat::latency(Framework::Cuda, 132)];
    let team = team::assemble(machine, &[arrangement], &seats)?.remove(0);
    checked(&team, &[Work::Sgemm], |_| {
        let server = &team[0];
        // The first spell is a warm-up.
        worst_in_spell(server)?;
        let alone = worst_in_spell(server)?;
        thread::scope(|scope| {
            let starting = scope.spawn(|| start_all(machine, arrangement, newcomer));
            let mut times = Vec::new();
            while !starting.is_finished() {
                times.push(worst_in_spell(server)?);
            }
            let _newcomers =
                starting.join().map_err(|_| anyhow!("starting the jobs panicked"))??;
            times.push(worst_in_spell(server)?);
            Ok([alone, quantile(times, 1.0).context("nothing was served")?])
        })
    })
}

fn worst_in_spell(server: &Job) -> Result<f64> {
    let start = now();
    let arrivals = Schedule::arrivals(start..start + SPELL, PERIOD, 0);
    let served = Schedule::send(server, arrivals, start + SPELL).served(start)?;
    served.quantile(1.0).context("nothing was served")
}

/// Returns once each has done its work.
fn start_all(machine: &Machine, arrangement: Arrangement, program: &Program) -> Result<Vec<Job>> {
    let start = |index| {
        let name = format!("{arrangement}-newcomer-{index}");
        let command = match arrangement {
            Arrangement::Smcc => {
                machine.as_tenant(&name, &["--sms", "8", "--class", "batch"], program)
            }
            _ => machine.plainly(program),
        };
        Job::start(&name, command)
    };
    let jobs = (0..NEWCOMERS).map(start).collect::<Result<Vec<_>>>()?;
    jobs.iter().try_for_each(|job| job.greeting().map(drop))?;
    Ok(jobs)
}
