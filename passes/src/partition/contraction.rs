//! Keeps a twin's floating-point results bit-identical to the original's.
//!
//! ptxas may fuse a `mul` and an `add` that name no rounding mode into one `fma`, which rounds once
//! where they round twice. It fuses what it finds side by side, so a twin must not part such a pair,
//! as hoisting the product out of the loop over blocks would, nor bring one together, as turning
//! branches into predicates would.

use smcc_ptx::{Body, Class, FlowGraph, Instruction, Meaning, Space};

use super::copy;

pub(super) struct Products {
    /// Whether there is such a pair at all.
    pub exist: bool,
    pub survive_loop: bool,
    pub survive_interleaving: bool,
}

impl Products {
    pub fn find(body: &Body<'_>, graph: &FlowGraph) -> Self {
        let mut products = Self { exist: false, survive_loop: true, survive_interleaving: true };
        if !body.instructions.iter().any(|it| may_fuse(it, &["mul"])) {
            return products;
        }
        let varies = varies_by_block(body);
        let placed = || {
            let nodes = graph.nodes.iter().enumerate();
            nodes.flat_map(|(node, it)| {
                it.instructions.clone().map(move |at| (node, &body.instructions[at]))
            })
        };
        // For each register that holds a product, perhaps moved or negated: the node that makes it.
        let mut made_in = vec![None; body.register_count];
        for (node, instruction) in placed() {
            let product = body.reads(instruction).find_map(|it| made_in[it.index()]);
            if may_fuse(instruction, &["mul"]) {
                body.writes(instruction).for_each(|it| made_in[it.index()] = Some(node));
            } else if matches!(instruction.opcode.name, "mov" | "neg") && product.is_some() {
                body.writes(instruction).for_each(|it| made_in[it.index()] = product);
            }
        }
        for (node, sum) in placed().filter(|(_, it)| may_fuse(it, &["add", "sub"])) {
            for register in body.reads(sum) {
                let Some(maker) = made_in[register.index()] else { continue };
                products.exist = true;
                products.survive_loop &= varies[register.index()];
                products.survive_interleaving &= maker == node;
            }
        }
        products
    }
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
        let is_fixed = matches!(opcode.space(), Some(Space::Parameter | Space::Constant));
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
