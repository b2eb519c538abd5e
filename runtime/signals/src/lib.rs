//! Keeps a library's own work from changing which signals its host program gets.

use std::io::{self, ErrorKind, Write};
use std::thread::{Builder, JoinHandle};
use std::{mem, ptr};

use libc::{c_int, sigset_t};

/// Keeps signals blocked in this thread, and in any that it starts, until it is dropped.
pub struct Blocked(sigset_t);

/// Signals are for the program's own threads, which may have blocked them in order to wait for
/// them.
pub fn spawn_without_signals(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let _blocked = block_all();
    Builder::new().name(name.to_owned()).spawn(work)
}

/// Writes a line to standard error in one piece. If the reader has left, the program gets no
/// SIGPIPE for that.
pub fn print_line(line: String) {
    let _blocked = Blocked(change_mask(libc::SIG_BLOCK, &set([libc::SIGPIPE])));
    let written = io::stderr().write_all((line + "\n").as_bytes());
    if written.is_err_and(|it| it.kind() == ErrorKind::BrokenPipe) {
        discard(libc::SIGPIPE);
    }
}

pub fn set(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: all zeros is the empty set, and a number that is no signal's is refused.
    unsafe {
        let mut set = mem::zeroed();
        signals.into_iter().for_each(|it| _ = libc::sigaddset(&mut set, it));
        set
    }
}

/// A signal handler may call this.
pub fn block_all() -> Blocked {
    let all = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    Blocked(change_mask(libc::SIG_BLOCK, &set(all)))
}

pub fn unblock(signal: c_int) {
    change_mask(libc::SIG_UNBLOCK, &set([signal]));
}

impl Drop for Blocked {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.0);
    }
}

/// Returns the mask that the thread had.
fn change_mask(how: c_int, signals: &sigset_t) -> sigset_t {
    let mut before = set([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, signals, &mut before) };
    before
}

/// Takes a signal that is blocked and pending, so that it is never delivered.
fn discard(signal: c_int) {
    // SAFETY: all zeros is a timeout that does not wait.
    unsafe { libc::sigtimedwait(&set([signal]), ptr::null_mut(), &mem::zeroed()) };
}
