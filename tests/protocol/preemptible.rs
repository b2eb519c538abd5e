//! One preemptible launch of a twin that gives way between blocks.

use fastrand::Rng;
use smcc_abi::dispatch::{Dispatch, Room};

use super::host::{Host, TAKEN, TARGETS, TICKETS};
use super::{OUTPUT, Subject, THREADS, add_output, any_grid, any_room, is_reset, output};
use crate::interpreter::{Gpu, Launch, Memory, Placement};

pub fn explore(subject: &Subject<'_>, rng: &mut Rng) -> Result<(), String> {
    let (room, grid) = (any_room(rng), any_grid(rng));
    let placement = [Placement::Random, Placement::SpareFirst, Placement::Late][rng.usize(..3)];
    let (mut gpu, plan) = set_up(subject, (room, grid), placement, rng);
    let mut host = Host::new(&mut gpu, plan, workers(subject, room), &has_run_once);
    let describe = |fault: &str| format!("{fault}: {grid:?}, {room:?}, {placement:?}");
    let check = |holds: bool, fault: &str| holds.then_some(()).ok_or_else(|| describe(fault));

    // First a grid whose SMs are taken from the start.
    gpu.memory.set_word(TAKEN, 1);
    let refused = vec![host.grid(Some(TARGETS[0]), &mut gpu)];
    gpu.run(refused)?;
    check(output(&gpu.memory, 0).all(|(threads, _)| threads == 0), "a grid did not give way")?;
    gpu.memory.set_word(TAKEN, 0);

    host.run(&mut gpu).map_err(|it| describe(&it))?;
    check(host.queues.iter().all(|&it| is_reset(&gpu.memory, it)), "a queue was not reset")?;
    let is_inside = |(_, sm)| sm < room.partition_sms;
    check(output(&gpu.memory, 0).all(is_inside), "blocks ran on the wrong SMs")
}

/// The reserve starts when every step has been claimed, and another grid still runs the last.
pub fn explore_reserve(subject: &Subject<'_>, rng: &mut Rng) -> Result<(), String> {
    const BURSTS: u32 = 1000;
    let room = Room { partition_sms: 1, fence_sms: rng.u32(1..3), last_sm: 0, workers_per_sm: 1 };
    let (mut gpu, plan) = set_up(subject, (room, any_grid(rng)), Placement::Random, rng);
    let mut host = Host::new(&mut gpu, plan, workers(subject, room), &has_run_once);
    let (steps, mut bursts) = (plan.steps, 0);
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

fn set_up(
    subject: &Subject<'_>,
    (room, grid): (Room, [u32; 3]),
    placement: Placement,
    rng: &mut Rng,
) -> (Gpu, Dispatch) {
    let mut gpu = Gpu::new(Memory::default(), room, placement, rng.fork());
    add_output(&mut gpu.memory, 0, grid);
    (gpu, Dispatch::plan(subject.twin, grid, 0, room).1)
}

fn workers<'s>(subject: &'s Subject<'s>, room: Room) -> impl Fn(Dispatch) -> Launch<'s> {
    move |plan| {
        let (workers, dispatch) = plan.plan_worker_grid(room);
        subject.launch([workers, 1, 1], dispatch, OUTPUT)
    }
}

fn has_run_once(memory: &Memory) -> bool {
    output(memory, 0).all(|(threads, _)| threads == THREADS)
}
