//! Runs the same mixes of jobs in each arrangement, and each job alone.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::common::shown;
use crate::findings::Findings;
use crate::job::{self, Job, SECOND, Work};
use crate::machine::Machine;
use crate::process;
use crate::results::{Alone, Results, Row};
use crate::team::{Arrangement, Class, Framework, Seat, Team, assemble};
use crate::trial::{Trial, burst};

/// smcc learns a pair of jobs in so many requests, or at most so many seconds. It needs more to
/// find how to spend a larger `--slowdown`.
const LEARNING: (f64, f64) = (8.0, 2.0);
const TUNING: (f64, f64) = (20.0, 6.0);
/// A batch job is timed alone for so many seconds.
const BATCH_ALONE: f64 = 1.0;
/// So many trainers have room for their first step together.
const TEAMS_AT_ONCE: usize = 3;

#[derive(Clone, PartialEq, Serialize)]
pub struct Mix {
    /// By seat.
    pub works: Vec<Work>,
    /// The share of the time that requests take when their job is alone.
    pub busy: f64,
    /// How many requests, or tokens, are timed.
    pub samples: usize,
    /// The percentages for `--slowdown` with which smcc is also run under MPS.
    pub slowdowns: Vec<u32>,
}

#[derive(Serialize)]
pub struct Contest {
    pub seats: Vec<Seat>,
    pub mixes: Vec<Mix>,
    pub arrangements: Vec<Arrangement>,
}

impl Mix {
    pub fn name(&self) -> String {
        let works = Vec::from_iter(self.works.iter().map(Work::to_string)).join(" + ");
        if self.busy > 1.0 {
            works + ", no rest"
        } else {
            format!("{works}, {:.0}%", 100.0 * self.busy)
        }
    }
}

impl Contest {
    /// Prints each row as it comes. A failure ends only its own arrangement.
    pub fn run(&self, machine: &Machine, findings: &mut Findings) -> Result<Results> {
        let is_needed = |way: &Arrangement| {
            self.arrangements.iter().any(|it| [*it, it.baseline()].contains(way))
        };
        let ways = Vec::from_iter(
            <Arrangement as strum::VariantArray>::VARIANTS.iter().copied().filter(is_needed),
        );
        let teams = assemble(machine, &ways, &self.seats)?;
        self.prepare(&teams)?;

        let mut results = Results::default();
        for (&way, team) in ways.iter().zip(&teams).filter(|(it, _)| it.baseline() == **it) {
            self.time_alone(way, team, &mut results)?;
        }
        Results::print_heading();
        for (way, team) in
            ways.into_iter().zip(teams).filter(|(it, _)| self.arrangements.contains(it))
        {
            let ended = self.mixes.iter().try_for_each(|mix| {
                let tuned =
                    mix.slowdowns.iter().filter(|_| way == Arrangement::Smcc).copied().map(Some);
                [None].into_iter().chain(tuned).try_for_each(|slowdown| {
                    let row = self.measure(machine, (way, &team), mix, slowdown, &results);
                    row.map(|it| results.add(it)).context(mix.name())
                })
            });
            findings.accept(way, ended);
        }
        results.print_summary(&self.mixes, &self.arrangements);
        findings.record("contest", self);
        findings.record("results", &results);
        Ok(results)
    }

    /// Has the teams compile their kernels side by side.
    fn prepare(&self, teams: &[Team]) -> Result<()> {
        let mut works = Vec::from_iter(self.mixes.iter().map(|it| it.works[it.works.len() - 1]));
        works.retain(|_| self.seats[0].framework == Framework::Pytorch);
        works.sort();
        works.dedup();
        for (work, teams) in
            works.into_iter().flat_map(|work| teams.chunks(TEAMS_AT_ONCE).map(move |it| (work, it)))
        {
            let trainers =
                Vec::from_iter(teams.iter().flat_map(|it| it.last()).map(|it| (it, work)));
            job::load(&trainers).and_then(|_| job::check(&trainers))?;
        }
        Ok(())
    }

    /// Requests are as far apart as they will be beside other jobs, since a GPU that has been idle
    /// is slower to answer. Batch jobs go first: under MPS, once a second client has run, each
    /// kernel takes about 0.4 µs more for as long as the clients keep the GPU.
    fn time_alone(&self, way: Arrangement, team: &[Job], results: &mut Results) -> Result<()> {
        for mix in &self.mixes {
            for ((job, &work), seat) in team.iter().zip(&mix.works).zip(&self.seats).rev() {
                if results.alone(way, work, mix).is_some() {
                    continue;
                }
                let jobs = std::slice::from_ref(job);
                job::load(&[(job, work)])?;
                let (period, trial) = match seat.class {
                    Class::Batch => (0.0, Trial::run(jobs, &[], BATCH_ALONE)?),
                    Class::Latency => {
                        let quick =
                            burst(job, if seat.framework == Framework::Cuda { 40 } else { 2 })?;
                        let first = results.alone(Arrangement::Slices, work, mix);
                        let period = first.map_or(quick.mean() / mix.busy, |it| it.period);
                        (period, Trial::gather(jobs, &[period], mix.samples, quick.per_request())?)
                    }
                };
                let values = job::check(&[(job, work)])?.remove(0);
                let [median, tail] = [0.5, 0.99]
                    .map(|share| shown(trial.served.first().and_then(|it| it.quantile(share)), 0));
                match trial.rates[..] {
                    [rate] => println!("- {work} alone, {way}: {:.2} ms", 1e3 / rate),
                    _ => println!("- {work} alone, {way}: median {median} µs, p99 {tail} µs"),
                }
                let busy = (seat.class == Class::Latency).then_some(mix.busy);
                results.alones.push(Alone { way, work, busy, period, trial, values });
            }
        }
        Ok(())
    }

    fn measure(
        &self,
        machine: &Machine,
        (way, team): (Arrangement, &[Job]),
        mix: &Mix,
        slowdown: Option<u32>,
        results: &Results,
    ) -> Result<Row> {
        let alones =
            Vec::from_iter(mix.works.iter().flat_map(|&it| results.alone(way.baseline(), it, mix)));
        let periods =
            Vec::from_iter(alones.iter().filter(|it| it.busy.is_some()).map(|it| it.period));
        let jobs = Vec::from_iter(team.iter().zip(mix.works.iter().copied()));
        job::load(&jobs)?;
        if way == Arrangement::Smcc && self.mixes.iter().any(|it| !it.slowdowns.is_empty()) {
            let percent = format!("{}%", slowdown.unwrap_or(5));
            process::run(&mut machine.smcc(&[
                "set",
                &way.name(Class::Latency, 0),
                "--slowdown",
                &percent,
            ]))?;
        }
        if way.is_smcc() {
            let (requests, seconds) = if slowdown.is_some() { TUNING } else { LEARNING };
            Trial::run(team, &periods, seconds.min(requests * periods[0] / SECOND))?;
        }
        let trial =
            Trial::gather(team, &periods, mix.samples, alones[0].trial.served[0].per_request())?;
        // A green context changes which kernels cuBLAS chooses, and so how they round.
        for ((values, alone), work) in job::check(&jobs)?.iter().zip(&alones).zip(&mix.works) {
            let is_same = values.iter().zip(&alone.values).all(|(value, plain)| value == plain);
            ensure!(
                is_same || way == Arrangement::Green,
                "{work} did not give a plain run's values"
            );
        }
        Ok(Row { mix: mix.clone(), way, slowdown, trial })
    }
}
