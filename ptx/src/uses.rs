//! Where each register is written and read.

use crate::body::Body;
use crate::instruction::Register;

/// Instructions are given by their indices, in ascending order.
#[derive(Debug)]
pub struct Uses {
    writers: Vec<Vec<usize>>,
    readers: Vec<Vec<usize>>,
}

impl Uses {
    pub fn new(body: &Body<'_>) -> Self {
        let none = vec![Vec::new(); body.register_count];
        let (mut writers, mut readers) = (none.clone(), none);
        for (at, instruction) in body.instructions.iter().enumerate() {
            body.writes(instruction).for_each(|it| writers[it.index()].push(at));
            body.reads(instruction).for_each(|it| readers[it.index()].push(at));
        }
        readers.iter_mut().for_each(Vec::dedup);
        Self { writers, readers }
    }

    pub fn writers(&self, register: Register) -> &[usize] {
        &self.writers[register.index()]
    }

    pub fn readers(&self, register: Register) -> &[usize] {
        &self.readers[register.index()]
    }

    /// The instruction that gives a register its value, if only one does.
    pub fn definition(&self, register: Register) -> Option<usize> {
        match *self.writers(register) {
            [only] => Some(only),
            _ => None,
        }
    }
}
