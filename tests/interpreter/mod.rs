//! A GPU on the CPU, which runs small kernels from their PTX.
//!
//! It makes at random each choice that the hardware is free to make, and panics at what the ISA
//! leaves undefined: an access outside a variable, a collective without its own lane, or a barrier
//! that threads reach by different instructions. Its memory is sequentially consistent, and it
//! knows only the instructions that the tests meet.

mod arithmetic;
mod block;
mod cluster;
mod gpu;
mod memory;
mod program;
mod step;
mod thread;

pub use gpu::{BURST_NANOSECONDS, Gpu, Launch, Placement};
pub use memory::{Memory, POISON, number};
pub use program::Program;
pub use thread::{Deed, Event};
