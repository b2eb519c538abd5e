//! Launches whose blocks must all be resident at once, and which do not fit their partition.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::faults::{self, Fault, Faults};
use super::program::Program;
use super::run::{Gpu, Outcome};
use super::trial::{Trial, judge};
use crate::support::Folder;

const WARNING: &str = "smcc: warning:";
const ADVICE: &str = "--visible-sms partition";

fn leaving(words: &str) -> Program {
    Program { must_leave: &["resident"], ..Program::built(words) }
}

fn too_large() -> Vec<Trial> {
    let with_twins = leaving("resident barrier/ cooperative/ large_clusters/").repeating();
    let with_ptx = leaving("resident_with_ptx barrier/ cooperative/ large_clusters/");
    // Only the launch tells that these two need their blocks resident.
    let without_ptx = leaving("resident_without_ptx cooperative/ large_clusters/");
    let mut trials = Trial::in_all_company(&with_twins, "--sms 8");
    trials
        .extend([with_ptx, without_ptx].map(|program| Trial::alone(&program, "fixed", "--sms 8")));
    trials
}

fn unless_all_resident(route: &str, outcome: &Outcome) -> Option<Fault> {
    let others = outcome.launches().filter(|launch| launch[1..] != [route, "resident"]);
    let others = BTreeSet::from_iter(others.map(|launch| launch.join(" ")));
    let what = format!("not every launch was `{route}` and `resident`");
    (!others.is_empty()).then(|| Fault::new(what, Vec::from_iter(others).join(", ")))
}

fn assert_all_leave(gpu: &Gpu, trials: &[Trial], at_once: usize) {
    let verdicts = judge(gpu, trials, at_once);
    let check = |trial: &Trial, outcome: &Outcome| {
        unless_all_resident("unfenced", outcome).filter(|_| !trial.may_borrow())
    };
    verdicts.and_check(check).assert_faultless();
}

#[test]
#[ignore = "needs a GPU"]
fn what_fits_only_the_gpu_runs_there_without_mps() {
    let trials = too_large();
    assert_all_leave(&Gpu::without_mps(), &trials, 12);
}

/// Two programs that each fill the GPU could wait for each other, so there is one at a time.
#[test]
#[ignore = "needs a GPU"]
fn what_fits_only_the_gpu_runs_there_with_mps() {
    let trials = too_large();
    assert_all_leave(&Gpu::with_mps(), &trials, 1);
}

#[test]
#[ignore = "needs a GPU"]
fn what_fits_the_fence_stays_there_with_no_warning() {
    let [with_twins, without_ptx] =
        ["resident barrier_of_36_sms/", "resident_without_ptx barrier/"];
    let mut trials = Trial::in_each_class(&Program::built(with_twins), "--sms 33").to_vec();
    let sized = Program::built(without_ptx);
    trials.push(Trial::alone(&sized, "fixed", &format!("--sms 32 {ADVICE}")));
    judge(&Gpu::without_mps(), &trials, trials.len())
        .and_check(|trial, outcome| {
            unless_all_resident("fence", outcome)
                .filter(|_| trial.program != sized && !trial.may_borrow())
        })
        .and_check(|_, outcome| {
            let warning = outcome.stderr.lines().find(|line| line.contains(WARNING));
            warning.map(|line| Fault::new("there was a warning", line))
        })
        .assert_faultless();
}

/// The closed kernel's first blocks wait for 7 s, and then it ends with a wrong result.
#[test]
#[ignore = "needs a GPU"]
fn warnings_come_while_the_program_runs() {
    let open = leaving("resident barrier/blocking").repeating();
    let closed = Program::built("resident_without_ptx barrier/blocking").repeating();
    let (gpu, mut faults) = (Gpu::without_mps(), Faults::default());
    for (program, wanted, least) in [(open, WARNING, 0), (closed, ADVICE, 5)] {
        let (tenants, start) = (Folder::new(), Instant::now());
        let mut running = gpu.start(&program, &tenants, Some("--sms 8"));
        let has_warned = |stderr: &str| {
            stderr.lines().any(|line| line.contains(WARNING) && line.contains(wanted))
        };
        let is_in_time = running.await_stderr(has_warned);
        let waited = start.elapsed();
        let outcome = running.end();
        let mut found = faults::of_report(&outcome, &program);
        if !is_in_time || waited < Duration::from_secs(least) {
            let what =
                format!("`{wanted}` did not come after {least} s and before the kernel's end");
            found.push(Fault::new(what, format!("{waited:.1?}: {}", outcome.complaint())));
        }
        faults.add(&program.name, "8 fixed", found);
    }
    faults.assert_none();
}
