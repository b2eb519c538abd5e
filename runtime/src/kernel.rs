//! What the runtime knows of each kernel that the program launches: its name, twin and counters.

use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::*;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use smcc_abi::companion::{Companion, Twin};
use smcc_abi::dispatch::{self, Dispatch};
use smcc_abi::ledger::{Counted, Event, Reason, Route};

use crate::cuda::{
    Attribute, Device, Function, Geometry, Module, Packed, RelaxedCapture, Result, Slot, Status,
};
use crate::ledger::Counter;
use crate::partition::Partition;
use crate::route::{Case, Choice, Occupancy};
use crate::tuner::{Shape, Tuner};

type Companions = FxHashMap<String, (Companion, Function)>;

#[derive(Default)]
pub struct Kernels {
    /// By the handle that the program launches.
    known: RwLock<FxHashMap<Function, Arc<Kernel>>>,
    /// By module, since kernels with internal linkage repeat names, and then by the original's
    /// name.
    companions: Mutex<FxHashMap<Module, Companions>>,
}

pub struct Kernel {
    pub function: Function,
    pub twin: std::result::Result<TwinKernel, Reason>,
    device: Device,
    name: String,
    counters: Mutex<Vec<(Event, Counter)>>,
}

pub struct TwinKernel {
    pub function: Function,
    /// The original's parameters, with which the twin's start.
    pub slots: Vec<Slot>,
    pub tuners: Mutex<FxHashMap<Shape, Tuner>>,
    traits: Twin,
    fit: Mutex<Option<(FitKey, Occupancy)>>,
}

/// All on which occupancy depends: threads, dynamic shared bytes, and the original's attributes.
type FitKey = (u32, u32, i32, i32);

/// A launch of a twin.
pub struct TwinLaunch {
    pub geometry: Geometry,
    pub arguments: Packed,
}

impl Kernels {
    pub fn get(&self, device: Device, handle: Function) -> Result<Arc<Kernel>> {
        if let Some(kernel) = self.known.read().get(&handle) {
            return Ok(kernel.clone());
        }
        let _relaxed = RelaxedCapture::begin();
        let function = handle.resolve()?;
        let name = function.name()?;
        let twin = match self.companion(function, &name) {
            Ok(Some((Companion::Twin(traits), twin))) => {
                TwinKernel::load(traits, twin).or(Err(Reason::Refused))
            }
            Ok(Some((Companion::Declined(reason), _))) => Err(Reason::Declined(reason)),
            Ok(Some((Companion::Unknown, _))) => Err(Reason::UnknownVersion),
            Ok(None) | Err(_) => Err(Reason::NoTwin),
        };
        let kernel = Kernel { function, twin, device, name, counters: Mutex::default() };
        Ok(self.known.write().entry(handle).or_insert(Arc::new(kernel)).clone())
    }

    pub fn clear(&self) {
        self.known.write().clear();
        self.companions.lock().clear();
    }

    fn companion(&self, function: Function, name: &str) -> Result<Option<(Companion, Function)>> {
        let (module, mut modules) = (function.module()?, self.companions.lock());
        let companions = modules.entry(module).or_insert_with(|| {
            let functions = module.functions().unwrap_or_default().into_iter();
            let entry = |function: Function| {
                let name = function.name().ok()?;
                Companion::parse(&name).map(|(original, it)| (original.to_owned(), (it, function)))
            };
            functions.filter_map(entry).collect()
        });
        Ok(companions.get(name).copied())
    }
}

impl Kernel {
    pub fn counter(&self, event: Event) -> Counter {
        let mut counters = self.counters.lock();
        if let Some(&(_, counter)) = counters.iter().find(|(it, _)| *it == event) {
            return counter;
        }
        let counter =
            Counter::of(Counted { device: self.device.0, kernel: self.name.clone(), event });
        counters.push((event, counter));
        counter
    }

    /// Chooses a launch's route. Also returns how many workers of the twin an SM would hold.
    pub fn choose(
        &self,
        partition: &Partition,
        geometry: Geometry,
        attributes: &[Attribute],
        is_outranked: bool,
    ) -> (Choice, u32) {
        let choice = self.twin.as_ref().map_err(|reason| *reason).and_then(|twin| {
            let case = Case {
                routing: partition.routing,
                twin: twin.traits,
                geometry,
                attributes,
                partition_sms: partition.sms,
                fence_sms: partition.fence.sms,
                is_outranked,
            };
            case.objection().map_or(Ok(()), Err)?;
            if self
                .function
                .attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)
                .is_ok_and(|it| it > 0)
            {
                return Err(Reason::ClusterLaunch);
            }
            let occupancy = twin.fit(self.function, geometry).or(Err(Reason::NoRoom))?;
            Ok((case.choose(occupancy), occupancy.twin))
        });
        choice.unwrap_or_else(|reason| (Choice::Take((Route::Fence, reason)), 0))
    }

    /// Turns the original's launch into the twin's.
    pub fn as_twin(
        &self,
        partition: &Partition,
        geometry: Geometry,
        mut arguments: Packed,
        workers_per_sm: u32,
        queue: u64,
    ) -> Result<TwinLaunch> {
        let traits = self.twin.as_ref().or(Err(Status::NOT_FOUND))?.traits;
        let room = partition.room(workers_per_sm);
        let (grid, plan) = Dispatch::plan(traits, geometry.grid, geometry.shared_bytes, room);
        let ledger = partition.with_queues(|queues| Ok(queues.ledger))?;
        let strays = ledger.map_or(0, |ledger| ledger + self.counter(Event::Stray).offset());
        // The driver reads as much of each as the parameter is long, and CUDA's hosts are
        // little-endian.
        Dispatch { queue, strays, ..plan }
            .values()
            .for_each(|it| arguments.push(&it.to_le_bytes()));
        let shared_bytes = dispatch::shared_bytes(geometry.shared_bytes);
        Ok(TwinLaunch { geometry: Geometry { grid, shared_bytes, ..geometry }, arguments })
    }
}

impl TwinKernel {
    /// Loading can wait for running kernels, so it happens now, when the original's does.
    fn load(traits: Twin, function: Function) -> Result<Self> {
        function.load()?;
        let slots = function.slots(traits.parameters)?;
        Ok(Self { function, slots, traits, tuners: Mutex::default(), fit: Mutex::default() })
    }

    /// Gives the twin what the program has set on the original, and finds the occupancy of both.
    fn fit(&self, original: Function, geometry: Geometry) -> Result<Occupancy> {
        let limit = original.attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?;
        let carveout = original.attribute(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)?;
        let (threads, bytes) = (geometry.threads(), geometry.shared_bytes);
        let (key, mut last) = ((threads, bytes, limit, carveout), self.fit.lock());
        if let Some((_, occupancy)) = last.filter(|(it, _)| *it == key) {
            return Ok(occupancy);
        }
        if bytes > limit as u32
            || threads > original.attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32
        {
            return Err(Status::INVALID_VALUE);
        }
        let (twin, twin_bytes) = (self.function, dispatch::shared_bytes(bytes));
        twin.set_attribute(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, carveout)?;
        // It is only ever raised: graphs and other threads may count on what it was.
        if twin_bytes as i32 > twin.attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)? {
            twin.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, twin_bytes as i32)?;
        }
        let original = original.blocks_per_sm(threads, bytes)?;
        let occupancy = Occupancy { original, twin: twin.blocks_per_sm(threads, twin_bytes)? };
        *last = Some((key, occupancy));
        Ok(occupancy)
    }
}

/// The counter for launches of a kernel in `context` that no partition has taken in.
pub fn counter_outside(context: crate::cuda::Context, handle: Function, event: Event) -> Counter {
    let kernel = context.enter(|| handle.resolve()?.name()).unwrap_or_else(|_| "?".to_owned());
    Counter::of(Counted { device: context.device().unwrap_or_default().0, kernel, event })
}
