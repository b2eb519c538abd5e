//! What ptxas can know of the values in a body's registers.

use rustc_hash::FxHashSet;
use smcc_ptx::{
    Body, Class, FunctionKind, Instruction, Meaning, Operand, Register, Shape, Space, Uses,
};

use crate::analysis::constants::{always_varies, cancels};

/// Of an index: the last lane. A block's size can bound one too.
const LEAST_BOUND: u64 = 31;

pub(super) struct Values<'v> {
    pub body: &'v Body<'v>,
    kind: FunctionKind,
    /// The names of its variables, such as those in which calls return.
    variables: FxHashSet<&'v str>,
    pub uses: Uses,
    /// For each register, whether it depends on anything but literals.
    varies: Vec<bool>,
    /// For each register, whether an effect depends on it.
    needed: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Magnitude {
    Known(f64),
    /// From literals, so that ptxas may know it.
    Computed,
    Varying,
}

impl<'v> Values<'v> {
    pub fn new(body: &'v Body<'v>, kind: FunctionKind) -> Self {
        let uses = Uses::new(body);
        let varies = varying_registers(body, &uses);
        let variables = body.variables.iter().map(|it| it.name).collect();
        let values = Self { body, kind, variables, uses, varies, needed: Vec::new() };
        Self { needed: values.behind(|it| !is_removable(it), |_| true), ..values }
    }

    /// For each register, whether an instruction that `is_root` reads it, at first hand or through
    /// those that it `passes`.
    pub fn behind(
        &self,
        is_root: impl Fn(&Instruction<'_>) -> bool,
        passes: impl Fn(&Instruction<'_>) -> bool,
    ) -> Vec<bool> {
        let (body, all) = (self.body, &self.body.instructions);
        let roots = all.iter().filter(|it| is_root(it)).flat_map(|it| body.reads(it));
        let (mut found, mut pending) = (vec![false; body.register_count], Vec::from_iter(roots));
        while let Some(register) = pending.pop() {
            if !std::mem::replace(&mut found[register.index()], true) {
                let writers = self.uses.writers(register).iter().map(|&at| &all[at]);
                pending.extend(writers.filter(|it| passes(it)).flat_map(|it| body.reads(it)));
            }
        }
        found
    }

    pub fn writes_any(&self, instruction: &Instruction<'_>, registers: &[bool]) -> bool {
        self.body.writes(instruction).any(|it| registers[it.index()])
    }

    /// Whether ptxas must keep it.
    pub fn is_needed(&self, instruction: &Instruction<'_>) -> bool {
        !is_removable(instruction) || self.writes_any(instruction, &self.needed)
    }

    /// Whether ptxas may know a predicate: from literals, or as it knows that `%tid.x < 2000`.
    pub fn may_know(&self, predicate: Register) -> bool {
        let (body, test) = (self.body, self.definition(predicate));
        let inputs = test.map_or(&[][..], |it| body.outputs_and_inputs(it).1);
        let origins = || inputs.iter().map(|it| self.origin(it));
        let mut terms = origins().flat_map(|it| body.terms(std::slice::from_ref(it)));
        let has_bound = origins().any(|it| body.literal(it).is_some_and(|it| it >= LEAST_BOUND));
        !self.varies(predicate) || (has_bound && terms.any(|it| it.meaning == Meaning::Special))
    }

    fn varies(&self, register: Register) -> bool {
        self.varies[register.index()] || self.uses.writers(register).is_empty()
    }

    pub fn register(&self, operand: &Operand) -> Option<Register> {
        self.body.terms(std::slice::from_ref(operand)).first()?.register()
    }

    /// The instruction that gives a register its value, if only one does.
    pub fn definition(&self, register: Register) -> Option<&'v Instruction<'v>> {
        Some(&self.body.instructions[self.uses.definition(register)?])
    }

    /// The instruction that gives an operand its value, if that is plain to see.
    fn source(&self, operand: &Operand) -> Option<&'v Instruction<'v>> {
        let (Body { instructions, labels, .. }, register) = (self.body, self.register(operand)?);
        let writers = self.uses.writers(register);
        let earlier =
            writers.partition_point(|&at| instructions[at].span.end <= operand.span.start);
        let last = &instructions[*writers[..earlier].last()?];
        let label = labels.get(labels.partition_point(|it| it.span < last.span));
        let is_plain = last.guard.is_none() && label.is_none_or(|it| operand.span < it.span);
        (is_plain || writers.len() == 1).then_some(last)
    }

    /// Whether literals alone give its value.
    pub fn is_literal(&self, operand: &Operand) -> bool {
        self.register(self.origin(operand)).is_none_or(|it| !self.varies(it))
    }

    /// Whether a machine instruction can have it as an operand without a register, if that is
    /// known.
    pub fn is_constant(&self, operand: &Operand) -> Option<bool> {
        let (all, origin) = (&self.body.instructions, self.origin(operand));
        let Some(register) = self.register(origin) else { return Some(true) };
        if !self.varies(register) {
            return None;
        }
        if let Some(source) = self.source(origin).filter(|it| !keeps_magnitude(it)) {
            return self.loads_constant(source);
        }
        // Each of several writers may give the same one.
        let may_give_one = |writer: &Instruction<'_>| {
            let moved = self.body.operands(writer).last().filter(|_| keeps_magnitude(writer));
            let source = moved.map_or(Some(writer), |it| self.source(self.origin(it)));
            source.is_none_or(|it| self.loads_constant(it) != Some(false))
        };
        (!self.uses.writers(register).iter().all(|&at| may_give_one(&all[at]))).then_some(false)
    }

    fn loads_constant(&self, instruction: &Instruction<'_>) -> Option<bool> {
        let address = self.body.operands(instruction).last().map(|it| self.origin(it));
        let Some((base, _)) = address.and_then(|it| self.body.base_and_offset(it)) else {
            return instruction.opcode.space().is_none().then_some(false);
        };
        let is_named = base.meaning == Meaning::Symbol;
        match instruction.opcode.space() {
            Some(Space::Parameter) if self.variables.contains(self.body.text(base.span)) => {
                Some(false)
            }
            // A function's parameters are constants if ptxas inlines a call that gives such.
            Some(Space::Parameter) => {
                (is_named && self.kind == FunctionKind::Kernel).then_some(true)
            }
            Some(Space::Constant) => is_named.then_some(true),
            _ => Some(false),
        }
    }

    pub fn magnitude(&self, operand: &Operand) -> Magnitude {
        let origin = self.origin(operand);
        match real(self.body.text(origin.span)) {
            _ if !self.is_literal(origin) => Magnitude::Varying,
            Some(value) => Magnitude::Known(value.abs()),
            None => Magnitude::Computed,
        }
    }

    /// Whether ptxas may find that it has this magnitude.
    pub fn may_be(&self, operand: &Operand, magnitude: f64) -> bool {
        [Magnitude::Known(magnitude), Magnitude::Computed].contains(&self.magnitude(operand))
    }

    /// The operand from which one has its magnitude.
    pub fn origin<'o>(&'o self, operand: &'o Operand) -> &'o Operand {
        let source = |it: &&'o Operand| {
            let writer = self.source(it).filter(|it| keeps_magnitude(it))?;
            let [result, source] = self.body.operands(writer) else { return None };
            (result.shape != Shape::Vector && source.shape != Shape::Vector).then_some(source)
        };
        std::iter::successors(Some(operand), source).last().unwrap_or(operand)
    }
}

/// For each register, whether it depends on anything but literals.
fn varying_registers(body: &Body<'_>, uses: &Uses) -> Vec<bool> {
    body.propagate(false, |it, varies| {
        always_varies(body, uses, it)
            || (!cancels(body, it) && body.reads(it).any(|it| varies[it.index()]))
    })
}

pub(super) fn keeps_magnitude(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode.name, "mov" | "neg" | "abs")
}

/// Whether ptxas may drop it, if nothing needs its results.
pub(super) fn is_removable(instruction: &Instruction<'_>) -> bool {
    let opcode = instruction.opcode;
    matches!(opcode.class, Class::Arithmetic | Class::Carry | Class::Load | Class::Collective)
        && !matches!(opcode.name, "bar" | "stmatrix")
        && !opcode.has("store")
}

fn real(literal: &str) -> Option<f64> {
    match literal.split_at_checked(2) {
        Some(("0f" | "0F", bits)) => {
            Some(f32::from_bits(u32::from_str_radix(bits, 16).ok()?).into())
        }
        Some(("0d" | "0D", bits)) => u64::from_str_radix(bits, 16).ok().map(f64::from_bits),
        _ => literal.parse().ok(),
    }
}
