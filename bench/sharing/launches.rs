//! What smcc adds to the host's time for a short launch.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::common::{median, shown};
use crate::findings::Findings;
use crate::job::{Job, now};
use crate::machine::Machine;
use crate::options::Options;
use crate::target::Bound::AtMost;
use crate::target::Target;
use crate::team::Arrangement::Smcc;

/// Each tenant's options, and its target. Those in a list are neighbours, and work one at a time.
const TENANTS: [&[(&str, f64)]; 2] =
    [&[("--class latency", 0.2), ("--class batch", 0.5)], &[("--sms 64", 0.5)]];

/// Microseconds for a launch, by round.
#[derive(Deserialize)]
struct Times {
    hooked: Vec<f64>,
    plain: Vec<f64>,
    is_right: bool,
}

pub fn run(machine: &Machine, _: &Options, findings: &mut Findings) -> Result<()> {
    let program = machine.compiled("launches")?;
    for tenants in TENANTS {
        let start = |((options, _), index): (&(&str, f64), u32)| {
            let name = format!("launches-{index}");
            let job = Job::start(
                &name,
                machine.as_tenant(&name, &Vec::from_iter(options.split(' ')), &program),
            )?;
            job.greeting().map(|_| job)
        };
        let jobs = tenants.iter().zip(1..).map(start).collect::<Result<Vec<_>>>()?;
        for (job, (options, most)) in jobs.iter().zip(tenants) {
            for stream in ["own", "default"] {
                job.send(stream.into());
                let Times { hooked, plain, is_right } = job.reply(now())?;
                ensure!(is_right, "launches were lost, or smcc saw none");
                let added = median(hooked.iter().zip(&plain).map(|(hooked, plain)| hooked - plain));
                let name = format!(
                    "µs added to {}, `{options}`, {stream} stream",
                    shown(median(plain), 1)
                );
                findings.judge([Target::new(name, added.map(|it| (Smcc, it))).must(AtMost(*most))]);
            }
        }
    }
    Ok(())
}
