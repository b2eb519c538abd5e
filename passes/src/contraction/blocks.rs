//! What is known of ptxas's basic blocks at the time when it fuses.
//!
//! They are not the nodes here. It has split some, where an instruction takes a branch of its own.
//! And it may have joined others: it folds branches on constants, makes selections of branches
//! around arithmetic, and unrolls loops.

use rustc_hash::{FxHashMap, FxHashSet};
use smcc_ptx::{Class, FlowGraph, Instruction};

use super::branches::Branches;
use super::values::Values;

pub(super) struct Blocks {
    /// For each instruction.
    places: Vec<Place>,
    /// The groups with a branch that ptxas may fold.
    foldable: FxHashSet<usize>,
    /// The groups that go from one turn of a loop into the next, and the nodes that end a turn.
    unrollable: FxHashMap<usize, Vec<usize>>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    node: usize,
    is_cyclic: bool,
    /// How many nodes up to its own are branched back to.
    heads: usize,
    /// The same for instructions that are sure to share a block.
    run: usize,
    /// The same for all that may.
    group: usize,
    /// How many instructions before it in its node are sure to end a block.
    splits: usize,
}

impl Blocks {
    pub fn new(values: &Values<'_>, graph: &FlowGraph) -> Self {
        let (all, cyclic) = (&values.body.instructions, graph.cyclic_nodes());
        let branches = Branches::new(values, graph);
        let groups = groups(graph, &branches);
        let is_head =
            |&index: &usize| graph.nodes[index].predecessors.iter().any(|&it| it >= index);
        let heads = Vec::from_iter((0..graph.exit()).filter(is_head));
        let mut places = vec![Place::default(); all.len()];
        for index in graph.forward_order() {
            let (node, mut splits) = (&graph.nodes[index], 0);
            let heads = heads.partition_point(|&it| it <= index);
            let mut previous = match node.predecessors[..] {
                [only] if index > 0 => graph.nodes[only].instructions.clone().last(),
                _ => None,
            };
            for at in node.instructions.clone() {
                let joins = |&before: &usize| is_straight(&all[before]) && all[at].guard.is_none();
                let run = previous.replace(at).filter(joins).map_or(at, |it| places[it].run);
                let (is_cyclic, group) = (cyclic[index], groups[index]);
                places[at] = Place { node: index, is_cyclic, heads, run, group, splits };
                splits += usize::from(has_slow_path(values, &all[at]));
            }
        }
        let turns = (0..graph.exit()).filter(|&index| {
            let mut next = graph.nodes[index].successors.iter();
            cyclic[index] && next.any(|&it| it <= index && !branches.parts(index, it))
        });
        let mut unrollable = FxHashMap::<_, Vec<_>>::default();
        turns.for_each(|it| unrollable.entry(groups[it]).or_default().push(it));
        let foldable = branches.foldable.iter().map(|&it| groups[it]).collect();
        Self { places, foldable, unrollable }
    }

    /// Whether they are sure to be in one block.
    pub fn are_near(&self, from: usize, to: usize) -> bool {
        self.places[from].run == self.places[to].run
    }

    /// Whether they are sure not to be.
    pub fn are_far(&self, from: usize, to: usize) -> bool {
        let (from, to) = (self.places[from], self.places[to]);
        from.group != to.group || (from.node == to.node && from.splits < to.splits)
    }

    /// Whether `to` may be in a loop that `from` is outside.
    pub fn may_enter_loop(&self, from: usize, to: usize) -> bool {
        let (from, to) = (self.places[from], self.places[to]);
        to.is_cyclic && (to.node < from.node || from.heads < to.heads)
    }

    pub fn is_in_loop(&self, at: usize) -> bool {
        self.places[at].is_cyclic
    }

    /// Whether its block may come to hold more than one turn of a loop.
    pub fn may_unroll(&self, at: usize) -> bool {
        self.unrollable.contains_key(&self.places[at].group)
    }

    /// Whether `to` may come to follow only the last of several copies of `from`.
    pub fn may_follow_unrolled(&self, from: usize, to: usize) -> bool {
        let (from, to) = (self.places[from], self.places[to]);
        self.unrollable.get(&from.group).is_some_and(|ends| {
            let end = ends.get(ends.partition_point(|&it| it < from.node));
            end.is_none_or(|&end| !(from.node..=end).contains(&to.node))
        })
    }

    /// Whether a path to or from its block may turn out never to be taken.
    pub fn may_fold(&self, at: usize) -> bool {
        self.foldable.contains(&self.places[at].group)
    }
}

/// For each node, the first of those that no lasting branch parts from it.
fn groups(graph: &FlowGraph, branches: &Branches) -> Vec<usize> {
    let mut groups = vec![graph.exit(); graph.nodes.len()];
    for first in 0..graph.exit() {
        let mut pending = vec![first];
        while let Some(index) = pending.pop() {
            if groups[index] == graph.exit() && index != graph.exit() {
                groups[index] = first;
                let node = &graph.nodes[index];
                pending.extend(node.successors.iter().filter(|&&it| !branches.parts(index, it)));
                pending.extend(node.predecessors.iter().filter(|&&it| !branches.parts(it, index)));
            }
        }
    }
    groups
}

/// Whether ptxas is sure to have a branch for it.
fn has_slow_path(values: &Values<'_>, instruction: &Instruction<'_>) -> bool {
    let divisor = values.body.operands(instruction).last();
    matches!(instruction.opcode.name, "div" | "rcp" | "sqrt")
        && instruction.opcode.has("rn")
        && values.is_needed(instruction)
        && divisor.is_some_and(|it| !values.is_literal(it))
}

/// Whether it is sure to have none. Before sm_90 it has one for a warp's collectives.
fn is_straight(instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    instruction.guard.is_none()
        && match (opcode.class, opcode.name) {
            (_, "div" | "rem" | "rcp" | "sqrt" | "rsqrt") => {
                opcode.has_any(&["u32", "s32"])
                    || (opcode.has("f32") && opcode.has_any(&["approx", "full"]))
            }
            (Class::Arithmetic | Class::Carry | Class::Branch | Class::Barrier, _) => true,
            (_, "ld" | "st" | "tex" | "atom" | "red") => {
                !opcode.has_any(&["acquire", "release", "acq_rel"])
            }
            _ => false,
        }
}
