//! Copies of a block's code with registers of their own and with predicates for branches, which can
//! therefore be mixed with another block's.

use std::collections::BTreeSet;

use smcc_ptx::{
    Body, Class, Edits, FlowGraph, Instruction, Meaning, Operand, Register, Shape, Space, Span,
    Term, Variable,
};

use super::streaming::Hints;
use crate::analysis::footprint::Footprint;
use crate::analysis::indices;
use crate::template::emit;

/// A copy of a variable is at least so aligned, since programs often count on more than they
/// declare.
const ALIGN: u64 = 128;
/// The elements of a vector that copies share.
pub(super) const VECTOR: u32 = 4;

pub(super) struct Source<'s> {
    pub body: &'s Body<'s>,
    pub graph: &'s FlowGraph,
    /// For each register, how many instructions write it.
    definitions: Vec<u32>,
}

impl<'s> Source<'s> {
    pub fn new(body: &'s Body<'s>, graph: &'s FlowGraph) -> Self {
        let mut definitions = vec![0; body.register_count];
        let written = body.instructions.iter().flat_map(|it| body.writes(it));
        written.for_each(|register| definitions[register.index()] += 1);
        Self { body, graph, definitions }
    }

    /// Whether it can run in any case, as the only definition of its results.
    pub fn is_free(&self, instruction: &Instruction<'_>) -> bool {
        is_pure(self.body, instruction)
            && self.body.writes(instruction).all(|it| self.definitions[it.index()] == 1)
    }

    /// The branch or return that ends `node`, if it has a guard.
    pub fn choice(&self, node: usize) -> Option<&'s Instruction<'s>> {
        let last = self.body.instructions[self.graph.nodes[node].instructions.clone()].last()?;
        Some(last).filter(|it| it.opcode.class.ends_node() && it.guard.is_some())
    }
}

/// The static shared variables of which each block has a copy.
#[derive(Default)]
pub(super) struct SharedVariables<'s>(Vec<&'s Variable<'s>>);

impl<'s> SharedVariables<'s> {
    /// All of a kernel's, if it has no other variable, and each name means one thing throughout.
    pub fn find(body: &'s Body<'s>, footprint: &Footprint<'s>) -> Option<Self> {
        let is_plain = |it: &Variable<'_>| {
            it.space == Space::Shared
                && it.series.is_none()
                && body.scope_around(it.span.start).is_none()
        };
        // A copy's address cannot take a subscript, as in `tile[1]`.
        let names_element =
            |it: &Operand| it.shape == Shape::Address && !body.text(it.span).starts_with('[');
        let is_clear = footprint.dynamic.is_empty()
            && body.variables.iter().all(is_plain)
            && footprint.named.iter().all(|it| it.series.is_none() && !body.declares(it.name))
            && !body.instructions.iter().flat_map(|it| body.operands(it)).any(names_element);
        is_clear.then(|| Self(body.variables.iter().chain(footprint.named.clone()).collect()))
    }

    /// Of one block's copies.
    pub fn bytes(&self) -> u64 {
        let padded = |it: &&Variable<'_>| it.bytes.saturating_add(it.align.max(ALIGN));
        self.0.iter().map(padded).fold(0, u64::saturating_add)
    }

    pub fn declare(&self, blocks: u32, text: &mut String) {
        for (number, variable) in self.0.iter().enumerate() {
            let (align, bytes) = (ALIGN.max(variable.align), u64::from(blocks) * stride(variable));
            emit!(text, ".shared .align {align} .b8 \t__smcc_shared{number}[{bytes}];");
        }
    }

    /// The number of the one that a symbol means.
    pub fn named_by(&self, body: &Body<'_>, term: &Term) -> Option<usize> {
        let name = body.text(term.span);
        // Until the body has declared its own, the name is the module's.
        let is_early = body.variable(name).is_some_and(|it| term.span.start < it.span.start);
        self.0.iter().position(|it| it.name == name).filter(|_| !is_early)
    }

    /// The address of a block's copy.
    fn copy(&self, number: usize, block: u32) -> String {
        format!("__smcc_shared{number}+{}", u64::from(block) * stride(self.0[number]))
    }
}

fn stride(variable: &Variable<'_>) -> u64 {
    variable.bytes.next_multiple_of(ALIGN.max(variable.align))
}

/// What differs from one copy to the next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axis {
    /// A copy runs the block `index` places after `%smcc_first_x`, which exists if `index` is under
    /// `%smcc_count`.
    Blocks,
    /// Each [`VECTOR`] of them run the threads from `%smcc_own_thread_x` on, of the block that is
    /// their first one's `index` places after `%smcc_own_block_x`.
    Threads,
}

/// One copy of the kernel's code.
pub(super) struct Block<'b> {
    pub source: &'b Source<'b>,
    pub hints: &'b Hints,
    pub shared: &'b SharedVariables<'b>,
    /// For each register, whether the first copy's serves all the blocks, or all of a vector.
    pub is_common: &'b [bool],
    pub axis: Axis,
    pub index: u32,
}

impl Block<'_> {
    pub fn register(&self, register: Register) -> String {
        name(self.owner(register), "_r", register.index())
    }

    fn owner(&self, register: Register) -> u32 {
        match (self.is_common.get(register.index()), self.axis) {
            (Some(true), Axis::Blocks) => 0,
            (Some(true), Axis::Threads) => self.index / VECTOR * VECTOR,
            _ => self.index,
        }
    }

    /// The predicate that says whether this block's thread runs `node`.
    pub fn reaches(&self, node: usize) -> String {
        name(self.index, "_in", node)
    }

    /// The one that says whether it goes back to the `head` of a loop.
    pub fn repeats(&self, head: usize) -> String {
        name(self.index, "_again", head)
    }

    /// Its `block` or `thread` index.
    fn x(&self, of: &str) -> String {
        format!("%smcc_{}_{of}_x", self.index)
    }

    fn special(&self, name: &str) -> Option<String> {
        match indices::stand_in(name) {
            Some(indices::BLOCK_X) => Some(self.x("block")),
            _ if name == indices::THREAD_X && self.axis == Axis::Threads => Some(self.x("thread")),
            stand_in => stand_in.map(str::to_owned),
        }
    }

    /// Declares what `instructions` need, and enters the first node if the block exists.
    pub fn begin<'i>(
        &self,
        instructions: impl Iterator<Item = &'i Instruction<'i>>,
        text: &mut String,
    ) {
        let Source { body, graph, .. } = self.source;
        let uses = instructions.flat_map(|it| body.writes(it).chain(body.reads(it)));
        for register in BTreeSet::from_iter(uses.filter(|&it| self.owner(it) == self.index)) {
            let element = body.declaration(register).element;
            emit!(text, ".reg {element} \t{};", self.register(register));
        }
        let mut place = |of, first, offset| {
            emit!(text, ".reg .b32 \t{0};\n\tadd.u32 \t{0}, {first}, {offset};", self.x(of));
        };
        let (index, entry) = (self.index, self.reaches(0));
        if self.axis == Axis::Threads {
            place("block", "%smcc_own_block_x", index / VECTOR * VECTOR);
            return place("thread", "%smcc_own_thread_x", index % VECTOR);
        }
        place("block", "%smcc_first_x", index);
        emit!(text, ".reg .pred \t%smcc_{index}_in<{}>;", graph.nodes.len());
        match index {
            0 => emit!(text, "mov.pred \t{entry}, 1;"),
            _ => emit!(text, "setp.gt.u32 \t{entry}, %smcc_count, {index};"),
        }
    }

    /// Appends the instruction `at`, to run only where a predicate holds, or else always.
    pub fn instruction(&self, at: usize, only_if: Option<&str>, text: &mut String) {
        let instruction = &self.source.body.instructions[at];
        match only_if.map(|it| self.guard(it, instruction, true, text)) {
            Some(guard) => text.extend(["\t@", guard, " "]),
            None => text.push('\t'),
        }
        self.write(at, None, text);
    }

    /// Appends the load or store `at` as one vector, of the `value` that it moves in each of the
    /// `copies`, at the first one's address.
    pub fn vector(copies: &[Self], at: usize, value: Term, text: &mut String) {
        let registers = copies.iter().flat_map(|it| Some(it.register(value.register()?)));
        text.push('\t');
        copies[0].write(at, Some((value.span, registers.collect())), text);
    }

    fn write(&self, at: usize, vector: Option<(Span, Vec<String>)>, text: &mut String) {
        let body = self.source.body;
        let instruction @ Instruction { opcode, opcode_span, .. } = &body.instructions[at];
        let mut edits = Edits::default();
        // nvcc can put `.nc` on a load of what the thread has just stored, where only a branch
        // keeps ptxas from swapping the two.
        if opcode.has("nc") {
            for (offset, modifier) in opcode.text.match_indices(".nc") {
                let start = opcode_span.start + offset as u32;
                edits.remove(Span { start, end: start + modifier.len() as u32 });
            }
        }
        self.hints.edit(body, at, &mut edits);
        if let (Some((_, values)), Some(of_type)) = (&vector, opcode.text.rfind('.')) {
            edits.insert(opcode_span.start + of_type as u32, format!(".v{}", values.len()));
        }
        for term in body.terms(body.operands(instruction)) {
            let name = match (term.meaning, &vector) {
                (_, Some((span, values))) if *span == term.span => {
                    Some(format!("{{{}}}", values.join(", ")))
                }
                (Meaning::Register(register), _) => Some(self.register(register)),
                (Meaning::Special, _) => self.special(body.text(term.span)),
                (Meaning::Symbol, _) => {
                    self.shared.named_by(body, term).map(|it| self.shared.copy(it, self.index))
                }
                (Meaning::Number, _) => None,
            };
            name.into_iter().for_each(|it| edits.replace(term.span, it));
        }
        let unguarded = Span { start: opcode_span.start, end: instruction.span.end };
        edits.apply(body.source, unguarded, text);
        text.push('\n');
    }

    /// Passes a thread that `runs` the node on to the successor that it would have taken, by setting
    /// that one's `flag` if it has any.
    pub fn leave(
        &self,
        node: usize,
        runs: &str,
        flag: impl Fn(usize) -> Option<String>,
        text: &mut String,
    ) {
        let graph = self.source.graph;
        for (way, &successor) in graph.nodes[node].successors.iter().enumerate() {
            let Some(flag) = flag(successor).filter(|_| successor != graph.exit()) else {
                continue;
            };
            let taken = self.source.choice(node).map_or(runs, |last| {
                // A guarded trap has only the way on which its guard is false.
                self.guard(runs, last, way == 0 && last.opcode.class != Class::Trap, text)
            });
            emit!(text, "or.pred \t{flag}, {flag}, {taken};");
        }
    }

    /// Gives a predicate that holds where `runs` does, and any guard of the instruction is `value`.
    pub fn guard<'p>(
        &self,
        runs: &'p str,
        instruction: &Instruction<'_>,
        value: bool,
        text: &mut String,
    ) -> &'p str {
        let Some(guard) = instruction.guard else { return runs };
        let operation = if guard.negated == value { "not" } else { "mov" };
        emit!(text, "{operation}.pred \t%smcc_p, {};", self.register(guard.predicate));
        emit!(text, "and.pred \t%smcc_p, %smcc_p, {runs};");
        "%smcc_p"
    }
}

/// That of a register of one copy. A twin has thousands, so `format!` would take most of its time.
fn name(copy: u32, kind: &str, number: usize) -> String {
    let mut digits = [itoa::Buffer::new(); 2];
    let [first, second] = &mut digits;
    ["%smcc_", first.format(copy), kind, second.format(number)].concat()
}

/// Whether it always sets its results, has no other effect, and cannot fault.
pub(super) fn is_pure(body: &Body<'_>, instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    let loads_parameter = opcode.class == Class::Load
        && opcode.space() == Some(Space::Parameter)
        && body.reads(instruction).next().is_none();
    (opcode.class == Class::Arithmetic || loads_parameter) && instruction.guard.is_none()
}

/// The type with which `mov` takes a register, since it does not take every one. It takes none of 8
/// bits, and no literal of 128.
pub(super) fn untyped(body: &Body<'_>, register: Register) -> Option<&'static str> {
    match body.declaration(register) {
        Variable { element: ".pred", .. } => Some(".pred"),
        Variable { bytes: 2, .. } => Some(".b16"),
        Variable { bytes: 4, .. } => Some(".b32"),
        Variable { bytes: 8, .. } => Some(".b64"),
        _ => None,
    }
}

/// Whether a copy can name all the instruction's registers, and means the same by them. ptxas
/// converts a floating-point register that is too wide for an access in some places and not in
/// others.
pub(super) fn can_copy(body: &Body<'_>, instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    let moved =
        matches!(opcode.class, Class::Load | Class::Store).then(|| opcode.bytes()).flatten();
    let is_too_wide = |it: &Variable<'_>| {
        it.element.starts_with(".f") && moved.is_some_and(|bytes| u64::from(bytes) < it.bytes)
    };
    let registers = body.writes(instruction).chain(body.reads(instruction));
    registers.map(|it| body.declaration(it)).all(|it| it.lanes == 1 && !is_too_wide(it))
}

/// The 32-bit words that a load brings from global memory.
pub(super) fn words_loaded(body: &Body<'_>, instruction: &Instruction<'_>) -> u64 {
    let opcode = instruction.opcode;
    if opcode.class != Class::Load || !matches!(opcode.space(), None | Some(Space::Global)) {
        return 0;
    }
    body.writes(instruction).map(|it| body.declaration(it).bytes.div_ceil(4)).sum()
}
