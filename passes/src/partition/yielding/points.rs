//! The places at which threads can stop, and the ways back to them.
//!
//! A thread is resumed through the head of each loop around its yield point, so that no loop gets a
//! second entry.

use std::collections::BTreeMap;
use std::ops::Range;

use smcc_ptx::{Class, LoopId};

use super::asynchronous::Asynchronous;
use super::groups::{Group, Groups};
use super::registers::Registers;
use super::{Kernel, length};
use crate::NoYield;

/// The start of a node that resumed threads come to: a loop's head, or a join.
pub(super) struct Point {
    pub node: usize,
    /// Where its code goes in the source.
    pub offset: u32,
    pub of_loop: Option<LoopId>,
    /// The point of the loop around it.
    pub parent: Option<usize>,
    /// Whether the lanes of a warp are resumed there together or not at all.
    pub is_uniform: bool,
    /// A loop that only leads to other points has none.
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub group: Group,
    /// The join to which threads then go, or else they go to the end of the block.
    pub next: Option<usize>,
}

/// Each is followed by those inside its loop.
pub(super) struct Points(pub Vec<Point>);

impl Points {
    /// With the reason for each of the `long` loops that gets none. While a `wgmma` may be in
    /// flight, only a whole block can stop.
    pub fn choose(
        kernel: &Kernel<'_>,
        groups: &Groups<'_>,
        registers: &Registers<'_>,
        asynchronous: &Asynchronous,
        long: &[LoopId],
    ) -> (Self, Vec<NoYield>) {
        let (mut stops, mut missed) = (BTreeMap::new(), Vec::new());
        let mut outer_first = long.to_vec();
        outer_first.sort_unstable();
        for id in outer_first {
            let mut around = kernel.loops.around(kernel.loops.all[id].head);
            let is_covered = around.any(|it| stops.contains_key(&kernel.loops.all[it].head));
            let chain = match groups.of_loop(id) {
                // A way into it would keep ptxas from bringing its lanes together again after it.
                Ok(Group::Thread) if is_covered && length::depends_on_data(kernel, id) => {
                    Err(NoYield::UnevenInnerLoop)
                }
                _ if asynchronous.has_mbarrier(kernel.loops.all[id].head) => {
                    Err(NoYield::BlockState)
                }
                Ok(group) if asynchronous.has_wgmma && group != Group::Block => {
                    Err(NoYield::BlockState)
                }
                group => group.and_then(|it| chain(kernel, groups, registers, id, it)),
            };
            let chain = chain.and_then(|chain| {
                match chain.iter().any(|it| asynchronous.has_mbarrier(it.0)) {
                    true => Err(NoYield::BlockState),
                    false => Ok(chain),
                }
            });
            chain.map_or_else(|why| missed.push(why), |chain| stops.extend(chain));
        }
        let mut paths = Vec::from_iter(stops.keys().flat_map(|&node| {
            let path = path(kernel, node);
            (1..=path.len()).map(move |length| path[..length].to_vec())
        }));
        paths.sort_unstable();
        paths.dedup();
        let point = |path: &Vec<usize>| {
            let (&node, outer) = path.split_last().expect("a path ends at its point");
            let of_loop = kernel.loops.headed_by(node);
            Point {
                node,
                offset: offset(kernel, node).expect("its chain was checked"),
                of_loop,
                parent: paths.iter().position(|it| it == outer),
                is_uniform: of_loop.is_some_and(|it| groups.inside(it) != Group::Thread),
                stop: stops.get(&node).copied(),
            }
        };
        (Self(paths.iter().map(point).collect()), missed)
    }

    pub fn at(&self, node: usize) -> usize {
        self.0.iter().position(|it| it.node == node).expect("a stop's join is a point")
    }

    /// The points of the loops around one, from the innermost out.
    pub fn around(&self, point: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.0[point].parent, |&it| self.0[it].parent)
    }

    pub fn directly_in(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&it| self.0[it].parent == parent)
    }

    /// A point, and all inside its loop.
    pub fn nest(&self, point: usize) -> Range<usize> {
        let is_inside = |it: &usize| self.around(*it).any(|it| it == point);
        point..point + 1 + (point + 1..self.0.len()).take_while(is_inside).count()
    }
}

/// A loop's stop, and those of the joins that it leads to, by their nodes.
fn chain(
    kernel: &Kernel<'_>,
    groups: &Groups<'_>,
    registers: &Registers<'_>,
    id: LoopId,
    group: Group,
) -> Result<Vec<(usize, Stop)>, NoYield> {
    let (mut chain, mut pending) = (Vec::new(), Some((kernel.loops.all[id].head, group)));
    while let Some((node, group)) = pending {
        let can_enter = |it| offset(kernel, it).is_some() && registers.can_save(it);
        if !path(kernel, node).into_iter().all(can_enter) {
            return Err(NoYield::HiddenState);
        }
        let next = groups.next_join(node, group)?;
        chain.push((node, Stop { group, next }));
        pending = next.map(|it| (it, groups.of_join(it)));
    }
    Ok(chain)
}

/// The heads of the loops around `node`, from the outermost in, and then itself.
fn path(Kernel { loops, .. }: &Kernel<'_>, node: usize) -> Vec<usize> {
    let heads = loops.around(node).map(|it| loops.all[it].head).filter(|&it| it != node);
    let mut path = Vec::from_iter([node].into_iter().chain(heads));
    path.reverse();
    path
}

/// Where code can go at the start of `node`, after its labels and in the body's own scope. A loop
/// has no such place unless its back edges can be sent past that code.
pub(super) fn offset(Kernel { body, graph, loops, .. }: &Kernel<'_>, node: usize) -> Option<u32> {
    let first = graph.nodes[node].instructions.start;
    let start = body.instructions[first].span.start;
    let offset = body.scope_around(start).map_or(start, |it| it.start);
    let labels = body.labels.iter().filter(|it| it.position == first && it.is_used);
    let previous = first.checked_sub(1).map(|it| body.instructions[it].span);
    let has_table = |latch: usize| {
        body.instructions[graph.nodes[latch].instructions.end - 1].opcode.class
            == Class::BranchTable
    };
    let is_open = labels.map(|it| it.span).chain(previous).all(|it| it.end <= offset)
        && loops.headed_by(node).is_none_or(|it| !loops.all[it].latches(graph).any(has_table));
    is_open.then_some(offset)
}
