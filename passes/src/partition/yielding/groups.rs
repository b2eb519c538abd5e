//! Which threads must stop together.
//!
//! A thread that has stopped comes to no more barriers or collectives, so no other may wait for it
//! at one. The threads that synchronise in a loop therefore decide together to stop there. If more
//! of them synchronise after it, those that have stopped go on to a *join* that all pass first, and
//! there tell the others to stop too.

use std::collections::BTreeSet;

use smcc_ptx::{Class, Instruction, LoopId, Rows, Uniformity, Variance};

use super::Kernel;
use super::exits::Exits;
use crate::NoYield;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    Thread,
    Warp,
    Block,
}

pub(super) struct Groups<'g> {
    kernel: &'g Kernel<'g>,
    /// For each node, the largest that runs it equally often, that synchronises in it, and that may
    /// from its start on. A loop's head counts for all the loop, since its foot may get a vote.
    agrees: Vec<Group>,
    meets: Vec<Group>,
    meets_ahead: Vec<Group>,
    /// For each node, whether some lanes may still wait at a collective when the others of their
    /// warp come to its start, and to its end. A new vote or barrier there would keep them apart.
    may_be_awaited: Vec<[bool; 2]>,
}

impl<'g> Groups<'g> {
    pub fn new(
        kernel @ Kernel { body, graph, loops, .. }: &'g Kernel<'g>,
        exits: &Exits,
        rows: Rows,
    ) -> Self {
        let nodes = 0..graph.nodes.len();
        let uniformity = Uniformity::new(
            kernel.function,
            body,
            &exits.graph,
            exits.graph.post_dominators(),
            rows,
        );
        let agrees = nodes.clone().map(|it| match uniformity.of_node(it) {
            Variance::Thread => Group::Thread,
            Variance::Warp => Group::Warp,
            Variance::Block => Group::Block,
        });
        let mut meets = Vec::from_iter(nodes.clone().map(|it| {
            kernel.instructions(it).iter().map(synchronises).fold(Group::Thread, Ord::max)
        }));
        exits.early.iter().for_each(|&(at, _)| meets[graph.node_of(at)] = Group::Block);
        for it in &loops.all {
            meets[it.head] = it.nodes.iter().map(|&it| meets[it]).fold(Group::Thread, Ord::max);
        }
        let mut meets_ahead = vec![Group::Thread; graph.nodes.len()];
        for group in [Group::Warp, Group::Block] {
            let leads = graph.spread_back(nodes.clone().filter(|&it| meets[it] == group), |_| true);
            nodes.clone().filter(|&it| leads[it]).for_each(|it| meets_ahead[it] = group);
        }
        let may_be_awaited = after_divergent_collectives(kernel, &uniformity);
        Self { kernel, agrees: agrees.collect(), meets, meets_ahead, may_be_awaited }
    }

    /// Whether the block can vote before each of its early exits.
    pub fn can_vote_on(&self, exits: &Exits) -> bool {
        exits.early.iter().all(|&(at, _)| !self.may_be_awaited[self.kernel.graph.node_of(at)][1])
    }

    /// The largest that synchronises in a loop.
    pub fn inside(&self, id: LoopId) -> Group {
        self.meets[self.kernel.loops.all[id].head]
    }

    /// The one that stops together in a loop.
    pub fn of_loop(&self, id: LoopId) -> Result<Group, NoYield> {
        let group = self.inside(id);
        let least = if self.starts_with_whole_warps(id) { Group::Warp } else { Group::Thread };
        (group <= least.max(self.agrees[self.kernel.loops.all[id].head]))
            .then_some(group)
            .ok_or(NoYield::Divergent)
    }

    /// Whether each turn that begins comes to an instruction that needs all of a warp. Its lanes must
    /// then go round together, whatever the loop's bound is made of.
    fn starts_with_whole_warps(&self, id: LoopId) -> bool {
        let Kernel { graph, loops, .. } = self.kernel;
        let this = &loops.all[id];
        let is_straight = |it: &usize| graph.nodes[*it].successors.len() == 1;
        let next = |it: &usize| {
            is_straight(it)
                .then(|| graph.nodes[*it].successors[0])
                .filter(|&it| it != this.head && this.contains(it))
        };
        let nodes = std::iter::successors(Some(this.head), next).take(this.nodes.len());
        nodes
            .flat_map(|it| self.kernel.instructions(it))
            .any(|it| needs_whole_warp(it) && it.guard.is_none())
    }

    /// The one that could stop together at the start of `node`. No loop gets a vote or a barrier in
    /// it of a kind that it does not have.
    pub fn of_join(&self, node: usize) -> Group {
        let loops = self.kernel.loops;
        let within = loops.innermost(node).map_or(Group::Block, |it| self.inside(it));
        match loops.headed_by(node) {
            Some(_) => Group::Thread,
            None => self.agrees[node].min(self.meets_ahead[node]).min(within),
        }
    }

    /// Where a `group` that has stopped at the start of `from` must tell a larger one, if anywhere.
    pub fn next_join(&self, from: usize, group: Group) -> Result<Option<usize>, NoYield> {
        let Kernel { graph, loops, .. } = self.kernel;
        if group > Group::Thread && self.may_be_awaited[from][0] {
            return Err(NoYield::Divergent);
        }
        if self.meets_ahead[from] <= group {
            return Ok(None);
        }
        let (mut seen, mut joins, mut pending) = (BTreeSet::new(), Vec::new(), vec![from]);
        while let Some(node) = pending.pop() {
            if !seen.insert(node) {
                continue;
            }
            if node != from && self.of_join(node) > group {
                joins.push(node);
            } else if self.meets[node] > group || node == graph.exit() {
                return Err(NoYield::NoJoin);
            } else {
                pending.extend(&graph.nodes[node].successors);
            }
        }
        match joins[..] {
            [join] if loops.innermost(join).is_none_or(|it| loops.all[it].contains(from)) => {
                Ok(Some(join))
            }
            _ => Err(NoYield::NoJoin),
        }
    }
}

/// For each node, whether its start and its end can be reached, with no barrier on the way, from a
/// collective that only some lanes of a warp run. It may be completed by another, or by an exit.
fn after_divergent_collectives(
    kernel @ Kernel { graph, .. }: &Kernel<'_>,
    uniformity: &Uniformity,
) -> Vec<[bool; 2]> {
    let mut is_after = vec![[false; 2]; graph.nodes.len()];
    let mut pending = Vec::from_iter(0..graph.nodes.len());
    while let Some(node) = pending.pop() {
        let instructions = kernel.instructions(node).iter();
        let at_end = instructions.fold(is_after[node][0], |so_far, it| match it.opcode.class {
            Class::Collective if needs_whole_warp(it) => so_far,
            Class::Collective => so_far || uniformity.of_instruction(node, it) == Variance::Thread,
            Class::Barrier => so_far && it.guard.is_some(),
            _ => so_far,
        });
        if at_end && !std::mem::replace(&mut is_after[node][1], true) {
            graph.nodes[node].successors.iter().for_each(|&it| is_after[it][0] = true);
            pending.extend(&graph.nodes[node].successors);
        }
    }
    is_after
}

/// As `mma` and `ldmatrix` do. They have no mask.
fn needs_whole_warp(instruction: &Instruction<'_>) -> bool {
    instruction.opcode.class == Class::Collective && instruction.opcode.has("aligned")
}

fn synchronises(instruction: &Instruction<'_>) -> Group {
    match instruction.opcode.class {
        Class::Barrier | Class::BlockState => Group::Block,
        Class::Collective => Group::Warp,
        _ => Group::Thread,
    }
}
