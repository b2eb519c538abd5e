//! Where a register's value may still be read.
//!
//! Each register is followed by itself, back from its readers, when it is first asked about. That
//! takes time in proportion to its live range, and not to the size of its function.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::Body;
use crate::flow_graph::FlowGraph;
use crate::instruction::Register;
use crate::uses::Uses;

pub struct Liveness<'l> {
    body: &'l Body<'l>,
    graph: &'l FlowGraph,
    uses: &'l Uses,
    known: Vec<OnceCell<FxHashSet<usize>>>,
}

impl<'l> Liveness<'l> {
    pub fn new(body: &'l Body<'l>, graph: &'l FlowGraph, uses: &'l Uses) -> Self {
        Self { body, graph, uses, known: vec![OnceCell::new(); body.register_count] }
    }

    /// The nodes at whose start `register` is live.
    pub fn of(&self, register: Register) -> &FxHashSet<usize> {
        self.known[register.index()].get_or_init(|| self.follow(register))
    }

    /// For each node, the registers that are live at its start, in ascending order. It gives up
    /// once those are more than `most` in all.
    pub fn at_each_node(&self, mut most: usize) -> Option<Vec<Vec<Register>>> {
        let mut live = vec![Vec::new(); self.graph.nodes.len()];
        for register in (0..self.body.register_count as u32).map(Register) {
            let nodes = self.follow(register);
            most = most.checked_sub(nodes.len())?;
            nodes.into_iter().for_each(|node| live[node].push(register));
        }
        Some(live)
    }

    fn follow(&self, register: Register) -> FxHashSet<usize> {
        let Self { graph, uses, .. } = self;
        let sure = uses.writers(register).iter().rev().filter(|&&at| self.replaces(at, register));
        // For each node that replaces the value, where it first does.
        let ends = FxHashMap::from_iter(sure.map(|&at| (graph.node_of(at), at)));
        let reads = uses.readers(register).iter().map(|&at| (graph.node_of(at), at));
        let exposed = reads.filter(|(node, at)| ends.get(node).is_none_or(|end| at <= end));
        let (mut live, mut pending) =
            (FxHashSet::default(), Vec::from_iter(exposed.map(|it| it.0)));
        while let Some(node) = pending.pop() {
            if live.insert(node) {
                let before = graph.nodes[node].predecessors.iter();
                pending.extend(before.filter(|it| !ends.contains_key(it)));
            }
        }
        live
    }

    /// Whether nothing of the old value outlasts a writer. A write to a vector register may be to
    /// one element, and `wgmma` adds to its results unless it scales them by 0.
    fn replaces(&self, writer: usize, register: Register) -> bool {
        let instruction = &self.body.instructions[writer];
        let scale = || self.body.operands(instruction).get(3).and_then(|it| self.body.literal(it));
        let accumulates = instruction.opcode.name == "wgmma"
            && (instruction.opcode.has("sp") || scale() != Some(0));
        instruction.guard.is_none() && !accumulates && self.body.declaration(register).lanes == 1
    }
}
