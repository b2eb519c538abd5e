//! Runs the program so that signals to smcc reach it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub fn run(mut command: Command) -> Result<ExitStatus> {
    // A signal that is ignored, as under nohup, stays so for the program.
    let caught = FORWARDED.into_iter().filter(|&signal| !is_ignored(signal)).chain([SIGCHLD]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught)?;
    // SAFETY: `prctl` is async-signal-safe. It passes on the one signal that cannot be caught.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    let child = command.spawn();
    let mut child =
        child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for signal in signals.wait() {
            // The terminal sends Ctrl-C and Ctrl-\ to the whole process group.
            let has_it = signal.si_code == libc::SI_KERNEL && signal.si_signo != SIGHUP;
            if signal.si_signo != SIGCHLD && !has_it {
                // SAFETY: the child has not been reaped, so the process id is still its own.
                unsafe { libc::kill(child.id() as libc::pid_t, signal.si_signo) };
            }
        }
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
