//! What the hook pass asks of the probes that it splices in.

use std::sync::Arc;

use smcc_abi::probe::{Hook, Operation, Space};

pub trait Probes: Sync {
    /// A hash that is the same in every run, and differs for probes that would give other code.
    fn identity(&self) -> u64;

    /// How many arenas of maps a probed kernel is given.
    fn arenas(&self) -> usize;

    /// The programs, in the order in which those at one place run.
    fn attachments(&self) -> &[Attachment];

    /// The code of the program of that index.
    fn snippet(&self, program: usize, shape: Shape) -> Arc<Snippet>;
}

#[derive(Clone, Debug)]
pub struct Attachment {
    pub name: String,
    pub hook: Hook,
    /// With none, it is for all.
    pub kernels: Vec<String>,
}

/// All that code is specialised for. Sites of one shape share a snippet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub access: Option<(Space, Operation)>,
    /// Without one, it is [`Input::Size`].
    pub size: Option<u32>,
    pub counting: Counting,
    /// The module's.
    pub architecture: u32,
    pub version: (u32, u32),
}

/// Whether a snippet may keep [`Snippet::counters`], and how often it can run before their flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counting {
    Never,
    /// Its site is in no loop, so fewer than 2^27 times.
    Few,
    Many,
}

#[derive(Clone, Debug, Default)]
pub struct Snippet {
    /// One block in braces, which falls through at its end. It may be empty.
    pub code: String,
    /// What `code` reads.
    pub inputs: Vec<Input>,
    /// The bits in each of the registers `%smcc_counter0`, `%smcc_counter1` and so on. They start
    /// as 0, `code` adds to them, and instructions of one [`smcc_abi::probe::Site`] can share them.
    pub counters: Vec<u32>,
    /// A block that adds the counters to the maps, to be run once before they go out of scope. It
    /// reads only those of `inputs` that are [`Input::is_steady`].
    pub flush: String,
    /// How much of [`Self::STACK`] they use.
    pub stack_bytes: u64,
}

impl Snippet {
    /// Local memory, aligned to 16 bytes, which all the snippets in a function share. ptxas would
    /// give each its own, and the driver sets a frame aside for every thread that the GPU can hold.
    pub const STACK: &str = "__smcc_stack";
}

/// A value that a snippet finds in a register. Most are fields of [`smcc_abi::probe::Context`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Input {
    Address,
    Detail,
    Size,
    Line,
    Site,
    Kernel,
    Launch,
    Argument(usize),
    /// The address of the arena of that index.
    Maps(usize),
}

impl Input {
    pub fn register(self) -> String {
        match self {
            Self::Argument(index) => format!("%smcc_in_argument{index}"),
            Self::Maps(index) => format!("%smcc_in_maps{index}"),
            _ => format!("%smcc_in_{self:?}").to_lowercase(),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Address | Self::Detail | Self::Argument(_) | Self::Maps(_) => 64,
            _ => 32,
        }
    }

    /// Whether it is the same whenever any thread of a launch is at the site.
    pub fn is_steady(self) -> bool {
        !matches!(self, Self::Address | Self::Detail | Self::Size)
    }
}
