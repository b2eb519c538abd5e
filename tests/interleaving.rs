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
    fn new(seeds: Range<u64>, family: Family) -> Self {
        let kernels = Vec::from_iter(seeds.map(|it| Kernel::small(it, family)));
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
        let compare = |Kernel { seed, name, source, shape, .. }: &Kernel| {
            let entry = &*self.twins.iter().find(|it| it.0 == *name).unwrap().1;
            let Some((_, Companion::Twin(twin))) = Companion::parse(entry) else { return None };
            let suits = !twin.needs_whole_warps || shape[1][0].is_multiple_of(32);
            (suits && matches!(twin.form, Form::Loop { width: 2.. })).then_some(())?;
            let case = Case {
                program: &program,
                memory: &memory,
                arguments: &arguments,
                shared_bytes: 0,
                seed: *seed,
            };
            case.assert_agrees(name, entry, *shape, source);
            Some(entry)
        };
        self.kernels.par_iter().filter_map(compare).collect()
    }

    /// Each fault is a replacement in the twins' text.
    fn assert_finds(&mut self, faults: &[(&str, &str)]) {
        let right = self.text.clone();
        for (old, new) in faults {
            self.text = right.replace(old, new);
            assert!(catch_unwind(AssertUnwindSafe(|| self.compare())).is_err(), "{old}");
        }
    }
}

#[derive(Clone, Copy)]
struct Case<'c> {
    program: &'c Program<'c>,
    memory: &'c Memory,
    arguments: &'c [u64],
    shared_bytes: u32,
    seed: u64,
}

impl Case<'_> {
    fn assert_agrees(&self, name: &str, entry: &str, [grid, block]: [[u32; 3]; 2], source: &str) {
        let Some((_, Companion::Twin(twin))) = Companion::parse(entry) else { panic!("{entry}") };
        let (Self { program, arguments, shared_bytes, .. }, mut memory) =
            (*self, self.memory.clone());
        let [queue, strays] = [size_of::<Queue>(), 8].map(|it| memory.allocate(vec![0; it]));
        let run = |sms, launch| {
            let rng = Rng::with_seed(self.seed);
            let mut gpu = Gpu::new(memory.clone(), room(sms), Placement::Random, rng);
            gpu.disorder = 0.2;
            gpu.run(vec![launch]).unwrap_or_else(|fault| panic!("{fault}\n{source}"));
            gpu.memory
        };
        let mut original = Launch::new((program, name), [grid, block], arguments.to_vec());
        original.shared_bytes = shared_bytes;
        let expected = run(2, original);
        // With more workers, a step has fewer blocks.
        for sms in [1, 3] {
            let (workers, plan) = Dispatch::plan(twin, grid, shared_bytes, room(sms));
            let plan = Dispatch { queue, tickets: queue, strays, ..plan };
            let arguments = arguments.iter().copied().chain(plan.values());
            let mut launch = Launch::new((program, entry), [workers, block], arguments);
            launch.shared_bytes = dispatch::shared_bytes(shared_bytes);
            assert!(run(sms, launch) == expected, "{grid:?}, {block:?}\n{source}");
        }
    }
}

fn room(sms: u32) -> Room {
    Room { partition_sms: sms, fence_sms: sms, last_sm: !0, workers_per_sm: 1 }
}

/// Gives how many twins had each of the [`FEATURES`].
fn compare_all(seeds: Range<u64>) -> [usize; 3] {
    let module = Module::new(seeds, Family::Light);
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
    assert!(loops >= 800, "{loops}");
}

#[test]
fn the_comparison_finds_planted_faults() {
    // Blocks share their memory; a loop ends with its first block's; and an old flag lasts.
    Module::new(0..60, Family::Light).assert_finds(&[
        ("__smcc_shared0+", "__smcc_shared0+0*"),
        ("or.pred \t%smcc_p, %smcc_p, %smcc_1_in", "// "),
        ("mov.pred \t%smcc_1_again", "// "),
    ]);
}

#[test]
fn vectors_give_the_originals_bits_and_need_each_check() {
    let mut module = Module::new(0..150, Family::Elementwise);
    assert!(module.compare().len() >= 140);
    assert!(module.text.matches("$smcc_interleave:").count() >= 50);
    // A run or a row ends; a block is odd; a thread leaves; a vector is not aligned;
    // lanes disagree; and a step is run again.
    module.assert_finds(&[
        ("%smcc_a, 2, %smcc_tries_vectors", "%smcc_a, 1, %smcc_tries_vectors"),
        ("%smcc_a, 8, %smcc_fits", "%smcc_a, 5, %smcc_fits"),
        ("setp.eq.u32 \t%smcc_tries_vectors", "setp.ge.u32 \t%smcc_tries_vectors"),
        ("mov.pred \t%smcc_fits", "// "),
        ("setp.eq.and.u64 \t%smcc_fits", "// "),
        (
            "vote.sync.all.pred \t%smcc_tries_vectors, %smcc_fits, -1",
            "mov.pred %smcc_tries_vectors, %smcc_fits",
        ),
        ("%smcc_block_x, 1;\n\tbra.uni", "%smcc_block_x, 0;\n\tbra.uni"),
    ]);
}

/// The index comes to 2^32 in the middle of an aligned vector, so the bytes are 4 GiB apart.
#[test]
fn no_vector_spans_an_index_that_wraps_around() {
    let source = ".version 8.0 .target sm_90 .address_size 64
        .visible .entry k(.param .u64 in, .param .u64 out, .param .u32 edge) {
        .reg .b32 t, x, i, e, at, v; .reg .b64 from, to, a, b;
        mov.u32 t, %tid.x; mov.u32 x, %ctaid.x; mad.lo.u32 i, x, 32, t;
        ld.param.u32 e, [edge]; sub.u32 at, i, e;
        ld.param.u64 from, [in]; mad.wide.u32 a, at, 1, from; ld.global.u8 v, [a];
        ld.param.u64 to, [out]; mad.wide.u32 b, i, 4, to; st.global.u32 [b], v; ret; }";
    let rewrite = partition::run(source, partition::Options::default()).unwrap();
    let (text, entry) = (String::from_iter(rewrite.after(source)), &rewrite.remarks[0].companion);
    let compare = |text: &str| {
        let mut memory = Memory::default();
        let program = Program::load(text, &mut memory);
        let [low, high] = [1, 2].map(|it| memory.allocate(vec![it; 4096]));
        assert_eq!(high - low, 1 << 32);
        let out = memory.allocate(vec![0; 16384]);
        for edge in (6..4096).step_by(384) {
            let arguments = &[low + edge, out, edge];
            let case =
                Case { program: &program, memory: &memory, arguments, shared_bytes: 0, seed: 0 };
            case.assert_agrees("k", entry, [[128, 1, 1], [32, 1, 1]], source);
        }
    };
    compare(&text);
    assert!(
        catch_unwind(|| compare(&text.replace("setp.lt.and.u32 \t%smcc_fits", "// "))).is_err()
    );
}

#[test]
fn the_mailbox_lies_after_each_name_of_dynamic_shared_memory() {
    let source = ".version 8.0 .target sm_90 .address_size 64
        .extern .shared .align 16 .b8 early[]; .extern .shared .align 128 .b8 late[];
        .visible .entry k(.param .u64 out) { .reg .b32 t, x, own, v; .reg .b64 at;
        mov.u32 t, %tid.x; mov.u32 x, %ctaid.x; st.shared.u32 [early], x; bar.sync 0;
        mov.u32 own, late; mad.lo.u32 own, t, 4, own; st.shared.u32 [own], t; bar.sync 0;
        ld.shared.u32 v, [own]; ld.param.u64 at, [out]; mad.wide.u32 at, x, 4, at;
        red.global.add.u32 [at], v; ret; }";
    let rewrite = partition::run(source, partition::Options::default()).unwrap();
    let (text, entry) = (String::from_iter(rewrite.after(source)), &rewrite.remarks[0].companion);
    let compare = |text: &str| {
        let mut memory = Memory::default();
        let program = Program::load(text, &mut memory);
        let arguments = &[memory.allocate(vec![0; 256])];
        let case =
            Case { program: &program, memory: &memory, arguments, shared_bytes: 256, seed: 0 };
        case.assert_agrees("k", entry, [[64, 1, 1], [64, 1, 1]], source);
    };
    compare(&text);
    assert!(catch_unwind(|| compare(&text.replace("max.u32 \t%smcc_mailbox", "// "))).is_err());
}
