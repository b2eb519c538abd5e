//! The transformations. Each takes text and gives text and remarks; none does I/O.

#![forbid(unsafe_code)]

mod contraction;
mod copy;
pub mod detach;
pub mod hook;
pub mod ir;
mod llvm;
pub mod partition;
pub mod probe;
mod remark;

pub use remark::{Obstacle, Outcome, Remark};
