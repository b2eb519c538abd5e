//! What a tenant tells the others while it has work, as a pure function of its launches.
//!
//! The thread that launches makes the reservation, so that the others are leaving before the kernel
//! arrives. The scheduler renews it, and withdraws it once the work has ended.

use std::time::Duration;

use smcc_abi::control::{CLAIM, HOLD};

use super::tuner::Tuner;

/// Work has gaps that are not idleness, as between a decoder's tokens. To let others in costs a
/// latency tenant their overrun, so it sits out a gap of a few overruns: but at most a quarter of
/// its burst of work, and within these.
const OVERRUNS_TO_LINGER: u32 = 4;
const LINGER: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(2));
/// It does so only for this many bursts after it has had such a gap.
const GAP_MEMORY: u32 = 8;
/// A shorter burst is over before batch tenants' work has moved to fewer SMs.
const SHORTEST_SHARED_BURST: Duration = Duration::from_millis(5);
/// Work that never rests is cut into bursts of this length.
const LONGEST_BURST: Duration = Duration::from_millis(250);

/// Times are those of a clock that the caller reads.
#[derive(Default)]
pub struct State {
    burst: Option<Burst>,
    /// The length of a typical one.
    pub typical: Duration,
    pub tuner: Tuner,
    /// When its streams were last found idle, if no work has come since.
    idle_since: Option<Duration>,
    lingers_for: u32,
}

struct Burst {
    since: Duration,
    /// The count of launches at its start.
    launches: u64,
    /// Whether others are held throughout, and whether any of them was at work when it began.
    holds: bool,
    is_contended: bool,
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub units: u32,
    /// For a latency tenant to which others give way.
    pub priority: Option<Priority>,
}

#[derive(Clone, Copy)]
pub struct Priority {
    pub slowdown: f32,
    /// The longest of theirs.
    pub overrun: Duration,
    pub is_contended: bool,
    /// Whether they would gain by keeping SMs while this tenant works, and could move to those now.
    pub would_gain: bool,
    pub is_paced: bool,
}

/// The count of the tenant's launches so far.
pub enum Event {
    Launch { launches: u64 },
    Poll { launches: u64, is_busy: bool },
}

/// Returns what others have added to the tenant's time by this event.
pub fn step(state: &mut State, now: Duration, terms: Terms, event: Event) -> Duration {
    let linger = state.linger(now, terms);
    if !matches!(event, Event::Poll { is_busy: false, .. })
        && state.idle_since.take().is_some_and(|it| now - it <= linger)
    {
        state.lingers_for = GAP_MEMORY;
    }
    match (event, &state.burst) {
        (Event::Launch { launches }, None) => {
            state.begin(now, terms, launches);
            let waits_for = terms.priority.filter(|it| it.is_contended).map(|it| it.overrun);
            waits_for.unwrap_or_default().min(state.typical)
        }
        (Event::Poll { launches, is_busy: true }, Some(burst))
            if now - burst.since > LONGEST_BURST =>
        {
            let delay = state.end(now, terms, launches);
            state.begin(now, terms, launches);
            delay
        }
        (Event::Poll { launches, is_busy: false }, Some(_)) => {
            let end = *state.idle_since.get_or_insert(now);
            if state.lingers_for == 0 || now - end >= linger {
                state.end(end, terms, launches)
            } else {
                Duration::ZERO
            }
        }
        _ => Duration::ZERO,
    }
}

impl State {
    /// The bits of `taken` that it reserves.
    pub fn bits(&self, terms: Terms) -> u32 {
        match &self.burst {
            None => 0,
            Some(_) if terms.priority.is_none() => terms.units,
            Some(burst) => terms.units | CLAIM | if burst.holds { HOLD } else { 0 },
        }
    }

    /// The longest gap in its work that is not idleness.
    pub fn linger(&self, now: Duration, terms: Terms) -> Duration {
        let so_far = self.burst.as_ref().map_or(Duration::ZERO, |it| now - it.since);
        let overrun = terms.priority.map_or(Duration::ZERO, |it| it.overrun);
        (OVERRUNS_TO_LINGER * overrun).min(self.typical.max(so_far) / 4).clamp(LINGER.0, LINGER.1)
    }

    /// The quarters of their SMs that it means to leave to batch tenants.
    pub fn quarters_left(&self, terms: Terms) -> u64 {
        if self.is_worth_sharing(terms) { self.tuner.quarters() } else { 0 }
    }

    fn is_worth_sharing(&self, terms: Terms) -> bool {
        self.typical >= SHORTEST_SHARED_BURST && terms.priority.is_some_and(|it| it.would_gain)
    }

    fn begin(&mut self, now: Duration, terms: Terms, launches: u64) {
        let may_share =
            self.quarters_left(terms) > 0 && terms.priority.is_some_and(|it| it.is_paced);
        let is_contended = terms.priority.is_some_and(|it| it.is_contended);
        let holds = !(may_share && self.tuner.shares());
        self.burst = Some(Burst { since: now, launches, holds, is_contended });
    }

    fn end(&mut self, end: Duration, terms: Terms, launches: u64) -> Duration {
        let Some(burst) = self.burst.take() else { return Duration::ZERO };
        self.lingers_for = self.lingers_for.saturating_sub(1);
        let (time, launches) = (end - burst.since, launches - burst.launches);
        self.typical = if self.typical.is_zero() { time } else { (7 * self.typical + time) / 8 };
        let is_telling = self.is_worth_sharing(terms) && burst.is_contended && launches > 0;
        match terms.priority.filter(|_| is_telling) {
            Some(Priority { slowdown, overrun, .. }) => {
                let allowed = slowdown - overrun.div_duration_f32(self.typical);
                let share =
                    self.tuner.add(burst.holds, time.as_secs_f32() / launches as f32, allowed);
                time.mul_f32(share)
            }
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(overrun: u64) -> Terms {
        let overrun = Duration::from_micros(overrun);
        let priority = Priority {
            slowdown: 0.05,
            overrun,
            is_contended: true,
            would_gain: false,
            is_paced: false,
        };
        Terms { units: 1, priority: Some(priority) }
    }

    /// Polls each 10 µs, and gives the microseconds for which each reservation lasts.
    fn reservations(terms: Terms, length: u64, is_busy: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut state, mut lengths) = (State::default(), Vec::new());
        for time in (0..length).step_by(10) {
            let (now, is_busy, launches) = (Duration::from_micros(time), is_busy(time), time);
            if is_busy && state.bits(terms) == 0 {
                step(&mut state, now, terms, Event::Launch { launches });
                assert_eq!(state.bits(terms), HOLD | CLAIM | 1);
                lengths.push(0);
            }
            step(&mut state, now, terms, Event::Poll { launches, is_busy });
            lengths
                .last_mut()
                .into_iter()
                .for_each(|it| *it += 10 * u64::from(state.bits(terms) != 0));
        }
        lengths
    }

    #[test]
    fn the_gaps_between_tokens_are_not_idleness() {
        // Requests of 32 tokens, each of 2 ms and a gap of 0.4.
        let is_busy = |time| time % 200_000 < 32 * 2400 && time % 200_000 % 2400 < 2000;
        let lengths = reservations(terms(200), 600_000, is_busy);
        assert_eq!(lengths, [2000, 31 * 2400 + 400, 32 * 2400 + 400, 32 * 2400 + 400]);
    }

    #[test]
    fn others_that_leave_at_once_get_every_gap() {
        let lengths = reservations(terms(10), 5000, |time| time % 500 < 300);
        assert_eq!(lengths, [300; 10]);
    }

    #[test]
    fn others_that_are_slow_to_leave_still_get_the_time_between_short_requests() {
        let lengths = reservations(terms(5000), 20_000, |time| time % 2000 < 300);
        assert!(lengths.len() == 10 && lengths.iter().all(|&it| it == 300), "{lengths:?}");
    }

    #[test]
    fn work_that_never_rests_stays_reserved() {
        assert_eq!(reservations(terms(10), 600_000, |_| true), [600_000]);
    }
}
