//! What the passes, the runtime and the driver must agree on. Plain data and arithmetic: no PTX,
//! no CUDA, no LLVM.

#![forbid(unsafe_code)]

pub mod companion;
pub mod control;
pub mod demangle;
pub mod dispatch;
pub mod image;
pub mod injection;
pub mod ledger;
pub mod maps;
pub mod probe;
pub mod ring;
pub mod settings;
pub mod tracer;
pub mod yielding;
