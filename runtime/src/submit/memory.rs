//! Large copies and fills of device memory. The driver makes them with kernels of its own, which
//! pass no launch hook but keep to the fence of their stream.

use super::partitions;
use super::submission::Submission;
use crate::cuda::{MemoryKind, Stream};
use crate::error::{Logged, Result};
use crate::policy::Work;
use crate::resources::Scaled;

/// A smaller one is over in a few microseconds.
const LEAST_BYTES: usize = 4 << 20;

/// `call` moves `bytes` at each of `addresses`, in the stream given. Returns whether it has been
/// made, or else is left for the program's own call.
pub fn submit(
    addresses: &[u64],
    bytes: usize,
    stream: Stream,
    call: impl FnOnce(Stream) -> Result<()>,
) -> bool {
    let is_large = bytes >= LEAST_BYTES && !stream.is_capturing();
    let Some(partition) = is_large.then(|| partitions::of_stream(stream)).flatten() else {
        return false;
    };
    // The driver orders a copy between two devices or contexts with the work of both.
    let (device, context) = (partition.resources.device, partition.resources.context);
    let own = [Some(context), None].map(|context| MemoryKind::Device { device, context });
    if addresses.iter().any(|&it| !own.contains(&MemoryKind::of(it))) {
        return false;
    }
    let bytes = (bytes as u64).saturating_mul(addresses.len() as u64);
    let profile = partition.copy_profiles[bytes.ilog2() as usize].clone();
    let profile = Scaled { profile, scale: (1_u64 << bytes.ilog2()) as f32 / bytes as f32 };
    let submit = || {
        let submission = Submission::begin(&partition, stream, &profile, None)?;
        let work = Work::Copy { bytes };
        submission.run(work, &submission.plan(work), |_, _, stream| call(stream))
    };
    partition.enter(submit).logged().is_some()
}
