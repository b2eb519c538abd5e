//! All that has been decided about a twin before it is written.

use smcc_abi::companion::Twin;
use smcc_ptx::FlowGraph;

use super::interleave::Interleaving;
use super::mailbox::Mailbox;
use super::meter::Meter;
use super::streaming::Hints;
use crate::Outcome;
use crate::analysis::facts::Facts;
use crate::contraction::Pins;

pub(super) struct Plan<'m> {
    pub twin: Twin,
    pub outcome: Outcome,
    /// Of the kernel and all that it calls.
    pub facts: Facts,
    pub graph: FlowGraph,
    /// Whether part of one block may run before another block has ended.
    pub may_overlap: bool,
    /// Whether one block may take far longer than the one before it.
    pub is_uneven: bool,
    pub interleaving: Option<Interleaving<'m>>,
    pub mailbox: Mailbox<'m>,
    pub hints: Hints,
    pub meter: Meter,
    pub pins: Pins,
}
