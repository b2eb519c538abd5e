//! What a partition owns in one CUDA context, and what the whole process keeps track of.

mod allocation;
pub mod backlog;
pub mod capture;
pub mod compiler;
mod counter_slab;
mod deferred;
mod direct;
pub mod drain;
mod fence;
mod helpers;
pub mod images;
mod internal_stream;
pub mod jit;
mod kernel;
mod kernel_cache;
mod ledger;
mod legend;
mod long_kernels;
mod pool;
mod profile;
mod proxy;
mod queues;
pub mod quota;
pub mod repeats;
mod save_areas;
mod signals;
mod streams;
mod tenant;
mod twin;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

pub use self::allocation::{Allocation, Allocations};
use self::backlog::Backlog;
pub use self::counter_slab::{CounterSlabs, LaunchCounters};
pub use self::deferred::DeferredDrop;
use self::direct::DirectStreams;
pub use self::fence::{Fence, FenceStream, Placement};
use self::helpers::Helpers;
pub use self::internal_stream::InternalStream;
pub use self::kernel::{Kernel, TwinKernel};
pub use self::kernel_cache::KernelCache;
pub use self::ledger::Counter;
use self::long_kernels::LongKernels;
pub use self::profile::{Profile, Scaled};
use self::proxy::StreamProxies;
pub use self::proxy::StreamProxy;
pub use self::queues::QueueSlot;
use self::queues::Queues;
use self::repeats::{Epoch, Repeats};
use self::save_areas::{SaveAreaSlot, SaveAreas};
pub use self::signals::SharedSignals;
use self::streams::ProgramStreams;
pub use self::streams::{ProgramStream, StreamState};
pub use self::tenant::Tenant;
pub use self::twin::{TwinCall, TwinLaunch};
use crate::cuda::{self, Context, Device, Primary, RelaxedCapture};
use crate::error::Result;

// Fields drop in order: streams before their fences, and the primary context last.
pub struct Resources {
    pub tenant: Arc<Tenant>,
    pub device: Device,
    pub context: Context,
    pub kernels: KernelCache,
    pub streams: ProgramStreams,
    pub direct: DirectStreams,
    pub proxies: StreamProxies,
    pub deferred: DeferredDrop,
    pub long_kernels: LongKernels,
    pub queues: Queues,
    pub counter_slabs: CounterSlabs,
    pub save_areas: SaveAreas,
    pub helpers: Helpers,
    pub signals: SharedSignals,
    pub backlog: Backlog,
    pub allocations: Allocations,
    /// Only a primary context can have fences.
    primary: Option<Primary>,
}

impl Resources {
    /// For the current context, which is `primary` if that is given. This waits for all its work.
    pub fn new(tenant: &Arc<Tenant>, primary: Option<Primary>) -> Result<Self> {
        let _relaxed = RelaxedCapture::begin();
        let (context, device) = (Context::current()?, Device::current()?);
        let holding = tenant.first_holding(device).ok_or("the tenant has no SMs on this GPU")?;
        let signals = SharedSignals::new(tenant, holding.gpu)?;
        let allocations = Allocations::new(tenant, holding, primary.is_some())?;
        // Only twins in a fence write to the ledger.
        let ledger = primary.as_ref().map(|_| cuda::share(tenant.ledger.counters)).transpose()?;
        Ok(Self {
            tenant: tenant.clone(),
            device,
            context,
            kernels: KernelCache::new(tenant, device, ledger),
            streams: ProgramStreams::default(),
            direct: DirectStreams::default(),
            proxies: StreamProxies::default(),
            deferred: DeferredDrop::default(),
            long_kernels: LongKernels::default(),
            queues: Queues::new(&allocations.initial.fence)?,
            counter_slabs: CounterSlabs::default(),
            save_areas: SaveAreas::new(allocations.whole_gpu.sms),
            helpers: Helpers::load(device)?,
            signals,
            backlog: Backlog::new(context)?,
            allocations,
            primary,
        })
    }

    pub fn is_primary(&self) -> bool {
        self.primary.is_some()
    }

    /// Whether work that smcc has submitted is still in flight.
    pub fn is_busy(&self) -> bool {
        self.context.enter(|| Ok(self.proxies.are_busy() || self.streams.are_busy())) == Ok(true)
    }

    pub fn epoch(&self) -> Epoch {
        (self.tenant.generation().load(SeqCst), self.kernels.generation.load(SeqCst))
    }

    /// A stream of smcc's own, for copies and small kernels.
    pub fn own_stream(&self) -> Result<FenceStream> {
        self.allocations.initial.fence.stream(0)
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        if self.is_primary() && self.tenant.is_on_one_gpu() {
            cuda::unshare(self.tenant.ledger.counters);
        }
    }
}
