//! Moves an executable graph to other SMs, or puts gates in it, which the driver cannot do. A clone
//! of the program's graph is kept up with the changes made to the executable, and instantiated
//! again as needed.

use rustc_hash::FxHashMap;
use smcc_abi::control::HOLD;

use super::instance::{Destination, Instance, Pinning};
use super::walk::Exclusive;
use crate::cuda::{Executable, Graph, Node, NodeKind, OwnedNode, api};
use crate::error::{Logged, Result};
use crate::probes::{ProbeVersion, Selection};

/// For home and a part of it, each with gates at two strides.
const REPLICAS_KEPT: usize = 4;

const NOT_OUTERMOST: &str = "a node inside a child graph was updated";

/// Where a replica's nodes go, and the kernels from one of its gates to the next if it has any.
pub type Variant<'v> = (&'v Destination, Option<usize>);

pub struct Template {
    graph: Graph,
    flags: u64,
    /// The nodes by which the program changes its executable, in their graph's order.
    originals: Vec<Node>,
    edges: Vec<Vec<usize>>,
    counterparts: FxHashMap<Node, Node>,
    /// Some of the originals.
    disabled: Vec<Node>,
    /// The last was used last.
    replicas: Vec<Replica>,
}

pub struct Replica {
    pub executable: Executable,
    pub instance: Instance,
    /// Of the probes that it was pinned with.
    version: Option<ProbeVersion>,
    stride: Option<usize>,
    /// Whether it was instantiated from the present clone, and so knows that clone's nodes.
    knows_nodes: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Current,
    NeedsUpdate,
    /// An update would not enable or disable its nodes.
    NeedsInstantiation,
}

impl Template {
    pub fn new(graph: Graph, flags: u64) -> Result<Self> {
        let (counterparts, disabled, replicas) = Default::default();
        let (_exclusive, originals) = (Exclusive::of(graph), graph.nodes()?);
        let (edges, clone) = (edges(&originals)?, graph.try_clone()?);
        let mut template =
            Self { graph: clone, flags, originals, edges, counterparts, disabled, replicas };
        template.map_nodes(graph).map(|()| template)
    }

    /// Follows an update from `graph`. The driver pairs nodes by their edges, which is the same as
    /// pairing them in order only if they were made in the same order.
    pub fn replace(&mut self, graph: Graph) -> Result<()> {
        let _exclusive = Exclusive::of(graph);
        if edges(&graph.nodes()?)? != self.edges {
            return Err("the graph was updated from one whose nodes came in another order".into());
        }
        api::cuGraphDestroy(std::mem::replace(&mut self.graph, graph.try_clone()?)).logged();
        self.outdate();
        self.replicas.iter_mut().for_each(|it| it.knows_nodes = false);
        self.map_nodes(graph)
    }

    fn map_nodes(&mut self, source: Graph) -> Result<()> {
        let pairs = self.originals.iter().zip(source.nodes()?);
        let pairs = pairs.map(|(&original, it)| Ok((original, self.graph.counterpart(it)?)));
        self.counterparts = pairs.collect::<Result<_>>()?;
        Ok(())
    }

    /// Has `change` do to a node of the clone what has been done to `original` in the executable.
    pub fn amend(&mut self, original: Node, change: impl FnOnce(Node) -> Result<()>) -> Result<()> {
        self.outdate();
        change(*self.counterparts.get(&original).ok_or(NOT_OUTERMOST)?)
    }

    pub fn set_enabled(&mut self, original: Node, is_enabled: bool) -> Result<()> {
        self.disabled.retain(|it| *it != original);
        self.disabled.extend((!is_enabled).then_some(original));
        let node = *self.counterparts.get(&original).ok_or(NOT_OUTERMOST)?;
        self.replicas.iter_mut().try_for_each(|it| it.set_enabled(node, is_enabled))
    }

    fn outdate(&mut self) {
        self.replicas.iter_mut().for_each(|it| it.state = it.state.max(State::NeedsUpdate));
    }

    /// The executable for `variant`. What those that it replaces were using is given to
    /// `retire`.
    pub fn replica(
        &mut self,
        variant @ ((partition, placement), stride): Variant<'_>,
        probes: Option<&Selection>,
        retire: impl Fn(Instance),
    ) -> Result<&mut Replica> {
        let version = probes.map(|it| it.version);
        let is_it = |it: &mut Replica| {
            it.instance.placement_in(partition) == Some(placement)
                && (it.version, it.stride) == (version, stride)
        };
        let mut known = self.replicas.extract_if(.., is_it).next();
        let refreshes = |it: &mut Replica| match it.state {
            State::Current => true,
            State::NeedsUpdate => self.refresh(it, variant, probes).logged().is_some(),
            State::NeedsInstantiation => false,
        };
        known.take_if(|it| !refreshes(it)).into_iter().for_each(|it| retire(it.destroy()));
        let replica = known.map_or_else(|| self.instantiate(variant, probes), Ok)?;
        let excess = (self.replicas.len() + 1).saturating_sub(REPLICAS_KEPT);
        self.replicas.drain(..excess).for_each(|it| retire(it.destroy()));
        self.replicas.push(replica);
        Ok(self.replicas.last_mut().expect("one was just pushed"))
    }

    fn instantiate(
        &self,
        variant @ (destination, stride): Variant<'_>,
        probes: Option<&Selection>,
    ) -> Result<Replica> {
        let (mut executable, _gates) = (Executable::default(), self.add_gates(variant)?);
        let call = || api::cuGraphInstantiateWithFlags(&mut executable, self.graph, self.flags);
        let instance = Instance::new(
            self.graph,
            (Pinning::Home, Some(destination.clone())),
            false,
            probes,
            call,
        )?;
        let (version, state) = (probes.map(|it| it.version), State::Current);
        let mut replica =
            Replica { executable, instance, version, stride, knows_nodes: true, state };
        let mut disabled = self.disabled.iter().flat_map(|it| self.counterparts.get(it));
        if let Err(error) = disabled.try_for_each(|&node| replica.set_enabled(node, false)) {
            replica.destroy();
            return Err(error);
        }
        Ok(replica)
    }

    fn refresh(
        &self,
        replica: &mut Replica,
        variant: Variant<'_>,
        probes: Option<&Selection>,
    ) -> Result<()> {
        let _gates = self.add_gates(variant)?;
        let call = || api::cuGraphExecUpdate_v2(replica.executable, self.graph, &mut [0; 3]);
        replica.instance.update(self.graph, None, probes, call)?;
        replica.state = State::Current;
        Ok(())
    }

    /// They stay in the graph for as long as the result is kept. The first is its stream's.
    fn add_gates(&self, ((partition, _), stride): Variant<'_>) -> Result<Vec<OwnedNode>> {
        let Some(stride) = stride else { return Ok(Vec::new()) };
        let is_work = |it: &Node| matches!(it.kind(), Ok(NodeKind::Kernel | NodeKind::ChildGraph));
        let gated = self.graph.nodes()?.into_iter().filter(is_work).step_by(stride).skip(1);
        let address = partition.resources.signals.taken_address;
        gated.filter_map(|it| it.wait_until_clear(self.graph, address, HOLD).transpose()).collect()
    }

    /// Destroys the chosen replicas, and gives what they were using.
    pub fn remove(&mut self, is_chosen: impl Fn(&Instance) -> bool) -> Vec<Instance> {
        self.replicas.extract_if(.., |it| is_chosen(&it.instance)).map(Replica::destroy).collect()
    }
}

/// For each of `nodes`, the places among them of those that it depends on.
fn edges(nodes: &[Node]) -> Result<Vec<Vec<usize>>> {
    let places: FxHashMap<_, _> = nodes.iter().zip(0..).collect();
    let of = |node: &Node| {
        Ok(node.dependencies()?.iter().flat_map(|it| places.get(it)).copied().collect())
    };
    nodes.iter().map(of).collect()
}

impl Drop for Template {
    fn drop(&mut self) {
        api::cuGraphDestroy(self.graph).logged();
    }
}

impl Replica {
    fn set_enabled(&mut self, node: Node, is_enabled: bool) -> Result<()> {
        if !self.knows_nodes {
            self.state = State::NeedsInstantiation;
            return Ok(());
        }
        self.instance.set_enabled(node, is_enabled);
        api::cuGraphNodeSetEnabled(self.executable, node, is_enabled.into())
    }

    fn destroy(self) -> Instance {
        api::cuGraphExecDestroy(self.executable).logged();
        self.instance
    }
}
