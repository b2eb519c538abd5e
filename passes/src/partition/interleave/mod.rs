//! Runs several blocks at once in each thread, instruction by instruction.
//!
//! A thread of a small streaming kernel loads a word or two and waits, so an SM has too few bytes
//! in flight to fill its path to memory. Blocks run in no promised order, so any interleaving of
//! two blocks is one that the hardware could have chosen: no alias analysis is needed to move one
//! block's loads above another's stores.
//!
//! ```text
//! more:                     more:
//!     ld x, [a];                @in0 ld x0, [a0];
//!     add sum, sum, x;          @in1 ld x1, [a1];
//!     ...                       @in0 add sum0, sum0, x0;
//!     @p bra more;              @in1 add sum1, sum1, x1;
//!     st.shared [s], sum;       ...
//!     bar.sync 0;               in0 &= p0;  in1 &= p1;
//!                               if any lane has in0 or in1: goto more
//!                               st.shared [s0], sum0;
//!                               st.shared [s1], sum1;
//!                               bar.sync 0;
//! ```
//!
//! Branches become predicates, since the blocks may disagree on them. The branches that remain are
//! taken by whole warps. Each block has its own shared memory, and they all share each barrier.

mod common;
mod emit;
mod hazards;
mod order;
mod strides;
mod vector;
mod width;

use smcc_ptx::{Body, FlowGraph, Function, Rows, Uses};

pub(super) use self::emit::step;
use self::order::Order;
use self::vector::Vectors;
use super::device;
use super::predicated::{SharedVariables, VECTOR};
use crate::analysis::constants::Constants;
use crate::analysis::facts::Facts;
use crate::analysis::footprint::Footprint;

pub(super) struct Interleaving<'m> {
    /// How many blocks a thread runs at once.
    pub width: u32,
    /// What it assumes, so that the lanes of a warp come to each collective together.
    pub rows: Rows,
    order: Order,
    shared: SharedVariables<'m>,
    uses: Uses,
    is_common: Vec<bool>,
    vectors: Option<Vectors<'m>>,
}

impl<'m> Interleaving<'m> {
    /// For a kernel whose threads can wait for the next block, given those `rows`.
    pub fn find(
        (kernel, body): (&Function<'_>, &'m Body<'m>),
        graph: &FlowGraph,
        facts: Facts,
        footprint: &Footprint<'m>,
        rows: Rows,
    ) -> Option<Self> {
        if body.instructions.len() > width::MAX_INSTRUCTIONS {
            return None;
        }
        let (order, shared) = (Order::new(graph)?, SharedVariables::find(body, footprint)?);
        let width = width::choose(body, graph, &order, shared.bytes())?;
        hazards::allow(body, graph, facts).then_some(())?;
        let rows = [rows, Rows::WholeWarps]
            .into_iter()
            .find(|&rows| hazards::meet_in_step((kernel, body), graph, &order.loops, rows))?;
        let uses = Uses::new(body);
        let is_common = common::registers(body, graph, &uses, &order, &shared);
        // ptxas would not know a constant that is set under a predicate.
        let constants = Constants::find(body, graph, &uses);
        constants
            .iter()
            .flat_map(|it| &it.operands)
            .all(|it| is_common[it.index()])
            .then_some(())?;
        let may_merge =
            width == VECTOR && shared.bytes() == 0 && !facts.contains(Facts::SHARED_MEMORY);
        let vectors = may_merge.then(|| Vectors::find(body, graph, &uses, &order)).flatten();
        Some(Self { width, rows, order, shared, uses, is_common, vectors })
    }

    /// Appends what a worker does before its first step.
    pub fn prepare(&self, text: &mut String) {
        if self.vectors.is_some() {
            *text += &device::PREPARE_VECTORS;
        }
    }
}
