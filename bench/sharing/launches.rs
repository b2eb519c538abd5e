//! What smcc adds to the host's time for a short launch.

use anyhow::{Context, Result};

use crate::common::median;
use crate::findings::Findings;
use crate::job::{self, Job, Work};
use crate::machine::Machine;
use crate::options::Options;
use crate::target::Bound::AtMost;
use crate::target::Target;
use crate::team::Arrangement::Smcc;
use crate::trial::burst;

/// `Count::kLaunches`.
const LAUNCHES: f64 = 200.0;
/// The host's speed wanders by more than what is measured, so the jobs take many short turns.
const ROUNDS: usize = 100;
/// Each tenant's options, and its target. All are neighbours, and one works at a time.
const TENANTS: [(&str, f64); 2] = [("--class latency", 0.2), ("--class batch", 0.5)];
/// It keeps the others from the whole GPU, so it is timed by itself.
const FIXED: (&str, f64) = ("--sms 64", 0.5);

pub fn run(machine: &Machine, _: &Options, findings: &mut Findings) -> Result<()> {
    for (stream, tenants) in
        [("own", &TENANTS[..]), ("default", &TENANTS), ("own", &[FIXED]), ("default", &[FIXED])]
    {
        let added = measure(machine, stream, tenants)?;
        findings.judge(tenants.iter().zip(added).map(|((options, most), added)| {
            Target::new(format!("µs added, `{options}`, {stream} stream"), [(Smcc, added)])
                .must(AtMost(*most))
        }));
    }
    Ok(())
}

fn measure(machine: &Machine, stream: &str, tenants: &[(&str, f64)]) -> Result<Vec<f64>> {
    let program = [machine.compiled("job")?, vec![stream.into()]].concat();
    let tenants = tenants.iter().zip(1..).map(|((options, _), index)| {
        machine.as_tenant(
            &format!("launches-{index}"),
            &Vec::from_iter(options.split(' ')),
            &program,
        )
    });
    let jobs =
        [machine.plainly(&program)].into_iter().chain(tenants).map(|it| Job::start("launches", it));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;
    jobs.iter().try_for_each(|it| it.greeting().map(drop))?;
    let time = |job| Ok(burst(job, 4)?.launching().context("nothing was served")? / LAUNCHES);
    let rounds = job::checked(&jobs, &vec![Work::Count; jobs.len()], |_| {
        (0..ROUNDS).map(|_| jobs.iter().map(time).collect()).collect::<Result<Vec<Vec<_>>>>()
    })?;
    println!(
        "- {stream} stream, plain: {:.2} µs",
        median(rounds.iter().map(|it| it[0])).unwrap_or(0.0)
    );
    Ok((1..jobs.len()).flat_map(|job| median(rounds.iter().map(|it| it[job] - it[0]))).collect())
}
