//! The threads that leave early, and on whose exit a barrier or a collective may count.
//!
//! All others wait at the end of their block, to learn whether it has been suspended. These must
//! really exit, so their worker runs only that block. Some thread has to stay and account for it:
//!
//! ```text
//! if (i >= n) return;           if (all threads have i >= n) goto the end of the block;
//! __syncthreads();              if (i >= n) exit;
//!                               __syncthreads();
//! ```

use smcc_ptx::{Class, FlowGraph, Guard, Rows, Uniformity, Variance};

use super::Kernel;
use crate::NoYield;
use crate::analysis::{joins, parking};

pub(super) struct Exits {
    /// The instructions that branch to such an exit or past it, each with the guard of those that
    /// exit.
    pub early: Vec<(usize, Guard)>,
    /// The weakest assumption under which all other threads can wait.
    pub rows: Rows,
    /// Without those exits, so that it tells what the threads that stay agree on.
    pub graph: FlowGraph,
}

impl Exits {
    pub fn find(
        kernel @ Kernel { function, body, graph, .. }: &Kernel<'_>,
    ) -> Result<Self, NoYield> {
        let can_wait = parking::check(function, body, graph).is_ok();
        let early = if can_wait { Vec::new() } else { candidates(kernel) };
        let graph = graph.without(&Vec::from_iter(early.iter().map(|it| it.0)));
        let rows = parking::check(function, body, &graph).or(Err(NoYield::Divergent))?;
        let uniformity = Uniformity::new(function, body, &graph, graph.post_dominators(), rows);
        if early.iter().any(|&((node, _), _)| uniformity.of_node(node) != Variance::Block) {
            return Err(NoYield::Divergent);
        }
        if joins::has_shared_join(&graph) {
            return Err(NoYield::SharedJoin);
        }
        let last = |node: usize| graph.nodes[node].instructions.end - 1;
        let early = early.into_iter().map(|((node, _), guard)| (last(node), guard)).collect();
        Ok(Self { early, rows, graph })
    }
}

/// The edges outside loops by which some threads go straight to the exit while others may
/// synchronise.
fn candidates(
    kernel @ Kernel { function, body, graph, .. }: &Kernel<'_>,
) -> Vec<((usize, usize), Guard)> {
    let uniformity =
        Uniformity::new(function, body, graph, graph.post_dominators(), Rows::AnyLength);
    let synchronises = |&node: &usize| {
        let mut classes = kernel.instructions(node).iter().map(|it| it.opcode.class);
        classes.any(|it| matches!(it, Class::Barrier | Class::Collective))
    };
    let may_synchronise = graph.spread_back((0..graph.exit()).filter(synchronises), |_| true);
    let is_bare = bare_exits(kernel);
    let candidate = |node: usize| {
        let (last, ways) = (kernel.instructions(node).last()?, &graph.nodes[node].successors);
        let (guard, &[taken, next]) = (last.guard?, &ways[..]) else { return None };
        let (exit, other) = if is_bare[taken] { (taken, next) } else { (next, taken) };
        let is_early = is_bare[exit]
            && may_synchronise[other]
            && !graph.cyclic_nodes()[node]
            && last.opcode.class != Class::BranchTable
            && uniformity.of_register(guard.predicate) != Variance::Block;
        is_early
            .then_some(((node, exit), Guard { negated: guard.negated ^ (exit == next), ..guard }))
    };
    graph.forward_order().into_iter().filter_map(candidate).collect()
}

/// For each node, whether a thread that comes there does nothing more.
fn bare_exits(kernel @ Kernel { graph, .. }: &Kernel<'_>) -> Vec<bool> {
    graph.spread_back([graph.exit()], |node| {
        let first = &kernel.instructions(node)[0];
        first.guard.is_none()
            && matches!(first.opcode.class, Class::Branch | Class::Return | Class::Exit)
    })
}
