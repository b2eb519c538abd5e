//! The lives of the program's contexts. Each gets its partition at once, while it has no work that
//! making one could wait for.

use std::sync::LazyLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Opaque, hooks, shutdown};
use crate::cuda::{Context, Device};
use crate::resources::{Resources, Tenant, capture, drain, images, quota};
use crate::submit::graph;
use crate::submit::partitions::{self, Key, Owner};

/// The program's holds on each device's primary context. The partition's own must not outlast them.
static HOLDS: LazyLock<Mutex<FxHashMap<Device, usize>>> = LazyLock::new(Mutex::default);

hooks! {
    cuDevicePrimaryCtxRetain: fn(context: Opaque, device: Device) => |real, _| {
        real(context, device).and_so(|| {
            *HOLDS.lock().entry(device).or_default() += 1;
            open(Owner::Primary(device));
        })
    };
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2: fn(device: Device) => |real, _| {
        let release = |holds: &mut usize| std::mem::replace(holds, holds.saturating_sub(1)) == 1;
        let is_last = HOLDS.lock().get_mut(&device).is_some_and(release);
        if is_last {
            end(Owner::Primary(device));
        }
        real(device)
    };
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2: fn(device: Device) => |real, _| {
        end(Owner::Primary(device));
        real(device)
    };
    cuGreenCtxCreate: fn(made: Opaque, sms: Opaque, device: Device, flags: u32) => |real, _| {
        drain::started_launches();
        real(made, sms, device, flags).and_so(|| open(Owner::Primary(device)))
    };

    cuCtxCreate_v2: fn(made: Opaque, flags: u32, device: Device) => |real, _| {
        real(made, flags, device).and_so(open_current)
    };
    cuCtxCreate_v3: fn(
        made: Opaque, affinity: Opaque, count: i32, flags: u32, device: Device
    ) => |real, _| real(made, affinity, count, flags, device).and_so(open_current);
    cuCtxCreate_v4: fn(made: Opaque, parameters: Opaque, flags: u32, device: Device) => |real, _| {
        real(made, parameters, flags, device).and_so(open_current)
    };
    cuCtxDestroy | cuCtxDestroy_v2 | cuCtxDetach: fn(context: Context) => |real, _| {
        end(Owner::Created(context));
        real(context)
    };
}

fn open(owner: Owner) {
    if let Some(partition) = Tenant::of_program().and_then(|it| partitions::open(it, owner).ok()) {
        shutdown::arrange_shutdown(partition.resources.device);
    }
}

/// A new context is current.
fn open_current() {
    Context::current().into_iter().for_each(|it| open(Owner::Created(it)));
}

/// The context is about to end, with its memory and its modules.
fn end(owner: Owner) {
    partitions::close(
        |key: Key| key.owner == owner,
        |partition| {
            let Resources { context, allocations, .. } = &*partition.resources;
            capture::forget([*context, allocations.initial.fence.context]);
            graph::release(partition);
            quota::forget(*context);
            images::forget_modules(*context);
        },
    );
}
