//! The value that each instruction gives its results.

use rustc_hash::FxHashSet;

use super::value::Value;
use super::{Rows, Uniformity, Variance};
use crate::body::Body;
use crate::instruction::{Instruction, Meaning, Operand, Shape, Term};
use crate::opcode::{Class, Opcode};
use crate::variable::Space;

const WIDE_INTEGERS: [&str; 6] = ["s32", "u32", "b32", "s64", "u64", "b64"];

pub(super) struct Transfer<'t> {
    pub body: &'t Body<'t>,
    pub known: &'t Uniformity,
    pub rows: Rows,
    /// The kernel's parameters. Other `.param` names carry a thread's call arguments and results.
    pub parameters: &'t FxHashSet<&'t str>,
}

impl Transfer<'_> {
    pub fn result(&self, instruction: &Instruction<'_>) -> Value {
        let (outputs, inputs) = self.body.outputs_and_inputs(instruction);
        let (opcode, terms) = (instruction.opcode, self.body.terms(inputs));
        match opcode.class {
            Class::Arithmetic => outputs
                .first()
                .filter(|output| output.shape == Shape::Single)
                .and_then(|_| self.integer(opcode, inputs))
                .unwrap_or_else(|| Value::varying(self.variance(terms))),
            Class::Load => Value::varying(self.variance(terms).max(self.memory(opcode, terms))),
            Class::Barrier if inputs.len() == 2 => Value::varying(Variance::Block),
            Class::Collective if self.broadcasts(opcode, inputs) => Value::varying(Variance::Warp),
            _ => Value::Divergent,
        }
    }

    /// The arithmetic that kernels use to find a warp's number.
    fn integer(&self, opcode: Opcode<'_>, inputs: &[Operand]) -> Option<Value> {
        let mut modifiers = opcode.modifiers();
        let comparison = if opcode.name == "setp" { modifiers.next()? } else { "" };
        if !modifiers.all(|it| WIDE_INTEGERS.contains(&it) || it == "lo" || it == "wide") {
            return None;
        }
        let value = |operand| self.operand(operand);
        Some(match (opcode.name, inputs) {
            ("mov", [a]) => value(a),
            // A change of width keeps the low bits, but not a constant's high ones.
            ("cvt", [a]) => value(a).add(Value::Constant(0)),
            ("add", [a, b]) => value(a).add(value(b)),
            ("mul", [a, b]) => value(a).multiply(value(b)),
            ("mad", [a, b, c]) => value(a).multiply(value(b)).add(value(c)),
            ("and", [a, b]) => value(a).and(value(b)),
            // Where the low bits of one side are clear, so that `or` adds the lane's number.
            ("or", [a, b]) => value(a).add(value(b)),
            ("shl", [a, b]) => value(a).shift_left(value(b)),
            ("shr", [a, b]) => value(a).shift_right(value(b)),
            ("setp", [a, b]) => match comparison {
                "lt" | "ge" | "lo" | "hs" => value(a).less_than(value(b)),
                "gt" | "le" | "hi" | "ls" => value(b).less_than(value(a)),
                _ => return None,
            },
            _ => return None,
        })
    }

    /// How a load can vary when its address does not.
    fn memory(&self, opcode: Opcode<'_>, address: &[Term]) -> Variance {
        let is_parameter = |term: &Term| {
            let name = self.body.text(term.span);
            self.parameters.contains(name) && self.body.variable(name).is_none()
        };
        match opcode.space() {
            _ if opcode.observes_other_threads() => Variance::Thread,
            Some(Space::Constant) => Variance::Block,
            Some(Space::Parameter) if address.first().is_some_and(is_parameter) => Variance::Block,
            Some(Space::Global) if opcode.has("nc") => Variance::Block,
            // Programs do race on flags, and warps then read them at different times.
            Some(Space::Global | Space::Shared) => Variance::Warp,
            // A generic address may be that of a thread's own memory.
            _ => Variance::Thread,
        }
    }

    /// Whether a collective gives every lane of the warp one result.
    fn broadcasts(&self, opcode: Opcode<'_>, inputs: &[Operand]) -> bool {
        let is = |operand, bits| match self.operand(operand) {
            Value::Constant(value) => value as u32 == bits,
            _ => false,
        };
        match (opcode.name, inputs) {
            ("vote" | "redux", [_, mask]) => is(mask, u32::MAX),
            ("shfl", [_, lane, clamp, mask]) => {
                opcode.has("idx")
                    && self.operand(lane).variance() < Variance::Thread
                    && is(clamp, 31)
                    && is(mask, u32::MAX)
            }
            _ => false,
        }
    }

    fn operand(&self, operand: &Operand) -> Value {
        let terms = self.body.terms(std::slice::from_ref(operand));
        match (self.body.literal(operand), terms) {
            (Some(value), _) => Value::Constant(value),
            (_, [term]) if operand.shape == Shape::Single => self.term(term),
            _ => Value::varying(self.variance(terms)),
        }
    }

    fn variance(&self, terms: &[Term]) -> Variance {
        terms.iter().map(|term| self.term(term).variance()).max().unwrap_or(Variance::Block)
    }

    fn term(&self, term: &Term) -> Value {
        match term.meaning {
            Meaning::Register(it) if self.body.declaration(it).lanes > 1 => Value::Divergent,
            Meaning::Register(register) => self.known.value(register),
            Meaning::Number | Meaning::Symbol => Value::varying(Variance::Block),
            Meaning::Special => match (self.body.text(term.span), self.rows) {
                ("%laneid", _) | ("%tid.x", Rows::WholeWarps) => Value::Lane,
                ("%tid.y" | "%tid.z", Rows::WholeWarps) => Value::varying(Variance::Warp),
                ("%ntid.x", Rows::WholeWarps) => Value::uniform(Variance::Block, true),
                (name, _) => match name.split('.').next() {
                    Some("%ntid" | "%ctaid" | "%nctaid") => Value::varying(Variance::Block),
                    _ => Value::Divergent,
                },
            },
        }
    }
}
