//! The SMs that the tenant table gives a partition now, as far as it has fences around them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smcc_abi::ledger::{self, Record};
use smcc_abi::settings::{Class, Routing};
use smcc_registry::{Holding, Units, View};

use super::backlog::{Backlog, Idle, Urgency};
use super::helpers::SmIds;
use super::{Fence, Placement, Tenant};
use crate::cuda::{Device, RelaxedCapture, SmGroups};
use crate::error::{Logged, Result, warn};

/// Each takes up to 2 ms to make, and megabytes to keep.
const UNUSED_FENCES_KEPT: usize = 16;
const MOST_PARTS: usize = 8;
/// For finding a fence's SMs: at the start, when only other processes can be in the way, and later.
const SM_ID_PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_millis(20));
/// While other processes start, the driver takes hundreds of milliseconds to make a fence. So a
/// latency tenant makes one that it can do without only when its neighbours have been the same for
/// this long.
const SETTLING: Duration = Duration::from_secs(2);

pub struct Allocation {
    pub generation: u32,
    pub view: View,
    /// All the SMs that the tenant may use. Until there is a fence around those, this is the
    /// largest inside them. Failing that it is the last home.
    pub home: Placement,
    /// Those for which work has asked, and that a shrink may need.
    parts: Vec<Placement>,
    since: Instant,
    /// The parts for which work has asked, and the fences that are yet to be made.
    asked: Vec<Units>,
    missing: Vec<Units>,
}

pub struct Allocations {
    /// The tenant's home when the process started. Direct streams and graphs are made there.
    pub initial: Placement,
    /// Its own SMs then.
    pub first_share: Placement,
    pub whole_gpu: Placement,
    tenant: Arc<Tenant>,
    device: Device,
    gpu: usize,
    groups: SmGroups,
    can_fence: bool,
    sm_ids: SmIds,
    has_twins: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Arc<Allocation>>,
    /// The last was used last.
    fences: Vec<Arc<Fence>>,
    /// What work has asked for in this generation, and what the driver has refused to fence.
    asked: Vec<Units>,
    refused: Vec<Units>,
}

impl Allocation {
    /// Whether `placement` has SMs that the tenant may not use.
    pub fn excludes(&self, placement: &Placement) -> bool {
        !self.view.reach.contains(placement.fence.units)
    }

    /// Whether it has some that the tenant may use, and does not hold.
    pub fn borrows(&self, placement: &Placement) -> bool {
        !self.view.units.contains(placement.fence.units & self.view.reach)
    }

    /// Whether its home will stay the same for as long as its generation does.
    pub fn is_complete(&self) -> bool {
        !self.missing.contains(&self.view.reach)
    }

    pub fn uses(&self, fence: &Arc<Fence>) -> bool {
        self.parts.iter().chain([&self.home]).any(|it| Arc::ptr_eq(&it.fence, fence))
    }
}

impl Allocations {
    /// For the current context. This waits for all its work.
    pub fn new(tenant: &Arc<Tenant>, holding: Holding, can_fence: bool) -> Result<Self> {
        let (device, sm_ids) = (Device::current()?, SmIds::load()?);
        let groups = SmGroups::split(device)?;
        let whole_gpu = Placement::of(&Fence::new(&groups, groups.layout.all())?);
        let mut fences = vec![whole_gpu.fence.clone()];
        let mut fence = |units| {
            if can_fence && fences.iter().all(|it| it.units != units) {
                fences.push(Fence::new(&groups, units)?);
            }
            Result::Ok(fences.iter().find(|it| it.units == units).unwrap_or(&fences[0]).clone())
        };
        let (_, view) = tenant.view(holding.gpu).ok_or("the tenant is not in the registry")?;
        let (share, home) = (fence(holding.units)?, fence(view.reach)?);
        let sms = if can_fence { holding.sms } else { whole_gpu.sms };
        Ok(Self {
            initial: match view.class {
                Class::Fixed if can_fence => {
                    sm_ids.trim(Placement { fence: home, sms: view.sms }, SM_ID_PATIENCE.0)
                }
                _ => Placement::of(&home),
            },
            first_share: Placement { fence: share, sms },
            whole_gpu,
            tenant: tenant.clone(),
            device,
            gpu: holding.gpu,
            groups,
            can_fence,
            sm_ids,
            has_twins: AtomicBool::new(false),
            state: Mutex::new(State { fences, ..State::default() }),
        })
    }

    pub fn current(&self) -> Result<Arc<Allocation>> {
        let state = &mut *self.state.lock();
        let generation = self.tenant.generation().load(SeqCst);
        if state.current.as_ref().is_none_or(|it| it.generation != generation) {
            self.renew(state);
        }
        Ok(state.current.clone().ok_or("the tenant is not in the registry")?)
    }

    /// The same, after making what it lacks. That may wait for the context's work, for a while.
    pub fn completed(&self, backlog: &Backlog) -> Result<Arc<Allocation>> {
        let allocation = self.current()?;
        let Some(urgency) = self.urgency(&allocation) else { return Ok(allocation) };
        let is_wanting = || self.current().is_ok_and(|it| self.urgency(&it).is_some());
        backlog.when_idle(urgency, is_wanting).inspect(|idle| self.complete(idle));
        self.current()
    }

    /// Makes what `allocation` lacks, if that needs no wait.
    pub fn complete_if_idle(&self, allocation: &Allocation, backlog: &Backlog) {
        let is_wanting = self.urgency(allocation).is_some()
            || !allocation.missing.is_empty() && allocation.since.elapsed() > SETTLING
            || self.whole_gpu.fence.is_short_of_streams();
        is_wanting.then(|| backlog.if_idle()).flatten().inspect(|idle| self.complete(idle));
    }

    /// The largest fence that there is inside `units`. If that is not all of them, a better one
    /// will be made.
    pub fn part<'a>(&self, allocation: &'a Allocation, units: Units) -> Option<&'a Placement> {
        let inside = allocation.parts.iter().filter(|it| units.contains(it.fence.units));
        let best = inside.max_by_key(|it| it.sms);
        let is_new = |asked: &[Units]| asked.len() < MOST_PARTS && !asked.contains(&units);
        if best.is_none_or(|it| it.fence.units != units) && is_new(&allocation.asked) {
            let state = &mut *self.state.lock();
            if is_new(&state.asked) {
                state.asked.push(units);
                self.renew(state);
            }
        }
        best
    }

    /// From now on a tenant whose twins are meant to be moved keeps fences for them to shrink into.
    /// They take memory, so no other does.
    pub fn note_twin(&self) {
        if !self.has_twins.load(SeqCst) && !self.has_twins.swap(true, SeqCst) {
            self.renew(&mut self.state.lock());
        }
    }

    fn urgency(&self, allocation: &Allocation) -> Option<Urgency> {
        let Allocation { view, home, parts, missing, .. } = allocation;
        let is_short = |it: &Placement| !it.fence.is_whole_gpu() && it.fence.is_short_of_streams();
        let will_do = home.fence.units.contains(view.units) && !allocation.excludes(home);
        if !allocation.is_complete() && !will_do || is_short(home) || is_short(&self.initial) {
            return Some(Urgency::Needed);
        }
        let is_wanting = !missing.is_empty() || parts.iter().any(is_short);
        (view.class != Class::Latency && is_wanting).then_some(Urgency::Wanted)
    }

    fn complete(&self, idle: &Idle) {
        let Some(allocation) = self.current().logged() else { return };
        let made = allocation.missing.iter().map(|&units| (units, Fence::new(&self.groups, units)));
        let made = Vec::from_iter(made);
        drop(allocation);
        let state = &mut *self.state.lock();
        for (units, fence) in made {
            match fence {
                Ok(fence) => state.fences.push(fence),
                Err(error) => {
                    let sms = self.groups.layout.sms(units);
                    warn(format_args!("cannot make a fence of {sms} SMs: {error}"));
                    state.refused.push(units);
                }
            }
        }
        // A graph that is launched in a direct stream hops to one on the whole GPU.
        if !self.initial.fence.is_whole_gpu() && self.initial.fence.is_short_of_streams() {
            self.whole_gpu.fence.make_room_for_streams(self.initial.fence.streams(), idle);
        }
        let short = state.fences.iter().filter(|it| it.is_short_of_streams());
        short.for_each(|it| it.make_room_for_streams(0, idle));
        self.renew(state);
        let is_unused = |it: &Arc<Fence>| Arc::strong_count(it) == 1;
        let unused = state.fences.iter().filter(|it| is_unused(it)).count();
        let excess = unused.saturating_sub(UNUSED_FENCES_KEPT);
        state.fences.extract_if(.., |it| is_unused(it)).take(excess).for_each(drop);
    }

    /// If the table has been removed, the last that was read holds.
    fn renew(&self, state: &mut State) {
        let Some((generation, view)) = self.tenant.view(self.gpu) else { return };
        let (_relaxed, last) = (RelaxedCapture::begin(), state.current.take());
        if last.as_ref().is_some_and(|it| it.generation != generation) {
            (state.asked, state.refused) = Default::default();
        }
        let (mut missing, mut wanted) = (Vec::new(), state.asked.clone());
        let mut fence = |units| {
            let found = state.fences.extract_if(.., |it| it.units == units).next();
            state.fences.extend(found.clone());
            if found.is_none() && self.can_fence && !state.refused.contains(&units) {
                missing.extend((!missing.contains(&units)).then_some(units));
            }
            found
        };
        let is_moved = view.class == Class::Batch || self.tenant.routing == Routing::Twin;
        let keeps_fallbacks = is_moved && self.has_twins.load(SeqCst);
        wanted.extend(
            keeps_fallbacks.then(|| view.layout.fallbacks(view.units)).into_iter().flatten(),
        );
        wanted.extend(
            (keeps_fallbacks || view.class == Class::Batch && view.gives_way())
                .then_some(view.units),
        );
        let (reach, mut parts) =
            (fence(view.reach), Vec::from_iter(wanted.into_iter().flat_map(fence)));
        parts.push(self.first_share.fence.clone());
        let last_home = last.as_ref().map_or(&self.initial, |it| &it.home);
        let home = match reach {
            Some(fence) if view.class == Class::Fixed && self.can_fence => {
                self.sm_ids.trim(Placement { fence, sms: view.sms }, SM_ID_PATIENCE.1)
            }
            Some(fence) => Placement::of(&fence),
            None => {
                let inside = state.fences.iter().filter(|it| view.reach.contains(it.units));
                inside.max_by_key(|it| it.sms).map_or_else(|| last_home.clone(), Placement::of)
            }
        };
        let size = |view: &View, home: &Placement| match view.class {
            Class::Fixed => (home.sms, home.fence.sms),
            _ => (view.sms, view.layout.sms(view.units)),
        };
        if last.as_ref().is_none_or(|it| size(&it.view, &it.home) != size(&view, &home)) {
            self.record(size(&view, &home));
        }
        let since = last.filter(|it| it.view == view).map_or_else(Instant::now, |it| it.since);
        let (parts, asked) = (parts.iter().map(Placement::of).collect(), state.asked.clone());
        let allocation = Allocation { generation, view, home, parts, since, asked, missing };
        state.current = Some(Arc::new(allocation));
    }

    fn record(&self, (sms, fence_sms): (u32, u32)) {
        let (device, device_sms) = (self.device.0, self.whole_gpu.sms);
        let partition = ledger::Partition { device, device_sms, sms, fence_sms };
        log::info!("the partition is now {partition:?}");
        if self.can_fence {
            self.tenant.ledger.append(&Record::Partition(partition)).logged();
        }
    }
}
