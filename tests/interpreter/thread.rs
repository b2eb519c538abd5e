//! One thread, which runs one step at a time.

use smcc_abi::probe::{Operation, Space};

use super::block::Surroundings;
use super::memory::{LOCAL_WINDOW, POISON, SHARED_WINDOW, number, put};
use super::program::{Function, Program, Slot};
use super::step::{Action, Step, Value};

/// What a thread did, of the things that a probe can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// Each is numbered with x fastest.
    pub block: u32,
    pub thread: u32,
    pub deed: Deed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Deed {
    Access { space: Space, operation: Operation, address: u64, size: u32 },
    Barrier,
    Branch { is_taken: bool },
    Exit,
}

pub struct Thread<'p> {
    /// Its number in its block.
    pub rank: u32,
    /// The collective or barrier at which it waits.
    pub waits_at: Option<&'p Step<'p>>,
    /// The step that is next in each function that it is in, or the call. Empty once it has exited.
    pub path: Vec<usize>,
    frames: Vec<Frame<'p>>,
    stack: Vec<u8>,
    /// Its copies in flight: the groups committed since each, where it goes, and its bytes.
    copies: Vec<(u64, u64, Vec<u8>)>,
}

struct Frame<'p> {
    function: &'p Function<'p>,
    registers: Vec<u64>,
    /// In the stack.
    start: usize,
}

impl<'p> Thread<'p> {
    pub fn new(rank: u32, kernel: &'p Function<'p>, arguments: &[u64]) -> Self {
        assert_eq!(arguments.len(), kernel.parameters.len());
        let (waits_at, path, frames, stack, copies) = Default::default();
        let mut thread = Self { rank, waits_at, path, frames, stack, copies };
        thread.enter(kernel);
        let parameters = kernel.parameters.iter().zip(arguments);
        parameters.for_each(|(&slot, value)| thread.fill(slot, &value.to_le_bytes()));
        thread
    }

    pub fn can_run(&self) -> bool {
        self.waits_at.is_none() && !self.path.is_empty()
    }

    pub fn next(&self) -> &'p Step<'p> {
        &self.frame().function.steps[self.path[self.path.len() - 1]]
    }

    /// `together` are the lanes that take this step with it.
    pub fn step(&mut self, program: &'p Program<'p>, together: u32, around: &mut Surroundings<'_>) {
        let step = self.next();
        let holds = step.guard.is_none_or(|(it, value)| (self.frame().registers[it] == 1) == value);
        if step.guard.is_some()
            && matches!(step.action, Action::Jump(_) | Action::Return | Action::Exit)
        {
            around.note(self.rank, Deed::Branch { is_taken: holds });
        }
        if !holds {
            return self.finish(step, []);
        }
        let inputs @ [first, rest @ ..] = self.inputs(step, around);
        match &step.action {
            Action::Compute(operation) => {
                self.finish(step, [operation([first, rest[0], rest[1], rest[2]])])
            }
            &Action::Move(bits) => {
                let [each_in, each_out] =
                    [step.inputs.len(), step.outputs.len()].map(|it| bits / it as u32);
                let parts = inputs[..step.inputs.len()].iter().zip(0..);
                let whole: u64 =
                    parts.map(|(it, at)| (it & u64::MAX >> (64 - each_in)) << (at * each_in)).sum();
                self.finish(step, (0..).map(|at| whole.unbounded_shr(at * each_out)));
            }
            &Action::Load(window, of) => {
                let each = of.bits as usize / 8;
                let place = (window.wrapping_add(first), each * step.outputs.len());
                let mut values = [0; 4];
                let elements = self.reach(place, Operation::Load, around).chunks(each);
                elements
                    .zip(&mut values)
                    .for_each(|(it, value)| *value = of.integer(number(it)) as u64);
                self.finish(step, values);
            }
            &Action::Store(window, of) => {
                let count = step.inputs.len() - 1 - usize::from(step.text.contains("cache_hint"));
                let each = of.bits as usize / 8;
                let place = (window.wrapping_add(first), each * count);
                let elements = self.reach(place, Operation::Store, around).chunks_mut(each);
                elements.zip(rest).for_each(|(it, value)| put(it, value));
                self.finish(step, []);
            }
            Action::Atomic(window, of, update) => {
                let place = (window.wrapping_add(first), of.bits as usize / 8);
                let bytes = self.reach(place, Operation::Atomic, around);
                let old = number(bytes);
                put(bytes, update([old, rest[0], rest[1], 0]));
                self.finish(step, [old]);
            }
            Action::StartCopy => {
                let bytes =
                    self.reach((rest[0], rest[1] as usize), Operation::Load, around).to_vec();
                self.copies.push((0, SHARED_WINDOW + first, bytes));
                self.finish(step, []);
            }
            Action::CommitCopies => {
                self.copies.iter_mut().for_each(|it| it.0 += 1);
                self.finish(step, []);
            }
            &Action::WaitForCopies(is_all) => {
                let landed = self.copies.extract_if(.., |it| is_all || it.0 > first);
                for (_, to, bytes) in Vec::from_iter(landed) {
                    self.reach((to, bytes.len()), Operation::Store, around).copy_from_slice(&bytes);
                }
                self.finish(step, []);
            }
            &Action::Jump(target) => *self.path.last_mut().unwrap() = target,
            Action::Call { function, arguments, .. } => {
                let (callee, values) = (&program.functions[*function], self.read(arguments));
                assert_eq!(values.len(), callee.parameters.len(), "{}", step.text);
                self.enter(callee);
                callee.parameters.iter().zip(values).for_each(|(&slot, it)| self.fill(slot, &it));
            }
            Action::Return if self.frames.len() > 1 => self.leave(),
            Action::Return | Action::Exit => {
                around.note(self.rank, Deed::Exit);
                self.path.clear();
            }
            Action::ActiveMask => self.finish(step, [together.into()]),
            Action::Collective(_) | Action::ClusterBarrier => self.waits_at = Some(step),
            Action::Barrier(_) => {
                around.note(self.rank, Deed::Barrier);
                self.waits_at = Some(step);
            }
            Action::Nothing => self.finish(step, []),
            Action::Unknown => panic!("cannot run {}", step.text),
        }
    }

    /// Zeros follow them.
    pub fn inputs(&self, step: &Step<'_>, around: &mut Surroundings<'_>) -> [u64; 5] {
        let (frame, mut values) = (self.frame(), [0; 5]);
        if matches!(step.action, Action::Jump(_) | Action::Call { .. }) {
            return values;
        }
        for (value, &(source, offset)) in values.iter_mut().zip(&step.inputs) {
            *value = offset.wrapping_add(match source {
                Value::Register(it) => frame.registers[it],
                Value::Negated(it) => frame.registers[it] ^ 1,
                Value::Number(it) => it,
                Value::Frame(it) => frame.start as u64 + it,
                Value::Named(it) => around.special(it, self.rank),
            });
        }
        values
    }

    /// Writes the results of `step`, and goes on past it.
    pub fn finish(&mut self, step: &Step<'_>, results: impl IntoIterator<Item = u64>) {
        let registers = &mut self.frames.last_mut().unwrap().registers;
        for (output, result) in step.outputs.iter().zip(results) {
            output.inspect(|&(register, mask)| registers[register] = result & mask);
        }
        *self.path.last_mut().unwrap() += 1;
        self.waits_at = None;
    }

    fn frame(&self) -> &Frame<'p> {
        &self.frames[self.frames.len() - 1]
    }

    /// The bytes at a generic address.
    fn reach<'r>(
        &'r mut self,
        (generic, bytes): (u64, usize),
        operation: Operation,
        around: &'r mut Surroundings<'_>,
    ) -> &'r mut [u8] {
        let (text, rank) = (self.next().text, self.rank);
        let found = match generic {
            _ if generic % bytes as u64 != 0 => None,
            LOCAL_WINDOW.. => self
                .stack
                .get_mut((generic - LOCAL_WINDOW) as usize..)
                .and_then(|it| it.get_mut(..bytes)),
            SHARED_WINDOW.. => {
                around.access(rank, Space::Shared, operation, generic - SHARED_WINDOW, bytes)
            }
            _ => around.access(rank, Space::Global, operation, generic, bytes),
        };
        found.unwrap_or_else(|| panic!("thread {rank} faults at {generic:#x} in {text}"))
    }

    fn enter(&mut self, function: &'p Function<'p>) {
        // Warps disagree on a predicate that has not been set.
        let poison = if (self.rank / 32).is_multiple_of(2) {
            u64::from_le_bytes([POISON; 8]) - 1
        } else {
            1
        };
        let start = self.stack.len();
        self.stack.resize(start + function.frame_bytes, POISON);
        self.frames.push(Frame { function, registers: vec![poison; function.registers], start });
        self.path.push(0);
    }

    fn leave(&mut self) {
        let values = self.read(&self.frame().function.results);
        self.stack.truncate(self.frames.pop().unwrap().start);
        self.path.pop();
        let call = self.next();
        let Action::Call { results, .. } = &call.action else { unreachable!() };
        results.iter().zip(values).for_each(|(&slot, it)| self.fill(slot, &it));
        self.finish(call, []);
    }

    fn read(&self, slots: &[Slot]) -> Vec<Vec<u8>> {
        let Frame { registers, start, .. } = self.frame();
        let read = |&(place, bytes): &Slot| match place {
            Value::Register(it) => registers[it].to_le_bytes().into(),
            Value::Frame(it) => self.stack[start + it as usize..][..bytes].into(),
            _ => unreachable!(),
        };
        slots.iter().map(read).collect()
    }

    fn fill(&mut self, (place, bytes): Slot, value: &[u8]) {
        let Frame { registers, start, .. } = self.frames.last_mut().unwrap();
        match place {
            Value::Register(it) => registers[it] = number(value),
            Value::Frame(it) => {
                self.stack[*start + it as usize..][..bytes].copy_from_slice(&value[..bytes])
            }
            _ => unreachable!(),
        }
    }
}
