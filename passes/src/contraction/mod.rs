//! Makes a copy round as its original does.
//!
//! ptxas may fuse a product and a sum that name no rounding mode into one `fma`, which rounds once
//! where they round twice. Whether it does depends on the code around them, which differs in a
//! copy. So each such sum is pinned to what ptxas does with the original:
//!
//! ```text
//! mul p, a, b;              mov f0, a;  mov f1, b;  mul p, a, b;
//! mul q, c, d;              mul q, c, d;
//! ...                       ...
//! sub x, p, e;              mul f2, f0, f1;  sub x, f2, e;
//! add y, q, e;              add.rn y, q, e;
//! st [out], q;              st [out], q;
//! ```
//!
//! A sum that is fused gets a product of its own, with nothing between them. That is not written
//! as an `fma`, since options such as `--fmad false` and `-O0` must still part the two.

mod blocks;
mod branches;
mod prediction;
mod unpredictable;
mod uses;
mod values;
mod verdict;

use std::collections::BTreeMap;

use smcc_ptx::{Body, Edits, FlowGraph, FunctionKind, Instruction, Span};

use self::unpredictable::Unpredictable;
use self::uses::Term;
use self::verdict::Verdicts;
use crate::analysis::unrolling;

/// Of the registers that pins declare.
pub(crate) const PREFIX: &str = "%smcc_pinned";

pub(crate) struct Pins(Vec<(Span, String)>);

impl Pins {
    pub fn new(
        body: &Body<'_>,
        graph: &FlowGraph,
        kind: FunctionKind,
    ) -> Result<Self, Unpredictable> {
        if unrolling::may_fold(body, graph) {
            return Err(Unpredictable);
        }
        let Verdicts { fused, rounded } = verdict::find(body, graph, kind)?;
        let mut writer = Writer { body, registers: Vec::new(), pins: Vec::new() };
        let mut factors = BTreeMap::new();
        for (product, term) in fused {
            let factors = factors.entry(product).or_insert_with(|| writer.keep_factors(product));
            writer.multiply_beside(&term, &body.instructions[product], factors);
        }
        let Writer { registers, mut pins, .. } = writer;
        for instruction in rounded.into_iter().map(|at| &body.instructions[at]) {
            pins.push((Span::at(name_span(instruction).end), ".rn".into()));
        }
        pins.extend(
            (!registers.is_empty()).then(|| (Span::at(body.span.start), registers.concat())),
        );
        Ok(Self(pins))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What other edits insert before or after an instruction stays outside its pin.
    pub fn edit_body(&self, edits: &mut Edits<'_>) {
        self.0.iter().for_each(|(span, text)| edits.replace(*span, text.clone()));
    }
}

struct Writer<'w> {
    body: &'w Body<'w>,
    /// Their declarations.
    registers: Vec<String>,
    pins: Vec<(Span, String)>,
}

impl Writer<'_> {
    /// Returns operands that hold the product's factors until it is computed again.
    fn keep_factors(&mut self, at: usize) -> String {
        let (body, mut moves) = (self.body, String::new());
        let product = &body.instructions[at];
        let factors = body.outputs_and_inputs(product).1.iter().map(|factor| {
            let text = body.text(factor.span);
            if body.terms(std::slice::from_ref(factor)).iter().all(|it| it.register().is_none()) {
                return text.to_owned();
            }
            let kept = self.declare(product);
            moves += &format!("mov.b{} \t{kept}, {text};\n\t", bits(product));
            kept
        });
        let factors = Vec::from_iter(factors).join(", ");
        self.put_before(product, moves);
        factors
    }

    fn multiply_beside(&mut self, term: &Term, product: &Instruction<'_>, factors: &str) {
        let (instructions, own) = (&self.body.instructions, self.declare(product));
        let mut code = format!("{} \t{own}, {factors};\n\t", product.opcode.text);
        if let Some(at) = term.negation {
            code += &format!("{} \t{own}, {own};\n\t", instructions[at].opcode.text);
        }
        self.put_before(&instructions[term.sum], code);
        self.pins.push((self.body.operands(&instructions[term.sum])[term.operand].span, own));
    }

    fn put_before(&mut self, instruction: &Instruction<'_>, code: String) {
        self.pins.push((name_span(instruction), code + instruction.opcode.name));
    }

    /// Its number follows those of the body's registers, since a probed copy is pinned again.
    fn declare(&mut self, product: &Instruction<'_>) -> String {
        let name = format!("{PREFIX}{}", self.body.register_count + self.registers.len());
        self.registers.push(format!("\n\t.reg .b{} \t{name};", bits(product)));
        name
    }
}

fn name_span(instruction: &Instruction<'_>) -> Span {
    let start = instruction.opcode_span.start;
    Span { start, end: start + instruction.opcode.name.len() as u32 }
}

fn bits(product: &Instruction<'_>) -> u32 {
    8 * product.opcode.bytes().expect("a product has a type")
}
