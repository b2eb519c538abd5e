//! Starts the next block's first loads before the present block's work.
//!
//! Blocks that are long, or use much shared memory, are not interleaved. But most of them begin by
//! loading from addresses that depend only on their indices, and then wait. Blocks run in no
//! promised order, so the next may as well have begun already:
//!
//! ```text
//! loop:                     ld next, [a(x)];
//!     ld v, [a(x)];         loop:
//!     st.shared [s], v;         mov v, next;
//!     ...                       @more ld next, [a(x + 1)];
//!                               st.shared [s], v;
//!                               ...
//! ```
//!
//! A load moves only if nothing that its block does before it could change what it reads, and it
//! runs under the conditions that led to it, so it cannot fault where the original would not.

use smcc_ptx::{Body, Class, Edits, Instruction, Meaning, Register, Space};

use super::plan::Plan;
use super::predicated::{self, Axis, Block, SharedVariables, Source};
use super::streaming::Hints;
use crate::analysis::indices;
use crate::template::emit;

/// A kernel that loads more has enough in flight already.
const MAX_WORDS: u64 = 8;
/// Past this, running every branch on the way to the loads costs more than the wait for them.
const MAX_NODES: usize = 16;

pub(super) struct Lookahead<'l> {
    source: Source<'l>,
    hints: &'l Hints,
    /// The nodes on the way to the loads, in order.
    nodes: Vec<usize>,
    /// For each instruction, whether it is one of the loads, or finds their addresses or
    /// conditions.
    is_needed: Vec<bool>,
    pub loads: Vec<usize>,
    /// What the loads hold in registers through a block.
    pub words: u64,
}

impl<'l> Lookahead<'l> {
    pub fn find(body: &'l Body<'l>, plan: &'l Plan<'_>) -> Option<Self> {
        let Plan { graph, hints, .. } = plan;
        let source = Source::new(body, graph);
        let (mut nodes, loads) = first_loads(&source);
        let words =
            loads.iter().map(|&at| predicated::words_loaded(body, &body.instructions[at])).sum();
        if !(1..=MAX_WORDS).contains(&words) {
            return None;
        }
        let mut is_needed = vec![false; body.instructions.len()];
        let mut is_read = vec![false; body.register_count];
        let mut is_on_way = vec![false; graph.nodes.len()];
        for &node in nodes.iter().rev() {
            is_on_way[node] = graph.nodes[node].successors.iter().any(|&it| is_on_way[it]);
            let choice = source.choice(node).filter(|_| is_on_way[node]);
            choice
                .into_iter()
                .flat_map(|it| body.reads(it))
                .for_each(|it| is_read[it.index()] = true);
            for at in graph.nodes[node].instructions.clone().rev() {
                let instruction = &body.instructions[at];
                if loads.contains(&at) || body.writes(instruction).any(|it| is_read[it.index()]) {
                    (is_needed[at], is_on_way[node]) = (true, true);
                    body.reads(instruction).for_each(|it| is_read[it.index()] = true);
                }
            }
        }
        nodes.retain(|&node| is_on_way[node]);
        (nodes.len() <= MAX_NODES).then_some(Self { source, hints, nodes, is_needed, loads, words })
    }

    /// Appends the loads of the first block of a run, and declares where loads are kept.
    pub fn start(&self, text: &mut String) {
        let body = self.source.body;
        for (name, register) in self.values() {
            let element = bits(body, register);
            *text += &format!("\t.reg {element} \t%smcc_next_{name}, %smcc_this_{name};\n");
        }
        self.load(0, text);
    }

    /// Appends the loads of the block after `%smcc_block_x`. Returns the edits with which the body
    /// takes what was loaded for it.
    pub fn advance(&self, text: &mut String) -> Edits<'static> {
        let body = self.source.body;
        for (name, register) in self.values() {
            let element = bits(body, register);
            *text += &format!("\tmov{element} \t%smcc_this_{name}, %smcc_next_{name};\n");
        }
        self.load(1, text);
        let mut edits = Edits::default();
        for &at in &self.loads {
            let load = &body.instructions[at];
            let guard = &body.source[load.span.start as usize..load.opcode_span.start as usize];
            let results = body.terms(body.outputs_and_inputs(load).0).iter();
            let moves =
                results.filter_map(|term| Some((term, term.register()?))).map(|(term, it)| {
                    let (element, result) = (bits(body, it), body.text(term.span));
                    format!("{guard}mov{element} \t{result}, %smcc_this_{};", value_name(at, it))
                });
            edits.replace(load.span, moves.collect::<Vec<_>>().join("\n\t"));
        }
        edits
    }

    fn values(&self) -> impl Iterator<Item = (String, Register)> {
        let body = self.source.body;
        let of_load =
            |&at| body.writes(&body.instructions[at]).map(move |it| (value_name(at, it), it));
        self.loads.iter().flat_map(of_load)
    }

    fn load(&self, index: u32, text: &mut String) {
        let Source { body, graph, .. } = self.source;
        let shared = &SharedVariables::default();
        let (source, hints) = (&self.source, self.hints);
        let block = Block { source, hints, shared, is_common: &[], axis: Axis::Blocks, index };
        let needed =
            |node: usize| graph.nodes[node].instructions.clone().filter(|&at| self.is_needed[at]);
        *text += "\t{\n\tmov.u32 \t%smcc_first_x, %smcc_block_x;\n";
        *text += "\tsub.u32 \t%smcc_count, %smcc_stop, %smcc_block_x;\n";
        let instructions = self.nodes.iter().flat_map(|&node| needed(node));
        block.begin(instructions.map(|at| &body.instructions[at]), text);
        self.nodes[1..].iter().for_each(|&it| emit!(text, "mov.pred \t{}, 0;", block.reaches(it)));
        for &node in &self.nodes {
            let reaches = &*block.reaches(node);
            for at in needed(node) {
                let is_free = self.source.is_free(&body.instructions[at]);
                block.instruction(at, Some(reaches).filter(|_| !is_free), text);
                for register in
                    body.writes(&body.instructions[at]).filter(|_| self.loads.contains(&at))
                {
                    let (element, name) = (bits(body, register), value_name(at, register));
                    *text += &format!(
                        "\tmov{element} \t%smcc_next_{name}, {};\n",
                        block.register(register)
                    );
                }
            }
            block.leave(
                node,
                reaches,
                |it| self.nodes.contains(&it).then(|| block.reaches(it)),
                text,
            );
        }
        *text += "\t}\n";
    }
}

fn bits(body: &Body<'_>, register: Register) -> &'static str {
    predicated::untyped(body, register).expect("a load moves only if `mov` takes its results")
}

fn value_name(load: usize, register: Register) -> String {
    format!("{load}_{}", register.index())
}

/// The nodes that a thread can tell it will reach from its indices and parameters alone, with no
/// write to global memory before them, and the loads in those that can move.
fn first_loads(source: &Source<'_>) -> (Vec<usize>, Vec<usize>) {
    let Source { body, graph, .. } = *source;
    let mut is_known = vec![false; body.register_count];
    // A node on a cycle has a predecessor that is not open yet, and so never opens.
    let mut is_open = vec![false; graph.nodes.len()];
    let (mut nodes, mut loads) = (Vec::new(), Vec::new());
    'nodes: for node in graph.forward_order() {
        if !graph.nodes[node].predecessors.iter().all(|&it| is_open[it]) {
            continue;
        }
        nodes.push(node);
        for at in graph.nodes[node].instructions.clone() {
            let instruction = &body.instructions[at];
            let is_computable = predicated::can_copy(body, instruction)
                && body.reads(instruction).all(|it| is_known[it.index()])
                && body.inputs(instruction).iter().all(|term| {
                    let text = body.text(term.span);
                    match term.meaning {
                        Meaning::Special => indices::is_index(text),
                        // The body's own variables are not in scope ahead of it.
                        Meaning::Symbol => body.variable(text).is_none(),
                        _ => true,
                    }
                });
            if is_computable && source.is_free(instruction) {
                body.writes(instruction).for_each(|it| is_known[it.index()] = true);
            } else if is_computable && is_plain_load(body, instruction) {
                loads.push(at);
            } else if !is_local(instruction)
                || (instruction.opcode.class.ends_node() && !is_computable)
            {
                continue 'nodes;
            }
        }
        is_open[node] = true;
    }
    (nodes, loads)
}

fn is_plain_load(body: &Body<'_>, instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    opcode.name == "ld"
        && opcode.space() == Some(Space::Global)
        && !opcode.observes_other_threads()
        && body.writes(instruction).all(|it| predicated::untyped(body, it).is_some())
}

/// Whether a later load from global memory can move above it. A barrier orders only writes that
/// come before it in the code, which stop the search themselves; lanes can meet from other
/// branches.
fn is_local(instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    match opcode.class {
        Class::Arithmetic | Class::Carry | Class::Barrier => true,
        Class::Branch | Class::Return | Class::Exit | Class::Trap => true,
        Class::Load => !opcode.observes_other_threads(),
        Class::Store | Class::Atomic | Class::Reduction => {
            matches!(opcode.space(), Some(Space::Shared | Space::Local))
                && !opcode.has_any(&["acquire", "acq_rel"])
        }
        _ => false,
    }
}
