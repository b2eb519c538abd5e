//! The branches that ptxas must keep.

use rustc_hash::{FxHashMap, FxHashSet};
use smcc_ptx::{Class, FlowGraph, Instruction, PostDominators};

use super::values::Values;

#[derive(Default)]
pub(super) struct Branches {
    edges: FxHashSet<(usize, usize)>,
    /// The nodes at which the ways of such a branch meet.
    joins: FxHashSet<usize>,
    /// The nodes that end in a branch whose way ptxas may know, or in that of a loop which may go.
    pub foldable: Vec<usize>,
}

impl Branches {
    pub fn new(values: &Values<'_>, graph: &FlowGraph) -> Self {
        let cyclic = graph.cyclic_nodes();
        let (body, post_dominators) = (values.body, graph.post_dominators());
        let instructions = |node: usize| &body.instructions[graph.nodes[node].instructions.clone()];
        let nodes_with = |test: fn(&Values<'_>, &Instruction<'_>) -> bool| {
            let has = |node| instructions(node).iter().any(|it| test(values, it));
            Vec::from_iter((0..graph.nodes.len()).map(has))
        };
        let (acts, accumulates) = (nodes_with(acts), nodes_with(accumulates));
        let keeps_loop = |node: usize| cyclic[node] && accumulates[node];
        let ends_loop = post_dominators.control_themselves(graph);
        let heads = post_dominators.least_controlled(graph, |it| it);
        let keepers = post_dominators.least_controlled(graph, |it| usize::from(!keeps_loop(it)));
        let is_wanted = |node: usize| acts[node] || keeps_loop(node);

        let (mut branches, mut known) = (Self::default(), FxHashMap::default());
        // Inner branches come first, so that the search from an outer one can step over them.
        let forks = graph.nodes.iter().enumerate().rev().filter(|it| it.1.successors.len() > 1);
        for (index, node) in forks {
            let choice = instructions(index).last().and_then(|it| body.reads(it).next());
            let Some(choice) = choice.filter(|&it| !values.may_know(it)) else {
                branches.foldable.push(index);
                continue;
            };
            let join = post_dominators.immediate(index);
            let mut ways = node.successors.clone();
            if cyclic[index] && ends_loop[index] {
                if keepers[index] != Some(0) {
                    branches.foldable.push(index);
                    continue;
                }
                let head = heads[index].unwrap_or(index);
                let entries = graph.nodes[head].predecessors.iter().filter(|&&it| it < head);
                branches.edges.extend(entries.map(|&it| (it, head)));
                // Where a count ends a loop, unrolling can join one turn to the next.
                if !values.definition(choice).is_some_and(|it| it.opcode.is_floating()) {
                    ways.retain(|&it| !cyclic[it]);
                }
            } else if !reaches(graph, post_dominators, index, &mut known, is_wanted) {
                continue;
            }
            branches.joins.extend(join);
            branches.edges.extend(ways.into_iter().map(|it| (index, it)));
        }
        branches
    }

    /// Whether an edge is sure to lead from one of ptxas's blocks to another.
    pub fn parts(&self, from: usize, to: usize) -> bool {
        self.joins.contains(&to) || self.edges.contains(&(from, to))
    }
}

/// Whether a branch around it cannot become a selection.
fn acts(values: &Values<'_>, instruction: &Instruction<'_>) -> bool {
    let class = instruction.opcode.class;
    !matches!(class, Class::Arithmetic | Class::Carry)
        && !class.ends_node()
        && values.is_needed(instruction)
}

/// Whether it tells how often it ran. Of a loop without any such, ptxas may run only the last turn.
fn accumulates(values: &Values<'_>, instruction: &Instruction<'_>) -> bool {
    match instruction.opcode.class {
        Class::Arithmetic => {
            (instruction.opcode.is_floating() && instruction.opcode.name != "mov")
                && values.is_needed(instruction)
                && values.body.reads(instruction).any(|it| values.definition(it).is_none())
        }
        Class::Load => false,
        _ => acts(values, instruction),
    }
}

/// Whether a node that `is_wanted` comes after `first` and before its join. `known` has the answers
/// so far.
fn reaches(
    graph: &FlowGraph,
    post_dominators: &PostDominators,
    first: usize,
    known: &mut FxHashMap<usize, bool>,
    is_wanted: impl Fn(usize) -> bool,
) -> bool {
    let mut seen = FxHashSet::from_iter(post_dominators.immediate(first));
    let (mut pending, mut is_found) = (graph.nodes[first].successors.clone(), false);
    while let Some(node) = pending.pop().filter(|_| !is_found) {
        if seen.insert(node) {
            is_found = is_wanted(node) || known.get(&node) == Some(&true);
            match known.contains_key(&node) {
                true => pending.extend(post_dominators.immediate(node)),
                false => pending.extend(&graph.nodes[node].successors),
            }
        }
    }
    known.insert(first, is_found);
    is_found
}
