//! The words that tenants map, and that their GPUs read across the bus.
//!
//! Nothing here takes a lock, and whatever holds others back is leased. So a process can be stopped
//! or killed at any instruction.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};
use smcc_abi::control::{CLAIM, HOLD};

use crate::{MAX_GPUS, MAX_TENANTS};

/// A reservation that is not renewed for this long lapses.
const LEASE_MILLISECONDS: u32 = 50;
/// No tenant starves. For the time that they are held, the others are owed the latency tenants'
/// slowdown of it. That is paid by the time between holds, or else by lifting a hold: first after
/// this long, and then once in each period.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const LIFT_PERIOD: Duration = Duration::from_millis(200);
/// Waiting work needs this long to see that a hold has been lifted, and to start.
const SHORTEST_LIFT: Duration = Duration::from_millis(1);

/// All zeros is a valid state.
#[repr(C)]
pub struct Signals {
    /// Counts edits of the tenant table. It moves just before the generations do.
    pub edits: AtomicU32,
    /// A futex, which counts the calls of [`Self::wake_all`].
    wakeups: AtomicU32,
    /// Each tenant's, by slot.
    pub generations: [AtomicU32; MAX_TENANTS],
    pub gpus: [GpuSignals; MAX_GPUS],
    /// Each tenant's [`crate::Tenant::probe_generation`], by slot.
    pub probe_generations: [AtomicU32; MAX_TENANTS],
    /// Each tenant's cap on memory, or 0, by slot.
    pub memory_caps: [AtomicU64; MAX_TENANTS],
}

#[repr(C, align(128))]
pub struct GpuSignals {
    /// The union of the reservations.
    pub taken: AtomicU32,
    /// The least slowdown of the latency tenants, in millionths, and the nanoseconds for which work
    /// goes on after a lift has ended.
    slowdown: AtomicU32,
    overrun: AtomicU64,
    /// The nanoseconds for which [`HOLD`] has been set, and those that are owed for that, as of
    /// `updated`.
    pub held: AtomicU64,
    debt: AtomicU64,
    updated: AtomicU64,
    lifted_until: AtomicU64,
    /// One for each process at work: when it lapses (32 bits), and its bits.
    reservations: [AtomicU64; MAX_TENANTS],
    /// By slot.
    pub activity: [Activity; MAX_TENANTS],
}

/// What a tenant is doing on a GPU. Times are in nanoseconds, and totals are over its processes.
#[repr(C)]
pub struct Activity {
    /// The total with work in flight.
    pub busy: AtomicU64,
    /// Of that, the total with work on borrowed SMs, and the total spent giving way.
    pub borrowing: AtomicU64,
    pub giving_way: AtomicU64,
    /// Of that, for a latency tenant, what its neighbours are estimated to have added.
    pub delayed: AtomicU64,

    /// For a latency tenant, how long a burst of work typically lasts.
    pub burst: AtomicU64,
    /// For a latency tenant, the quarters of their own SMs that it means to leave to batch tenants.
    pub quarters_left: AtomicU64,

    /// For another tenant, how long its work goes on for on average once it is to give way.
    pub overrun: AtomicU64,
    /// Not 0 while so little of a batch tenant's work is queued that it can soon be on fewer SMs.
    pub is_paced: AtomicU64,
}

/// One process's claim on a GPU, for the work that it has in flight.
#[derive(Default)]
pub struct Reservation {
    place: usize,
    word: u64,
}

/// A time that every process reads alike.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Signals {
    /// To be read before looking for anything to do, and then given to [`Self::wait`].
    pub fn wakeups(&self) -> u32 {
        self.wakeups.load(SeqCst)
    }

    pub fn wake_all(&self) {
        self.wakeups.fetch_add(1, SeqCst);
        _ = futex::wake(&self.wakeups, futex::Flags::empty(), i32::MAX as u32);
    }

    pub fn wait(&self, wakeups: u32, limit: Duration) {
        _ = futex::wait(
            &self.wakeups,
            futex::Flags::empty(),
            wakeups,
            limit.try_into().ok().as_ref(),
        );
    }
}

impl GpuSignals {
    /// For a latency tenant that is about to hold the others.
    pub fn set_floor(&self, slowdown: f32, overrun: Duration) {
        self.slowdown.store((slowdown * 1e6) as u32, Relaxed);
        self.overrun.store(overrun.as_nanos() as u64, Relaxed);
    }

    /// Brings `taken` in line with the reservations. Returns whether that has freed anything.
    pub fn update_taken(&self, now: Duration) -> bool {
        let before = self.taken.load(SeqCst);
        let lifted = if self.is_lifted(before & HOLD != 0, now) { HOLD | CLAIM } else { 0 };
        // Another process may change its reservation between the look and the store, so look again.
        loop {
            let reserved =
                self.reservations.iter().fold(0, |all, it| all | bits(it.load(SeqCst), now));
            let taken = reserved & !lifted;
            if self.taken.load(SeqCst) == taken {
                return before & !taken != 0;
            }
            self.taken.store(taken, SeqCst);
        }
    }

    fn is_lifted(&self, is_held: bool, now: Duration) -> bool {
        let [now, longest, period, shortest] =
            [now, LONGEST_HOLD, LIFT_PERIOD, SHORTEST_LIFT].map(|it| it.as_nanos() as u64);
        // If nobody has looked for longer than a lease, then the hold lapsed meanwhile.
        let passed = now.saturating_sub(self.updated.fetch_max(now, SeqCst));
        let held = if is_held { passed.min(u64::from(LEASE_MILLISECONDS) * 1_000_000) } else { 0 };
        let owed_for = |time: u64| time * u64::from(self.slowdown.load(Relaxed)) / 1_000_000;
        self.held.fetch_add(held, Relaxed);
        let mut debt = (self.debt.load(SeqCst) + owed_for(held)).saturating_sub(passed - held);
        if is_held && debt >= owed_for(longest).max(1) {
            self.lifted_until.store(now + owed_for(period).max(shortest), SeqCst);
            debt = debt.saturating_sub(self.overrun.load(Relaxed));
        }
        self.debt.store(debt, SeqCst);
        now < self.lifted_until.load(SeqCst)
    }
}

impl Activity {
    /// For a tenant that takes the slot.
    pub(crate) fn clear(&self) {
        let Self { busy, borrowing, giving_way, delayed, burst, quarters_left, overrun, is_paced } =
            self;
        for word in [busy, borrowing, giving_way, delayed, burst, quarters_left, overrun, is_paced]
        {
            word.store(0, Relaxed);
        }
    }

    /// What neighbours have added to a latency tenant's time so far, as a share of the rest.
    pub fn slowdown(&self) -> f64 {
        let [busy, delayed] = [&self.busy, &self.delayed].map(|it| it.load(Relaxed));
        if busy > delayed { delayed as f64 / (busy - delayed) as f64 } else { 0.0 }
    }
}

impl Reservation {
    /// Makes, renews or, with no bits, withdraws the reservation. It counts from the next
    /// [`GpuSignals::update_taken`].
    pub fn set(&mut self, gpu: &GpuSignals, wanted: u32, now: Duration) {
        let lapses = (now.as_millis() as u32).wrapping_add(LEASE_MILLISECONDS);
        let word = if wanted == 0 { 0 } else { u64::from(lapses) << 32 | u64::from(wanted) };
        let replace = |place: &AtomicU64, old| place.compare_exchange(old, word, SeqCst, SeqCst);
        let is_kept = self.word != 0 && replace(&gpu.reservations[self.place], self.word).is_ok();
        if !is_kept && word != 0 {
            let take = |place: &AtomicU64| {
                let old = place.load(SeqCst);
                bits(old, now) == 0 && replace(place, old).is_ok()
            };
            self.place = gpu.reservations.iter().position(take).unwrap_or_default();
        }
        self.word = word;
    }
}

/// What a reservation asks for, unless it has lapsed. It may have been made just after `now`.
fn bits(reservation: u64, now: Duration) -> u32 {
    let left = ((reservation >> 32) as u32).wrapping_sub(now.as_millis() as u32);
    if left <= 2 * LEASE_MILLISECONDS { reservation as u32 } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu() -> GpuSignals {
        // SAFETY: it is made of atomic integers.
        unsafe { std::mem::zeroed() }
    }

    fn taken(gpu: &GpuSignals, microseconds: u64) -> u32 {
        gpu.update_taken(Duration::from_micros(microseconds));
        gpu.taken.load(SeqCst)
    }

    #[test]
    fn reservations_add_up_and_lapse() {
        let (gpu, mut first, mut second) = (gpu(), Reservation::default(), Reservation::default());
        first.set(&gpu, 0b011, Duration::ZERO);
        second.set(&gpu, 0b110, Duration::ZERO);
        assert_eq!(taken(&gpu, 0), 0b111);
        second.set(&gpu, 0, Duration::ZERO);
        assert_eq!(taken(&gpu, 1), 0b011);
        assert_eq!(taken(&gpu, 52_000), 0);

        // The first wakes from a long stop, to find its place taken.
        let later = Duration::from_secs(1);
        second.set(&gpu, 0b100, later);
        first.set(&gpu, 0b001, later);
        assert_eq!(taken(&gpu, 1_000_000), 0b101);
    }

    /// Whether the others are held at each 100 µs of a minute, beside such a latency tenant.
    fn holds(slowdown: f32, overrun: Duration, is_working: fn(u64) -> bool) -> Vec<bool> {
        let (gpu, mut reservation) = (gpu(), Reservation::default());
        gpu.set_floor(slowdown, overrun);
        let is_held = |microseconds| {
            let bits = if is_working(microseconds) { HOLD | CLAIM | 1 } else { 0 };
            reservation.set(&gpu, bits, Duration::from_micros(microseconds));
            taken(&gpu, microseconds) & HOLD != 0
        };
        (0..60_000_000).step_by(100).map(is_held).collect()
    }

    fn free_share(holds: &[bool]) -> f32 {
        holds.iter().filter(|&&it| !it).count() as f32 / holds.len() as f32
    }

    #[test]
    fn endless_work_leaves_others_its_slowdown() {
        for slowdown in [0.01, 0.05, 0.25, 1.0] {
            let holds = holds(slowdown, Duration::ZERO, |_| true);
            assert_eq!(holds.iter().position(|&it| !it).map(|it| (it + 50) / 100), Some(100));
            let (share, floor) = (free_share(&holds[10_000..]), slowdown / (1.0 + slowdown));
            assert!((share / floor - 1.0).abs() < 0.02, "{share} for {slowdown}");
        }
    }

    #[test]
    fn work_that_runs_on_after_a_lift_pays_for_that() {
        let share = free_share(&holds(0.05, Duration::from_millis(10), |_| true)[10_000..]);
        assert!((0.023..0.026).contains(&share), "{share}");
    }

    #[test]
    fn no_hold_is_lifted_if_the_pauses_pay_for_it() {
        let holds = holds(0.05, Duration::ZERO, |it| it % 1_000_000 < 900_000);
        assert!(holds.iter().enumerate().all(|(tick, &it)| it == (tick % 10_000 < 9000)));
    }
}
