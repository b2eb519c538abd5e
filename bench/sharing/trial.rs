//! One measurement: latency jobs serve requests on a schedule while batch jobs run without a break.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::common::{median, quantile};
use crate::job::{Job, SECOND, now};

/// Time for a command to reach its job, and for batch jobs to get going.
const LEAD: f64 = 0.03 * SECOND;
/// Time after the last arrival in which a job that has fallen behind may go on.
const SLACK: f64 = 0.02 * SECOND;
const WARM_UP_REQUESTS: f64 = 40.0;
const WARM_UP: Range<f64> = 0.15 * SECOND..0.5 * SECOND;
/// An arrival is moved by up to this share of the period.
const JITTER: f64 = 0.5;

#[derive(Clone, Serialize)]
pub struct Request {
    /// Before its first launch.
    begin: f64,
    /// Those of its tokens, or else its own.
    ends: Vec<f64>,
}

impl Request {
    fn time(&self) -> f64 {
        self.ends[self.ends.len() - 1] - self.begin
    }

    fn samples(&self) -> impl Iterator<Item = f64> {
        let begins = [&self.begin].into_iter().chain(&self.ends);
        begins.zip(&self.ends).map(|(begin, end)| end - begin)
    }
}

#[derive(Serialize)]
pub struct Served(Vec<Request>);

impl Served {
    /// Of requests, or of their tokens.
    pub fn count(&self) -> usize {
        self.0.iter().map(|it| it.ends.len()).sum()
    }

    pub fn per_request(&self) -> usize {
        self.count() / self.0.len()
    }

    pub fn quantile(&self, share: f64) -> Option<f64> {
        quantile(self.0.iter().flat_map(Request::samples), share)
    }

    /// The median time of a request's first token.
    pub fn first(&self) -> Option<f64> {
        median(self.0.iter().flat_map(|it| it.samples().next()))
    }

    /// The mean time of a whole request.
    pub fn mean(&self) -> f64 {
        self.0.iter().map(Request::time).sum::<f64>() / self.0.len() as f64
    }
}

/// The requests that a latency job has been told to serve.
pub struct Schedule<'j> {
    job: &'j Job,
    deadline: f64,
}

impl<'j> Schedule<'j> {
    /// The same `seed` gives the same jitter.
    pub fn arrivals(during: Range<f64>, period: f64, seed: usize) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let all = (0..).map(|it| during.start + (f64::from(it) + JITTER * random.f64()) * period);
        all.take_while(|it| *it < during.end).collect()
    }

    pub fn send(job: &'j Job, arrivals: Vec<f64>, deadline: f64) -> Self {
        let words: String = arrivals.iter().map(|it| format!(" {it:.1}")).collect();
        job.send(format!("serve {deadline:.1}{words}"));
        Self { job, deadline }
    }

    /// Waits for the job, and leaves out what it began before `start`.
    pub fn served(self, start: f64) -> Result<Served> {
        #[derive(Deserialize)]
        struct Times {
            begins: Vec<f64>,
            ends: Vec<f64>,
            parts: Option<Vec<Vec<f64>>>,
        }
        let Times { begins, ends, parts } = self.job.reply(self.deadline)?;
        let ends = parts.unwrap_or_else(|| ends.into_iter().map(|it| vec![it]).collect());
        let requests = begins.into_iter().zip(ends).map(|(begin, ends)| Request { begin, ends });
        let requests = Vec::from_iter(requests.filter(|it| it.begin >= start));
        ensure!(!requests.is_empty(), "no request was served after the warm-up");
        Ok(Served(requests))
    }
}

/// When a batch job began, and then when each of its launches ended.
#[derive(Deserialize)]
struct Progress {
    marks: Vec<f64>,
}

impl Progress {
    /// Launches done by `time`, with a share of the one under way.
    fn at(&self, time: f64) -> Option<f64> {
        let done = self.marks.partition_point(|it| *it <= time).checked_sub(1)?;
        let (last, next) = (self.marks[done], self.marks.get(done + 1)?);
        Some(done as f64 + (time - last) / (next - last))
    }

    fn rate(&self, window: &Range<f64>) -> Option<f64> {
        Some((self.at(window.end)? - self.at(window.start)?) * SECOND / (window.end - window.start))
    }
}

#[derive(Serialize)]
pub struct Trial {
    seconds: f64,
    /// By latency job.
    pub served: Vec<Served>,
    /// By batch job: launches or steps a second.
    pub rates: Vec<f64>,
}

impl Trial {
    /// The first of `jobs` serve requests at `periods`, and the others are batch jobs.
    pub fn run(jobs: &[Job], periods: &[f64], seconds: f64) -> Result<Self> {
        let (latency, batch) = jobs.split_at(periods.len());
        let (longest, begin) = (periods.iter().copied().fold(0.0, f64::max), now() + LEAD);
        let warm_up = (WARM_UP_REQUESTS * longest).clamp(WARM_UP.start, WARM_UP.end);
        // Whole periods, or a few long requests would have more or less than their share of the
        // time.
        let whole = |time: f64| {
            if longest > 0.0 { (time / longest).round().max(1.0) * longest } else { time }
        };
        let start = begin + whole(warm_up);
        let window = start..start + whole(seconds * SECOND);
        let deadline = window.end + SLACK;

        batch.iter().for_each(|job| job.send(format!("repeat {deadline:.1}")));
        let send = |(seed, (job, &period))| {
            Schedule::send(job, Schedule::arrivals(begin..window.end, period, seed), deadline)
        };
        let schedules: Vec<_> = latency.iter().zip(periods).enumerate().map(send).collect();

        let served = schedules.into_iter().map(|it| it.served(start)).collect::<Result<_>>()?;
        let rate = |job: &Job| {
            let rate = job.reply::<Progress>(deadline)?.rate(&window);
            rate.context("a batch job did not run throughout the window")
        };
        let rates = batch.iter().map(rate).collect::<Result<_>>()?;
        Ok(Self { seconds: (window.end - window.start) / SECOND, served, rates })
    }

    /// Goes on until each latency job has served so many `samples`, of which a request has
    /// `per_request`. That takes longer for a job that falls behind.
    pub fn gather(
        jobs: &[Job],
        periods: &[f64],
        samples: usize,
        per_request: usize,
    ) -> Result<Self> {
        let longest = periods.iter().copied().fold(0.0, f64::max);
        let mut all =
            Self::run(jobs, periods, samples.div_ceil(per_request) as f64 * longest / SECOND)?;
        while let Some(least) =
            all.served.iter().map(Served::count).min().filter(|&it| it < samples)
        {
            let more = Self::run(
                jobs,
                periods,
                all.seconds * (1.02 * samples as f64 / least as f64 - 1.0),
            )?;
            all.seconds += more.seconds;
            for (rate, new) in all.rates.iter_mut().zip(more.rates) {
                *rate += (new - *rate) * more.seconds / all.seconds;
            }
            all.served.iter_mut().zip(more.served).for_each(|(old, new)| old.0.extend(new.0));
        }
        Ok(all)
    }
}

/// Serves so many requests one straight after another, and leaves out the first half.
pub fn burst(job: &Job, requests: usize) -> Result<Served> {
    let begin = now();
    let Served(mut all) =
        Schedule::send(job, vec![begin; requests], begin + 10.0 * SECOND).served(begin)?;
    Ok(Served(all.split_off(all.len() / 2)))
}
