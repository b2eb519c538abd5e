//! The runtime's errors, and how the user hears of them.

use std::fmt;
use std::panic::{self, AssertUnwindSafe, Location};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{call} gave CUDA error {code}")]
    Driver { call: &'static str, code: u32 },
    /// The driver would have waited for work that may be waiting for the program.
    #[error("the GPU was busy, and the driver {0} only when it is idle")]
    Busy(&'static str),
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// Says what has failed, before why.
    pub fn context(self, what: impl fmt::Display) -> Self {
        format!("{what}: {self}").into()
    }
}

macro_rules! from_messages {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(cause: $source) -> Self {
                Self::Other(cause.to_string())
            }
        }
    )*};
}

from_messages!(
    &str,
    String,
    rustix::io::Errno,
    std::io::Error,
    std::ffi::NulError,
    serde_json::Error,
    smcc_registry::Error
);

pub trait Logged<T> {
    /// For a failure that the caller can go on without. It is written to `SMCC_LOG`.
    fn logged(self) -> Option<T>;
}

impl<T, E: fmt::Display> Logged<T> for std::result::Result<T, E> {
    #[track_caller]
    fn logged(self) -> Option<T> {
        let place = Location::caller();
        self.inspect_err(|error| log::warn!("{place}: {error}")).ok()
    }
}

/// Runs `work` for the program's own code, which a panic would abort. Gives nothing after one.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Tells the user at once.
pub fn warn(message: fmt::Arguments<'_>) {
    smcc_signals::print_line(format!("smcc: warning: {message}"));
}
