//! The operands of approximate operations that ptxas knows only if it unrolls a loop in full.
//!
//! Whether it does depends on the size of all the code around the loop, which differs in a copy.
//!
//! ```text
//! for (i = 0; i < 1024; i++) sum += a[i] * __expf(-0.01f * i);
//! ```

use rustc_hash::FxHashMap;
use smcc_ptx::{Body, FlowGraph, Loop, Loops, Register, Term, Uses};

use super::constants::{Constants, always_varies, approximate_operand};

/// Whether ptxas may work out an approximate operation in a function, and not in its copy.
pub(crate) fn may_fold(body: &Body<'_>, graph: &FlowGraph) -> bool {
    let has_operand = |it| approximate_operand(body, it).is_some();
    if !graph.cyclic_nodes().contains(&true) || !body.instructions.iter().any(has_operand) {
        return false;
    }
    let uses = &Uses::new(body);
    let Some(constants) = &Constants::find(body, graph, uses) else { return false };
    let function = Function { body, graph, uses, constants };
    let loops = Loops::new(graph);
    let counted = Vec::from_iter(loops.all.iter().filter(|it| function.may_unroll_in_full(it)));
    let steps = counted.iter().flat_map(|it| function.instructions(it));
    let results = steps
        .filter(|&at| constants.gives_constant(at))
        .flat_map(|at| body.writes(&body.instructions[at]));
    constants.depend_on(results.filter(|&it| uses.definition(it).is_none()))
        || counted.iter().any(|it| function.folds_in_first_turn(it))
}

struct Function<'f> {
    body: &'f Body<'f>,
    graph: &'f FlowGraph,
    uses: &'f Uses,
    constants: &'f Constants<'f>,
}

impl Function<'_> {
    fn may_unroll_in_full(&self, this: &Loop) -> bool {
        let Self { body, graph, .. } = self;
        let has_known_exit = |&node: &usize| {
            let last = graph.nodes[node].instructions.clone().last();
            let guard = last.and_then(|at| Some((body.instructions[at].guard?.predicate, at)));
            graph.nodes[node].successors.iter().any(|&it| !this.contains(it))
                && guard.is_some_and(|(predicate, at)| self.is_constant_before(predicate, at))
        };
        !body.forbids_unrolling(graph.nodes[this.head].instructions.clone())
            && this.nodes.iter().any(has_known_exit)
    }

    /// Whether an operand that varies in later turns follows from a constant in the first.
    fn folds_in_first_turn(&self, this: &Loop) -> bool {
        let Self { body, graph, uses, constants } = self;
        let start = graph.nodes[this.head].instructions.start;
        // For each register that the turn has written, whether it follows from such a constant.
        let mut written = FxHashMap::default();
        self.instructions(this).any(|at| {
            let instruction = &body.instructions[at];
            let follows = |it: &Register| {
                let is_entering =
                    || uses.definition(*it).is_none() && self.is_constant_before(*it, start);
                written.get(it).copied().unwrap_or_else(is_entering)
            };
            let is_fixed = |it| uses.definition(it).is_some_and(|at| constants.gives_constant(at));
            let inputs = || body.inputs(instruction).iter().filter_map(Term::register);
            let folds = approximate_operand(body, instruction)
                .is_some_and(|it| follows(&it) && !constants.operands.contains(&it));
            let passes_on = !always_varies(body, uses, instruction)
                && inputs().any(|it| follows(&it))
                && inputs().all(|it| follows(&it) || is_fixed(it));
            written.extend(body.writes(instruction).map(|it| (it, passes_on)));
            folds
        })
    }

    /// By its last writer in the text before an instruction.
    fn is_constant_before(&self, register: Register, at: usize) -> bool {
        let last = self.uses.writers_in(register, 0..at).last();
        last.is_some_and(|&it| self.constants.gives_constant(it))
    }

    fn instructions(&self, this: &Loop) -> impl Iterator<Item = usize> {
        this.nodes.iter().flat_map(|&it| self.graph.nodes[it].instructions.clone())
    }
}
