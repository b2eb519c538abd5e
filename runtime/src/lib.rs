//! `libsmcc.so`, which `smcc run` preloads into a program to hold it on a partition.
//!
//! [`hooks`] takes the program's calls to the driver and [`cuda`] makes the real ones. The `unsafe`
//! code is in those two, but for the mapping of the ledger. It holds no LLVM, since its host may
//! carry another.

mod cuda;
mod fence;
mod graph;
mod hooks;
mod kernel;
mod lane;
mod launch;
mod ledger;
mod partition;
mod queues;
mod route;
mod tuner;

use std::sync::LazyLock;

use smcc_abi::settings::{self, Settings};

/// Without them, as in a process that has cleared its environment, every hook passes calls on.
static SETTINGS: LazyLock<Option<Settings>> =
    LazyLock::new(|| serde_json::from_str(&std::env::var(settings::VARIABLE).ok()?).ok());

/// Unlike `eprintln!`, does not panic if standard error is closed.
fn warn(message: std::fmt::Arguments<'_>) {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "smcc: warning: {message}");
}
