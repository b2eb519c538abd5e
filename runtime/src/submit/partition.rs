//! A tenant's partition of one GPU, in one of a process's contexts.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::cuda::{Function, OwnedEvent, Primary, Stream, api};
use crate::error::{Logged, Result};
use crate::probes::Probes;
use crate::resources::{
    Allocation, Fence, FenceStream, Kernel, Placement, Profile, ProgramStream, Resources,
    StreamProxy, Tenant, capture,
};
use crate::scheduler::Scheduler;

const POLL: Duration = Duration::from_micros(100);

/// Repeats a call of the program's, in the stream given.
pub type StreamCall<'c> = &'c dyn Fn(Stream) -> Result<()>;

// Fields drop in order: the resources, which keep the context, go last.
pub struct Partition {
    pub scheduler: Scheduler,
    pub probes: Arc<Probes>,
    /// By the logarithm of the bytes that they move.
    pub(super) copy_profiles: [Arc<Profile>; 64],
    /// A kernel can launch or update only graphs of its own green context. So once the program has
    /// such a graph, all its work stays here.
    pub(super) anchor: OnceLock<Placement>,
    /// Those that have been made to join a capture, which they must outlast.
    capture_streams: Mutex<Vec<FenceStream>>,
    /// The highest priority of any stream that has launched.
    top_priority: AtomicI32,
    pub resources: Arc<Resources>,
}

impl Partition {
    /// For the current context, which is `primary` if that is given. This waits for all its work.
    pub(super) fn new(tenant: &Arc<Tenant>, primary: Option<Primary>) -> Result<Arc<Self>> {
        let resources = Arc::new(Resources::new(tenant, primary)?);
        resources.allocations.completed(&resources.backlog)?;
        let probes = Arc::new(Probes::new(&resources));
        Ok(Arc::new(Self {
            scheduler: Scheduler::start(&resources, probes.clone())?,
            probes,
            copy_profiles: std::array::from_fn(|_| Arc::default()),
            anchor: OnceLock::new(),
            capture_streams: Mutex::default(),
            top_priority: AtomicI32::new(0),
            resources,
        }))
    }

    /// Runs `work` with the partition's context current, as its other methods need.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.resources.context.enter(work)
    }

    /// The driver loads the kernel, if it has not yet, and its twin with it.
    pub fn kernel(&self, handle: Function) -> Result<Arc<Kernel>> {
        let kernel = self
            .resources
            .kernels
            .get(handle, |module, name| self.probes.attach_built_in(module, name))?;
        if kernel.yielding.is_some()
            || kernel.twin.as_ref().is_ok_and(|it| it.traits.is_steerable())
        {
            self.resources.allocations.note_twin();
        }
        Ok(kernel)
    }

    /// Waits for as long as the tenant is paused.
    pub(super) fn allocation(&self) -> Result<Arc<Allocation>> {
        let Resources { signals, allocations, backlog, .. } = &*self.resources;
        loop {
            let (wakeups, allocation) = (signals.all.wakeups(), allocations.completed(backlog)?);
            if !allocation.view.is_paused {
                return Ok(allocation);
            }
            signals.all.wait(wakeups, Duration::from_secs(1));
        }
    }

    /// Where the nodes of the program's own executable graphs run.
    pub fn graph_placement(&self) -> &Placement {
        self.anchor.get().unwrap_or(&self.resources.allocations.initial)
    }

    /// Notes a launch at `priority`, and says whether there has been one at a higher.
    pub(super) fn is_outranked(&self, priority: i32) -> bool {
        self.top_priority.load(Relaxed) != priority
            && self.top_priority.fetch_min(priority, Relaxed) < priority
    }

    /// A non-blocking stream for the program, inside the fence.
    pub fn create_stream(&self, priority: i32) -> Result<Stream> {
        let Resources { allocations, backlog, direct, .. } = &*self.resources;
        allocations.completed(backlog)?;
        let stream = allocations.initial.fence.stream(priority)?;
        let handle = *stream;
        direct.add(stream);
        Ok(handle)
    }

    /// Makes `call`, which the program has made for `stream`, in a stream outside the fence if that
    /// is a direct one.
    pub fn outside_fence(&self, stream: Stream, call: StreamCall<'_>) -> Result<()> {
        let whole_gpu = &self.resources.allocations.whole_gpu.fence;
        match self.resources.direct.contains(stream) {
            true => self.enter(|| self.hop(stream, whole_gpu, call)),
            false => call(stream),
        }
    }

    /// Makes `call` in a stream inside `fence`, in its place among the work of `origin`, which may
    /// be in a capture.
    pub(super) fn hop(
        &self,
        origin: Stream,
        fence: &Arc<Fence>,
        call: StreamCall<'_>,
    ) -> Result<()> {
        let priority = origin.priority()?;
        if !origin.is_capturing() {
            return self.with_proxy(&*self.resources.streams.get(origin)?, |proxy| {
                let stream = proxy.stream(fence, priority)?;
                proxy.hop(origin, stream, |_| call(stream))
            });
        }
        let mut streams = self.capture_streams.lock();
        streams.retain(|it| it.is_capturing());
        let (stream, event) = (fence.stream(priority)?, OwnedEvent::new()?);
        stream.follow(origin, *event)?;
        let called = call(*stream);
        origin.follow(*stream, *event)?;
        streams.push(stream);
        called
    }

    fn with_proxy(
        &self,
        stream: &ProgramStream,
        work: impl FnOnce(&mut StreamProxy) -> Result<()>,
    ) -> Result<()> {
        let Resources { streams, proxies, .. } = &*self.resources;
        streams.with(stream, |_| proxies.with(stream.id, work))
    }

    /// For a stream that is about to be destroyed, or bound. From now on an event tells of the work
    /// that it has.
    pub(super) fn let_go_of(&self, stream: Stream) {
        let known = self.resources.streams.remove(stream);
        for known in known.iter().filter(|it| it.can_be_watched() && !stream.is_capturing()) {
            self.enter(|| self.with_proxy(known, |it| it.hop(stream, stream, |_| Ok(())))).logged();
        }
    }

    /// For a stream of its context that the program is about to destroy.
    pub fn forget_stream(&self, stream: Stream) {
        if !self.resources.direct.remove(stream) {
            self.resources.allocations.whole_gpu.fence.count_stream(false);
        }
    }

    /// Forgets every function handle, since the driver may give them out again. Worker grids are
    /// sent to a running launch by its handle, so those must end first.
    pub fn forget_kernels(&self) -> Result<()> {
        self.enter(|| {
            self.scheduler.wait_for_last_grids();
            self.probes.forget_kernels();
            self.resources.kernels.clear();
            Ok(())
        })
    }

    /// Waits for its work, and stops its threads.
    pub(super) fn close(&self) {
        // That would end a capture, which need not be this partition's.
        if !capture::is_any() {
            api::cuCtxSynchronize().logged();
        }
        while self.resources.is_busy() {
            std::thread::sleep(POLL);
        }
        self.scheduler.close();
        self.probes.close();
    }
}
