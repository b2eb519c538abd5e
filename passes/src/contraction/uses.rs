//! Where the value of a product goes.

use rustc_hash::{FxHashMap, FxHashSet};
use smcc_ptx::{FlowGraph, Instruction, Liveness, Register, Shape};

use super::unpredictable::Unpredictable;
use super::values::Values;

pub(super) struct Use {
    pub at: usize,
    pub way: Way,
    /// If it is a sum's, and could be fused.
    pub term: Option<Term>,
}

/// How a product gets to an instruction, from the plainest way to the least plain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Way {
    /// Through moves and negations at most.
    Direct,
    /// In a register that holds another value on other paths.
    Merged,
    /// Through something that ptxas may or may not see through.
    Obscure,
}

/// An operand of a sum.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub sum: usize,
    pub operand: usize,
    /// A `neg` on the way, if the product arrives negated.
    pub negation: Option<usize>,
}

/// An approximate quotient is a product with a reciprocal, and that is scaled unless it is flushed.
pub(super) fn is_product(instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    (matches!(opcode.name, "mul" | "div") || (opcode.name == "rcp" && !opcode.has("ftz")))
        && is_loose(instruction)
        && !opcode.has("sat")
}

pub(super) fn is_sum(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode.name, "add" | "sub") && is_loose(instruction)
}

fn is_loose(instruction: &Instruction<'_>) -> bool {
    instruction.opcode.is_floating() && !instruction.opcode.has_any(&["rn", "rz", "rm", "rp"])
}

/// The uses of a product, but for those that pass it on.
pub(super) fn find(
    values: &Values<'_>,
    graph: &FlowGraph,
    liveness: &Liveness<'_>,
    product: usize,
) -> Result<Vec<Use>, Unpredictable> {
    let (body, all) = (values.body, &values.body.instructions);
    let flushes_alike = |at: usize| all[at].opcode.has("ftz") == all[product].opcode.has("ftz");
    let (mut uses, mut seen) = (Vec::new(), FxHashSet::default());
    let mut pending = vec![(product, Way::Direct, None)];
    while let Some((from, so_far, negation)) = pending.pop() {
        for register in body.writes(&all[from]) {
            // The elements of a vector register are not told apart.
            if body.declaration(register).lanes > 1 {
                return Err(Unpredictable);
            }
            for (at, way) in reached(values, graph, liveness, from, register) {
                let way = way.max(so_far);
                if let Some(step) = passes_on(values, &all[at]) {
                    let negates = all[at].opcode.name == "neg";
                    // To ptxas, the negation of a pair of `bf16` is an `fma`.
                    let is_plain = !negates || (flushes_alike(at) && !all[at].opcode.has("bf16x2"));
                    let way = if is_plain { way.max(step) } else { Way::Obscure };
                    let next = (at, way, negation.xor(negates.then_some(at)));
                    pending.extend(seen.insert((at, way)).then_some(next));
                    continue;
                }
                let operands = body.operands(&all[at]).iter().enumerate().skip(1);
                let mut operands = operands.filter(|it| values.register(it.1) == Some(register));
                let term = match (operands.next(), operands.next()) {
                    (Some((operand, _)), None) if is_sum(&all[at]) && flushes_alike(at) => {
                        Some(Term { sum: at, operand, negation })
                    }
                    _ => None,
                };
                uses.push(Use { at, way, term });
            }
        }
    }
    Ok(uses)
}

/// The way in which its result is an operand's value, if it may be.
pub(super) fn passes_on(values: &Values<'_>, instruction: &Instruction<'_>) -> Option<Way> {
    let (opcode, operands) = (instruction.opcode, values.body.operands(instruction));
    let text = |index: usize| operands.get(index).map(|it| values.body.text(it.span));
    let is_obscure = match opcode.name {
        "mov" | "neg" if operands.iter().all(|it| it.shape == Shape::Single) => {
            return Some(Way::Direct);
        }
        "mov" => true,
        "min" | "max" => text(1) == text(2),
        "selp" => {
            let choice = operands.last().and_then(|it| values.register(it));
            text(1) == text(2) || choice.is_none_or(|it| values.may_know(it))
        }
        "mul" | "div" if instruction.opcode.is_floating() => {
            let mut scales = operands.iter().skip(if opcode.name == "div" { 2 } else { 1 });
            scales.any(|it| values.may_be(it, 1.0))
        }
        "cvt" => {
            let mut types = opcode.modifiers().filter(|it| *it != "ftz");
            types.next() == types.next()
        }
        _ => false,
    };
    is_obscure.then_some(Way::Obscure)
}

/// The instructions that may read what `from` writes to `register`, and the way to each.
fn reached(
    values: &Values<'_>,
    graph: &FlowGraph,
    liveness: &Liveness<'_>,
    from: usize,
    register: Register,
) -> Vec<(usize, Way)> {
    let (writers, readers) = (values.uses.writers(register), values.uses.readers(register));
    let (nodes, home) = (&graph.nodes, graph.node_of(from));
    let is_guarded = |at: usize| values.body.instructions[at].guard.is_some();
    let rest = from + 1..nodes[home].instructions.end;
    let stays = values.uses.readers_in(register, rest.clone()).len() == readers.len();

    // For each node that the value leaves, whether nothing in that node may replace it.
    let (mut left, mut entered) = (FxHashMap::default(), FxHashSet::default());
    let (mut found, mut pending) = (Vec::new(), vec![(None, rest)]);
    while let Some((node, run)) = pending.pop() {
        let writes = values.uses.writers_in(register, run.clone());
        let last = writes.iter().find(|&&at| !is_guarded(at));
        let reads =
            values.uses.readers_in(register, run.start..last.map_or(run.end, |at| at + 1)).iter();
        found.extend(reads.map(|&at| (at, node, writes.first().is_none_or(|&it| at <= it))));
        if last.is_none() && !stays {
            let node = node.unwrap_or(home);
            left.insert(node, writes.is_empty());
            let live = liveness.of(register);
            let next = nodes[node].successors.iter();
            let next = next.filter(|&&it| live.contains(&it) && entered.insert(it));
            pending.extend(next.map(|&it| (Some(it), nodes[it].instructions.clone())));
        }
    }

    // Another value comes into these nodes too.
    let is_join = |&node: &usize| {
        node == 0 || nodes[node].predecessors.iter().any(|it| left.get(it) != Some(&true))
    };
    let mut pending = Vec::from_iter(entered.into_iter().filter(is_join));
    let mut mixed = FxHashSet::default();
    while let Some(node) = pending.pop() {
        if mixed.insert(node) && node != home && left.contains_key(&node) {
            pending.extend(&nodes[node].successors);
        }
    }
    // With one writer, that value is undefined, and ptxas may take it to be this one.
    let otherwise = if writers.len() == 1 { Way::Obscure } else { Way::Merged };
    let way = |node: Option<usize>, is_clear: bool| {
        let is_only = is_clear && !is_guarded(from) && node.is_none_or(|it| !mixed.contains(&it));
        if is_only { Way::Direct } else { otherwise }
    };
    found.into_iter().map(|(at, node, is_clear)| (at, way(node, is_clear))).collect()
}
