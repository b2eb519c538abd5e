//! Runs several blocks at once in each thread, instruction by instruction.
//!
//! A thread of a small streaming kernel loads a word or two and waits, so an SM has too few bytes
//! in flight to fill its path to memory. Blocks run in no promised order, so any interleaving of
//! two blocks is one that the hardware could have chosen: no alias analysis is needed to move one
//! block's loads above another's stores.
//!
//! ```text
//! @p bra done;              @in0 ld x0, [a0];
//! ld x, [a];                @in1 ld x1, [a1];
//! st [b], x;                @in0 st [b0], x0;
//! done:                     @in1 st [b1], x1;
//! ```
//!
//! Branches become predicates, since the blocks may disagree on them.

use smcc_ptx::{Body, Class, FlowGraph, Instruction};

use super::device;
use super::plan::Plan;
use super::predicated::{self, Block, Source};
use crate::analysis::facts::Facts;

/// Past this, a block does enough work to hide its own loads, and branches skip too much of it.
const MAX_INSTRUCTIONS: usize = 96;
/// Loaded 32-bit words that a thread should have in flight.
const WORDS_IN_FLIGHT: u64 = 24;
const MAX_WIDTH: u64 = 4;

/// How many blocks of a kernel with no loop to interleave.
pub(super) fn width(body: &Body<'_>, graph: &FlowGraph, facts: Facts) -> u32 {
    if body.instructions.len() > MAX_INSTRUCTIONS
        || !body.variables.is_empty()
        || !(Facts::READS_INDICES | Facts::EXIT | Facts::CLOCK).contains(facts)
    {
        return 1;
    }
    let source = Source::new(body, graph);
    let is_simple = |it: &Instruction<'_>| {
        use Class::*;
        matches!(
            it.opcode.class,
            Arithmetic | Load | Store | Atomic | Reduction | Branch | Return | Exit
        ) && source.can_copy(it)
    };
    match body.instructions.iter().map(|it| predicated::words_loaded(body, it)).sum::<u64>() {
        words @ 1.. if body.instructions.iter().all(is_simple) => {
            (WORDS_IN_FLIGHT / words).clamp(1, MAX_WIDTH) as u32
        }
        _ => 1,
    }
}

/// Appends code that runs the blocks of one step, at most `width`.
pub(super) fn step(body: &Body<'_>, plan: &Plan<'_>, width: u32, text: &mut String) {
    let Plan { graph, hints, .. } = plan;
    let (source, order) = (&Source::new(body, graph), graph.forward_order());
    let blocks: Vec<_> = (0..width).map(|index| Block { source, hints, index }).collect();
    let in_node = |node: usize| graph.nodes[node].instructions.clone();
    let is_load = |&at: &usize| predicated::words_loaded(body, &body.instructions[at]) > 0;
    let last_load = order.iter().flat_map(|&node| in_node(node)).rfind(is_load);

    *text += "\t{\n";
    *text += &device::STEP_BLOCKS;
    blocks.iter().for_each(|block| block.begin(&order, body.instructions.iter(), text));
    for &node in &order {
        for at in in_node(node).filter(|&at| !body.instructions[at].opcode.class.ends_node()) {
            blocks.iter().for_each(|block| block.instruction(node, at, text));
            if Some(at) == last_load {
                *text += &device::ISSUE_LOADS;
            }
        }
        blocks.iter().for_each(|block| block.leave(node, |_| true, text));
    }
    *text += "\t}\n";
}
