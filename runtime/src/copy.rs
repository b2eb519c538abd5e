//! Large copies and fills of device memory. The driver makes them with kernels of its own, which
//! pass no launch hook but keep to the fence of their stream.

use crate::cuda::{Status, Stream, is_device_memory, is_pageable};
use crate::partition::Partition;
use crate::sharing::{Job, Kind, Passage, Reach, Traffic, await_stream};

/// A smaller one is over in a few microseconds.
const LEAST_BYTES: usize = 4 << 20;
/// The driver takes this much from pageable memory without waiting for the stream.
const STAGED_BYTES: usize = 1 << 20;

/// Before a copy that is asynchronous by its name, which with pageable memory it may not be.
pub fn await_async(to: u64, from: u64, bytes: usize, stream: Stream) {
    await_stream(stream, || is_pageable(to) || bytes > STAGED_BYTES && is_pageable(from));
}

/// `call` moves `bytes` at each of `addresses`, in the stream given. Gives nothing if it is for
/// the program's own call to do that.
pub fn hold(
    addresses: &[u64],
    bytes: usize,
    stream: Stream,
    call: impl FnOnce(Stream) -> Status,
) -> Option<Status> {
    if bytes < LEAST_BYTES
        || stream.is_capturing()
        || !addresses.iter().all(|&it| is_device_memory(it))
    {
        return None;
    }
    let partition = Partition::of_stream(stream)?;
    let traffic = (bytes as u64).saturating_mul(addresses.len() as u64);
    let profile = &partition.copies[traffic.ilog2() as usize];
    let scale = (1_u64 << traffic.ilog2()) as f32 / traffic as f32;
    let traffic = Traffic::Bytes(traffic);
    let job = Job { reach: Reach::HomeOrWide, traffic, is_timed: false, kind: Kind::Other };
    let held = partition.primary.context.enter(|| {
        Passage::begin(&partition, stream, (profile, scale))?.run(job, |_, _, it| call(it).result())
    });
    held.ok().map(|_| Status::SUCCESS)
}
