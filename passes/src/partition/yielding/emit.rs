//! Writes the body of a yielding twin, around `device/yielding/worker.ptx`.
//!
//! A point's number in PTX is its index plus 1. What threads run only to stop or be resumed stands
//! after the kernel's own code, where all its names have been declared.

use smcc_abi::yielding::ROW_BYTES;
use smcc_ptx::LoopId;

use super::asynchronous::{self, Asynchronous, WAIT_FOR_WGMMA};
use super::exits::Exits;
use super::groups::Group;
use super::memory::{Direction, Memory};
use super::points::{Points, Stop};
use super::registers::{Layout, Registers};
use super::{Kernel, length};
use crate::analysis::facts::{Facts, Survey};
use crate::partition::meter::Meter;
use crate::partition::plan::Plan;
use crate::partition::{accesses, body, device};
use crate::template::{emit, expand};

const CLEAR_POINT: &str = "\tmov.u32 \t%smcc_point, 0;\n";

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

    /// What every thread runs at a point.
    pub fn entry(&self, index: usize) -> String {
        let (point, number) = (&self.points.0[index], index + 1);
        let mut text = format!("$smcc_enter_{number}:\n");
        self.registers.compute_again(&self.points, index, &mut text);
        if let (None, Some(Stop { group, .. })) = (point.of_loop, point.stop) {
            emit!(text, "setp.ne.u32 \t%smcc_p, %smcc_point, 0;");
            any(group, "%smcc_p", &mut text);
            emit!(text, "@%smcc_p bra.uni \t$smcc_foot_{number};");
        } else if self.points.nest(index).len() == 1 {
            return text + &format!("{CLEAR_POINT}$smcc_turn_{number}:\n");
        } else {
            text += &format!("$smcc_turn_{number}:\n");
            self.dispatch(Some(index), &mut text);
        }
        text + CLEAR_POINT
    }

    /// Counts a turn of a loop, and sets `%smcc_p` if it is time to poll. It is all that most turns
    /// add.
    pub fn count_turn(&self, id: LoopId, text: &mut String) {
        let turn = length::of_turn(self.kernel, id);
        emit!(text, "sub.s32 \t%smcc_until_poll, %smcc_until_poll, {turn};");
        emit!(text, "setp.le.s32 \t%smcc_p, %smcc_until_poll, 0;");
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
            *text += CLEAR_POINT;
        }
        emit!(text, "bra \t$smcc_enter_{number};");

        let Some(Stop { group, next }) = point.stop else { return };
        *text += &format!("$smcc_foot_{number}:\n");
        if let Some(id) = point.of_loop {
            if asynchronous::waits_for_every_wgmma(self.kernel, id) {
                emit!(text, "{WAIT_FOR_WGMMA}");
            }
            self.check(index, id, group, text);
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

    /// Goes to the next turn, unless `group` is to stop. After a poll it enters the loop anew, so
    /// that ptxas keeps the turns as a tight loop. But threads that leave by themselves would then
    /// lose their way of joining up again.
    fn check(&self, index: usize, id: LoopId, group: Group, text: &mut String) {
        let (point, number) = (&self.points.0[index], index + 1);
        let uni = if group == Group::Thread { "" } else { ".uni" };
        if self.own_barrier(point).is_some() {
            emit!(text, "mov.pred \t%smcc_p, %smcc_any_is_due;");
        } else {
            self.count_turn(id, text);
            any(group, "%smcc_p", text);
        }
        emit!(text, "@!%smcc_p bra{uni} \t$smcc_turn_{number};");
        code(&device::POLL, text);
        any(group, "%smcc_must_stop", text);
        let again = if group == Group::Thread { "turn" } else { "enter" };
        emit!(text, "@!%smcc_must_stop bra{uni} \t$smcc_{again}_{number};");
    }
}

/// Sets `predicate` in all of a `group`, if it holds in any.
fn any(group: Group, predicate: &str, text: &mut String) {
    match group {
        Group::Thread => {}
        Group::Warp => emit!(text, "vote.sync.any.pred \t{predicate}, {predicate}, -1;"),
        Group::Block => emit!(text, "barrier.red.or.pred \t{predicate}, 0, {predicate};"),
    }
}

/// Appends device code that has no holes.
pub(super) fn code(template: &str, text: &mut String) {
    expand(template, text, &|hole, _| unreachable!("{hole} is not filled"));
}
