//! Finds the integers that grow by a constant from one thread to the next along x.

use smcc_ptx::{Body, Instruction, Meaning, Operand, Register, Term};

use crate::analysis::indices::THREAD_X;

/// The values in a few threads cannot go round 32 bits and still be in order.
const MAX_STRIDE: u64 = 1 << 16;

pub(super) struct Strides<'b> {
    body: &'b Body<'b>,
    /// By register.
    known: Vec<Option<u64>>,
    /// Registers that are extended to 64 bits, and as which type. The strides hold only among
    /// threads between which none of these wraps around.
    pub extended: Vec<(Register, &'b str)>,
}

impl<'b> Strides<'b> {
    /// For pure `instructions` that run in this order, and alone write their results.
    pub fn new(body: &'b Body<'b>, instructions: &[usize]) -> Self {
        let mut strides =
            Self { body, known: vec![None; body.register_count], extended: Vec::new() };
        for instruction in instructions.iter().map(|&at| &body.instructions[at]) {
            let stride = match strides.is_same_in_all(instruction) {
                true => Some(0),
                false => strides.of_result(instruction).filter(|&it| it <= MAX_STRIDE),
            };
            body.writes(instruction).for_each(|it| strides.known[it.index()] = stride);
        }
        strides
    }

    pub fn of(&self, register: Register) -> Option<u64> {
        self.known[register.index()]
    }

    /// For each register, whether its stride is 0.
    pub fn same_in_all(&self) -> Vec<bool> {
        self.known.iter().map(|&it| it == Some(0)).collect()
    }

    /// Whether all that it reads is.
    pub fn is_same_in_all(&self, instruction: &Instruction<'_>) -> bool {
        self.body.inputs(instruction).iter().all(|it| self.of_term(it) == Some(0))
    }

    fn of_term(&self, term: &Term) -> Option<u64> {
        match term.meaning {
            Meaning::Register(register) => self.of(register),
            _ => Some((self.body.text(term.span) == THREAD_X).into()),
        }
    }

    fn of_result(&mut self, instruction: &'b Instruction<'b>) -> Option<u64> {
        let body = self.body;
        let inputs = body.outputs_and_inputs(instruction).1;
        let only_term = |it: &Operand| match body.terms(std::slice::from_ref(it)) {
            [term] => Some(*term),
            _ => None,
        };
        let terms: Vec<_> = inputs.iter().map(only_term).collect::<Option<_>>()?;
        let strides: Vec<_> = terms.iter().map(|it| self.of_term(it)).collect::<Option<_>>()?;
        let product = || match strides[..] {
            [0, 0, ..] => Some(0),
            [stride, 0, ..] => stride.checked_mul(body.literal(&inputs[1])?),
            _ => None,
        };
        let (operation, of) = instruction.opcode.text.rsplit_once('.')?;
        let (stride, bytes) = match (operation, &strides[..]) {
            ("mov" | "cvta.to.global", &[a]) => (a, integer_bytes(of)?),
            ("add", &[a, b]) => (a + b, integer_bytes(of)?),
            ("sub", &[a, b]) => (a.checked_sub(b)?, integer_bytes(of)?),
            ("shl", &[a, 0]) => (a << body.literal(&inputs[1])?.min(32), integer_bytes(of)?),
            ("mul.lo" | "mad.lo" | "mul.wide" | "mad.wide", [_, _, addend @ ..]) => {
                let widening = if operation.ends_with("wide") { 2 } else { 1 };
                (product()?.checked_add(addend.iter().sum())?, widening * integer_bytes(of)?)
            }
            (_, &[a]) => (a, integer_bytes(operation.strip_prefix("cvt.")?)?),
            _ => return None,
        };
        // A register that is wider than its type is extended, in ways that are not followed here.
        let has = |register: Register, bytes| body.declaration(register).bytes == bytes;
        let (first, result) = (terms[0].register(), body.writes(instruction).next()?);
        let read = integer_bytes(of)?;
        if !has(result, bytes) || first.is_some_and(|it| !has(it, read)) {
            return None;
        }
        self.extended.extend(first.filter(|_| read < bytes && strides[0] > 0).map(|it| (it, of)));
        Some(stride)
    }
}

fn integer_bytes(name: &str) -> Option<u64> {
    match name {
        "s32" | "u32" | "b32" => Some(4),
        "s64" | "u64" | "b64" => Some(8),
        _ => None,
    }
}
