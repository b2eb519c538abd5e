//! The branches that ptxas must keep.

use rustc_hash::FxHashSet;
use smcc_ptx::{Class, FlowGraph, Instruction, PostDominators};

use super::values::{Values, is_floating};

#[derive(Default)]
pub(super) struct Branches {
    edges: FxHashSet<(usize, usize)>,
    /// The nodes at which the ways of such a branch meet.
    joins: FxHashSet<usize>,
    /// The nodes that end in a branch whose way ptxas may know, or in that of a loop which may go.
    pub foldable: Vec<usize>,
}

impl Branches {
    pub fn new(values: &Values<'_>, graph: &FlowGraph, cyclic: &[bool]) -> Self {
        let (body, post_dominators) = (values.body, PostDominators::new(graph));
        let instructions = |node: usize| &body.instructions[graph.nodes[node].instructions.clone()];
        let nodes_with = |test: fn(&Values<'_>, &Instruction<'_>) -> bool| {
            let has = |node| instructions(node).iter().any(|it| test(values, it));
            Vec::from_iter((0..graph.nodes.len()).map(has))
        };
        let (acts, accumulates) = (nodes_with(acts), nodes_with(accumulates));
        let keeps_loop = |node: usize| cyclic[node] && accumulates[node];

        let mut branches = Self::default();
        for (index, node) in graph.nodes.iter().enumerate().filter(|it| it.1.successors.len() > 1) {
            let choice = instructions(index).last().and_then(|it| body.reads(it).next());
            let Some(choice) = choice.filter(|&it| !values.may_know(it)) else {
                branches.foldable.push(index);
                continue;
            };
            let join = post_dominators.immediate(index);
            // The nodes that run, or do not, depending on this branch alone.
            let controlled = || {
                let ways = node.successors.iter().filter(|&&it| post_dominators.reaches_exit(it));
                ways.flat_map(|&way| {
                    std::iter::successors(Some(way), |&it| post_dominators.immediate(it))
                        .take_while(|&it| Some(it) != join)
                })
            };
            let mut ways = node.successors.clone();
            if cyclic[index] && controlled().any(|it| it == index) {
                if !controlled().any(keeps_loop) {
                    branches.foldable.push(index);
                    continue;
                }
                let head = controlled().min().unwrap_or(index);
                let entries = graph.nodes[head].predecessors.iter().filter(|&&it| it < head);
                branches.edges.extend(entries.map(|&it| (it, head)));
                // Where a count ends a loop, unrolling can join one turn to the next.
                if !values.definition(choice).is_some_and(is_floating) {
                    ways.retain(|&it| !cyclic[it]);
                }
            } else if !reaches(graph, index, join, |it| acts[it] || keeps_loop(it)) {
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
            (is_floating(instruction) && instruction.opcode.name != "mov")
                && values.is_needed(instruction)
                && values.body.reads(instruction).any(|it| values.definition(it).is_none())
        }
        Class::Load => false,
        _ => acts(values, instruction),
    }
}

/// Whether a node that `is_wanted` comes after `first` and before `join`.
fn reaches(
    graph: &FlowGraph,
    first: usize,
    join: Option<usize>,
    is_wanted: impl Fn(usize) -> bool,
) -> bool {
    let (mut seen, mut pending) =
        (FxHashSet::from_iter(join), graph.nodes[first].successors.clone());
    while let Some(node) = pending.pop() {
        if seen.insert(node) {
            if is_wanted(node) {
                return true;
            }
            pending.extend(&graph.nodes[node].successors);
        }
    }
    false
}
