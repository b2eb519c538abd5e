//! The transformations. Each takes text and gives text and remarks; none does I/O.

#![forbid(unsafe_code)]

mod analysis;
mod cloning;
mod contraction;
pub mod detach;
pub mod hook;
pub mod ir;
mod llvm;
mod parallel;
pub mod partition;
pub mod probe;
mod remark;
mod template;
pub mod waiting;

pub use remark::{NoYield, Obstacle, Outcome, Remark, YieldPoints};
