//! The host of one preemptible launch, which resizes, takes SMs back and throttles at random. The
//! runtime's own step function decides when the launch gets another grid of workers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smcc_abi::control::{ControlBlock, LaunchStatus};
use smcc_abi::dispatch::Dispatch;
use smcc_abi::yielding::Counters;

use super::scheduler::{Action, Event, Orders, State, Target, step};
use super::{REGION, STRAYS, add_queue};
use crate::interpreter::{Gpu, Launch, Memory};

pub const TAKEN: u64 = 16;
const GENERATION: u64 = 24;
pub const TICKETS: u64 = 32;
pub const CONTROL: u64 = 64;
const STATUS: u64 = 512;

/// The tenant's own SMs, and those with a neighbour's.
pub const TARGETS: [Target; 2] =
    [Target { notice: 0, yields: 1, awaits: 1 }, Target { notice: 1, yields: 3, awaits: 1 }];
/// A bit at which workers only rest.
const PRESSED: u32 = 1 << TARGETS.len();

pub struct Host<'h> {
    /// Makes a grid of workers, from a plan that lacks only what depends on that grid's size.
    workers: Box<dyn Fn(Dispatch) -> Launch<'h> + 'h>,
    /// Whether memory is as the whole launch must leave it.
    is_right: &'h dyn Fn(&Memory) -> bool,
    plan: Dispatch,
    pub scheduler: State,
    watchdog: State,
    /// Whether the scheduler's grids never start, as behind a stream that waits.
    pub loses_grids: bool,
    is_released: bool,
    pub queues: Vec<u64>,
    /// Grids that have been sent, and start once these bits are clear.
    gated: Vec<(u32, Launch<'h>)>,
    /// How many more times the orders change, and the bursts from one change to the next.
    pub changes: u32,
    pub steadiness: u32,
    /// The throttle's cost while anything is taken.
    pub cost: u32,
    is_finished: bool,
    fault: Option<&'static str>,
}

impl<'h> Host<'h> {
    pub fn new(
        gpu: &mut Gpu,
        plan: Dispatch,
        workers: impl Fn(Dispatch) -> Launch<'h> + 'h,
        is_right: &'h dyn Fn(&Memory) -> bool,
    ) -> Self {
        for (address, bytes) in [
            (STRAYS, 8),
            (TAKEN, 8),
            (GENERATION, 8),
            (TICKETS, size_of::<Counters>()),
            (CONTROL, size_of::<ControlBlock>()),
            (STATUS, size_of::<LaunchStatus>()),
        ] {
            gpu.memory.map(address, vec![0; bytes]);
        }
        Self {
            workers: Box::new(workers),
            is_right,
            plan,
            scheduler: State::default(),
            watchdog: State::default(),
            loses_grids: gpu.rng.u32(..5) == 0,
            is_released: false,
            queues: Vec::new(),
            gated: Vec::new(),
            changes: gpu.rng.u32(..12),
            steadiness: 100,
            cost: 1 << 28,
            is_finished: false,
            fault: None,
        }
    }

    /// Sends grids until the launch has finished. Its first is in its own stream, and is never
    /// lost.
    pub fn run(&mut self, gpu: &mut Gpu) -> Result<(), String> {
        let first = self.queues.is_empty().then(|| self.grid(Some(TARGETS[0]), gpu));
        gpu.run_under(first.into_iter().collect(), |gpu, launches| self.act(gpu, launches)).map_err(|fault| {
            let [finished, claimed, suspended] = [0, 4, 8].map(|it| gpu.memory.word(TICKETS + it));
            format!("{fault}, with {claimed} claimed, {suspended} suspended, {finished} finished of {}", self.plan.steps)
        })?;
        let is_wrong = !(self.is_right)(&gpu.memory);
        let fault = self.fault.or(is_wrong.then_some("a block did not run exactly once"));
        fault.map_or(Ok(()), |it| Err(it.into()))
    }

    fn act(&mut self, gpu: &mut Gpu, launches: &mut Vec<Launch<'h>>) -> bool {
        let Gpu { memory, rng, .. } = gpu;
        if memory.word(STATUS) == 1 {
            memory.set_word(STATUS, 0);
            let is_early = !(self.is_right)(memory);
            let fault = self.is_finished.then_some("it finished twice");
            self.fault = self.fault.or(fault).or(is_early.then_some("it finished early"));
            self.is_finished = true;
        }
        if self.changes > 0 && rng.u32(..self.steadiness) == 0 {
            self.changes -= 1;
            // The last order leaves the grid at home free to finish.
            let allowed = if self.changes == 0 { !1 } else { u32::MAX };
            memory.set_word(TAKEN, rng.u32(..2 * PRESSED) & allowed);
            memory.set_word(GENERATION, memory.word(GENERATION) + u32::from(rng.u32(..3) == 0));
        }
        if !self.is_finished && gpu.rng.u32(..20) == 0 {
            self.poll(gpu);
        }
        let taken = gpu.memory.word(TAKEN);
        launches.extend(self.gated.extract_if(.., |(after, _)| taken & *after == 0).map(|it| it.1));
        if !self.is_finished && !self.is_released && gpu.rng.u32(..200) == 0 {
            self.watch(gpu, launches);
        }
        !self.is_finished
    }

    /// What the scheduler's thread does with a launch.
    fn poll(&mut self, gpu: &mut Gpu) {
        let notices = with_status(&mut gpu.memory, LaunchStatus::take_notices);
        let orders = orders(&gpu.memory);
        let target = TARGETS[usize::from(orders.allow(TARGETS[1].yields))];
        if let Some(action) = step(&mut self.scheduler, Event::Polled { orders, notices, target }) {
            let Action::Send { after } = action else { panic!("{action:?}") };
            // A launch can fail, and a grid that has been launched can be stuck for good.
            if gpu.rng.u32(..10) > 0 {
                let grid = self.grid(Some(target), gpu);
                self.gated.extend((!self.loses_grids).then_some((after, grid)));
            }
        }
    }

    /// What the watchdog does.
    fn watch(&mut self, gpu: &mut Gpu, launches: &mut Vec<Launch<'h>>) {
        let event = Event::Watched {
            orders: orders(&gpu.memory),
            tick: Duration::from_millis(5),
            may_lack_workers: with_status(&mut gpu.memory, LaunchStatus::may_lack_workers),
            yields: TARGETS[0].yields,
            step: Duration::ZERO,
        };
        // Where grids do arrive, the reserve must not make up for one that the scheduler owes.
        if step(&mut self.watchdog, event) == Some(Action::ReleaseReserve) && self.loses_grids {
            self.is_released = true;
            launches.push(self.grid(None, gpu));
        }
    }

    /// With no `target` it is the reserve.
    pub fn grid(
        &mut self,
        target: Option<Target>,
        Gpu { memory, rng, .. }: &mut Gpu,
    ) -> Launch<'h> {
        let (queue, generation) =
            (REGION * (1 + self.queues.len() as u64), memory.word(GENERATION));
        self.queues.push(queue);
        add_queue(memory, queue);
        target.map(|target| step(&mut self.scheduler, Event::Sent { generation, target }));
        let dispatch = Dispatch {
            queue,
            tickets: TICKETS,
            status: STATUS,
            control: CONTROL,
            taken_at: TAKEN,
            generation_at: GENERATION,
            strays: STRAYS,
            generation,
            heeds: target.map_or(0, |_| 0xFFFF),
            yields: target.map_or(0, |it| it.yields),
            notice: target.map_or(0, |it| it.notice),
            serial: self.queues.len() as u32,
            calm_cost: rng.u32(..2) * self.cost / 4,
            pressed_cost: self.cost,
            ..self.plan
        };
        let mut launch = (self.workers)(dispatch);
        rng.shuffle(&mut launch.waiting);
        launch
    }
}

fn orders(memory: &Memory) -> Orders {
    Orders { generation: memory.word(GENERATION), is_paused: false, taken: memory.word(TAKEN) }
}

/// Runs `read` on the launch's status, as the host sees it.
fn with_status<T>(memory: &mut Memory, read: fn(&LaunchStatus) -> T) -> T {
    let status = LaunchStatus::default();
    let words = || {
        (STATUS..)
            .step_by(4)
            .zip([&status.state, &status.progress].into_iter().chain(&status.notices))
    };
    words().for_each(|(address, word)| word.store(memory.word(address), Relaxed));
    let result = read(&status);
    words().for_each(|(address, word)| memory.set_word(address, word.load(Relaxed)));
    result
}
