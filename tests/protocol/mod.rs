//! Explores the queue protocol. What runs is no model of it: it is the PTX that the pass writes,
//! launched as the runtime plans it, on a simulated GPU that places workers as badly as it can.

mod gpu;
mod thread;

use fastrand::Rng;
use rayon::prelude::*;
use smcc_abi::companion::{Companion, Form, MARK, Twin};
use smcc_abi::dispatch::{Dispatch, Queue, Room};
use smcc_passes::partition;
use smcc_ptx::{Body, Module};

use self::gpu::{Launch, Placement, THREADS};
use self::thread::{Code, Memory};
use crate::support::fixture;

const SEEDS: u64 = 250;
const STRAYS: u64 = 8;
/// Each overlapping launch has a queue and an output, this far apart.
const REGION: u64 = 1 << 20;
const OUTPUT: u64 = 1 << 16;

/// A kernel of `protocol.ptx`, with its twin.
struct Subject<'s> {
    name: &'s str,
    twin: Twin,
    code: Code<'s>,
}

impl Subject<'_> {
    /// Launches twice on each of one or two queues, as two graphs replayed side by side would.
    fn explore(&self, seed: u64) -> Result<(), String> {
        let rng = &mut Rng::with_seed(seed);
        let partition_sms = rng.u32(1..4);
        let room = Room {
            partition_sms,
            fence_sms: partition_sms + rng.u32(..3),
            workers_per_sm: rng.u32(1..4),
        };
        // Blocks that wait for later ones need the whole partition, in the original too.
        let needs_all = self.name.starts_with("meets");
        let placement = match rng.u32(..4) {
            0 if room.fence_sms > partition_sms && !needs_all => Placement::SpareOnly,
            1 => Placement::SpareFirst,
            2 => Placement::Late,
            _ => Placement::Random,
        };
        let regions = if needs_all { 1 } else { rng.u64(1..3) };
        let regions = Vec::from_iter((1..=regions).map(|it| it * REGION));
        let idle = Queue::new(partition_sms as usize..room.fence_sms as usize);
        let idle = |region: u64| {
            let ranks =
                (region + Queue::RANKS_OFFSET as u64..).step_by(4).zip(idle.ranks.map(u64::from));
            ranks.chain([(region, idle.word)])
        };
        let mut global: Memory =
            regions.iter().flat_map(|&it| idle(it)).chain([(STRAYS, 0)]).collect();

        for _replay in 0..2 {
            let grid = match rng.u32(..3) {
                _ if needs_all => [rng.u32(1..=partition_sms * room.workers_per_sm), 1, 1],
                0 => [rng.u32(1..100), 1, 1],
                _ => [rng.u32(1..10), rng.u32(1..4), rng.u32(1..3)],
            };
            let blocks = u64::from(grid.iter().product::<u32>());
            let words = |region: u64| (region + OUTPUT..).step_by(8).take(blocks as usize);
            global.retain(|address, _| address % REGION < OUTPUT);
            global.extend(
                regions.iter().flat_map(|&it| words(it)).flat_map(|it| [(it, 0), (it + 4, 0)]),
            );
            let launches = regions.iter().map(|&it| self.launch(grid, it, room, placement, rng));
            let launches = &mut launches.collect::<Vec<_>>();
            gpu::run(&self.code, launches, (room, placement), &mut global, rng)?;

            let check = |holds: bool, fault: &str| match holds {
                true => Ok(()),
                false => Err(format!("{fault}: {grid:?}, {room:?}, {placement:?}")),
            };
            let all_words = || regions.iter().flat_map(|&it| words(it));
            check(
                all_words().all(|it| global[&it] == THREADS),
                "a block did not run exactly once",
            )?;
            let mut queues = regions.iter().flat_map(|&it| idle(it));
            check(
                queues.all(|(address, value)| global[&address] == value),
                "a queue was not reset",
            )?;
            let has_left = all_words().any(|it| global[&(it + 4)] >= partition_sms.into());
            check(has_left == (placement == Placement::SpareOnly), "blocks ran on the wrong SMs")?;
            check(has_left == (global[&STRAYS] > 0), "strays were not reported truly")?;
        }
        Ok(())
    }

    fn launch(
        &self,
        grid: [u32; 3],
        region: u64,
        room: Room,
        placement: Placement,
        rng: &mut Rng,
    ) -> Launch {
        let (grid, plan) = Dispatch::plan(self.twin, grid, 0, room);
        // The real patience would outlast the test.
        let patience =
            if placement == Placement::SpareOnly { rng.u32(1..8) } else { plan.patience };
        let dispatch = Dispatch { queue: region, strays: STRAYS, patience, ..plan };
        let names = Dispatch::PARAMETERS.iter().map(|it| format!("{MARK}_{}", it.name));
        let parameters = names.zip(dispatch.values()).chain([("out".to_owned(), region + OUTPUT)]);
        let index = |it: u32| [it % grid[0], it / grid[0] % grid[1], it / grid[0] / grid[1]];
        let mut waiting: Vec<_> = (0..grid.iter().product()).rev().map(index).collect();
        // Blocks that are dealt and wait for earlier ones count on their order, as the original
        // does.
        if !(self.twin.polls && plan.dealt > 0) {
            rng.shuffle(&mut waiting);
        }
        Launch { grid, parameters: parameters.collect(), waiting }
    }
}

/// Explores one kernel's twin, with `fault` deleted from its text. Returns its form.
fn explore(name: &str, fault: Option<&str>) -> Result<(Form, bool), String> {
    let source = std::fs::read_to_string(fixture("ptx/protocol.ptx")).unwrap();
    let rewrite = partition::run(&source, partition::Options::default()).unwrap();
    let mut text: String = rewrite.after(&source).collect();
    if let Some(fault) = fault {
        assert!(text.contains(fault));
        text =
            text.lines().filter(|line| !line.contains(fault)).flat_map(|it| [it, "\n"]).collect();
    }
    let module = Module::parse(&text).unwrap();
    let subject = module.kernels().find_map(|kernel| match Companion::parse(kernel.name)? {
        (original, Companion::Twin(twin)) if original == name => {
            Some(Subject { name, twin, code: Code::new(Body::parse(&text, kernel).unwrap()) })
        }
        _ => None,
    });
    let subject = subject.unwrap();
    let seeded = |seed| subject.explore(seed).map_err(|fault| format!("seed {seed}: {fault}"));
    (0..SEEDS).into_par_iter().try_for_each(seeded)?;
    Ok((subject.twin.form, subject.twin.polls))
}

#[test]
fn independent_blocks_run_exactly_once() {
    assert_eq!(explore("loops", None), Ok((Form::Loop { width: 1 }, false)));
    assert_eq!(explore("interleaves", None), Ok((Form::Loop { width: 4 }, false)));
    assert_eq!(explore("single", None), Ok((Form::Single, false)));
}

#[test]
fn blocks_that_wait_for_each_other_run_exactly_once() {
    assert_eq!(explore("follows", None), Ok((Form::Loop { width: 1 }, true)));
    assert_eq!(explore("meets", None), Ok((Form::Loop { width: 1 }, true)));
    assert_eq!(explore("meets_single", None), Ok((Form::Single, true)));
}

#[test]
fn the_exploration_finds_planted_faults() {
    for (line, fault) in [
        ("st.relaxed.gpu.global.u64", "not reset"),
        ("[%smcc_address+128], -1", "not reset"),
        ("red.relaxed.sys", "not reported"),
        ("@%smcc_dismissed st.shared", "wrong SMs"),
        ("%smcc_step, %smcc_claimed, %smcc_dealt", "exactly once"),
    ] {
        let found = std::panic::catch_unwind(|| explore("loops", Some(line)));
        assert!(matches!(&found, Ok(Err(it)) if it.contains(fault)), "{line}: {found:?}");
    }
}
