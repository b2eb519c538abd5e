//! Writes the body of a yielding twin, around `device/yielding/worker.ptx`.
//!
//! A point's number in PTX is its index plus 1. What threads run only to stop or be resumed stands
//! after the kernel's own code, where all its names have been declared.

use smcc_abi::yielding::ROW_BYTES;
use smcc_ptx::{Body, Class, Edits, Guard, Instruction, Loop, LoopId};

use super::Kernel;
use super::asynchronous::{self, Asynchronous, WAIT_FOR_WGMMA};
use super::exits::Exits;
use super::groups::Group;
use super::memory::{Direction, Memory};
use super::points::{Point, Points, Stop};
use super::registers::{Layout, Registers};
use crate::analysis::facts::{Facts, Survey};
use crate::partition::meter::Meter;
use crate::partition::plan::Plan;
use crate::partition::{accesses, body, device};
use crate::template::{emit, expand};

pub(super) struct Writer<'w> {
    pub kernel: &'w Kernel<'w>,
    pub exits: &'w Exits,
    pub memory: Memory<'w>,
    pub points: Points,
    pub registers: &'w Registers<'w>,
    pub layout: Layout,
    pub asynchronous: Asynchronous,
}

impl Writer<'_> {
    pub fn body(&self, survey: &Survey<'_>, plan: &Plan<'_>, text: &mut String) {
        let (Kernel { body, graph, .. }, has_exits) = (self.kernel, !self.exits.early.is_empty());
        let meter = Meter::counted(graph, &accesses::find(body));
        *text += "{\n";
        expand(&device::YIELDING_WORKER, text, &|hole, text| match hole {
            "mailbox" => plan.mailbox.locate(text),
            "prepare" => {
                meter.prepare(text);
                emit!(text, ".reg .b32 \t%smcc_warp_bytes, %smcc_rank;");
                emit!(
                    text,
                    "mov.u32 \t%smcc_warp_bytes, {};",
                    self.layout.thread_words * ROW_BYTES
                );
            }
            "new block" if has_exits => code(&device::MARK_EXITED, text),
            "step" => {
                let mut edits = self.edits();
                meter.edit_body(body, &mut edits);
                body::statements(survey, body, Some("bra $smcc_done"), edits, text);
            }
            "restore memory" => {
                code(&device::COUNT_THREADS, text);
                self.memory.copy(Direction::Restore, "%smcc_thread", text);
                self.asynchronous.fence(text);
            }
            "resume threads" => {
                if has_exits {
                    code(&device::EXIT_AGAIN, text);
                }
                self.dispatch(None, text);
            }
            "saves and restores" => (0..self.points.0.len()).for_each(|it| self.aside(it, text)),
            "land copies" => {
                if plan.facts.contains(Facts::ASYNC_COPY) {
                    emit!(text, "cp.async.wait_all;");
                }
                self.asynchronous.land(text);
            }
            "choose a leader" if has_exits => code(&device::RANK_THREADS, text),
            "save memory" if has_exits => self.memory.copy(Direction::Save, "%smcc_rank", text),
            "save memory" => {
                code(&device::COUNT_THREADS, text);
                self.memory.copy(Direction::Save, "%smcc_thread", text);
            }
            "after a block" if has_exits => emit!(text, "bra \t$smcc_retire;"),
            "new block" | "choose a leader" | "after a block" => {}
            _ => unreachable!("the device code has no hole named {hole}"),
        });
        *text += "}\n";
    }

    /// To the kernel's own code.
    fn edits(&self) -> Edits<'static> {
        let (Kernel { body, graph, loops, .. }, mut edits) = (self.kernel, Edits::default());
        let start = body.instructions[0].span.start;
        let start = body.scope_around(start).map_or(start, |it| it.start);
        if self.points.0.iter().all(|it| it.node != 0) && graph.nodes[0].predecessors.is_empty() {
            let mut text = String::new();
            self.registers.define(None, 0, &mut text);
            edits.insert(start, inline(&text));
        }
        for (index, point) in self.points.0.iter().enumerate() {
            let Some(id) = point.of_loop else { continue };
            if self.asynchronous.has_wgmma {
                self.wait_on_leaving(&loops.all[id], &mut edits);
            }
            if !point.is_uniform && point.parent.is_none_or(|it| self.points.0[it].is_uniform) {
                self.forget_uniformity(&loops.all[id], &mut edits);
            }
            let label = if point.stop.is_some() { "foot" } else { "turn" };
            self.redirect_back_edges(
                &loops.all[id],
                &format!("$smcc_{label}_{}", index + 1),
                &mut edits,
            );
        }
        for (index, point) in self.points.0.iter().enumerate() {
            edits.insert(point.offset, inline(&self.entry(index)));
        }
        for barrier in self.points.0.iter().filter_map(|it| self.own_barrier(it)) {
            let (mut text, name) = (String::new(), barrier.opcode.name);
            let aligned = if barrier.opcode.has("aligned") { ".aligned" } else { "" };
            code(&device::IS_DUE, &mut text);
            emit!(text, "{name}.red.or{aligned}.pred \t%smcc_any_is_due, 0, %smcc_p;");
            edits.replace(barrier.span, text.trim().to_owned());
        }
        for &(at, guard) in &self.exits.early {
            let exits = condition(body, guard);
            let mut text = String::new();
            emit!(text, "bar.red.and.pred \t%smcc_p, 0, {exits};");
            emit!(text, "@%smcc_p bra.uni \t$smcc_done;");
            emit!(text, "@{exits} exit;");
            edits.insert(body.instructions[at].span.start, inline(&text));
        }
        edits
    }

    fn redirect_back_edges(&self, this: &Loop, label: &str, edits: &mut Edits<'_>) {
        let Kernel { body, graph, .. } = self.kernel;
        let head = graph.nodes[this.head].instructions.start;
        for at in this.latches(graph).map(|it| graph.nodes[it].instructions.end - 1) {
            let last = &body.instructions[at];
            if body.targets(at).any(|it| it == head) {
                edits.replace(body.operands(last)[0].span, label.to_owned());
            }
            if at + 1 == head && (last.guard.is_some() || !last.opcode.class.ends_node()) {
                edits.insert(last.span.end, format!("\n\tbra \t{label};"));
            }
        }
    }

    /// Lanes that stop by themselves may be resumed together, and in different turns.
    fn forget_uniformity(&self, this: &Loop, edits: &mut Edits<'_>) {
        let Kernel { body, graph, .. } = self.kernel;
        let all = this
            .nodes
            .iter()
            .flat_map(|&it| &body.instructions[graph.nodes[it].instructions.clone()]);
        let chooses = |it: &&Instruction<'_>| match it.opcode.class {
            Class::Branch | Class::Call => it.guard.is_some(),
            class => class == Class::BranchTable,
        };
        for it in all.filter(chooses).filter(|it| it.opcode.has("uni")) {
            edits.replace(it.opcode_span, it.opcode.text.replace(".uni", ""));
        }
    }

    /// Otherwise ptxas copies accumulators that are in flight where the loop's exit meets the way
    /// round it, and so runs each `wgmma` only after the last has ended.
    fn wait_on_leaving(&self, this: &Loop, edits: &mut Edits<'_>) {
        let Kernel { body, graph, .. } = self.kernel;
        for node in this.nodes.iter().map(|&it| &graph.nodes[it]) {
            let last = &body.instructions[node.instructions.end - 1];
            if let (Some(guard), &[taken, next]) = (last.guard, &node.successors[..]) {
                if !this.contains(next) {
                    edits.insert(last.span.end, format!("\n\t{WAIT_FOR_WGMMA}"));
                } else if !this.contains(taken) {
                    edits.insert(
                        last.span.start,
                        format!("@{} {WAIT_FOR_WGMMA}\n\t", condition(body, guard)),
                    );
                }
            }
        }
    }

    /// What every thread runs at a point.
    fn entry(&self, index: usize) -> String {
        let (point, number) = (&self.points.0[index], index + 1);
        let mut text = format!("$smcc_enter_{number}:\n");
        self.registers.compute_again(&self.points, index, &mut text);
        if let (None, Some(Stop { group, .. })) = (point.of_loop, point.stop) {
            emit!(text, "setp.ne.u32 \t%smcc_p, %smcc_point, 0;");
            any(group, "%smcc_p", &mut text);
            emit!(text, "@%smcc_p bra.uni \t$smcc_foot_{number};");
        } else {
            text += &format!("$smcc_turn_{number}:\n");
            self.dispatch(Some(index), &mut text);
        }
        emit!(text, "mov.u32 \t%smcc_point, 0;");
        text
    }

    /// Sends a thread that is being resumed on to the next point on its way.
    fn dispatch(&self, parent: Option<usize>, text: &mut String) {
        for index in self.points.directly_in(parent) {
            let uni = if self.points.0[index].is_uniform { ".uni" } else { "" };
            emit!(text, "sub.u32 \t%smcc_a, %smcc_point, {};", index + 1);
            emit!(text, "setp.lt.u32 \t%smcc_p, %smcc_a, {};", self.points.nest(index).len());
            emit!(text, "@%smcc_p bra{uni} \t$smcc_restore_{};", index + 1);
        }
    }

    fn aside(&self, index: usize, text: &mut String) {
        let (Self { points, registers, layout, .. }, number) = (self, index + 1);
        let point = &points.0[index];
        *text += &format!("$smcc_restore_{number}:\n");
        code(&device::FIND_SLOT, text);
        registers.restore(points, layout, index, text);
        if self.asynchronous.has_wgmma {
            emit!(text, "wgmma.fence.sync.aligned;");
        }
        if point.of_loop.is_none() {
            emit!(text, "mov.u32 \t%smcc_point, 0;");
        }
        emit!(text, "bra \t$smcc_enter_{number};");

        let Some(Stop { group, next }) = point.stop else { return };
        *text += &format!("$smcc_foot_{number}:\n");
        if let Some(id) = point.of_loop {
            if asynchronous::waits_for_every_wgmma(self.kernel, id) {
                emit!(text, "{WAIT_FOR_WGMMA}");
            }
            self.check(point, group, &format!("$smcc_turn_{number}"), text);
        }
        next.inspect(|&join| registers.define(Some(point.node), join, text));
        let next =
            next.map_or("$smcc_stopped".into(), |it| format!("$smcc_enter_{}", points.at(it) + 1));
        if point.of_loop.is_none() {
            emit!(text, "setp.ne.u32 \t%smcc_p, %smcc_point, 0;");
            emit!(text, "@%smcc_p bra \t{next};");
        }
        if self.asynchronous.has_wgmma {
            emit!(text, "{WAIT_FOR_WGMMA}");
        }
        code(&device::FIND_SLOT, text);
        registers.save(points, layout, index, text);
        emit!(text, "mov.u32 \t%smcc_point, {number};");
        emit!(text, "bra \t{next};");
    }

    /// Goes to the next `turn`, unless `group` is to stop.
    fn check(&self, point: &Point, group: Group, turn: &str, text: &mut String) {
        let uni = if group == Group::Thread { "" } else { ".uni" };
        if self.own_barrier(point).is_some() {
            emit!(text, "mov.pred \t%smcc_p, %smcc_any_is_due;");
        } else {
            code(&device::IS_DUE, text);
            any(group, "%smcc_p", text);
        }
        emit!(text, "@!%smcc_p bra{uni} \t{turn};");
        code(&device::POLL, text);
        any(group, "%smcc_must_stop", text);
        emit!(text, "@!%smcc_must_stop bra{uni} \t{turn};");
    }

    /// The last plain barrier in a point's loop, which can carry its vote if every turn passes it.
    fn own_barrier(&self, point: &Point) -> Option<&Instruction<'_>> {
        let Kernel { body, graph, loops, .. } = self.kernel;
        let id = point.stop.and(point.of_loop)?;
        let later =
            std::iter::successors(Some(point.node), |&it| graph.post_dominators().immediate(it));
        let own = later.filter(|&it| loops.innermost(it) == Some(id));
        let own = own.flat_map(|it| {
            graph.nodes[it].instructions.clone().map(move |at| (it, &body.instructions[at]))
        });
        let is_plain = |it: &Instruction<'_>| {
            it.opcode.class == Class::Barrier && it.opcode.has("sync") && it.guard.is_none()
        };
        let (node, last) = own.filter(|it| is_plain(it.1)).last()?;
        is_in_each_turn(self.kernel, id, node).then_some(last)
    }
}

/// Whether no way from a loop's head back to it goes round `node`.
fn is_in_each_turn(Kernel { graph, loops, .. }: &Kernel<'_>, id: LoopId, node: usize) -> bool {
    let this = &loops.all[id];
    let latches = this.latches(graph).filter(|&it| it != node);
    node == this.head
        || !graph.spread_back(latches, |it| it != node && this.contains(it))[this.head]
}

/// Sets `predicate` in all of a `group`, if it holds in any.
fn any(group: Group, predicate: &str, text: &mut String) {
    match group {
        Group::Thread => {}
        Group::Warp => emit!(text, "vote.sync.any.pred \t{predicate}, {predicate}, -1;"),
        Group::Block => emit!(text, "barrier.red.or.pred \t{predicate}, 0, {predicate};"),
    }
}

fn condition(body: &Body<'_>, guard: Guard) -> String {
    format!("{}{}", if guard.negated { "!" } else { "" }, body.text(guard.span))
}

/// Appends device code that has no holes.
fn code(template: &str, text: &mut String) {
    expand(template, text, &|hole, _| unreachable!("{hole} is not filled"));
}

/// Lines, for where an instruction's tab has already been written.
fn inline(lines: &str) -> String {
    if lines.is_empty() { String::new() } else { lines.trim_start().to_owned() + "\t" }
}
