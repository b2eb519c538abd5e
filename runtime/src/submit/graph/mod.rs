//! Executable graphs. Their kernels are planned when they are made or updated, for the partition's
//! first fence. A launch that belongs elsewhere goes to a replica that is pinned there.

mod executable;
mod instance;
mod lent_arguments;
mod node;
mod template;
mod updatable;
mod walk;

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::executable::ExecutableState;
pub use self::lent_arguments::lend_arguments;
pub use self::updatable::{capture_updatable, make_updatable, upload};
pub use self::walk::note_bodies;
use super::submission::Submission;
use super::{Partition, partitions};
use crate::cuda::{Executable, Graph, KernelNode, Node, Stream};
use crate::error::Result;
use crate::resources::backlog;

/// The program's own call, which may be repeated.
type Call<'c> = &'c dyn Fn() -> Result<()>;

static EXECUTABLES: LazyLock<Mutex<FxHashMap<Executable, Arc<Mutex<ExecutableState>>>>> =
    LazyLock::new(Mutex::default);

fn state(executable: Executable) -> Option<Arc<Mutex<ExecutableState>>> {
    EXECUTABLES.lock().get(&executable).cloned()
}

/// `call` instantiates `graph`, after which `made` gives the executable.
pub fn instantiate(
    graph: Graph,
    flags: u64,
    call: Call<'_>,
    made: impl FnOnce() -> Executable,
) -> Result<()> {
    let state = Arc::new(Mutex::new(ExecutableState::new(graph, flags, call)?));
    let stale = EXECUTABLES.lock().insert(made(), state);
    drop(stale);
    Ok(())
}

/// `call` updates `executable` from `graph`: the whole of it, or else the one child graph node.
pub fn update(
    executable: Executable,
    child: Option<Node>,
    graph: Graph,
    call: Call<'_>,
) -> Result<()> {
    let Some(state) = state(executable) else { return call() };
    let mut state = state.lock();
    state.own.update(graph, child, None, call)?;
    state.follow(|it| {
        child.map_or_else(|| it.replace(graph), |_| Err("a child graph was updated".into()))
    });
    Ok(())
}

/// `call` is the program's own, for an executable or a node that is not known here.
pub fn set_kernel(
    executable: Executable,
    node: Node,
    parameters: KernelNode,
    call: Call<'_>,
) -> Result<()> {
    let Some(state) = state(executable) else { return call() };
    let mut state = state.lock();
    state.own.set_kernel(executable, node, parameters).map_or_else(call, Ok)?;
    state.follow(|template| template.amend(node, |it| parameters.assign(it, None, None)));
    Ok(())
}

/// `node` has been changed in `executable`. `change` does the same to a node in a graph.
pub fn amend(executable: Executable, node: Node, change: impl FnOnce(Node) -> Result<()>) {
    if let Some(state) = state(executable) {
        state.lock().follow(|template| template.amend(node, change));
    }
}

pub fn set_enabled(executable: Executable, node: Node, is_enabled: bool) {
    if let Some(state) = state(executable) {
        let mut state = state.lock();
        state.own.set_enabled(node, is_enabled);
        state.follow(|it| it.set_enabled(node, is_enabled));
    }
}

/// `call` is the program's own launch of `executable` in `stream`.
pub fn launch(executable: Executable, stream: Stream, call: Call<'_>) -> Result<()> {
    let plainly = || backlog::submit(call);
    let Some(state) = state(executable).filter(|_| !stream.is_capturing()) else {
        return plainly();
    };
    let partition = partitions::of_stream(stream);
    let held = partition.as_ref().map(|it| it.enter(|| submit(it, executable, &state, stream)));
    if held == Some(Ok(())) {
        return Ok(());
    }
    state.lock().launch_plainly((executable, stream), held.and_then(Result::err), plainly)
}

/// After an error, nothing has been launched.
fn submit(
    partition: &Arc<Partition>,
    executable: Executable,
    state: &Mutex<ExecutableState>,
    stream: Stream,
) -> Result<()> {
    let kernels = || {
        let handles = Vec::from_iter(state.lock().own.functions());
        handles.into_iter().filter_map(|it| Some((it, partition.kernel(it).ok()?))).collect()
    };
    let probes = partition.probes.select(kernels);
    let (profile, anchor) = state.lock().profile_and_anchor(partition);
    let submission = Submission::begin(partition, stream, &profile, anchor.as_ref())?;
    state.lock().launch(executable, (partition, &submission), probes.as_ref())?;
    probes.inspect(|it| it.mark(stream));
    Ok(())
}

pub fn destroyed(executable: Executable) {
    let state = EXECUTABLES.lock().remove(&executable);
    drop(state);
}

/// Lets go of a partition that is being closed, and whose work is done.
pub fn release(partition: &Arc<Partition>) {
    let all = EXECUTABLES.lock().clone();
    let ended = all.into_iter().filter(|(_, state)| !state.lock().outlives(partition));
    ended.for_each(|(executable, _)| destroyed(executable));
}
