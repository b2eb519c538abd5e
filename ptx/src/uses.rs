//! Where each register is written and read.

use std::mem::replace;
use std::ops::Range;

use crate::body::Body;
use crate::instruction::Register;

/// Instructions are given by their indices, in ascending order.
#[derive(Debug)]
pub struct Uses {
    writers: Lists,
    readers: Lists,
}

/// A list of instructions for each register, end to end. A kernel has too many registers to
/// allocate for each.
#[derive(Debug)]
struct Lists {
    /// Where each one starts, and the last one ends.
    starts: Vec<u32>,
    instructions: Vec<usize>,
}

impl Uses {
    pub fn new(body: &Body<'_>) -> Self {
        let (mut writes, mut reads) = (Vec::new(), Vec::new());
        let mut last_reader = vec![usize::MAX; body.register_count];
        for (at, instruction) in body.instructions.iter().enumerate() {
            writes.extend(body.writes(instruction).map(|it| (it, at)));
            let is_first = |it: &Register| replace(&mut last_reader[it.index()], at) != at;
            reads.extend(body.reads(instruction).filter(is_first).map(|it| (it, at)));
        }
        let [writers, readers] = [writes, reads].map(|it| Lists::new(body.register_count, &it));
        Self { writers, readers }
    }

    pub fn writers(&self, register: Register) -> &[usize] {
        self.writers.of(register)
    }

    pub fn readers(&self, register: Register) -> &[usize] {
        self.readers.of(register)
    }

    pub fn writers_in(&self, register: Register, range: Range<usize>) -> &[usize] {
        within(self.writers(register), range)
    }

    pub fn readers_in(&self, register: Register, range: Range<usize>) -> &[usize] {
        within(self.readers(register), range)
    }

    /// The instruction that gives a register its value, if only one does.
    pub fn definition(&self, register: Register) -> Option<usize> {
        match *self.writers(register) {
            [only] => Some(only),
            _ => None,
        }
    }
}

impl Lists {
    fn new(registers: usize, pairs: &[(Register, usize)]) -> Self {
        let (mut starts, mut instructions) = (vec![0; registers + 1], vec![0; pairs.len()]);
        pairs.iter().for_each(|(register, _)| starts[register.index()] += 1);
        (0..registers).for_each(|it| starts[it + 1] += starts[it]);
        // Each list is filled from its end.
        for &(register, at) in pairs.iter().rev() {
            starts[register.index()] -= 1;
            instructions[starts[register.index()] as usize] = at;
        }
        Self { starts, instructions }
    }

    fn of(&self, register: Register) -> &[usize] {
        let [start, end] = [0, 1].map(|it| self.starts[register.index() + it] as usize);
        &self.instructions[start..end]
    }
}

fn within(sorted: &[usize], range: Range<usize>) -> &[usize] {
    let first_from = |start| sorted.partition_point(|&it| it < start);
    &sorted[first_from(range.start)..first_from(range.end)]
}
