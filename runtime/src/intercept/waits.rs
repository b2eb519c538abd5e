//! The calls that make a stream wait for something that may in turn wait for the program. None may
//! come between smcc's finding a context idle and its making use of that.

use super::stream::outside_fence;
use super::{Opaque, hooks};
use crate::cuda::{Event, Stream};
use crate::error::Logged;
use crate::resources::backlog::submit;
use crate::resources::capture;
use crate::submit::partitions;

hooks! {
    cuLaunchHostFunc | cuLaunchHostFunc_ptsz: fn(
        stream: Stream, function: Opaque, data: Opaque
    ) => |real, _| submit(|| real(stream, function, data));
    cuLaunchHostFunc_v2 | cuLaunchHostFunc_v2_ptsz
    | cuStreamAddCallback | cuStreamAddCallback_ptsz: fn(
        stream: Stream, function: Opaque, data: Opaque, flags: u32
    ) => |real, _| submit(|| real(stream, function, data, flags));
    cuStreamWaitEvent | cuStreamWaitEvent_ptsz: fn(
        stream: Stream, event: Event, flags: u32
    ) => |real, per_thread| {
        submit(|| real(stream, event, flags)).and_so(|| note_wait(stream.in_call(per_thread), event))
    };
    cuStreamWaitValue32 | cuStreamWaitValue32_ptsz
    | cuStreamWaitValue32_v2 | cuStreamWaitValue32_v2_ptsz: fn(
        stream: Stream, address: u64, value: u32, flags: u32
    ) => |real, _| submit(|| real(stream, address, value, flags));
    cuStreamWaitValue64 | cuStreamWaitValue64_ptsz
    | cuStreamWaitValue64_v2 | cuStreamWaitValue64_v2_ptsz: fn(
        stream: Stream, address: u64, value: u64, flags: u32
    ) => |real, _| submit(|| real(stream, address, value, flags));
    cuStreamBatchMemOp | cuStreamBatchMemOp_ptsz
    | cuStreamBatchMemOp_v2 | cuStreamBatchMemOp_v2_ptsz: fn(
        stream: Stream, count: u32, operations: Opaque, flags: u32
    ) => |real, _| submit(|| real(stream, count, operations, flags));
    cuWaitExternalSemaphoresAsync | cuWaitExternalSemaphoresAsync_ptsz: fn(
        semaphores: Opaque, parameters: Opaque, count: u32, stream: Stream
    ) => |real, _| outside_fence(stream, |it| submit(|| real(semaphores, parameters, count, it)));
}

/// One of a process's partitions may be waiting for another's work.
fn note_wait(stream: Stream, event: Event) {
    if let Some(partition) = (!capture::is_any()).then(|| partitions::bound_to(stream)).flatten()
        && event.is_pending()
    {
        partition.enter(|| partition.scheduler.reserver.note_wait(stream)).logged();
    }
}
