//! Where probes run, what they are told there, and how a probed kernel is launched.

use serde::{Deserialize, Serialize};

/// A kind of place in a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    /// In each thread, before its first instruction and at whichever exit it takes.
    Entry,
    Exit,
    /// In one thread of each block: before any has started, and once all have reached an exit.
    BlockStart,
    BlockEnd,
    /// Before a load, store, atomic or copy in this space, or in either.
    Access(Option<Space>),
    Barrier,
    /// Before a tensor-core instruction.
    Tensor,
    /// Before a conditional branch, whether or not the thread takes it.
    Branch,
    /// Before each instruction that has this name and these modifiers, as in `ld.v4`.
    Opcode(String),
    /// In a kernel of its own.
    Alone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Space {
    Global = 1,
    Shared = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Operation {
    Load = 1,
    Store = 2,
    Atomic = 3,
}

/// How many of a kernel's arguments a probe can read.
pub const ARGUMENTS: usize = 16;

/// How many sites a process can number. A probe knows that its own is below this, so an array of so
/// many entries needs no test of its bounds.
pub const SITES: u32 = 1 << 16;

/// What a probe's argument points at. A field that means nothing at a site is 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Context {
    /// Base plus offset: a generic address in global memory, and an offset in shared memory.
    pub address: u64,
    /// At an exit or a block's end, the time in nanoseconds at which the thread started. At a
    /// branch, 1 if it is taken. At a tensor-core instruction, this thread's share of the
    /// multiplies and adds.
    pub detail: u64,
    /// The bytes that this thread moves.
    pub size: u32,
    /// A [`Space`], and an [`Operation`].
    pub space: u32,
    pub operation: u32,
    pub line: u32,
    /// The process numbers its probed kernels, their [`Site`]s and their launches, each from 0.
    pub site: u32,
    pub kernel: u32,
    pub launch: u32,
    pub reserved: u32,
    /// The first eight bytes of each, widened with zeros.
    pub arguments: [u64; ARGUMENTS],
}

/// What the hook pass made of a module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The chosen kernels, in the module's order.
    pub kernels: Vec<Probed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probed {
    pub kernel: String,
    /// How many parameters the original has.
    pub parameters: usize,
    /// The name of its probed copy, or why it has none.
    pub entry: Result<String, String>,
    /// They are numbered from the parameter `__smcc_first_site`.
    pub sites: Vec<Site>,
    /// What its probes asked to see and will not, each as a sentence.
    pub omissions: Vec<String>,
}

/// The instructions of one kind that come from one line of source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// Empty, and 0, in code that was compiled without `-lineinfo`.
    pub file: String,
    pub line: u32,
    /// Such as `exit` or `global load`.
    pub kind: String,
}
