//! Where a probe can go.
//!
//! Some runs of instructions must stay in one piece: a call and the moves of its parameters, and
//! the `wgmma`s between a fence and a commit, which ptxas would otherwise run one by one. A probe
//! that belongs inside such a run goes to one end of it, within the same node, so it still runs as
//! often and in the same threads.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smcc_ptx::{Body, Class, FlowGraph, Instruction, Space};

/// A place next to the instruction of that index, with no label between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Gap {
    Before(usize),
    After(usize),
}

pub(super) struct Placement<'p> {
    body: &'p Body<'p>,
    graph: &'p FlowGraph,
    closed: FxHashSet<Gap>,
}

impl<'p> Placement<'p> {
    pub fn new(body: &'p Body<'p>, graph: &'p FlowGraph) -> Self {
        let mut closed = FxHashSet::default();
        for node in &graph.nodes {
            let within = &node.instructions;
            for run in within.clone().filter_map(|at| run_around(body, within, at)) {
                closed.extend(run.flat_map(|at| [Gap::After(at), Gap::Before(at + 1)]));
            }
        }
        Self { body, graph, closed }
    }

    /// The nearest open gap for a probe of the instruction `at`. One that `reads_operands` cannot
    /// go ahead of it.
    pub fn place(&self, at: usize, reads_operands: bool) -> Gap {
        let node = &self.graph.nodes[self.graph.node_of(at)].instructions;
        let first = if reads_operands { at } else { node.start };
        let earlier = (first..=at).rev().map(Gap::Before);
        let goes_on = |&at: &usize| !self.body.instructions[at].opcode.class.ends_node();
        let later = (at..node.end).filter(goes_on).map(Gap::After);
        let open = earlier.chain(later).find(|it| !self.closed.contains(it));
        open.expect("a run is within a node, and the gap after it is open")
    }
}

/// The first and last instruction of the run that a call or a commit stands for.
fn run_around(body: &Body<'_>, node: &Range<usize>, at: usize) -> Option<Range<usize>> {
    let instruction = |at: usize| &body.instructions[at];
    let is_wgmma =
        |at, step| instruction(at).opcode.name == "wgmma" && instruction(at).opcode.has(step);
    if is_wgmma(at, "commit_group") {
        return Some((node.start..at).rfind(|&it| is_wgmma(it, "fence"))?..at);
    }
    body.call(instruction(at))?;
    let names = body.terms(body.operands(instruction(at)));
    let moves_parameter = |it: &Instruction<'_>| {
        let mut terms = body.terms(body.operands(it)).iter().filter(|it| it.register().is_none());
        it.opcode.space() == Some(Space::Parameter)
            && terms.any(|term| names.iter().any(|it| body.text(it.span) == body.text(term.span)))
    };
    let is_this_calls = |&it: &usize| instruction(it).opcode.class != Class::Call;
    let moves = |class| {
        move |&it: &usize| instruction(it).opcode.class == class && moves_parameter(instruction(it))
    };
    let first = (node.start..at).rev().take_while(is_this_calls).filter(moves(Class::Store)).last();
    let last = (at + 1..node.end).take_while(is_this_calls).filter(moves(Class::Load)).last();
    Some(first.unwrap_or(at)..last.unwrap_or(at))
}
