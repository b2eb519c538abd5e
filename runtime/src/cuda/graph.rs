//! Graphs and their nodes.

use std::ptr;

use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS_v2,
    CUgraphNodeParams, CUgraphNodeType, CUlaunchAttributeID, CUstreamBatchMemOpParams,
    CUstreamBatchMemOpType, CUstreamWaitValue_flags,
};

use super::{
    Arguments, Attribute, Context, Executable, Function, Geometry, Graph, Node, Packed, api, get,
    list,
};
use crate::error::{Logged, Result};

/// The first version of `CUDA_KERNEL_NODE_PARAMS`, with which the later ones start.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNodeV1 {
    pub function: Function,
    pub geometry: Geometry,
    pub arguments: Arguments,
}

/// `CUDA_KERNEL_NODE_PARAMS`, versions 2 and 3.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNode {
    pub launch: KernelNodeV1,
    /// Stands in for a null `launch.function`.
    pub kernel: Function,
    pub context: Context,
}

/// `CUgraphNodeParams`, with room for kinds that are newer than cudarc's enum.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct NodeParameters {
    pub kind: u32,
    reserved: [u32; 3],
    pub of: NodeUnion,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union NodeUnion {
    pub kernel: KernelNode,
    pub child: Graph,
    pub conditional: Conditional,
    copy: CUDA_MEMCPY_NODE_PARAMS,
    fill: CUDA_MEMSET_NODE_PARAMS_v2,
    padding: [u64; 30],
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Conditional {
    handle: u64,
    kind: u32,
    pub count: u32,
    pub bodies: *const Graph,
    pub context: Context,
}

/// `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[repr(C)]
pub struct BatchNode<'b> {
    context: Context,
    count: u32,
    first: &'b CUstreamBatchMemOpParams,
    flags: u32,
}

/// A node that leaves its graph, with its edges, when this is dropped.
pub struct OwnedNode(Node);

impl Drop for OwnedNode {
    fn drop(&mut self) {
        api::cuGraphDestroyNode(self.0).logged();
    }
}

impl NodeParameters {
    /// The context in which the node runs, for the kinds that name one.
    pub fn context(&mut self) -> Option<&mut Context> {
        // SAFETY: the kind says which member is in use, and a `CUcontext` is a `Context`.
        unsafe {
            match NodeKind::from(self.kind) {
                NodeKind::Kernel => Some(&mut self.of.kernel.context),
                NodeKind::Conditional => Some(&mut self.of.conditional.context),
                NodeKind::Copy => (&raw mut self.of.copy.copyCtx).cast::<Context>().as_mut(),
                NodeKind::Fill => (&raw mut self.of.fill.ctx).cast::<Context>().as_mut(),
                NodeKind::ChildGraph | NodeKind::Other => None,
            }
        }
    }
}

const _: () = assert!(size_of::<NodeParameters>() == size_of::<CUgraphNodeParams>());
const _: () = assert!(size_of::<KernelNode>() == size_of::<CUDA_KERNEL_NODE_PARAMS>());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    Kernel,
    ChildGraph,
    Conditional,
    Copy,
    Fill,
    Other,
}

impl From<u32> for NodeKind {
    fn from(kind: u32) -> Self {
        let kinds = [
            (CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL, Self::Kernel),
            (CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH, Self::ChildGraph),
            (CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL, Self::Conditional),
            (CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY, Self::Copy),
            (CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET, Self::Fill),
        ];
        kinds.into_iter().find(|(it, _)| *it as u32 == kind).map_or(Self::Other, |(_, it)| it)
    }
}

impl KernelNode {
    pub fn handle(&self) -> Function {
        if self.launch.function == Function::default() { self.kernel } else { self.launch.function }
    }

    /// Gives these parameters to `node`, in its graph or else in an executable made of that. With
    /// `arguments`, which must have been packed for this function, they replace the node's.
    pub fn assign(
        mut self,
        node: Node,
        within: Option<Executable>,
        arguments: Option<&Packed>,
    ) -> Result<()> {
        let pointers = arguments.map(Packed::pointers);
        if let Some(pointers) = &pointers {
            self.launch.arguments = Arguments::of(pointers);
        }
        // SAFETY: the arguments are live, and the driver copies them.
        unsafe {
            match within {
                Some(executable) => api::cuGraphExecKernelNodeSetParams_v2(executable, node, &self),
                None => api::cuGraphKernelNodeSetParams_v2(node, &self),
            }
        }
    }
}

impl Graph {
    /// Fails for graphs with conditional or memory nodes, or nodes that the device updates.
    pub fn try_clone(self) -> Result<Self> {
        get(|it| api::cuGraphClone(it, self))
    }

    /// The node of this clone that was made from `original`.
    pub fn counterpart(self, original: Node) -> Result<Node> {
        get(|it| api::cuGraphNodeFindInClone(it, original, self))
    }

    pub fn nodes(self) -> Result<Vec<Node>> {
        // SAFETY: with no array, the call only counts.
        let count = get(|it| unsafe { api::cuGraphGetNodes(self, ptr::null_mut(), it) })?;
        // SAFETY: `list` makes room for `count`.
        list(count as u32, |to, count| unsafe { api::cuGraphGetNodes(self, to, &mut (count as _)) })
    }
}

impl Node {
    /// In the order in which their edges were made.
    pub fn dependencies(self) -> Result<Vec<Self>> {
        self.edges().map(|(nodes, _)| nodes)
    }

    /// Makes it wait until the word at `address` lacks `bit`. That is done by a new node of the
    /// current context, which is returned. A node that may overlap one before it gets none.
    pub fn wait_until_clear(
        self,
        graph: Graph,
        address: u64,
        bit: u32,
    ) -> Result<Option<OwnedNode>> {
        let (before, edges) = self.edges()?;
        if edges.iter().any(|&it| it != 0) {
            return Ok(None);
        }
        // SAFETY: all zeros is a valid start, the operation says which member is in use, and the
        // counts are those of the arrays.
        unsafe {
            let mut wait: CUstreamBatchMemOpParams = std::mem::zeroed();
            wait.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_32;
            (wait.waitValue.address, wait.waitValue.__bindgen_anon_1.value) = (address, !bit);
            wait.waitValue.flags = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_NOR as u32;
            let batch =
                &BatchNode { context: Context::current()?, count: 1, first: &wait, flags: 0 };
            let add = |it: &mut _| {
                api::cuGraphAddBatchMemOpNode(it, graph, before.as_ptr(), before.len(), batch)
            };
            let node = OwnedNode(get(add)?);
            api::cuGraphAddDependencies_v2(graph, &node.0, &self, ptr::null(), 1)?;
            Ok(Some(node))
        }
    }

    /// With each edge's data, which is 0 for a plain one.
    fn edges(self) -> Result<(Vec<Self>, Vec<u64>)> {
        // SAFETY: with no arrays, the call only counts.
        let mut count = get(|it| unsafe {
            api::cuGraphNodeGetDependencies_v2(self, ptr::null_mut(), ptr::null_mut(), it)
        })?;
        let (mut nodes, mut edges) = (vec![Self::default(); count], vec![0; count]);
        if count > 0 {
            // SAFETY: both have room for `count`, and an edge's data is 8 bytes.
            unsafe {
                api::cuGraphNodeGetDependencies_v2(
                    self,
                    nodes.as_mut_ptr(),
                    edges.as_mut_ptr(),
                    &mut count,
                )
            }?;
        }
        Ok((nodes, edges))
    }

    pub fn kind(self) -> Result<NodeKind> {
        get(|it| api::cuGraphNodeGetType(self, it)).map(NodeKind::from)
    }

    pub fn child_graph(self) -> Result<Graph> {
        get(|it| api::cuGraphChildGraphNodeGetGraph(self, it))
    }

    /// Its arguments belong to the node, and last until the node is changed.
    pub fn kernel(self) -> Result<KernelNode> {
        get(|it| api::cuGraphKernelNodeGetParams_v2(self, it))
    }

    /// Makes a copy or a fill run in `context`.
    pub fn move_to(self, context: Context) -> Result<()> {
        // SAFETY: all zeros is a valid start, and the driver fills in the member that the node's
        // kind names. The second version of a fill is the first with a context after it.
        unsafe {
            let mut parameters: NodeParameters = std::mem::zeroed();
            api::cuGraphNodeGetType(self, &mut parameters.kind)?;
            match NodeKind::from(parameters.kind) {
                NodeKind::Copy => {
                    api::cuGraphMemcpyNodeGetParams(self, &raw mut parameters.of.copy.copyParams)
                }
                _ => api::cuGraphMemsetNodeGetParams(self, (&raw mut parameters.of.fill).cast()),
            }?;
            parameters.context().into_iter().for_each(|it| *it = context);
            api::cuGraphNodeSetParams(self, &raw mut parameters)
        }
    }

    pub fn attribute(self, id: CUlaunchAttributeID) -> Result<Attribute> {
        get(|it| api::cuGraphKernelNodeGetAttribute(self, id, it))
            .map(|value| Attribute { id: id as u32, value })
    }
}
