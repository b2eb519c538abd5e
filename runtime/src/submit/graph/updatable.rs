//! Kernel nodes that the device can update. Such a node cannot change context, and only a kernel of
//! the same green context can update it. So it is made in a fence, where all later work stays.

use std::sync::Arc;

use smcc_abi::ledger::Reason;

use super::node::{Original, plan};
use crate::cuda::{KernelNodeV1, LaunchDetails, Node, Stream};
use crate::error::Result;
use crate::policy::Place;
use crate::resources::{Kernel, Placement};
use crate::submit::{Partition, StreamCall, partitions};

/// `launch` is the program's call, which makes such a node in the stream given. `origin` is being
/// captured.
pub fn capture_updatable(
    partition: &Partition,
    kernel: &Arc<Kernel>,
    details: LaunchDetails<'_>,
    origin: Stream,
    launch: StreamCall<'_>,
) -> Result<()> {
    let fence = &anchor(partition, kernel, details)?.fence;
    if origin.context()? == fence.context {
        return launch(origin);
    }
    partition.hop(origin, fence, launch)
}

/// For just before the program makes `node` one.
pub fn make_updatable(node: Node) -> Result<()> {
    let original = Original::read(node)?;
    let Some(partition) = partitions::of_context(original.context()) else { return Ok(()) };
    partition.enter(|| {
        let kernel = partition.kernel(original.parameters.handle())?;
        let launch = KernelNodeV1 { function: kernel.function, ..original.parameters.launch };
        original.assign(None, anchor(&partition, &kernel, original.details())?, launch, None)
    })
}

/// The driver may upload a graph again for another kind of stream, which undoes the device's
/// updates. So once there can be any, a graph is uploaded in the stream in which it will be
/// launched.
pub fn upload(stream: Stream, call: StreamCall<'_>) -> Result<()> {
    match partitions::of_stream(stream).filter(|it| it.anchor.get().is_some()) {
        Some(partition) => partition.outside_fence(stream, call),
        None => call(stream),
    }
}

fn anchor<'p>(
    partition: &'p Partition,
    kernel: &Arc<Kernel>,
    details: LaunchDetails<'_>,
) -> Result<&'p Placement> {
    let allocations = &partition.resources.allocations;
    let place =
        plan(partition, kernel, details, &allocations.initial, Some(Reason::LaunchCall))?.place;
    let placement =
        if place == Place::WholeGpu { &allocations.whole_gpu } else { &allocations.initial };
    Ok(partition.anchor.get_or_init(|| placement.clone()))
}
