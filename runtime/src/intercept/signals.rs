//! The signals that end the process. An MPS client leaves the GPU before it dies of one.
//!
//! [`on_signal`] stands in for each action that can lead to the default one without a call that we
//! see. The program is shown the action that it has asked for.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, sighandler_t, siginfo_t};
use rustix::thread::futex;

use super::mps;
use crate::cuda::next;
use crate::error::Logged;

/// The flags in which our action may differ from the program's.
const CHANGED_FLAGS: c_int = SA_ONSTACK | SA_RESETHAND | SA_SIGINFO;

/// The program's action for each signal, while ours stands in for it.
static ACTIONS: [Action; 65] =
    [const { Action { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) } }; 65];

/// The signal that a thread which must go on has left to ours, or 0.
static PASSED_ON: AtomicU32 = AtomicU32::new(0);

struct Action {
    handler: AtomicUsize,
    flags: AtomicI32,
}

unsafe extern "C" {
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// Those that can be caught, and whose default action ends the process.
pub fn fatal() -> impl Iterator<Item = c_int> {
    use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    let others = [SIGKILL, SIGSTOP, SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH];
    (1..32).filter(move |it| !others.contains(it)).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

pub fn guard_all() {
    let await_signal = || {
        while PASSED_ON.load(SeqCst) == 0 {
            futex::wait(&PASSED_ON, futex::Flags::PRIVATE, 0, None).ok();
        }
        die_of(PASSED_ON.load(SeqCst) as c_int);
    };
    if smcc_signals::spawn_without_signals("smcc signals", await_signal).logged().is_some() {
        fatal().for_each(guard);
    }
}

/// Stands in for the action that the signal has now, if that is needed.
fn guard(signal: c_int) {
    // SAFETY: all zeros is a valid action, and it is put back as it was read.
    unsafe {
        let mut action = mem::zeroed();
        if sigaction(signal, ptr::null(), &mut action) == 0 && needs_guard(signal, &action) {
            sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// The kernel resets a handler that has `SA_RESETHAND`, and `abort` resets one that returns.
fn needs_guard(signal: c_int, action: &libc::sigaction) -> bool {
    let may_end = match action.sa_sigaction {
        SIG_DFL => true,
        SIG_IGN => false,
        ours if ours == our_handler() => false,
        _ => action.sa_flags & SA_RESETHAND != 0 || signal == libc::SIGABRT,
    };
    may_end && mps::is_client() && fatal().any(|it| it == signal)
}

fn our_handler() -> sighandler_t {
    on_signal as *const () as sighandler_t
}

/// The program's handler may throw an exception through this one.
extern "C-unwind" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Action { handler, flags } = &ACTIONS[signal as usize];
    let handler = match flags.load(SeqCst) & SA_RESETHAND {
        0 => handler.load(SeqCst),
        _ => handler.swap(SIG_DFL, SeqCst),
    };
    if handler != SIG_DFL {
        type Handler = extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
        // SAFETY: it is the program's handler. One that takes only the signal ignores the rest.
        unsafe { mem::transmute::<sighandler_t, Handler>(handler)(signal, info, context) };
        if signal != libc::SIGABRT || !is_in_abort() {
            return;
        }
    }
    // SAFETY: the kernel has given it.
    if must_stop_thread(signal, unsafe { (*info).si_code }) {
        die_of(signal);
    } else if PASSED_ON.compare_exchange(0, signal as u32, SeqCst, SeqCst).is_ok() {
        futex::wake(&PASSED_ON, futex::Flags::PRIVATE, 1).ok();
    }
}

/// A signal to the process may interrupt the driver's own thread, for whose answer the daemon
/// waits. So only the main thread is kept waiting, or one that has caused the signal itself.
fn must_stop_thread(signal: c_int, code: c_int) -> bool {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ};
    let is_fault = [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP].contains(&signal) && code > 0;
    is_fault
        || code == libc::SI_TKILL
        || [SIGPIPE, SIGXFSZ].contains(&signal)
        || rustix::thread::gettid() == rustix::process::getpid()
        || !mps::is_client()
}

fn die_of(signal: c_int) {
    let _held = (smcc_signals::block_all(), mps::leave());
    // SAFETY: all zeros asks for the default action.
    unsafe {
        __sigaction(signal, &mem::zeroed(), ptr::null_mut());
        libc::raise(signal);
    }
    smcc_signals::unblock(signal);
}

/// Only the stack tells `abort` from a SIGABRT that the program will survive. libc's own calls, as
/// from `assert`, cannot be interposed.
fn is_in_abort() -> bool {
    type Visit = extern "C" fn(frame: *mut c_void, found: &mut bool) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, found: &mut bool) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, found: &mut bool) -> c_int {
        // SAFETY: the unwinder has just given the frame.
        *found = unsafe { _Unwind_GetRegionStart(frame) } == next!(abort: fn() -> !) as usize;
        // Anything but 0 ends the walk.
        c_int::from(*found)
    }
    let mut found = false;
    // SAFETY: `visit` takes what is passed on to it.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: these are the program's arguments, but for an action of ours.
    unsafe {
        let Some(asked) = ACTIONS.get(signal as usize) else {
            return __sigaction(signal, new, old);
        };
        let (handler, flags) = (asked.handler.load(SeqCst), asked.flags.load(SeqCst));
        let ours = new.as_ref().filter(|it| needs_guard(signal, it)).map(|it| asked.record(it));
        let status = __sigaction(signal, ours.as_ref().map_or(new, ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|it| status == 0 && it.sa_sigaction == our_handler())
        {
            old.sa_sigaction = handler;
            old.sa_flags = old.sa_flags & !CHANGED_FLAGS | flags & CHANGED_FLAGS;
        }
        status
    }
}

impl Action {
    /// Returns the action that stands in for the program's.
    fn record(&self, asked: &libc::sigaction) -> libc::sigaction {
        self.flags.store(asked.sa_flags, SeqCst);
        self.handler.store(asked.sa_sigaction, SeqCst);
        // After a stack has overflowed, only the thread's alternate one has room.
        let stack = if asked.sa_sigaction == SIG_DFL { SA_ONSTACK } else { 0 };
        let sa_flags = asked.sa_flags & !SA_RESETHAND | SA_SIGINFO | stack;
        libc::sigaction { sa_sigaction: our_handler(), sa_flags, ..*asked }
    }
}

/// Exports libc's other functions that set a handler, which do not call `sigaction` by that name.
macro_rules! setters {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            let real = next!($name: fn(c_int, sighandler_t) -> sighandler_t);
            // SAFETY: these are the program's arguments.
            let mut old = unsafe { real(signal, handler) };
            if old == our_handler() {
                old = ACTIONS[signal as usize].handler.load(SeqCst);
            }
            if mps::is_client() {
                guard(signal);
            }
            old
        }
    )*};
}

setters!(signal, bsd_signal, ssignal, sysv_signal, __sysv_signal, sigset);
