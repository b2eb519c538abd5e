//! What a yielding twin changes in the kernel's own code.

use smcc_ptx::{Body, Class, Edits, Guard, Instruction, Loop, LoopId};

use super::Kernel;
use super::asynchronous::WAIT_FOR_WGMMA;
use super::emit::Writer;
use super::points::Point;
use crate::template::emit;

impl Writer<'_> {
    pub fn edits(&self) -> Edits<'static> {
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
        for (id, barrier) in
            self.points.0.iter().filter_map(|it| it.of_loop.zip(self.own_barrier(it)))
        {
            let (mut text, name) = (String::new(), barrier.opcode.name);
            let aligned = if barrier.opcode.has("aligned") { ".aligned" } else { "" };
            self.count_turn(id, &mut text);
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
        let all = this.nodes.iter().flat_map(|&it| self.kernel.instructions(it));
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

    /// The last plain barrier in a point's loop, which can carry its vote if every turn passes it.
    pub fn own_barrier(&self, point: &Point) -> Option<&Instruction<'_>> {
        let Kernel { graph, loops, .. } = self.kernel;
        let id = point.stop.and(point.of_loop)?;
        let later =
            std::iter::successors(Some(point.node), |&it| graph.post_dominators().immediate(it));
        let own = later.filter(|&it| loops.innermost(it) == Some(id));
        let own =
            own.flat_map(|node| self.kernel.instructions(node).iter().map(move |it| (node, it)));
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

fn condition(body: &Body<'_>, guard: Guard) -> String {
    format!("{}{}", if guard.negated { "!" } else { "" }, body.text(guard.span))
}

/// Lines, for where an instruction's tab has already been written.
fn inline(lines: &str) -> String {
    if lines.is_empty() { String::new() } else { lines.trim_start().to_owned() + "\t" }
}
