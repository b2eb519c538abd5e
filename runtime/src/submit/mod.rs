//! Takes each kernel, graph and large copy into a partition.
//!
//! All go the same way: begin a [`submission`], gather facts, ask [`crate::policy::plan`], and
//! carry the plan out. [`kernel`] shows that from top to bottom.

mod gate;
pub mod graph;
pub mod kernel;
mod kernel_facts;
pub mod memory;
mod partition;
pub mod partitions;
mod repeat;
mod submission;
mod unheld;

pub use self::partition::{Partition, StreamCall};
pub use self::unheld::count_unheld;
