//! What yield points cost a batch tenant whose latency neighbour never asks for the GPU.

use anyhow::{Result, ensure};

use crate::common::{Timing, YIELD_POINTS, compile, geometric_mean, output, quantile};
use crate::findings::Findings;
use crate::job::Job;
use crate::machine::Machine;
use crate::options::Options;
use crate::target::Bound::AtMost;
use crate::target::Target;
use crate::team::Arrangement;

const NAME: &str = "yielding";
/// Those of `kernels/bench.cu` that have a long loop.
const KERNELS: &str = "strided_axpy,scalar_product,escape,sgemm,sparse_product";

pub fn run(machine: &Machine, _: &Options, findings: &mut Findings) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = [folder.path().join("bench").into(), KERNELS.into()];
    compile("kernels/bench.cu", &folder.path().join("bench"), YIELD_POINTS)?;
    let alone = Timing::read(&output(&mut machine.plainly(&program))?)?;
    let idle = machine.as_tenant("idle", &["--class", "latency"], &machine.compiled("job")?);
    let neighbour = Job::start("idle", idle)?;
    neighbour.greeting()?;
    let beside =
        Timing::read(&output(&mut machine.as_tenant(NAME, &["--class", "batch"], &program))?)?;
    let report = machine.take_reports()[NAME].to_string();
    ensure!(report.contains("\"yield_points\""), "no launch had yield points");

    let mut ratios = Vec::new();
    for (alone, beside) in alone.iter().zip(&beside) {
        ensure!(alone.digest == beside.digest, "{} gave another result", alone.kernel);
        let ratio = beside.microseconds / alone.microseconds;
        println!(
            "- {}: {:.1} µs alone, and {ratio:.2} times that",
            alone.kernel, alone.microseconds
        );
        ratios.push(ratio);
    }
    let target = |name: &str, ratio: Option<f64>| {
        Target::new(
            format!("cost of yield points: {name}"),
            ratio.map(|it| (Arrangement::Smcc, it)),
        )
    };
    findings.judge([
        target("geometric mean", geometric_mean(ratios.clone()))
            .must(AtMost(1.05))
            .goal(AtMost(1.02)),
        target("worst", quantile(ratios, 1.0)).must(AtMost(1.12)).goal(AtMost(1.05)),
    ]);
    Ok(())
}
