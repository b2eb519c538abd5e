//! The hop: a launch leaves the program's stream for one inside a fence, between two events.
//!
//! Making the green context current instead would cost less, but its default stream is not ordered
//! with the program's other streams, and it has no per-thread stream.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    Allocation, DeferredDrop, Fence, InternalStream, LaunchCounters, QueueSlot, SaveAreaSlot,
};
use crate::cuda::{Event, OwnedEvent, RelaxedCapture, Stream};
use crate::error::{Logged, Result};

/// Carries the launches of one of the program's streams at a time, so they never overlap.
pub struct StreamProxy {
    /// The id of that stream.
    pub id: u64,
    pub queue: QueueSlot,
    pub save_area: SaveAreaSlot,
    /// Those of its last preemptible launch.
    pub counters: Option<LaunchCounters>,
    streams: Vec<InternalStream>,
    /// The tenant's, when the streams were last looked through.
    generation: u32,
    ready: OwnedEvent,
    /// Follows the proxy's last launch.
    done: OwnedEvent,
}

/// As many proxies as the program has had busy streams at once. An idle one passes to any stream
/// that needs one, so nothing has to be told when a stream or a thread ends.
#[derive(Default)]
pub struct StreamProxies(Mutex<Vec<Entry>>);

/// With copies of what must be read while another thread uses the proxy.
struct Entry {
    id: u64,
    done: Event,
    proxy: Arc<Mutex<StreamProxy>>,
}

impl StreamProxy {
    /// Runs `launch` on `stream`, in its place among the work of `origin`.
    pub fn hop(
        &mut self,
        origin: Stream,
        stream: Stream,
        launch: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if stream != origin {
            stream.follow(origin, *self.ready)?;
        }
        let launched = launch(self);
        // After a refusal `stream` still waits for `origin`, so the proxy is not idle until it has.
        // A failure here must not make the caller launch again. It can only be a fault of the whole
        // context, which the program's next call returns.
        match stream == origin || launched.is_err() {
            true => self.done.record(stream).logged(),
            false => origin.follow(stream, *self.done).logged(),
        };
        launched
    }

    /// The stream that a hop into `fence` goes to.
    pub fn stream(&mut self, fence: &Arc<Fence>, priority: i32) -> Result<Stream> {
        let own = self.stream_in(fence, priority).map(|it| *it.stream);
        own.or_else(|cause| fence.overflow.ok_or(cause))
    }

    pub fn stream_in(&mut self, fence: &Arc<Fence>, priority: i32) -> Result<&mut InternalStream> {
        let known = self.streams.iter().position(|it| it.is_in(fence, priority));
        let position = known.unwrap_or(self.streams.len());
        if known.is_none() {
            self.streams.push(InternalStream::new(fence, priority)?);
        }
        Ok(&mut self.streams[position])
    }

    /// A stream whose next work starts no sooner than the next in `stream`, but beside it.
    pub fn branch(&mut self, stream: Stream, fence: &Arc<Fence>, priority: i32) -> Result<Stream> {
        let branch = *self.stream_in(fence, priority)?.stream;
        branch.follow(stream, *self.ready).map(|()| branch)
    }

    pub fn drop_stale_streams(&mut self, allocation: &Allocation, deferred: &DeferredDrop) {
        if std::mem::replace(&mut self.generation, allocation.generation) != allocation.generation {
            let stale = self.streams.extract_if(.., |it| it.is_stale(allocation));
            stale.for_each(|it| deferred.behind(*it.stream, it));
        }
    }
}

impl StreamProxies {
    /// Runs `work` with the proxy of the stream that has this `id`, from within
    /// [`super::ProgramStreams::with`].
    pub fn with<T>(&self, id: u64, work: impl FnOnce(&mut StreamProxy) -> Result<T>) -> Result<T> {
        let proxy = self.serving(id)?;
        let mut proxy = proxy.lock();
        proxy.id = id;
        work(&mut proxy)
    }

    pub fn are_busy(&self) -> bool {
        self.ends().into_iter().any(Event::is_pending)
    }

    /// Whether their context has had an error from which it cannot recover.
    pub fn have_faulted(&self) -> bool {
        self.ends().into_iter().any(Event::has_faulted)
    }

    fn ends(&self) -> Vec<Event> {
        self.0.lock().iter().map(|it| it.done).collect()
    }

    fn serving(&self, id: u64) -> Result<Arc<Mutex<StreamProxy>>> {
        let mut entries = self.0.lock();
        let is_idle = |it: &Entry| Arc::strong_count(&it.proxy) == 1 && !it.done.is_pending();
        let own = entries.iter().position(|it| it.id == id);
        if let Some(position) = own.or_else(|| entries.iter().position(is_idle)) {
            entries[position].id = id;
            return Ok(entries[position].proxy.clone());
        }
        let _relaxed = RelaxedCapture::begin();
        let (ready, done) = (OwnedEvent::new()?, OwnedEvent::new()?);
        let ((queue, save_area, counters, streams, generation), end) = (Default::default(), *done);
        let proxy =
            StreamProxy { id, queue, save_area, counters, streams, generation, ready, done };
        let proxy = Arc::new(Mutex::new(proxy));
        entries.push(Entry { id, done: end, proxy: proxy.clone() });
        Ok(proxy)
    }
}
