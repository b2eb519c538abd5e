//! The calls that end the process. An MPS client leaves the GPU first: at once in `_exit` and
//! `quick_exit`, and in `exit` if its work does not end soon.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{mem, process};

use super::{mps, signals};
use crate::cuda::{Device, at_load};
use crate::error::catch_panic;
use crate::probes;
use crate::submit::partitions;

const EXIT_PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

/// The process that has partitions, which a forked child does not.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Called once the driver has started, so that [`on_exit`] runs before the driver's handler.
pub fn arrange_shutdown(device: Device) {
    static ARRANGED: Once = Once::new();
    ARRANGED.call_once(|| {
        OWNER.store(process::id(), SeqCst);
        // SAFETY: the function takes nothing, and the library is never unloaded.
        unsafe { libc::atexit(on_exit) };
        if device.is_under_mps() {
            mps::become_client();
            signals::guard_all();
        }
    });
}

extern "C" fn on_exit() {
    if OWNER.load(SeqCst) == process::id() {
        catch_panic(shut_down);
    }
}

/// The program's own handlers may yet use the GPU, so it is left only if it will not go idle.
fn shut_down() {
    drop(mps::Turn::take());
    save_results();
    let start = Instant::now();
    while mps::is_client()
        && partitions::all().iter().any(|it| it.resources.backlog.may_have_work())
    {
        if start.elapsed() > EXIT_PATIENCE {
            drop(mps::leave());
            break;
        }
        std::thread::sleep(POLL);
    }
    partitions::all().iter().for_each(|it| _ = it.scheduler.stop());
}

/// Has what the probes have counted copied off the GPU.
pub fn save_results() {
    if OWNER.load(SeqCst) == process::id() {
        probes::take_last_snapshots();
    }
}

/// Nothing of the program's runs after this, and nothing else decides its status.
extern "C" fn on_immediate_exit() {
    if OWNER.load(SeqCst) == process::id() {
        save_results();
        mem::forget((smcc_signals::block_all(), mps::leave()));
    }
}

at_load!({
    unsafe extern "C" {
        safe fn at_quick_exit(handler: extern "C" fn()) -> c_int;
    }
    // It is registered before the program's handlers, and so runs after them.
    at_quick_exit(on_immediate_exit);
});

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    on_immediate_exit();
    loop {
        // SAFETY: it is a plain system call.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
