//! One preemptible launch, under a host that resizes, takes SMs back and throttles at random. The
//! runtime's own step function decides when it gets another grid of workers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use smcc_abi::control::{ControlBlock, LaunchStatus};
use smcc_abi::dispatch::{Dispatch, Room};

use super::scheduler::{Action, Event, Orders, State, Target, step};
use super::{
    OUTPUT, REGION, STRAYS, Subject, THREADS, add_output, add_queue, any_grid, any_room, is_reset,
    output,
};
use crate::interpreter::{Gpu, Launch, Memory, Placement};

const TICKETS: u64 = 16;
const TAKEN: u64 = 24;
const GENERATION: u64 = 32;
const CONTROL: u64 = 64;
const STATUS: u64 = 512;
/// The tenant's own SMs, and those with a neighbour's.
const TARGETS: [Target; 2] =
    [Target { notice: 0, yields: 1, awaits: 1 }, Target { notice: 1, yields: 3, awaits: 1 }];
/// A bit at which workers only rest.
const PRESSED: u32 = 1 << TARGETS.len();

struct Host<'s> {
    subject: &'s Subject<'s>,
    plan: Dispatch,
    scheduler: State,
    watchdog: State,
    /// Whether the scheduler's grids never start, as behind a stream that waits.
    loses_grids: bool,
    is_released: bool,
    queues: Vec<u64>,
    /// Grids that have been sent, and start once these bits are clear.
    gated: Vec<(u32, Launch<'s>)>,
    /// How many more times the orders change.
    changes: u32,
    is_finished: bool,
    fault: Option<&'static str>,
}

pub fn explore(subject: &Subject<'_>, rng: &mut Rng) -> Result<(), String> {
    let (room, grid) = (any_room(rng), any_grid(rng));
    let placement = [Placement::Random, Placement::SpareFirst, Placement::Late][rng.usize(..3)];
    let (mut gpu, mut host) = set_up(subject, (room, grid), placement, rng);
    let check = |holds: bool, fault: &str| match holds {
        true => Ok(()),
        false => Err(format!("{fault}: {grid:?}, {room:?}, {placement:?}")),
    };

    // First a grid whose SMs are taken from the start.
    gpu.memory.set_word(TAKEN, 1);
    let refused = vec![host.grid(Some(TARGETS[0]), &mut gpu)];
    gpu.run(refused)?;
    check(output(&gpu.memory, 0).all(|(threads, _)| threads == 0), "a grid did not give way")?;

    gpu.memory.set_word(TAKEN, 0);
    gpu.run_under(Vec::new(), |gpu, launches| host.act(gpu, launches))?;
    host.fault.map_or(Ok(()), |it| check(false, it))?;
    check(has_run_once(&gpu.memory), "a block did not run exactly once")?;
    check(host.queues.iter().all(|&it| is_reset(&gpu.memory, it)), "a queue was not reset")?;
    let is_inside = |(_, sm)| sm < room.partition_sms;
    check(output(&gpu.memory, 0).all(is_inside), "blocks ran on the wrong SMs")
}

/// The reserve starts when every step has been claimed, and another grid still runs the last.
pub fn explore_reserve(subject: &Subject<'_>, rng: &mut Rng) -> Result<(), String> {
    const BURSTS: u32 = 1000;
    let room = Room { partition_sms: 1, fence_sms: rng.u32(1..3), last_sm: 0, workers_per_sm: 1 };
    let (mut gpu, mut host) = set_up(subject, (room, any_grid(rng)), Placement::Random, rng);
    let (steps, mut bursts) = (host.plan.steps, 0);
    gpu.memory.set_word(TICKETS, steps - 1);
    gpu.memory.set_word(TICKETS + 4, steps);
    let reserve = vec![host.grid(None, &mut gpu)];
    gpu.run_under(reserve, |gpu, _| {
        bursts += 1;
        if bursts == BURSTS {
            gpu.memory.set_word(TICKETS, steps);
        }
        false
    })?;
    if bursts > BURSTS { Ok(()) } else { Err("the reserve has ended early".into()) }
}

fn set_up<'s>(
    subject: &'s Subject<'s>,
    (room, grid): (Room, [u32; 3]),
    placement: Placement,
    rng: &mut Rng,
) -> (Gpu, Host<'s>) {
    let mut gpu = Gpu::new(Memory::default(), room, placement, rng.fork());
    let words = [STRAYS, TICKETS, TAKEN, GENERATION].map(|it| (it, 8));
    for (address, bytes) in words
        .into_iter()
        .chain([(CONTROL, size_of::<ControlBlock>()), (STATUS, size_of::<LaunchStatus>())])
    {
        gpu.memory.map(address, vec![0; bytes]);
    }
    add_output(&mut gpu.memory, 0, grid);
    let (scheduler, watchdog, is_released, queues, is_finished, fault) = Default::default();
    let (plan, changes) = (Dispatch::plan(subject.twin, grid, 0, room).1, rng.u32(..12));
    let loses_grids = rng.u32(..5) == 0;
    (
        gpu,
        Host {
            subject,
            plan,
            scheduler,
            watchdog,
            loses_grids,
            is_released,
            queues,
            gated: Vec::new(),
            changes,
            is_finished,
            fault,
        },
    )
}

impl<'s> Host<'s> {
    fn act(&mut self, gpu: &mut Gpu, launches: &mut Vec<Launch<'s>>) -> bool {
        let Gpu { memory, rng, .. } = gpu;
        if memory.word(STATUS) == 1 {
            memory.set_word(STATUS, 0);
            let is_early = !has_run_once(memory);
            let fault = self.is_finished.then_some("it finished twice");
            self.fault = self.fault.or(fault).or(is_early.then_some("it finished early"));
            self.is_finished = true;
        }
        if self.changes > 0 && rng.u32(..100) == 0 {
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
    fn watch(&mut self, gpu: &mut Gpu, launches: &mut Vec<Launch<'s>>) {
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
    fn grid(
        &mut self,
        target: Option<Target>,
        Gpu { memory, rng, room, .. }: &mut Gpu,
    ) -> Launch<'s> {
        let (queue, generation) =
            (REGION * (1 + self.queues.len() as u64), memory.word(GENERATION));
        self.queues.push(queue);
        add_queue(memory, queue);
        target.map(|target| step(&mut self.scheduler, Event::Sent { generation, target }));
        let (workers, plan) = self.plan.plan_worker_grid(*room);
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
            calm_cost: rng.u32(..2) << 26,
            pressed_cost: 1 << 28,
            ..plan
        };
        let mut launch = self.subject.launch([workers, 1, 1], dispatch, OUTPUT);
        rng.shuffle(&mut launch.waiting);
        launch
    }
}

fn has_run_once(memory: &Memory) -> bool {
    output(memory, 0).all(|(threads, _)| threads == THREADS)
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
