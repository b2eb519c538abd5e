//! The real driver, behind safe functions.
//!
//! cudarc gives the types and constants, but not the calls: it finds functions with `dlsym`, which
//! in this process leads to our hooks, and it reads each status into an enum that a newer driver
//! can overrun.

pub mod api;
mod arguments;
mod context;
mod exports;
mod function;
mod graph;
mod image;
mod input;
mod library;
mod linker;
mod memory;
mod object;
mod stream;
pub mod tracer;

use cudarc::driver::sys::CUresult;

pub use self::arguments::{Arguments, Loan, Packed, Slot};
pub use self::context::{Primary, RelaxedCapture, SmGroups};
pub use self::function::{Attribute, Geometry, LaunchConfig, LaunchDetails};
pub use self::graph::{BatchNode, KernelNode, KernelNodeV1, NodeKind, NodeParameters, OwnedNode};
pub use self::image::Image;
pub use self::input::Input;
pub use self::library::{Symbol, exported_name, open_driver, real_dlopen, real_dlsym, redirect};
pub(crate) use self::library::{at_load, next};
pub use self::linker::{JitOptions, LinkInput};
pub use self::memory::{Mapped, Memory, MemoryKind, Shared, Staging, share, unshare};
pub use self::object::Object;
pub use self::stream::{OwnedEvent, Stopwatch};
use crate::error::{Error, Result};

/// What the driver returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub struct Status(u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self::of(CUresult::CUDA_ERROR_INVALID_VALUE);
    pub const NOT_FOUND: Self = Self::of(CUresult::CUDA_ERROR_NOT_FOUND);
    pub const NOT_READY: Self = Self::of(CUresult::CUDA_ERROR_NOT_READY);
    pub const OUT_OF_MEMORY: Self = Self::of(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    pub const UNKNOWN: Self = Self::of(CUresult::CUDA_ERROR_UNKNOWN);

    const fn of(result: CUresult) -> Self {
        Self(result as u32)
    }

    /// Whether it is one of the errors that end a context: a kernel's, an ECC error, or MPS's.
    pub fn is_fault(self) -> bool {
        use CUresult::*;
        let faults = [
            CUDA_ERROR_ILLEGAL_ADDRESS,
            CUDA_ERROR_LAUNCH_TIMEOUT,
            CUDA_ERROR_ASSERT,
            CUDA_ERROR_HARDWARE_STACK_ERROR,
            CUDA_ERROR_ILLEGAL_INSTRUCTION,
            CUDA_ERROR_MISALIGNED_ADDRESS,
            CUDA_ERROR_INVALID_ADDRESS_SPACE,
            CUDA_ERROR_INVALID_PC,
            CUDA_ERROR_LAUNCH_FAILED,
            CUDA_ERROR_TENSOR_MEMORY_LEAK,
            CUDA_ERROR_ECC_UNCORRECTABLE,
            CUDA_ERROR_CONTAINED,
            CUDA_ERROR_MPS_RPC_FAILURE,
            CUDA_ERROR_MPS_CLIENT_TERMINATED,
            CUDA_ERROR_UNKNOWN,
        ];
        faults.map(Self::of).contains(&self)
    }

    /// Does `more` if the call has succeeded.
    pub fn and_so(self, more: impl FnOnce()) -> Self {
        if self == Self::SUCCESS {
            more();
        }
        self
    }

    /// For a call of the program's own that has been passed on.
    pub fn result(self) -> Result<()> {
        self.of_call("the program's call")
    }

    fn of_call(self, call: &'static str) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(Error::Driver { call, code: self.0 }) }
    }
}

impl<T> From<Result<T>> for Status {
    fn from(result: Result<T>) -> Self {
        match result {
            Ok(_) => Self::SUCCESS,
            Err(Error::Driver { code, .. }) => Self(code),
            Err(error) => {
                log::error!("{error}");
                Self::UNKNOWN
            }
        }
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(usize);
    )*};
}

// Only the driver and the program's own calls make handles, so passing one on is as safe as the
// program is. The default is null.
handles! {
    Context
    GreenContext
    Stream
    Event
    Module
    Library
    Link
    /// A `CUfunction`, or a `CUkernel`, which launches take in its place.
    Function
    Graph
    Node
    Executable
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Device(pub i32);

/// Makes a call that answers through a pointer.
fn get<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// What `fill` writes to an array of `count` elements. The driver refuses an empty one.
fn list<T: Clone + Default>(
    count: u32,
    fill: impl FnOnce(*mut T, u32) -> Result<()>,
) -> Result<Vec<T>> {
    let mut all = vec![T::default(); count as usize];
    if count > 0 {
        fill(all.as_mut_ptr(), count)?;
    }
    Ok(all)
}
