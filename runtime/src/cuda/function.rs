//! Modules, functions and launches.

use std::ffi::{CStr, CString};
use std::ptr;

use cudarc::driver::sys::CUfunction_attribute::{self, *};
use cudarc::driver::sys::{
    CUjit_option, CUjitInputType, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig,
};

use super::{
    Arguments, Function, Library, Link, Module, Packed, Slot, Status, Stream, api, get, list,
};
use crate::error::{Error, Logged, Result};

/// What a program can set on a kernel, but for its limit of shared memory.
const MIRRORED: [CUfunction_attribute; 6] = [
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
];

/// The sizes of a launch, laid out as every driver structure has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// `CUlaunchAttribute`, with room for ids that are newer than cudarc's enum.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attribute {
    pub id: u32,
    pub value: [u64; 8],
}

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchConfig {
    pub geometry: Geometry,
    pub stream: Stream,
    pub attributes: *const Attribute,
    pub attribute_count: u32,
}

/// What a launch call says, but for its kernel and stream.
#[derive(Clone, Copy)]
pub struct LaunchDetails<'l> {
    pub geometry: Geometry,
    pub attributes: &'l [Attribute],
    pub arguments: Arguments,
}

const _: () = assert!(size_of::<Attribute>() == size_of::<CUlaunchAttribute>());
const _: () = assert!(size_of::<LaunchConfig>() == size_of::<CUlaunchConfig>());

impl LaunchDetails<'_> {
    /// Whether it makes a graph's node that the device can update.
    pub fn is_updatable(&self) -> bool {
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
        self.attributes.iter().any(|it| it.is_set(id))
    }
}

impl Geometry {
    pub fn blocks(&self) -> u64 {
        self.grid.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().fold(1, |product, &size| product.saturating_mul(size))
    }
}

impl Attribute {
    pub const COOPERATIVE: Self =
        Self { id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32, value: [1; 8] };

    /// An attribute that is three sizes.
    pub fn of_sizes(id: CUlaunchAttributeID, sizes: [u32; 3]) -> Self {
        let [x, y, z] = sizes.map(u64::from);
        Self { id: id as u32, value: [x | y << 32, z, 0, 0, 0, 0, 0, 0] }
    }

    pub fn sizes(&self) -> [u32; 3] {
        [self.int(), (self.value[0] >> 32) as u32, self.value[1] as u32]
    }

    pub fn is(&self, id: CUlaunchAttributeID) -> bool {
        self.id == id as u32
    }

    pub fn is_set(&self, id: CUlaunchAttributeID) -> bool {
        self.is(id) && self.int() != 0
    }

    /// The value of an attribute that is an `int`, or the first of several.
    pub fn int(&self) -> u32 {
        self.value[0] as u32
    }
}

impl Module {
    pub fn load(ptx: &CStr) -> Result<Self> {
        // SAFETY: PTX is read up to its NUL.
        get(|it| unsafe { api::cuModuleLoadData(it, ptx.as_ptr()) })
    }

    /// Like [`Self::load`], but a refusal comes with what the driver's assembler has said.
    pub fn assemble(ptx: &CStr) -> Result<Self> {
        let mut log = [0_u8; 1024];
        let options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr() as usize, log.len()];
        // SAFETY: PTX is read up to its NUL, and each of the two options has its value.
        let module = get(|it| unsafe {
            api::cuModuleLoadDataEx(it, ptx.as_ptr(), 2, options.as_ptr(), values.as_mut_ptr())
        });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        module.map_err(|error| match log.to_string_lossy().lines().next() {
            Some(line) => format!("{line} ({error})").into(),
            None => error,
        })
    }

    pub fn function(self, name: &str) -> Result<Function> {
        let name = CString::new(name)?;
        // SAFETY: the name is a C string.
        get(|it| unsafe { api::cuModuleGetFunction(it, self, name.as_ptr()) })
    }

    /// The address of a `__device__` or `__constant__` variable.
    pub fn variable(self, name: &str) -> Result<u64> {
        let name = CString::new(name)?;
        // SAFETY: the name is a C string.
        get(|it| unsafe { api::cuModuleGetGlobal_v2(it, &mut 0, self, name.as_ptr()) })
    }

    /// Lists the kernels without loading them.
    pub fn functions(self) -> Result<Vec<Function>> {
        // SAFETY: `list` makes room for `count`.
        let fill = |to, count| unsafe { api::cuModuleEnumerateFunctions(to, count, self) };
        list(get(|it| api::cuModuleGetFunctionCount(it, self))?, fill)
    }
}

impl Library {
    pub fn kernels(self) -> Result<Vec<Function>> {
        // SAFETY: `list` makes room for `count`.
        let fill = |to, count| unsafe { api::cuLibraryEnumerateKernels(to, count, self) };
        list(get(|it| api::cuLibraryGetKernelCount(it, self))?, fill)
    }

    /// Loads it into the current context, if it is not there yet.
    pub fn module(self) -> Result<Module> {
        get(|it| api::cuLibraryGetModule(it, self))
    }
}

impl Link {
    pub const PTX: u32 = CUjitInputType::CU_JIT_INPUT_PTX as u32;

    /// Has the driver compile `ptx` for the current context, and loads nothing.
    pub fn try_out(ptx: &CStr) -> Result<()> {
        // SAFETY: there are no options.
        let link = get(|it| unsafe { api::cuLinkCreate_v2(0, 0, 0, it) })?;
        let (data, bytes) = (ptx.as_ptr(), ptx.count_bytes() + 1);
        // SAFETY: the text has that many bytes, and there is no name and no option.
        let status = unsafe { api::cuLinkAddData_v2(link, Self::PTX, data, bytes, 0, 0, 0, 0) };
        api::cuLinkDestroy(link).logged();
        status
    }
}

impl Function {
    /// The `CUfunction` that a launch's handle means in the current context. The driver loads it.
    pub fn resolve(self) -> Result<Self> {
        if !self.is_library_kernel() {
            return Ok(self);
        }
        // SAFETY: the handle is a `CUkernel`.
        get(|it| unsafe { api::cuKernelGetFunction(it, self) })
    }

    /// Of the calls that take a `CUkernel`, this one refuses a `CUfunction`. Others crash.
    fn is_library_kernel(self) -> bool {
        get(|it| api::cuKernelGetName(it, self)).is_ok()
    }

    /// Of either kind of handle, as is [`Self::module`]. Neither loads the kernel.
    pub fn name(self) -> Result<String> {
        let name = get(|it| api::cuKernelGetName(it, self))
            .or_else(|_| get(|it| api::cuFuncGetName(it, self)))?;
        // SAFETY: the driver gives a C string that lives as long as the function.
        Ok(unsafe { CStr::from_ptr(name as *const _) }.to_string_lossy().into_owned())
    }

    pub fn module(self) -> Result<Module> {
        match self.is_library_kernel() {
            true => get(|it| api::cuKernelGetLibrary(it, self))?.module(),
            false => get(|it| api::cuFuncGetModule(it, self)),
        }
    }

    pub fn attribute(self, attribute: CUfunction_attribute) -> Result<i32> {
        get(|it| api::cuFuncGetAttribute(it, attribute, self))
    }

    pub fn set_attribute(self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        api::cuFuncSetAttribute(self, attribute, value)
    }

    /// Gives it what the program has set on `original`, but for the limit of shared memory.
    pub fn mirror(self, original: Self) -> Result<()> {
        MIRRORED.into_iter().try_for_each(|it| match original.attribute(it) {
            Ok(value) if self.attribute(it) != Ok(value) => self.set_attribute(it, value),
            _ => Ok(()),
        })
    }

    /// The size that the kernel requires of its clusters, if any.
    pub fn required_cluster(self) -> Option<[u32; 3]> {
        let size = |attribute| self.attribute(attribute).unwrap_or(0) as u32;
        let width = size(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
        (width > 0).then(|| {
            let height = size(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT);
            [width, height.max(1), size(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH).max(1)]
        })
    }

    /// Whether the driver would accept a launch's block size and dynamic shared memory.
    pub fn accepts(self, geometry: Geometry) -> Result<bool> {
        let limit = |attribute| self.attribute(attribute).map(|it| it as u32);
        Ok(geometry.shared_bytes <= limit(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?
            && geometry.threads() <= limit(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?)
    }

    /// The limit is only ever raised, since graphs and other threads may count on what it was.
    pub fn allow_shared_bytes(self, bytes: u32) -> Result<()> {
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        match bytes > self.attribute(limit)? as u32 {
            true => self.set_attribute(limit, bytes as i32),
            false => Ok(()),
        }
    }

    pub fn is_loaded(self) -> bool {
        get(|it| api::cuFuncIsLoaded(it, self)).is_ok_and(|state| state != 0)
    }

    /// The host goes on, but no later launch starts until all the context's earlier work is done.
    pub fn load(self) -> Result<()> {
        api::cuFuncLoad(self)
    }

    /// Where its parameters lie, up to `most` of them. Asking for one past the last is the only way
    /// to count them, and tools report it as an error.
    pub fn slots(self, most: usize) -> Result<Vec<Slot>> {
        let slot = |index| {
            get(|it: &mut Slot| api::cuFuncGetParamInfo(self, index, &mut it.offset, &mut it.bytes))
        };
        const PAST_LAST: u32 = Status::INVALID_VALUE.0;
        let is_past_last = |error: &Error| matches!(error, Error::Driver { code: PAST_LAST, .. });
        (0..most).map(slot).take_while(|it| !it.as_ref().is_err_and(is_past_last)).collect()
    }

    pub fn blocks_per_sm(self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let (threads, bytes) = (threads as i32, shared_bytes as usize);
        get(|it| api::cuOccupancyMaxActiveBlocksPerMultiprocessor(it, self, threads, bytes))
            .map(|blocks| blocks as u32)
    }

    /// How many clusters the current context's SMs hold, of which `one` is the geometry.
    pub fn clusters_at_once(self, one: Geometry) -> Result<u32> {
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        let (size, stream) = (Attribute::of_sizes(id, one.grid), Stream::default());
        let config = LaunchConfig { geometry: one, stream, attributes: &size, attribute_count: 1 };
        // SAFETY: `config` points to its one attribute.
        get(|it| unsafe { api::cuOccupancyMaxActiveClusters(it, self, &config) })
            .map(|clusters| clusters as u32)
    }

    /// `arguments` must have been packed for this function.
    pub fn launch(
        self,
        geometry: Geometry,
        attributes: &[Attribute],
        arguments: &Packed,
        stream: Stream,
    ) -> Result<()> {
        let attribute_count = attributes.len() as u32;
        let config =
            LaunchConfig { geometry, stream, attributes: attributes.as_ptr(), attribute_count };
        // SAFETY: `config` points into `attributes`, and there is a value for each parameter.
        unsafe { api::cuLaunchKernelEx(&config, self, arguments.pointers().as_ptr(), ptr::null()) }
    }
}
