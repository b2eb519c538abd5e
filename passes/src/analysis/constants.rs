//! The values that follow from literals alone.
//!
//! ptxas works an approximate operation out exactly if it knows the operand, or the divisor, and
//! the hardware may give other bits. So a copy must not hide such a value from it. One register can
//! hold a constant in one place and a loaded value in another:
//!
//! ```text
//!     ld x, [a];
//!     @p bra join;
//!     mov x, 3.0;
//!     rsqrt.approx y, x;      a constant
//! join:
//!     st [a], x;              none
//! ```

use std::mem::replace;

use rustc_hash::FxHashSet;
use smcc_ptx::{Body, Class, FlowGraph, Instruction, Liveness, Meaning, Register, Uses};

pub(crate) struct Constants<'c> {
    body: &'c Body<'c>,
    uses: &'c Uses,
    /// For each instruction, whether its results may depend on more than literals.
    varies: Vec<bool>,
    /// The nodes at whose start a register with several writers may have such a value.
    enters: FxHashSet<(Register, usize)>,
    /// The registers that are constant where an approximate operation reads them.
    pub operands: FxHashSet<Register>,
}

impl<'c> Constants<'c> {
    /// Gives nothing if no approximate operation reads a register.
    pub fn find(body: &'c Body<'c>, graph: &FlowGraph, uses: &'c Uses) -> Option<Self> {
        let all = &body.instructions;
        let operand = |at: usize| Some((approximate_operand(body, &all[at])?, at));
        let mut operands = FxHashSet::from_iter((0..all.len()).filter_map(operand));
        operands.retain(|it| !uses.writers(it.0).is_empty());
        if operands.is_empty() {
            return None;
        }

        let mut varies = Vec::from_iter(all.iter().map(|it| always_varies(body, uses, it)));
        let after =
            |at: usize| body.writes(&all[at]).map(move |it| (it, graph.node_of(at), at + 1));
        // A register has a varying value in a node, from an instruction on.
        let mut pending = Vec::from_iter((0..all.len()).filter(|&at| varies[at]).flat_map(after));
        let (mut enters, liveness) = (FxHashSet::default(), Liveness::new(body, graph, uses));
        while let Some((register, node, start)) = pending.pop() {
            let end = graph.nodes[node].instructions.end;
            // A writer that varies takes over from here, so no stretch is searched many times.
            let takes_over = |&&at: &&usize| all[at].guard.is_none() || varies[at];
            let readers = match uses.writers_in(register, start..end).iter().find(takes_over) {
                _ if uses.definition(register).is_some() => uses.readers(register),
                Some(last) => uses.readers_in(register, start..last + 1),
                None => {
                    for &next in &graph.nodes[node].successors {
                        if liveness.of(register).contains(&next) && enters.insert((register, next))
                        {
                            pending.push((register, next, graph.nodes[next].instructions.start));
                        }
                    }
                    uses.readers_in(register, start..end)
                }
            };
            for &at in readers {
                operands.remove(&(register, at));
                let is_input =
                    body.inputs(&all[at]).iter().any(|it| it.register() == Some(register));
                if is_input && !cancels(body, &all[at]) && !replace(&mut varies[at], true) {
                    pending.extend(after(at));
                }
            }
        }
        let operands = FxHashSet::from_iter(operands.into_iter().map(|it| it.0));
        Some(Self { body, uses, varies, enters, operands })
    }

    /// For a register that is live at the start of `node`.
    pub fn is_constant(&self, register: Register, node: usize) -> bool {
        let definition = self.uses.definition(register);
        !definition.map_or_else(|| self.enters.contains(&(register, node)), |at| self.varies[at])
    }

    /// Whether an operand may follow from the constants in these `registers`.
    pub fn depend_on(&self, registers: impl Iterator<Item = Register>) -> bool {
        let Self { body, uses, .. } = self;
        let (mut follows, mut pending) =
            (vec![false; body.register_count], Vec::from_iter(registers));
        while let Some(register) = pending.pop() {
            if !replace(&mut follows[register.index()], true) {
                let readers = uses.readers(register).iter().filter(|&&at| !self.varies[at]);
                pending.extend(readers.flat_map(|&at| body.writes(&body.instructions[at])));
            }
        }
        self.operands.iter().any(|it| follows[it.index()])
    }

    /// Whether ptxas can know the results of an instruction.
    pub fn gives_constant(&self, at: usize) -> bool {
        !self.varies[at]
    }
}

/// The register that holds the operand of an approximate operation, or its divisor.
pub(crate) fn approximate_operand(
    body: &Body<'_>,
    instruction: &Instruction<'_>,
) -> Option<Register> {
    let opcode = instruction.opcode;
    let is_approximate = opcode.class == Class::Arithmetic && opcode.has_any(&["approx", "full"]);
    is_approximate.then(|| body.inputs(instruction).last()?.register()).flatten()
}

/// Whether its results depend on more than literals, whatever is written to its registers.
pub(crate) fn always_varies(body: &Body<'_>, uses: &Uses, instruction: &Instruction<'_>) -> bool {
    !cancels(body, instruction)
        && (instruction.opcode.class != Class::Arithmetic
            || body.inputs(instruction).iter().any(|it| it.meaning == Meaning::Special)
            || body.reads(instruction).any(|it| uses.writers(it).is_empty()))
}

/// Whether it sets a register against itself, so that ptxas may know what comes of that.
pub(crate) fn cancels(body: &Body<'_>, instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode.name, "sub" | "xor" | "setp")
        && matches!(body.inputs(instruction), [left, right]
            if left.meaning == right.meaning && left.register().is_some())
}
