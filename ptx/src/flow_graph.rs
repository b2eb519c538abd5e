//! Control flow within a function. Its basic blocks are called nodes, since a block is a group of
//! threads everywhere else.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use crate::body::Body;
use crate::graph;
use crate::opcode::Class;
use crate::post_dominators::PostDominators;

#[derive(Debug, Default)]
pub struct Node {
    /// Indices into [`Body::instructions`].
    pub instructions: Range<usize>,
    /// Where the last instruction goes, then where a false guard falls through to.
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
}

/// Node 0 is the entry. The last node is the exit: it is empty, and every `ret` and `exit` leads
/// to it. A `trap` leads nowhere.
#[derive(Debug)]
pub struct FlowGraph {
    pub nodes: Vec<Node>,
    cyclic: OnceLock<Vec<bool>>,
    post_dominators: OnceLock<PostDominators>,
}

impl FlowGraph {
    pub fn new(body: &Body<'_>) -> Self {
        let end = body.instructions.len();
        let mut starts = vec![0, end];
        starts.extend(body.jumps.iter().map(|&(_, target)| target));
        starts
            .extend((1..end).filter(|&next| body.instructions[next - 1].opcode.class.ends_node()));
        starts.sort_unstable();
        starts.dedup();

        let node_of = |instruction| starts.partition_point(|&start| start <= instruction) - 1;
        let exit = starts.len() - 1;
        let mut nodes: Vec<Node> = (0..=exit)
            .map(|node| starts[node]..*starts.get(node + 1).unwrap_or(&end))
            .map(|instructions| Node { instructions, ..Node::default() })
            .collect();
        let mut add_edge = |from: usize, to: usize| {
            nodes[from].successors.push(to);
            nodes[to].predecessors.push(from);
        };
        for &(branch, target) in &body.jumps {
            add_edge(node_of(branch), node_of(target));
        }
        for node in 0..exit {
            let last = &body.instructions[starts[node + 1] - 1];
            if matches!(last.opcode.class, Class::Return | Class::Exit) {
                add_edge(node, exit);
            }
            if last.guard.is_some() || !last.opcode.class.ends_node() {
                add_edge(node, node + 1);
            }
        }
        Self::of(nodes)
    }

    fn of(nodes: Vec<Node>) -> Self {
        Self { nodes, cyclic: OnceLock::new(), post_dominators: OnceLock::new() }
    }

    /// The same nodes, without these edges.
    pub fn without(&self, edges: &[(usize, usize)]) -> Self {
        let edges = FxHashSet::from_iter(edges);
        let keeps = |from, to| !edges.contains(&(from, to));
        let node =
            |(index, Node { instructions, successors, predecessors }): (usize, &Node)| Node {
                instructions: instructions.clone(),
                successors: successors.iter().copied().filter(|&it| keeps(index, it)).collect(),
                predecessors: predecessors.iter().copied().filter(|&it| keeps(it, index)).collect(),
            };
        Self::of(self.nodes.iter().enumerate().map(node).collect())
    }

    pub fn exit(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn node_of(&self, instruction: usize) -> usize {
        self.nodes.partition_point(|node| node.instructions.start <= instruction) - 1
    }

    /// The nodes that the entry reaches, each before its successors unless a cycle forbids it.
    pub fn forward_order(&self) -> Vec<usize> {
        let mut order = self.postorder();
        order.reverse();
        order
    }

    /// For each node, whether it lies on a cycle that the entry reaches.
    pub fn cyclic_nodes(&self) -> &[bool] {
        let previous = |it: usize| &self.nodes[it].predecessors[..];
        self.cyclic.get_or_init(|| graph::cyclic(self.nodes.len(), &self.postorder(), previous))
    }

    /// For each node, whether it is one of `first`, or leads to one through nodes that it `passes`.
    pub fn spread_back(
        &self,
        first: impl IntoIterator<Item = usize>,
        passes: impl Fn(usize) -> bool,
    ) -> Vec<bool> {
        let (mut is_reached, mut pending) = (vec![false; self.nodes.len()], Vec::from_iter(first));
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut is_reached[node], true) {
                pending.extend(self.nodes[node].predecessors.iter().filter(|&&it| passes(it)));
            }
        }
        is_reached
    }

    pub fn post_dominators(&self) -> &PostDominators {
        self.post_dominators.get_or_init(|| PostDominators::new(self))
    }

    pub(crate) fn postorder(&self) -> Vec<usize> {
        graph::postorder(self.nodes.len(), [0], |it| &self.nodes[it].successors)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn random_graph(rng: &mut fastrand::Rng) -> FlowGraph {
        let count = rng.usize(2..24);
        let mut nodes = Vec::from_iter((0..count).map(|_| Node::default()));
        for from in 0..count - 1 {
            let jumps = Vec::from_iter((0..rng.u8(..3)).map(|_| rng.usize(..count)));
            for to in jumps.into_iter().chain((rng.u8(..4) > 0).then_some(from + 1)) {
                nodes[from].successors.push(to);
                nodes[to].predecessors.push(from);
            }
        }
        FlowGraph::of(nodes)
    }
}
