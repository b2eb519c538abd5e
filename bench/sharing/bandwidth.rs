//! How closely `--bandwidth` holds streaming kernels to their cap.

use anyhow::{Context, Result};

use crate::common::quantile;
use crate::findings::Findings;
use crate::job::{Job, Work, checked};
use crate::machine::Machine;
use crate::options::Options;
use crate::target::Bound::AtMost;
use crate::target::Target;
use crate::team::Arrangement;
use crate::trial::Trial;

const PERCENTS: [u32; 3] = [10, 30, 50];
const WORKS: [Work; 3] = [Work::Copy, Work::ScalarAdd, Work::Strided];

pub fn run(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let program = machine.compiled("job")?;
    println!("| Kernel | Cap | Cap, GB/s | Measured, GB/s | Error |\n|---|--:|--:|--:|--:|");
    let mut errors = Vec::new();
    for percent in PERCENTS {
        let name = format!("cap-{percent}");
        let tenant = ["--sms", "100%", "--bandwidth", &format!("{percent}%")];
        let job = Job::start(&name, machine.as_tenant(&name, &tenant, &program));
        let measured = job.and_then(|job| measure(job, percent, options, findings));
        errors.push(findings.accept(name, measured));
    }
    let errors = errors.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
    let worst = quantile(errors.into_iter().flatten().map(f64::abs), 1.0);
    let target = Target::new("worst error, %", worst.map(|it| (Arrangement::Smcc, it)));
    findings.judge([target.must(AtMost(10.0)).goal(AtMost(3.0))]);
    Ok(())
}

/// Each kernel's error, in percent of the cap.
fn measure(job: Job, percent: u32, options: &Options, findings: &mut Findings) -> Result<Vec<f64>> {
    let peak = job.greeting()?.peak_bandwidth.context("the job knows no peak bandwidth")?;
    let (jobs, cap) = (&[job], peak * f64::from(percent) / 100.0);
    let error = |work| {
        let (bytes, trial) =
            checked(jobs, &[work], |bytes| Ok((bytes[0], Trial::run(jobs, &[], 0.4)?)))?;
        let measured = bytes * trial.rates[0];
        let error = 100.0 * (measured / cap - 1.0);
        println!(
            "| {work} | {percent}% | {:.0} | {:.0} | {error:+.1}% |",
            cap / 1e9,
            measured / 1e9
        );
        let figures = serde_json::json!({"cap": cap, "measured": measured, "trial": trial});
        findings.record(format!("{work} at {percent}%"), figures);
        Ok(error)
    };
    options.among(&WORKS).into_iter().map(error).collect()
}
