//! Finds the shape of branches at which ptxas (13.0) goes wrong if a barrier follows the body.
//!
//! ```text
//! if (blockIdx.x % 4 == 3) {
//!     while (own[i] > j) ...;       lanes part here
//! } else if (blockIdx.x == 2) {
//!     return;
//! }
//! __ballot_sync(...);               and must have met again here
//! ```
//!
//! The loop's join is also reached from outside the loop, so ptxas leaves it to the join of the
//! outer branch. If that is at a barrier, it drops it as needless, but still takes the lanes to be
//! together at the first. A looping twin has a barrier at the end of each block.

use smcc_ptx::FlowGraph;

/// Whether some branch's join is also reached from outside it, and the branch that holds both may
/// join at the body's end.
pub(crate) fn has_shared_join(graph: &FlowGraph) -> bool {
    let (nodes, post_dominators) = (&graph.nodes, graph.post_dominators());
    let (mut rank, mut is_join) = (vec![0; nodes.len()], vec![false; nodes.len()]);
    for (place, node) in graph.forward_order().into_iter().enumerate() {
        rank[node] = place;
        if let Some(join) = post_dominators.immediate(node) {
            is_join[join] |= nodes[node].successors.len() > 1;
        }
    }
    let is_last = graph.spread_back([graph.exit()], |it| nodes[it].successors.len() == 1);
    // ptxas may turn any branch but a loop's into predicates.
    let cyclic = graph.cyclic_nodes();
    let has_loop_ahead = graph.spread_back((0..nodes.len()).filter(|&it| cyclic[it]), |_| true);

    // Each way is followed as far as its branch's join, so only a shared join is come to twice.
    let (mut is_seen, mut pending) = (vec![false; nodes.len()], vec![(0, None)]);
    while let Some((node, end)) = pending.pop() {
        if Some(node) == end || is_last[node] {
            continue;
        }
        if std::mem::replace(&mut is_seen[node], true) {
            if is_join[node] {
                return true;
            }
            continue;
        }
        let (join, is_forward) =
            (post_dominators.immediate(node), |it: &usize| rank[*it] > rank[node]);
        pending.extend(join.filter(is_forward).map(|it| (it, end)));
        if join.is_some_and(|it| !has_loop_ahead[it]) {
            pending.extend(
                nodes[node].successors.iter().copied().filter(is_forward).map(|it| (it, join)),
            );
        }
    }
    false
}
