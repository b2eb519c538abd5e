//! PTX that parses and makes no sense, through every pass. ptxas refuses it; a pass must not panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use smcc_passes::probe::Compiler;
use smcc_passes::{detach, hook, partition};

use crate::built_in::load;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/ptx");
const MODULES: [&str; 7] =
    ["add", "calls", "declines", "protocol", "tile", "triton_softmax", "../toolchain/rounding"];
/// Those that the passes take apart, which the modules mostly lack.
const OPCODES: &str = "cp.async.cg.shared.global cp.async.bulk.shared::cluster.global.mbarrier \
    cp.async.bulk.tensor.2d.global.shared::cta cp.reduce.async.bulk.global.shared::cta.add.u32 \
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 wmma.load.a.sync.aligned.row.m16n16k16.f16 \
    mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 wgmma.mma_async.sync.aligned.m64n0k16.f32 \
    mma.sync.aligned.m99999999n99999999k99999999 tcgen05.mma st.bulk atom.cas.b128 red.v255.f32 \
    ld st.v0.u8 ld.param.u64 call call.uni brx.idx bra exit ret trap bar.red.or.pred bar.sync \
    addc.cc.u32 mul.f32 add.f32 shfl.sync.idx.b32 cvta.const.u64 mov.u64 setmaxnreg.inc";

/// Drops, repeats or moves a line, or swaps an opcode or an operand for another.
fn damage(lines: &mut Vec<String>, words: &[&str], rng: &mut Rng) {
    let (at, to) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let mut own = Vec::from_iter(split(&lines[at]));
    match rng.u8(..6) {
        0 => drop(lines.remove(at)),
        1 => lines.insert(to, lines[at].clone()),
        2 => lines.swap(at, to),
        _ if !lines[at].ends_with(';') || own.len() < 2 => {}
        choice => {
            let operand = rng.usize(1..own.len());
            match choice {
                3 => own[0] = rng.choice(Vec::from_iter(OPCODES.split_whitespace())).unwrap(),
                4 => own[operand] = words[rng.usize(..words.len())],
                _ => own.truncate(operand),
            }
            lines[at] = format!("{} {};", own[0], own[1..].join(", "));
        }
    }
}

fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', '\t', '\n', ',', ';']).filter(|it| !it.is_empty())
}

#[test]
fn no_pass_panics_on_damaged_modules() {
    let probes = ["bytes", "banks", "blocks", "tensor", "divergence"];
    let probes = probes.map(|it| load(&format!("{it}.bpf.c"), None)).map(|[it]| it);
    let (compiler, mut rewritten) = (Compiler::new(&probes), 0);
    let modules = MODULES.map(|it| std::fs::read_to_string(format!("{FOLDER}/{it}.ptx")).unwrap());
    let seeds = std::env::var("SEEDS").map_or(300, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, source) = (Rng::with_seed(seed), &modules[seed as usize % modules.len()]);
        let (mut lines, words) =
            (source.lines().map(str::to_owned).collect(), Vec::from_iter(split(source)));
        (0..rng.u8(1..8)).for_each(|_| damage(&mut lines, &words, &mut rng));
        let mut text = lines.join("\n") + "\n";
        let passes = AssertUnwindSafe(|| {
            text.extend(hook::run(&text, &compiler, Default::default()).ok()?.additions);
            text.extend(partition::run(&text, Default::default()).ok()?.additions);
            detach::run(&text).ok()
        });
        let ended =
            catch_unwind(passes).unwrap_or_else(|_| panic!("seed {seed}:\n{}", lines.join("\n")));
        rewritten += u64::from(ended.is_some());
    }
    assert!(rewritten > seeds / 4, "only {rewritten} came through every pass");
}
