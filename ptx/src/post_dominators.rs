//! Post-dominators, by the algorithm of Lengauer and Tarjan, and the control that follows from
//! them.
//!
//! Paths that never reach the exit do not count: a trap ends the whole launch, so a branch to one
//! does not make the code after it conditional.

use crate::flow_graph::FlowGraph;
use crate::graph::Forest;

/// Nodes are numbered in the order in which a search back from the exit finds them. So the exit is
/// 0, and a node's post-dominators have lower numbers than it has.
#[derive(Debug)]
pub struct PostDominators {
    numbers: Vec<Option<usize>>,
    /// By number: the node, and the number of its immediate post-dominator.
    nodes: Vec<usize>,
    parents: Vec<usize>,
}

impl PostDominators {
    pub(crate) fn new(graph: &FlowGraph) -> Self {
        let (mut numbers, mut nodes, mut finders) = (vec![None; graph.nodes.len()], vec![], vec![]);
        let mut pending = vec![(graph.exit(), 0)];
        while let Some((node, finder)) = pending.pop() {
            if numbers[node].is_none() {
                numbers[node] = Some(nodes.len());
                pending.extend(graph.nodes[node].predecessors.iter().map(|&it| (it, nodes.len())));
                nodes.push(node);
                finders.push(finder);
            }
        }

        // A node's key falls from its own number to that of its semidominator.
        let mut forest = Forest::new(finders, (0..nodes.len()).collect());
        let (mut parents, mut waiting) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
        for at in (1..nodes.len()).rev() {
            for number in std::mem::take(&mut waiting[at]) {
                let lowest = forest.lowest(number, at);
                parents[number] = if forest.keys[lowest] < at { lowest } else { at };
            }
            for next in graph.nodes[nodes[at]].successors.iter().filter_map(|&it| numbers[it]) {
                let lowest = forest.lowest(next, at);
                forest.keys[at] = forest.keys[at].min(forest.keys[lowest]);
            }
            waiting[forest.keys[at]].push(at);
        }
        for at in 1..nodes.len() {
            if parents[at] != forest.keys[at] {
                parents[at] = parents[parents[at]];
            }
        }
        Self { numbers, nodes, parents }
    }

    pub fn reaches_exit(&self, node: usize) -> bool {
        self.numbers[node].is_some()
    }

    /// The first node after `node` that every path to the exit passes.
    pub fn immediate(&self, node: usize) -> Option<usize> {
        self.numbers[node].filter(|&it| it != 0).map(|it| self.nodes[self.parents[it]])
    }

    /// The nodes that reach the exit, each after its post-dominators.
    pub fn backward_order(&self) -> &[usize] {
        &self.nodes
    }

    /// For each node, the least `key` of those that run, or do not, depending on its branch alone.
    pub fn least_controlled(
        &self,
        graph: &FlowGraph,
        key: impl Fn(usize) -> usize,
    ) -> Vec<Option<usize>> {
        let mut least = vec![None; graph.nodes.len()];
        self.least_on_each_way(
            graph,
            self.nodes.iter().map(|&it| key(it)).collect(),
            |node, key| {
                least[node] = Some(least[node].unwrap_or(key).min(key));
            },
        );
        least
    }

    /// For each node, whether its branch decides if it runs again.
    pub fn control_themselves(&self, graph: &FlowGraph) -> Vec<bool> {
        // If such a node is on a way, it is the last before the join.
        let mut found = vec![false; graph.nodes.len()];
        self.least_on_each_way(graph, (0..self.nodes.len()).collect(), |node, last| {
            found[node] |= self.nodes[last] == node;
        });
        found
    }

    /// Visits each node with the least of `keys`, which are by number, on each way to its join.
    fn least_on_each_way(
        &self,
        graph: &FlowGraph,
        keys: Vec<usize>,
        mut visit: impl FnMut(usize, usize),
    ) {
        let mut forest = Forest::new(self.parents.clone(), keys);
        let mut by_join = Vec::from_iter(self.parents.iter().copied().zip(&self.nodes));
        by_join.sort_unstable();
        for (join, &node) in by_join.into_iter().rev() {
            let ways = graph.nodes[node].successors.iter().filter_map(|&it| self.numbers[it]);
            for way in ways.filter(|&it| it != join) {
                let lowest = forest.lowest(way, join);
                visit(node, forest.keys[lowest]);
            }
        }
    }
}

/// The nodes that run, or do not, depending on any of a growing set of branches. To list them for
/// each branch would take quadratic time in nested loops.
pub(crate) struct Controlled<'c> {
    graph: &'c FlowGraph,
    tree: &'c PostDominators,
    /// By number, for a member: a post-dominator, up to which all the others are members too.
    until: Vec<Option<usize>>,
}

impl<'c> Controlled<'c> {
    pub fn new(graph: &'c FlowGraph, tree: &'c PostDominators) -> Self {
        Self { graph, tree, until: vec![None; tree.nodes.len()] }
    }

    /// Adds the branch that ends `node`, and visits the new members.
    pub fn add(&mut self, node: usize, mut visit: impl FnMut(usize)) {
        let PostDominators { numbers, nodes, parents } = self.tree;
        let Some(join) = numbers[node].map(|it| parents[it]) else { return };
        // With one way to the exit, that way's first node is the join.
        for mut at in self.graph.nodes[node].successors.iter().filter_map(|&it| numbers[it]) {
            while at > join {
                let next = self.until[at].unwrap_or_else(|| {
                    visit(nodes[at]);
                    parents[at]
                });
                self.until[at] = Some(next.min(join));
                at = next;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::flow_graph::tests::random_graph;
    use crate::graph;

    #[test]
    fn random_graphs_agree_with_the_definitions() {
        for seed in 0..3000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let graph = random_graph(rng);
            let (tree, count) = (graph.post_dominators(), graph.nodes.len());
            let escapes = |from, without| {
                let next =
                    |it: usize| if it == without { &[][..] } else { &graph.nodes[it].successors };
                without != graph.exit()
                    && graph::postorder(count, [from], next).contains(&graph.exit())
            };
            let must_pass = |from, through| escapes(from, count) && !escapes(from, through);
            let (mut controlled, mut found) = (Controlled::new(&graph, tree), Vec::new());
            let (mut expected, key) = (BTreeSet::new(), |it| it * 7 % 11);
            let (least, own) =
                (tree.least_controlled(&graph, key), tree.control_themselves(&graph));
            for node in (0..count).map(|_| rng.usize(..count)) {
                let chain = std::iter::successors(tree.immediate(node), |&it| tree.immediate(it));
                let strict = BTreeSet::from_iter(chain);
                let defined = (0..count).filter(|&it| it != node && must_pass(node, it));
                assert_eq!(strict, defined.collect(), "seed {seed}");

                controlled.add(node, |it| found.push(it));
                let ways = &graph.nodes[node].successors;
                let on_a_way = (0..count).filter(|&it| ways.iter().any(|&way| must_pass(way, it)));
                let alone = Vec::from_iter(on_a_way.filter(|it| !strict.contains(it)));
                let defined = (alone.iter().copied().map(key).min(), alone.contains(&node));
                assert_eq!((least[node], own[node]), defined, "seed {seed}");
                expected.extend(alone);
                found.sort_unstable();
                assert!(found.iter().eq(&expected), "seed {seed}");
            }
        }
    }
}
