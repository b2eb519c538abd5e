//! A process that stays up and obeys lines on its standard input, since starting one takes longer
//! than most measurements. It answers each line with a JSON object on one line, greets with one,
//! and ends when its input does. Times are microseconds of `CLOCK_MONOTONIC`.
//!
//! | Line | The job | Reply |
//! |---|---|---|
//! | `load WORK` | Prepares the work and poisons its outputs | The `bytes` that a launch streams |
//! | `serve DEADLINE ARRIVAL...` | Serves each in turn | `begins`, `ends`, and for any tokens their ends as `parts` |
//! | `repeat DEADLINE` | Launches without a break | `marks`: its start, then each end |
//! | `check` | Compares its outputs with a reference | `is_right`, and any `values` that must be a plain run's |
//!
//! Nothing is begun after a deadline.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantNames};

use crate::process::{Process, ensure_uninterrupted};

pub const SECOND: f64 = 1e6;
/// How long after it is due a reply may come.
const PATIENCE: f64 = 10.0 * SECOND;
/// PyTorch's libraries may have to come from disk.
const TIME_TO_START: f64 = 60.0 * SECOND;
/// `torch.compile` may have to compile.
const TIME_TO_LOAD: f64 = 120.0 * SECOND;

pub fn now() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 * SECOND + time.tv_nsec as f64 / 1e3
}

/// The names in `jobs/works.cuh`, and then those of `jobs/llm.py` and `jobs/attention.py`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Work {
    Sgemm,
    Add,
    L2,
    Gather,
    Copy,
    Triad,
    ScalarAdd,
    Strided,
    Fma,
    Matmul,
    Bodies,
    TensorMatmul,
    Eager,
    Graphed,
    Training,
    Compiled,
    Attention,
}

#[derive(Deserialize)]
pub struct Greeting {
    /// Nominal, in bytes a second.
    pub peak_bandwidth: Option<f64>,
}

pub struct Job {
    name: String,
    // Before the process, which is waited for once its input has ended.
    input: Sender<String>,
    output: Receiver<String>,
    _process: Process,
}

impl Job {
    pub fn start(name: &str, mut command: Command) -> Result<Self> {
        ensure_uninterrupted()?;
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let pipes = process.0.stdin.take().zip(process.0.stdout.take());
        let (mut stdin, stdout) = pipes.context("the job has no pipes")?;
        // Threads tend the pipes, which would block for ever on a job that hangs.
        let ((input, commands), (replies, output)) = (mpsc::channel::<String>(), mpsc::channel());
        std::thread::spawn(move || {
            commands.iter().try_for_each(|it| stdin.write_all(it.as_bytes()))
        });
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|it| replies.send(it))
        });
        Ok(Self { name: name.to_owned(), input, output, _process: process })
    }

    pub fn greeting(&self) -> Result<Greeting> {
        self.reply(now() + TIME_TO_START)
    }

    /// A job that has ended is noticed at its reply.
    pub fn send(&self, line: String) {
        _ = self.input.send(line + "\n");
    }

    pub fn reply<T: DeserializeOwned>(&self, due: f64) -> Result<T> {
        let (name, deadline) = (&self.name, due.max(now()) + PATIENCE);
        loop {
            ensure_uninterrupted()?;
            match self.output.recv_timeout(Duration::from_millis(100)) {
                Ok(line) => {
                    let reply = serde_json::from_str(&line);
                    return reply.with_context(|| format!("{name} said `{line:.200}`"));
                }
                Err(RecvTimeoutError::Timeout) => ensure!(now() < deadline, "{name} hangs"),
                Err(RecvTimeoutError::Disconnected) => bail!("{name} ended"),
            }
        }
    }
}

/// Has each job load its work, does `measure`, and checks every output. `measure` is given the
/// bytes that a launch of each work reads and writes.
pub fn checked<T>(
    jobs: &[Job],
    works: &[Work],
    measure: impl FnOnce(&[f64]) -> Result<T>,
) -> Result<T> {
    let pairs = Vec::from_iter(jobs.iter().zip(works.iter().copied()));
    let figures = measure(&load(&pairs)?)?;
    check(&pairs).map(|_| figures)
}

/// Gives the bytes that a launch of each work reads and writes.
pub fn load(jobs: &[(&Job, Work)]) -> Result<Vec<f64>> {
    #[derive(Deserialize)]
    struct Loaded {
        bytes: f64,
    }
    jobs.iter().for_each(|(job, work)| job.send(format!("load {work}")));
    let due = now() + TIME_TO_LOAD;
    jobs.iter().map(|(job, _)| Ok(job.reply::<Loaded>(due)?.bytes)).collect()
}

/// Gives each job's tokens or losses.
pub fn check(jobs: &[(&Job, Work)]) -> Result<Vec<Vec<f64>>> {
    #[derive(Deserialize)]
    struct Checked {
        is_right: bool,
        #[serde(default)]
        values: Vec<f64>,
    }
    jobs.iter().for_each(|(job, _)| job.send("check".into()));
    let values = |(job, work): &(&Job, Work)| {
        let Checked { is_right, values } = job.reply(now())?;
        ensure!(is_right, "{}: {work} gave a wrong result", job.name);
        Ok(values)
    };
    jobs.iter().map(values).collect()
}
