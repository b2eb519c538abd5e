//! A partition's view of the words that tenants share, from the host and from its GPU.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use smcc_abi::control::HOLD;
use smcc_abi::settings::Class;
use smcc_registry::{Activity, GpuSignals, Neighbour, Registry, Signals};

use super::{Allocation, Tenant};
use crate::cuda::{self, Shared};
use crate::error::Result;
use crate::policy::{Above, Gate, Neighbours};

/// The overrun is an average over about so many microseconds of work.
const OVERRUN_HORIZON: f32 = 50_000.0;
/// The microseconds in which work that has been told to give way learns of it and has left.
const LEAVING: f32 = 8.0;

pub struct SharedSignals {
    pub all: &'static Signals,
    pub gpu: &'static GpuSignals,
    pub activity: &'static Activity,
    /// The GPU's place in the registry.
    pub gpu_index: usize,
    /// Where the GPU finds its `taken` word, and the tenant's generation.
    pub taken_address: u64,
    pub generation_address: u64,
    /// Whether this process's latest work was on borrowed SMs, and was of a kind that gives way.
    is_borrowing: AtomicBool,
    is_gated: AtomicBool,
    must_pace: AtomicBool,
    /// The bits of the share of recent time for which the GPU has been held.
    held_share: AtomicU32,
    tenant: Arc<Tenant>,
}

impl SharedSignals {
    pub fn new(tenant: &Arc<Tenant>, gpu_index: usize) -> Result<Self> {
        // A mapping of its own, since the driver unpins one with the context that pinned it.
        let map = || Registry::open(tenant.registry.folder().into()).map(|it| it.signals);
        let spare = tenant.spare_signals.lock().pop();
        let all = spare.map_or_else(map, Ok)?;
        let (on_device, gpu): (Shared, _) = (cuda::share(all)?, &all.gpus[gpu_index]);
        Ok(Self {
            all,
            gpu,
            activity: &gpu.activity[tenant.slot],
            gpu_index,
            taken_address: on_device.address(&gpu.taken),
            generation_address: on_device.address(&all.generations[tenant.slot]),
            is_borrowing: false.into(),
            is_gated: false.into(),
            must_pace: false.into(),
            held_share: 0.into(),
            tenant: tenant.clone(),
        })
    }

    pub fn of(&self, neighbour: &Neighbour) -> &Activity {
        &self.gpu.activity[neighbour.slot]
    }

    pub fn is_held(&self) -> bool {
        self.gpu.taken.load(SeqCst) & HOLD != 0
    }

    pub fn unheld_share(&self) -> f32 {
        1.0 - f32::from_bits(self.held_share.load(Relaxed))
    }

    /// The GPU has been `held` for part of the nanoseconds that have `passed`. About a second
    /// counts.
    pub fn note_held(&self, held: u64, passed: u64) {
        let (last, share) = (1.0 - self.unheld_share(), held as f32 / passed as f32);
        let share = last + (passed as f32 / 1e9).min(1.0) * (share - last);
        self.held_share.store(share.to_bits(), Relaxed);
    }

    pub fn is_borrowing(&self) -> bool {
        self.is_borrowing.load(Relaxed)
    }

    pub fn is_gated(&self) -> bool {
        self.is_gated.load(Relaxed)
    }

    pub fn note_work(&self, is_borrowing: bool, is_gated: bool) {
        self.is_borrowing.store(is_borrowing, Relaxed);
        self.is_gated.store(is_gated, Relaxed);
    }

    /// Whether a latency tenant meant to leave this one some SMs, as of [`Self::neighbours`].
    pub fn must_pace(&self) -> bool {
        self.must_pace.load(Relaxed)
    }

    /// A request that arrives during the work after a gate waits for half a stretch on average.
    pub fn note_gate(&self, gate: Gate) {
        if let Gate { spacing, time: Some(time), stretch: Some(stretch), .. } = gate {
            let wait = LEAVING + if time < spacing { spacing } else { stretch } / 2.0;
            let (overrun, weight) = (&self.activity.overrun, time.max(spacing) / OVERRUN_HORIZON);
            let last =
                Some(overrun.load(Relaxed) as f32).filter(|&it| it > 0.0).unwrap_or(1e3 * wait);
            overrun.store((last + weight.min(1.0) * (1e3 * wait - last)) as u64, Relaxed);
        }
    }

    pub fn neighbours(&self, Allocation { view, home, .. }: &Allocation) -> Neighbours {
        // One that has had no work yet has none to slow.
        let patience = |it: &Neighbour| match self.of(it).burst.load(Relaxed) {
            0 => f32::INFINITY,
            burst => it.slowdown.fraction() as f32 * burst as f32 / 1e3,
        };
        // One that leaves nothing holds the GPU when it works.
        let quarters = view.above().map(|it| self.of(it).quarters_left.load(Relaxed) as usize);
        let quarters = quarters.filter(|&it| it > 0 && view.class == Class::Batch).min();
        if self.must_pace() != quarters.is_some() {
            self.must_pace.store(quarters.is_some(), Relaxed);
            self.activity.is_paced.store(0, Relaxed);
        }
        let above = |patience| Above {
            patience,
            leaves: quarters.map(|it| view.layout.quarters(it, view.units)),
            takes_turns: view.above().any(|it| it.takes_turns),
        };
        Neighbours {
            layout: view.layout,
            own: view.units,
            home: home.fence.units,
            peers: view.peers(),
            taken: self.gpu.taken.load(SeqCst),
            above: view.above().map(patience).reduce(f32::min).map(above),
        }
    }
}

impl Drop for SharedSignals {
    fn drop(&mut self) {
        cuda::unshare(self.all);
        self.tenant.spare_signals.lock().push(self.all);
    }
}
