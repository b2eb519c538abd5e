//! The lives of the program's streams, and what it is told of those that are inside a fence.

use std::sync::Arc;

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;

use super::{Opaque, hooks};
use crate::cuda::{Status, Stream};
use crate::error::Logged;
use crate::resources::capture;
use crate::submit::{Partition, partitions};

hooks! {
    cuStreamCreate: fn(made: Option<&mut Stream>, flags: u32) => |real, _| {
        create(made, flags, 0, |made| real(made, flags))
    };
    cuStreamCreateWithPriority: fn(
        made: Option<&mut Stream>, flags: u32, priority: i32
    ) => |real, _| create(made, flags, priority, |made| real(made, flags, priority));
    cuStreamDestroy | cuStreamDestroy_v2: fn(stream: Stream) => |real, _| {
        if !stream.is_legacy() && !stream.is_per_thread() {
            partitions::bind(stream, None).logged();
            partitions::of_stream(stream).inspect(|it| it.forget_stream(stream));
        }
        capture::destroy(stream, || real(stream))
    };

    cuStreamGetCtx | cuStreamGetCtx_ptsz | cuStreamGetGreenCtx: fn(
        stream: Stream, context: Opaque
    ) => |real, _| as_if_plain(stream, |stream| real(stream, context));
    cuStreamGetCtx_v2 | cuStreamGetCtx_v2_ptsz: fn(
        stream: Stream, context: Opaque, green: Opaque
    ) => |real, _| as_if_plain(stream, |stream| real(stream, context, green));

    // The driver refuses to copy attributes to or from a green context's stream, and refuses it
    // external semaphores. Graphics resources are external too.
    cuStreamCopyAttributes | cuStreamCopyAttributes_ptsz: fn(
        to: Stream, from: Stream
    ) => |real, per_thread| {
        let (to, from) = (to.in_call(per_thread), from.in_call(per_thread));
        let context = |it: Stream| it.context().map(partitions::as_the_program_sees);
        match owner(to).or_else(|| owner(from)).is_some() && context(to) == context(from) {
            true => to.copy_attributes(from).into(),
            false => real(to, from),
        }
    };
    cuSignalExternalSemaphoresAsync | cuSignalExternalSemaphoresAsync_ptsz: fn(
        semaphores: Opaque, parameters: Opaque, count: u32, stream: Stream
    ) => |real, _| outside_fence(stream, |stream| real(semaphores, parameters, count, stream));
    cuGraphicsMapResources | cuGraphicsMapResources_ptsz
    | cuGraphicsUnmapResources | cuGraphicsUnmapResources_ptsz: fn(
        count: u32, resources: Opaque, stream: Stream
    ) => |real, _| outside_fence(stream, |stream| real(count, resources, stream));
}

/// Asks a question about the context of `stream`. For a direct stream, that is put to the default
/// stream of the context in which the program made it.
pub fn as_if_plain(stream: Stream, ask: impl FnOnce(Stream) -> Status) -> Status {
    match owner(stream) {
        Some(partition) => partition.enter(|| ask(Stream::default()).result()).into(),
        None => ask(stream),
    }
}

/// Makes `call` in a stream that is no green context's, in its place among the work of `stream`.
pub fn outside_fence(stream: Stream, call: impl Fn(Stream) -> Status) -> Status {
    match owner(stream) {
        Some(partition) => partition.outside_fence(stream, &|it| call(it).result()).into(),
        None => call(stream),
    }
}

fn create(
    made: Option<&mut Stream>,
    flags: u32,
    priority: i32,
    call: impl FnOnce(Option<&mut Stream>) -> Status,
) -> Status {
    let Some(partition) = partitions::current() else { return call(made) };
    let allocations = &partition.resources.allocations;
    let is_direct = flags == CU_STREAM_NON_BLOCKING as u32
        && made.is_some()
        && !allocations.initial.fence.is_whole_gpu();
    match (is_direct.then(|| partition.create_stream(priority).logged()).flatten(), made) {
        (Some(stream), Some(made)) => {
            *made = stream;
            Status::SUCCESS
        }
        (_, made) => call(made).and_so(|| allocations.whole_gpu.fence.count_stream(true)),
    }
}

/// The partition of which `stream` is a direct stream.
fn owner(stream: Stream) -> Option<Arc<Partition>> {
    partitions::find(|it| it.resources.direct.contains(stream))
}
