//! Whether loops can turn more often in one thread or block than in the next. This is an estimate,
//! and no result rests on it.

use rustc_hash::FxHashSet;
use smcc_ptx::{Body, Class, FlowGraph, Instruction, Register, Space, Uses};

/// Whether the branches that end these `nodes` may follow from loaded or floating-point values, or
/// from a product of values that change in a loop.
pub(crate) fn depend_on_data(
    body: &Body<'_>,
    graph: &FlowGraph,
    uses: &Uses,
    nodes: impl Iterator<Item = usize>,
) -> bool {
    let changes =
        |it: Register| uses.writers(it).iter().any(|&at| graph.cyclic_nodes()[graph.node_of(at)]);
    let mut pending = Vec::from_iter(nodes.map(|it| graph.nodes[it].instructions.end - 1));
    let mut seen = FxHashSet::default();
    while let Some(at) = pending.pop() {
        let instruction @ Instruction { opcode, .. } = &body.instructions[at];
        let mut factors = body.inputs(instruction).iter().take(2);
        if waits(instruction)
            || opcode.space() == Some(Space::Shared)
            || opcode.is_floating()
            || matches!(opcode.name, "mul" | "mad")
                && factors.all(|it| it.register().is_some_and(changes))
        {
            return true;
        }
        let read = body.reads(instruction).filter(|&it| seen.insert(it));
        pending.extend(read.flat_map(|it| uses.writers(it)));
    }
    false
}

/// The same of the branches that repeat or end any of a kernel's loops.
pub(crate) fn are_uneven(body: &Body<'_>, graph: &FlowGraph) -> bool {
    let cyclic = graph.cyclic_nodes();
    let decides = |&node: &usize| {
        cyclic[node] && graph.nodes[node].successors.iter().any(|&it| it <= node || !cyclic[it])
    };
    cyclic.contains(&true)
        && depend_on_data(body, graph, &Uses::new(body), (0..cyclic.len()).filter(decides))
}

/// Whether it may wait for global memory.
pub(crate) fn waits(instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    matches!(opcode.class, Class::Load | Class::Atomic | Class::AsyncCopy | Class::Call)
        && (matches!(opcode.space(), None | Some(Space::Global))
            || opcode.class == Class::AsyncCopy)
}
