//! Runs several blocks at once in each thread, instruction by instruction.
//!
//! A thread of a small streaming kernel loads a word or two and waits, so an SM has too few bytes in
//! flight to fill its path to memory. Blocks run in no promised order, so any interleaving of two
//! blocks is one that the hardware could have chosen: no alias analysis is needed to move one
//! block's loads above another's stores.
//!
//! ```text
//! @p bra done;              @in0 ld x0, [a0];
//! ld x, [a];                @in1 ld x1, [a1];
//! st [b], x;                @in0 st [b0], x0;
//! done:                     @in1 st [b1], x1;
//! ```
//!
//! Branches become predicates, since the blocks may disagree on them.

use smcc_ptx::{Body, Class, Edits, FlowGraph, Instruction, Meaning, Register, Shape, Space, Span};

use super::facts::Facts;
use super::{copy, emit};

/// Past this, a block does enough work to hide its own loads, and branches skip too much of it.
const MAX_INSTRUCTIONS: usize = 96;
/// Loaded 32-bit words that a thread should have in flight.
const WORDS_IN_FLIGHT: u32 = 24;
const MAX_WIDTH: u32 = 4;

/// How many blocks of a kernel with no loop to interleave.
pub(super) fn width(body: &Body<'_>, facts: Facts) -> u32 {
    let is_simple = |instruction: &Instruction<'_>| {
        let mut terms = body.terms(body.operands(instruction)).iter();
        let has_vector_register =
            terms.any(|it| it.register().is_some_and(|it| body.declaration(it).lanes > 1));
        use Class::*;
        let class = instruction.opcode.class;
        matches!(class, Arithmetic | Load | Store | Atomic | Reduction | Branch | Return | Exit)
            && !has_vector_register
    };
    if body.instructions.len() > MAX_INSTRUCTIONS
        || !body.variables.is_empty()
        || !(Facts::READS_INDICES | Facts::EXIT).contains(facts)
        || !body.instructions.iter().all(is_simple)
    {
        return 1;
    }
    let is_memory = |it: &&Instruction<'_>| matches!(it.opcode.space(), None | Some(Space::Global));
    let loads = body.instructions.iter().filter(|it| it.opcode.class == Class::Load);
    let loaded = loads.filter(is_memory).flat_map(|it| body.writes(it));
    let words: u64 = loaded.map(|it| body.declaration(it).bytes.div_ceil(4)).sum();
    match words {
        0 => 1,
        _ => (WORDS_IN_FLIGHT / words as u32).clamp(1, MAX_WIDTH),
    }
}

/// Appends code that runs the blocks of one step, at most `width`, given its column in
/// `%smcc_block_x`.
pub(super) fn step(body: &Body<'_>, graph: &FlowGraph, width: u32, text: &mut String) {
    let mut definitions = vec![0_u32; body.register_count];
    let written = body.instructions.iter().flat_map(|it| body.writes(it));
    written.for_each(|register| definitions[register.index()] += 1);
    let copies: Vec<_> = (0..width).map(|index| Copy { body, index }).collect();

    *text += "\t{\n";
    emit::expand(include_str!("device/widen.ptx"), text, &|_, _| {});
    copies.iter().for_each(|copy| copy.begin(graph, text));
    for node in graph.forward_order() {
        for instruction in &body.instructions[graph.nodes[node].instructions.clone()] {
            if is_transfer(instruction) {
                continue;
            }
            // What has no effect and is the only definition of its results can run in any case.
            let is_free = instruction.opcode.class == Class::Arithmetic
                && body.writes(instruction).all(|it| definitions[it.index()] == 1);
            let is_free = is_free || loads_parameter(body, instruction, &definitions);
            copies.iter().for_each(|copy| copy.instruction(node, instruction, is_free, text));
        }
        copies.iter().for_each(|copy| copy.leave(graph, node, text));
    }
    *text += "\t}\n";
}

fn is_transfer(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode.class, Class::Branch | Class::Return | Class::Exit)
}

/// Whether it loads a parameter at a fixed offset, as the only definition of its results.
fn loads_parameter(body: &Body<'_>, instruction: &Instruction<'_>, definitions: &[u32]) -> bool {
    let address = body.outputs_and_inputs(instruction).1.first();
    instruction.opcode.class == Class::Load
        && instruction.opcode.space() == Some(Space::Parameter)
        && address.is_some_and(|it| it.shape == Shape::Address)
        && body.reads(instruction).next().is_none()
        && body.writes(instruction).all(|it| definitions[it.index()] == 1)
}

/// One of the interleaved blocks, with registers of its own.
struct Copy<'c> {
    body: &'c Body<'c>,
    index: u32,
}

impl Copy<'_> {
    fn register(&self, register: Register) -> String {
        format!("%smcc_{}_r{}", self.index, register.index())
    }

    /// The predicate that says whether this block's thread runs `node`.
    fn reaches(&self, node: usize) -> String {
        format!("%smcc_{}_in{node}", self.index)
    }

    fn block_x(&self) -> String {
        format!("%smcc_{}_block_x", self.index)
    }

    /// Declares the registers, finds the block's indices, and enters node 0 if the block exists.
    fn begin(&self, graph: &FlowGraph, text: &mut String) {
        let body = self.body;
        let uses = body.instructions.iter().flat_map(|it| body.writes(it).chain(body.reads(it)));
        for register in std::collections::BTreeSet::from_iter(uses) {
            let element = body.declaration(register).element;
            *text += &format!("\t.reg {element} \t{};\n", self.register(register));
        }
        *text += &format!("\t.reg .pred \t%smcc_{}_in<{}>;\n", self.index, graph.nodes.len());
        let (x, index, entry) = (self.block_x(), self.index, self.reaches(0));
        *text += &format!("\t.reg .b32 \t{x};\n\tadd.u32 \t{x}, %smcc_block_x, {index};\n");
        *text += &match index {
            0 => format!("\tmov.pred \t{entry}, 1;\n"),
            _ => format!("\tsetp.gt.u32 \t{entry}, %smcc_count, {index};\n"),
        };
        for node in 1..graph.exit() {
            *text += &format!("\tmov.pred \t{}, 0;\n", self.reaches(node));
        }
    }

    fn instruction(
        &self,
        node: usize,
        instruction: &Instruction<'_>,
        is_free: bool,
        text: &mut String,
    ) {
        let guard = match instruction.guard {
            None if is_free => String::new(),
            None => format!("@{} ", self.reaches(node)),
            Some(_) => {
                self.set_guard(node, instruction, true, text);
                "@%smcc_guard ".to_owned()
            }
        };
        let mut edits = Edits::default();
        for term in self.body.terms(self.body.operands(instruction)) {
            match (term.meaning, copy::stand_in(self.body.text(term.span))) {
                (Meaning::Register(register), _) => {
                    edits.replace(term.span, self.register(register))
                }
                (Meaning::Special, Some("%smcc_block_x")) => {
                    edits.replace(term.span, self.block_x())
                }
                (Meaning::Special, Some(stand_in)) => edits.replace(term.span, stand_in),
                _ => {}
            }
        }
        text.extend(["\t", &guard]);
        let unguarded = Span { start: instruction.opcode_span.start, end: instruction.span.end };
        edits.apply(self.body.source, unguarded, text);
        text.push('\n');
    }

    /// Passes the thread on to the successor of `node` that it would have taken.
    fn leave(&self, graph: &FlowGraph, node: usize, text: &mut String) {
        let successors = graph.nodes[node].successors.iter().enumerate();
        for (way, &successor) in successors.filter(|(_, it)| **it != graph.exit()) {
            let last = &self.body.instructions[graph.nodes[node].instructions.end - 1];
            let taken = if is_transfer(last) && last.guard.is_some() {
                self.set_guard(node, last, way == 0, text);
                "%smcc_guard".to_owned()
            } else {
                self.reaches(node)
            };
            *text += &format!("\tor.pred \t{0}, {0}, {taken};\n", self.reaches(successor));
        }
    }

    /// Sets `%smcc_guard` where the thread runs `node` and the instruction's guard is `value`.
    fn set_guard(
        &self,
        node: usize,
        instruction: &Instruction<'_>,
        value: bool,
        text: &mut String,
    ) {
        let Some(guard) = instruction.guard else { return };
        let operation = if guard.negated == value { "not" } else { "mov" };
        *text +=
            &format!("\t{operation}.pred \t%smcc_guard, {};\n", self.register(guard.predicate));
        *text += &format!("\tand.pred \t%smcc_guard, %smcc_guard, {};\n", self.reaches(node));
    }
}
