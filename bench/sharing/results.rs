//! A contest's figures. Each is over that job alone on the whole GPU, with no smcc.

use serde::Serialize;

use crate::common::shown;
use crate::contest::Mix;
use crate::job::Work;
use crate::team::Arrangement;
use crate::trial::{Served, Trial};

/// A 99th percentile needs so many samples.
const TAIL_SAMPLES: usize = 2000;

#[derive(Default, Serialize)]
pub struct Results {
    pub alones: Vec<Alone>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Alone {
    pub way: Arrangement,
    pub work: Work,
    /// For a latency job: how busy it was meant to be, and the time between its requests.
    pub busy: Option<f64>,
    pub period: f64,
    pub trial: Trial,
    /// Its tokens or losses.
    pub values: Vec<f64>,
}

#[derive(Serialize)]
pub struct Row {
    pub mix: Mix,
    pub way: Arrangement,
    /// In percent, if it is not the default.
    pub slowdown: Option<u32>,
    pub trial: Trial,
}

/// A row, and the arrangement in which its jobs were alone.
#[derive(Clone, Copy)]
pub struct Figures<'f> {
    pub row: &'f Row,
    baseline: Arrangement,
    results: &'f Results,
}

impl Results {
    pub fn alone(&self, way: Arrangement, work: Work, mix: &Mix) -> Option<&Alone> {
        let is_it = |it: &&Alone| {
            (it.way, it.work) == (way, work) && it.busy.is_none_or(|it| it == mix.busy)
        };
        self.alones.iter().find(is_it)
    }

    /// Against jobs that were alone under MPS, if the row's ran under that.
    pub fn figures(&self) -> impl Iterator<Item = Figures<'_>> {
        self.rows.iter().map(|row| Figures { row, baseline: row.way.baseline(), results: self })
    }

    pub fn find(&self, mix: &Mix, way: Arrangement, slowdown: Option<u32>) -> Option<Figures<'_>> {
        self.figures().find(|it| (&it.row.mix, it.row.way, it.row.slowdown) == (mix, way, slowdown))
    }

    pub fn print_heading() {
        println!(
            "\n| Jobs | Arrangement | Median | p99 | p10 | Whole request | µs added to the first | Samples | Throughput | Idle time used |"
        );
        println!("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    }

    /// Prints it too.
    pub fn add(&mut self, row: Row) {
        let figures = Figures { row: &row, baseline: row.way.baseline(), results: self };
        let cells = [
            row.mix.name(),
            row.name(),
            list(figures.medians(), 2),
            list(figures.tails(), 2),
            list(figures.quantiles(0.1), 2),
            list(figures.each(|it, alone| Some(it.mean() / alone.mean())), 2),
            list(figures.each(|it, alone| Some(it.first()? - alone.first()?)), 0),
            list(figures.each(|it, _| Some(it.count() as f64)), 0),
            list(figures.throughputs(), 3),
            shown(figures.idle_time_used(), 2),
        ];
        println!("| {} |", cells.join(" | "));
        self.rows.push(row);
    }

    pub fn print_summary(&self, mixes: &[Mix], ways: &[Arrangement]) {
        let names: String = ways.iter().map(|it| format!(" {it} |")).collect();
        println!(
            "\nMedian and p99; idle time used. All are over the jobs alone without MPS, if they were timed so.\n\n| Jobs |{names}\n|---|{}",
            "---|".repeat(ways.len())
        );
        for mix in mixes {
            let cell = |&way: &Arrangement| {
                let Some(it) = self.find(mix, way, None).map(Figures::over_plain) else {
                    return " - |".into();
                };
                format!(
                    " {}, {}; {} |",
                    list(it.medians(), 2),
                    list(it.tails(), 2),
                    shown(it.idle_time_used(), 2)
                )
            };
            println!("| {} |{}", mix.name(), String::from_iter(ways.iter().map(cell)));
        }
    }
}

impl Row {
    fn name(&self) -> String {
        self.slowdown.map_or(self.way.to_string(), |it| format!("{} {it}%", self.way))
    }
}

impl Figures<'_> {
    /// Against jobs that were alone without MPS, if any were, so that all rows can be compared.
    pub fn over_plain(self) -> Self {
        let plain =
            self.results.alones.iter().map(|it| it.way).find(|&it| it == Arrangement::Slices);
        Self { baseline: plain.unwrap_or(self.baseline), ..self }
    }

    /// For each latency job.
    pub fn medians(self) -> Vec<Option<f64>> {
        self.quantiles(0.5)
    }

    fn quantiles(self, share: f64) -> Vec<Option<f64>> {
        self.each(|it, alone| Some(it.quantile(share)? / alone.quantile(share)?))
    }

    /// For each latency job, its 99th percentile over its own alone.
    pub fn tails(self) -> Vec<Option<f64>> {
        let tail = |it: &Served| it.quantile(0.99).filter(|_| it.count() >= TAIL_SAMPLES);
        self.each(|it, alone| Some(tail(it)? / tail(alone)?))
    }

    /// For each batch job.
    pub fn throughputs(self) -> Vec<Option<f64>> {
        let alones = self.alones().skip(self.row.trial.served.len());
        self.row
            .trial
            .rates
            .iter()
            .zip(alones)
            .map(|(rate, alone)| Some(rate / alone?.trial.rates[0]))
            .collect()
    }

    /// The batch jobs' throughput, over the share of the time that the latency jobs leave when
    /// alone.
    pub fn idle_time_used(self) -> Option<f64> {
        let alones = self.alones().take(self.row.trial.served.len());
        let busy: Option<f64> =
            alones.map(|it| Some(it?.trial.served[0].mean() / it?.period)).sum();
        let idle = Some(1.0 - busy?).filter(|&it| it > 0.0)?;
        Some(self.throughputs().into_iter().sum::<Option<f64>>()? / idle)
    }

    fn each(self, figure: impl Fn(&Served, &Served) -> Option<f64>) -> Vec<Option<f64>> {
        let jobs = self.row.trial.served.iter().zip(self.alones());
        jobs.map(|(served, alone)| figure(served, &alone?.trial.served[0])).collect()
    }

    fn alones(&self) -> impl Iterator<Item = Option<&Alone>> {
        self.row
            .mix
            .works
            .iter()
            .map(|&work| self.results.alone(self.baseline, work, &self.row.mix))
    }
}

/// A figure for each job of a class.
fn list(figures: Vec<Option<f64>>, digits: usize) -> String {
    Vec::from_iter(figures.into_iter().map(|it| shown(it, digits))).join(" / ")
}
