//! The driver's functions that the runtime calls. Those that take only values, handles and
//! references are safe.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_void};

use cudarc::driver::sys::{
    CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUdevResource, CUdevResourceType, CUdevice_attribute,
    CUfunction_attribute, CUjit_option, CUlaunchAttributeID, CUpointer_attribute,
};

use super::{
    BatchNode, Context, Device, Event, Executable, Function, Graph, GreenContext, KernelNode,
    LaunchConfig, Library, Link, Module, Node, NodeParameters, Stream,
};
use crate::error::Result;

/// Calls the function that libcuda exports as `$symbol`, in a context that allows unsafe calls.
macro_rules! call_real {
    ($symbol:expr, $($argument:ident: $type:ty),*) => {{
        let address = $symbol.address();
        if address.is_null() {
            $crate::cuda::Status::NOT_FOUND
        } else {
            type Real = unsafe extern "C" fn($($type),*) -> $crate::cuda::Status;
            std::mem::transmute::<*mut std::ffi::c_void, Real>(address)($($argument),*)
        }
    }};
}
pub(crate) use call_real;

macro_rules! declare {
    ($([$($safety:tt)?] $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
        pub $($safety)? fn $name($($argument: $type),*) -> Result<()> {
            static SYMBOL: super::Symbol = super::Symbol::new(concat!(stringify!($name), "\0"));
            // SAFETY: the signature is cuda.h's, and any raw pointer is the caller's to vouch for.
            super::tracer::own_call(|| unsafe { call_real!(SYMBOL, $($argument: $type),*) })
                .of_call(stringify!($name))
        }
    )*};
}

declare! {
    [] cuInit(flags: u32);
    [] cuDeviceGetAttribute(value: &mut i32, attribute: CUdevice_attribute, device: Device);
    [] cuDeviceGet(device: &mut Device, ordinal: i32);
    [] cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: Device);
    [] cuDevicePrimaryCtxRetain(context: &mut Context, device: Device);
    [] cuDevicePrimaryCtxRelease_v2(device: Device);
    [] cuCtxGetCurrent(context: &mut Context);
    [] cuCtxGetDevice(device: &mut Device);
    [] cuCtxPushCurrent_v2(context: Context);
    [] cuCtxPopCurrent_v2(context: &mut Context);
    [] cuCtxGetStreamPriorityRange(lowest: &mut i32, highest: &mut i32);
    [] cuCtxGetFlags(flags: &mut u32);
    [] cuCtxRecordEvent(context: Context, event: Event);
    [] cuCtxSynchronize();
    [] cuThreadExchangeStreamCaptureMode(mode: &mut u32);

    [] cuDeviceGetDevResource(
        device: Device, resource: &mut CUdevResource, kind: CUdevResourceType
    );
    [unsafe] cuDevSmResourceSplitByCount(
        groups: *mut CUdevResource, count: &mut u32, all: &CUdevResource, rest: &mut CUdevResource,
        flags: u32, least: u32
    );
    [unsafe] cuDevResourceGenerateDesc(
        description: &mut usize, resources: *const CUdevResource, count: u32
    );
    [unsafe] cuGreenCtxCreate(
        green: &mut GreenContext, description: usize, device: Device, flags: u32
    );
    [] cuGreenCtxDestroy(green: GreenContext);
    [] cuGreenCtxGetDevResource(
        green: GreenContext, resource: &mut CUdevResource, kind: CUdevResourceType
    );
    [] cuGreenCtxStreamCreate(stream: &mut Stream, green: GreenContext, flags: u32, priority: i32);
    [] cuCtxFromGreenCtx(context: &mut Context, green: GreenContext);

    [] cuMemAlloc_v2(address: &mut u64, bytes: usize);
    [] cuMemFree_v2(address: u64);
    [unsafe] cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Stream);
    [unsafe] cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Stream);
    [] cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Stream);
    [] cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Stream);
    [] cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Stream);
    [unsafe] cuPointerGetAttributes(
        count: u32, attributes: *const CUpointer_attribute, values: *const *mut usize, address: u64
    );
    [] cuMemHostAlloc(host: &mut usize, bytes: usize, flags: u32);
    [unsafe] cuMemFreeHost(host: *const c_void);
    [unsafe] cuMemHostRegister_v2(host: *const c_void, bytes: usize, flags: u32);
    [unsafe] cuMemHostUnregister(host: *const c_void);
    [] cuMemHostGetDevicePointer_v2(address: &mut u64, host: usize, flags: u32);

    [] cuStreamCreateWithPriority(stream: &mut Stream, flags: u32, priority: i32);
    [] cuStreamDestroy_v2(stream: Stream);
    [] cuStreamGetCtx(stream: Stream, context: &mut Context);
    [] cuStreamGetFlags(stream: Stream, flags: &mut u32);
    [] cuStreamGetGreenCtx(stream: Stream, green: &mut GreenContext);
    [] cuStreamGetId(stream: Stream, id: &mut u64);
    [] cuStreamGetPriority(stream: Stream, priority: &mut i32);
    [] cuStreamIsCapturing(stream: Stream, status: &mut u32);
    [] cuStreamGetAttribute(stream: Stream, attribute: CUlaunchAttributeID, value: &mut [u64; 8]);
    [] cuStreamSetAttribute(stream: Stream, attribute: CUlaunchAttributeID, value: &[u64; 8]);
    [] cuStreamQuery(stream: Stream);
    [] cuStreamWaitValue32_v2(stream: Stream, address: u64, value: u32, flags: u32);
    [] cuStreamSynchronize(stream: Stream);
    [] cuStreamWaitEvent(stream: Stream, event: Event, flags: u32);
    [] cuEventCreate(event: &mut Event, flags: u32);
    [] cuEventDestroy_v2(event: Event);
    [] cuEventElapsedTime(milliseconds: &mut f32, start: Event, end: Event);
    [] cuEventQuery(event: Event);
    [] cuEventRecord(event: Event, stream: Stream);

    [unsafe] cuModuleLoadData(module: &mut Module, image: *const c_char);
    [unsafe] cuModuleLoadDataEx(
        module: &mut Module, image: *const c_char, count: u32, options: *const CUjit_option,
        values: *mut usize
    );
    [] cuModuleUnload(module: Module);
    [unsafe] cuModuleGetFunction(function: &mut Function, module: Module, name: *const c_char);
    [unsafe] cuModuleGetGlobal_v2(
        address: &mut u64, bytes: &mut usize, module: Module, name: *const c_char
    );
    [unsafe] cuLinkCreate_v2(count: u32, options: usize, values: usize, link: &mut Link);
    [unsafe] cuLinkAddData_v2(
        link: Link, kind: u32, data: *const c_char, bytes: usize, name: usize, count: u32,
        options: usize, values: usize
    );
    [] cuLinkComplete(link: Link, cubin: &mut usize, bytes: &mut usize);
    [] cuLinkDestroy(link: Link);
    [] cuLibraryGetModule(module: &mut Module, library: Library);
    [] cuModuleGetFunctionCount(count: &mut u32, module: Module);
    [unsafe] cuModuleEnumerateFunctions(functions: *mut Function, count: u32, module: Module);
    [] cuKernelGetName(name: &mut usize, kernel: Function);
    [unsafe] cuKernelGetFunction(function: &mut Function, kernel: Function);
    [] cuFuncGetAttribute(value: &mut i32, attribute: CUfunction_attribute, function: Function);
    [] cuFuncGetModule(module: &mut Module, function: Function);
    [] cuFuncGetName(name: &mut usize, function: Function);
    [] cuFuncGetParamInfo(function: Function, index: usize, offset: &mut usize, bytes: &mut usize);
    [] cuKernelGetLibrary(library: &mut Library, kernel: Function);
    [] cuLibraryGetKernelCount(count: &mut u32, library: Library);
    [unsafe] cuLibraryEnumerateKernels(kernels: *mut Function, count: u32, library: Library);
    [] cuFuncIsLoaded(state: &mut u32, function: Function);
    [] cuFuncLoad(function: Function);
    [] cuFuncSetAttribute(function: Function, attribute: CUfunction_attribute, value: i32);
    [] cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: &mut i32, function: Function, threads: i32, shared_bytes: usize
    );
    [unsafe] cuOccupancyMaxActiveClusters(
        clusters: &mut i32, function: Function, config: &LaunchConfig
    );
    [unsafe] cuLaunchKernelEx(
        config: &LaunchConfig, function: Function, parameters: *const *const c_void,
        extra: *const *const c_void
    );

    [unsafe] cuGraphGetNodes(graph: Graph, nodes: *mut Node, count: &mut usize);
    [] cuGraphClone(clone: &mut Graph, graph: Graph);
    [] cuGraphDestroy(graph: Graph);
    [] cuGraphNodeFindInClone(found: &mut Node, node: Node, clone: Graph);
    [] cuGraphInstantiateWithFlags(made: &mut Executable, graph: Graph, flags: u64);
    [] cuGraphExecUpdate_v2(executable: Executable, graph: Graph, result: &mut [usize; 3]);
    [] cuGraphExecDestroy(executable: Executable);
    [] cuGraphLaunch(executable: Executable, stream: Stream);
    [] cuGraphNodeSetEnabled(executable: Executable, node: Node, is_enabled: u32);
    [unsafe] cuGraphMemcpyNodeSetParams(node: Node, copy: *const c_void);
    [unsafe] cuGraphMemsetNodeSetParams(node: Node, fill: *const c_void);
    [unsafe] cuGraphHostNodeSetParams(node: Node, call: *const c_void);
    [] cuGraphEventRecordNodeSetEvent(node: Node, event: Event);
    [] cuGraphEventWaitNodeSetEvent(node: Node, event: Event);
    [unsafe] cuGraphNodeGetDependencies_v2(
        node: Node, nodes: *mut Node, edges: *mut u64, count: &mut usize
    );
    [unsafe] cuGraphAddBatchMemOpNode(
        made: &mut Node, graph: Graph, after: *const Node, count: usize, parameters: &BatchNode<'_>
    );
    [unsafe] cuGraphAddDependencies_v2(
        graph: Graph, from: &Node, to: &Node, edges: *const u64, count: usize
    );
    [] cuGraphDestroyNode(node: Node);
    [] cuGraphUpload(executable: Executable, stream: Stream);
    [] cuGraphNodeGetType(node: Node, kind: &mut u32);
    [unsafe] cuGraphNodeSetParams(node: Node, parameters: *mut NodeParameters);
    [unsafe] cuGraphMemcpyNodeGetParams(node: Node, copy: *mut CUDA_MEMCPY3D);
    [unsafe] cuGraphMemsetNodeGetParams(node: Node, fill: *mut CUDA_MEMSET_NODE_PARAMS);
    [] cuGraphChildGraphNodeGetGraph(node: Node, graph: &mut Graph);
    [] cuGraphKernelNodeGetAttribute(
        node: Node, attribute: CUlaunchAttributeID, value: &mut [u64; 8]
    );
    [] cuGraphKernelNodeGetParams_v2(node: Node, parameters: &mut KernelNode);
    [unsafe] cuGraphKernelNodeSetParams_v2(node: Node, parameters: &KernelNode);
    [unsafe] cuGraphExecKernelNodeSetParams_v2(
        executable: Executable, node: Node, parameters: &KernelNode
    );
}
