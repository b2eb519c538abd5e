//! The loops of a function, and how they nest.
//!
//! A loop is a strongly connected set of nodes that is entered only at its head. Those inside it
//! are what is still connected without its edges to that head. A cycle with several entries is not
//! a loop, but may hold some.

use std::collections::BTreeMap;

use crate::flow_graph::FlowGraph;
use crate::graph;

/// Each level takes a search of the whole graph. Deeper cycles count as part of the loop around
/// them.
const MAX_DEPTH: usize = 16;

/// An index into [`Loops::all`].
pub type LoopId = usize;

#[derive(Debug)]
pub struct Loop {
    pub head: usize,
    pub parent: Option<LoopId>,
    /// In ascending order, with those of the loops inside it.
    pub nodes: Vec<usize>,
}

#[derive(Debug)]
pub struct Loops {
    /// Each comes after its parent.
    pub all: Vec<Loop>,
    innermost: Vec<Option<LoopId>>,
}

impl Loop {
    pub fn contains(&self, node: usize) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    /// The nodes that go back to its head.
    pub fn latches(&self, graph: &FlowGraph) -> impl Iterator<Item = usize> {
        let mut latches = graph.nodes[self.head].predecessors.clone();
        latches.sort_unstable();
        latches.dedup();
        latches.into_iter().filter(|&it| self.contains(it))
    }
}

impl Loops {
    pub fn new(graph: &FlowGraph) -> Self {
        let mut loops = Self { all: Vec::new(), innermost: vec![None; graph.nodes.len()] };
        let mut cut = None::<FlowGraph>;
        for _ in 0..MAX_DEPTH {
            let graph = cut.as_ref().unwrap_or(graph);
            let back_edges = loops.add_level(graph);
            if back_edges.is_empty() {
                break;
            }
            cut = Some(graph.without(&back_edges));
        }
        loops
    }

    pub fn innermost(&self, node: usize) -> Option<LoopId> {
        self.innermost[node]
    }

    /// The loops that hold `node`, from the innermost out.
    pub fn around(&self, node: usize) -> impl Iterator<Item = LoopId> {
        std::iter::successors(self.innermost[node], |&it| self.all[it].parent)
    }

    pub fn headed_by(&self, node: usize) -> Option<LoopId> {
        self.innermost[node].filter(|&it| self.all[it].head == node)
    }

    /// Adds the outermost loops of `graph`, and returns the edges that close its outermost cycles.
    fn add_level(&mut self, graph: &FlowGraph) -> Vec<(usize, usize)> {
        let previous = |it: usize| &graph.nodes[it].predecessors[..];
        let components = graph::components(graph.nodes.len(), &graph.postorder(), previous);
        let mut cycles = BTreeMap::<_, Vec<_>>::new();
        for node in (0..graph.nodes.len()).filter(|&it| graph.cyclic_nodes()[it]) {
            cycles.entry(components[node]).or_default().push(node);
        }
        let mut back_edges = Vec::new();
        for (component, nodes) in cycles {
            let is_outside = |it: &usize| components[*it].is_some() && components[*it] != component;
            let is_entry = |it: &usize| *it == 0 || previous(*it).iter().any(is_outside);
            let entries = Vec::from_iter(nodes.iter().copied().filter(is_entry));
            for &entry in &entries {
                let inside = previous(entry).iter().filter(|&&it| components[it] == component);
                back_edges.extend(inside.map(|&it| (it, entry)));
            }
            if let [head] = entries[..] {
                let parent = self.innermost[head];
                nodes.iter().for_each(|&it| self.innermost[it] = Some(self.all.len()));
                self.all.push(Loop { head, parent, nodes });
            }
        }
        back_edges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow_graph::tests::random_graph;

    #[test]
    fn loops_are_the_natural_loops_of_their_heads() {
        let mut nested = 0;
        for seed in 0..3000 {
            let graph = random_graph(&mut fastrand::Rng::with_seed(seed));
            let (loops, count) = (Loops::new(&graph), graph.nodes.len());
            let reached = |from, without: usize| {
                let next =
                    |it: usize| if it == without { &[][..] } else { &graph.nodes[it].successors };
                graph::postorder(count, [from], next)
            };
            for (id, found) in loops.all.iter().enumerate() {
                let (head, bypassing) = (found.head, reached(0, found.head));
                for &node in &found.nodes {
                    assert!(node == head || !bypassing.contains(&node), "seed {seed}");
                    assert!(reached(node, count).contains(&head), "seed {seed}");
                    assert!(loops.around(node).any(|it| it == id), "seed {seed}");
                }
                assert!(found.latches(&graph).next().is_some(), "seed {seed}");
                assert_eq!(loops.headed_by(head), Some(id), "seed {seed}");
                nested += usize::from(found.parent.is_some());
            }
            // In a graph that has no cycle with several entries, every cycle passes a head.
            let is_back =
                |&(from, to): &(usize, usize)| from == to || !reached(0, to).contains(&from);
            let edges = graph.forward_order().into_iter();
            let edges =
                edges.flat_map(|it| graph.nodes[it].successors.iter().map(move |&to| (it, to)));
            let back_edges = Vec::from_iter(edges.filter(is_back));
            if !graph.without(&back_edges).cyclic_nodes().contains(&true) {
                let is_found = |&(from, to)| {
                    loops.headed_by(to).is_some_and(|it| loops.all[it].contains(from))
                };
                assert!(back_edges.iter().all(is_found), "seed {seed}");
            }
        }
        assert!(nested > 100);
    }
}
