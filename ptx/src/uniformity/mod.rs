//! Which threads of a block are sure to take the same path through a kernel.
//!
//! PTX is not in SSA form, so a register gets the join of all its definitions, each weakened by the
//! control under which it runs. Values and control feed each other, from an optimistic start, until
//! neither changes.

mod transfer;
mod value;

use rustc_hash::{FxHashMap, FxHashSet};

use self::transfer::Transfer;
use self::value::Value;
use crate::body::Body;
use crate::flow_graph::FlowGraph;
use crate::instruction::{Instruction, Register, Shape};
use crate::module::Function;
use crate::post_dominators::{Controlled, PostDominators};
use crate::worklist::Worklist;

/// The largest group of threads that is sure to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variance {
    Block,
    Warp,
    Thread,
}

/// What the analysis may assume about the rows of a block, which are `blockDim.x` threads long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    AnyLength,
    /// `blockDim.x` is a multiple of 32.
    WholeWarps,
}

#[derive(Debug)]
pub struct Uniformity {
    /// For each register: the join of its definitions, and the worst control over any of them.
    registers: Vec<(Value, Variance)>,
    /// For each node: the threads that run it equally often.
    control: Vec<Variance>,
}

impl Uniformity {
    /// Analyses a kernel. Calls are taken to return, with results that differ in every thread.
    pub fn new(
        kernel: &Function<'_>,
        body: &Body<'_>,
        graph: &FlowGraph,
        post_dominators: &PostDominators,
        rows: Rows,
    ) -> Self {
        // Nothing is known of the way into a dead end, which has no place among post-dominators.
        let at_first = |node| {
            if post_dominators.reaches_exit(node) { Variance::Block } else { Variance::Thread }
        };
        let mut known = Self {
            registers: vec![(Value::Undefined, Variance::Block); body.register_count],
            control: (0..graph.nodes.len()).map(at_first).collect(),
        };
        let parameters = &FxHashSet::from_iter(kernel.parameters.iter().map(|it| it.name));
        let mut divided = [Variance::Warp, Variance::Thread]
            .map(|variance| (variance, Controlled::new(graph, post_dominators)));
        let within = |node: usize| graph.nodes[node].instructions.clone();
        let nodes =
            Vec::from_iter((0..graph.nodes.len()).flat_map(|it| within(it).map(move |_| it)));
        let literals = copied_literals(body, graph);
        let mut work = Worklist::new(body, graph.forward_order().into_iter().flat_map(within));
        while let Some(at) = work.take() {
            let (instruction, node) = (&body.instructions[at], nodes[at]);
            let transfer = Transfer { body, known: &known, rows, parameters };
            let value = literals
                .get(&at)
                .map_or_else(|| transfer.result(instruction), |&it| Value::Constant(it));
            let control = known.of_instruction(node, instruction);
            for register in body.writes(instruction) {
                let old = known.registers[register.index()];
                let new = (old.0.join(value), old.1.max(control));
                if new != old {
                    known.registers[register.index()] = new;
                    work.revisit_readers(register);
                }
            }
            if graph.nodes[node].successors.len() < 2 || at + 1 < within(node).end {
                continue;
            }
            let choice = body.reads(instruction).map(|it| known.of_register(it));
            let choice = choice.fold(known.control[node], Variance::max);
            for (variance, controlled) in divided.iter_mut().filter(|it| it.0 <= choice) {
                controlled.add(node, |node| {
                    known.control[node] = known.control[node].max(*variance);
                    within(node).for_each(|it| work.revisit(it));
                });
            }
        }
        known
    }

    /// The threads that run `node` equally often.
    pub fn of_node(&self, node: usize) -> Variance {
        self.control[node]
    }

    /// The threads that execute `instruction`, which is in `node`, equally often.
    pub fn of_instruction(&self, node: usize, instruction: &Instruction<'_>) -> Variance {
        let guard = instruction.guard.map(|guard| self.of_register(guard.predicate));
        self.control[node].max(guard.unwrap_or(Variance::Block))
    }

    /// The threads that hold one value in `register`.
    pub fn of_register(&self, register: Register) -> Variance {
        self.value(register).variance()
    }

    fn value(&self, register: Register) -> Value {
        let (value, control) = self.registers[register.index()];
        value.under(control)
    }
}

/// The moves that copy a literal from a register which was set earlier in their node. nvcc starts a
/// loop's counter with a copy of any zero at hand, whatever that register holds later.
fn copied_literals(body: &Body<'_>, graph: &FlowGraph) -> FxHashMap<usize, u64> {
    let mut copies = FxHashMap::default();
    for node in &graph.nodes {
        let mut held = FxHashMap::default();
        for (at, instruction) in node.instructions.clone().map(|at| (at, &body.instructions[at])) {
            let literal = match (instruction.opcode.name, body.operands(instruction)) {
                ("mov", [to, from]) if to.shape == Shape::Single && from.shape == Shape::Single => {
                    let source = body.inputs(instruction)[0].register();
                    let copied = source.and_then(|it| held.get(&it).copied());
                    copies.extend(copied.map(|it| (at, it)));
                    copied.or_else(|| body.literal(from)).filter(|_| instruction.guard.is_none())
                }
                _ => None,
            };
            for register in body.writes(instruction) {
                match literal.filter(|_| body.declaration(register).lanes == 1) {
                    Some(literal) => held.insert(register, literal),
                    None => held.remove(&register),
                };
            }
        }
    }
    copies
}
