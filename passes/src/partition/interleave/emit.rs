//! Writes one step of a twin that interleaves.

use std::collections::BTreeSet;

use smcc_ptx::{Body, Class, Instruction, Liveness, LoopId, Register};

use super::Interleaving;
use super::order::Order;
use crate::partition::device;
use crate::partition::meter::Meter;
use crate::partition::plan::Plan;
use crate::partition::predicated::{self, Axis, Block, Source};
use crate::template::emit;

/// A node that costs no more is run even if no block needs it. An access counts as several
/// instructions, and a division as more.
const CHEAP_NODE: usize = 6;
const ACCESS_COST: usize = 3;
/// Where all blocks together load no more words, there are registers for every one throughout.
const FEW_WORDS: u64 = 24;

struct Writer<'w> {
    source: &'w Source<'w>,
    plan: &'w Interleaving<'w>,
    liveness: Liveness<'w>,
    meter: &'w Meter,
    blocks: Vec<Block<'w>>,
    lacks_registers: bool,
}

/// Appends code that runs the blocks of one step.
pub(in crate::partition) fn step(
    body: &Body<'_>,
    Plan { graph, hints, meter, .. }: &Plan<'_>,
    plan @ Interleaving { shared, is_common, .. }: &Interleaving<'_>,
    text: &mut String,
) {
    let (source, liveness) = (&Source::new(body, graph), Liveness::new(body, graph, &plan.uses));
    let axis = Axis::Blocks;
    let blocks =
        (0..plan.width).map(|index| Block { source, hints, shared, is_common, axis, index });
    let loads = body.instructions.iter().filter(|it| !predicated::is_pure(body, it));
    let words: u64 =
        loads.flat_map(|it| body.writes(it)).map(|it| body.declaration(it).bytes.div_ceil(4)).sum();
    let lacks_registers = words * u64::from(plan.width) > FEW_WORDS;
    let writer =
        Writer { source, plan, liveness, meter, blocks: blocks.collect(), lacks_registers };
    *text += "\t{\n";
    *text += &device::STEP_BLOCKS;
    plan.vectors.iter().for_each(|it| it.step(source, hints, text));
    shared.declare(plan.width, text);
    writer.blocks.iter().for_each(|it| it.begin(body.instructions.iter(), text));
    writer.nodes(&plan.order.nodes, None, text);
    *text += "\t}\n";
}

impl Writer<'_> {
    /// Those of a turn of the loop that they are `within`, or of the whole body.
    fn nodes(&self, mut rest: &[usize], within: Option<LoopId>, text: &mut String) {
        let Order { loops, same_as, .. } = &self.plan.order;
        let mut is_cleared = vec![false; same_as.len()];
        while let [first, ..] = *rest {
            let inner = loops.headed_by(first).filter(|&it| Some(it) != within);
            let part;
            (part, rest) = rest.split_at(inner.map_or(1, |it| loops.all[it].nodes.len()));
            for next in self.successors(part).filter(|it| same_as[*it] == *it && rest.contains(it))
            {
                if !std::mem::replace(&mut is_cleared[next], true) {
                    self.each(text, |it| format!("mov.pred \t{}, 0;", it.reaches(next)));
                }
            }
            if within.is_none() {
                let common = self.instructions(part).filter(|&at| self.is_common(at));
                common.for_each(|at| self.blocks[0].instruction(at, None, text));
            }

            let write = |text: &mut String| match inner {
                Some(inner) => self.turns(part, inner, text),
                None => self.node(first, within, text),
            };
            if inner.is_some() || self.is_worth_skipping(first) {
                self.skip_unless_needed(part, within, text);
                write(text);
                *text += &format!("$smcc_after{first}:\n");
            } else {
                write(text);
            }
        }
    }

    /// It is if it holds no more conditions, and no load that should start beside those of other
    /// nodes.
    fn is_worth_skipping(&self, node: usize) -> bool {
        let Source { body, graph, .. } = self.source;
        let own = self.instructions(std::slice::from_ref(&node)).filter(|&at| !self.is_common(at));
        let cost = |at: usize| match body.instructions[at].opcode.class {
            _ if self.is_load(at) => None,
            Class::Load | Class::Store | Class::Atomic | Class::Reduction => Some(ACCESS_COST),
            _ if matches!(body.instructions[at].opcode.name, "div" | "rem" | "rcp" | "sqrt") => {
                Some(CHEAP_NODE)
            }
            _ => Some(1),
        };
        !self.plan.order.is_sure(node)
            && graph.nodes[node].successors.len() == 1
            && own.map(cost).sum::<Option<usize>>() > Some(CHEAP_NODE)
    }

    fn skip_unless_needed(&self, part: &[usize], within: Option<LoopId>, text: &mut String) {
        let (Source { body, graph, .. }, order) = (self.source, &self.plan.order);
        let (first, own) = (part[0], self.instructions(part).filter(|&at| !self.is_common(at)));
        let waiting = order.waiting(graph, first, within).into_iter().chain([first]);
        for result in BTreeSet::from_iter(own.flat_map(|at| body.writes(&body.instructions[at]))) {
            let after = self.successors(part).filter(|it| !part.contains(it));
            if self.is_live(result, after) && !self.is_live(result, waiting.clone()) {
                self.clear(result, text);
            }
        }
        self.vote(order.same_as[first], text);
        emit!(text, "@!%smcc_p bra.uni \t$smcc_after{first};");
    }

    fn turns(&self, nodes: &[usize], id: LoopId, text: &mut String) {
        let head = nodes[0];
        *text += &format!("$smcc_turn{head}:\n\t.pragma \"nounroll\";\n");
        self.each(text, |it| format!(".reg .pred \t{0};\n\tmov.pred \t{0}, 0;", it.repeats(head)));
        self.nodes(nodes, Some(id), text);
        self.each(text, |it| format!("mov.pred \t{}, {};", it.reaches(head), it.repeats(head)));
        self.vote(head, text);
        emit!(text, "@%smcc_p bra.uni \t$smcc_turn{head};");
    }

    fn node(&self, node: usize, within: Option<LoopId>, text: &mut String) {
        let Source { body, graph, .. } = self.source;
        let order @ Order { loops, same_as, .. } = &self.plan.order;
        let stretch = order.nodes.iter().filter(|&&it| loops.innermost(it) == within);
        let mut stretch = stretch.flat_map(|&it| graph.nodes[it].instructions.clone());
        let last_load = stretch.rfind(|&at| self.is_load(at));
        let waiting = order.waiting(graph, node, within);
        for at in graph.nodes[node].instructions.clone().filter(|&at| !self.is_common(at)) {
            match body.instructions[at].opcode.class {
                Class::Barrier => emit!(text, "bar.sync \t0;"),
                class if class.ends_node() => {}
                _ => self.instruction(at, same_as[node], &waiting, text),
            }
            if Some(at) == last_load {
                *text += &device::ISSUE_LOADS;
            }
        }
        for block in &self.blocks {
            let flag = |next: usize| match loops.headed_by(next) {
                Some(it) if loops.all[it].contains(node) => Some(block.repeats(next)),
                _ => (same_as[next] == next).then(|| block.reaches(next)),
            };
            block.leave(node, &block.reaches(same_as[node]), flag, text);
        }
    }

    /// For each block that runs `node`. It needs no guard if it can do no harm to the others, which
    /// are `waiting` at those nodes.
    fn instruction(&self, at: usize, node: usize, waiting: &[usize], text: &mut String) {
        let body = self.source.body;
        let instruction = &body.instructions[at];
        let may_replace = instruction.guard.is_none()
            && !body.writes(instruction).any(|it| self.is_live(it, waiting.iter().copied()));
        let is_free = may_replace
            && (predicated::is_pure(body, instruction) || self.names_every_lane(instruction));
        if may_replace && !is_free && self.lacks_registers {
            let is_new = |&it: &Register| !body.reads(instruction).any(|read| read == it);
            body.writes(instruction).filter(is_new).for_each(|it| self.clear(it, text));
        }
        for block in &self.blocks {
            let reaches = &*block.reaches(node);
            self.meter.count(at).inspect(|it| emit!(text, "@{reaches} {it}"));
            block.instruction(at, Some(reaches).filter(|_| !is_free), text);
        }
    }

    /// Such a collective can run in any case, as a warp never parts. ptxas would put a branch around
    /// one that had a guard.
    fn names_every_lane(&self, instruction: &Instruction<'_>) -> bool {
        let body = self.source.body;
        let mask = || {
            let mut holder = instruction;
            if let Some(register) = body.inputs(instruction).last()?.register() {
                let at = self.plan.uses.definition(register).filter(|&at| self.is_common(at))?;
                holder = Some(&body.instructions[at]).filter(|it| it.opcode.name == "mov")?;
            }
            body.literal(body.operands(holder).last()?)
        };
        instruction.opcode.class == Class::Collective && mask().is_some_and(|it| it as u32 == !0)
    }

    /// Ends the life of a register's old value. A write that may not happen does not, and ptxas
    /// would keep that value from one step to the next.
    fn clear(&self, register: Register, text: &mut String) {
        let Some(of) = predicated::untyped(self.source.body, register) else { return };
        self.each(text, |it| format!("mov{of} \t{}, 0;", it.register(register)));
    }

    /// Sets `%smcc_p` in a whole warp if any of its lanes runs `node` for any block.
    fn vote(&self, node: usize, text: &mut String) {
        emit!(text, "mov.pred \t%smcc_p, 0;");
        self.each(text, |it| format!("or.pred \t%smcc_p, %smcc_p, {};", it.reaches(node)));
        emit!(text, "vote.sync.any.pred \t%smcc_p, %smcc_p, -1;");
    }

    fn each(&self, text: &mut String, line: impl Fn(&Block<'_>) -> String) {
        self.blocks.iter().for_each(|it| emit!(text, "{}", line(it)));
    }

    fn instructions(&self, part: &[usize]) -> impl Iterator<Item = usize> {
        part.iter().flat_map(|&it| self.source.graph.nodes[it].instructions.clone())
    }

    fn successors(&self, part: &[usize]) -> impl Iterator<Item = usize> {
        part.iter().flat_map(|&it| &self.source.graph.nodes[it].successors).copied()
    }

    /// From global memory.
    fn is_load(&self, at: usize) -> bool {
        predicated::words_loaded(self.source.body, &self.source.body.instructions[at]) > 0
    }

    fn is_common(&self, at: usize) -> bool {
        let body = self.source.body;
        body.writes(&body.instructions[at]).any(|it| self.plan.is_common[it.index()])
    }

    fn is_live(&self, register: Register, mut nodes: impl Iterator<Item = usize>) -> bool {
        nodes.any(|it| self.liveness.of(register).contains(&it))
    }
}
