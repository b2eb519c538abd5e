//! The ways to share a GPU, and the jobs that share it in one of them.

use std::process::Command;

use anyhow::Result;
use serde::Serialize;
use strum::{Display, VariantArray, VariantNames};

use crate::common::{YIELD_POINTS, source};
use crate::job::Job;
use crate::machine::{Machine, Program};

#[derive(Clone, Copy, PartialEq, Eq, Display, Serialize, VariantArray, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Arrangement {
    /// Nothing at all: the driver gives the jobs time slices.
    Slices,
    /// smcc with `--mps off`. All that follow run under MPS.
    Turns,
    /// Nothing more: each job has the whole GPU.
    Mps,
    /// The same, with a high stream priority for latency jobs and a low client priority for others.
    Priority,
    Green,
    /// Each job has a class, and no size.
    Smcc,
}

#[derive(Clone, Copy, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    Latency,
    Batch,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Framework {
    Cuda,
    Pytorch,
    Triton,
}

/// A job's place on the GPU, with the SMs of its green context. In a list, latency jobs come first,
/// and only the last has the SMs that fit in no group of 8.
#[derive(Clone, Copy, Serialize)]
pub struct Seat {
    pub class: Class,
    pub framework: Framework,
    pub sms: u32,
}

impl Seat {
    pub fn latency(framework: Framework, sms: u32) -> Self {
        Self { class: Class::Latency, framework, sms }
    }

    pub fn batch(framework: Framework, sms: u32) -> Self {
        Self { class: Class::Batch, framework, sms }
    }

    fn program(self, machine: &Machine) -> Result<Program> {
        let (script, role) = match (self.framework, self.class) {
            (Framework::Cuda, _) => return machine.compiled("job"),
            (Framework::Pytorch, Class::Latency) => ("llm", Some("decoder")),
            (Framework::Pytorch, Class::Batch) => ("llm", Some("trainer")),
            (Framework::Triton, _) => ("attention", None),
        };
        let script = source(&format!("sharing/jobs/{script}.py"));
        let words = ["python3".into(), "-B".into(), script.into()];
        Ok(words.into_iter().chain(role.map(Into::into)).collect())
    }
}

impl Arrangement {
    pub const USUAL: [Self; 5] =
        [Self::Slices, Self::Turns, Self::Priority, Self::Green, Self::Smcc];

    /// The one in which a job is timed alone, for comparison with this: with no smcc, and under MPS
    /// if this is.
    pub fn baseline(self) -> Self {
        if matches!(self, Self::Slices | Self::Turns) { Self::Slices } else { Self::Mps }
    }

    pub fn is_smcc(self) -> bool {
        matches!(self, Self::Turns | Self::Smcc)
    }

    /// That of the job in a seat, and of its tenant.
    pub fn name(self, class: Class, seat: usize) -> String {
        format!("{self}-{class}-{seat}")
    }

    /// Starts a job for each seat, without waiting for their greetings.
    fn start(self, machine: &Machine, seats: &[Seat]) -> Result<Team> {
        let start = |(index, seat): (usize, &Seat)| {
            let name = self.name(seat.class, index);
            let skipped = seats[..index].iter().map(|it| it.sms).sum();
            Job::start(&name, self.command(machine, &name, *seat, skipped)?)
        };
        seats.iter().enumerate().map(start).collect()
    }

    fn command(self, machine: &Machine, name: &str, seat: Seat, skipped: u32) -> Result<Command> {
        let (Seat { class, sms, .. }, program) = (seat, seat.program(machine)?);
        let mps = if self == Self::Turns { "off" } else { "auto" };
        let mut command = match self.is_smcc() {
            true => {
                machine.as_tenant(name, &["--class", &class.to_string(), "--mps", mps], &program)
            }
            false => machine.plainly(&program),
        };
        if seat.framework == Framework::Triton {
            command.env("TRITON_PTXAS_PATH", machine.ptxas()?).env("PTXAS_OPTIONS", YIELD_POINTS);
        }
        match (self, class) {
            (Self::Slices | Self::Turns, _) => machine.leave_mps(&mut command),
            (Self::Green, _) => _ = command.args(["green", &skipped.to_string(), &sms.to_string()]),
            (Self::Priority, Class::Latency) => _ = command.arg("priority"),
            (Self::Priority, Class::Batch) => _ = command.env("CUDA_MPS_CLIENT_PRIORITY", "1"),
            (Self::Mps | Self::Smcc, _) => {}
        }
        Ok(command)
    }
}

/// A job for each seat.
pub type Team = Vec<Job>;

/// Starts all the teams at once, and returns when each is ready, so that none is timed while
/// another starts.
pub fn assemble(machine: &Machine, ways: &[Arrangement], seats: &[Seat]) -> Result<Vec<Team>> {
    let teams = ways.iter().map(|it| it.start(machine, seats)).collect::<Result<Vec<_>>>()?;
    teams.iter().flatten().try_for_each(|job| job.greeting().map(drop))?;
    Ok(teams)
}
