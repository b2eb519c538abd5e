//! Yield points: a second twin, whose blocks can be suspended in a loop and resumed on any SM.
//!
//! A twin gives way only between blocks, and the blocks of a matrix product or a grid-stride loop
//! can last as long as their kernel. So each loop that may run long gets a check at the foot of its
//! turn, and a way back to its head:
//!
//! ```text
//!     i = first;                     if resumed: load i and sum; goto enter
//! more:                              i = first;
//!     sum += a[i];               enter:
//!     i += stride;                   compute a, n and stride again
//!     if (i < n) goto more;      more:
//!                                    sum += a[i];
//!                                    i += stride;
//!                                    if (i >= n) goto after;
//!                                    if not told to stop: goto more
//!                                    store i and sum; goto the end of the block
//! ```
//!
//! `docs/internals/yield-points.md` has the argument.

mod asynchronous;
mod edits;
mod emit;
mod exits;
mod groups;
mod hazards;
mod length;
mod memory;
mod points;
mod registers;
mod unroll;

use smcc_abi::companion::{Companion, Form, Twin, YieldingTwin};
use smcc_ptx::{Body, Edits, FlowGraph, Function, Instruction, LoopId, Loops, Module, Rows, Uses};

use self::asynchronous::Asynchronous;
use self::emit::Writer;
use self::exits::Exits;
use self::groups::Groups;
use self::memory::Memory;
use self::points::Points;
use self::registers::Registers;
use super::plan::Plan;
use crate::analysis::facts::Survey;
use crate::{NoYield, YieldPoints};

/// Each adds some hundreds of instructions, and takes a search of the kernel.
const MOST_LOOPS: usize = 32;

/// A kernel, with what every step of the pass asks about it.
struct Kernel<'k> {
    function: &'k Function<'k>,
    body: &'k Body<'k>,
    graph: &'k FlowGraph,
    loops: &'k Loops,
    uses: &'k Uses,
}

impl<'k> Kernel<'k> {
    fn instructions(&self, node: usize) -> &'k [Instruction<'k>] {
        &self.body.instructions[self.graph.nodes[node].instructions.clone()]
    }

    /// Those of a loop that are in no loop within it.
    fn own_nodes(&self, id: LoopId) -> impl Iterator<Item = usize> + Clone {
        self.loops.all[id]
            .nodes
            .iter()
            .copied()
            .filter(move |&it| self.loops.innermost(it) == Some(id))
    }
}

/// Appends the yielding twin of a kernel whose twin has this `plan`, if any loop can yield.
pub(super) fn twin(
    survey: &Survey<'_>,
    (function, body): (&Function<'_>, &Body<'_>),
    plan: &Plan<'_>,
    original_registers: Option<u32>,
    text: &mut String,
) -> YieldPoints {
    if !plan.graph.cyclic_nodes().contains(&true) {
        return YieldPoints::default();
    }
    // Pins keep values in registers of their own, which may be live at a yield point.
    let pins = (!plan.pins.is_empty()).then(|| {
        let mut edits = Edits::default();
        plan.pins.edit_body(&mut edits);
        edits
    });
    with_edits(function, body, pins, |pinned| {
        let unrolled =
            unroll::edits(pinned, length::long_loops(pinned).into_iter().take(MOST_LOOPS));
        with_edits(function, pinned.body, unrolled, |kernel| {
            let long = length::long_loops(kernel);
            let add = || add(survey, kernel, plan, &long, original_registers, text);
            let declined =
                |why| YieldPoints { missed: vec![why; long.len()], ..Default::default() };
            (!long.is_empty()).then(add).map(|it| it.unwrap_or_else(declined)).unwrap_or_default()
        })
    })
}

/// Gives `then` the kernel as it is after any `edits`.
fn with_edits<T>(
    function: &Function<'_>,
    body: &Body<'_>,
    edits: Option<Edits<'_>>,
    then: impl FnOnce(&Kernel<'_>) -> T,
) -> T {
    let source = edits.map(|edits| {
        let mut text = String::from(".version 6.3\n.target sm_70\n.entry edited\n{");
        edits.apply(body.source, body.span, &mut text);
        text + "\n}"
    });
    let edited = source.as_deref().map(|source| {
        let module = Module::parse(source).expect("edits keep a body whole");
        let body = Body::parse(&module, module.kernels().next().expect("it has one kernel"));
        body.expect("edits are whole statements")
    });
    let body = edited.as_ref().unwrap_or(body);
    let (graph, uses) = (&FlowGraph::new(body), &Uses::new(body));
    then(&Kernel { function, body, graph, loops: &Loops::new(graph), uses })
}

/// An error is one that holds for all the `long` loops.
fn add(
    survey: &Survey<'_>,
    kernel: &Kernel<'_>,
    plan: &Plan<'_>,
    long: &[LoopId],
    original_registers: Option<u32>,
    text: &mut String,
) -> Result<YieldPoints, NoYield> {
    let registers = &Registers::new(kernel)?;
    hazards::check(survey, kernel, registers, plan)?;
    let asynchronous = Asynchronous::find(kernel, registers)?;
    let (exits, memory) = (&Exits::find(kernel)?, Memory::find(survey, kernel)?);
    let (tried, untried) = long.split_at(long.len().min(MOST_LOOPS));
    let choices = [exits.rows, Rows::WholeWarps].into_iter().filter_map(|rows| {
        let groups = Some(Groups::new(kernel, exits, rows)).filter(|it| it.can_vote_on(exits))?;
        Some((rows, Points::choose(kernel, &groups, registers, &asynchronous, tried)))
    });
    let best = choices.min_by_key(|(_, (_, missed))| missed.len());
    let (rows, (points, mut missed)) = best.ok_or(NoYield::Divergent)?;
    missed.extend(untried.iter().map(|_| NoYield::TooManyLoops));
    let loops = long.len() - missed.len();
    if loops == 0 {
        return Ok(YieldPoints { companion: None, loops, missed });
    }

    hazards::check_constants(kernel, registers, &points)?;
    let layout = registers.lay_out(&points, memory.thread_words())?;
    let form = if exits.early.is_empty() { Form::Loop { width: 1 } } else { Form::Single };
    let twin = Twin { form, needs_whole_warps: rows == Rows::WholeWarps, ..plan.twin };
    let (thread_words, shared_bytes) = (layout.thread_words, memory.static_bytes());
    let traits = YieldingTwin { twin, thread_words, shared_bytes };
    let name = Companion::Yielding(traits).name(kernel.function.name);
    *text += &super::emit::head(survey, kernel.function, &name, original_registers);
    Writer { kernel, exits, memory, points, registers, layout, asynchronous }
        .body(survey, plan, text);
    Ok(YieldPoints { companion: Some(name), loops, missed })
}
