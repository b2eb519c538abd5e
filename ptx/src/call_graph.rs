//! Which device functions a body can reach.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::Body;
use crate::graph;
use crate::instruction::{Meaning, Term};
use crate::module::{Function, Item, Module};

/// An index into [`CallGraph::functions`].
pub type FunctionId = usize;

/// The direct calls among a module's device functions. Kernels are roots and are never called, so
/// their bodies are not kept here.
#[derive(Debug)]
pub struct CallGraph<'m> {
    pub functions: Vec<(&'m Function<'m>, Body<'m>)>,
    ids: FxHashMap<&'m str, FunctionId>,
    callees: Vec<Vec<FunctionId>>,
    callers: Vec<Vec<FunctionId>>,
}

impl<'m> CallGraph<'m> {
    /// `functions` are the device functions that `module` defines.
    pub fn new(module: &'m Module<'m>, functions: Vec<(&'m Function<'m>, Body<'m>)>) -> Self {
        let mut ids: FxHashMap<_, _> = functions.iter().map(|(it, _)| it.name).zip(0..).collect();
        for (_, item) in &module.items {
            if let Item::Alias { name, target } = item
                && let Some(&id) = ids.get(target)
            {
                ids.insert(name, id);
            }
        }
        let callers = vec![Vec::new(); functions.len()];
        let mut graph = Self { functions, ids, callees: Vec::new(), callers };
        graph.callees =
            graph.functions.iter().map(|(_, it)| graph.called_by(it).collect()).collect();
        for (caller, callees) in graph.callees.iter().enumerate() {
            callees.iter().for_each(|&callee| graph.callers[callee].push(caller));
        }
        graph
    }

    /// The function that a call's target names, unless the call is indirect or leaves the module.
    pub fn resolve(&self, body: &Body<'_>, callee: Term) -> Option<FunctionId> {
        self.ids.get(body.text(callee.span)).copied().filter(|_| callee.meaning == Meaning::Symbol)
    }

    /// The functions that `roots` lead to, in ascending order. The search goes only through those
    /// that are `wanted`.
    pub fn reachable(
        &self,
        roots: impl Iterator<Item = FunctionId>,
        wanted: impl Fn(FunctionId) -> bool,
    ) -> Vec<FunctionId> {
        let (mut seen, mut pending) = (FxHashSet::default(), Vec::from_iter(roots));
        while let Some(id) = pending.pop() {
            if wanted(id) && seen.insert(id) {
                pending.extend(&self.callees[id]);
            }
        }
        let mut reachable = Vec::from_iter(seen);
        reachable.sort_unstable();
        reachable
    }

    /// Every function that any of `bodies` reaches, each after those that it calls unless it is
    /// recursive.
    pub fn bottom_up<'b>(&self, bodies: impl Iterator<Item = &'b Body<'b>>) -> Vec<FunctionId> {
        let roots = bodies.flat_map(|it| self.called_by(it));
        graph::postorder(self.functions.len(), roots, |it| &self.callees[it])
    }

    /// For each function, whether it can call itself, directly or through others.
    pub fn recursive(&self) -> Vec<bool> {
        let count = self.functions.len();
        let order = graph::postorder(count, 0..count, |it| &self.callees[it]);
        graph::cyclic(count, &order, |it| &self.callers[it])
    }

    /// For each function, whether it is recursive or can reach one that is.
    pub fn reach_recursion(&self) -> Vec<bool> {
        let mut reaches = self.recursive();
        self.propagate(&mut reaches, |caller, &callee| callee && !std::mem::replace(caller, true));
        reaches
    }

    /// Turns a fact about each function into one about all that it can reach. `absorb` merges a
    /// callee's fact into its caller's, and says whether that changed anything.
    pub fn propagate<T: Clone>(&self, facts: &mut [T], absorb: impl Fn(&mut T, &T) -> bool) {
        let mut pending = Vec::from_iter(0..facts.len());
        while let Some(callee) = pending.pop() {
            let fact = facts[callee].clone();
            pending
                .extend(self.callers[callee].iter().filter(|&&it| absorb(&mut facts[it], &fact)));
        }
    }

    pub fn called_by(&self, body: &Body<'_>) -> impl Iterator<Item = FunctionId> {
        body.instructions.iter().filter_map(|it| self.resolve(body, body.call(it)?.callee))
    }
}
