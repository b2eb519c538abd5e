//! Which MPS daemon serves a tenant. Under one, the kernels of several processes run side by side.
//!
//! Private daemons are started and stopped under the registry's lock. Each has a new folder, since
//! one that has been told to quit may go on for as long as it has a client. It is killed with the
//! container or job step in which it was started, so it serves only the tenants of that.

mod daemon;

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use smcc_abi::settings::Size;
use smcc_registry::{Domain, Registry, TenantTable};

pub use self::daemon::TOOL;
use self::daemon::{Daemon, PIPES};
use crate::cache;

const DEFAULT_PIPES: &str = "/tmp/nvidia-mps";
/// CUDA runs without MPS if it finds no daemon.
const NO_PIPES: &str = "/nonexistent";
const PRIVATE_PREFIX: &str = "smcc-mps-";
const CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
const PRIORITY: &str = "CUDA_MPS_CLIENT_PRIORITY";
/// The driver widens a green context to this share of the GPU, so a fence would not hold.
const PERCENTAGE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

/// A daemon that runs.
pub struct Service {
    pipes: PathBuf,
    pub is_private: bool,
}

impl Service {
    pub fn domain(&self) -> Domain {
        domain(&self.pipes)
    }
}

/// Keeps this process's own use of CUDA away from any daemon, which could refuse it and would wait
/// for it to end. Returns the pipe folder that was configured.
///
/// # Safety
///
/// The process must have no other thread.
pub unsafe fn stay_out() -> PathBuf {
    let configured = env::var_os(PIPES).unwrap_or_else(|| DEFAULT_PIPES.into());
    // SAFETY: the caller's promise.
    unsafe { env::set_var(PIPES, NO_PIPES) };
    configured.into()
}

pub fn is_running(pipes: &Path) -> Result<bool> {
    Daemon(pipes).is_running()
}

/// The share of a GPU that MPS's own variable asks for, as Slurm sets it.
pub fn allowance() -> Option<Size> {
    format!("{}%", env::var(PERCENTAGE).ok()?.trim()).parse().ok()
}

/// The `configured` daemon if there is one, and else a private one.
pub fn find_or_start(
    configured: &Path,
    registry: &Registry,
    table: &TenantTable,
) -> Result<Service> {
    let prefix = format!("{PRIVATE_PREFIX}{}-", home());
    let configured = configured.canonicalize().ok().map(|it| (it, false));
    let near = folders(registry, &prefix).filter(|it| is_used(it, table)).map(|it| (it, true));
    for (pipes, is_private) in configured.into_iter().chain(near) {
        if Daemon(&pipes).is_running()? {
            return Ok(Service { pipes, is_private });
        }
    }
    let mut folder = tempfile::Builder::new();
    folder.prefix(&prefix).permissions(Permissions::from_mode(0o700));
    let pipes = folder.tempdir_in(registry.folder())?.keep();
    Daemon(&pipes).start().inspect_err(|_| stop(&pipes))?;
    Ok(Service { pipes, is_private: true })
}

pub fn stop_unused(registry: &Registry, table: &TenantTable) {
    let unused = folders(registry, PRIVATE_PREFIX).filter(|pipes| !is_used(pipes, table));
    unused.for_each(|pipes| stop(&pipes));
}

/// Makes a program a client of this daemon, or of none.
pub fn direct(program: &mut Command, service: Option<&Service>) {
    program.env_remove(PERCENTAGE).env(PIPES, service.map_or(NO_PIPES.as_ref(), |it| &*it.pipes));
    if service.is_some() {
        // MPS lowers the default from 8 to 2, and streams that share one wait for each other.
        program.env(CONNECTIONS, env::var_os(CONNECTIONS).unwrap_or("8".into()));
    }
}

/// Lets other clients' blocks go ahead of those that the program's kernels have yet to start.
pub fn lower_priority(program: &mut Command) {
    program.env(PRIORITY, env::var_os(PRIORITY).unwrap_or("1".into()));
}

/// Names the container and the job step that this process is in.
fn home() -> String {
    let namespaces = ["pid", "mnt"].map(|it| fs::read_link(format!("/proc/self/ns/{it}")).ok());
    cache::digest((namespaces, ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(env::var_os)))
}

/// The folder of a daemon that could not be told stays, for the next edit to try again.
fn stop(pipes: &Path) {
    if Daemon(pipes).quit() {
        _ = fs::remove_dir_all(pipes);
    }
}

fn folders(registry: &Registry, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(registry.folder()).into_iter().flatten().flatten();
    entries
        .filter(move |it| it.file_name().to_string_lossy().starts_with(prefix))
        .map(|it| it.path())
}

fn is_used(pipes: &Path, table: &TenantTable) -> bool {
    let domain = domain(pipes);
    table.tenants.iter().any(|it| it.domain == domain)
}

fn domain(pipes: &Path) -> Domain {
    pipes.metadata().map_or(Domain::Alone, |it| Domain::Mps { device: it.dev(), inode: it.ino() })
}
