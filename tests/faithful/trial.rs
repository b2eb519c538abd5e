//! Many runs at once, each with a registry of its own, and each compared with a plain run.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::CLASSES;
use super::faults::{self, Fault, Faults};
use super::program::Program;
use super::run::{Gpu, Outcome, Running};
use crate::support::Folder;

/// No run starts later than this, so that a fault which slows them all is still reported soon.
const TIME_TO_START: Duration = Duration::from_secs(150);
const NEIGHBOUR_SMS: u32 = 24;
const MOST_SMS_BESIDE_ANOTHER: u32 = 124;

#[derive(Clone)]
pub struct Trial {
    pub program: Program,
    pub class: &'static str,
    /// The other options of `smcc run`.
    pub options: String,
    /// The class of a tenant that comes and goes while a program repeats. Beside one that does
    /// not, it comes before and goes after.
    pub neighbour: Option<&'static str>,
}

/// What came of a trial.
pub struct Verdict {
    pub trial: Trial,
    /// There is none if time ran out.
    pub outcome: Option<Outcome>,
    pub faults: Vec<Fault>,
}

pub struct Verdicts {
    pub of_trials: Vec<Verdict>,
    /// Those of the plain runs, which are the fixtures' own.
    pub plain_faults: Faults,
}

impl Trial {
    pub fn alone(program: &Program, class: &'static str, options: &str) -> Self {
        Self { program: program.clone(), class, options: options.to_owned(), neighbour: None }
    }

    pub fn in_each_class(program: &Program, options: &str) -> [Self; 3] {
        CLASSES.map(|class| Self::alone(program, class, options))
    }

    /// In each class, alone and beside a neighbour of each class.
    pub fn in_all_company(program: &Program, options: &str) -> Vec<Self> {
        let neighbours = CLASSES.map(Some).into_iter().chain([None]);
        let beside = |neighbour| {
            Self::in_each_class(program, options).map(|trial| Self { neighbour, ..trial })
        };
        neighbours.flat_map(beside).collect()
    }

    fn name(&self) -> String {
        let beside = self.neighbour.map(|class| format!(" beside {class}")).unwrap_or_default();
        format!("{} {}{beside}", self.options.trim_start_matches("--sms "), self.class)
    }

    pub fn may_borrow(&self) -> bool {
        self.class != "fixed"
    }

    /// Its program, which need not leave a partition that can be the whole GPU.
    fn expected(&self) -> Program {
        let program = self.program.clone();
        match self.may_borrow() && !program.must_leave.is_empty() {
            true => Program { must_leave: &[], may_leave: program.must_leave, ..program },
            false => program,
        }
    }

    /// A batch tenant uses gates, and its own SMs, only beside a latency tenant. So one that would
    /// be alone gets such a neighbour with no work, if there is room.
    fn idle_neighbour(&self, gpu: &Gpu, tenants: &Folder) -> Option<Running> {
        let sms: u32 = self.options.split(' ').nth(1)?.parse().ok()?;
        let command = ["sh", "-c", "echo '# round'; exec cat"].map(String::from).into();
        let idle = Program { command, repeats: true, ..self.program.clone() };
        let start = || gpu.start(&idle, tenants, Some("--class latency"));
        let mut running = (self.class == "batch" && sms <= MOST_SMS_BESIDE_ANOTHER).then(start)?;
        running.await_that(|it| it.rounds() > 0);
        Some(running)
    }

    /// Also gives the neighbour's faults.
    fn run(&self, gpu: &Gpu) -> (Outcome, Vec<Fault>) {
        let (tenants, options) =
            (Folder::new(), format!("{} --class {}", self.options, self.class));
        let start = || gpu.start(&self.program, &tenants, Some(&options));
        let Some(class) = self.neighbour else {
            let (idle, mut running) = (self.idle_neighbour(gpu, &tenants), start());
            running.await_rounds(self.program.repeats.into());
            let outcome = running.end();
            idle.map(Running::end);
            return (outcome, Vec::new());
        };
        let serving = Program::built("neighbour").repeating();
        let arrive = || {
            let options = format!("--sms {NEIGHBOUR_SMS} --class {class}");
            let mut neighbour = gpu.start(&serving, &tenants, Some(&options));
            neighbour.await_rounds(1);
            neighbour
        };
        let (outcome, neighbour) = if self.program.repeats {
            let mut running = start();
            running.await_rounds(1);
            let neighbour = arrive();
            // The second of these is the first that is wholly beside it.
            running.await_rounds(2);
            let neighbour = neighbour.end();
            (running.end(), neighbour)
        } else {
            let neighbour = arrive();
            (start().end(), neighbour.end())
        };
        let of_neighbour = faults::of_run(&neighbour, &neighbour, &serving).into_iter();
        (outcome, of_neighbour.map(|fault| Fault { case: "neighbour".into(), ..fault }).collect())
    }
}

/// Does the jobs in order, with this many under way. Those that are too late give nothing.
fn in_parallel<T: Send>(
    at_once: usize,
    jobs: usize,
    job: impl Fn(usize) -> T + Sync,
) -> Vec<Option<T>> {
    let (start, results) = (Instant::now(), Mutex::new(Vec::from_iter((0..jobs).map(|_| None))));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(at_once).build().unwrap();
    pool.install(|| {
        (0..jobs).take_while(|_| start.elapsed() < TIME_TO_START).par_bridge().for_each(|index| {
            let result = job(index);
            results.lock().unwrap()[index] = Some(result);
        });
    });
    results.into_inner().unwrap()
}

/// Runs each trial, and each of their programs plainly.
pub fn judge(gpu: &Gpu, trials: &[Trial], at_once: usize) -> Verdicts {
    let mut programs = Vec::new();
    for Trial { program, .. } in trials {
        if !programs.contains(&program) {
            programs.push(program);
        }
    }
    let run = |index: usize| match programs.get(index) {
        Some(program) => (gpu.run(program, None), Vec::new()),
        None => trials[index - programs.len()].run(gpu),
    };
    let mut plain = in_parallel(at_once, programs.len() + trials.len(), run);
    let held = plain.split_off(programs.len());
    let plain = Vec::from_iter(plain.into_iter().map(|run| run.expect("time ran out at once").0));

    let mut plain_faults = Faults::default();
    for (program, outcome) in programs.iter().zip(&plain) {
        plain_faults.add(&program.name, "THE PLAIN RUN", faults::failures(outcome, outcome));
    }
    if gpu.has_mps() != gpu.has_had_mps_client() {
        plain_faults.add("MPS", "every run", [Fault::new("the daemon had no client", "")]);
    }
    let verdict = |(trial, run): (&Trial, Option<(Outcome, Vec<Fault>)>)| {
        let Some((outcome, mut faults)) = run else {
            let faults = vec![Fault::new("time ran out before it could run", "")];
            return Verdict { trial: trial.clone(), outcome: None, faults };
        };
        let index = programs.iter().position(|program| **program == trial.program).unwrap();
        faults.extend(faults::of_run(&outcome, &plain[index], &trial.expected()));
        if !trial.may_borrow() {
            faults.extend(faults::escapes(&outcome));
        }
        Verdict { trial: trial.clone(), outcome: Some(outcome), faults }
    };
    Verdicts { of_trials: trials.iter().zip(held).map(verdict).collect(), plain_faults }
}

impl Verdicts {
    /// Adds the faults that `check` finds in each outcome.
    pub fn and_check(mut self, check: impl Fn(&Trial, &Outcome) -> Option<Fault>) -> Self {
        for Verdict { trial, outcome, faults } in &mut self.of_trials {
            faults.extend(outcome.as_ref().and_then(|outcome| check(trial, outcome)));
        }
        self
    }

    #[track_caller]
    pub fn assert_faultless(self) {
        let mut all = self.plain_faults;
        for Verdict { trial, faults, .. } in self.of_trials {
            all.add(&trial.program.name, &trial.name(), faults);
        }
        all.assert_none();
    }
}
