//! `smcc rewrite`: the passes on files of PTX or LLVM IR, with no nvcc.

pub mod input;
mod manifest;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use rayon::prelude::*;
use regex::Regex;
use smcc_passes::probe::{self, Probe};
use smcc_passes::{hook, partition};

use self::input::Input;
use self::manifest::{Manifest, Rewritten};
use crate::probe::source::Source;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// Files of PTX or of LLVM IR (.ll, .bc), or - for PTX on standard input
    #[arg(required = true, value_name = "IN")]
    inputs: Vec<PathBuf>,
    /// Where to write the one input [default: standard output]
    #[arg(short, value_name = "OUT", conflicts_with = "out_dir")]
    output: Option<PathBuf>,
    /// Write each input under its own name in this folder
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// The passes to run
    #[arg(long, value_enum, default_value_t = Passes::Partition)]
    passes: Passes,
    /// Give each kernel a copy with this probe: a built-in, a .bpf.c or a .bpf.o
    #[arg(long = "probe", value_name = "P")]
    probes: Vec<String>,
    /// Rewrite only the kernels whose name, mangled or not, matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// The GPU for LLVM IR that names none [default: sm_75]
    #[arg(long, value_name = "sm_XX")]
    arch: Option<String>,
    /// Write a manifest of what was made, as JSON, instead of printing the remarks
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Passes {
    Partition,
    None,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let probes = arguments.probes.iter().map(|spec| load(spec));
    let (names, probes): (Vec<_>, Vec<_>) = probes.collect::<Result<_>>()?;
    let jobs: Vec<_> = arguments.inputs.iter().zip(outputs(arguments)?).collect();
    let files = jobs.par_iter().map(|(input, output)| rewrite(input, output, &probes, arguments));
    let files = files.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    files.iter().for_each(|file| text::print_unprobed(&file.probed));
    match &arguments.report {
        Some(path) => text::write_json(path, &Manifest::new(&names, &probes, &files))?,
        None => files.iter().for_each(|file| text::print_remarks(&file.remarks)),
    }
    Ok(())
}

fn load(spec: &str) -> Result<(String, Probe)> {
    let source = Source::read(spec)?;
    let probe = source.probe()?;
    Ok((source.name, probe))
}

fn outputs(arguments: &Arguments) -> Result<Vec<PathBuf>> {
    let Some(folder) = &arguments.out_dir else {
        ensure!(arguments.inputs.len() == 1, "several inputs need --out-dir");
        return Ok(vec![arguments.output.clone().unwrap_or_else(|| "-".into())]);
    };
    let mut taken = HashSet::new();
    let outputs = arguments.inputs.iter().map(|input| {
        let name = input.file_name().filter(|&name| name != "-");
        let name = name.with_context(|| format!("{} has no file name: use -o", input.display()))?;
        let name = Path::new(name);
        let name = if input::is_ir(name) { name.with_extension("ptx") } else { name.into() };
        ensure!(taken.insert(name.clone()), "two inputs would be written as {}", name.display());
        Ok(folder.join(name))
    });
    let outputs = outputs.collect::<Result<_>>()?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(outputs)
}

fn rewrite(
    input: &Path,
    output: &Path,
    probes: &[Probe],
    arguments: &Arguments,
) -> Result<Rewritten> {
    let input = Input::read(input, arguments.arch.as_deref())?;
    let locate = |error| anyhow!("{}:{error}", input.name);
    let is_chosen =
        |kernel: &str| arguments.kernel.as_ref().is_none_or(|it| text::names_kernel(it, kernel));
    let hooks = hook::Options { select: Some(&is_chosen), ..Default::default() };
    let probed = (!probes.is_empty()).then(|| probe::instrument(input.ptx(), probes, hooks, None));
    let probed = probed.transpose().map_err(locate)?;
    let source = probed.as_ref().map_or(input.ptx(), |it| &it.text);

    // The twins of a large module are written piece by piece, and never joined.
    let gets_twin = |kernel: &str| arguments.passes == Passes::Partition && is_chosen(kernel);
    let twins = partition::Options { select: Some(&gets_twin), ..Default::default() };
    let twins = partition::run(source, twins).map_err(locate)?;
    text::write_file(output, twins.after(source))?;
    let probed = probed.map(|it| it.manifest.kernels).unwrap_or_default();
    Ok(Rewritten { input: input.name, remarks: twins.remarks, probed })
}
