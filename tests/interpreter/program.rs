//! A loaded module: where its variables are, and its functions as steps.

use std::collections::HashMap;

use smcc_ptx::{Body, FlowGraph, Module, Space, Variable};

use super::memory::{Memory, POISON, put};
use super::step::{Decoder, Step, Value, literal};

/// From one variable in shared memory to the next. Dynamic shared memory comes before them.
const SHARED_STRIDE: u64 = 1 << 16;
/// As after a few bytes of static shared memory.
const FIRST_DYNAMIC: u64 = 16;

#[derive(Default)]
pub struct Program<'t> {
    pub(super) functions: Vec<Function<'t>>,
    pub(super) indices: HashMap<&'t str, usize>,
    /// Each variable's space, and its address there. One in shared memory has the same address in
    /// every function that declares its name.
    pub(super) variables: HashMap<&'t str, (Space, u64)>,
    /// The global address of its constant memory.
    pub(super) bank: u64,
    /// A block's, at its start.
    pub(super) shared: Memory,
    /// ptxas aligns each name of dynamic shared memory in turn. A launch's bytes follow the last.
    pub(super) last_dynamic: u64,
}

pub(super) struct Function<'t> {
    pub steps: Vec<Step<'t>>,
    pub registers: usize,
    pub frame_bytes: usize,
    pub results: Vec<Slot>,
    pub parameters: Vec<Slot>,
}

/// A register, or a place in a frame with its size.
pub(super) type Slot = (Value<'static>, usize);

impl<'t> Program<'t> {
    pub fn load(text: &'t str, memory: &mut Memory) -> Self {
        let module = Module::parse(text).unwrap();
        let defined = Vec::from_iter(module.functions().filter(|it| it.body.is_some()));
        let bodies = Vec::from_iter(defined.iter().map(|it| Body::parse(&module, it).unwrap()));
        let indices = defined.iter().map(|it| it.name).zip(0..).collect();
        let mut program = Self { indices, ..Self::default() };
        program.bank = memory.allocate(Vec::new());
        for variable in module.variables().chain(bodies.iter().flat_map(|it| &it.variables)) {
            program.place(text, variable, memory);
        }
        let functions = defined.iter().zip(&bodies).map(|(it, body)| program.decode(it, body));
        program.functions = functions.collect();
        program
    }

    /// What `cuModuleGetGlobal` would give.
    pub fn address_of(&self, variable: &str) -> u64 {
        let (space, address) = self.variables[variable];
        address + if space == Space::Constant { self.bank } else { 0 }
    }

    fn place(&mut self, text: &str, variable: &Variable<'t>, memory: &mut Memory) {
        let Variable { name, space, bytes, .. } = *variable;
        let next = (1 + self.variables.len() as u64) * SHARED_STRIDE;
        let address = match space {
            Space::Shared if bytes == 0 => {
                self.last_dynamic =
                    self.last_dynamic.max(FIRST_DYNAMIC).next_multiple_of(variable.align);
                self.last_dynamic
            }
            Space::Shared => self.variables.get(name).map_or(next, |it| it.1),
            Space::Global => memory.allocate(self.contents(text, variable)),
            Space::Constant => next,
            _ => return,
        };
        match space {
            Space::Shared if bytes > 0 && self.shared.at(address, bytes as usize).is_none() => {
                self.shared.map(address, vec![POISON; bytes as usize])
            }
            Space::Constant => memory.map(self.bank + address, self.contents(text, variable)),
            _ => {}
        }
        self.variables.insert(name, (space, address));
    }

    fn contents(&self, text: &str, variable: &Variable<'_>) -> Vec<u8> {
        let mut bytes = vec![0; variable.bytes as usize];
        let values = variable.initial_value.map_or("", |it| it.text(text));
        let values = values.trim_matches(['{', '}']).split_terminator(',').map(str::trim);
        let bits: usize = variable.element[2..].parse().unwrap();
        for (element, value) in bytes.chunks_mut(bits / 8).zip(values) {
            let pointee = value.strip_prefix("generic(").and_then(|it| it.strip_suffix(')'));
            put(element, literal(value).or(pointee.map(|it| self.address_of(it))).unwrap_or(0));
        }
        bytes
    }

    /// Parameters and local variables all lie in the function's frame.
    fn decode(&self, function: &smcc_ptx::Function<'t>, body: &Body<'t>) -> Function<'t> {
        let (mut frame, mut frame_bytes, mut registers) = (Vec::new(), 0_usize, 0..);
        let mut place = |variable: &Variable<'t>| {
            let slot = match variable.space {
                Space::Register => (Value::Register(registers.next().unwrap()), 0),
                _ => (Value::Frame(frame_bytes as u64), variable.bytes as usize),
            };
            frame_bytes += slot.1.next_multiple_of(16);
            frame.push((variable.clone(), slot));
            slot
        };
        let results = function.results.iter().map(&mut place).collect();
        let parameters = function.parameters.iter().map(&mut place).collect();
        let own =
            body.variables.iter().filter(|it| matches!(it.space, Space::Local | Space::Parameter));
        own.for_each(|it| _ = place(it));
        let decoder = Decoder { program: self, body, frame };
        let mut steps = Vec::from_iter((0..body.instructions.len()).map(|at| decoder.step(at)));
        let graph = FlowGraph::new(body);
        graph.nodes[..graph.exit()]
            .iter()
            .for_each(|it| steps[it.instructions.start].is_head = true);
        steps.push(Step::end());
        Function { steps, registers: body.register_count, frame_bytes, results, parameters }
    }
}
