//! Repeats the turn of a short loop, so that the check at its foot is a small part of its work.
//!
//! Each copy keeps its own test, so nothing need be known of the number of turns:
//!
//! ```text
//! more:                     more:
//!     ...                       { ...  @p bra next;  bra after;  next: }
//!     @p bra more;              ...
//!                               @p bra more;
//!                           after:
//! ```

use smcc_ptx::{Class, Edits, Instruction, Liveness, LoopId, Register, Span, Term};

use super::Kernel;
use super::points::offset;
use crate::analysis::constants::{always_varies, cancels};
use crate::analysis::turns::waits;

/// The check is some 4 instructions.
const LEAST_INSTRUCTIONS: usize = 128;
const MOST_TURNS: usize = 8;
/// A longer chain of instructions is taken to give a constant.
const MOST_STEPS: u32 = 6;

/// Gives nothing if none of the `long` loops is short.
pub(super) fn edits(
    kernel: &Kernel<'_>,
    long: impl Iterator<Item = LoopId>,
) -> Option<Edits<'static>> {
    let liveness = &Liveness::new(kernel.body, kernel.graph, kernel.uses);
    let (mut all, mut edits) =
        (Vec::from_iter(long.filter_map(|it| copies(kernel, liveness, it))), Edits::default());
    // One loop's end may be the next one's start.
    all.sort_unstable();
    all.iter().flatten().for_each(|(at, text)| edits.insert(*at, text.clone()));
    (!all.is_empty()).then_some(edits)
}

/// What to insert before an innermost loop, and after it. One that waits for memory or for other
/// warps has time to spare.
fn copies(
    kernel @ Kernel { body, graph, loops, .. }: &Kernel<'_>,
    liveness: &Liveness<'_>,
    id: LoopId,
) -> Option<[(u32, String); 2]> {
    let (this, last) = (&loops.all[id], *loops.all[id].nodes.last()?);
    let range = graph.nodes[this.head].instructions.start..graph.nodes[last].instructions.end;
    let instructions = &body.instructions[range.clone()];
    let end = instructions.last()?.span.end;
    let text = Span { start: offset(kernel, this.head)?, end };
    let is_inside = |it: Span| text.start <= it.start && it.start < end;
    // Each copy has its own registers of those that the loop declares.
    let is_shared_by_turns = |register: Register| {
        let declared = body.declaration(register).span;
        is_inside(declared)
            && (body.scope_around(declared.start).is_none()
                || liveness.of(register).contains(&this.head))
    };
    // ptxas would know it in the next copy, and might then fold or fuse what it does not in the loop.
    let carries_constant = |it: &Instruction<'_>| {
        is_known_in_any_turn(kernel, it, MOST_STEPS)
            && body.writes(it).any(|it| liveness.of(it).contains(&this.head))
    };
    let turns = (LEAST_INSTRUCTIONS / instructions.len()).min(MOST_TURNS);
    let can_copy = turns > 1
        && this.nodes[0] == this.head
        && kernel.own_nodes(id).eq(this.head..=last)
        && body.scope_around(end).is_none()
        && !body.variables.iter().any(|it| is_inside(it.span))
        && !instructions.iter().flat_map(|it| body.writes(it)).any(is_shared_by_turns)
        && !instructions.iter().any(carries_constant)
        && !instructions.iter().any(|it| {
            waits(it)
                || matches!(
                    it.opcode.class,
                    Class::Barrier | Class::BlockState | Class::BranchTable
                )
        });
    if !can_copy {
        return None;
    }
    let mut back_edges = Edits::default();
    for at in range.clone().filter(|&at| body.targets(at).any(|it| it == range.start)) {
        back_edges.replace(body.operands(&body.instructions[at])[0].span, "$smcc_next_turn");
    }
    let (after, mut copy) = (format!("$smcc_after_{}", this.head), String::from("{\n\t"));
    back_edges.apply(body.source, text, &mut copy);
    copy += &format!("\n\tbra \t{after};\n$smcc_next_turn:\n\t}}\n\t");
    Some([(text.start, copy.repeat(turns - 1)), (end, format!("\n{after}:"))])
}

/// Whether its results may be known whatever a turn has started with.
fn is_known_in_any_turn(
    kernel @ Kernel { body, uses, .. }: &Kernel<'_>,
    instruction: &Instruction<'_>,
    steps: u32,
) -> bool {
    let is_constant = |register| {
        let definition = uses.definition(register).map(|at| &body.instructions[at]);
        definition.is_some_and(|it| steps == 0 || is_known_in_any_turn(kernel, it, steps - 1))
    };
    !always_varies(body, uses, instruction)
        && (cancels(body, instruction)
            || body.inputs(instruction).iter().filter_map(Term::register).all(is_constant))
}
