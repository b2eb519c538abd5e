//! Devices, contexts, green contexts and memory.

use std::sync::atomic::AtomicU64;

use cudarc::driver::sys::{
    self, CUdevResource, CUdevResourceType, CUdevice_attribute, CUgreenCtxCreate_flags,
    CUstream_flags, CUstreamCaptureMode,
};

use super::{Context, Device, GreenContext, Result, Stream, api, get};

const SMS: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;

impl Device {
    pub fn sms(self) -> Result<u32> {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        get(|it| api::cuDeviceGetAttribute(it, attribute, self)).map(|sms| sms as u32)
    }

    pub fn retain_primary(self) -> Result<Context> {
        get(|it| api::cuDevicePrimaryCtxRetain(it, self))
    }

    pub fn release_primary(self) -> Result<()> {
        api::cuDevicePrimaryCtxRelease_v2(self).result()
    }
}

impl Context {
    pub fn current() -> Result<Self> {
        get(api::cuCtxGetCurrent)
    }

    /// Runs `work` with this context current.
    pub fn enter<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if Self::current()? == self {
            return work();
        }
        api::cuCtxPushCurrent_v2(self).result()?;
        let result = work();
        _ = get(api::cuCtxPopCurrent_v2);
        result
    }

    pub fn device(self) -> Result<Device> {
        self.enter(|| get(api::cuCtxGetDevice))
    }
}

/// While it lives, this thread may allocate and query although a stream is being captured.
pub struct RelaxedCapture(u32);

impl RelaxedCapture {
    pub fn begin() -> Self {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        _ = api::cuThreadExchangeStreamCaptureMode(&mut mode);
        Self(mode)
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        _ = api::cuThreadExchangeStreamCaptureMode(&mut self.0);
    }
}

/// A device's SMs in the finest split that keeps large clusters possible.
pub struct SmGroups {
    device: Device,
    groups: Vec<CUdevResource>,
    rest: CUdevResource,
}

impl SmGroups {
    pub fn split(device: Device) -> Result<Self> {
        // SAFETY: all zeros is a resource of the invalid type.
        let empty: CUdevResource = unsafe { std::mem::zeroed() };
        let (mut all, mut rest, mut count) = (empty, empty, device.sms()?);
        api::cuDeviceGetDevResource(device, &mut all, SMS).result()?;
        let mut groups = vec![empty; count as usize];
        // SAFETY: `groups` has room for `count`.
        unsafe {
            api::cuDevSmResourceSplitByCount(groups.as_mut_ptr(), &mut count, &all, &mut rest, 0, 1)
        }
        .result()?;
        groups.truncate(count as usize);
        Ok(Self { device, groups, rest })
    }

    /// How many groups there are, and the SMs in each.
    pub fn shape(&self) -> (u32, u32) {
        // SAFETY: a split gives resources of the SM type.
        let sms = |group: &CUdevResource| unsafe { group.__bindgen_anon_1.sm.smCount };
        (self.groups.len() as u32, self.groups.first().map_or(0, sms))
    }

    pub fn fence(&self, groups: u32, with_rest: bool) -> Result<GreenContext> {
        let chosen =
            self.groups.iter().take(groups as usize).chain(with_rest.then_some(&self.rest));
        let chosen: Vec<_> = chosen.copied().collect();
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
        // SAFETY: the count is the array's, and the description is the one just made.
        unsafe {
            let description =
                get(|it| api::cuDevResourceGenerateDesc(it, chosen.as_ptr(), chosen.len() as u32))?;
            get(|it| api::cuGreenCtxCreate(it, description, self.device, flags))
        }
    }
}

impl GreenContext {
    pub fn context(self) -> Result<Context> {
        get(|it| api::cuCtxFromGreenCtx(it, self))
    }

    pub fn stream(self, priority: i32) -> Result<Stream> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        get(|it| api::cuGreenCtxStreamCreate(it, self, flags, priority))
    }
}

/// Device memory of the current context, which holds values of one plain type.
pub struct Memory {
    pub address: u64,
    bytes: usize,
}

impl Memory {
    pub fn holding<T>(values: &[T], stream: Stream) -> Result<Self> {
        let bytes = size_of_val(values);
        let memory = Self { address: get(|it| api::cuMemAlloc_v2(it, bytes))?, bytes };
        // SAFETY: `values` is `bytes` long and outlives the copy, which is waited for.
        unsafe { api::cuMemcpyHtoDAsync_v2(memory.address, values.as_ptr().cast(), bytes, stream) }
            .result()?;
        stream.synchronize().map(|()| memory)
    }

    pub fn read(&self, stream: Stream) -> Result<Vec<u8>> {
        let mut bytes = vec![0_u8; self.bytes];
        // SAFETY: as in `holding`.
        unsafe {
            api::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), self.address, self.bytes, stream)
        }
        .result()?;
        stream.synchronize().map(|()| bytes)
    }

    /// Lets the current context's kernels add to `counters`. Returns their address on the device.
    pub fn share(counters: &'static [AtomicU64]) -> Result<u64> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the memory lives for ever. If another context registered it, the call just fails.
        _ = unsafe {
            api::cuMemHostRegister_v2(counters.as_ptr().cast(), size_of_val(counters), flags)
        };
        get(|it| api::cuMemHostGetDevicePointer_v2(it, counters.as_ptr() as usize, 0))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        _ = api::cuMemFree_v2(self.address);
    }
}
