//! The parts that set latency jobs beside batch jobs, and their targets.

use anyhow::{Context, Result};
use strum::VariantArray;

use crate::chart;
use crate::contest::{Contest, Mix};
use crate::findings::Findings;
use crate::job::Work::{
    self, Add, Attention, Bodies, Compiled, Copy, Eager, Fma, Gather, Graphed, L2, Matmul, Sgemm,
    Strided, TensorMatmul, Training, Triad,
};
use crate::machine::Machine;
use crate::options::Options;
use crate::results::{Figures, Results};
use crate::target::Bound::{AtLeast, AtMost};
use crate::target::Target;
use crate::team::Arrangement::{self, Smcc, Turns};
use crate::team::Framework::{self, Cuda, Pytorch, Triton};
use crate::team::Seat;

/// The share of the time that requests take, unless a part says otherwise.
const DECODER_BUSY: f64 = 0.31;
const CUDA_BUSY: f64 = 0.15;
/// Enough for a 99th percentile, and for a median and a throughput of long requests.
const MANY: usize = 2000;
const FEW_REQUESTS: usize = 6;
const REQUEST_TOKENS: usize = 32;
const SHORT_REQUESTS: [Work; 4] = [Sgemm, Add, L2, Gather];
/// The batch jobs that give way by ending their blocks, and those that need yield points.
pub const SHORT_BLOCKS: [Work; 3] = [Copy, Triad, Fma];
pub const LONG_BLOCKS: [Work; 4] = [Strided, Matmul, Bodies, TensorMatmul];

pub fn llm(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let few = FEW_REQUESTS * REQUEST_TOKENS;
    let mut mixes = Vec::new();
    for decoder in options.among(&[Graphed, Eager]) {
        for trainer in options.among(&[Training, Compiled]) {
            mixes.push(match (decoder, trainer) {
                (Graphed, Training) => Mix {
                    slowdowns: vec![15, 25],
                    ..mix(options, &[decoder, trainer], DECODER_BUSY, MANY)
                },
                (Graphed, _) => mix(options, &[decoder, trainer], DECODER_BUSY, 2 * few),
                _ => mix(options, &[decoder, trainer], DECODER_BUSY, few),
            });
        }
    }
    let results = &pair(options, Pytorch, mixes.clone()).run(machine, findings)?;
    let of = |decoder| Rows {
        results,
        mixes: mixes.iter().filter(|it| it.works[0] == decoder).collect(),
        slowdown: None,
    };
    let (graphed, eager) = (of(Graphed), of(Eager));
    let tuned = Rows { slowdown: Some(25), ..of(Graphed) };
    for (way, [median, tail, idle]) in [(Turns, [1.01, 1.02, 0.98]), (Smcc, [1.02, 1.05, 1.0])] {
        let targets = [
            graphed.median(&format!("graphed, {way}")).must(AtMost(1.05)).goal(AtMost(median)),
            graphed.tail(&format!("graphed, {way}")).must(AtMost(1.10)).goal(AtMost(tail)),
            graphed.idle(&format!("graphed, {way}")).must(AtLeast(0.92)).goal(AtLeast(idle)),
            eager.median(&format!("eager, {way}")).must(AtMost(1.10)).goal(AtMost(1.03)),
            eager.idle(&format!("eager, {way}")).must(AtLeast(0.92)).goal(AtLeast(1.2)),
        ];
        findings.judge(targets.map(|it| it.of(way)));
    }
    findings.judge([
        tuned.median("graphed, 25%").must(AtMost(1.28)).goal(AtMost(1.25)),
        tuned.idle("graphed, 25%").must(AtLeast(1.10)).goal(AtLeast(1.3)),
    ]);
    let Some(path) = &options.chart else { return Ok(()) };
    std::fs::write(path, chart::draw(results, &mixes[0]))
        .with_context(|| path.display().to_string())
}

pub fn busy(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let of = |(busy, requests)| mix(options, &[Graphed, Training], busy, requests * REQUEST_TOKENS);
    let mixes = [(0.1, 4), (0.6, 16), (0.95, 32), (1.05, 80)].map(of);
    pair(options, Pytorch, mixes.into()).run(machine, findings).map(drop)
}

pub fn pairs(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let mut mixes = Vec::new();
    for batch in options.among(&[&SHORT_BLOCKS[..], &LONG_BLOCKS].concat()) {
        let latency = options.among(&SHORT_REQUESTS).into_iter();
        mixes.extend(latency.map(|it| mix(options, &[it, batch], CUDA_BUSY, MANY)));
    }
    let results = &pair(options, Cuda, mixes.clone()).run(machine, findings)?;
    let of = |is_it: fn(&[Work]) -> bool| Rows {
        results,
        mixes: mixes.iter().filter(|it| is_it(&it.works)).collect(),
        slowdown: None,
    };
    findings.judge(of(|works| SHORT_BLOCKS.contains(&works[1])).beside("short blocks"));
    findings.judge(of(|works| LONG_BLOCKS.contains(&works[1])).beside("long blocks"));
    findings.judge([of(|works| works[0] == L2).tail("l2").must(AtMost(1.25)).goal(AtMost(1.10))]);
    Ok(())
}

pub fn attention(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let latency = options.among(&SHORT_REQUESTS).into_iter();
    let mixes = Vec::from_iter(latency.map(|it| mix(options, &[it, Attention], CUDA_BUSY, MANY)));
    let seats = vec![Seat::latency(Cuda, 64), Seat::batch(Triton, 68)];
    let results =
        &Contest { seats, ..pair(options, Cuda, mixes.clone()) }.run(machine, findings)?;
    findings
        .judge(Rows { results, mixes: mixes.iter().collect(), slowdown: None }.beside("attention"));
    Ok(())
}

pub fn four(machine: &Machine, options: &Options, findings: &mut Findings) -> Result<()> {
    let latency = Seat::latency(Cuda, 32);
    let contest = Contest {
        seats: vec![latency, latency, Seat::batch(Cuda, 32), Seat::batch(Cuda, 36)],
        ..pair(options, Cuda, vec![mix(options, &[Sgemm, Gather, Copy, Fma], CUDA_BUSY, MANY)])
    };
    contest.run(machine, findings).map(drop)
}

fn mix(options: &Options, works: &[Work], busy: f64, samples: usize) -> Mix {
    Mix {
        works: works.into(),
        busy,
        samples: samples.min(options.samples as usize),
        slowdowns: Vec::new(),
    }
}

fn pair(options: &Options, framework: Framework, mixes: Vec<Mix>) -> Contest {
    let arrangements = options.among_or(Arrangement::VARIANTS, &Arrangement::USUAL);
    Contest {
        seats: vec![Seat::latency(framework, 64), Seat::batch(framework, 68)],
        mixes,
        arrangements,
    }
}

/// Some of a contest's mixes.
struct Rows<'r> {
    results: &'r Results,
    mixes: Vec<&'r Mix>,
    slowdown: Option<u32>,
}

impl Rows<'_> {
    /// The targets for short requests.
    fn beside(&self, batch: &str) -> [Target; 2] {
        let name = format!("beside {batch}");
        [
            self.tail(&name).must(AtMost(1.20)).goal(AtMost(1.05)),
            self.idle(&name).must(AtLeast(0.88)).goal(AtLeast(0.95)),
        ]
    }

    fn median(&self, name: &str) -> Target {
        self.worst(format!("{name}: worst median"), f64::max, |it| it.medians()[0])
    }

    fn tail(&self, name: &str) -> Target {
        self.worst(format!("{name}: worst p99"), f64::max, |it| it.tails()[0])
    }

    fn idle(&self, name: &str) -> Target {
        self.worst(format!("{name}: least idle time used"), f64::min, |it| it.idle_time_used())
    }

    fn worst(
        &self,
        name: String,
        worse: fn(f64, f64) -> f64,
        figure: fn(Figures<'_>) -> Option<f64>,
    ) -> Target {
        let worst = |&way: &Arrangement| {
            let rows = self.mixes.iter().flat_map(|mix| self.results.find(mix, way, self.slowdown));
            Some((way, rows.flat_map(figure).reduce(worse)?))
        };
        Target::new(name, Arrangement::VARIANTS.iter().flat_map(worst))
    }
}
