//! What a body does that matters to a copy of it, with all that it calls.

use bitflags::bitflags;
use rustc_hash::FxHashMap;
use smcc_ptx::{
    Body, CallGraph, Class, FlowGraph, FunctionId, FunctionKind, Instruction, Meaning, Module,
    ParseError, Shape, Space, Term, Variable,
};

use super::{indices, probe_code};
use crate::parallel::in_order;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Facts: u32 {
        const READS_INDICES = 1 << 0;
        const SHARED_MEMORY = 1 << 1;
        const BARRIER = 1 << 2;
        const COLLECTIVE = 1 << 3;
        const ASYNC_COPY = 1 << 4;
        /// Looks for what another block writes: in a loop, that may be a wait.
        const OBSERVES = 1 << 5;
        const EXIT = 1 << 6;
        const NAMED_BARRIER = 1 << 7;
        const BLOCK_STATE = 1 << 8;
        const CLUSTER = 1 << 9;
        const COOPERATIVE_GRID = 1 << 10;
        const INDIRECT_CALL = 1 << 11;
        const EXTERNAL_CALL = 1 << 12;
        const PRIVATE_VARIABLE = 1 << 13;
        const SPECIAL_REGISTER = 1 << 14;
        const UNKNOWN_INSTRUCTION = 1 << 15;
        const RECURSION = 1 << 16;
        /// A function that can recurse needs a copy.
        const INDEXED_RECURSION = 1 << 17;
        /// Asks which SM or warp slot it has, perhaps to find scratch memory that is its alone.
        const HARDWARE_SLOT = 1 << 18;
        /// Lets the next launch start early.
        const SIGNALS = 1 << 19;
        /// Takes over clusters that have not started, by the indices that the hardware gave them.
        const LAUNCH_CONTROL = 1 << 20;
        const MOVES_REGISTERS = 1 << 21;
        /// Reads `%gridid`, which would differ among the worker grids of one launch.
        const GRID_ID = 1 << 22;
        /// Looks for what another thread of its block writes, with no barrier between them.
        const OBSERVES_SHARED = 1 << 23;
        /// Reads its SM's count of cycles.
        const CLOCK = 1 << 24;
    }
}

/// What a probe may do without its mattering to a twin.
const HARMLESS_IN_PROBES: Facts =
    Facts::COLLECTIVE.union(Facts::OBSERVES).union(Facts::HARDWARE_SLOT).union(Facts::GRID_ID);

/// The driver's own device functions. None depends on the block that calls it, but for the block
/// index in a failed assertion's message.
pub(crate) const SYSTEM_CALLS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// Special registers, without a suffix or number, that mean in a twin what they do in the original.
const UNAFFECTED: [&str; 13] = [
    "%tid",
    "%ntid",
    "%laneid",
    "%nwarpid",
    "%nsmid",
    "%lanemask_eq",
    "%lanemask_le",
    "%lanemask_lt",
    "%lanemask_ge",
    "%lanemask_gt",
    "%globaltimer",
    "%globaltimer_lo",
    "%globaltimer_hi",
];

/// Those that tell a block's place in its cluster, which a twin leaves as it is.
const WITHIN_CLUSTER: [&str; 5] = [
    "%cluster_ctaid",
    "%cluster_nctaid",
    "%cluster_ctarank",
    "%cluster_nctarank",
    "%is_explicit_cluster",
];

/// What the kernels of a module have in common.
pub(crate) struct Survey<'m> {
    pub module: &'m Module<'m>,
    pub calls: CallGraph<'m>,
    pub shared_variables: FxHashMap<&'m str, &'m Variable<'m>>,
    /// For each device function, with all that it can reach.
    functions: Vec<Facts>,
}

impl<'m> Survey<'m> {
    pub fn new(module: &'m Module<'m>) -> Result<Self, ParseError> {
        let defined = module.functions().filter(|it| it.body.is_some());
        let functions: Vec<_> = defined.filter(|it| it.kind == FunctionKind::Device).collect();
        let functions = in_order(&functions, |&it| Ok((it, Body::parse(module, it)?)))?;
        let shared = module.variables().filter(|it| it.space == Space::Shared);
        let mut survey = Self {
            module,
            calls: CallGraph::new(module, functions),
            shared_variables: shared.map(|it| (it.name, it)).collect(),
            functions: Vec::new(),
        };
        let bodies = survey.calls.functions.iter().map(|(_, body)| body);
        let mut facts: Vec<_> = bodies.map(|body| survey.of_body(body).0).collect();
        let absorb = |caller: &mut Facts, callee: &Facts| {
            std::mem::replace(caller, *caller | *callee) != *caller
        };
        survey.calls.propagate(&mut facts, absorb);
        for (facts, _) in facts.iter_mut().zip(survey.calls.reach_recursion()).filter(|it| it.1) {
            facts.insert(Facts::RECURSION);
            facts.set(Facts::INDEXED_RECURSION, facts.contains(Facts::READS_INDICES));
        }
        survey.functions = facts;
        Ok(survey)
    }

    /// Whether twins call a copy of this function, which takes the indices as parameters.
    pub fn needs_copy(&self, function: FunctionId) -> bool {
        self.functions[function].contains(Facts::READS_INDICES)
    }

    /// The facts of a device function, with all that it can reach.
    pub fn of_function(&self, function: FunctionId) -> Facts {
        self.functions[function]
    }

    pub fn of_all_functions(&self) -> Facts {
        self.functions.iter().copied().collect()
    }

    pub fn of_callees(&self, body: &Body<'_>) -> Facts {
        self.calls.called_by(body).map(|id| self.functions[id]).collect()
    }

    /// The facts of a body, callees aside: in all, and for each instruction.
    pub fn of_body(&self, body: &Body<'_>) -> (Facts, Vec<Facts>) {
        let mut is_read = vec![false; body.register_count];
        body.instructions
            .iter()
            .flat_map(|it| body.reads(it))
            .for_each(|it| is_read[it.index()] = true);
        let of_instruction = |(instruction, is_probe)| {
            let terms = body.terms(body.operands(instruction)).iter();
            let of_terms = terms.map(|term| self.of_term(body, instruction, term)).collect();
            let facts = self.of_opcode(body, instruction, &is_read) | of_terms;
            if is_probe { facts - HARMLESS_IN_PROBES } else { facts }
        };
        let instructions = body.instructions.iter().zip(probe_code::instructions(body));
        let each: Vec<Facts> = instructions.map(of_instruction).collect();
        let of_variables = body.variables.iter().map(|variable| match variable.space {
            Space::Shared => Facts::SHARED_MEMORY,
            Space::Global | Space::Constant => Facts::PRIVATE_VARIABLE,
            _ => Facts::empty(),
        });
        (each.iter().copied().chain(of_variables).collect(), each)
    }

    fn of_opcode(&self, body: &Body<'_>, instruction: &Instruction<'_>, is_read: &[bool]) -> Facts {
        let opcode = instruction.opcode;
        let is_shared = opcode.text.contains(".shared");
        let observes = if is_shared { Facts::OBSERVES_SHARED } else { Facts::OBSERVES };
        let of_class = match opcode.class {
            Class::Load if opcode.observes_other_threads() => observes,
            Class::Atomic if body.writes(instruction).any(|it| is_read[it.index()]) => observes,
            Class::Fence if !is_shared && !opcode.has("cta") => Facts::OBSERVES,
            Class::Fence if !opcode.has("proxy") => Facts::OBSERVES_SHARED,
            Class::Hint if opcode.name == "nanosleep" => Facts::OBSERVES,
            Class::Barrier if is_whole_block_barrier(body, instruction) => Facts::BARRIER,
            Class::Barrier => Facts::NAMED_BARRIER,
            Class::Collective => Facts::COLLECTIVE,
            Class::AsyncCopy => Facts::ASYNC_COPY,
            Class::Exit => Facts::EXIT,
            Class::BlockState if opcode.name == "setmaxnreg" => {
                Facts::BLOCK_STATE | Facts::MOVES_REGISTERS
            }
            Class::BlockState if opcode.has("ld_reduce") => Facts::BLOCK_STATE | Facts::OBSERVES,
            Class::BlockState => Facts::BLOCK_STATE,
            Class::Dependency if opcode.has("launch_dependents") => Facts::SIGNALS,
            Class::Cluster if opcode.name == "clusterlaunchcontrol" => {
                Facts::CLUSTER | Facts::LAUNCH_CONTROL
            }
            Class::Cluster => Facts::CLUSTER,
            Class::Unknown => Facts::UNKNOWN_INSTRUCTION,
            Class::Call => match body.call(instruction).map(|call| call.callee) {
                Some(callee) if self.calls.resolve(body, callee).is_some() => Facts::empty(),
                Some(callee) if SYSTEM_CALLS.contains(&body.text(callee.span)) => Facts::empty(),
                Some(callee) if callee.meaning == Meaning::Symbol => Facts::EXTERNAL_CALL,
                _ => Facts::INDIRECT_CALL,
            },
            _ => Facts::empty(),
        };
        if is_shared { of_class | Facts::SHARED_MEMORY } else { of_class }
    }

    fn of_term(&self, body: &Body<'_>, instruction: &Instruction<'_>, term: &Term) -> Facts {
        let text = body.text(term.span);
        match term.meaning {
            // It would hide one of the twin's own registers.
            _ if text.starts_with("%smcc_") && !probe_code::is_register(text) => {
                Facts::SPECIAL_REGISTER
            }
            Meaning::Symbol if self.shared_variables.contains_key(text) => Facts::SHARED_MEMORY,
            Meaning::Special if indices::stand_in(text).is_some() => {
                if !takes_stand_in(body, instruction, term) {
                    Facts::SPECIAL_REGISTER
                } else if indices::is_derived(text) {
                    Facts::READS_INDICES | Facts::CLUSTER
                } else {
                    Facts::READS_INDICES
                }
            }
            Meaning::Special => {
                let stem = text.split(|it: char| it == '.' || it.is_ascii_digit()).next();
                match stem.unwrap_or(text) {
                    stem if UNAFFECTED.contains(&stem) => Facts::empty(),
                    "%smid" | "%warpid" => Facts::HARDWARE_SLOT,
                    "%gridid" => Facts::GRID_ID,
                    "%clock" | "%clock_hi" => Facts::CLOCK,
                    "%envreg" => Facts::COOPERATIVE_GRID,
                    // Cooperative groups keep the barriers of their large tiles there.
                    "%reserved_smem_offset_" => Facts::BLOCK_STATE | Facts::SHARED_MEMORY,
                    stem if WITHIN_CLUSTER.contains(&stem) => Facts::CLUSTER,
                    _ => Facts::SPECIAL_REGISTER,
                }
            }
            _ => Facts::empty(),
        }
    }
}

/// Whether a block may wait for another: the kernel looks for another block's writes in a loop, or
/// calls a function that looks for them. `each` has the facts of its instructions.
pub(crate) fn polls(graph: &FlowGraph, each: &[Facts], callees: Facts) -> bool {
    let looped = graph.nodes.iter().zip(graph.cyclic_nodes()).filter(|(_, cyclic)| **cyclic);
    let looped: Facts =
        looped.flat_map(|(node, _)| &each[node.instructions.clone()]).copied().collect();
    (looped | callees).contains(Facts::OBSERVES)
}

/// Early PTX reads indices as 16 bits, which a 32-bit stand-in does not allow. And a copy may
/// replace the whole of a load, a signal, or an operand with operators, which leaves no place for
/// one.
fn takes_stand_in(body: &Body<'_>, instruction: &Instruction<'_>, index: &Term) -> bool {
    let holder = body.operands(instruction).iter().find(|it| index.span.end <= it.span.end);
    !instruction.opcode.text.ends_with("16")
        && !matches!(instruction.opcode.class, Class::Load | Class::Dependency)
        && holder.is_some_and(|it| matches!(it.shape, Shape::Single | Shape::Vector | Shape::List))
}

/// Whether it is barrier 0 with no thread count, as `__syncthreads` and its voting forms are.
fn is_whole_block_barrier(body: &Body<'_>, instruction: &Instruction<'_>) -> bool {
    let inputs = body.outputs_and_inputs(instruction).1;
    let without_count = if instruction.opcode.has("red") { 2 } else { 1 };
    inputs.len() == without_count && body.literal(&inputs[0]) == Some(0)
}
