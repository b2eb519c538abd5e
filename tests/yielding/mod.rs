//! Yield points: a block that is suspended at any time, and resumed on any SM, must leave the
//! original's bits.

mod rig;

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use rayon::prelude::*;
use smcc_abi::dispatch::Room;

use self::rig::{Counts, Rewritten, Rig, Subject};
use crate::generated::{self, Kernel};
use crate::hooks::compile;
use crate::interpreter::Gpu;
use crate::protocol::host::{Host, TAKEN, TARGETS, TICKETS};
use crate::support::{Folder, fixture};

/// Those of `fixtures/yielding/kernels.cu` that get yield points, and how it launches them.
const KINDS: [&str; 13] = [
    "strided",
    "tiled",
    "tables",
    "nested",
    "nested_alone",
    "in_a_row",
    "shuffles",
    "two_joins",
    "matrices",
    "pipelined",
    "arrays",
    "widths",
    "early_exits",
];
const SHAPE: [[u32; 3]; 2] = [[5, 1, 1], [64, 1, 1]];
const SHARED_BYTES: u32 = 4 * 67;
const TWO_SMS: Room = Room { partition_sms: 2, fence_sms: 2, last_sm: !0, workers_per_sm: 1 };

static SOURCE: LazyLock<String> =
    LazyLock::new(|| compile(&fixture("yielding/kernels.cu"), "-arch=sm_90"));

fn kind<'r>(rig: &'r Rig<'r>, name: &str) -> Subject<'r> {
    rig.subject(name, SHAPE, SHARED_BYTES).unwrap_or_else(|| panic!("{name} has no yield point"))
}

/// Gives the number of suspensions.
fn explore(subject: &Subject<'_>, seeds: Range<u64>) -> Result<u32, String> {
    seeds.into_par_iter().map(|seed| Ok(subject.explore(seed)?.suspensions)).sum()
}

#[test]
fn each_kind_of_loop_gives_the_originals_bits() {
    let module = Rewritten::new(&SOURCE);
    let mut rig = Rig::new(&module);
    // Enough to go round loops that nvcc has unrolled.
    *rig.arguments.last_mut().unwrap() = 18;
    for name in KINDS {
        let suspensions = explore(&kind(&rig, name), 0..12).unwrap();
        assert!(suspensions >= 5, "{name} was suspended {suspensions} times");
    }
}

/// Gives how many kernels were suspended, and how often in all.
fn explore_generated(seeds: Range<u64>) -> [u32; 2] {
    let (folder, kernels) =
        (Folder::new(), Vec::from_iter(seeds.map(|it| Kernel::small(it, true))));
    folder.write("kernels.cu", generated::source(&kernels));
    let module = Rewritten::new(&compile(&folder.path("kernels.cu"), "-arch=sm_90 -w"));
    let rig = Rig::new(&module);
    let suspensions =
        kernels.par_iter().filter_map(|Kernel { seed, name, source, shape, shared_bytes }| {
            let explored =
                explore(&rig.subject(name, *shape, *shared_bytes)?, 2 * seed..2 * seed + 2);
            Some(explored.unwrap_or_else(|fault| panic!("{fault}\n{source}")))
        });
    let suspensions: Vec<_> = suspensions.filter(|&it| it > 0).collect();
    [suspensions.len() as u32, suspensions.iter().sum()]
}

#[test]
fn generated_kernels_give_the_originals_bits() {
    let [suspended, _] = explore_generated(0..40);
    assert!(suspended >= 20, "{suspended}");
}

#[test]
#[ignore = "takes an hour of CPU time: run `scripts/test --long`"]
fn ten_thousand_generated_kernels_give_the_originals_bits() {
    let (mut suspended, mut times) = (0, 0);
    for first in (0..).step_by(100) {
        let counts = explore_generated(first..first + 100);
        (suspended, times) = (suspended + counts[0], times + counts[1]);
        println!("Of {} kernels, {suspended} were suspended, {times} times in all", first + 100);
        if suspended >= 10_000 {
            break;
        }
        assert!(2 * u64::from(suspended) > first);
    }
}

/// Holds the GPU once both its SMs have begun a block. Gives how many blocks had finished by the
/// time that the workers had left.
fn hold(host: &mut Host<'_>, gpu: &mut Gpu) -> Result<u32, String> {
    let first = vec![host.grid(Some(TARGETS[0]), gpu)];
    gpu.run_under(first, |gpu, _| {
        gpu.memory.set_word(TAKEN, u32::from(gpu.memory.word(TICKETS + 4) >= 2));
        false
    })?;
    gpu.memory.set_word(TAKEN, 0);
    Ok(gpu.memory.word(TICKETS))
}

#[test]
fn workers_leave_in_the_middle_of_their_blocks_unless_there_is_no_room() {
    let module = Rewritten::new(&SOURCE);
    let mut rig = Rig::new(&module);
    *rig.arguments.last_mut().unwrap() = 40;
    for name in ["strided", "tiled", "shuffles", "in_a_row"] {
        let subject = rig.subject(name, [[3, 1, 1], SHAPE[1]], 0).unwrap();
        for (slots, finished) in [(2, 0), (1, 1), (0, 2)] {
            let drive = |host: &mut Host<'_>, gpu: &mut Gpu| {
                (host.changes, host.cost, gpu.cycles) = (0, 0, None);
                assert_eq!(hold(host, gpu)?, finished, "{name}, with {slots} slots");
                host.run(gpu)
            };
            let Counts { suspensions, without_room } =
                subject.run(TWO_SMS, slots, &mut Rng::with_seed(1), drive).unwrap();
            assert_eq!((suspensions, without_room > 0), (slots, slots < 2), "{name}");
        }
    }
}
