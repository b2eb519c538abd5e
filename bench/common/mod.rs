//! What the benchmarks share: building their programs, and the figures in their tables.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod figure;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

pub const SMCC: &str = env!("CARGO_BIN_EXE_smcc");
pub const YIELD_POINTS: &str = "--smcc-yield-points";

/// The path of a file in `bench/`.
pub fn source(name: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../bench")).join(name)
}

pub fn compile(name: &str, program: &Path, more_flags: &str) -> Result<()> {
    let flags = ["-O2", "-std=c++17", "--extended-lambda", "-arch=native", "-lcuda"];
    let flags = flags.into_iter().chain(more_flags.split_whitespace());
    output(Command::new(SMCC).args(flags).arg(source(name)).arg("-o").arg(program)).map(drop)
}

pub fn output(command: &mut Command) -> Result<String> {
    let ended = command.stdin(Stdio::null()).output()?;
    ensure!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
    Ok(String::from_utf8(ended.stdout)?)
}

/// A line of what `kernels/bench.cu` prints.
pub struct Timing {
    pub kernel: String,
    pub way: String,
    pub microseconds: f64,
    pub digest: String,
}

impl Timing {
    pub fn read(output: &str) -> Result<Vec<Self>> {
        let read = |line: &str| {
            let words = Vec::from_iter(line.split(' ').map(str::to_owned));
            let Ok([kernel, way, time, digest]) = <[_; 4]>::try_from(words) else {
                bail!("cannot read `{line}`");
            };
            Ok(Self { kernel, way, microseconds: time.parse()?, digest })
        };
        ensure!(!output.is_empty(), "no kernel's name has that in it");
        output.lines().map(read).collect()
    }
}

/// The least value that more than `share` of them do not exceed.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).or(values.last()).copied()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let logs: Vec<_> = values.into_iter().map(f64::ln).collect();
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

pub fn shown(value: Option<f64>, digits: usize) -> String {
    value.map_or("-".into(), |it| format!("{it:.digits$}"))
}
