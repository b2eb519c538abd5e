//! `smcc rewrite`: the passes on PTX files, with no nvcc.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use rayon::prelude::*;
use regex::Regex;
use serde::Serialize;
use smcc_passes::Remark;
use smcc_passes::partition::{self, Options};

use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// PTX files, or - for standard input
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
    /// Rewrite only the kernels whose name, mangled or not, matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Write the remarks to this file as JSON, instead of to standard error
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Passes {
    Partition,
    None,
}

#[derive(Serialize)]
struct Report {
    format: u32,
    files: Vec<Rewritten>,
}

#[derive(Serialize)]
struct Rewritten {
    input: String,
    kernels: Vec<Remark>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let jobs: Vec<_> = arguments.inputs.iter().zip(outputs(arguments)?).collect();
    let files = jobs.par_iter().map(|(input, output)| rewrite(input, output, arguments));
    let files = files.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    match &arguments.report {
        Some(path) => text::write_json(path, &Report { format: 1, files })?,
        None => files.iter().for_each(|file| text::print_remarks(&file.kernels)),
    }
    Ok(())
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
        ensure!(taken.insert(name), "two inputs are named {}", name.display());
        Ok(folder.join(name))
    });
    let outputs = outputs.collect::<Result<_>>()?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(outputs)
}

fn rewrite(input: &Path, output: &Path, arguments: &Arguments) -> Result<Rewritten> {
    let (name, source) = if input == Path::new("-") {
        ("<stdin>".to_owned(), std::io::read_to_string(std::io::stdin()))
    } else {
        (input.display().to_string(), std::fs::read_to_string(input))
    };
    let source = source.with_context(|| format!("cannot read {name} as PTX text"))?;
    // ptxas refuses a byte-order mark, and stops at the NUL with which NVRTC ends its PTX.
    let source = source.trim_start_matches('\u{FEFF}').trim_end_matches('\0');
    let select = |kernel: &str| {
        let matches = |it: &Regex| it.is_match(kernel) || it.is_match(&text::demangle(kernel));
        arguments.passes == Passes::Partition && arguments.kernel.as_ref().is_none_or(matches)
    };
    let options = Options { select: Some(&select), ..Options::default() };
    let rewrite = partition::run(source, options).map_err(|error| anyhow!("{name}:{error}"))?;
    text::write_file(output, rewrite.after(source))?;
    Ok(Rewritten { input: name, kernels: rewrite.remarks })
}
