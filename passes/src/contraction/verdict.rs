//! Which product ptxas fuses with each sum.
//!
//! It takes the scalar products that have one use first, and then the others, sum by sum. Of two in
//! one sum it fuses the one with fewer uses, or else the left. The other is then an operand of an
//! `fma`, and so is fused nowhere else.

use std::collections::{BTreeMap, BTreeSet};

use smcc_ptx::{Body, FlowGraph, FunctionKind, Instruction, Liveness};

use super::prediction::{Prediction, Predictor};
use super::unpredictable::Unpredictable;
use super::uses::{self, Term, is_product, is_sum};
use super::values::{Magnitude, Values};

#[derive(Default)]
pub(super) struct Verdicts {
    /// Each product, with the operand in whose place it is fused.
    pub fused: Vec<(usize, Term)>,
    /// The sums and products that must be rounded by themselves.
    pub rounded: BTreeSet<usize>,
}

pub(super) fn find(
    body: &Body<'_>,
    graph: &FlowGraph,
    kind: FunctionKind,
) -> Result<Verdicts, Unpredictable> {
    let (all, mut verdicts) = (&body.instructions, Verdicts::default());
    if !all.iter().any(is_product) || !all.iter().any(is_sum) {
        return Ok(verdicts);
    }
    let values = &Values::new(body, kind);
    let predictor = std::cell::LazyCell::new(|| Predictor::new(values, graph));
    let (mut predictions, mut sums) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let liveness = &Liveness::new(body, graph, &values.uses);
    for product in candidates(values) {
        let uses = uses::find(values, graph, liveness, product)?;
        if uses.iter().any(|it| it.term.is_some()) {
            predictions.insert(product, predictor.predict(product, &uses)?);
        }
        for term in uses.iter().filter_map(|it| it.term) {
            sums.entry(term.sum).or_default().push((product, term));
        }
    }
    sums.values_mut().for_each(|terms| terms.sort_by_key(|it| it.1.operand));

    for is_first_round in [true, false] {
        for (sum, terms) in std::mem::take(&mut sums) {
            let rivals = terms.iter().filter_map(|&(at, term)| match predictions[&at] {
                Prediction::Fused(claim) => Some((at, term, claim)),
                Prediction::Rounded => None,
            });
            let rivals = Vec::from_iter(rivals);
            if let [left, right] = rivals[..]
                && (left.0 == right.0
                    || [left.2, right.2].iter().any(|it| it.may_vanish || it.is_distant))
            {
                return Err(Unpredictable);
            }
            let winner = rivals.into_iter().min_by_key(|it| it.2.uses);
            let winner = winner.filter(|it| it.2.is_early || !is_first_round);
            let Some((winner, term, _)) = winner else {
                sums.insert(sum, terms);
                continue;
            };
            verdicts.fused.push((winner, term));
            for (loser, lost) in terms.into_iter().filter(|it| it.0 != winner) {
                predictions.insert(loser, Prediction::Rounded);
                match all[loser].opcode.name {
                    "mul" => _ = verdicts.rounded.insert(loser),
                    // A quotient cannot name a rounding mode, so it must lose in the copy too.
                    _ if lost.operand < term.operand => return Err(Unpredictable),
                    _ => {}
                }
            }
        }
    }
    verdicts.rounded.extend(sums.into_keys());
    Ok(verdicts)
}

/// The products that may get to a sum. ptxas does not multiply by 1.
fn candidates(values: &Values<'_>) -> Vec<usize> {
    let body = values.body;
    let is_summed = values.behind(is_sum, |it| uses::passes_on(values, it).is_some());
    let is_move = |it: &Instruction<'_>| {
        let mut factors = body.outputs_and_inputs(it).1.iter();
        it.opcode.name == "mul" && factors.any(|it| values.magnitude(it) == Magnitude::Known(1.0))
    };
    let is_candidate = |it: &Instruction<'_>| {
        is_product(it) && values.writes_any(it, &is_summed) && values.is_needed(it) && !is_move(it)
    };
    (0..body.instructions.len()).filter(|&at| is_candidate(&body.instructions[at])).collect()
}
