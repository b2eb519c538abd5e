//! Leaving MPS. A client that dies with a kernel running faults every other client, so the daemon
//! is asked to take it off the GPU first.
//!
//! A signal may have interrupted anything, so leaving takes no lock and allocates nothing.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, mem, process, ptr};

use smcc_abi::settings;

use super::signals;
use crate::settings::SETTINGS;

const SCRIPT: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("leave_mps.sh"), "\0").as_bytes()) {
        Ok(script) => script,
        Err(_) => panic!("the script has a NUL in it"),
    };

const POLL: Duration = Duration::from_millis(1);

static CLIENT: OnceLock<Client> = OnceLock::new();
/// The thread that has the [`Turn`], or 0.
static HOLDER: AtomicI32 = AtomicI32::new(0);

/// All that the script is started with. The program may change or clear its own environment.
struct Client {
    process: u32,
    environment: Vec<*mut c_char>,
    files: libc::posix_spawn_file_actions_t,
    attributes: libc::posix_spawnattr_t,
}

// SAFETY: what the pointers point to is never written or freed.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

/// The right to end the process. Once it is off the GPU its other threads get errors, and would
/// otherwise end it with a status of their own.
pub struct Turn {
    is_outermost: bool,
}

pub fn become_client() {
    CLIENT.get_or_init(Client::new);
}

/// A child of the client is none, even while it shares the client's memory after `vfork`.
pub fn is_client() -> bool {
    client().is_some()
}

fn client() -> Option<&'static Client> {
    CLIENT.get().filter(|it| it.process == process::id())
}

/// Takes a client off the GPU, which it cannot use again.
pub fn leave() -> Option<Turn> {
    let (client, _blocked) = (client()?, smcc_signals::block_all());
    Turn::take().inspect(|_| client.run_script())
}

impl Turn {
    /// Waits while another thread has it.
    pub fn take() -> Option<Self> {
        client()?;
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        loop {
            match HOLDER.compare_exchange(0, thread, SeqCst, SeqCst) {
                Err(holder) if holder != thread => std::thread::sleep(POLL),
                taken => return Some(Self { is_outermost: taken.is_ok() }),
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_outermost {
            HOLDER.store(0, SeqCst);
        }
    }
}

impl Client {
    fn new() -> Self {
        let launchers = SETTINGS.as_ref().map(|it| it.path.clone());
        let paths = [launchers, env::var("PATH").ok(), Some("/usr/bin:/bin".into())];
        let path =
            Vec::from_iter(paths.into_iter().flatten().filter(|it| !it.is_empty())).join(":");
        let is_kept =
            |name: &_| !["PATH", "LD_PRELOAD", settings::VARIABLE].iter().any(|it| name == it);
        let variables = env::vars_os().filter(|(name, _)| is_kept(name));
        let entries = variables.chain([("PATH".into(), path.into())]).flat_map(|(name, value)| {
            CString::new([name.into_vec(), value.into_vec()].join(&b'='))
        });
        let environment = entries.map(CString::into_raw).chain([ptr::null_mut()]).collect();

        // The script has a session of its own, since signals to the program's group are not for it.
        // It needs free descriptors and the status of its children, which the program may not have.
        let flags = libc::POSIX_SPAWN_SETSID as i32
            | libc::POSIX_SPAWN_SETSIGMASK
            | libc::POSIX_SPAWN_SETSIGDEF;
        // SAFETY: both structures are initialised before they are set, and may be moved.
        unsafe {
            let (mut files, mut attributes) = (mem::zeroed(), mem::zeroed());
            libc::posix_spawn_file_actions_init(&mut files);
            libc::posix_spawn_file_actions_addclosefrom_np(&mut files, 3);
            libc::posix_spawnattr_init(&mut attributes);
            libc::posix_spawnattr_setflags(&mut attributes, flags as i16);
            libc::posix_spawnattr_setsigmask(&mut attributes, &smcc_signals::set(signals::fatal()));
            libc::posix_spawnattr_setsigdefault(
                &mut attributes,
                &smcc_signals::set([libc::SIGCHLD]),
            );
            Self { process: process::id(), environment, files, attributes }
        }
    }

    fn run_script(&self) {
        let Self { environment, files, attributes, .. } = self;
        let arguments = [c"/bin/sh".as_ptr(), c"-c".as_ptr(), SCRIPT.as_ptr(), ptr::null()];
        let (mut script, shell) = (0, arguments[0]);
        let (arguments, environment) = (arguments.as_ptr().cast(), environment.as_ptr());
        let is_interrupted = || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
        // SAFETY: both lists end in null, and the script is waited for. Whether or not the program
        // reaps children itself, the wait ends no sooner than the script.
        unsafe {
            if libc::posix_spawn(&mut script, shell, files, attributes, arguments, environment) == 0
            {
                while libc::waitpid(script, ptr::null_mut(), 0) < 0 && is_interrupted() {}
            }
        }
    }
}
