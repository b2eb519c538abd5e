//! How time and memory grow with modules of each shape that could make a pass quadratic.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use wait4::Wait4;

use crate::common::SMCC;
use crate::common::figure::Figure;

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";
const ACCESS: &str = "ld.global.u32 %r2, [%rd];\nst.global.u32 [%rd+4], %r2;\n";
/// With it, a kernel's rounding must be looked into.
const PAIR: &str = "mul.f32 %r3, %r1, %r0;\nadd.f32 %r4, %r3, %r0;\nst.global.f32 [%rd], %r4;\n";
const LEAF: &str = "{\n.reg .b64 %rd;\ncvt.u64.u32 %rd, %ctaid.x;\nst.global.u8 [%rd], 0;\n}\n";
/// Linear growth gives 10, and quadratic 100. Larger inputs also miss the caches more often.
const MOST_GROWTH: f64 = 20.0;

/// A name, the smaller count, and the module for a count.
type Shape = (&'static str, usize, fn(usize) -> String);

const SHAPES: [Shape; 11] = [
    ("kernels", 1000, |n| each(0..n, |it| kernel(it, 9, ACCESS))),
    ("kernels with a variable each", 1000, |n| {
        let user = |it| kernel(it, 9, &format!("st.u32 [v{it}], %r0;\n"));
        each(0..n, |it| format!(".extern .shared .u32 v{it}[];\n{}", user(it)))
    }),
    ("loads and stores", 10_000, |n| kernel(0, 9, &ACCESS.repeat(n))),
    ("products with a branch before their sums", 2000, |n| {
        let pair = |it| {
            let branch = format!("@%p bra L{it};\n{ACCESS}L{it}:");
            format!("mul.f32 %r{it}, %r1, %r2;\n{branch} add.f32 %r1, %r{it}, %r0;\n")
        };
        kernel(0, n + 3, &format!("{ACCESS}{}st.global.f32 [%rd], %r1;\n", each(3..n + 3, pair)))
    }),
    ("nested branches", 5000, |n| {
        let ends = each((0..n).rev(), |it| format!("L{it}: bar.sync 0;\n"));
        kernel(0, 9, &(each(0..n, |it| format!("@%p bra L{it};\n")) + PAIR + &ends))
    }),
    ("nested loops", 5000, |n| {
        let ends = each((0..n).rev(), |it| format!("bar.sync 0;\n@%p bra L{it};\n"));
        kernel(0, 9, &(each(0..n, |it| format!("L{it}: {ACCESS}")) + PAIR + &ends))
    }),
    ("loops in a row", 2000, |n| {
        let one = |it| format!("L{it}: {ACCESS}add.u32 %r3, %r3, 1;\n@%p bra L{it};\n");
        kernel(0, 9, &(each(0..n, one) + "bar.sync 0;\n"))
    }),
    ("links in a chain that a loop carries", 20_000, |n| {
        let links = each(2..n, |it| format!("mov.u32 %r{it}, %r{};\n", it + 1));
        kernel(0, n + 3, &format!("L: {links}mov.u32 %r{n}, %r0;\nbar.sync 0;\n@%p bra L;\n"))
    }),
    ("jumps on the way to an exit", 1000, |n| {
        let jumps = each(0..n, |it| format!("bra L{it};\nL{it}:\n"));
        kernel(0, 9, &format!("{ACCESS}bar.sync 1;\n{jumps}"))
    }),
    ("functions that a kernel calls", 2000, |n| {
        let calls = each(0..n, |it| format!("call f{it};\n"));
        each(0..n, |it| format!(".func f{it}()\n{LEAF}")) + &kernel(0, 9, &calls)
    }),
    ("depth of calls", 5000, |n| {
        let callers = each(0..n, |it| format!(".func f{}()\n{{\ncall f{it};\n}}\n", it + 1));
        format!(".func f0()\n{LEAF}{callers}{}", kernel(0, 9, &format!("call f{n};\n")))
    }),
];

/// It gets no probes, since a manifest lists the sites of all its callees for each kernel.
const SHARED_CALLEES: Shape = ("kernels, and functions that they all reach", 1000, |n| {
    let callers = each(0..n, |it| format!(".func f{}()\n{{\ncall f{it};\n}}\n", it + 1));
    format!(
        ".func f0()\n{LEAF}{callers}{}",
        each(0..n, |it| kernel(it, 9, &format!("call f{n};\n")))
    )
});

pub fn figures() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    let shapes = SHAPES.map(|it| (it, &["--probe=bytes", "--probe=blocks"][..]));
    for ((name, count, module), probes) in shapes.into_iter().chain([(SHARED_CALLEES, &[][..])]) {
        let cost = |items| cost(items, probes);
        // What a tiny module costs is taken off, since it would hide growth.
        let [least, small, large] =
            [cost(module(3))?, cost(module(count))?, cost(module(10 * count))?];
        for (at, kind) in ["time", "memory"].into_iter().enumerate() {
            let growth = (large[at] - least[at]) / (small[at] - least[at]);
            let name = format!("{name}, {} over {count}: {kind}", 10 * count);
            figures.push(Figure::new(name, growth).at_most(MOST_GROWTH));
        }
    }
    Ok(figures)
}

/// The least time of the processor's, and memory, in which one thread adds probes and twins of both
/// kinds.
fn cost(items: String, probes: &[&str]) -> Result<[f64; 2]> {
    let (folder, mut least) = (tempfile::tempdir()?, [f64::MAX; 2]);
    fs::write(folder.path().join("in.ptx"), format!("{HEADER}{items}"))?;
    let mut command = Command::new(SMCC);
    command.args(["rewrite", "in.ptx", "--passes=yield"]).args(probes).current_dir(&folder);
    command.env("RAYON_NUM_THREADS", "1").stdout(Stdio::null());
    let said = &folder.path().join("said");
    for _ in 0..3 {
        let ended = command.stderr(File::create(said)?).spawn()?.wait4()?;
        ensure!(ended.status.success(), "{}: {}", ended.status, fs::read_to_string(said)?);
        let seconds = (ended.rusage.utime + ended.rusage.stime).as_secs_f64();
        least = [least[0].min(seconds), least[1].min(ended.rusage.maxrss as f64)];
    }
    Ok(least)
}

fn kernel(number: usize, registers: usize, statements: &str) -> String {
    format!(
        ".visible .entry k{number}(.param .u64 data)\n{{\n\
         .reg .b32 %r<{registers}>;\n.reg .b64 %rd;\n.reg .pred %p;\n\
         mov.u32 %r0, %tid.x;\nmov.u32 %r1, %ctaid.x;\nsetp.lt.u32 %p, %r1, 5;\n\
         ld.param.u64 %rd, [data];\nmad.wide.u32 %rd, %r0, 8, %rd;\n{statements}ret;\n}}\n"
    )
}

fn each(numbers: impl Iterator<Item = usize>, text: impl Fn(usize) -> String) -> String {
    numbers.map(text).collect()
}
