//! The registers that are live at yield points: which are saved, and which are computed again.
//!
//! A value that follows from the parameters and indices alone is computed again, by every thread
//! that comes to its loop. Were it loaded, ptxas could no longer keep it in the constant bank or in
//! a uniform register.

use std::collections::{BTreeMap, BTreeSet};

use smcc_abi::yielding::ROW_BYTES;
use smcc_ptx::{Class, Instruction, Liveness, Meaning, Register, Space, Term};

use super::Kernel;
use super::points::Points;
use crate::NoYield;
use crate::analysis::indices::stand_in;
use crate::partition::body::instruction_text;
use crate::template::emit;

/// A thread that would keep more makes its block too slow to save.
const MOST_THREAD_WORDS: u32 = 1024;
/// Registers at a node, on average. It bounds the time that liveness takes.
const MOST_LIVE: usize = 2048;
/// The longest chain of instructions that is run again.
const MOST_DEPTH: u32 = 12;

pub(super) struct Registers<'r> {
    kernel: &'r Kernel<'r>,
    /// For each node.
    live: Vec<Vec<Register>>,
    /// For each register that can be computed again, the length of its chain.
    depths: Vec<Option<u32>>,
}

/// Where a thread keeps its registers. All the points of an outermost loop agree on that.
pub(super) struct Layout {
    /// For each point, the first row of each register.
    rows: Vec<BTreeMap<Register, u32>>,
    pub thread_words: u32,
}

impl<'r> Registers<'r> {
    pub fn new(kernel @ Kernel { body, graph, uses, .. }: &'r Kernel<'r>) -> Result<Self, NoYield> {
        let live = Liveness::new(body, graph, uses).at_each_node(MOST_LIVE * graph.nodes.len());
        let mut live = live.ok_or(NoYield::TooMuchState)?;
        live.iter_mut().for_each(|all| all.retain(|&it| !uses.writers(it).is_empty()));
        let mut registers = Self { kernel, live, depths: vec![None; body.register_count] };
        for instruction in &body.instructions {
            let depth = registers.depth(instruction);
            body.writes(instruction).for_each(|it| registers.depths[it.index()] = depth);
        }
        Ok(registers)
    }

    /// Whether code in the body's own scope can store all that is live at `node`.
    pub fn can_save(&self, node: usize) -> bool {
        let body = self.kernel.body;
        self.saved(node)
            .map(|it| body.declaration(it))
            .all(|it| it.lanes == 1 && it.bytes <= 8 && body.scope_around(it.span.start).is_none())
    }

    /// Whether it has one value throughout a thread's block, which is computed again and not saved.
    pub fn is_fixed(&self, register: Register) -> bool {
        self.depths[register.index()].is_some()
    }

    /// The rows before `first` are taken.
    pub fn lay_out(&self, points: &Points, first: u32) -> Result<Layout, NoYield> {
        let mut layout = Layout { rows: Vec::new(), thread_words: first };
        for nest in points.directly_in(None).map(|it| points.nest(it)) {
            let (mut rows, mut next) = (BTreeMap::new(), first);
            for register in nest.clone().flat_map(|it| self.saved(points.0[it].node)) {
                rows.entry(register).or_insert_with(|| {
                    let words = if self.bits(register) == 64 { 2 } else { 1 };
                    next += words;
                    next - words
                });
            }
            layout.rows.resize(nest.end, rows);
            layout.thread_words = layout.thread_words.max(next);
        }
        (layout.thread_words <= MOST_THREAD_WORDS).then_some(layout).ok_or(NoYield::TooMuchState)
    }

    pub fn save(&self, points: &Points, layout: &Layout, point: usize, text: &mut String) {
        for register in self.saved(points.0[point].node) {
            let (name, [low, high]) =
                (self.kernel.body.name(register), layout.places(point, register));
            match self.bits(register) {
                1 => {
                    emit!(text, "selp.u32 \t%smcc_a, 1, 0, {name};");
                    emit!(text, "st.global.b32 \t{low}, %smcc_a;");
                }
                64 => {
                    emit!(text, "mov.b64 \t{{%smcc_a, %smcc_b}}, {name};");
                    emit!(text, "st.global.b32 \t{low}, %smcc_a;");
                    emit!(text, "st.global.b32 \t{high}, %smcc_b;");
                }
                bits => emit!(text, "st.global.b{bits} \t{low}, {name};"),
            }
        }
    }

    /// Each register is loaded before the outermost loop in which it is live. If a thread did not
    /// save it, then it is dead where that thread is going.
    pub fn restore(&self, points: &Points, layout: &Layout, point: usize, text: &mut String) {
        for register in
            self.saved(points.0[point].node).filter(|&it| !self.is_live_around(points, point, it))
        {
            let (name, [low, high]) =
                (self.kernel.body.name(register), layout.places(point, register));
            match self.bits(register) {
                1 => {
                    emit!(text, "ld.global.b32 \t%smcc_a, {low};");
                    emit!(text, "setp.ne.u32 \t{name}, %smcc_a, 0;");
                }
                64 => {
                    emit!(text, "ld.global.b32 \t%smcc_a, {low};");
                    emit!(text, "ld.global.b32 \t%smcc_b, {high};");
                    emit!(text, "mov.b64 \t{name}, {{%smcc_a, %smcc_b}};");
                }
                bits => emit!(text, "ld.global.b{bits} \t{name}, {low};"),
            }
        }
    }

    pub fn compute_again(&self, points: &Points, point: usize, text: &mut String) {
        let Kernel { body, uses, .. } = self.kernel;
        let (mut needed, mut pending) = (BTreeSet::new(), self.live[points.0[point].node].clone());
        while let Some(register) = pending.pop() {
            if self.is_fixed(register) && !self.is_live_around(points, point, register) {
                let at = uses.writers(register)[0];
                pending.extend(
                    needed
                        .insert(at)
                        .then(|| body.reads(&body.instructions[at]))
                        .into_iter()
                        .flatten(),
                );
            }
        }
        needed
            .into_iter()
            .for_each(|at| emit!(text, "{}", instruction_text(body, &body.instructions[at])));
    }

    /// For a jump to `node`, from one of the body's nodes or from outside it. What has no value yet
    /// would otherwise keep the last block's, and so hold a register throughout.
    pub fn define(&self, from: Option<usize>, node: usize, text: &mut String) {
        let body = self.kernel.body;
        let lacks = |&it: &Register| from.is_none_or(|from| !self.is_live(from, it));
        for register in self.saved(node).filter(lacks) {
            let (name, declared) = (body.name(register), body.declaration(register));
            match self.bits(register) {
                _ if declared.lanes > 1 || !self.is_declared_first(declared.span.start) => {}
                1 => emit!(text, "mov.pred \t{name}, 0;"),
                bits @ (16 | 32 | 64) => emit!(text, "mov.b{bits} \t{name}, 0;"),
                _ => {}
            }
        }
    }

    pub fn saved(&self, node: usize) -> impl Iterator<Item = Register> {
        self.live[node].iter().copied().filter(|&it| !self.is_fixed(it))
    }

    fn is_live(&self, node: usize, register: Register) -> bool {
        self.live[node].binary_search(&register).is_ok()
    }

    fn is_live_around(&self, points: &Points, point: usize, register: Register) -> bool {
        points.around(point).any(|it| self.is_live(points.0[it].node, register))
    }

    fn bits(&self, register: Register) -> u64 {
        let declared = self.kernel.body.declaration(register);
        if declared.element == ".pred" { 1 } else { 8 * declared.bytes }
    }

    /// If `instruction` gives the same results wherever in the body it is run. Floating-point
    /// arithmetic does not, since ptxas may fuse it.
    fn depth(&self, instruction: &Instruction<'_>) -> Option<u32> {
        let (Kernel { function, body, uses, .. }, opcode) = (self.kernel, instruction.opcode);
        let is_parameter = |term: &Term| {
            let name = body.text(term.span);
            body.variable(name).is_none() && function.parameters.iter().any(|it| it.name == name)
        };
        let is_cheap = match opcode.class {
            Class::Load => {
                opcode.space() == Some(Space::Parameter)
                    && body.inputs(instruction).first().is_some_and(is_parameter)
            }
            Class::Arithmetic => {
                opcode.name == "mov"
                    || !opcode.is_floating() && !matches!(opcode.name, "div" | "rem")
            }
            _ => false,
        };
        let is_only = |it: Register| {
            let declared = body.declaration(it);
            uses.definition(it).is_some()
                && declared.lanes == 1
                && self.is_declared_first(declared.span.start)
        };
        if !is_cheap || instruction.guard.is_some() || !body.writes(instruction).all(is_only) {
            return None;
        }
        let depth = |term: &Term| match (term.meaning, body.text(term.span)) {
            (Meaning::Register(it), _) => self.depths[it.index()],
            (Meaning::Number, _) => Some(0),
            (Meaning::Symbol, name) => body
                .variable(name)
                .is_none_or(|it| self.is_declared_first(it.span.start))
                .then_some(0),
            (Meaning::Special, name) => {
                let is_index = ["%tid.", "%ntid.", "%laneid"].iter().any(|it| name.starts_with(it));
                (is_index || stand_in(name).is_some()).then_some(0)
            }
        };
        let deepest =
            body.inputs(instruction).iter().try_fold(0, |most, it| Some(depth(it)?.max(most)))?;
        Some(deepest + 1).filter(|&it| it <= MOST_DEPTH)
    }

    /// Whether what is declared at `offset` can be named at any yield point.
    fn is_declared_first(&self, offset: u32) -> bool {
        let body = self.kernel.body;
        offset < body.instructions[0].span.start && body.scope_around(offset).is_none()
    }
}

impl Layout {
    /// Of a register's two halves.
    fn places(&self, point: usize, register: Register) -> [String; 2] {
        let row = self.rows[point][&register];
        [row, row + 1].map(|it| format!("[%smcc_saved_at+{}]", it * ROW_BYTES))
    }
}
