//! Turns the launch of a kernel into launches of its twin.

use std::sync::Arc;

use smcc_abi::companion::YieldingTwin;
use smcc_abi::dispatch::Dispatch;
use smcc_abi::ledger::Event;
use smcc_abi::tracer::WorkerGrid;
use smcc_abi::yielding::Saving;

use super::{Kernel, Placement, TwinKernel};
use crate::cuda::{Arguments, Attribute, Function, Geometry, Packed, Stream, tracer};
use crate::error::Result;
use crate::policy::Workers;

/// A launch of the original, kept so that it can be made of the twin, and more than once.
pub struct TwinCall {
    pub kernel: Arc<Kernel>,
    pub geometry: Geometry,
    pub arguments: Packed,
    pub workers: Workers,
    /// For a yielding twin.
    saving: Option<Saving>,
    traced: WorkerGrid,
}

pub struct TwinLaunch {
    pub function: Function,
    pub geometry: Geometry,
    pub arguments: Packed,
    traced: WorkerGrid,
}

impl TwinCall {
    pub fn new(
        kernel: &Arc<Kernel>,
        geometry: Geometry,
        arguments: Arguments,
        workers: Workers,
    ) -> Result<Self> {
        let twin = kernel.twin_of(workers).ok_or("the kernel has no twin")?;
        let arguments =
            arguments.pack(&twin.slots).ok_or("the launch's arguments are malformed")?;
        let Geometry { grid, shared_bytes, .. } = geometry;
        let traced = WorkerGrid { call: tracer::call(), grid, shared_bytes };
        Ok(Self { kernel: kernel.clone(), geometry, arguments, workers, saving: None, traced })
    }

    fn twin(&self) -> &TwinKernel {
        self.kernel.twin_of(self.workers).expect("`new` has seen it")
    }

    pub fn dispatch(&self, placement: &Placement) -> ([u32; 3], Dispatch) {
        let Geometry { grid, shared_bytes, .. } = self.geometry;
        let (traits, Workers { per_sm, cluster, .. }) = (self.twin().traits, self.workers);
        Dispatch::plan_clusters(traits, [grid, cluster], shared_bytes, placement.room(per_sm))
    }

    pub fn yielding(&self) -> Option<YieldingTwin> {
        self.kernel.yielding.as_ref().filter(|_| self.workers.yields).map(|it| it.0)
    }

    /// Returns the plan that all the worker grids of a preemptible launch have in common. A
    /// yielding twin gets an `area` of so many bytes, which may be none.
    pub fn plan_preemptible(
        &mut self,
        placement: &Placement,
        area: impl FnOnce(&Kernel) -> (u64, u64),
    ) -> Dispatch {
        let Some((twin, ledger)) = self.yielding().zip(self.twin().ledger) else {
            return self.dispatch(placement).1;
        };
        let (Geometry { grid, shared_bytes, .. }, (area, bytes)) =
            (self.geometry, area(&self.kernel));
        let [suspensions, without_room] = [Event::Suspension, Event::WithoutRoom]
            .map(|it| ledger.address(self.kernel.counter(it).0));
        let saving = Saving::plan(twin, self.geometry.threads(), shared_bytes).in_area(area, bytes);
        self.saving = Some(Saving { suspensions, without_room, ..saving });
        twin.plan(grid, shared_bytes)
    }

    /// The launch of one grid of workers, which runs every block.
    pub fn fixed(&self, placement: &Placement, queue: u64, evicts: bool) -> TwinLaunch {
        let (grid, plan) = self.dispatch(placement);
        self.with(
            placement,
            grid,
            Dispatch { queue, tickets: queue, evicts: evicts.into(), ..plan },
        )
    }

    pub fn with(&self, placement: &Placement, grid: [u32; 3], dispatch: Dispatch) -> TwinLaunch {
        let ledger = self.twin().ledger.filter(|_| placement.has_spares());
        let strays = ledger.map_or(0, |it| it.address(self.kernel.counter(Event::Stray).0));
        let mut arguments = self.arguments.clone();
        arguments.extend(Dispatch { strays, ..dispatch }.values());
        arguments.extend(self.saving.iter().flat_map(Saving::values));
        let geometry = Geometry { grid, ..TwinKernel::worker(self.geometry) };
        TwinLaunch { function: self.twin().function, geometry, arguments, traced: self.traced }
    }
}

impl TwinLaunch {
    pub fn launch(&self, attributes: &[Attribute], stream: Stream) -> Result<()> {
        tracer::worker_grid(&self.traced);
        self.function.launch(self.geometry, attributes, &self.arguments, stream)
    }
}
