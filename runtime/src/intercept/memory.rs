//! Every call that allocates a GPU's memory, frees any, or tells how much there is.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::RangeBounds;

use cudarc::driver::sys::CUmemLocationType;
use parking_lot::Mutex;

use super::hooks;
use crate::cuda::{Context, Device, MemoryKind, Status, Stream};
use crate::error::Logged;
use crate::resources::Tenant;
use crate::resources::drain;
use crate::resources::quota::{self, Holder, QUOTA, Quota, Request, Shape, Shape2d};
use crate::submit::partitions::{self, Owner};

/// Where the driver writes an address, a handle or a size.
type Answer<'a> = Option<&'a Cell<u64>>;

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    kind: u32,
    id: i32,
}

/// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
#[repr(C)]
struct Properties {
    kind: u32,
    handle_kinds: u32,
    location: Location,
}

/// The driver pads the rows of a pitched allocation to this.
const ROW_ALIGNMENT: u64 = 512;

/// The GPU of each pool, which the driver does not tell. A pool of the host's memory has none.
static POOLS: Mutex<BTreeMap<u64, Option<Device>>> = Mutex::new(BTreeMap::new());

hooks! {
    // cudart takes `totalGlobalMem` from this.
    cuDeviceTotalMem_v2: fn(total: Answer, device: Device) => |real, _| {
        real(total, device).and_so(|| quota::cap().into_iter().for_each(|cap| limit(total, cap)))
    };
    cuMemGetInfo_v2: fn(free: Answer, total: Answer) => |real, _| {
        real(free, total).and_so(|| {
            let Some((quota, cap)) = QUOTA.as_ref().zip(quota::cap()) else { return };
            let used = Device::current().ok().and_then(|it| quota.used(it).logged()).unwrap_or(0);
            limit(total, cap);
            limit(free, cap.saturating_sub(used));
        })
    };

    cuMemAlloc_v2: fn(made: Answer, bytes: u64) => |real, _| {
        allocate(made, Holder::Pointer, || in_context(bytes), || real(made, bytes))
    };
    cuMemAllocManaged: fn(made: Answer, bytes: u64, flags: u32) => |real, _| {
        allocate(made, Holder::Pointer, || in_context(bytes), || real(made, bytes, flags))
    };
    cuMemAllocPitch_v2: fn(
        made: Answer, pitch: Answer, width: u64, height: u64, element: u32
    ) => |real, _| {
        let bytes = width.div_ceil(ROW_ALIGNMENT).saturating_mul(ROW_ALIGNMENT);
        let allocation = || in_context(bytes.saturating_mul(height));
        allocate(made, Holder::Pointer, allocation, || real(made, pitch, width, height, element))
    };
    cuMemFree_v2: fn(address: u64) => |real, _| {
        // Only memory of a context waits for its work.
        drain::all_launches_if(|| match MemoryKind::of(address) {
            MemoryKind::Device { context, .. } => context.is_some(),
            kind => kind == MemoryKind::Other,
        });
        free(Holder::Pointer(address), || real(address))
    };
    cuMemFreeHost | cuMemHostUnregister: fn(address: u64) => |real, _| {
        drain::all_launches_if(|| MemoryKind::of(address) == MemoryKind::Other);
        real(address)
    };

    // A capture is charged as if it ran, so a graph that would pass the cap cannot be captured.
    cuMemAllocAsync | cuMemAllocAsync_ptsz: fn(
        made: Answer, bytes: u64, stream: Stream
    ) => |real, per_thread| {
        let allocation = || lasting(device_of(stream.in_call(per_thread)), bytes);
        allocate(made, Holder::Pointer, allocation, || real(made, bytes, stream))
    };
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz: fn(
        made: Answer, bytes: u64, pool: u64, stream: Stream
    ) => |real, per_thread| {
        let known = || POOLS.lock().get(&pool).copied();
        let device = || known().unwrap_or_else(|| device_of(stream.in_call(per_thread)));
        let allocation = || lasting(device(), bytes);
        allocate(made, Holder::Pointer, allocation, || real(made, bytes, pool, stream))
    };
    cuMemFreeAsync | cuMemFreeAsync_ptsz: fn(address: u64, stream: Stream) => |real, _| {
        free(Holder::Pointer(address), || real(address, stream))
    };
    cuMemPoolCreate: fn(pool: Answer, properties: Option<&Properties>) => |real, _| {
        let device = properties.and_then(|it| it.location.device());
        real(pool, properties).and_so(|| place(pool, device))
    };
    cuDeviceGetDefaultMemPool | cuDeviceGetMemPool: fn(pool: Answer, device: Device) => |real, _| {
        real(pool, device).and_so(|| place(pool, Some(device)))
    };
    cuMemGetDefaultMemPool | cuMemGetMemPool: fn(
        pool: Answer, location: Option<&Location>, kind: u32
    ) => |real, _| {
        real(pool, location, kind).and_so(|| place(pool, location.and_then(|it| it.device())))
    };

    cuMemCreate: fn(
        made: Answer, bytes: u64, properties: Option<&Properties>, flags: u64
    ) => |real, _| {
        let allocation = || lasting(properties?.location.device(), bytes);
        allocate(made, Holder::Handle, allocation, || real(made, bytes, properties, flags))
    };
    cuMemRetainAllocationHandle: fn(handle: Answer, address: u64) => |real, _| {
        // The program may have released the handle since it mapped it.
        real(handle, address)
            .and_so(|| share(|it| it.mapping_at(address), Holder::Handle(read(handle))))
    };
    cuMemRelease: fn(handle: u64) => |real, _| free(Holder::Handle(handle), || real(handle));
    cuMemMap: fn(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) => |real, _| {
        let mapping = Holder::Mapping(address, address.saturating_add(bytes));
        real(address, bytes, offset, handle, flags)
            .and_so(|| share(|_| Some(Holder::Handle(handle)), mapping))
    };
    cuMemUnmap: fn(address: u64, bytes: u64) => |real, _| {
        let end = address.saturating_add(bytes);
        free_all(Holder::Mapping(address, 0)..Holder::Mapping(end, 0), || real(address, bytes))
    };

    cuArrayCreate_v2: fn(made: Answer, shape: Option<&Shape2d>) => |real, _| {
        allocate(made, Holder::Array, || in_context(shape?.bytes()), || real(made, shape))
    };
    cuArray3DCreate_v2: fn(made: Answer, shape: Option<&Shape>) => |real, _| {
        allocate(made, Holder::Array, || in_context(shape?.bytes(1)), || real(made, shape))
    };
    cuMipmappedArrayCreate: fn(made: Answer, shape: Option<&Shape>, levels: u32) => |real, _| {
        let allocation = || in_context(shape?.bytes(levels));
        allocate(made, Holder::Array, allocation, || real(made, shape, levels))
    };
    cuArrayDestroy | cuMipmappedArrayDestroy: fn(array: u64) => |real, _| {
        drain::started_launches();
        free(Holder::Array(array), || real(array))
    };
}

impl Location {
    fn device(self) -> Option<Device> {
        let is_device = self.kind == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32;
        is_device.then_some(Device(self.id))
    }
}

/// A call that describes no `allocation` is not for a GPU's memory, or is the driver's to refuse.
fn allocate(
    made: Answer,
    holder: fn(u64) -> Holder,
    allocation: impl FnOnce() -> Option<Request>,
    real: impl FnOnce() -> Status,
) -> Status {
    let Some(quota) = &*QUOTA else { return real() };
    let Some(allocation) = allocation() else { return real() };
    quota.allocate(allocation, || real().result().map(|()| holder(read(made)))).into()
}

fn free(holder: Holder, real: impl FnOnce() -> Status) -> Status {
    free_all(holder..=holder, real)
}

fn free_all(holders: impl RangeBounds<Holder>, real: impl FnOnce() -> Status) -> Status {
    let Some(quota) = &*QUOTA else { return real() };
    quota.release(holders, real)
}

fn share(holder: impl FnOnce(&Quota) -> Option<Holder>, other: Holder) {
    if let Some(quota) = &*QUOTA {
        holder(quota).inspect(|&it| quota.share(it, other));
    }
}

fn place(pool: Answer, device: Option<Device>) {
    if QUOTA.is_some() {
        POOLS.lock().insert(read(pool), device);
    }
}

fn in_context(bytes: u64) -> Option<Request> {
    let device = Device::current().ok()?;
    // What the program allocates in a green context of its own belongs to the primary one.
    let primary = || partitions::open(Tenant::of_program()?, Owner::Primary(device)).ok();
    let context = partitions::current().or_else(primary).map(|it| it.resources.context);
    Some(Request { device, bytes, context })
}

fn lasting(device: Option<Device>, bytes: u64) -> Option<Request> {
    Some(Request { device: device?, bytes, context: None })
}

fn device_of(stream: Stream) -> Option<Device> {
    stream.context().and_then(Context::device).ok()
}

fn read(answer: Answer) -> u64 {
    answer.map_or(0, Cell::get)
}

fn limit(answer: Answer, most: u64) {
    if let Some(answer) = answer {
        answer.set(answer.get().min(most));
    }
}
