//! Yield points: a block that is suspended at any time, and resumed on any SM, must leave the
//! original's bits.

mod assembler;
mod gpu;
mod rig;

use std::mem::offset_of;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use fastrand::Rng;
use rayon::prelude::*;
use smcc_abi::control::ControlBlock;
use smcc_abi::dispatch::Room;
use smcc_abi::yielding;

pub use self::gpu::with_random_holds;
use self::rig::{Counts, Rewritten, Rig, Subject};
use crate::generated::{self, Family, Kernel};
use crate::hooks::compile;
use crate::interpreter::Gpu;
use crate::protocol::host::{CONTROL, Host, TAKEN, TARGETS, TICKETS};
use crate::support::{Folder, fixture};

/// Those of `fixtures/yielding/kernels.cu` that get yield points, and how it launches them.
const KINDS: [&str; 14] = [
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
    "uneven_rows",
];
const SHAPE: [[u32; 3]; 2] = [[5, 1, 1], [64, 1, 1]];
const SHARED_BYTES: u32 = 4 * 67;
/// Enough to go round loops that have been unrolled.
const TURNS: u64 = 44;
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
    *rig.arguments.last_mut().unwrap() = TURNS;
    for name in KINDS {
        let suspensions = explore(&kind(&rig, name), 0..12).unwrap();
        assert!(suspensions >= 5, "{name} was suspended {suspensions} times");
    }
}

/// Gives the suspensions of each kernel that has had any. It tries a few launches for that.
fn explore_generated(seeds: Range<u64>) -> Vec<u32> {
    let (folder, kernels) =
        (Folder::new(), Vec::from_iter(seeds.map(|it| Kernel::small(it, Family::LongLoops))));
    folder.write("kernels.cu", generated::source(&kernels));
    let module = Rewritten::new(&compile(&folder.path("kernels.cu"), "-arch=sm_90"));
    let rig = Rig::new(&module);
    let suspensions = |Kernel { seed, name, source, shape, shared_bytes }: &Kernel| {
        let subject = rig.subject(name, *shape, *shared_bytes)?;
        let launches = (8 * seed..8 * seed + 8).map(|it| subject.explore(it));
        let mut launches =
            launches.map(|it| it.unwrap_or_else(|fault| panic!("{fault}\n{source}")));
        launches.find(|it| it.suspensions > 0).map(|it| it.suspensions)
    };
    kernels.par_iter().filter_map(suspensions).collect()
}

#[test]
fn generated_kernels_give_the_originals_bits() {
    let suspended = explore_generated(0..60).len();
    assert!(suspended >= 30, "{suspended}");
}

#[test]
#[ignore = "takes half an hour of CPU time: run `scripts/test --long`"]
fn ten_thousand_suspended_kernels_give_the_originals_bits() {
    let mut suspensions = Vec::new();
    for first in (0..30_000).step_by(100) {
        suspensions.extend(explore_generated(first..first + 100));
        let (kernels, times) = (suspensions.len(), suspensions.iter().sum::<u32>());
        println!("Of {} kernels, {kernels} were suspended, {times} times in all", first + 100);
        if kernels >= 10_000 {
            return;
        }
    }
    panic!("too few kernels were suspended");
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

#[test]
fn a_block_that_is_suspended_after_the_next_grid_has_come_and_gone_gets_another() {
    let module = Rewritten::new(&SOURCE);
    let mut rig = Rig::new(&module);
    *rig.arguments.last_mut().unwrap() = 40;
    let drive = |host: &mut Host<'_>, gpu: &mut Gpu| {
        (host.changes, host.cost, host.loses_grids, gpu.cycles) = (0, 0, false, None);
        // The first grid has given its notice, and the host has answered with one for other SMs.
        gpu.memory.set_word(CONTROL + offset_of!(ControlBlock, last_serials) as u64, 1);
        hold(host, gpu)?;
        host.grid(Some(TARGETS[1]), gpu);
        host.run(gpu)
    };
    let counts = kind(&rig, "strided").run(TWO_SMS, 2, &mut Rng::with_seed(1), drive);
    assert_eq!(counts.map(|it| it.suspensions), Ok(2));
}

#[test]
fn a_throttled_block_rests_in_its_loop() {
    const NANOSECONDS_A_BYTE: u64 = 2000;
    let module = Rewritten::new(&SOURCE);
    let mut rig = Rig::new(&module);
    *rig.arguments.last_mut().unwrap() = 20;
    let subject = rig.subject("strided", [[2, 1, 1], SHAPE[1]], 0).unwrap();
    let time = |cost| {
        let mut time = 0;
        let drive = |host: &mut Host<'_>, gpu: &mut Gpu| {
            (host.changes, host.cost, gpu.cycles) = (0, cost, Some(500));
            let start = gpu.nanoseconds;
            host.run(gpu).map(|()| time = gpu.nanoseconds - start)
        };
        assert_eq!(subject.run(TWO_SMS, 2, &mut Rng::with_seed(1), drive), Ok(Counts::default()));
        time
    };
    // Each thread loads a word and adds to one in each turn. The last charges are not waited for.
    let due = NANOSECONDS_A_BYTE * 2 * 64 * 20 * 8;
    let [free, throttled] = [0, yielding::cost(1.0 / NANOSECONDS_A_BYTE as f64)].map(time);
    assert!(
        free < due / 10 && (due * 7 / 10..due * 11 / 10).contains(&throttled),
        "{free}, {throttled} of {due}"
    );
}

#[test]
fn the_exploration_finds_planted_faults() {
    // Each line is left out where it follows the one before it here.
    for (name, before, line) in [
        ("tiled", "", "st.global.b32 \t[%smcc_saved_at+128]"),
        ("tables", "", "st.shared.b8"),
        ("tables", "%smcc_end, -4;", "%smcc_offset, %smcc_thread, 4"),
        ("arrays", "", "st.local.b32 \t[%smcc_a]"),
        ("pipelined", "", "cp.async.wait_all;"),
        ("nested", "", "barrier.red.or.pred \t%smcc_p, 0, %smcc_p;"),
        ("nested", "$smcc_resume:", "%smcc_any_is_due"),
        ("shuffles", "", "vote.sync.any.pred \t%smcc_must_stop"),
        ("early_exits", "", "@%smcc_p bra.uni \t$smcc_done;"),
        ("early_exits", "@%smcc_p exit;", "[%smcc_saved_at], 0xFFFFFFFF;"),
        ("strided", "", "red.release.gpu.global.and.b32"),
        ("strided", "nanosleep", "bra \t$smcc_claim;"),
    ] {
        let mut module = Rewritten::new(&SOURCE);
        let lines = [""].into_iter().chain(module.text.lines()).zip(module.text.lines());
        let kept = lines.filter(|(last, this)| !(last.contains(before) && this.contains(line)));
        module.text = kept.flat_map(|(_, it)| [it, "\n"]).collect();
        let mut rig = Rig::new(&module);
        *rig.arguments.last_mut().unwrap() = TURNS;
        let subject = kind(&rig, name);
        let is_found =
            |seed| !matches!(catch_unwind(AssertUnwindSafe(|| subject.explore(seed))), Ok(Ok(_)));
        assert!((0..200).into_par_iter().any(is_found), "{line}");
    }
}
