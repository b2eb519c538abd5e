//! What the program is told of the GPU's size: the driver's own answers, unless `--visible-sms
//! partition` asks for the partition's.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::sys::{CUdevResource, CUdevResourceType};

use super::stream::as_if_plain;
use super::{Opaque, caller, hooks};
use crate::cuda::{Context, Device, Function, LaunchConfig, Status, Stream, api};
use crate::resources::Tenant;
use crate::settings::shows_partition;
use crate::submit::Partition;
use crate::submit::partitions::{self, Owner};

hooks! {
    cuDeviceGetAttribute: fn(value: *mut i32, attribute: u32, device: Device) => |real, _| {
        real(value, attribute, device).and_so(|| {
            if attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as u32
                && is_narrowed()
                && let Some(holding) = Tenant::of_program().and_then(|it| it.first_holding(device))
            {
                // SAFETY: the driver has just written it.
                unsafe { *value = (*value).min(holding.sms as i32) };
            }
        })
    };
    // The program's own green contexts are then parts of the fence.
    cuDeviceGetDevResource: fn(
        device: Device, resource: *mut CUdevResource, kind: u32
    ) => |real, _| {
        let partition = || partitions::open(Tenant::of_program()?, Owner::Primary(device)).ok();
        narrow(real(device, resource, kind), resource, kind, partition)
    };
    cuCtxGetDevResource: fn(
        context: Context, resource: *mut CUdevResource, kind: u32
    ) => |real, _| {
        narrow(real(context, resource, kind), resource, kind, || partitions::of_context(context))
    };
    cuStreamGetDevResource | cuStreamGetDevResource_ptsz: fn(
        stream: Stream, resource: *mut CUdevResource, kind: u32
    ) => |real, per_thread| {
        let status = as_if_plain(stream, |stream| real(stream, resource, kind));
        narrow(status, resource, kind, || partitions::of_stream(stream.in_call(per_thread)))
    };
    cuOccupancyMaxPotentialBlockSize: fn(
        grid: *mut i32, block: Opaque, function: Function, sizer: Opaque, bytes: usize, limit: i32
    ) => |real, _| scale_grid(real(grid, block, function, sizer, bytes, limit), grid);
    cuOccupancyMaxPotentialBlockSizeWithFlags: fn(
        grid: *mut i32, block: Opaque, function: Function, sizer: Opaque, bytes: usize, limit: i32,
        flags: u32
    ) => |real, _| scale_grid(real(grid, block, function, sizer, bytes, limit, flags), grid);
    // The driver answers for the context of the launch's stream.
    cuOccupancyMaxActiveClusters | cuOccupancyMaxPotentialClusterSize: fn(
        answer: Opaque, function: Function, config: Option<&LaunchConfig>
    ) => |real, _| {
        let Some(&config) = config else { return real(answer, function, None) };
        let call = |stream| real(answer, function, Some(&LaunchConfig { stream, ..config }));
        match is_narrowed().then(|| partitions::of_stream(config.stream)).flatten() {
            Some(partition) => {
                let fence = &partition.resources.allocations.first_share.fence;
                fence.enter(|| call(Stream::default()).result()).into()
            }
            None => as_if_plain(config.stream, call),
        }
    };
}

/// cuBLAS leaves tiles unwritten when it is told of some sizes, so NVIDIA's libraries always get
/// the GPU's own.
fn is_narrowed() -> bool {
    shows_partition() && !caller::is_nvidia_library()
}

/// Replaces the SMs with which the driver has answered by the fence's.
fn narrow(
    status: Status,
    resource: *mut CUdevResource,
    kind: u32,
    partition: impl FnOnce() -> Option<Arc<Partition>>,
) -> Status {
    let sms = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
    let is_wanted = status == Status::SUCCESS && kind == sms as u32 && is_narrowed();
    let green = is_wanted
        .then(partition)
        .flatten()
        .and_then(|it| it.resources.allocations.first_share.fence.green);
    let Some(green) = green else { return status };
    // SAFETY: the driver has just written it.
    api::cuGreenCtxGetDevResource(green, unsafe { &mut *resource }, sms).into()
}

/// Turns a grid that fills the GPU, with which the driver has answered, into one that fills the
/// partition.
fn scale_grid(status: Status, grid: *mut i32) -> Status {
    status.and_so(|| {
        if let Some(partition) = is_narrowed().then(partitions::current).flatten() {
            let allocations = &partition.resources.allocations;
            // SAFETY: the driver has just written it.
            unsafe {
                *grid =
                    *grid / allocations.whole_gpu.sms as i32 * allocations.first_share.sms as i32
            };
        }
    })
}
