//! Post-dominators, by the iterative algorithm of Cooper, Harvey and Kennedy.
//!
//! Paths that never reach the exit do not count: a trap ends the whole launch, so a branch to one
//! does not make the code after it conditional.

use crate::flow_graph::FlowGraph;

#[derive(Debug)]
pub struct PostDominators {
    /// Each node's immediate post-dominator. The exit is its own.
    parents: Vec<Option<usize>>,
    order: Vec<usize>,
}

impl PostDominators {
    pub fn new(graph: &FlowGraph) -> Self {
        let order = graph.reverse_postorder(graph.exit(), |node| &node.predecessors);
        let mut rank = vec![0; graph.nodes.len()];
        order.iter().enumerate().for_each(|(position, &node)| rank[node] = position);
        let mut parents = vec![None; graph.nodes.len()];
        parents[graph.exit()] = Some(graph.exit());
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &node in &order[1..] {
                let meet = |mut a: usize, mut b: usize| {
                    while a != b {
                        let deeper = if rank[a] > rank[b] { &mut a } else { &mut b };
                        *deeper = parents[*deeper].expect("only visited nodes are met");
                    }
                    a
                };
                let successors = graph.nodes[node].successors.iter().copied();
                let parent = successors.filter(|&it| parents[it].is_some()).reduce(meet);
                changed |= std::mem::replace(&mut parents[node], parent) != parent;
            }
        }
        Self { parents, order }
    }

    pub fn reaches_exit(&self, node: usize) -> bool {
        self.parents[node].is_some()
    }

    /// The first node after `node` that every path to the exit passes.
    pub fn immediate(&self, node: usize) -> Option<usize> {
        self.parents[node].filter(|&parent| parent != node)
    }

    /// The nodes that reach the exit, each after its post-dominators.
    pub fn backward_order(&self) -> &[usize] {
        &self.order
    }

    /// The nodes that run, or do not, depending on the branch that ends `node`.
    pub fn controlled_by(&self, graph: &FlowGraph, node: usize) -> impl Iterator<Item = usize> {
        let join = self.immediate(node);
        let successors = graph.nodes[node].successors.iter();
        let ways = successors.copied().filter(|&it| self.reaches_exit(it));
        // With one way to the exit, that way's first node is the join.
        ways.flat_map(move |first| {
            std::iter::successors(Some(first), |&it| self.immediate(it))
                .take_while(move |&it| Some(it) != join)
        })
    }
}
