//! Keeps a twin's floating-point results bit-identical to the original's.
//!
//! ptxas may fuse a product and a sum that name no rounding mode into one `fma`, which rounds once
//! where they round twice. Whether it does depends on what lies between them. So where there is
//! such a pair, a twin moves no code, and loops only if ptxas cannot hoist the product out of the
//! loop.

use smcc_ptx::{Body, Class, FlowGraph, Instruction, Meaning, Space};

use super::copy;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pairs {
    None,
    /// Each product differs from block to block.
    Varying,
    Hoistable,
}

pub(super) fn pairs(body: &Body<'_>) -> Pairs {
    let Some(holds_product) = products(body) else { return Pairs::None };
    let varies = varies_by_block(body);
    let sums = body.instructions.iter().filter(|it| is_sum(it));
    let products = sums.flat_map(|it| body.reads(it)).filter(|it| holds_product[it.index()]);
    let kinds =
        products.map(|it| if varies[it.index()] { Pairs::Varying } else { Pairs::Hoistable });
    kinds.max().unwrap_or(Pairs::None)
}

/// Whether a product leaves a loop that literals count, for a sum after it. ptxas fuses the two if it
/// removes that loop early enough, which any other code in the function can change.
pub(crate) fn leaves_counted_loop(body: &Body<'_>, graph: &FlowGraph) -> bool {
    let Some(holds_product) = products(body) else { return false };
    let start = |node: usize| graph.nodes[node].instructions.start;
    let back_edges = graph.nodes.iter().enumerate().flat_map(|(index, node)| {
        let heads = node.successors.iter().filter(move |&&it| it <= index);
        heads.map(|&it| start(it)..node.instructions.end)
    });
    let loops = Vec::from_iter(back_edges);
    if loops.is_empty() {
        return false;
    }
    let (varies, mut sums) = (varying(body), vec![Vec::new(); body.register_count]);
    for (at, sum) in body.instructions.iter().enumerate().filter(|(_, it)| is_sum(it)) {
        body.reads(sum)
            .filter(|it| holds_product[it.index()])
            .for_each(|it| sums[it.index()].push(at));
    }
    let counts = |it: &Instruction<'_>| {
        it.opcode.class == Class::Branch && it.guard.is_some_and(|it| !varies[it.predicate.index()])
    };
    loops.into_iter().any(|span| {
        let within = &body.instructions[span.clone()];
        let made = within.iter().filter(|it| is_product(it) || passes_on(it));
        let mut uses = made.flat_map(|it| body.writes(it)).flat_map(|it| &sums[it.index()]);
        within.iter().any(counts) && uses.any(|it| !span.contains(it))
    })
}

/// For each register, whether it holds a product, perhaps moved or negated. Nothing if none does.
pub(crate) fn products(body: &Body<'_>) -> Option<Vec<bool>> {
    body.instructions.iter().find(|it| is_product(it))?;
    let mut holds_product = vec![false; body.register_count];
    for instruction in &body.instructions {
        let passes_one_on =
            passes_on(instruction) && body.reads(instruction).any(|it| holds_product[it.index()]);
        if passes_one_on || is_product(instruction) {
            body.writes(instruction).for_each(|it| holds_product[it.index()] = true);
        }
    }
    Some(holds_product)
}

/// An approximate quotient is a product with a reciprocal.
pub(crate) fn is_product(instruction: &Instruction<'_>) -> bool {
    may_fuse(instruction, &["mul", "div"])
}

pub(crate) fn is_sum(instruction: &Instruction<'_>) -> bool {
    may_fuse(instruction, &["add", "sub"])
}

pub(crate) fn passes_on(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode.name, "mov" | "neg")
}

fn may_fuse(instruction: &Instruction<'_>, names: &[&str]) -> bool {
    let opcode = instruction.opcode;
    names.contains(&opcode.name)
        && opcode.has_any(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"])
        && !opcode.has_any(&["rn", "rz", "rm", "rp"])
}

/// For each register, whether it is sure to stay in the loop over blocks: it depends on the block's
/// x or on memory that can change, or is assigned more than once.
fn varies_by_block(body: &Body<'_>) -> Vec<bool> {
    let mut varies = vec![false; body.register_count];
    let mut is_assigned = varies.clone();
    for register in body.instructions.iter().flat_map(|it| body.writes(it)) {
        varies[register.index()] = std::mem::replace(&mut is_assigned[register.index()], true);
    }
    for instruction in &body.instructions {
        let opcode = instruction.opcode;
        let is_fixed =
            matches!(opcode.space(), Some(Space::Parameter | Space::Constant | Space::Local));
        let is_pure = opcode.class == Class::Arithmetic || is_fixed || opcode.has("nc");
        let reads_varying = body.inputs(instruction).iter().any(|term| match term.meaning {
            Meaning::Register(register) => varies[register.index()],
            Meaning::Special => copy::stand_in(body.text(term.span)) == Some(copy::BLOCK_X),
            _ => false,
        });
        body.writes(instruction).for_each(|it| varies[it.index()] |= !is_pure || reads_varying);
    }
    varies
}

/// For each register, whether it depends on anything but literals.
pub(crate) fn varying(body: &Body<'_>) -> Vec<bool> {
    body.propagate(false, |it, varies| {
        it.opcode.class != Class::Arithmetic
            || body.inputs(it).iter().any(|term| term.meaning == Meaning::Special)
            || body.reads(it).any(|it| varies[it.index()])
    })
}
