//! Where a register's value may still be read. To follow each product beyond that, to the end of
//! its function, would take quadratic time.

use rustc_hash::{FxHashMap, FxHashSet};
use smcc_ptx::{FlowGraph, Register};

use super::values::Values;

/// Of the registers that have been asked about.
#[derive(Default)]
pub(super) struct Liveness(FxHashMap<Register, FxHashSet<usize>>);

impl Liveness {
    /// The nodes at whose start `register` is live.
    pub fn of(
        &mut self,
        values: &Values<'_>,
        graph: &FlowGraph,
        register: Register,
    ) -> &FxHashSet<usize> {
        self.0.entry(register).or_insert_with(|| {
            let writers = values.writers[register.index()].iter().rev();
            let sure = writers.filter(|&&at| values.body.instructions[at].guard.is_none());
            // For each node that replaces the value, where it first does.
            let ends = FxHashMap::from_iter(sure.map(|&at| (graph.node_of(at), at)));
            let reads = values.readers[register.index()].iter().map(|&at| (graph.node_of(at), at));
            let exposed = reads.filter(|(node, at)| ends.get(node).is_none_or(|end| at <= end));
            let (mut live, mut pending) =
                (FxHashSet::default(), Vec::from_iter(exposed.map(|it| it.0)));
            while let Some(node) = pending.pop() {
                if live.insert(node) {
                    let before = graph.nodes[node].predecessors.iter();
                    pending.extend(before.filter(|it| !ends.contains_key(it)));
                }
            }
            live
        })
    }
}
