//! Instructions, read once so that they can be run often.

use smcc_ptx::{Body, Class, Meaning, Opcode, Operand, Shape, Space, Term, Variable};

use super::arithmetic::{self, Operation, Type};
use super::memory::{LOCAL_WINDOW, PEER_STRIDE, SHARED_WINDOW, WINDOW_BYTES};
use super::program::{Program, Slot};

pub struct Step<'t> {
    pub text: &'t str,
    pub action: Action<'t>,
    /// A predicate, and the value that it must have.
    pub guard: Option<(usize, bool)>,
    /// Each register with a mask of its bits. A sink has none.
    pub outputs: Vec<Option<(usize, u64)>>,
    /// Each with what is added to it. A vector gives several.
    pub inputs: Vec<(Value<'t>, u64)>,
    /// Whether it starts a basic block.
    pub is_head: bool,
}

#[derive(Clone, Copy)]
pub enum Value<'t> {
    Register(usize),
    Negated(usize),
    Number(u64),
    /// An address in the running function's frame.
    Frame(u64),
    /// A special register, or what the interpreter does not know.
    Named(&'t str),
}

pub enum Action<'t> {
    Compute(Operation),
    /// Joins its inputs into so many bits, and splits those among its outputs.
    Move(u32),
    /// Each has what turns its address into a generic one.
    Load(u64, Type),
    Store(u64, Type),
    Atomic(u64, Type, Operation),
    /// `cp.async`, whose bytes land only when they are waited for.
    StartCopy,
    CommitCopies,
    /// With whether it waits for them all.
    WaitForCopies(bool),
    Jump(usize),
    Call {
        function: usize,
        results: Vec<Slot>,
        arguments: Vec<Slot>,
    },
    Return,
    Exit,
    ActiveMask,
    Collective(Opcode<'t>),
    Barrier(Opcode<'t>),
    ClusterBarrier,
    Nothing,
    Unknown,
}

impl Step<'_> {
    /// What follows a function's last instruction.
    pub fn end() -> Self {
        let (guard, outputs, inputs) = Default::default();
        Self { text: "}", action: Action::Return, guard, outputs, inputs, is_head: true }
    }
}

pub struct Decoder<'d, 't> {
    pub program: &'d Program<'t>,
    pub body: &'d Body<'t>,
    /// In the order of their declarations.
    pub frame: Vec<(Variable<'t>, Slot)>,
}

impl<'t> Decoder<'_, 't> {
    pub fn step(&self, at: usize) -> Step<'t> {
        let (body, instruction) = (self.body, &self.body.instructions[at]);
        let (outputs, inputs) = body.outputs_and_inputs(instruction);
        let output = |term: &Term| {
            let (register, declared) = term.register().map(|it| (it, body.declaration(it)))?;
            let bits = if declared.element == ".pred" { 1 } else { 8 * declared.bytes };
            Some((register.index(), u64::MAX >> 64_u64.saturating_sub(bits)))
        };
        Step {
            text: body.text(instruction.span),
            action: self.action(at).unwrap_or(Action::Unknown),
            guard: instruction.guard.map(|it| (it.predicate.index(), !it.negated)),
            outputs: body.terms(outputs).iter().map(output).collect(),
            inputs: inputs.iter().flat_map(|it| self.inputs(it)).collect(),
            is_head: false,
        }
    }

    fn action(&self, at: usize) -> Option<Action<'t>> {
        let (body, instruction) = (self.body, &self.body.instructions[at]);
        let (opcode, bank) = (instruction.opcode, self.program.bank);
        let window = match opcode.space() {
            Some(Space::Shared) => SHARED_WINDOW,
            Some(Space::Local | Space::Parameter) => LOCAL_WINDOW,
            Some(Space::Constant) => bank,
            _ => 0,
        };
        let of = || Some(Type::of(opcode)?.1);
        let adding = |by: u64| Action::Compute(Box::new(move |[a, ..]| a.wrapping_add(by)));
        Some(match (opcode.name, opcode.class) {
            ("mov", _) => Action::Move(of()?.bits),
            ("cvta", _) if opcode.has("to") => adding(window.wrapping_neg()),
            ("cvta", _) => adding(window),
            ("isspacep", _) => Action::Compute(Box::new(move |[a, ..]| match window {
                0 => (a < SHARED_WINDOW).into(),
                _ => (a.wrapping_sub(window) < WINDOW_BYTES).into(),
            })),
            ("createpolicy", _) | (_, Class::Hint | Class::Fence) => Action::Nothing,
            ("ld", _) => Action::Load(window, of()?),
            ("st", Class::Store) => Action::Store(window, of()?),
            ("atom" | "red", _) => Action::Atomic(window, of()?, arithmetic::update(opcode)?),
            ("mapa", _) => Action::Compute(Box::new(|[a, rank, ..]| {
                a % PEER_STRIDE + (rank + 1) * PEER_STRIDE
            })),
            // The tests' threads wait as soon as they have arrived.
            ("barrier", Class::Cluster) if opcode.has("arrive") => Action::Nothing,
            ("barrier", Class::Cluster) => Action::ClusterBarrier,
            ("cp", Class::AsyncCopy) if opcode.has("commit_group") => Action::CommitCopies,
            ("cp", Class::AsyncCopy) if opcode.has("global") => Action::StartCopy,
            ("cp", Class::AsyncCopy) => Action::WaitForCopies(opcode.has("wait_all")),
            ("activemask", _) => Action::ActiveMask,
            (_, Class::Arithmetic) => Action::Compute(arithmetic::compile(opcode)?),
            (_, Class::Collective) => Action::Collective(opcode),
            (_, Class::Barrier) => Action::Barrier(opcode),
            (_, Class::Branch) => Action::Jump(body.targets(at).next()?),
            (_, Class::Return) => Action::Return,
            (_, Class::Exit) => Action::Exit,
            (_, Class::Call) => {
                let call = body.call(instruction)?;
                let slots = |list: &[Operand]| {
                    body.terms(list).iter().map(|it| self.slot(it)).collect::<Option<_>>()
                };
                Action::Call {
                    function: *self.program.indices.get(body.text(call.callee.span))?,
                    results: slots(body.outputs_and_inputs(instruction).0)?,
                    arguments: slots(call.arguments.map_or(&[], std::slice::from_ref))?,
                }
            }
            _ => return None,
        })
    }

    fn inputs(&self, operand: &Operand) -> Vec<(Value<'t>, u64)> {
        let (body, terms) = (self.body, self.body.terms(std::slice::from_ref(operand)));
        match (operand.shape, body.base_and_offset(operand)) {
            (Shape::Address | Shape::Expression, Some((base, offset))) => {
                let offset = offset.split('+').filter_map(literal).fold(0, u64::wrapping_add);
                vec![(self.value(&base), offset)]
            }
            _ => terms.iter().map(|it| (self.value(it), 0)).collect(),
        }
    }

    fn value(&self, term: &Term) -> Value<'t> {
        let (text, start) = (self.body.text(term.span), term.span.start as usize);
        let known = match (term.meaning, self.body.source.as_bytes()[start - 1]) {
            (Meaning::Register(it), b'!') => Some(Value::Negated(it.index())),
            (Meaning::Number, b'-') => literal(text).map(|it| Value::Number(it.wrapping_neg())),
            (Meaning::Number, _) => literal(text).map(Value::Number),
            _ => self.slot(term).map(|it| it.0),
        };
        let variable = || Some(Value::Number(self.program.variables.get(text)?.1));
        known.or_else(variable).unwrap_or(Value::Named(text))
    }

    /// Scopes reuse names, and each use follows its own declaration.
    fn slot(&self, term: &Term) -> Option<Slot> {
        let is_it = |it: &Variable<'_>| {
            it.span.start < term.span.start && it.name == self.body.text(term.span)
        };
        match term.register() {
            Some(register) => Some((Value::Register(register.index()), 0)),
            None => self.frame.iter().rfind(|it| is_it(&it.0)).map(|it| it.1),
        }
    }
}

/// The bits of an integer, or of a floating-point number that is written by them.
pub fn literal(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches('U');
    match digits.as_bytes() {
        [b'-', ..] => literal(&digits[1..]).map(u64::wrapping_neg),
        [b'0', b'x' | b'f' | b'd', ..] => u64::from_str_radix(&digits[2..], 16).ok(),
        _ => digits.parse().ok(),
    }
}
