//! One executable made of a graph: where its kernels were pinned, and what they use there.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::pin::{Original, Pinned};
use crate::cuda::{
    Attribute, Context, Executable, Function, Graph, Node, NodeKind, Result, Status,
};
use crate::fence::Site;
use crate::ledger::Counter;
use crate::partition::Partition;
use crate::pool::Pooled;
use crate::probing::Selection;

/// The bodies of conditional nodes, which the driver tells only when it makes them. Its lock also
/// keeps two threads from pinning one graph at once.
static BODIES: LazyLock<Mutex<FxHashMap<Node, Conditional>>> = LazyLock::new(Mutex::default);

struct Conditional {
    bodies: Vec<Graph>,
    /// The one that it was really made in.
    context: Context,
}

/// Where the nodes of one context go.
pub type Berth = (Arc<Partition>, Site);

#[derive(Default)]
pub struct Instance {
    /// Its kernels, in the order in which [`kernels_of`] finds them.
    pub entries: Vec<Entry>,
    /// False if the driver would instantiate the graph only as the program made it.
    pub is_pinned: bool,
    /// The host does not see launches from the device, so could not tell when a queue is free.
    pub launches_from_device: bool,
    /// A node cannot change context, so these are settled when they are first needed: as the told
    /// site of the program's partition, or for a moved executable as its home.
    pub berths: Vec<Berth>,
    pub is_moved: bool,
    /// An executable's launches never overlap, so its queues can serve it again after an update.
    /// They are kept by the node through which the update came, or by null for the whole graph.
    pub(super) queues: FxHashMap<(Node, usize), Option<Pooled<u64>>>,
}

pub struct Entry {
    pub node: Node,
    /// The node of the outermost graph that is or holds `node`.
    pub top: Node,
    pub function: Function,
    pub attributes: Vec<Attribute>,
    pub counter: Counter,
    pub probing: Option<Counter>,
    pub is_enabled: bool,
}

impl Instance {
    /// Makes `call` while the kernels of `graph` are pinned. `via` is the node that it updates.
    pub fn with_pinned(
        &mut self,
        graph: Graph,
        via: Node,
        probes: Option<&Selection>,
        call: impl FnOnce() -> Status,
    ) -> Result<Vec<Entry>> {
        let bodies = BODIES.lock();
        let mut kernels = Vec::new();
        kernels_of(graph, None, None, &bodies, &mut kernels)?;
        let pin = |(index, (_, original)): (usize, &(Node, Original))| {
            let mut pin = |it: &Original| self.pin(it, None, (via, index));
            let choice = probes.and_then(|it| it.of(original.parameters.handle()));
            let probed = choice.map(|it| it.attempt(|copy| original.pin_probed(copy, &mut pin)));
            let probing = probed.as_ref().and_then(|it| it.as_ref().err().copied());
            probed.and_then(|it| it.ok()).unwrap_or_else(|| {
                let mut pinned = pin(original).unwrap_or_else(|_| original.unpinned());
                pinned.probing = probing;
                pinned
            })
        };
        let pinned: Vec<_> = kernels.iter().enumerate().map(pin).collect();
        let status = call();
        let entries = kernels.into_iter().zip(pinned).map(|((top, original), pinned)| {
            _ = original.restore(&pinned);
            let Original { node, parameters, attributes } = original;
            let (function, Pinned { counter, probing, .. }) = (parameters.handle(), pinned);
            Entry { node, top, function, attributes, counter, probing, is_enabled: true }
        });
        let entries = entries.collect();
        status.result().map(|()| entries)
    }

    /// Changes a node, in its graph or else in an executable. After an error it is as it was.
    pub fn pin(
        &mut self,
        original: &Original,
        within: Option<Executable>,
        key: (Node, usize),
    ) -> Result<Pinned> {
        let Some(berth) =
            self.is_pinned.then(|| self.berth(Partition::unfenced(original.context()))).flatten()
        else {
            within.map_or(Ok(()), |_| original.parameters.assign(original.node, within, None))?;
            return Ok(original.unpinned());
        };
        original.pin(within, &berth, || match self.launches_from_device {
            true => Err(Status::NOT_SUPPORTED),
            false => berth.0.queue_in(self.queues.entry(key).or_default()),
        })
    }

    fn berth(&mut self, context: Context) -> Option<Berth> {
        if let Some(berth) = self.berths.iter().find(|(it, _)| it.primary.context == context) {
            return Some(berth.clone());
        }
        let partition = Partition::of_context(context)?;
        let stance = || partition.stance().inspect(|it| it.furnish(&partition));
        let home = || Some(context.enter(stance).ok()?.home.clone());
        let site = self.is_moved.then(home).flatten().unwrap_or_else(|| partition.told.clone());
        self.berths.push((partition, site));
        self.berths.last().cloned()
    }

    pub fn set_enabled(&mut self, node: Node, is_enabled: bool) {
        self.entries
            .iter_mut()
            .filter(|it| it.node == node)
            .for_each(|it| it.is_enabled = is_enabled);
    }

    /// Counts one launch.
    pub fn count(&self) {
        self.entries.iter().filter(|it| it.is_enabled).for_each(|it| it.counter.add(1));
    }

    /// Counts one launch of an instance that was pinned with probes.
    pub fn count_probing(&self) {
        let enabled = self.entries.iter().filter(|it| it.is_enabled);
        enabled.flat_map(|it| it.probing).for_each(|it| it.add(1));
    }

    /// The kernels that it launches.
    pub fn functions(&self) -> impl Iterator<Item = Function> {
        self.entries.iter().filter(|it| it.is_enabled).map(|it| it.function)
    }

    pub fn uses(&self, partition: &Arc<Partition>) -> bool {
        self.berths.iter().any(|(it, _)| Arc::ptr_eq(it, partition))
    }
}

/// Notes a conditional node that the program has asked for in `context`.
pub fn note_bodies(node: Node, bodies: &[Graph], context: Context) {
    let context = Partition::fenced(context);
    BODIES.lock().insert(node, Conditional { bodies: bodies.to_vec(), context });
}

/// Appends each kernel node of `graph` and of the graphs inside it, with its outermost node. Inside
/// a conditional node, also moves copies and fills to its context, `required`.
fn kernels_of(
    graph: Graph,
    top: Option<Node>,
    required: Option<Context>,
    conditionals: &FxHashMap<Node, Conditional>,
    kernels: &mut Vec<(Node, Original)>,
) -> Result<()> {
    for node in graph.nodes()? {
        let top = top.unwrap_or(node);
        let mut descend =
            |graph, required| kernels_of(graph, Some(top), required, conditionals, kernels);
        match (node.kind()?, conditionals.get(&node), required) {
            (NodeKind::Kernel, ..) => kernels.push((top, Original::read(node)?)),
            (NodeKind::ChildGraph, ..) => descend(node.child_graph()?, required)?,
            (NodeKind::Conditional, Some(Conditional { bodies, context }), _) => {
                bodies.iter().try_for_each(|&body| descend(body, Some(*context)))?;
            }
            (NodeKind::Copy, _, Some(context)) => node.move_copy(context)?,
            (NodeKind::Fill, _, Some(context)) => node.move_fill(context)?,
            _ => {}
        }
    }
    Ok(())
}
