//! Finds the values that are the same in every block of a step, so that a thread needs only one
//! copy of each: pointers, sizes, and what follows from its own index.

use smcc_ptx::{Body, FlowGraph, Meaning, Term, Uses};

use super::order::Order;
use crate::analysis::indices;
use crate::partition::predicated::{self, SharedVariables};

/// For each register, whether it has such a value. Its one definition can run at any time after
/// those that come before it in the `order`.
pub(super) fn registers(
    body: &Body<'_>,
    graph: &FlowGraph,
    uses: &Uses,
    order: &Order,
    shared: &SharedVariables<'_>,
) -> Vec<bool> {
    let mut is_common = vec![false; body.register_count];
    for at in order.nodes.iter().flat_map(|&it| graph.nodes[it].instructions.clone()) {
        let instruction = &body.instructions[at];
        let is_same = |term: &Term| match (term.meaning, body.text(term.span)) {
            (Meaning::Register(it), _) => is_common[it.index()],
            (Meaning::Special, name) => {
                indices::is_index(name) && indices::stand_in(name) != Some(indices::BLOCK_X)
            }
            (Meaning::Symbol, _) => shared.named_by(body, term).is_none(),
            (Meaning::Number, _) => true,
        };
        if predicated::is_pure(body, instruction)
            && body.inputs(instruction).iter().all(is_same)
            && body.writes(instruction).all(|it| uses.definition(it).is_some())
        {
            body.writes(instruction).for_each(|it| is_common[it.index()] = true);
        }
    }
    is_common
}
