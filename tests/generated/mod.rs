//! Seeded random kernels, whose twins and probed copies must compute what they do, bit for bit.

mod elementwise;
mod kernel;
mod shape;

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use serde_json::Value;

pub use self::kernel::{Family, Kernel};
use self::shape::Shape;
use crate::interpreter::{Memory, POISON};
use crate::support::{Folder, GPU, Run, SMCC, fixture};
use crate::yielding::with_random_holds;

const SMALL_TURNS: u64 = 3;
const SECONDS: u32 = 300;
/// The programs take these in turn.
const PROBES: [&str; 7] = [
    "bytes",
    "memtrace,size=accesses=64K",
    "blocks",
    "pages.bpf.c",
    "banks",
    "coalescing",
    "divergence",
];

/// A program that prints a line for each of its kernels, in order.
struct Batch {
    folder: Folder,
    kernels: Vec<Kernel>,
    remarks: String,
}

impl Batch {
    fn build(seeds: Range<u64>, family: Family, flags: &str) -> Self {
        let (folder, kernels) =
            (Folder::new(), Vec::from_iter(seeds.map(|it| Kernel::new(it, family))));
        let (mut sources, mut runs) = (String::new(), String::new());
        for kernel @ Kernel { name, source, .. } in &kernels {
            sources += source;
            runs += &format!("  harness.run(\"{name}\", {name}, {});\n", launch(kernel));
        }
        let main = format!("int main() {{\n  Harness harness;\n{runs}}}\n");
        folder.write("program.cu", format!("#include \"harness.cuh\"\n{sources}{main}"));
        let flags = format!("--smcc-remarks -std=c++17 -O1 -w {flags} program.cu -I");
        let remarks = folder.command(SMCC, &flags).arg(fixture("generated")).succeed().stderr;
        let mut declines = remarks.lines().filter(|it| it.contains("no twin"));
        assert!(declines.all(|it| it.ends_with("[rounding]")), "{remarks}");
        Self { folder, kernels, remarks }
    }

    fn remark(&self, kernel: &Kernel) -> &str {
        let name = format!(" {}: ", kernel.name);
        self.remarks.lines().find_map(|line| Some(line.split_once(&name)?.1)).unwrap()
    }

    fn describe(&self, kernel: &Kernel) -> String {
        let (Kernel { seed, source, .. }, launch) = (kernel, launch(kernel));
        format!("seed {seed}, <<<{launch}>>>, {}\n{source}", self.remark(kernel))
    }

    /// Runs the program under a command that ends in `timeout`. Names the kernel that stops it.
    fn digests(&self, program: &str, words: &str) -> Vec<String> {
        let ended = self.folder.command(program, &format!("{words} {SECONDS} ./program")).end();
        let lines = ended.stdout.lines().filter(|line| !line.starts_with("FAIL"));
        let digests = Vec::from_iter(lines.map(String::from));
        let unfinished = self.kernels.get(digests.len()).map(|it| self.describe(it));
        assert!(
            ended.status.success() && unfinished.is_none(),
            "{program} {words}: {}\n{}{}",
            ended.status,
            ended.stderr,
            unfinished.unwrap_or_default()
        );
        digests
    }

    /// Gives the report's kernels.
    fn assert_agrees(&self, expected: &[String], options: &str) -> Vec<Value> {
        let words = format!("run {options} --mps off --report report.json --rows 1 -- timeout");
        let actual = self.digests(SMCC, &words);
        let wrong = (0..self.kernels.len()).filter(|&at| actual[at] != expected[at]);
        let wrong = Vec::from_iter(wrong.map(|at| self.describe(&self.kernels[at])));
        assert!(wrong.is_empty(), "with {options}, these differ:\n{}", wrong.join("\n"));
        let mut report: Value = serde_json::from_str(&self.folder.read("report.json")).unwrap();
        serde_json::from_value(report["kernels"].take()).unwrap()
    }

    /// Gives how many kernels ran as twins, and how many probed.
    fn compare(&self, turn: usize) -> [usize; 2] {
        std::fs::copy(fixture("probes/pages.bpf.c"), self.folder.path("pages.bpf.c")).unwrap();
        let _shared = GPU.read();
        let expected = self.digests("timeout", "");
        let twins =
            self.assert_agrees(&expected, &format!("--sms {} --route twin", [8, 3][turn % 2]));
        let (probe, route) = (PROBES[turn % PROBES.len()], ["fence", "twin", "twin"][turn % 3]);
        let probed =
            self.assert_agrees(&expected, &format!("--sms 8 --route {route} --probe {probe}"));
        println!("{} and the kernels after it agree, also with {probe}", self.kernels[0].name);
        [
            twins.iter().filter(|it| it["launches"][0]["route"] == "twin").count(),
            probed.iter().filter(|it| it["probed_launches"].as_u64() > Some(0)).count(),
        ]
    }
}

/// Gives how many kernels were suspended.
fn suspend_all(seeds: Range<u64>, each: u64) -> usize {
    let build = |first| {
        let flags = "--smcc-yield-points -arch=native -o program";
        Batch::build(first..first + each, Family::LongLoops, flags)
    };
    let batches: Vec<_> =
        Vec::from_iter(seeds.step_by(each as usize)).into_par_iter().map(build).collect();
    let suspend = |batch: &Batch| {
        let (_alone, expected) = (GPU.write(), batch.digests("timeout", ""));
        let kernels = with_random_holds(&batch.folder, || {
            batch.assert_agrees(&expected, "--sms 8 --route twin")
        });
        kernels.iter().filter(|it| it["suspensions"].as_u64() > Some(0)).count()
    };
    batches.iter().map(suspend).sum()
}

fn assert_all_agree(family: Family, programs: u64, each: u64) {
    let build =
        |turn: u64| Batch::build(turn * each..(turn + 1) * each, family, "-arch=native -o program");
    let batches: Vec<_> = (0..programs).into_par_iter().map(build).collect();
    let turns = batches.par_iter().enumerate().with_max_len(1);
    let counts: Vec<_> = turns.map(|(turn, it)| it.compare(turn)).collect();
    let [twins, probed] = [0, 1].map(|way| counts.iter().map(|it| it[way] as u64).sum::<u64>());
    println!("Of {} kernels, {twins} ran as twins and {probed} probed", programs * each);
    // A twin that needs whole warps is not used on an odd block.
    assert!(10 * twins.min(probed) >= 9 * programs * each);
}

/// The text of a file that defines `kernels`.
pub fn source(kernels: &[Kernel]) -> String {
    let harness = format!("#include \"{}\"\n", fixture("generated/harness.cuh").display());
    kernels.iter().fold(harness, |text, it| text + &it.source)
}

/// Those of any small kernel, for the interpreter.
pub fn arguments(memory: &mut Memory) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(0);
    let input = memory.allocate(Vec::from_iter((0..1 << 15).map(|_| rng.u8(..))));
    let [out, cells] = [(); 2].map(|()| memory.allocate(vec![POISON; 1 << 14]));
    let [floats, doubles] =
        [[0.73_f32, -0.91].map(|it| it.to_bits().into()), [0.61_f64, -0.57].map(f64::to_bits)];
    [&[input, out, out, 0, cells, 1 << 40][..], &floats, &doubles, &[SMALL_TURNS]].concat()
}

/// As C++ arguments.
fn launch(&Kernel { shape: [grid, block], shared_bytes, .. }: &Kernel) -> String {
    format!("{}, {}, {shared_bytes}", Shape(grid), Shape(block))
}

#[test]
fn every_form_of_twin_is_generated() {
    let batch = Batch::build(0..32, Family::Mixed, "-arch=sm_90 -c --keep");
    let ptx = batch.folder.read("program.ptx");
    let mut forms = BTreeMap::<_, u32>::new();
    for kernel in &batch.kernels {
        let name = format!("{}__smcc", kernel.name);
        let twin = ptx.split(".entry ").find(|it| it.starts_with(&name)).unwrap();
        let form = match batch.remark(kernel) {
            remark if remark.contains("one block a worker") => "single",
            remark if remark.contains("blocks at a time") => "interleaved",
            _ if twin.contains("%smcc_next_") => "lookahead",
            _ => "loop",
        };
        *forms.entry(form).or_default() += 1;
    }
    assert_eq!(forms.len(), 4, "{forms:?}");
}

#[test]
fn ptxas_takes_vectors_of_every_element() {
    let batch = Batch::build(0..60, Family::Elementwise, "-arch=sm_90 -c");
    let code = batch.folder.command("cuobjdump", "-sass program.o").succeed().stdout;
    assert!(batch.kernels.iter().all(|it| batch.remark(it).contains("4 blocks at a time")));
    assert!(["LDG.E.64", "LDG.E.128", "STG.E.64", "STG.E.128"].iter().all(|it| code.contains(it)));
}

#[test]
#[ignore = "needs a GPU"]
fn copies_compute_what_their_originals_do() {
    assert_all_agree(Family::Mixed, PROBES.len() as u64, 30);
}

#[test]
#[ignore = "needs a GPU"]
fn elementwise_copies_compute_what_their_originals_do() {
    assert_all_agree(Family::Elementwise, 3, 40);
}

#[test]
#[ignore = "needs a GPU, and an hour of CPU time: run `scripts/test --long`"]
fn ten_thousand_copies_compute_what_their_originals_do() {
    assert_all_agree(Family::Mixed, 80, 125);
}

#[test]
#[ignore = "needs a GPU"]
fn suspended_kernels_compute_what_their_originals_do() {
    assert!(suspend_all(0..120, 30) >= 40);
}

#[test]
#[ignore = "needs a GPU, and hours of CPU time: run `scripts/test --long`"]
fn ten_thousand_suspended_kernels_compute_what_their_originals_do() {
    assert!(suspend_all(0..24_000, 125) >= 10_000);
}
