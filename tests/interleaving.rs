//! Blocks that share a thread must each leave the original's bits, whichever ways they go.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use rayon::prelude::*;
use smcc_abi::companion::{Companion, Form};
use smcc_abi::dispatch::{self, Dispatch, Queue, Room};
use smcc_passes::partition;

use crate::generated::{self, Family, Kernel};
use crate::hooks::compile;
use crate::interpreter::{Gpu, Launch, Memory, Placement, Program};
use crate::support::Folder;

/// What a twin's text has if its blocks share a loop, shared memory, or a collective.
const FEATURES: [&str; 3] = ["$smcc_turn", "__smcc_shared", "shfl.sync"];

struct Module {
    kernels: Vec<Kernel>,
    /// With its twins.
    text: String,
    twins: Vec<(String, String)>,
}

impl Module {
    fn new(seeds: Range<u64>) -> Self {
        let kernels = Vec::from_iter(seeds.map(|it| Kernel::small(it, Family::Light)));
        let folder = Folder::new();
        folder.write("kernels.cu", generated::source(&kernels));
        let source = compile(&folder.path("kernels.cu"), "-arch=sm_90");
        let rewrite = partition::run(&source, partition::Options::default()).unwrap();
        let text = rewrite.after(&source).collect();
        let twins = rewrite.remarks.into_iter().map(|it| (it.kernel, it.companion)).collect();
        Self { kernels, text, twins }
    }

    /// Compares each twin that interleaves with its original, and gives their names.
    fn compare(&self) -> Vec<&str> {
        let mut memory = Memory::default();
        let program = Program::load(&self.text, &mut memory);
        let arguments = generated::arguments(&mut memory);
        let [queue, strays] = [size_of::<Queue>(), 8].map(|it| memory.allocate(vec![0; it]));
        let compare = |Kernel { seed, name, source, shape: [grid, block], .. }: &Kernel| {
            let entry = &*self.twins.iter().find(|it| it.0 == *name).unwrap().1;
            let Some((_, Companion::Twin(twin))) = Companion::parse(entry) else { return None };
            let suits = !twin.needs_whole_warps || block[0].is_multiple_of(32);
            (suits && matches!(twin.form, Form::Loop { width: 2.. })).then_some(())?;
            let run = |sms, launch| {
                let rng = Rng::with_seed(*seed);
                let mut gpu = Gpu::new(memory.clone(), room(sms), Placement::Random, rng);
                gpu.disorder = 0.2;
                gpu.run(vec![launch]).unwrap_or_else(|fault| panic!("{fault}\n{source}"));
                gpu.memory
            };
            let expected =
                run(2, Launch::new((&program, name), [*grid, *block], arguments.clone()));
            // With more workers, a step has fewer blocks.
            for sms in [1, 3] {
                let (workers, plan) = Dispatch::plan(twin, *grid, 0, room(sms));
                let plan = Dispatch { queue, tickets: queue, strays, ..plan };
                let arguments = arguments.iter().copied().chain(plan.values());
                let mut launch = Launch::new((&program, entry), [workers, *block], arguments);
                launch.shared_bytes = dispatch::shared_bytes(0);
                assert!(run(sms, launch) == expected, "{grid:?}, {block:?}\n{source}");
            }
            Some(entry)
        };
        self.kernels.par_iter().filter_map(compare).collect()
    }
}

fn room(sms: u32) -> Room {
    Room { partition_sms: sms, fence_sms: sms, last_sm: !0, workers_per_sm: 1 }
}

/// Gives how many twins had each of the [`FEATURES`].
fn compare_all(seeds: Range<u64>) -> [usize; 3] {
    let module = Module::new(seeds);
    let text = |entry: &str| module.text.split(".entry ").find(|it| it.starts_with(entry)).unwrap();
    let twins = Vec::from_iter(module.compare().into_iter().map(text));
    println!("{} twins agree", twins.len());
    FEATURES.map(|feature| twins.iter().filter(|it| it.contains(feature)).count())
}

#[test]
fn generated_kernels_give_the_originals_bits() {
    let counts = compare_all(0..150);
    assert!(counts.iter().all(|&it| it >= 10), "{counts:?}");
}

#[test]
#[ignore = "takes minutes of CPU time: run `scripts/test --long`"]
fn ten_thousand_kernels_give_the_originals_bits() {
    let loops: usize = (0..10_000).step_by(200).map(|it| compare_all(it..it + 200)[0]).sum();
    assert!(loops >= 2000, "{loops}");
}

#[test]
fn the_comparison_finds_planted_faults() {
    let mut module = Module::new(0..60);
    let right = module.text.clone();
    // Blocks share their memory; a loop ends with its first block's; and an old flag lasts.
    for (old, new) in [
        ("__smcc_shared0+", "__smcc_shared0+0*"),
        ("or.pred \t%smcc_p, %smcc_p, %smcc_1_in", "// "),
        ("mov.pred \t%smcc_1_again", "// "),
    ] {
        module.text = right.replace(old, new);
        assert!(catch_unwind(AssertUnwindSafe(|| module.compare())).is_err(), "{old}");
    }
}
