//! Times `smcc rewrite` as users call it. It needs no GPU. `docs/reference/performance.md` has the
//! figures.

#![allow(clippy::print_stdout)]

#[path = "../common/mod.rs"]
mod common;
mod growth;

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use smcc_abi::companion::Companion;
use wait4::Wait4;

use self::common::figure::{self, Figure};
use self::common::{SMCC, median, output, source};

const LARGE_BYTES: usize = 40_000_000;
const BUILT_IN: [&str; 7] =
    ["bytes", "blocks", "coalescing", "banks", "divergence", "tensor", "memtrace"];

struct Cost {
    milliseconds: f64,
    bytes: u64,
}

fn main() -> Result<ExitCode> {
    // These come first, since Linux counts this process's most memory so far as a child's too.
    let growth = growth::figures()?;
    let folder = tempfile::tempdir()?;
    let (large, small) =
        (&folder.path().join("large.ptx"), &source("../fixtures/ptx/triton_softmax.ptx"));
    let mut figures = Vec::new();
    for (file, name) in [("library", "Thrust's kernels"), ("mid_sized", "mid-sized kernels")] {
        let mut nvcc = Command::new("nvcc");
        nvcc.args(["-arch=sm_90", "-ptx", "-o", "-"]).arg(source(&format!("rewrite/{file}.cu")));
        let bytes = repeat(&output(&mut nvcc)?, large)? as f64;
        let Cost { milliseconds, bytes: memory } = time(large, None, 7)?;
        figures.extend([
            Figure::new(format!("40 MB of {name}: MB/s"), bytes / milliseconds / 1e3)
                .at_least(150.0),
            Figure::new("the same: memory over the input's size", memory as f64 / bytes)
                .at_most(6.0),
        ]);
    }
    figures
        .push(Figure::new("a small file: ms", time(small, None, 51)?.milliseconds).at_most(10.0));
    for probe in BUILT_IN {
        // The softmax has no site for these.
        let (input, name) = match probe {
            "divergence" | "tensor" => {
                (&source("../fixtures/ptx/triton_matmul.ptx"), "a matrix product")
            }
            _ => (small, "the same"),
        };
        let milliseconds = time(input, Some(probe), 21)?.milliseconds;
        figures.push(
            Figure::new(format!("{name} with `--probe {probe}`: ms"), milliseconds).at_most(30.0),
        );
    }
    figures.extend(growth);
    Ok(figure::conclude("`smcc rewrite`", &figures))
}

/// Writes a module that has the functions of `module` many times, under other names.
fn repeat(module: &str, path: &Path) -> Result<usize> {
    let (header, functions) = module.split_once(".address_size 64").context("it is no PTX")?;
    let copies = (0..LARGE_BYTES.div_ceil(functions.len()))
        .map(|it| functions.replace("_Z", &format!("_Z{it}_")));
    let text = format!("{header}.address_size 64{}", String::from_iter(copies));
    fs::write(path, &text)?;
    Ok(text.len())
}

/// The median time of so many runs, from start to exit, and their most memory.
fn time(input: &Path, probe: Option<&str>, runs: usize) -> Result<Cost> {
    let (folder, mut costs) = (tempfile::tempdir()?, Vec::new());
    let rewritten = &folder.path().join("out.ptx");
    for _ in 0..runs {
        _ = fs::remove_file(rewritten);
        let (mut command, start) = (Command::new(SMCC), Instant::now());
        command.arg("rewrite").arg(input).arg("-o").arg(rewritten).stderr(Stdio::null());
        let ended = command.args(probe.map(|it| format!("--probe={it}"))).spawn()?.wait4()?;
        costs.push(Cost {
            milliseconds: start.elapsed().as_secs_f64() * 1e3,
            bytes: ended.rusage.maxrss,
        });
        ensure!(ended.status.success(), "{command:?} failed");
    }
    check(&fs::read_to_string(input)?, &fs::read_to_string(rewritten)?, probe.is_some())?;
    let milliseconds =
        median(costs.iter().map(|it| it.milliseconds)).context("there was no run")?;
    Ok(Cost { milliseconds, bytes: costs.iter().map(|it| it.bytes).max().unwrap_or(0) })
}

/// The input is kept, and each kernel has a twin, of a probed copy if it `is_probed`.
fn check(input: &str, rewritten: &str, is_probed: bool) -> Result<()> {
    let added =
        rewritten.strip_prefix(input).context("the output does not start with the input")?;
    let twins = kernels(added).filter_map(Companion::parse);
    let twins = twins.filter(|(of, it)| {
        matches!(it, Companion::Twin(_)) && Companion::is_probed(of) == is_probed
    });
    let twinned = HashSet::<_>::from_iter(twins.map(|(of, _)| Companion::origin(of)));
    ensure!(!twinned.is_empty() && twinned == kernels(input).collect(), "a kernel has no twin");
    Ok(())
}

fn kernels(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.split(".entry ").skip(1).filter_map(|it| it.split('(').next())
}
