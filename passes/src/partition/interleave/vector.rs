//! A faster way through two steps of four blocks, for kernels that work element by element.
//!
//! A warp has the same 32 threads of each block to run. Instead of one thread of each block of a
//! step, a lane takes four neighbouring threads of one. Their accesses are then side by side, and
//! become one. That alone gains nothing, but it leaves the registers to run two steps at once.
//!
//! ```text
//! i = block * size + thread;     i = (first + lane / 8) * size + warp_start + lane % 8 * 4;
//! if (i >= n) return;            j = i + 4 * size;
//! b[i] = -a[i];                  if any thread leaves, or a vector is not aligned: interleave
//!                                ld.v4 x, [a + i];  ld.v4 y, [a + j];
//!                                st.v4 [b + i], -x;  st.v4 [b + j], -y;
//! ```
//!
//! Either way the warp runs the same threads, so each warp chooses for itself, before any access.

use std::collections::BTreeSet;

use smcc_ptx::{
    Body, Class, FlowGraph, Instruction, Meaning, Register, Shape, Term, Uses, signed_integer,
};

use super::order::Order;
use super::strides::Strides;
use super::width::WORDS_IN_FLIGHT;
use crate::analysis::indices;
use crate::partition::device;
use crate::partition::predicated::{self, Axis, Block, SharedVariables, Source, VECTOR};
use crate::partition::streaming::Hints;
use crate::template::{emit, expand};

const STEPS: u32 = 2;
const FITS: &str = "%smcc_fits";

pub(super) struct Vectors<'m> {
    /// The instructions that need no access, and can run before the choice. Then the others.
    early: Vec<usize>,
    late: Vec<usize>,
    /// The branches by which a thread can leave, and the value of the guard with which it stays.
    exits: Vec<(usize, bool)>,
    accesses: Vec<Access>,
    strides: Strides<'m>,
}

/// A load or store of one element, which becomes one of a vector.
struct Access {
    at: usize,
    value: Term,
    base: Register,
    bytes: u64,
}

impl<'m> Vectors<'m> {
    /// For a kernel that can be interleaved, and whose twin has no barrier between steps.
    pub fn find(body: &'m Body<'m>, graph: &FlowGraph, uses: &Uses, order: &Order) -> Option<Self> {
        let (mut early, mut late, mut exits) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_early = vec![false; body.register_count];
        for (node, way) in only_path(body, graph, order)? {
            for at in graph.nodes[node].instructions.clone() {
                let instruction = &body.instructions[at];
                let is_ready = body.reads(instruction).all(|it| is_early[it.index()]);
                if instruction.opcode.class.ends_node() {
                    (way.is_none() || is_ready && instruction.guard.is_some()).then_some(())?;
                    exits.extend(way.map(|it| (at, it == 0)));
                } else if !can_move(body, uses, instruction) {
                    return None;
                } else if is_ready && predicated::is_pure(body, instruction) {
                    body.writes(instruction).for_each(|it| is_early[it.index()] = true);
                    early.push(at);
                } else {
                    late.push(at);
                }
            }
        }
        if has_reals_by_thread(body) {
            return None;
        }
        // Any other access would be less coalesced than it was.
        let (strides, mut accesses) = (Strides::new(body, &early), Vec::new());
        for (at, instruction) in late.iter().map(|&at| (at, &body.instructions[at])) {
            match instruction.opcode.class {
                Class::Arithmetic => {}
                _ if instruction.opcode.name == "ld" && strides.is_same_in_all(instruction) => {}
                _ => {
                    let is_next = |it: &Access| strides.of(it.base) == Some(it.bytes);
                    accesses.push(Access::new(body, at).filter(is_next)?);
                }
            }
        }
        let words: u64 =
            body.instructions.iter().map(|it| predicated::words_loaded(body, it)).sum();
        let has_room = words * u64::from(STEPS * VECTOR) <= WORDS_IN_FLIGHT;
        (has_room && !accesses.is_empty()).then_some(Self { early, late, exits, accesses, strides })
    }

    /// Appends code that runs this step and the next if it can, and otherwise does nothing.
    pub fn step(&self, source: &Source<'_>, hints: &Hints, text: &mut String) {
        let (shared, is_common) = (&SharedVariables::default(), &self.strides.same_in_all());
        let axis = Axis::Threads;
        let threads = Vec::from_iter((0..STEPS * VECTOR).map(|index| Block {
            source,
            hints,
            shared,
            is_common,
            axis,
            index,
        }));
        let vectors = threads.chunks(VECTOR as usize);
        let run = |instructions: &[usize], text: &mut String| {
            for &at in instructions {
                let mut results = source.body.writes(&source.body.instructions[at]);
                let copies =
                    if results.any(|it| is_common[it.index()]) { 1 } else { VECTOR as usize };
                for threads in vectors.clone() {
                    match self.accesses.iter().find(|it| it.at == at) {
                        Some(access) => Block::vector(threads, at, access.value, text),
                        None => {
                            threads[..copies].iter().for_each(|it| it.instruction(at, None, text))
                        }
                    }
                }
            }
        };
        expand(&device::VECTOR_STEP, text, &|hole, text| match hole {
            "all that needs no access" => {
                threads.iter().for_each(|it| it.begin(source.body.instructions.iter(), text));
                run(&self.early, text);
            }
            "checks" => vectors.clone().for_each(|it| self.check(source.body, it, text)),
            _ => run(&self.late, text),
        });
    }

    fn check(&self, body: &Body<'_>, threads: &[Block<'_>], text: &mut String) {
        for &(at, stays) in &self.exits {
            for thread in threads {
                let both = thread.guard(FITS, &body.instructions[at], stays, text);
                emit!(text, "mov.pred \t{FITS}, {both};");
            }
        }
        for &(register, of) in &self.strides.extended {
            let [first, last] = [0, threads.len() - 1].map(|it| threads[it].register(register));
            emit!(text, "setp.lt.and.{of} \t{FITS}, {first}, {last}, {FITS};");
        }
        for (base, bytes) in BTreeSet::from_iter(self.accesses.iter().map(|it| (it.base, it.bytes)))
        {
            let mask = bytes * u64::from(VECTOR) - 1;
            emit!(text, "and.b64 \t%smcc_word, {}, {mask};", threads[0].register(base));
            emit!(text, "setp.eq.and.u64 \t{FITS}, %smcc_word, 0, {FITS};");
        }
    }
}

/// The nodes that a thread runs unless it leaves with nothing more to do. Where it can leave, also
/// the number of the successor by which it stays.
fn only_path(
    body: &Body<'_>,
    graph: &FlowGraph,
    order: &Order,
) -> Option<Vec<(usize, Option<usize>)>> {
    order.loops.all.is_empty().then_some(())?;
    let mut has_work = vec![false; graph.nodes.len()];
    for (number, node) in order.nodes.iter().rev().map(|&it| (it, &graph.nodes[it])) {
        let mut own = body.instructions[node.instructions.clone()].iter();
        has_work[number] = own.any(|it| !it.opcode.class.ends_node())
            || node.successors.iter().any(|&it| has_work[it]);
    }
    let step = |&node: &usize| {
        let successors = &graph.nodes[node].successors;
        match Vec::from_iter(successors.iter().map(|&it| has_work[it]))[..] {
            [_] | [false, false] => Some((node, None)),
            [false, true] => Some((node, Some(1))),
            [true, false] => Some((node, Some(0))),
            _ => None,
        }
    };
    order.nodes.iter().filter(|&&it| has_work[it]).map(step).collect()
}

/// Whether it does the same in any lane, and at any time after its inputs have been set.
fn can_move(body: &Body<'_>, uses: &Uses, instruction: &Instruction<'_>) -> bool {
    let mut specials = body.inputs(instruction).iter().filter(|it| it.meaning == Meaning::Special);
    instruction.guard.is_none()
        && specials
            .all(|it| instruction.opcode.text == "mov.u32" && indices::is_index(body.text(it.span)))
        && body.writes(instruction).all(|it| uses.definition(it).is_some())
}

/// Whether the thread's index reaches a floating-point operation, other than through an address.
/// ptxas knows other bits of it here than in the original. It could then fuse a product that a
/// selection kept from its sum, or work out an approximate operation exactly.
fn has_reals_by_thread(body: &Body<'_>) -> bool {
    let reads_index = |instruction: &Instruction<'_>, depends: &[bool]| {
        instruction.opcode.class == Class::Arithmetic
            && body.inputs(instruction).iter().any(|it| match it.register() {
                Some(register) => depends[register.index()],
                None => body.text(it.span) == indices::THREAD_X,
            })
    };
    let depends = body.propagate(false, reads_index);
    body.instructions.iter().any(|it| it.opcode.is_floating() && reads_index(it, &depends))
}

impl Access {
    /// It must be a plain one to global memory, whose vector is aligned when its base is.
    fn new(body: &Body<'_>, at: usize) -> Option<Self> {
        let instruction = &body.instructions[at];
        let (operation, _type) = instruction.opcode.text.rsplit_once('.')?;
        let (address, value) = match (operation, body.operands(instruction)) {
            ("ld.global" | "ld.global.nc", [value, address]) | ("st.global", [address, value]) => {
                (address, value)
            }
            _ => return None,
        };
        (value.shape == Shape::Single).then_some(())?;
        let &value = body.terms(std::slice::from_ref(value)).first()?;
        let (bytes, (base, offset)) = (instruction.opcode.bytes()?, body.base_and_offset(address)?);
        let (base, offset) = (base.register()?, if offset.is_empty() { "0" } else { offset });
        let fits = body.declaration(value.register()?).bytes <= 4
            && body.declaration(base).bytes == 8
            && signed_integer(offset)?.is_multiple_of((bytes * VECTOR).into());
        fits.then_some(Self { at, value, base, bytes: bytes.into() })
    }
}
