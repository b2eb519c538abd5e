//! What ptxas can know of the values in a body's registers.

use smcc_ptx::{Body, Class, Instruction, Meaning, Operand, Register, Space};

pub(super) struct Values<'v> {
    pub body: &'v Body<'v>,
    /// For each register, the instructions that write it and those that read it, in order.
    pub writers: Vec<Vec<usize>>,
    pub readers: Vec<Vec<usize>>,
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
    pub fn new(body: &'v Body<'v>) -> Self {
        let (all, none) = (&body.instructions, vec![Vec::new(); body.register_count]);
        let (mut writers, mut readers) = (none.clone(), none);
        for (at, instruction) in all.iter().enumerate() {
            body.writes(instruction).for_each(|it| writers[it.index()].push(at));
            body.reads(instruction).for_each(|it| readers[it.index()].push(at));
        }
        readers.iter_mut().for_each(Vec::dedup);
        let varies = body.propagate(false, |it, varies| {
            it.opcode.class != Class::Arithmetic
                || body.inputs(it).iter().any(|it| it.meaning == Meaning::Special)
                || body.reads(it).any(|it| varies[it.index()] || writers[it.index()].is_empty())
        });
        let values = Self { body, writers, readers, varies, needed: Vec::new() };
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
                let writers = self.writers[register.index()].iter().map(|&at| &all[at]);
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

    pub fn varies(&self, register: Register) -> bool {
        self.varies[register.index()] || self.writers[register.index()].is_empty()
    }

    pub fn register(&self, operand: &Operand) -> Option<Register> {
        self.body.terms(std::slice::from_ref(operand)).first()?.register()
    }

    /// The instruction that gives a register its value, if only one does.
    pub fn definition(&self, register: Register) -> Option<&'v Instruction<'v>> {
        match self.writers[register.index()][..] {
            [at] => Some(&self.body.instructions[at]),
            _ => None,
        }
    }

    /// Whether literals alone give its value.
    pub fn is_literal(&self, operand: &Operand) -> bool {
        self.register(operand).is_none_or(|it| !self.varies(it))
    }

    /// Whether a machine instruction can have it as an operand without a register, if that is known.
    pub fn is_constant(&self, operand: &Operand) -> Option<bool> {
        let Some(register) = self.register(self.origin(operand)) else { return Some(true) };
        let loads_constant = |it: &Instruction<'_>| {
            matches!(it.opcode.space(), Some(Space::Parameter | Space::Constant))
                && !self.body.reads(it).any(|it| self.varies(it))
        };
        let may_give_one = |it: &Instruction<'_>| {
            let source = self.body.operands(it).last().filter(|_| keeps_magnitude(it));
            let source = source.map(|it| self.register(self.origin(it)));
            loads_constant(it)
                || source.is_some_and(|it| {
                    it.and_then(|it| self.definition(it)).is_none_or(loads_constant)
                })
        };
        let mut writers =
            self.writers[register.index()].iter().map(|&at| &self.body.instructions[at]);
        if self.definition(register).is_some_and(loads_constant) {
            return Some(true);
        }
        (self.varies(register) && !writers.all(may_give_one)).then_some(false)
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
            let definition = self.definition(self.register(it)?)?;
            let source = self.body.operands(definition).last()?;
            (keeps_magnitude(definition) && source.span < it.span).then_some(source)
        };
        std::iter::successors(Some(operand), source).last().unwrap_or(operand)
    }
}

pub(super) fn is_floating(instruction: &Instruction<'_>) -> bool {
    instruction.opcode.has_any(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"])
}

pub(super) fn keeps_magnitude(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.opcode.name, "mov" | "neg" | "abs")
}

/// Whether ptxas may drop it, if nothing needs its results.
fn is_removable(instruction: &Instruction<'_>) -> bool {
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
