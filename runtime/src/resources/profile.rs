//! What has been measured of one kind of work: a shape of launch, a graph, or a size of copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smcc_abi::ledger::Route;

use super::helpers::Reading;
use crate::cuda::{Geometry, Stopwatch};
use crate::error::Logged;
use crate::policy::trials::{self, Trials};
use crate::policy::{Figure, Measured};

const SAMPLES: usize = 3;
/// Work is timed again after this long.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// After so many plans, the readings that neighbours have spoilt are tried again.
const RETRY_EVERY: u32 = 4096;
/// Bandwidth cannot be measured while a latency tenant works, which may be always.
const MOST_READINGS: u32 = 12;

/// Launches of one kernel that are alike enough to share a profile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    threads: u32,
    blocks_log2: u32,
    shared_log2: u32,
}

#[derive(Default)]
pub struct Profile {
    state: Mutex<State>,
    /// The bits of how many microseconds a twin's step takes, or 0. The watchdog reads it, so it is
    /// outside the lock.
    step: AtomicU32,
}

/// A profile, for work that takes 1 / `scale` of the time of the smallest of its kind.
#[derive(Clone)]
pub struct Scaled {
    pub profile: Arc<Profile>,
    pub scale: f32,
}

#[derive(Default)]
struct State {
    /// The SMs at home, for which the times hold.
    sms: u32,
    times: Samples,
    last_timed: Option<Instant>,
    share: Samples,
    pending: Option<Pending>,
    launches: u32,
    readings: u32,
    trials: Trials,
    timed_trials: Vec<(Route, Stopwatch, f32)>,
    /// The fence's SMs, and the most blocks, of the launches that have been watched for a hang.
    watched: (u32, u64),
}

enum Pending {
    Time(Stopwatch, f32),
    Share(Arc<Reading>),
}

/// The latest.
#[derive(Default)]
struct Samples(Vec<f32>);

impl Shape {
    /// With what scales the launch's time to that of the smallest grid of the shape.
    pub fn of(geometry: Geometry) -> (Self, f32) {
        let (blocks, shared_log2) =
            (geometry.blocks().max(1), geometry.shared_bytes.max(1).ilog2());
        let shape = Self { threads: geometry.threads(), blocks_log2: blocks.ilog2(), shared_log2 };
        (shape, (1_u64 << shape.blocks_log2) as f32 / blocks as f32)
    }
}

impl Scaled {
    /// What is known for the next launch, on so many SMs at home.
    pub fn next(&self, sms: u32) -> Measured {
        let state = &mut *self.profile.state.lock();
        state.collect();
        if std::mem::replace(&mut state.sms, sms) != sms {
            state.pending.take_if(|it| matches!(it, Pending::Time(..)));
            state.times = Samples::default();
        }
        state.launches = state.launches.wrapping_add(1);
        if state.launches.is_multiple_of(RETRY_EVERY) {
            state.readings = 0;
        }
        let mut share = state.share.figure(1.0);
        share.is_settled |= state.readings >= MOST_READINGS;
        Measured {
            time: state.times.figure(self.scale),
            step: self.profile.step_microseconds(),
            share,
            is_sampling: state.pending.is_some(),
            is_due: state.last_timed.is_some_and(|it| it.elapsed() > CHECK_EVERY),
            trials: state.trials,
        }
    }

    /// At home, the work would have taken `ratio` of what `stopwatch` will show.
    pub fn add_time(&self, stopwatch: Stopwatch, ratio: f32) {
        let state = &mut *self.profile.state.lock();
        state.pending = Some(Pending::Time(stopwatch, ratio * self.scale));
        state.last_timed = Some(Instant::now());
    }

    /// With no reading, the attempt still counts.
    pub fn add_reading(&self, reading: Option<Arc<Reading>>) {
        let state = &mut *self.profile.state.lock();
        (state.pending, state.readings) = (reading.map(Pending::Share), state.readings + 1);
    }

    pub fn add_trial(&self, route: Route, stopwatch: Option<Stopwatch>) {
        let state = &mut *self.profile.state.lock();
        state.trials.started += 1;
        state.timed_trials.extend(stopwatch.map(|it| (route, it, self.scale)));
    }
}

impl Profile {
    /// The route that won the trials, once they are over.
    pub fn winner(&self) -> Option<Route> {
        let state = &mut *self.state.lock();
        state.collect();
        state.trials.winner
    }

    /// Whether a sample is on its way, without which the work's traffic cannot be told.
    pub fn is_learning(&self) -> bool {
        let state = &mut *self.state.lock();
        state.collect();
        state.pending.is_some() && state.share.0.is_empty() && state.launches <= MOST_READINGS
    }

    /// Notes a launch that may hang. Returns whether it is larger than any before in such a fence.
    pub fn is_first_of(&self, fence_sms: u32, blocks: u64) -> bool {
        let watched = &mut self.state.lock().watched;
        let is_first = watched.0 != fence_sms || watched.1 < blocks;
        if is_first {
            *watched = (fence_sms, blocks);
        }
        is_first
    }

    pub fn step_microseconds(&self) -> Option<f32> {
        Some(f32::from_bits(self.step.load(Relaxed))).filter(|&it| it > 0.0)
    }

    /// A long step counts at once, and is forgotten slowly.
    pub fn note_step(&self, microseconds: f32) {
        let last = self.step_microseconds().unwrap_or(microseconds);
        let weight = if microseconds > last { 0.25 } else { 0.125 };
        self.step.store((last + weight * (microseconds - last)).to_bits(), Relaxed);
    }
}

impl State {
    /// Takes in the samples that have come.
    fn collect(&mut self) {
        let has_ended = |pending: &mut Pending| match pending {
            Pending::Time(stopwatch, _) => stopwatch.has_ended(),
            Pending::Share(reading) => reading.has_ended(),
        };
        let time = |stopwatch: &Stopwatch, scale| Some(stopwatch.microseconds().logged()? * scale);
        match self.pending.take_if(has_ended) {
            Some(Pending::Time(it, scale)) => self.times.add(time(&it, scale)),
            Some(Pending::Share(reading)) => self.share.add(reading.share()),
            None => {}
        }
        if self.trials.started >= trials::COUNT
            && !self.timed_trials.is_empty()
            && self.timed_trials.iter().rev().all(|(_, it, _)| it.has_ended())
        {
            let timed = self.timed_trials.drain(..);
            let times = timed.filter_map(|(route, it, scale)| Some((route, time(&it, scale)?)));
            self.trials.winner = trials::winner(&Vec::from_iter(times)).or(self.trials.winner);
        }
    }
}

impl Samples {
    fn add(&mut self, sample: Option<f32>) {
        self.0.extend(sample);
        self.0.drain(..self.0.len().saturating_sub(SAMPLES));
    }

    /// The median, or of two the greater.
    fn figure(&self, scale: f32) -> Figure {
        let value = match self.0[..] {
            [a, b, c] => Some(a.max(b).min(a.min(b).max(c))),
            _ => self.0.iter().copied().reduce(f32::max),
        };
        Figure { value: value.map(|it| it / scale), is_settled: self.0.len() == SAMPLES }
    }
}
