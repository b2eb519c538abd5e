//! Explores the queue protocol. What runs is no model of it: it is the PTX that the pass writes,
//! launched as the runtime plans it and by the runtime's own scheduler, on a simulated GPU that
//! places workers as badly as it can.

mod fixed;
pub mod host;
mod preemptible;
#[path = "../../runtime/src/scheduler/step.rs"]
pub mod scheduler;

use fastrand::Rng;
use rayon::prelude::*;
use smcc_abi::companion::{Companion, Form, Twin};
use smcc_abi::dispatch::{Dispatch, Queue, Room};
use smcc_passes::partition;

use crate::interpreter::{Launch, Memory, Program};
use crate::support::fixture;

const SEEDS: u64 = 250;
const THREADS: u32 = 2;
const STRAYS: u64 = 8;
/// Each overlapping launch has a queue and an output, this far apart.
const REGION: u64 = 1 << 20;
const OUTPUT: u64 = 1 << 16;

/// A kernel of `protocol.ptx`, with its twin.
struct Subject<'s> {
    name: &'s str,
    twin: Twin,
    /// The module, and the twin's name in it.
    entry: (&'s Program<'s>, &'s str),
}

impl<'s> Subject<'s> {
    fn launch(&self, workers: [u32; 3], dispatch: Dispatch, output: u64) -> Launch<'s> {
        let arguments = [output].into_iter().chain(dispatch.values());
        Launch::new(self.entry, [workers, [THREADS, 1, 1]], arguments)
    }
}

type Exploration = fn(&Subject<'_>, &mut Rng) -> Result<(), String>;

pub fn any_room(rng: &mut Rng) -> Room {
    let partition_sms = rng.u32(1..4);
    let (fence_sms, workers_per_sm) = (partition_sms + rng.u32(..3), rng.u32(1..4));
    Room { partition_sms, fence_sms, last_sm: partition_sms - 1, workers_per_sm }
}

fn any_grid(rng: &mut Rng) -> [u32; 3] {
    match rng.u32(..3) {
        0 => [rng.u32(1..100), 1, 1],
        _ => [rng.u32(1..10), rng.u32(1..4), rng.u32(1..3)],
    }
}

fn add_queue(memory: &mut Memory, address: u64) {
    memory.map(address, vec![0; size_of::<Queue>()]);
}

fn is_reset(memory: &Memory, queue: u64) -> bool {
    memory.from(queue).iter().all(|&it| it == 0)
}

fn add_output(memory: &mut Memory, region: u64, grid: [u32; 3]) {
    memory.map(region + OUTPUT, vec![0; 8 * grid.iter().product::<u32>() as usize]);
}

/// For each block, the threads that ran it, and its SM.
fn output(memory: &Memory, region: u64) -> impl Iterator<Item = (u32, u32)> {
    let blocks = (region + OUTPUT..).step_by(8).take(memory.from(region + OUTPUT).len() / 8);
    blocks.map(|it| (memory.word(it), memory.word(it + 4)))
}

/// Explores one kernel's twin, with `fault` deleted from its text. Returns its form.
fn explore(how: Exploration, name: &str, fault: Option<&str>) -> Result<(Form, bool), String> {
    let source = std::fs::read_to_string(fixture("ptx/protocol.ptx")).unwrap();
    let rewrite = partition::run(&source, partition::Options::default()).unwrap();
    let mut text: String = rewrite.after(&source).collect();
    if let Some(fault) = fault {
        assert!(text.contains(fault));
        text =
            text.lines().filter(|line| !line.contains(fault)).flat_map(|it| [it, "\n"]).collect();
    }
    let program = Program::load(&text, &mut Memory::default());
    let entry = &rewrite.remarks.iter().find(|it| it.kernel == name).unwrap().companion;
    let Some((_, Companion::Twin(twin))) = Companion::parse(entry) else { panic!("{entry}") };
    let subject = Subject { name, twin, entry: (&program, entry) };
    let seeded = |seed| {
        how(&subject, &mut Rng::with_seed(seed)).map_err(|fault| format!("seed {seed}: {fault}"))
    };
    (0..SEEDS).into_par_iter().try_for_each(seeded)?;
    Ok((subject.twin.form, subject.twin.polls))
}

#[test]
fn independent_blocks_run_exactly_once() {
    assert_eq!(explore(fixed::explore, "loops", None), Ok((Form::Loop { width: 1 }, false)));
    assert_eq!(explore(fixed::explore, "interleaves", None), Ok((Form::Loop { width: 4 }, false)));
    assert_eq!(explore(fixed::explore, "single", None), Ok((Form::Single, false)));
}

#[test]
fn blocks_that_wait_for_each_other_run_exactly_once() {
    assert_eq!(explore(fixed::explore, "follows", None), Ok((Form::Loop { width: 1 }, true)));
    assert_eq!(explore(fixed::explore, "meets", None), Ok((Form::Loop { width: 1 }, true)));
    assert_eq!(explore(fixed::explore, "meets_single", None), Ok((Form::Single, true)));
}

#[test]
fn clusters_run_exactly_once() {
    assert_eq!(explore(fixed::explore, "clustered", None), Ok((Form::Single, false)));
    assert_eq!(explore(fixed::explore, "meets_clustered", None), Ok((Form::Single, true)));
}

#[test]
fn blocks_run_exactly_once_while_worker_grids_come_and_go() {
    assert_eq!(explore(preemptible::explore, "loops", None), Ok((Form::Loop { width: 1 }, false)));
    assert_eq!(
        explore(preemptible::explore, "interleaves", None),
        Ok((Form::Loop { width: 4 }, false))
    );
}

#[test]
fn the_reserve_outlasts_every_step() {
    let outcome = explore(preemptible::explore_reserve, "loops", None);
    assert_eq!(outcome, Ok((Form::Loop { width: 1 }, false)));
}

#[test]
fn the_exploration_finds_planted_faults() {
    let (fixed, preemptible): (Exploration, Exploration) = (fixed::explore, preemptible::explore);
    let in_loops = [
        (fixed, "[%smcc_queue], 0;", "not reset"),
        (fixed, "[%smcc_address+128], -1", "not reset"),
        (fixed, "red.relaxed.sys", "not reported"),
        (fixed, "@%smcc_rejected st.shared", "wrong SMs"),
        (fixed, "%smcc_step, %smcc_claimed, %smcc_assigned", "exactly once"),
        (preemptible, "[%smcc_address+8], 1", "hangs"),
        (preemptible, "%smcc_low, %smcc_low, %smcc_size", "hangs"),
        (preemptible, "setp.eq.u32 \t%smcc_p, %smcc_size, 0", "finished twice"),
        (preemptible, "%smcc_a, %smcc_a, %smcc_stamp", "hangs"),
        (preemptible, "or.b32 \t%smcc_a, %smcc_a, %smcc_b", "did not give way"),
        (preemptible::explore_reserve, "bra \t$smcc_await_steps;", "ended early"),
    ];
    let in_clusters = [
        (fixed, "setp.gt.or.u32 \t%smcc_is_spare", "wrong SMs"),
        (fixed, "%smcc_block_z, %smcc_block_z, %smcc_a", "exactly once"),
    ];
    let faults = in_loops.map(|it| ("loops", it)).into_iter();
    for (name, (how, line, fault)) in faults.chain(in_clusters.map(|it| ("clustered", it))) {
        let found = std::panic::catch_unwind(|| explore(how, name, Some(line)));
        assert!(matches!(&found, Ok(Err(it)) if it.contains(fault)), "{line}: {found:?}");
    }
}
