//! What keeps a thread from running two blocks at once.

use smcc_ptx::{Body, Class, FlowGraph, Function, Instruction, Loops, Rows, Uniformity, Variance};

use crate::analysis::facts::Facts;
use crate::analysis::probe_code;
use crate::partition::predicated;

const HARMLESS: Facts = Facts::READS_INDICES
    .union(Facts::EXIT)
    .union(Facts::CLOCK)
    .union(Facts::SHARED_MEMORY)
    .union(Facts::BARRIER)
    .union(Facts::COLLECTIVE);

/// Whether each instruction does under a predicate what it did after a branch.
pub(super) fn allow(body: &Body<'_>, graph: &FlowGraph, facts: Facts) -> bool {
    let is_probe = probe_code::instructions(body);
    let is_allowed = |(at, it): (usize, &Instruction<'_>)| {
        use Class::*;
        let is_known = match it.opcode.class {
            Arithmetic | Load | Store | Atomic | Reduction | Branch | Return | Exit => true,
            Barrier => !it.opcode.has("red"),
            Collective => {
                matches!(it.opcode.name, "shfl" | "vote" | "redux" | "match" | "bar")
                    && !is_probe[at]
            }
            _ => false,
        };
        // A probe's loop may wait for a lock, which this very thread holds for another block.
        let may_wait = is_probe[at] && graph.cyclic_nodes()[graph.node_of(at)];
        is_known && !may_wait && predicated::can_copy(body, it)
    };
    HARMLESS.contains(facts) && body.instructions.iter().enumerate().all(is_allowed)
}

/// Whether all the threads that meet at a barrier or a collective come to it by the same
/// instruction, and in the same turn of each loop around it.
pub(super) fn meet_in_step(
    (kernel, body): (&Function<'_>, &Body<'_>),
    graph: &FlowGraph,
    loops: &Loops,
    rows: Rows,
) -> bool {
    let analyse = || Uniformity::new(kernel, body, graph, graph.post_dominators(), rows);
    let uniformity = std::cell::LazyCell::new(analyse);
    body.instructions.iter().enumerate().all(|(at, instruction)| {
        let group = match instruction.opcode.class {
            Class::Barrier => Variance::Block,
            Class::Collective => Variance::Warp,
            _ => return true,
        };
        let node = graph.node_of(at);
        uniformity.of_instruction(node, instruction) <= group
            && loops.around(node).all(|it| uniformity.of_node(loops.all[it].head) <= group)
    })
}
