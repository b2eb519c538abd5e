//! Fixed points over registers. An instruction is taken again only when something that it reads has
//! changed: to sweep the body until nothing does would take a sweep for each link of a chain that a
//! loop carries.

use std::ops::BitOr;

use crate::body::Body;
use crate::instruction::{Instruction, Register};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unseen,
    Pending,
    Current,
}

/// Gives instructions, by their indices: all of a first sweep, and between them those that are due
/// again.
pub(crate) struct Worklist<'w, S> {
    body: &'w Body<'w>,
    sweep: S,
    pending: Vec<usize>,
    states: Vec<State>,
    /// For each register, the head of a list in `links` of those that have read it so far.
    heads: Vec<Option<u32>>,
    links: Vec<(u32, Option<u32>)>,
}

impl<'w, S: Iterator<Item = usize>> Worklist<'w, S> {
    pub fn new(body: &'w Body<'w>, sweep: S) -> Self {
        let states = vec![State::Unseen; body.instructions.len()];
        let (heads, links) =
            (vec![None; body.register_count], Vec::with_capacity(body.terms.len()));
        Self { body, sweep, pending: Vec::new(), states, heads, links }
    }

    pub fn take(&mut self) -> Option<usize> {
        let at = self.pending.pop().or_else(|| self.sweep.next())?;
        if std::mem::replace(&mut self.states[at], State::Current) == State::Unseen {
            for register in self.body.reads(&self.body.instructions[at]) {
                let head = self.heads[register.index()].replace(self.links.len() as u32);
                self.links.push((at as u32, head));
            }
        }
        Some(at)
    }

    pub fn revisit(&mut self, at: usize) {
        if self.states[at] == State::Current {
            self.states[at] = State::Pending;
            self.pending.push(at);
        }
    }

    pub fn revisit_readers(&mut self, register: Register) {
        let mut link = self.heads[register.index()];
        while let Some((reader, next)) = link.map(|it| self.links[it as usize]) {
            self.revisit(reader as usize);
            link = next;
        }
    }
}

impl Body<'_> {
    /// For each register, the union of the `result`s of all the instructions that write it,
    /// wherever they are. A result may grow with the sets of the registers that are read.
    pub fn propagate<T>(&self, empty: T, result: impl Fn(&Instruction<'_>, &[T]) -> T) -> Vec<T>
    where
        T: Copy + Eq + BitOr<Output = T>,
    {
        let mut sets = vec![empty; self.register_count];
        let mut work = Worklist::new(self, 0..self.instructions.len());
        while let Some(at) = work.take() {
            let (instruction, mut known) = (&self.instructions[at], None);
            for register in self.writes(instruction) {
                let old = sets[register.index()];
                let new = old | *known.get_or_insert_with(|| result(instruction, &sets));
                if new != old {
                    sets[register.index()] = new;
                    work.revisit_readers(register);
                }
            }
        }
        sets
    }
}
