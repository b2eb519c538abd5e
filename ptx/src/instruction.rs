//! Instructions in their general shape: a guard, an opcode, and operands made of terms.

use std::ops::Range;

use crate::body::Body;
use crate::opcode::{Class, Opcode};
use crate::span::Span;

/// One register of a function. Names that shadow each other get different numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub(crate) u32);

impl Register {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug)]
pub struct Instruction<'a> {
    /// From the guard to the semicolon.
    pub span: Span,
    pub guard: Option<Guard>,
    pub opcode: Opcode<'a>,
    pub opcode_span: Span,
    pub(crate) operands: Range<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub predicate: Register,
    pub negated: bool,
    /// The predicate's name.
    pub span: Span,
}

#[derive(Debug)]
pub struct Operand {
    pub span: Span,
    pub shape: Shape,
    pub(crate) terms: Range<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One term.
    Single,
    /// Terms with operators: `-1`, `!%p`, `%r|%p`, `table+4`.
    Expression,
    /// `[...]`, or the element of an array: `name[...]`.
    Address,
    /// `{...}`
    Vector,
    /// `(...)`
    List,
}

/// A name or a number in an operand.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub span: Span,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Register(Register),
    /// A name with a `%` that nothing declares, such as `%tid.x`.
    Special,
    /// A variable, parameter, function or label.
    Symbol,
    Number,
}

/// The operands of a `call`.
#[derive(Debug)]
pub struct Call<'b> {
    pub callee: Term,
    pub arguments: Option<&'b Operand>,
}

impl Term {
    pub fn register(&self) -> Option<Register> {
        match self.meaning {
            Meaning::Register(register) => Some(register),
            _ => None,
        }
    }
}

impl<'a> Body<'a> {
    pub fn text(&self, span: Span) -> &'a str {
        span.text(self.source)
    }

    pub fn operands(&self, instruction: &Instruction<'_>) -> &[Operand] {
        &self.operands[instruction.operands.start as usize..instruction.operands.end as usize]
    }

    /// The terms of adjacent operands.
    pub fn terms(&self, operands: &[Operand]) -> &[Term] {
        match (operands.first(), operands.last()) {
            (Some(first), Some(last)) => {
                &self.terms[first.terms.start as usize..last.terms.end as usize]
            }
            _ => &[],
        }
    }

    /// The operand that an instruction writes, if any, and those that it reads.
    pub fn outputs_and_inputs(&self, instruction: &Instruction<'_>) -> (&[Operand], &[Operand]) {
        let operands = self.operands(instruction);
        let writes = operands.first().is_some_and(|first| match instruction.opcode.class {
            Class::Call => first.shape == Shape::List,
            _ => first.shape != Shape::Address && instruction.opcode.writes_first_operand(),
        });
        operands.split_at(usize::from(writes))
    }

    pub fn writes(&self, instruction: &Instruction<'_>) -> impl Iterator<Item = Register> {
        self.terms(self.outputs_and_inputs(instruction).0).iter().filter_map(Term::register)
    }

    /// The terms that an instruction reads, its guard aside.
    pub fn inputs(&self, instruction: &Instruction<'_>) -> &[Term] {
        self.terms(self.outputs_and_inputs(instruction).1)
    }

    /// The registers that an instruction reads, with its guard.
    pub fn reads(&self, instruction: &Instruction<'_>) -> impl Iterator<Item = Register> {
        let guard = instruction.guard.map(|guard| guard.predicate);
        self.inputs(instruction).iter().filter_map(Term::register).chain(guard)
    }

    /// The value of an operand that is an integer literal, in two's complement.
    pub fn literal(&self, operand: &Operand) -> Option<u64> {
        let [Term { meaning: Meaning::Number, .. }] = self.terms(std::slice::from_ref(operand))
        else {
            return None;
        };
        crate::lexer::signed_integer(self.text(operand.span))
    }

    /// Splits `[base+offset]` or `base+offset`. The offset is a constant expression, or nothing.
    pub fn base_and_offset(&self, operand: &Operand) -> Option<(Term, &'a str)> {
        let (&base, rest) = self.terms(std::slice::from_ref(operand)).split_first()?;
        let before = self.text(Span { end: base.span.start, ..operand.span }).trim();
        let after = self.text(Span { start: base.span.end, ..operand.span });
        let (opening, offset) = match operand.shape {
            Shape::Address => ("[", after.rsplit_once(']')?.0.trim()),
            _ => ("", after.trim()),
        };
        let is_plain = before == opening && rest.iter().all(|it| it.meaning == Meaning::Number);
        let offset = if offset.is_empty() { offset } else { offset.strip_prefix('+')? };
        // It must be fit to stand as an operand of its own.
        let is_whole = !offset.contains([',', '[', ']', '#']) && !offset.contains("//");
        (is_plain && is_whole).then(|| (base, offset.trim_start()))
    }

    pub fn call(&self, instruction: &Instruction<'_>) -> Option<Call<'_>> {
        if instruction.opcode.class != Class::Call {
            return None;
        }
        let inputs = self.outputs_and_inputs(instruction).1;
        let arguments = inputs.get(1).filter(|operand| operand.shape == Shape::List);
        Some(Call { callee: *self.terms(inputs).first()?, arguments })
    }
}
