//! Which loops can run long. These are estimates, and no result rests on them.

use smcc_ptx::{Instruction, Loop, LoopId, Meaning, Operand, Register};

use super::Kernel;
use crate::analysis::turns;

/// So many instructions take some microseconds, when a warp has to share its scheduler.
const LONG: u64 = 2000;
/// A turn that waits for global memory counts as so many more.
const LOAD: u64 = 150;
/// Keeps the arithmetic of a poll within 32 bits.
const LONGEST_TURN: u64 = 1 << 16;
/// A step that is not a literal is usually a block's size, or a grid's.
const LEAST_STEP: u64 = 32;
const USUAL_THREADS: u64 = 256;
/// Of a counter that is shifted.
const SHIFTS: u64 = 10;
/// How many definitions are followed from an operand, and how many a counter may have.
const DEPTH: usize = 6;

/// Those with the longest turns come first.
pub(super) fn long_loops(kernel @ Kernel { loops, .. }: &Kernel<'_>) -> Vec<LoopId> {
    let (mut nested, mut long) = (vec![0_u64; loops.all.len()], Vec::new());
    for (id, this) in loops.all.iter().enumerate().rev() {
        let nodes = kernel.own_nodes(id);
        let turn = of_nodes(kernel, nodes.clone());
        let turns = nodes.filter_map(|it| most_turns(kernel, this, it)).min();
        let length = turns.unwrap_or(u64::MAX).saturating_mul(turn.saturating_add(nested[id]));
        this.parent.inspect(|&it| nested[it] = nested[it].saturating_add(length));
        long.extend((length > LONG).then_some((u64::MAX - turn, id)));
    }
    long.sort_unstable();
    long.into_iter().map(|it| it.1).collect()
}

/// The instructions of a turn, if it ran each once. The time between polls adapts to the error.
pub(super) fn of_turn(kernel: &Kernel<'_>, id: LoopId) -> u64 {
    of_nodes(kernel, kernel.loops.all[id].nodes.iter().copied()).min(LONGEST_TURN)
}

fn of_nodes(kernel: &Kernel<'_>, nodes: impl Iterator<Item = usize> + Clone) -> u64 {
    let mut all = nodes.flat_map(|it| kernel.instructions(it));
    all.clone().count() as u64 + if all.any(turns::waits) { LOAD } else { 0 }
}

/// Whether a loop's number of turns may follow from the data.
pub(super) fn depends_on_data(
    Kernel { body, graph, loops, uses, .. }: &Kernel<'_>,
    id: LoopId,
) -> bool {
    let this = &loops.all[id];
    let leaves = |&it: &usize| graph.nodes[it].successors.iter().any(|&it| !this.contains(it));
    turns::depend_on_data(body, graph, uses, this.nodes.iter().copied().filter(leaves))
}

/// If `node` leaves the loop when a counter reaches a bound.
fn most_turns(kernel: &Kernel<'_>, this: &Loop, node: usize) -> Option<u64> {
    let (body, node) = (kernel.body, &kernel.graph.nodes[node]);
    node.successors.iter().find(|&&it| !this.contains(it))?;
    let guard = body.instructions[node.instructions.end - 1].guard?;
    let test = &body.instructions[kernel.uses.definition(guard.predicate)?];
    let turns = |counter, limit| count(kernel, this, register(kernel, counter)?, limit);
    match (test.opcode.name, body.outputs_and_inputs(test).1) {
        ("setp", [left, right]) => turns(left, right).or_else(|| turns(right, left)),
        ("mov", [flag]) => turns(flag, flag),
        _ => None,
    }
}

/// Follows `counter` back through one turn.
fn count(kernel: &Kernel<'_>, this: &Loop, counter: Register, limit: &Operand) -> Option<u64> {
    let Kernel { body, graph, uses, .. } = kernel;
    let (mut seen, mut step, mut start) = (vec![counter], 0_u64, Some(0));
    while seen.len() <= DEPTH {
        let writers = Some(uses.writers(seen[seen.len() - 1])).filter(|it| it.len() <= DEPTH)?;
        let writers = writers.iter().map(|&at| (at, &body.instructions[at]));
        let (inside, outside): (Vec<_>, Vec<_>) =
            writers.partition(|it| this.contains(graph.node_of(it.0)));
        for (_, writer) in &outside {
            start = start.zip(result_bound(kernel, writer, DEPTH)).map(|(a, b)| b.max(a));
        }
        let [(_, writer)] = inside[..] else { return None };
        let inputs = body.outputs_and_inputs(writer).1;
        match (writer.opcode.name, inputs) {
            // Only the first turn finds another value.
            ("mov", [it]) if body.literal(it).is_some() && !outside.is_empty() => return Some(2),
            ("mov" | "cvt", _) => {}
            ("add" | "sub", [_, by]) => {
                step = step.max(magnitude(kernel, by).unwrap_or(LEAST_STEP))
            }
            ("shl" | "shr", _) => return Some(SHIFTS),
            _ => return None,
        }
        let earlier = register(kernel, inputs.first()?)?;
        if seen.contains(&earlier) {
            let span = start?.saturating_add(bound(kernel, limit, DEPTH)?);
            return span.checked_div(step);
        }
        seen.push(earlier);
    }
    None
}

/// On the magnitude of an integer.
fn bound(
    kernel @ Kernel { body, uses, .. }: &Kernel<'_>,
    operand: &Operand,
    depth: usize,
) -> Option<u64> {
    let term = body.terms(std::slice::from_ref(operand)).first()?;
    match (term.meaning, body.text(term.span).split('.').next()) {
        (Meaning::Register(it), _) => {
            result_bound(kernel, &body.instructions[uses.definition(it)?], depth.checked_sub(1)?)
        }
        (Meaning::Special, Some("%tid" | "%ntid" | "%laneid")) => Some(USUAL_THREADS),
        _ => magnitude(kernel, operand),
    }
}

fn result_bound(kernel: &Kernel<'_>, instruction: &Instruction<'_>, depth: usize) -> Option<u64> {
    let (body, bound) = (kernel.body, |operand| bound(kernel, operand, depth));
    match (instruction.opcode.name, body.outputs_and_inputs(instruction).1) {
        ("mov" | "cvt" | "neg" | "not" | "div", [a, ..]) | ("rem", [_, a]) => bound(a),
        ("and", [a, mask]) if body.literal(mask).is_some_and(|it| (it as i64) < 0) => bound(a),
        ("and" | "min", [a, b]) => bound(a).into_iter().chain(bound(b)).min(),
        ("add" | "sub" | "or" | "max" | "selp", [a, b, ..]) => bound(a)?.checked_add(bound(b)?),
        ("mul", [a, b]) => bound(a)?.checked_mul(bound(b)?),
        ("shl", [a, by]) => bound(a)?.checked_mul(1_u64.checked_shl(body.literal(by)? as u32)?),
        ("shr", [a, by]) => bound(a)?.checked_shr(body.literal(by)? as u32),
        _ => None,
    }
}

fn magnitude(Kernel { body, .. }: &Kernel<'_>, operand: &Operand) -> Option<u64> {
    Some((body.literal(operand)? as i64).unsigned_abs())
}

fn register(Kernel { body, .. }: &Kernel<'_>, operand: &Operand) -> Option<Register> {
    body.terms(std::slice::from_ref(operand)).first()?.register()
}
