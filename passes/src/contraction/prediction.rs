//! Whether ptxas can fuse a product. It does not say, so these rules come from its machine code,
//! and cover only the cases in which it was always found to do the same:
//!
//! - A product is fused only if nothing but sums use it.
//! - They must all be in its basic block, unless a factor is a constant or a parameter.

use rustc_hash::FxHashSet;
use smcc_ptx::{FlowGraph, Instruction, Operand, Space};

use super::blocks::Blocks;
use super::unpredictable::Unpredictable;
use super::uses::{Term, Use, Way, is_sum};
use super::values::{Magnitude, Values, is_removable, keeps_magnitude};

#[derive(Clone, Copy)]
pub(super) enum Prediction {
    Rounded,
    /// It is fused, unless it loses to another product of the same sum.
    Fused(Claim),
}

#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub uses: usize,
    /// Whether it is taken in the first of two rounds.
    pub is_early: bool,
    /// Whether ptxas may work it out, or find that it takes no multiplication.
    pub may_vanish: bool,
    /// Whether it has to be moved to a sum. One that is there already may then win.
    pub is_distant: bool,
}

pub(super) struct Predictor<'p> {
    values: &'p Values<'p>,
    blocks: Blocks,
    /// For each register, whether it may be compared with zero.
    meets_zero: Vec<bool>,
}

impl<'p> Predictor<'p> {
    pub fn new(values: &'p Values<'p>, graph: &FlowGraph) -> Self {
        let compares = |it: &Instruction<'_>| match it.opcode.name {
            "set" | "setp" => {
                values.body.operands(it).iter().skip(1).any(|it| values.may_be(it, 0.0))
            }
            name => name == "slct",
        };
        let meets_zero = values.behind(compares, keeps_magnitude);
        Self { values, blocks: Blocks::new(values, graph), meets_zero }
    }

    pub fn predict(&self, product: usize, uses: &[Use]) -> Result<Prediction, Unpredictable> {
        let Self { values, blocks, .. } = self;
        let instruction = self.instruction(product);
        let factors = values.body.outputs_and_inputs(instruction).1;
        // A square too takes no more registers to its one use than its result would.
        let is_square =
            matches!(factors, [left, right] if values.register(left) == values.register(right));
        let may_travel = (is_square && uses.len() == 1)
            || factors.iter().any(|it| values.is_constant(it) != Some(false));
        // A product of constants may be computed again beside a distant sum.
        let may_repeat = factors.iter().all(|it| values.is_constant(it) != Some(false))
            && uses.iter().any(|it| {
                it.term.is_some() && it.way == Way::Direct && !blocks.are_near(product, it.at)
            });
        if !may_repeat && self.is_prevented(product, uses, may_travel) {
            return Ok(Prediction::Rounded);
        }

        let is_quotient = instruction.opcode.name != "mul";
        // It does not follow a sum out of a loop, and a sum may be moved out.
        let travels = !is_quotient
            && !blocks.is_in_loop(product)
            && factors.iter().any(|it| values.is_constant(it) == Some(true));
        let is_early = uses.len() == 1 && !instruction.opcode.has_any(&["f16x2", "bf16x2"]);
        let is_sure = |it: &Use| {
            let sum = self.instruction(it.at);
            (it.term.is_some() && it.way == Way::Direct)
                && (values.is_needed(sum) && sum.guard.is_none())
                && (travels || blocks.are_near(product, it.at))
                // By the second round, `p + c < 0` has become `p < -c`.
                && (is_early || !values.writes_any(sum, &self.meets_zero))
        };
        let may_vanish = factors.iter().all(|it| values.is_literal(it))
            || factors.iter().any(|it| values.magnitude(it) == Magnitude::Computed)
            || (is_quotient && may_travel);
        let is_distant = uses.iter().any(|it| !blocks.are_near(product, it.at));
        let claim = Claim { uses: uses.len(), is_early, may_vanish, is_distant };
        uses.iter().all(is_sure).then_some(Prediction::Fused(claim)).ok_or(Unpredictable)
    }

    /// Whether one of its uses is sure to keep a product from being fused.
    fn is_prevented(&self, product: usize, uses: &[Use], may_travel: bool) -> bool {
        let Self { values, blocks, .. } = self;
        let is_far = |it: &Use| blocks.are_far(product, it.at);
        let likeness = |it: Term| {
            (self.instruction(it.sum).opcode.name, values.body.text(self.addend(it).span))
        };
        let near = uses.iter().filter(|it| !is_far(it)).filter_map(|it| it.term);
        let near = FxHashSet::from_iter(near.map(likeness));
        // A sum may be hoisted out of a loop, or give way to an equal one.
        let may_come_near = |it: &Use| {
            it.term.is_some_and(|term| {
                (blocks.may_enter_loop(product, it.at) && !self.turns(self.addend(term), product))
                    || near.contains(&likeness(term))
            })
        };
        let lasts = |it: &&Use| {
            values.is_needed(self.instruction(it.at))
                && (near.is_empty() || self.matters_each_turn(product, it.at))
        };
        uses.iter().filter(lasts).any(|it| {
            let user = self.instruction(it.at);
            match it.way {
                Way::Obscure => false,
                // Local memory may become a register again.
                Way::Direct if !is_sum(user) => user.opcode.space() != Some(Space::Local),
                Way::Direct => is_far(it) && !may_travel && !may_come_near(it),
                Way::Merged if is_far(it) && !may_travel => true,
                // The merge is a use too, for as long as it lasts.
                Way::Merged => {
                    !(blocks.may_fold(product) || blocks.may_fold(it.at))
                        && (is_far(it) || !blocks.may_unroll(product))
                }
            }
        })
    }

    /// Whether a use of a product is there in each turn of a loop that ptxas may unroll. What only
    /// the code after the loop needs holds back only the last turn's product.
    fn matters_each_turn(&self, product: usize, user: usize) -> bool {
        let Self { values, blocks, .. } = self;
        let is_within =
            |at: usize| blocks.are_near(product, at) || !blocks.may_follow_unrolled(product, at);
        let (mut seen, mut pending) = (FxHashSet::default(), vec![user]);
        while let Some(at) = pending.pop() {
            if is_within(at) && seen.insert(at) {
                let instruction = self.instruction(at);
                let results = values.body.writes(instruction);
                let readers = Vec::from_iter(results.flat_map(|it| values.uses.readers(it)));
                let is_carried = readers.iter().any(|&&it| it <= at);
                if !blocks.may_unroll(product) || is_carried || !is_removable(instruction) {
                    return true;
                }
                pending.extend(readers);
            }
        }
        false
    }

    /// Whether an operand depends on a register that a loop after `start` carries from turn to
    /// turn.
    fn turns(&self, operand: &Operand, start: usize) -> bool {
        let Values { body, uses, .. } = self.values;
        let (mut seen, mut pending) =
            (FxHashSet::default(), Vec::from_iter(self.values.register(operand)));
        while let Some(register) = pending.pop() {
            match *uses.writers(register) {
                [at] if at > start && seen.insert(at) => {
                    pending.extend(body.reads(self.instruction(at)))
                }
                [_, .., last] if last > start && self.blocks.is_in_loop(last) => return true,
                _ => {}
            }
        }
        false
    }

    /// Where the sum's other operand comes from.
    fn addend(&self, term: Term) -> &Operand {
        let operands = self.values.body.operands(self.instruction(term.sum));
        let other = operands.get(if term.operand == 1 { 2 } else { 1 });
        self.values.origin(other.unwrap_or(&operands[term.operand]))
    }

    fn instruction(&self, at: usize) -> &'p Instruction<'p> {
        &self.values.body.instructions[at]
    }
}
