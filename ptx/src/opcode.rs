//! What each instruction of the PTX ISA does, as far as a rewriter cares.

use crate::variable::{Space, element_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Its results depend on its operands alone, and it has no other effect.
    Arithmetic,
    /// Arithmetic that reads or writes the thread's hidden carry flag.
    Carry,
    Load,
    Store,
    /// A read-modify-write that returns the old value.
    Atomic,
    /// A read-modify-write that returns nothing.
    Reduction,
    Fence,
    /// Prefetches, sleeps and the like, which change no value.
    Hint,
    /// `cp.async`, which a thread can wait for by itself.
    AsyncCopy,
    /// A barrier among the threads of a block.
    Barrier,
    /// An exchange or a rendezvous among the lanes of a warp.
    Collective,
    /// Changes state that only the end of the block restores: mbarriers, tensor memory, register
    /// reallocation, stack allocation.
    BlockState,
    /// Waits for the launch before its own, or lets the next one start early.
    Dependency,
    /// Reaches another block of the cluster.
    Cluster,
    Branch,
    BranchTable,
    Call,
    Return,
    Exit,
    Trap,
    Unknown,
}

impl Class {
    /// Whether control may go anywhere but to the next instruction, a call's return aside.
    pub fn ends_node(self) -> bool {
        matches!(self, Self::Branch | Self::BranchTable | Self::Return | Self::Exit | Self::Trap)
    }
}

/// An instruction's name with its modifiers, such as `ld.global.nc.f32`.
#[derive(Clone, Copy, Debug)]
pub struct Opcode<'a> {
    pub text: &'a str,
    pub name: &'a str,
    pub class: Class,
}

impl<'a> Opcode<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let mut opcode = Self { text, name: leading_word(text), class: Class::Unknown };
        opcode.class = opcode.classify();
        opcode
    }

    /// The modifiers, without their dots.
    pub fn modifiers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        // `str::split` is made for longer texts, and is several times slower on these.
        let mut rest = &self.text[self.name.len()..];
        std::iter::from_fn(move || {
            rest = &rest[rest.bytes().position(|it| it == b'.')? + 1..];
            let modifier = leading_word(rest);
            rest = &rest[modifier.len()..];
            Some(modifier)
        })
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|it| it == modifier)
    }

    pub fn has_any(&self, modifiers: &[&str]) -> bool {
        self.modifiers().any(|it| modifiers.contains(&it))
    }

    /// The first state space that it names. A load or store that names none is generic.
    pub fn space(&self) -> Option<Space> {
        self.spaces().next()
    }

    /// A copy names its destination's space, and then its source's.
    pub fn spaces(&self) -> impl Iterator<Item = Space> + use<'a> {
        self.modifiers().filter_map(Space::named)
    }

    /// The size of the first type that it names, times the length of any vector: what a load, store
    /// or atomic moves.
    pub fn bytes(&self) -> Option<u32> {
        let is_type = |it: &&str| {
            matches!(it.as_bytes(), [b'b' | b's' | b'u' | b'f', b'0'..=b'9', ..] | [b'b', b'f', ..])
        };
        let element = element_bytes(self.modifiers().find(is_type)?) as u32;
        let lanes = self.modifiers().find_map(|it| it.strip_prefix('v')?.parse::<u8>().ok());
        Some(element * u32::from(lanes.unwrap_or(1)))
    }

    pub fn is_floating(&self) -> bool {
        self.has_any(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"])
    }

    /// Whether this load is meant to see what another thread writes while the kernel runs.
    pub fn observes_other_threads(&self) -> bool {
        self.class == Class::Load && self.has_any(&["volatile", "relaxed", "acquire", "cv", "cg"])
    }

    /// Whether a first operand that is not an address receives a result.
    pub(crate) fn writes_first_operand(&self) -> bool {
        match self.class {
            Class::Barrier => self.has("red"),
            Class::Collective => self.name != "bar",
            Class::BlockState => self.name != "stackrestore" && !self.has("dealloc"),
            Class::Hint | Class::AsyncCopy | Class::Branch | Class::BranchTable => false,
            _ => true,
        }
    }

    fn classify(&self) -> Class {
        match self.name {
            "add" | "sub" | "mad" if self.has("cc") => Class::Carry,
            "addc" | "subc" | "madc" => Class::Carry,
            "abs" | "add" | "and" | "bfe" | "bfi" | "bfind" | "bmsk" | "brev" | "clz" | "cnot"
            | "copysign" | "cos" | "createpolicy" | "cvt" | "cvta" | "div" | "dp2a" | "dp4a"
            | "ex2" | "fma" | "fns" | "isspacep" | "istypep" | "lg2" | "lop3" | "mad" | "mad24"
            | "max" | "min" | "mov" | "mul" | "mul24" | "neg" | "not" | "or" | "popc" | "prmt"
            | "rcp" | "rem" | "rsqrt" | "sad" | "selp" | "set" | "setp" | "shf" | "shl" | "shr"
            | "sin" | "slct" | "sqrt" | "sub" | "szext" | "tanh" | "testp" | "xor" | "vabsdiff"
            | "vabsdiff2" | "vabsdiff4" | "vadd" | "vadd2" | "vadd4" | "vavrg2" | "vavrg4"
            | "vmad" | "vmax" | "vmax2" | "vmax4" | "vmin" | "vmin2" | "vmin4" | "vset"
            | "vset2" | "vset4" | "vshl" | "vshr" | "vsub" | "vsub2" | "vsub4" => Class::Arithmetic,

            "st" | "red" if self.has("async") => Class::Cluster,
            "barrier" if self.has("cluster") => Class::Cluster,
            "mapa" | "getctarank" | "clusterlaunchcontrol" => Class::Cluster,

            "st" if self.has("bulk") => Class::BlockState,
            "cp" if self.has_any(&["bulk", "mbarrier"]) => Class::BlockState,
            "griddepcontrol" => Class::Dependency,
            "alloca" | "mbarrier" | "multimem" | "setmaxnreg" | "stackrestore" | "stacksave"
            | "tcgen05" | "tensormap" | "wgmma" => Class::BlockState,

            "ld" | "ldu" | "suld" | "suq" | "tex" | "tld4" | "txq" => Class::Load,
            "st" | "sust" | "discard" => Class::Store,
            "atom" => Class::Atomic,
            "red" | "sured" => Class::Reduction,
            "fence" | "membar" => Class::Fence,
            "applypriority" | "brkpt" | "nanosleep" | "pmevent" | "prefetch" | "prefetchu" => {
                Class::Hint
            }
            "cp" => Class::AsyncCopy,

            "bar" if self.has("warp") => Class::Collective,
            "bar" | "barrier" => Class::Barrier,
            "activemask" | "elect" | "ldmatrix" | "match" | "mma" | "movmatrix" | "redux"
            | "shfl" | "stmatrix" | "vote" | "wmma" => Class::Collective,

            "bra" => Class::Branch,
            "brx" => Class::BranchTable,
            "call" => Class::Call,
            "ret" => Class::Return,
            "exit" => Class::Exit,
            "trap" => Class::Trap,
            _ => Class::Unknown,
        }
    }
}

/// PTX allows white space and comments between modifiers.
pub(crate) fn leading_word(text: &str) -> &str {
    let end = text.bytes().position(|byte| matches!(byte, b'.' | b'/' | ..=b' '));
    &text[..end.unwrap_or(text.len())]
}
