//! How many blocks are worth interleaving. These are estimates, and no result rests on them.
//!
//! It pays where threads mostly wait, for a load or at a barrier. It costs where they are limited by
//! instructions or by shared memory, or have enough loads in flight already.

use smcc_ptx::{Body, Class, FlowGraph, Space};

use super::order::Order;
use crate::partition::predicated::words_loaded;

/// An instruction cache holds several copies of so many.
pub(super) const MAX_INSTRUCTIONS: usize = 256;
/// Loaded 32-bit words that a thread should have in flight.
pub(super) const WORDS_IN_FLIGHT: u64 = 24;
/// More would leave an SM with few workers, and little L1 cache.
const SHARED_BYTES: u64 = 24 * 1024;
/// More than this in each thread keeps shared memory busy. An atomic counts as several.
const SHARED_ACCESSES: usize = 8;
const ATOMIC_ACCESSES: usize = 4;

const STRAIGHT: Limits = Limits { instructions_a_wait: 96, words: 8, width: 4 };
/// ptxas unrolls a loop in the original, and each block must go round as often as any other. A pair
/// of blocks has only the original's registers.
const TURN: Limits = Limits { instructions_a_wait: 16, words: 2, width: 2 };
const WORDS_IN_A_PAIR: u64 = 4;

struct Limits {
    instructions_a_wait: usize,
    words: u64,
    width: u64,
}

/// A turn of a loop without the loops inside it, or all the code outside loops.
#[derive(Clone, Copy, Default)]
struct Stretch {
    instructions: usize,
    /// Those loaded from global memory.
    words: u64,
    barriers: usize,
    /// Those that every thread makes.
    shared_accesses: usize,
}

pub(super) fn choose(
    body: &Body<'_>,
    graph: &FlowGraph,
    order @ Order { loops, .. }: &Order,
    shared_bytes: u64,
) -> Option<u32> {
    let mut stretches = vec![Stretch::default(); 1 + loops.all.len()];
    for &node in &order.nodes {
        let stretch = &mut stretches[loops.innermost(node).map_or(0, |it| 1 + it)];
        for instruction in &body.instructions[graph.nodes[node].instructions.clone()] {
            let (class, space) = (instruction.opcode.class, instruction.opcode.space());
            stretch.instructions += 1;
            stretch.words += words_loaded(body, instruction);
            stretch.barriers += usize::from(class == Class::Barrier);
            if space == Some(Space::Shared) && order.is_sure(node) {
                let is_atomic = matches!(class, Class::Atomic | Class::Reduction);
                stretch.shared_accesses += if is_atomic { ATOMIC_ACCESSES } else { 1 };
            }
        }
    }
    let (straight, turns) = stretches.split_first()?;
    let width = turns.iter().map(|it| it.width(&TURN)).fold(straight.width(&STRAIGHT), u64::min);
    let width = width.min(SHARED_BYTES / shared_bytes.max(1));
    let words = stretches.iter().map(|it| it.words).max()?;
    let has_room = width > 2 || width == 2 && words <= WORDS_IN_A_PAIR;
    (words > 0 && has_room && turns.iter().all(|it| it.waits() > 0)).then_some(width as u32)
}

impl Stretch {
    fn waits(&self) -> usize {
        self.barriers + usize::from(self.words > 0)
    }

    fn width(&self, limits: &Limits) -> u64 {
        let gains = self.instructions <= self.waits().max(1) * limits.instructions_a_wait
            && self.words <= limits.words
            && self.shared_accesses <= SHARED_ACCESSES;
        if gains { limits.width.min(WORDS_IN_FLIGHT / self.words.max(1)) } else { 1 }
    }
}
