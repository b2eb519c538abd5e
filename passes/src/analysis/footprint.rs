//! How much shared memory a kernel has, and whether a copy of it can have a little more.

use std::collections::BTreeMap;

use smcc_ptx::{Body, Meaning, Space, Variable};

use super::facts::{Facts, Survey};

const STATIC_LIMIT: u64 = 48 * 1024;

/// The shared memory that a kernel has, with all that it calls.
pub(crate) struct Footprint<'m> {
    /// In whatever order ptxas lays them out, a variable needs less padding than its alignment.
    padded_bytes: u64,
    /// The names of its dynamic shared memory. ptxas aligns each in turn, so if a module's differ in
    /// their alignments, they may differ in their addresses.
    pub dynamic: Vec<&'m str>,
    /// The module's variables that it names, in the order of their names.
    pub named: Vec<&'m Variable<'m>>,
    /// Whether a function that it calls declares some for itself.
    pub is_in_callees: bool,
}

impl<'m> Footprint<'m> {
    pub fn new(survey: &'m Survey<'m>, kernel: &Body<'_>) -> Self {
        let has_any = |id| survey.of_function(id).contains(Facts::SHARED_MEMORY);
        let callees = survey.calls.reachable(survey.calls.called_by(kernel), has_any);
        let callees = callees.iter().map(|&id| &survey.calls.functions[id].1);
        let is_in_callees =
            callees.clone().flat_map(|it| &it.variables).any(|it| it.space == Space::Shared);
        let (mut sizes, mut named) = (Vec::new(), BTreeMap::new());
        for body in callees.chain([kernel]) {
            let own = body.variables.iter().filter(|it| it.space == Space::Shared);
            sizes.extend(own.map(|it| (it.bytes, it.align)));
            let terms = body.instructions.iter().flat_map(|it| body.terms(body.operands(it)));
            for term in terms.filter(|it| it.meaning == Meaning::Symbol) {
                if let Some(variable) = survey.shared_variables.get(body.text(term.span)) {
                    named.insert(variable.name, *variable);
                }
            }
        }
        let dynamic = named.values().filter(|it| it.bytes == 0).map(|it| it.name).collect();
        sizes.extend(named.values().map(|it| (it.bytes, it.align)));
        let padded = sizes.iter().map(|&(bytes, align)| bytes.saturating_add(align));
        let padded_bytes = padded.fold(0, u64::saturating_add);
        Self { padded_bytes, dynamic, named: named.into_values().collect(), is_in_callees }
    }

    /// The size and alignment for a new static variable, if there is room for one.
    pub fn room(&self, facts: Facts) -> Option<u64> {
        // The swizzles of bulk tensor copies and wgmma repeat every 1024 bytes.
        let may_swizzle = facts.contains(Facts::BLOCK_STATE) || !self.dynamic.is_empty();
        let bytes = if may_swizzle { 1024 } else { 128 };
        (self.padded_bytes <= STATIC_LIMIT - bytes).then_some(bytes)
    }
}
