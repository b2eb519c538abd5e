//! The scheduler's thread. It sends grids to preemptible launches, withdraws the tenant's
//! reservation, and lets those of dead tenants lapse.
//!
//! Streams wait for what it does, so it must never wait for them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use smcc_abi::control::{CLAIM, HOLD, LaunchStatus};
use smcc_abi::settings::Class;
use smcc_registry::now;

use super::bandwidth::Bandwidth;
use super::inbox::Inbox;
use super::preemptible::{HotSwap, PreemptibleLaunch};
use super::reserver::Reserver;
use super::step::{Action, Event, Orders, step};
use crate::cuda::RelaxedCapture;
use crate::error::{Logged, Result};
use crate::policy::{self, Place};
use crate::resources::{Allocation, Fence, InternalStream, Resources};

/// How often it polls: at most, while others wait for its work to end; while they soon may, or a
/// preemptible launch may need it; and with nothing to do.
const RESERVATION_TICK: Duration = Duration::from_micros(20);
const LAUNCH_TICK: Duration = Duration::from_micros(100);
const IDLE_TICK: Duration = Duration::from_millis(10);
/// How often it tidies up and adds to the tenant's activity, and counts its busy processes.
const UPKEEP: Duration = Duration::from_millis(2);
const PROCESS_COUNT: Duration = Duration::from_millis(200);
/// For the grids of one launch in one fence.
const MOST_STREAMS: usize = 2;

pub struct SchedulerThread {
    launches: Vec<PreemptibleLaunch>,
    /// For the grids that it sends, each with the program's stream for which it was last used.
    streams: Vec<(u64, InternalStream)>,
    last_upkeep: Duration,
    /// For how long the GPU had been held by then.
    held: u64,
    /// When processes were last counted, and the tenant's busy time then.
    last_count: (Duration, u64),
    reserver: Arc<Reserver>,
    bandwidth: Arc<Bandwidth>,
    inbox: Arc<Inbox>,
    hot_swap: Arc<dyn HotSwap>,
    resources: Arc<Resources>,
}

impl SchedulerThread {
    pub fn new(
        resources: &Arc<Resources>,
        reserver: &Arc<Reserver>,
        bandwidth: &Arc<Bandwidth>,
        inbox: &Arc<Inbox>,
        hot_swap: Arc<dyn HotSwap>,
    ) -> Self {
        Self {
            launches: Vec::new(),
            streams: Vec::new(),
            last_upkeep: now(),
            held: resources.signals.gpu.held.load(Relaxed),
            last_count: (now(), resources.signals.activity.busy.load(Relaxed)),
            reserver: reserver.clone(),
            bandwidth: bandwidth.clone(),
            inbox: inbox.clone(),
            hot_swap,
            resources: resources.clone(),
        }
    }

    pub fn spawn(self) -> Result<JoinHandle<()>> {
        Ok(smcc_signals::spawn_without_signals("smcc scheduler", move || {
            rustix::thread::set_current_timer_slack(1000.try_into().ok()).logged();
            let (_relaxed, inbox) = (RelaxedCapture::begin(), self.inbox.clone());
            self.resources.context.enter(|| self.run()).logged();
            inbox.is_closing.store(true, SeqCst);
        })?)
    }

    fn run(mut self) -> Result<()> {
        let resources = self.resources.clone();
        let (signals, cycles_per_microsecond) =
            (&resources.signals, resources.device.cycles_per_microsecond()?);
        loop {
            let (wakeups, allocation) = (signals.all.wakeups(), resources.allocations.current()?);
            let linger = self.reserver.review(&allocation);
            if signals.gpu.update_taken(now()) {
                signals.all.wake_all();
            }
            self.serve_launches(&allocation, cycles_per_microsecond);
            let view = &allocation.view;
            let is_awaited = view.class == Class::Latency && !view.neighbours.is_empty();
            if now() - self.last_upkeep >= UPKEEP {
                self.tidy_up(&allocation);
                self.add_activity(&allocation, is_awaited && linger.is_some());
            }
            let has_launches = self.inbox.unfinished.load(SeqCst) > 0;
            if !has_launches && self.inbox.is_closing.load(SeqCst) && !resources.is_busy() {
                self.reserver.withdraw();
                return Ok(());
            }
            let tick = match linger {
                Some(linger) if is_awaited => (linger / 4).clamp(RESERVATION_TICK, UPKEEP / 8),
                _ if has_launches => LAUNCH_TICK,
                Some(_) => UPKEEP,
                None if is_awaited && self.reserver.expects_launch() => LAUNCH_TICK,
                None => IDLE_TICK,
            };
            signals.all.wait(wakeups, tick);
        }
    }

    /// Gives each running launch a grid where it may have one.
    fn serve_launches(&mut self, allocation: &Allocation, cycles_per_microsecond: f32) {
        let Self { launches, streams, inbox, resources, bandwidth, hot_swap, .. } = self;
        let _sending = inbox.sending.lock();
        launches.append(&mut inbox.arrivals.lock());
        launches.retain(|launch| {
            let is_finished = launch.status().is_finished();
            if let Some(cycles) = launch.status().step_cycles() {
                launch.watched.profile.note_step(cycles as f32 / cycles_per_microsecond);
            }
            if is_finished {
                inbox.unfinished.fetch_sub(1, SeqCst);
            }
            !is_finished
        });
        let neighbours = resources.signals.neighbours(allocation);
        hot_swap.clone().prepare(&mut launches.iter().map(PreemptibleLaunch::original));
        for launch in launches.iter_mut().filter(|it| it.status().has_started()) {
            let notices = launch.status().take_notices();
            launch.swap(&**hot_swap, allocation);
            let origin = (launch.stream_id, launch.priority);
            let place =
                policy::place_workers(&neighbours, launch.watched.profile.step_microseconds());
            let part = match place {
                Place::Part(units, _) => resources.allocations.part(allocation, units),
                _ => None,
            };
            let placement = part.unwrap_or(&allocation.home);
            let target = launch.target(&neighbours, place, placement);
            let (generation, is_paused) = (allocation.generation, allocation.view.is_paused);
            let orders = Orders { generation, is_paused, taken: neighbours.taken };
            let polled = Event::Polled { orders, notices, target };
            let Some(Action::Send { after }) = step(&mut launch.state, polled) else { continue };
            let send = |stream: &mut InternalStream| {
                if after != 0 {
                    stream.stream.wait_until_clear(resources.signals.taken_address, after)?;
                }
                launch.send((resources, bandwidth), allocation, (placement, target), stream)
            };
            stream_for(streams, origin, &placement.fence).and_then(send).logged();
            resources.signals.note_work(allocation.borrows(placement), target.yields & HOLD != 0);
        }
    }

    fn tidy_up(&mut self, allocation: &Allocation) {
        let Resources { deferred, proxies, long_kernels, allocations, backlog, .. } =
            &*self.resources;
        let stale = self.streams.extract_if(.., |(_, it)| it.is_stale(allocation));
        stale.for_each(|(_, it)| deferred.behind(*it.stream, it));
        deferred.sweep();
        long_kernels.check();
        if self.launches.is_empty() {
            allocations.complete_if_idle(allocation, backlog);
        } else if proxies.have_faulted() {
            // After a fault no worker is left to say so.
            self.launches
                .iter()
                .for_each(|it| it.status().state.store(LaunchStatus::FINISHED, SeqCst));
        }
    }

    fn add_activity(&mut self, Allocation { view, .. }: &Allocation, is_serving: bool) {
        let (now, signals) = (now(), &self.resources.signals);
        let passed = (now - std::mem::replace(&mut self.last_upkeep, now)).as_nanos() as u64;
        let total_held = signals.gpu.held.load(Relaxed);
        let held = (total_held - std::mem::replace(&mut self.held, total_held)).min(passed);
        signals.note_held(held, passed);
        let is_busy = is_serving || self.resources.is_busy();
        let add = |total: &AtomicU64, time: u64, holds: bool| {
            total.fetch_add(if holds && is_busy { time } else { 0 }, Relaxed)
        };
        let (activity, waited) = (signals.activity, if signals.is_gated() { held } else { 0 });
        let is_lifted =
            view.below().next().is_some() && signals.gpu.taken.load(Relaxed) & CLAIM == 0;
        add(&activity.giving_way, waited, true);
        add(&activity.borrowing, passed - waited, signals.is_borrowing());
        add(&activity.delayed, passed, is_serving && is_lifted);
        let busy = add(&activity.busy, passed, true);
        let (since, busy_then) = self.last_count;
        if now - since >= PROCESS_COUNT {
            let processes = (busy - busy_then) as f64 / (now - since).as_nanos() as f64;
            self.bandwidth.processes.store((processes.round() as u32).max(1), Relaxed);
            self.last_count = (now, busy);
        }
    }
}

/// A stream in which a grid for the program's stream `origin` can start at once. Where the SMs were
/// wanted back only briefly, part of the last grid is still at work in its own.
fn stream_for<'s>(
    streams: &'s mut Vec<(u64, InternalStream)>,
    (origin, priority): (u64, i32),
    fence: &Arc<Fence>,
) -> Result<&'s mut InternalStream> {
    let there = || streams.iter().enumerate().filter(|(_, (_, it))| it.is_in(fence, priority));
    let idle = there().find(|(_, (_, it))| !it.stream.is_pending());
    let last_own = || there().filter(|(_, (id, _))| *id == origin).nth(MOST_STREAMS - 1);
    let position = idle.or_else(last_own).map_or(streams.len(), |(position, _)| position);
    if position == streams.len() {
        streams.push((origin, InternalStream::new(fence, priority)?));
    }
    streams[position].0 = origin;
    Ok(&mut streams[position].1)
}
