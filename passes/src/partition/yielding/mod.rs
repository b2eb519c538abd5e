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
mod emit;
mod exits;
mod groups;
mod hazards;
mod length;
mod memory;
mod points;
mod registers;

use smcc_abi::companion::{Companion, Form, Twin, YieldingTwin};
use smcc_ptx::{Body, Edits, FlowGraph, Function, Loops, Module, Rows, Uses};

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

/// A kernel, with what every step of the pass asks about it.
struct Kernel<'k> {
    function: &'k Function<'k>,
    body: &'k Body<'k>,
    graph: &'k FlowGraph,
    loops: &'k Loops,
    uses: &'k Uses,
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
    let pinned = (!plan.pins.is_empty()).then(|| with_pins(function, body, plan));
    let pinned = pinned.as_ref().map(|source| {
        let module = Module::parse(source).expect("pins keep a kernel whole");
        let body = Body::parse(source, module.kernels().next().expect("it has the kernel"));
        body.expect("pins are whole instructions")
    });
    let body = pinned.as_ref().unwrap_or(body);
    let (graph, uses) = (&FlowGraph::new(body), &Uses::new(body));
    let kernel = &Kernel { function, body, graph, loops: &Loops::new(graph), uses };

    let long = length::long_loops(kernel);
    let mut write = || {
        let registers = Registers::new(kernel);
        hazards::check(survey, kernel, &registers, plan)?;
        let asynchronous = Asynchronous::find(kernel, &registers)?;
        let (exits, memory) = (Exits::find(kernel)?, Memory::find(survey, kernel, plan)?);
        let choose = |rows| {
            let groups = Groups::new(kernel, &exits, rows);
            (rows, Points::choose(kernel, &groups, &registers, &asynchronous, &long))
        };
        let assumptions = [exits.rows, Rows::WholeWarps].map(choose).into_iter();
        let (rows, (points, missed)) =
            assumptions.min_by_key(|(_, it)| it.1.len()).expect("there are two");
        let loops = long.len() - missed.len();
        if loops == 0 {
            return Ok(YieldPoints { companion: None, loops, missed });
        }
        let layout = registers.lay_out(&points, memory.thread_words())?;
        let twin = Twin {
            form: if exits.early.is_empty() { Form::Loop { width: 1 } } else { Form::Single },
            needs_whole_warps: rows == Rows::WholeWarps,
            ..plan.twin
        };
        let (thread_words, shared_bytes) = (layout.thread_words, memory.static_bytes());
        let traits = YieldingTwin { twin, thread_words, shared_bytes };
        let name = Companion::Yielding(traits).name(function.name);
        *text += &super::emit::head(survey, function, &name, original_registers);
        let (exits, registers) = (&exits, &registers);
        Writer { kernel, exits, memory, points, registers, layout, asynchronous }
            .body(survey, plan, text);
        Ok::<_, NoYield>(YieldPoints { companion: Some(name), loops, missed })
    };
    if long.is_empty() {
        return YieldPoints::default();
    }
    write()
        .unwrap_or_else(|why| YieldPoints { missed: vec![why; long.len()], ..Default::default() })
}

/// A module of the kernel alone. Pins keep values in registers of their own, which may be live at a
/// yield point.
fn with_pins(function: &Function<'_>, body: &Body<'_>, plan: &Plan<'_>) -> String {
    let signature = function.signature.text(body.source);
    let (mut text, mut edits) =
        (format!(".version 6.3\n.target sm_70\n{signature}\n{{"), Edits::default());
    plan.pins.edit_body(&mut edits);
    edits.apply(body.source, body.span, &mut text);
    text + "}"
}
