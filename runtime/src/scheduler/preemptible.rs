//! Preemptible launches: twins whose grids of workers come and go while they run.
//!
//! The stream waits for a word that the last worker sets, not for any kernel. So every grid can
//! leave, and then the launch holds no SM at all:
//!
//! ```text
//! its stream:   first grid | wait until finished or released | reserve grid, to the end
//! later:        the scheduler's grids, in whichever fence the neighbours then leave it
//! ```

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use smcc_abi::control::{self, HOLD, LaunchStatus, MAX_UNITS};
use smcc_abi::dispatch::Dispatch;
use smcc_abi::{ledger, yielding};

use super::bandwidth::Bandwidth;
use super::step::{Event, State, Target, step};
use super::watchdog::Watched;
use crate::cuda::{Attribute, Stream};
use crate::error::{Logged, Result};
use crate::policy::{self, Neighbours, Place, Plan};
use crate::resources::{
    Allocation, InternalStream, Kernel, Placement, Profile, Resources, StreamProxy, TwinCall,
    TwinLaunch,
};

/// Lets a running launch change to another copy of its kernel. The scheduler calls it, so it must
/// not wait.
pub trait HotSwap: Send + Sync {
    /// These are the program's kernels that are running.
    fn prepare(self: Arc<Self>, running: &mut dyn Iterator<Item = &Arc<Kernel>>);

    /// May change the `call` of which the next grids are made, whose steps have `grain` blocks.
    fn swap(&self, call: &mut TwinCall, grain: u32, state: &mut SwapState);
}

#[derive(Default)]
pub struct SwapState {
    /// What the copies that have taken over need, which must last until the launch ends.
    pub kept: Vec<Arc<dyn Any + Send + Sync>>,
    pub has_failed: bool,
}

pub struct NewLaunch<'n> {
    pub call: TwinCall,
    pub attributes: &'n [Attribute],
    pub allocation: &'n Allocation,
    pub profile: &'n Arc<Profile>,
    pub neighbours: &'n Neighbours,
    pub plan: &'n Plan,
    pub priority: i32,
}

pub struct PreemptibleLaunch {
    pub call: TwinCall,
    pub watched: Arc<Watched>,
    pub state: State,
    /// The id of the program's stream.
    pub stream_id: u64,
    pub priority: i32,
    attributes: Vec<Attribute>,
    dispatch: Dispatch,
    is_gated: bool,
    evicts: bool,
    /// The generation for which `call` was last chosen.
    generation: u32,
    swaps: SwapState,
}

/// What a grid of workers is launched with.
pub type Shared<'s> = (&'s Resources, &'s Bandwidth);

impl PreemptibleLaunch {
    /// Launches the first grids. `hand_over` gets the launch before its stream waits for it.
    pub fn start(
        NewLaunch { mut call, attributes, allocation, profile, neighbours, plan, priority }: NewLaunch<
            '_,
        >,
        shared @ (resources, _): Shared<'_>,
        proxy: &mut StreamProxy,
        (placement, stream): (&Placement, Stream),
        hand_over: impl FnOnce(Self),
    ) -> Result<()> {
        let counters =
            resources.counter_slabs.next(&mut proxy.counters, stream, &resources.deferred)?;
        let (units, is_gated) = (placement.fence.units, plan.gate.is_some());
        let hold = if is_gated { HOLD } else { 0 };
        let dispatch = call.plan_preemptible(placement, |kernel| {
            let (areas, counter) = (&resources.save_areas, kernel.counter(ledger::Event::SaveArea));
            proxy
                .save_area
                .address(areas, stream, counter)
                .logged()
                .map_or((0, 0), |it| (it, areas.bytes))
        });
        let mut launch = Self {
            watched: Watched::new(counters, &call.kernel, profile, units, hold),
            dispatch,
            state: State::new(call.workers.yields),
            call,
            stream_id: proxy.id,
            priority,
            attributes: attributes.to_vec(),
            is_gated,
            evicts: plan.twin.is_some_and(|it| it.evicts),
            generation: allocation.generation,
            swaps: SwapState::default(),
        };
        let (target, queue) = (
            launch.target(neighbours, plan.place, placement),
            proxy.queue.address(&resources.queues, None)?,
        );
        let grid =
            |launch: &Self, target| launch.grid(shared, allocation, (placement, queue), target);
        grid(&launch, Some(target)).launch(attributes, stream)?;
        step(&mut launch.state, Event::Sent { generation: allocation.generation, target });
        launch.watched.note_stay(units, allocation.view.reach);
        let (reserve, state) = (grid(&launch, None), launch.watched.counters.status_address());
        hand_over(launch);
        // The driver has just taken such a launch, and has been seen to allow such waits. So these
        // fail only with the whole context.
        stream.wait_until_set(state, LaunchStatus::FINISHED | LaunchStatus::RELEASED).logged();
        reserve.launch(attributes, stream).logged();
        Ok(())
    }

    pub fn status(&self) -> &LaunchStatus {
        self.watched.counters.status()
    }

    /// The program's kernel, whichever copy of it the workers run.
    pub fn original(&self) -> &Arc<Kernel> {
        self.call.kernel.original.as_ref().unwrap_or(&self.call.kernel)
    }

    /// Has the grids of a new generation run the probes that are attached now, where they can.
    pub fn swap(&mut self, hot_swap: &dyn HotSwap, allocation: &Allocation) {
        if self.generation != allocation.generation {
            hot_swap.swap(&mut self.call, self.dispatch.grain, &mut self.swaps);
        }
    }

    /// For a grid that belongs at `place`, and goes to `placement`.
    pub fn target(&self, neighbours: &Neighbours, place: Place, placement: &Placement) -> Target {
        let fence = &placement.fence;
        // For want of a fence it may be on SMs that are wanted back, and has nowhere else to go.
        let is_stranded = matches!(place, Place::Part(units, _) if !units.contains(fence.units));
        let yields = policy::yields(neighbours, fence.units, self.is_gated);
        Target {
            notice: fence.serial % MAX_UNITS,
            yields: if is_stranded { yields & HOLD } else { yields },
            awaits: HOLD,
        }
    }

    /// Launches a grid at `placement`, which `stream` is in.
    pub fn send(
        &mut self,
        shared @ (resources, _): Shared<'_>,
        allocation: &Allocation,
        (placement, target): (&Placement, Target),
        stream: &mut InternalStream,
    ) -> Result<()> {
        let generation = allocation.generation;
        let queue = placement.has_spares().then(|| stream.queue.address(&resources.queues, None));
        stream.keep(&self.watched.counters, &resources.deferred);
        let grid =
            self.grid(shared, allocation, (placement, queue.unwrap_or(Ok(0))?), Some(target));
        grid.launch(&self.attributes, *stream.stream)?;
        step(&mut self.state, Event::Sent { generation, target });
        self.generation = generation;
        self.watched.note_stay(placement.fence.units, allocation.view.reach);
        if self.call.workers.yields && placement.has_spares() {
            self.watched.note_overstay();
        }
        Ok(())
    }

    /// With no `target` it is the reserve, which obeys nothing but the throttle.
    fn grid(
        &self,
        (Resources { signals, .. }, bandwidth): Shared<'_>,
        Allocation { view, generation, .. }: &Allocation,
        (placement, queue): (&Placement, u64),
        target: Option<Target>,
    ) -> TwinLaunch {
        static SERIAL: AtomicU32 = AtomicU32::new(1);
        let allowance = view.bandwidth.map(|it| bandwidth.allowance(it.fraction()));
        let room = placement.room(self.call.workers.per_sm);
        let ((workers, plan), cost) = match self.call.yielding() {
            Some(twin) => (
                (twin.workers(self.dispatch.steps, room), self.dispatch),
                allowance.map_or(0, yielding::cost),
            ),
            None => {
                let cost = |it| control::cost(self.call.geometry.threads(), it);
                (self.dispatch.plan_worker_grid(room), allowance.map_or(0, cost))
            }
        };
        let dispatch = Dispatch {
            queue,
            tickets: self.watched.counters.word_address(),
            status: self.watched.counters.status_address(),
            control: bandwidth.control_block.address,
            taken_at: signals.taken_address,
            generation_at: signals.generation_address,
            generation: *generation,
            heeds: target.map_or(0, |_| 0xFFFF),
            yields: target.map_or(0, |it| it.yields),
            notice: target.map_or(0, |it| it.notice),
            serial: SERIAL.fetch_add(1, Relaxed),
            calm_cost: cost,
            pressed_cost: cost,
            evicts: (self.evicts || cost > 0).into(),
            ..plan
        };
        self.call.with(placement, [workers, 1, 1], dispatch)
    }
}
