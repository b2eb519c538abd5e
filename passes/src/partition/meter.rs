//! Tells a worker's leader how many bytes it has moved through global memory.
//!
//! A cap on bandwidth needs that figure, and counting must not slow the kernel. So only a kernel
//! that accesses memory in a loop pays for a register, with one addition for each node:
//!
//! ```text
//! more:                     more:
//!     ld.f32 v, [a];            add moved, moved, 8;
//!     st.f32 [b], v;            ld.f32 v, [a];
//!     @p bra more;              st.f32 [b], v;
//!                               @p bra more;
//! ```

use smcc_ptx::{Body, Edits, FlowGraph};

use super::accesses::Access;

pub(super) enum Meter {
    /// Each block is taken to move these bytes in each thread: those of its heaviest path.
    Fixed(u32),
    /// A register counts: pairs of a node's first access and the bytes of all its accesses. Nodes
    /// outside loops count this way too, since the remainder of an unrolled loop lies among them,
    /// and the heaviest path would run all of it.
    Counted(Vec<(usize, u32)>),
}

impl Meter {
    pub fn new(graph: &FlowGraph, accesses: &[Access]) -> Self {
        if accesses.iter().any(|it| graph.cyclic_nodes()[graph.node_of(it.at)]) {
            return Self::counted(graph, accesses);
        }
        // For each node, the heaviest path to its end. Going round a loop adds nothing.
        let mut heaviest = vec![0; graph.nodes.len()];
        for node in graph.forward_order() {
            let earlier = graph.nodes[node].predecessors.iter().map(|&it| heaviest[it]).max();
            heaviest[node] =
                bytes(within(graph, node, accesses)).saturating_add(earlier.unwrap_or(0));
        }
        Self::Fixed(heaviest[graph.exit()])
    }

    pub fn counted(graph: &FlowGraph, accesses: &[Access]) -> Self {
        let nodes = (0..graph.nodes.len()).map(|node| within(graph, node, accesses));
        Self::Counted(nodes.filter_map(|it| Some((it.first()?.at, bytes(it)))).collect())
    }

    /// The registers that it keeps through a block.
    pub fn words(&self) -> u64 {
        matches!(self, Self::Counted(_)).into()
    }

    /// Appends code that declares and clears the counter, if there is one.
    pub fn prepare(&self, text: &mut String) {
        *text += &match self {
            Self::Fixed(bytes) => format!("\t// A thread moves {bytes} bytes in each block.\n"),
            Self::Counted(_) => format!("\t.reg .b32 \t%smcc_moved;\n{CLEAR}"),
        };
    }

    /// The statement that counts just before the instruction `at`, if there is one.
    pub fn count(&self, at: usize) -> Option<String> {
        let Self::Counted(counts) = self else { return None };
        Some(addition(counts[counts.binary_search_by_key(&at, |it| it.0).ok()?].1))
    }

    /// Makes the body count.
    pub fn edit_body(&self, body: &Body<'_>, edits: &mut Edits<'_>) {
        let Self::Counted(counts) = self else { return };
        for &(at, bytes) in counts {
            edits.insert(body.instructions[at].span.start, addition(bytes) + "\n\t");
        }
    }

    /// Appends code that turns `%smcc_a` from the number of blocks run since the last reading into
    /// the bytes that this thread moved in them.
    pub fn read(&self, text: &mut String) {
        *text += &match self {
            Self::Fixed(bytes) => format!("\tmul.lo.u32 \t%smcc_a, %smcc_a, {bytes};\n"),
            Self::Counted(_) => format!("\tmov.u32 \t%smcc_a, %smcc_moved;\n{CLEAR}"),
        };
    }
}

fn addition(bytes: u32) -> String {
    format!("add.u32 \t%smcc_moved, %smcc_moved, {bytes};")
}

fn within<'a>(graph: &FlowGraph, node: usize, accesses: &'a [Access]) -> &'a [Access] {
    let before = |at: usize| accesses.partition_point(|it| it.at < at);
    let instructions = &graph.nodes[node].instructions;
    &accesses[before(instructions.start)..before(instructions.end)]
}

fn bytes(accesses: &[Access]) -> u32 {
    accesses.iter().map(|it| it.bytes).fold(0, u32::saturating_add)
}

const CLEAR: &str = "\tmov.u32 \t%smcc_moved, 0;\n";

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(meter: Meter) -> String {
        let mut text = String::new();
        meter.read(&mut text);
        Vec::from_iter(text.split_whitespace()).join(" ")
    }

    #[test]
    fn reading_scales_a_constant_or_empties_the_counter() {
        assert_eq!(reading(Meter::Fixed(12)), "mul.lo.u32 %smcc_a, %smcc_a, 12;");
        assert_eq!(
            reading(Meter::Counted(vec![(0, 8)])),
            "mov.u32 %smcc_a, %smcc_moved; mov.u32 %smcc_moved, 0;"
        );
    }
}
