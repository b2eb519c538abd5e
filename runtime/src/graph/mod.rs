//! Executable graphs: their kernels are routed once, when they are made or updated, and counted at
//! each launch.

mod loans;
mod pin;

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub use self::loans::lend_arguments;
use self::pin::{Original, Pinned};
use crate::cuda::{
    Attribute, Context, Event, Executable, Graph, KernelNode, Node, NodeKind, Result, Status,
    Stream,
};
use crate::ledger::Counter;
use crate::partition::Partition;

static RECORDS: LazyLock<Mutex<FxHashMap<Executable, Arc<Mutex<Record>>>>> =
    LazyLock::new(Mutex::default);
/// The bodies of conditional nodes, which the driver tells only when it makes them. Its lock also
/// keeps two threads from pinning one graph at once.
static BODIES: LazyLock<Mutex<FxHashMap<Node, Conditional>>> = LazyLock::new(Mutex::default);

struct Conditional {
    bodies: Vec<Graph>,
    /// The one that it was really made in.
    context: Context,
}

#[derive(Default)]
struct Record {
    /// Its kernels, in the order in which [`kernels_of`] finds them.
    entries: Vec<Entry>,
    /// False if the driver would instantiate the graph only as the program made it.
    is_pinned: bool,
    /// The host does not see launches from the device, so could not tell when a queue is free.
    launches_from_device: bool,
    queues: Queues,
}

struct Entry {
    node: Node,
    /// The node of the outermost graph that is or holds `node`.
    top: Node,
    attributes: Vec<Attribute>,
    counter: Counter,
    is_enabled: bool,
}

/// An executable's launches never overlap, so its queues can serve it again after an update. They
/// are kept by the node through which the update came, or by null for the whole graph.
#[derive(Default)]
struct Queues {
    held: FxHashMap<(Node, usize), u64>,
    /// The partition that gave them, and an event that follows the executable's last launch.
    owner: Option<(Arc<Partition>, Event)>,
}

impl Queues {
    fn get(&mut self, partition: &Arc<Partition>, key: (Node, usize)) -> Result<u64> {
        if self.owner.is_none() {
            self.owner = Some((partition.clone(), Event::new()?));
        }
        if !self.owner.as_ref().is_some_and(|(owner, _)| Arc::ptr_eq(owner, partition)) {
            return Err(Status::NOT_SUPPORTED);
        }
        let queue = self.held.get(&key).copied();
        let queue = queue.map_or_else(|| partition.with_queues(|queues| queues.take()), Ok)?;
        self.held.insert(key, queue);
        Ok(queue)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        if let Some((partition, last_launch)) = self.owner.take() {
            let held = self.held.values().copied().collect();
            _ = partition.with_queues(|queues| {
                queues.retire(last_launch, held);
                Ok(())
            });
        }
    }
}

impl Record {
    /// Makes `call` while the kernels of `graph` are pinned. `via` is the node that it updates.
    fn with_pinned(
        &mut self,
        graph: Graph,
        via: Node,
        call: &dyn Fn() -> Status,
    ) -> Result<Vec<Entry>> {
        let bodies = BODIES.lock();
        let mut kernels = Vec::new();
        kernels_of(graph, None, None, &bodies, &mut kernels)?;
        let pin = |(index, (_, original)): (usize, &(Node, Original))| {
            self.pin(original, None, (via, index)).unwrap_or_else(|_| original.unpinned())
        };
        let pinned: Vec<_> = kernels.iter().enumerate().map(pin).collect();
        let status = call();
        let entries = kernels.into_iter().zip(pinned).map(|((top, original), pinned)| {
            _ = original.restore(&pinned);
            let Original { node, attributes, .. } = original;
            Entry { node, top, attributes, counter: pinned.counter, is_enabled: true }
        });
        let entries = entries.collect();
        status.result().map(|()| entries)
    }

    fn pin(
        &mut self,
        original: &Original,
        within: Option<Executable>,
        key: (Node, usize),
    ) -> Result<Pinned> {
        if !self.is_pinned {
            within.map_or(Ok(()), |_| original.parameters.assign(original.node, within, None))?;
            return Ok(original.unpinned());
        }
        original.pin(within, &mut |partition| match self.launches_from_device {
            true => Err(Status::NOT_SUPPORTED),
            false => self.queues.get(partition, key),
        })
    }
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

fn record(executable: Executable) -> Option<Arc<Mutex<Record>>> {
    RECORDS.lock().get(&executable).cloned()
}

/// Notes a conditional node that the program has asked for in `context`.
pub fn note_bodies(node: Node, bodies: &[Graph], context: Context) {
    let context = Partition::fenced(context);
    BODIES.lock().insert(node, Conditional { bodies: bodies.to_vec(), context });
}

/// `call` instantiates `graph`, after which `made` gives the executable.
pub fn instantiate(
    graph: Graph,
    launches_from_device: bool,
    call: &dyn Fn() -> Status,
    made: impl FnOnce() -> Executable,
) -> Status {
    let attempt = |is_pinned| {
        let mut record = Record { is_pinned, launches_from_device, ..Record::default() };
        record.entries = record.with_pinned(graph, Node::default(), call)?;
        Ok(record)
    };
    let record = attempt(true).or_else(|_: Status| attempt(false));
    record.map(|record| _ = RECORDS.lock().insert(made(), Arc::new(Mutex::new(record)))).into()
}

/// `call` updates `executable` from `graph`: the whole of it, or else the one child graph node.
pub fn update(
    executable: Executable,
    child: Option<Node>,
    graph: Graph,
    call: &dyn Fn() -> Status,
) -> Status {
    let Some(record) = record(executable) else { return call() };
    let mut record = record.lock();
    let updated = record.with_pinned(graph, child.unwrap_or_default(), call).map(|new| {
        let old = record.entries.iter_mut().filter(|it| child.is_none_or(|child| it.top == child));
        old.zip(new)
            .for_each(|(old, new)| (old.counter, old.attributes) = (new.counter, new.attributes));
    });
    updated.into()
}

/// `call` is the program's own, for an executable or a node that is not known here.
pub fn set_kernel(
    executable: Executable,
    node: Node,
    parameters: KernelNode,
    call: &dyn Fn() -> Status,
) -> Status {
    let Some(record) = record(executable) else { return call() };
    let mut record = record.lock();
    let Some(position) = record.entries.iter().position(|it| it.node == node) else {
        return call();
    };
    let original =
        Original { node, parameters, attributes: record.entries[position].attributes.clone() };
    let pinned = record.pin(&original, Some(executable), (node, 0));
    pinned.map(|pinned| record.entries[position].counter = pinned.counter).into()
}

pub fn set_enabled(executable: Executable, node: Node, is_enabled: bool) {
    if let Some(record) = record(executable) {
        record
            .lock()
            .entries
            .iter_mut()
            .filter(|it| it.node == node)
            .for_each(|it| it.is_enabled = is_enabled);
    }
}

/// `call` launches `executable` in `stream`.
pub fn launch(executable: Executable, stream: Stream, call: &dyn Fn() -> Status) -> Status {
    let partition =
        stream.context().ok().filter(|_| !stream.is_capturing()).and_then(Partition::of_context);
    // It needs no hop, but must not come in the middle of another thread's.
    let in_turn = |it: Arc<Partition>| {
        it.lanes.with(stream, stream.priority().ok()?, &it.fence, |_| Ok(call())).ok()
    };
    let status = partition.and_then(in_turn).unwrap_or_else(call);
    if let (Status::SUCCESS, Some(record)) = (status, record(executable)) {
        let record = record.lock();
        record.entries.iter().filter(|it| it.is_enabled).for_each(|it| it.counter.add(1));
        if let Some((_, last_launch)) = record.queues.owner {
            _ = last_launch.record(stream);
        }
    }
    status
}

pub fn destroyed(executable: Executable) {
    let record = RECORDS.lock().remove(&executable);
    drop(record);
}

/// Forgets the executables that hold queues of a partition which is being dissolved.
pub fn release(device: crate::cuda::Device) {
    let holds = |record: &Record| {
        record.queues.owner.as_ref().is_some_and(|(it, _)| it.primary.device == device)
    };
    RECORDS.lock().retain(|_, record| !holds(&record.lock()));
}
