//! What the runtime knows of one kernel: its twin, its occupancy, its times and its counters.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT as CARVEOUT;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smcc_abi::companion::{Twin, YieldingTwin};
use smcc_abi::dispatch;
use smcc_abi::ledger::{Counted, Event, Reason};
use smcc_registry::Units;

use super::profile::Shape;
use super::{Counter, Fence, Profile, Scaled, Tenant};
use crate::cuda::{Device, Function, Geometry, Shared, Slot};
use crate::error::Result;
use crate::policy::{Cluster, Workers};

pub struct Kernel {
    pub function: Function,
    /// For a probed copy, that of its original.
    pub name: String,
    pub twin: std::result::Result<TwinKernel, Reason>,
    pub yielding: Option<(YieldingTwin, TwinKernel)>,
    /// The kernel of which this is a probed copy.
    pub original: Option<Arc<Kernel>>,
    pub occupancy: Occupancy,
    pub(super) may_wait: OnceLock<bool>,
    pub tenant: Arc<Tenant>,
    device: Device,
    profiles: Mutex<FxHashMap<Shape, Arc<Profile>>>,
    counters: Mutex<Vec<(Event, Counter)>>,
}

pub struct TwinKernel {
    pub function: Function,
    pub traits: Twin,
    /// The original's parameters, with which the twin's start.
    pub slots: Vec<Slot>,
    pub occupancy: Occupancy,
    /// Where its workers count those of them that ran on spare SMs, or their suspended blocks.
    pub ledger: Option<Shared>,
    is_loaded: AtomicBool,
    /// Its limit of dynamic shared memory is at least this.
    allowed_shared_bytes: Mutex<u32>,
}

/// The driver's answers on how much of one function fits.
pub struct Occupancy {
    function: Function,
    answers: Mutex<FxHashMap<OccupancyKey, u32>>,
}

/// Threads, dynamic shared bytes, the carveout, and for clusters their size and the fence.
type OccupancyKey = (u32, u32, i32, Option<(Cluster, Units)>);

impl Kernel {
    pub(super) fn new(
        tenant: &Arc<Tenant>,
        device: Device,
        (function, name): (Function, String),
        twin: std::result::Result<TwinKernel, Reason>,
        original: Option<Arc<Kernel>>,
    ) -> Self {
        Self {
            function,
            name: original.as_ref().map_or(name, |it| it.name.clone()),
            twin,
            yielding: None,
            original,
            occupancy: Occupancy::of(function),
            may_wait: OnceLock::new(),
            tenant: tenant.clone(),
            device,
            profiles: Mutex::default(),
            counters: Mutex::default(),
        }
    }

    pub fn counter(&self, event: Event) -> Counter {
        let known = self.counters.lock().iter().find(|(it, _)| *it == event).map(|(_, it)| *it);
        known.unwrap_or_else(|| {
            let counted = Counted { device: self.device.0, kernel: self.name.clone(), event };
            let counter = self.tenant.ledger.counter(counted);
            self.counters.lock().push((event, counter));
            counter
        })
    }

    /// The twin that `workers` run.
    pub fn twin_of(&self, workers: Workers) -> Option<&TwinKernel> {
        match workers.yields {
            true => self.yielding.as_ref().map(|it| &it.1),
            false => self.twin.as_ref().ok(),
        }
    }

    pub fn profile(&self, geometry: Geometry) -> Scaled {
        let (shape, scale) = Shape::of(geometry);
        Scaled { profile: self.profiles.lock().entry(shape).or_default().clone(), scale }
    }
}

impl TwinKernel {
    pub(super) fn new(
        function: Function,
        traits: Twin,
        slots: Vec<Slot>,
        ledger: Option<Shared>,
    ) -> Self {
        let (occupancy, is_loaded) = (Occupancy::of(function), function.is_loaded().into());
        let allowed_shared_bytes = Mutex::new(0);
        Self { function, traits, slots, occupancy, ledger, is_loaded, allowed_shared_bytes }
    }

    /// Any other use of a twin that is not would load it.
    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Relaxed)
    }

    pub fn load(&self) -> Result<()> {
        self.function.load().map(|()| self.is_loaded.store(true, Relaxed))
    }

    /// Gives the twin what the program has set on `original`, and finds how many of its blocks an
    /// SM holds for a launch of that. It is none if the driver would refuse that launch.
    pub fn blocks_per_sm(&self, original: Function, geometry: Geometry) -> Result<u32> {
        if !original.accepts(geometry)? {
            return Ok(0);
        }
        let carveout = original.attribute(CARVEOUT)?;
        if self.traits.clusters {
            self.function.mirror(original)?;
        } else if self.function.attribute(CARVEOUT)? != carveout {
            self.function.set_attribute(CARVEOUT, carveout)?;
        }
        let (worker, mut allowed) = (Self::worker(geometry), self.allowed_shared_bytes.lock());
        if *allowed < worker.shared_bytes {
            let Ok(()) = self.function.allow_shared_bytes(worker.shared_bytes) else {
                return Ok(0);
            };
            *allowed = worker.shared_bytes;
        }
        self.occupancy.blocks_per_sm_at(worker, carveout)
    }

    /// The geometry of a twin whose original has `geometry`.
    pub fn worker(geometry: Geometry) -> Geometry {
        Geometry { shared_bytes: dispatch::shared_bytes(geometry.shared_bytes), ..geometry }
    }
}

impl Occupancy {
    fn of(function: Function) -> Self {
        Self { function, answers: Mutex::default() }
    }

    pub fn blocks_per_sm(&self, geometry: Geometry) -> Result<u32> {
        self.blocks_per_sm_at(geometry, self.function.attribute(CARVEOUT)?)
    }

    /// For a caller that knows the function's `carveout`.
    fn blocks_per_sm_at(&self, geometry: Geometry, carveout: i32) -> Result<u32> {
        let ask = || self.function.blocks_per_sm(geometry.threads(), geometry.shared_bytes);
        self.cached(geometry, carveout, None, ask)
    }

    /// The driver counts them for a whole fence, and fewer fit than their blocks would.
    pub fn clusters_in(&self, fence: &Fence, cluster: Cluster, geometry: Geometry) -> Result<u32> {
        let ask = || {
            fence.enter(|| self.function.clusters_at_once(Geometry { grid: cluster, ..geometry }))
        };
        self.cached(geometry, self.function.attribute(CARVEOUT)?, Some((cluster, fence.units)), ask)
    }

    fn cached(
        &self,
        geometry: Geometry,
        carveout: i32,
        clusters: Option<(Cluster, Units)>,
        ask: impl FnOnce() -> Result<u32>,
    ) -> Result<u32> {
        let key = (geometry.threads(), geometry.shared_bytes, carveout, clusters);
        let known = self.answers.lock().get(&key).copied();
        // None may fit only because the program has yet to raise a limit.
        let keep =
            |&answer: &u32| self.answers.lock().extend((answer > 0).then_some((key, answer)));
        known.map_or_else(|| ask().inspect(keep), Ok)
    }
}
