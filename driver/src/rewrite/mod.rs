//! `smcc rewrite`: the passes on files of PTX or LLVM IR, with no nvcc.

mod input;
pub mod lower;
mod manifest;
mod nvvm;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum, value_parser};
use rayon::prelude::*;
use regex::Regex;
use smcc_passes::probe::{self, Probe};
use smcc_passes::{hook, partition};

use self::input::Input;
use self::manifest::{Manifest, Rewritten};
use crate::notes::Notes;
use crate::output::{self, Identity, Output};
use crate::probe::source::Source;
use crate::{text, values};

#[derive(Args)]
pub struct Arguments {
    /// Files of PTX or of LLVM IR (.ll, .bc), or - for PTX on standard input
    #[arg(required = true, value_name = "IN", value_parser = values::path())]
    inputs: Vec<PathBuf>,
    /// Where to write the one input [default: standard output]
    #[arg(short, value_name = "OUT", conflicts_with = "out_dir", value_parser = values::path())]
    output: Option<PathBuf>,
    /// Write each input under its own name in this folder
    #[arg(long, value_name = "DIR", value_parser = values::path())]
    out_dir: Option<PathBuf>,
    /// The passes to run
    #[arg(long, value_enum, default_value_t = Passes::Partition)]
    #[arg(value_parser = values::word(value_parser!(Passes)))]
    passes: Passes,
    /// Give each kernel a copy with this probe: a built-in, a .bpf.c or a .bpf.o
    #[arg(long = "probe", value_name = "P", value_parser = values::name())]
    probes: Vec<String>,
    /// Rewrite only the kernels whose name, mangled or not, matches
    #[arg(long, value_name = "REGEX", value_parser = values::regex())]
    kernel: Option<Regex>,
    /// The GPU for LLVM IR that names none [default: sm_75]
    #[arg(long, value_name = "sm_XX", value_parser = values::word(values::name()))]
    arch: Option<String>,
    /// Write a manifest of what was made, as JSON, instead of printing the remarks
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    report: Option<PathBuf>,
    /// Print each kernel's remarks, even where there are so many that they would be summed up
    #[arg(long)]
    remarks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Passes {
    /// A twin of each kernel
    Partition,
    /// That, and a second twin with yield points in its long loops
    Yield,
    /// No twins
    None,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut probe_files = Vec::new();
    let probes = arguments.probes.iter().map(|spec| load(spec, &mut probe_files));
    let (names, probes): (Vec<_>, Vec<_>) = probes.collect::<Result<_>>()?;
    let jobs: Vec<_> = arguments.inputs.iter().zip(outputs(arguments)?).collect();
    check_outputs(arguments, &jobs, probe_files)?;
    let files = jobs.par_iter().map(|(input, output)| rewrite(input, output, &probes, arguments));
    let files = files.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    let twins = files.iter().flat_map(|it| &it.remarks).filter(|_| arguments.report.is_none());
    let notes = Notes::new(twins, files.iter().flat_map(|it| &it.probed));
    if arguments.remarks {
        notes.print_each()
    } else {
        notes.print_briefly()
    }
    let Some(path) = &arguments.report else { return Ok(()) };
    output::write(path, |sink| output::json(&Manifest::new(&names, &probes, &files), sink))
}

fn load(spec: &str, files: &mut Vec<PathBuf>) -> Result<(String, Probe)> {
    let source = Source::read_noting(spec, files)?;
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

/// A file of PTX may be rewritten in place, since the output holds all of the input.
fn check_outputs(
    arguments: &Arguments,
    jobs: &[(&PathBuf, PathBuf)],
    mut inputs: Vec<PathBuf>,
) -> Result<()> {
    let or_stream = |path: &Path, stream: &str| match path == Path::new("-") {
        true => PathBuf::from(stream),
        false => path.into(),
    };
    let flag = if arguments.out_dir.is_some() { "--out-dir" } else { "-o" };
    let mut outputs = Vec::new();
    for (input, output) in jobs {
        let (input, output) = (or_stream(input, "/dev/stdin"), or_stream(output, "/dev/stdout"));
        let replaced = output::replaced_file(&output).and_then(Identity::of);
        if input::is_ir(&input) || replaced != Identity::of(&input) {
            inputs.push(input);
        }
        outputs.push(Output::new(flag, output));
    }
    let report = arguments.report.as_ref().map(|path| or_stream(path, "/dev/stdout"));
    outputs.extend(report.map(|path| Output::new("--report", path)));
    output::check(&outputs, &inputs)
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
    let gets_twin = |kernel: &str| arguments.passes != Passes::None && is_chosen(kernel);
    let twins = partition::Options {
        select: Some(&gets_twin),
        adds_yield_points: arguments.passes == Passes::Yield,
        ..Default::default()
    };
    let twins = partition::run(source, twins).map_err(locate)?;
    output::write(output, |sink| text::write_pieces(twins.after(source), sink))?;
    let probed = probed.map(|it| it.manifest.kernels).unwrap_or_default();
    Ok(Rewritten { input: input.name, remarks: twins.remarks, probed })
}
