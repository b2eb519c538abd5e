//! How soon a latency tenant has every SM back from a batch tenant.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::common::{quantile, shown};
use crate::contests::{LONG_BLOCKS, SHORT_BLOCKS};
use crate::findings::Findings;
use crate::job::{Job, SECOND, checked, now};
use crate::machine::Machine;
use crate::options::Options;
use crate::target::Bound::AtMost;
use crate::target::Target;
use crate::team::Arrangement;

/// Of 50 requests each. smcc learns the pair in one more.
const ROUNDS: usize = 4;
const BATCH_TIME: f64 = 0.9 * SECOND;

pub fn run(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let start = |class, program| {
        let job = Job::start(
            class,
            machine.as_tenant(class, &["--class", class], &machine.compiled(program)?),
        )?;
        job.greeting().map(|_| job)
    };
    let (latency, batch) = (start("latency", "claim")?, [start("batch", "job")?]);
    println!("| Beside | Median, µs | 99th percentile |\n|---|--:|--:|");
    let mut show = |name: String, waits: Vec<f64>| {
        findings.record(&name, &waits);
        let figures = [0.5, 0.99].map(|it| quantile(waits.clone(), it));
        println!("| {name} | {} | {} |", shown(figures[0], 1), shown(figures[1], 1));
        figures[0]
    };
    show("nothing".into(), waits(&latency)?);
    let mut medians = Vec::new();
    for work in options.among(&[&SHORT_BLOCKS[..], &LONG_BLOCKS].concat()) {
        let waits = checked(&batch, &[work], |_| {
            let deadline = now() + BATCH_TIME;
            batch[0].send(format!("repeat {deadline:.1}"));
            let waits = waits(&latency)?;
            ensure!(now() < deadline, "{work} ended before the requests");
            batch[0].reply::<IgnoredAny>(deadline).map(|_| waits)
        })?;
        medians.extend(show(work.to_string(), waits));
    }
    let worst = quantile(medians, 1.0).map(|it| (Arrangement::Smcc, it));
    let target = Target::new("SMs vacated, µs: worst median", worst);
    findings.judge([target.must(AtMost(25.0)).goal(AtMost(10.0))]);
    Ok(())
}

fn waits(job: &Job) -> Result<Vec<f64>> {
    #[derive(Deserialize)]
    struct Round {
        waits: Vec<f64>,
    }
    let round = |_| {
        job.send("request".into());
        job.reply(now()).map(|it: Round| it.waits)
    };
    Ok((0..=ROUNDS).map(round).collect::<Result<Vec<_>>>()?[1..].concat())
}
