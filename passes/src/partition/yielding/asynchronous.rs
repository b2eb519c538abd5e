//! The work that a block may have in flight at a yield point, other than `cp.async`.
//!
//! A `wgmma` or a bulk store that has been committed can be waited for. A bulk load cannot, since
//! only the kernel knows on which mbarrier it ends. So a block stops only where it has no mbarrier
//! at all. Triton makes and invalidates them for each tile of a persistent loop.

use smcc_ptx::{Body, Class, Instruction, LoopId};

use super::Kernel;
use super::registers::Registers;
use crate::NoYield;
use crate::template::emit;

pub(super) const WAIT_FOR_WGMMA: &str = "wgmma.wait_group.sync.aligned \t0;";

pub(super) struct Asynchronous {
    pub has_wgmma: bool,
    has_bulk_copies: bool,
    /// For each node, whether an mbarrier may be valid at its start.
    has_mbarrier: Vec<bool>,
}

impl Asynchronous {
    /// Whether this module knows what becomes of the state that an instruction changes.
    pub fn covers(instruction: &Instruction<'_>) -> bool {
        matches!(instruction.opcode.name, "wgmma" | "mbarrier" | "cp")
    }

    pub fn find(
        kernel @ Kernel { body, graph, .. }: &Kernel<'_>,
        registers: &Registers<'_>,
    ) -> Result<Self, NoYield> {
        let has = |is_it: fn(&Instruction<'_>) -> bool| body.instructions.iter().any(is_it);
        let mut has_mbarrier = vec![false; graph.nodes.len()];
        for (at, init) in
            body.instructions.iter().enumerate().filter(|(_, it)| is(it, "mbarrier", "init"))
        {
            let is_fixed = body.reads(init).all(|it| registers.is_fixed(it));
            let ends = |it: &Instruction<'_>| {
                is_fixed && is(it, "mbarrier", "inval") && which(body, it) == which(body, init)
            };
            follow(kernel, at, ends, &mut has_mbarrier);
        }
        // Each SM caches tensor maps, and the kernel has told only its first to read one again.
        let refreshes_map =
            has(|it| it.opcode.name == "fence" && it.opcode.text.contains("tensormap"));
        if has_mbarrier[graph.exit()] || refreshes_map || leaves_wgmma_uncommitted(kernel) {
            return Err(NoYield::BlockState);
        }
        let has_bulk_copies = has(|it| is(it, "cp", "bulk"));
        Ok(Self { has_wgmma: has(|it| it.opcode.name == "wgmma"), has_bulk_copies, has_mbarrier })
    }

    pub fn has_mbarrier(&self, node: usize) -> bool {
        self.has_mbarrier[node]
    }

    /// Appends what comes before shared memory is saved, or used by another block.
    pub fn land(&self, text: &mut String) {
        if self.has_bulk_copies {
            emit!(text, "cp.async.bulk.commit_group;");
            emit!(text, "cp.async.bulk.wait_group \t0;");
        }
        self.fence(text);
    }

    /// Appends what orders ordinary accesses to memory with those of `wgmma` and bulk copies.
    pub fn fence(&self, text: &mut String) {
        if self.has_wgmma || self.has_bulk_copies {
            emit!(text, "fence.proxy.async;");
        }
    }
}

/// Whether a loop does so itself, outside those within it. It then loses little by doing so at its
/// foot too, and without that ptxas runs the `wgmma`s of an attention kernel one by one.
pub(super) fn waits_for_every_wgmma(kernel @ Kernel { body, .. }: &Kernel<'_>, id: LoopId) -> bool {
    kernel.own_nodes(id).flat_map(|it| kernel.instructions(it)).any(|it| {
        is(it, "wgmma", "wait_group")
            && body.operands(it).first().and_then(|it| body.literal(it)) == Some(0)
    })
}

fn is(instruction: &Instruction<'_>, name: &str, modifier: &str) -> bool {
    let opcode = instruction.opcode;
    opcode.class == Class::BlockState && opcode.name == name && opcode.has(modifier)
}

/// The threads that run an operation on an mbarrier, and its address.
fn which<'b>(
    body: &Body<'b>,
    operation: &Instruction<'_>,
) -> (Option<(usize, bool)>, Option<&'b str>) {
    let guard = operation.guard.map(|it| (it.predicate.index(), it.negated));
    (guard, body.operands(operation).first().map(|it| body.text(it.span)))
}

/// Marks the nodes that can be reached from an instruction, and not by way of one that `ends` after
/// a barrier. Without that, other threads may still use the mbarrier.
fn follow(
    Kernel { body, graph, .. }: &Kernel<'_>,
    from: usize,
    ends: impl Fn(&Instruction<'_>) -> bool,
    marks: &mut [bool],
) {
    let (mut is_seen, mut pending) = (vec![false; marks.len()], vec![(graph.node_of(from), from)]);
    while let Some((node, first)) = pending.pop() {
        let rest = body.instructions[first..graph.nodes[node].instructions.end].iter();
        let mut after_barrier =
            rest.skip_while(|it| it.opcode.class != Class::Barrier || it.guard.is_some());
        if !after_barrier.any(&ends) {
            for &next in &graph.nodes[node].successors {
                marks[next] = true;
                let is_new = !std::mem::replace(&mut is_seen[next], true);
                pending.extend(is_new.then_some((next, graph.nodes[next].instructions.start)));
            }
        }
    }
}

fn leaves_wgmma_uncommitted(kernel: &Kernel<'_>) -> bool {
    (0..kernel.graph.exit()).any(|node| {
        let commits = |it: &Instruction<'_>| is(it, "wgmma", "commit_group") && it.guard.is_none();
        let mut instructions = kernel.instructions(node).iter();
        instructions
            .rfind(|it| commits(it) || is(it, "wgmma", "mma_async"))
            .is_some_and(|it| !commits(it))
    })
}
