//! Finds by trial how many of their SMs batch tenants can keep while a latency tenant works.
//!
//! A trial compares pairs of bursts, one with the others held and the next with them at work, by
//! their time for each launch. Each pair votes, so neither an odd request nor a change of load
//! decides much.

/// The quarters of their SMs that they keep at each level. With fewer, they would gain less than
/// they lose by being paced and by the longer request.
const QUARTERS: [u64; 3] = [0, 3, 4];
/// The leads at which a level passes and fails.
const PASSES: i32 = 3;
const FAILS: i32 = -2;
/// The bursts after which a level that has passed is tried again.
const TRUSTED_FOR: u32 = 64;
/// Those before the one above it is, after that has failed. It doubles with each failure, up to the
/// second figure. So bursts that are slowed too much stay well under one in a hundred.
const BARRED_FOR: (u32, u32) = (256, 4096);
/// Less than this cannot be told from noise.
const LEAST_ALLOWED: f32 = 0.01;

#[derive(Default)]
pub struct Tuner {
    level: usize,
    /// The share of a burst's time that this level adds.
    added: f32,
    trusted_for: u32,
    barred_for: u32,
    last_bar: u32,
    trial: Option<Trial>,
}

#[derive(Default)]
struct Trial {
    level: usize,
    lead: i32,
    /// The first of a pair.
    alone: Option<f32>,
    added: f32,
}

impl Tuner {
    /// What the others keep in the next burst in which they are not held.
    pub fn quarters(&self) -> u64 {
        QUARTERS[self.trial.as_ref().map_or(self.level, |it| it.level)]
    }

    /// Whether that is the next burst.
    pub fn shares(&self) -> bool {
        self.trial.as_ref().map_or(self.level > 0, |it| it.alone.is_some())
    }

    /// Takes a burst's `time` for each launch, when the others may add the share `allowed` to that.
    /// Returns the share of the burst that they have added.
    pub fn add(&mut self, has_held: bool, time: f32, allowed: f32) -> f32 {
        self.trusted_for = self.trusted_for.saturating_sub(1);
        self.barred_for = self.barred_for.saturating_sub(1);
        let mut added = if has_held { 0.0 } else { self.added };
        if let Some(trial) = &mut self.trial {
            if has_held {
                trial.alone = Some(time);
            } else if let Some(alone) = trial.alone.take() {
                added = (1.0 - alone / time).max(0.0);
                trial.added = if trial.added == 0.0 { added } else { trial.added.midpoint(added) };
                trial.lead += if time <= alone * (1.0 + allowed) { 1 } else { -1 };
            }
        }
        if let Some(trial) = self.trial.take_if(|it| [PASSES, FAILS].contains(&it.lead)) {
            self.conclude(&trial);
        }
        if self.trial.is_none() {
            self.trial = self.next_level(allowed).map(|level| Trial { level, ..Trial::default() });
        }
        added
    }

    fn conclude(&mut self, trial: &Trial) {
        log::debug!("leaving {} quarters adds {:.3}", QUARTERS[trial.level], trial.added);
        if trial.lead == PASSES {
            (self.level, self.added, self.trusted_for) = (trial.level, trial.added, TRUSTED_FOR);
        } else {
            self.level = self.level.min(trial.level - 1);
            self.last_bar = (2 * self.last_bar).clamp(BARRED_FOR.0, BARRED_FOR.1);
            self.barred_for = self.last_bar;
        }
    }

    fn next_level(&self, allowed: f32) -> Option<usize> {
        let may_rise = self.barred_for == 0 && allowed >= LEAST_ALLOWED;
        match self.level {
            1.. if self.trusted_for == 0 => Some(self.level),
            level => Some(level + 1).filter(|&it| may_rise && it < QUARTERS.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// By the quarters that a trainer keeps beside a decoder.
    const SLOWDOWNS: [f32; 5] = [0.0, f32::NAN, f32::NAN, 0.14, 0.2];

    /// The slowdown of each of so many bursts, whose own times vary by up to `noise`.
    fn run(tuner: &mut Tuner, bursts: usize, allowed: f32, noise: f32, rng: &mut Rng) -> Vec<f32> {
        let burst = |_| {
            let has_held = !tuner.shares();
            let slowdown = if has_held { 0.0 } else { SLOWDOWNS[tuner.quarters() as usize] };
            tuner.add(has_held, (1.0 + slowdown) * (1.0 + noise * rng.f32()), allowed);
            slowdown
        };
        (0..bursts).map(burst).collect()
    }

    fn share_of(slowdowns: &[f32], is_it: impl Fn(f32) -> bool) -> f32 {
        slowdowns.iter().filter(|&&it| is_it(it)).count() as f32 / slowdowns.len() as f32
    }

    #[test]
    fn it_settles_on_the_most_that_is_allowed() {
        for (allowed, best) in [(0.05, 0.0), (0.1, 0.0), (0.17, 0.14), (0.25, 0.2)] {
            let slowdowns = run(&mut Tuner::default(), 2000, allowed, 0.01, &mut Rng::with_seed(1));
            assert!(share_of(&slowdowns, |it| it == best) > 0.93, "{allowed}");
            assert!(share_of(&slowdowns, |it| it > allowed) < 0.005, "{allowed}");
        }
    }

    #[test]
    fn it_comes_down_when_less_is_allowed() {
        let (tuner, rng) = (&mut Tuner::default(), &mut Rng::with_seed(1));
        run(tuner, 100, 0.25, 0.01, rng);
        let slowdowns = run(tuner, 200, 0.05, 0.01, rng);
        assert_eq!(share_of(&slowdowns[80..], |it| it > 0.0), 0.0);
    }

    #[test]
    fn requests_of_any_length_are_slowed_by_less_than_is_allowed_on_average() {
        for seed in 0..20 {
            let slowdowns = run(&mut Tuner::default(), 5000, 0.05, 2.0, &mut Rng::with_seed(seed));
            assert!(slowdowns.iter().sum::<f32>() / 5000.0 < 0.05, "seed {seed}");
        }
    }
}
