//! One order of a kernel's nodes, in which a thread can take them whichever way each block goes.

use smcc_ptx::{FlowGraph, LoopId, Loops};

pub(super) struct Order {
    pub loops: Loops,
    /// Those that can be reached, but for the exit. Each comes before its successors other than a
    /// loop's head, and the nodes of a loop are together.
    pub nodes: Vec<usize>,
    /// For each node, the first one that a thread runs exactly when it runs this, in the same turn
    /// of any loop. The two can share a predicate.
    pub same_as: Vec<usize>,
    /// For each node, its index in `nodes`.
    place: Vec<usize>,
}

impl Order {
    /// A graph has none if a cycle has several entries.
    pub fn new(graph: &FlowGraph) -> Option<Self> {
        let (loops, mut nodes) = (Loops::new(graph), graph.forward_order());
        nodes.retain(|&it| it != graph.exit());
        let rank = places(graph, &nodes);
        nodes.sort_by_cached_key(|&node| {
            let heads = loops.around(node).map(|it| rank[loops.all[it].head]);
            let mut key = Vec::from_iter([rank[node]].into_iter().chain(heads));
            key.reverse();
            key
        });
        let place = places(graph, &nodes);
        let is_in_order = |from: usize, to: usize| {
            place[from] < place[to] || loops.around(from).any(|it| loops.all[it].head == to)
        };
        let mut edges = nodes.iter().map(|&it| (it, &graph.nodes[it].successors));
        if !edges.all(|(from, all)| all.iter().all(|&to| is_in_order(from, to))) {
            return None;
        }
        let same_as = same_as(graph, &loops, &nodes, &place);
        Some(Self { loops, nodes, same_as, place })
    }

    /// Whether it runs in every turn of the loop around it, or if there is none, in every block.
    pub fn is_sure(&self, node: usize) -> bool {
        self.same_as[node] == self.loops.innermost(node).map_or(0, |it| self.loops.all[it].head)
    }

    /// The nodes at which blocks may be waiting when a thread comes to `node`, in any turn of the
    /// loop that it is `within`, and of those around that.
    pub fn waiting(&self, graph: &FlowGraph, node: usize, within: Option<LoopId>) -> Vec<usize> {
        let Self { loops, nodes, place, .. } = self;
        let around = std::iter::successors(within, |&it| loops.all[it].parent);
        let is_waiting = |from: usize, to: usize| {
            let is_earlier = place[from] < place[node];
            let mut turning =
                around.clone().map(|it| &loops.all[it]).filter(|it| it.contains(from));
            is_earlier && place[node] < place[to]
                || turning.any(|it| !it.contains(to) || is_earlier && to == it.head)
        };
        let targets = |&from: &usize| {
            graph.nodes[from].successors.iter().copied().filter(move |&to| is_waiting(from, to))
        };
        nodes.iter().flat_map(targets).collect()
    }
}

/// Nodes that are not among them come last.
fn places(graph: &FlowGraph, nodes: &[usize]) -> Vec<usize> {
    let mut places = vec![nodes.len(); graph.nodes.len()];
    nodes.iter().zip(0..).for_each(|(&node, place)| places[node] = place);
    places
}

/// Finds stretches that are entered only at their first node, and left only at their last.
fn same_as(graph: &FlowGraph, loops: &Loops, nodes: &[usize], place: &[usize]) -> Vec<usize> {
    let mut same_as = Vec::from_iter(0..graph.nodes.len());
    for (start, &first) in nodes.iter().enumerate() {
        let mut farthest = start;
        for (end, pair) in (start + 1..).zip(nodes[start..].windows(2)) {
            let (left, entered) = (&graph.nodes[pair[0]], &graph.nodes[pair[1]]);
            if left.successors.iter().any(|&it| place[it] <= start)
                || entered.predecessors.iter().any(|&it| place[it] < start)
            {
                break;
            }
            farthest = left.successors.iter().map(|&it| place[it]).fold(farthest, usize::max);
            if farthest == end && loops.innermost(pair[1]) == loops.innermost(first) {
                same_as[pair[1]] = same_as[first];
                break;
            }
        }
    }
    same_as
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use smcc_ptx::{Body, Module};

    use super::*;

    fn random_graph(rng: &mut Rng) -> FlowGraph {
        let count = rng.usize(2..12);
        let nodes = (0..count).map(|node| {
            let guard = if rng.u8(..4) > 0 { "@p" } else { "" };
            let target =
                if rng.u8(..3) > 0 { rng.usize(node + 1..=count) } else { rng.usize(..=node) };
            format!("n{node}: {guard} bra n{target};")
        });
        let nodes = String::from_iter(nodes);
        let source =
            format!(".version 8.0 .target sm_90 .entry k() {{ .reg .pred p; {nodes} n{count}: }}");
        let module = Module::parse(&source).unwrap();
        FlowGraph::new(&Body::parse(&module, module.kernels().next().unwrap()).unwrap())
    }

    #[test]
    fn nodes_that_share_a_predicate_take_turns_on_every_path() {
        let mut pairs = 0;
        for seed in 0..3000 {
            let rng = &mut Rng::with_seed(seed);
            let graph = random_graph(rng);
            let Some(Order { nodes, same_as, .. }) = Order::new(&graph) else { continue };
            for &last in nodes.iter().filter(|&&it| same_as[it] != it) {
                pairs += 1;
                for _ in 0..20 {
                    let next = |&it: &usize| rng.choice(&graph.nodes[it].successors).copied();
                    let mut is_owed = false;
                    for node in std::iter::successors(Some(0), next).take(100) {
                        if node == same_as[last] || node == last {
                            assert_eq!(is_owed, node == last, "seed {seed}");
                            is_owed = !is_owed;
                        }
                        assert!(node != graph.exit() || !is_owed, "seed {seed}");
                    }
                }
            }
        }
        assert!(pairs > 1000, "{pairs}");
    }
}
