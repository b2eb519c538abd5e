//! The green contexts that hold launches in hardware, and the streams inside them.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smcc_abi::dispatch::Room;
use smcc_registry::Units;

use super::backlog::Idle;
use crate::cuda::{Context, GreenContext, RelaxedCapture, SmGroups, Stream, api};
use crate::error::{Error, Logged, Result};

/// A new context has room for a few more streams than this. To make room for others, the driver
/// waits for all work.
const STREAMS_AT_A_TIME: usize = 32;
/// Room is made while this many are still free.
const SPARE_STREAMS: usize = 8;

pub struct Fence {
    pub units: Units,
    pub sms: u32,
    /// Counts the process's fences.
    pub serial: u32,
    /// The values of `%smid` in it, in order, once they have been found.
    pub sm_ids: OnceLock<Vec<u32>>,
    /// A fence around the whole GPU has none, and its context is the program's.
    pub green: Option<GreenContext>,
    pub context: Context,
    /// Around the whole GPU, a stream that all share while there is no room for their own. Work in
    /// a green context can go there instead, but work there has nowhere else to go.
    pub overflow: Option<Stream>,
    /// A green context is for one thread at a time.
    turn: Mutex<()>,
    /// How many streams its context has, and is known to have room for.
    streams: AtomicUsize,
    stream_room: AtomicUsize,
}

/// Where a launch can go: a fence, and how many of its SMs twins keep to.
#[derive(Clone)]
pub struct Placement {
    pub fence: Arc<Fence>,
    pub sms: u32,
}

/// A non-blocking stream inside a fence, which is destroyed when this is dropped.
pub struct FenceStream {
    stream: Stream,
    pub fence: Arc<Fence>,
    pub priority: i32,
}

impl Fence {
    /// Unless it is around the whole GPU, this waits for all the current context's work.
    pub fn new(groups: &SmGroups, units: Units) -> Result<Arc<Self>> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let _relaxed = RelaxedCapture::begin();
        let green = (units != groups.layout.all()).then(|| groups.fence(units)).transpose()?;
        Ok(Arc::new(Self {
            units,
            sms: groups.layout.sms(units),
            serial: SERIAL.fetch_add(1, Relaxed),
            sm_ids: OnceLock::new(),
            green,
            context: green.map_or_else(Context::current, GreenContext::context)?,
            overflow: green.is_none().then(|| Stream::new(0)).transpose()?,
            turn: Mutex::default(),
            streams: AtomicUsize::new(green.is_none().into()),
            stream_room: AtomicUsize::new(STREAMS_AT_A_TIME),
        }))
    }

    pub fn is_whole_gpu(&self) -> bool {
        self.green.is_none()
    }

    /// Runs `work` with the fence's context current.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (_relaxed, _turn) = (RelaxedCapture::begin(), self.green.map(|_| self.turn.lock()));
        self.context.enter(work)
    }

    /// Fails rather than have the driver wait.
    pub fn stream(self: &Arc<Self>, priority: i32) -> Result<FenceStream> {
        let has_room = self.streams.fetch_add(1, Relaxed) < self.stream_room.load(Relaxed);
        let stream = match has_room {
            true => self.create_stream(priority),
            false => Err(Error::Busy("makes room for more streams")),
        };
        let stream = stream.inspect_err(|_| self.count_stream(false))?;
        Ok(FenceStream { stream, fence: self.clone(), priority })
    }

    /// Notes that a stream of its context has been made, or else destroyed.
    pub fn count_stream(&self, is_made: bool) {
        let change = |it: usize| Some(if is_made { it + 1 } else { it.saturating_sub(1) });
        self.streams.fetch_update(Relaxed, Relaxed, change).ok();
    }

    pub fn is_short_of_streams(&self) -> bool {
        self.streams() + SPARE_STREAMS > self.stream_room.load(Relaxed)
    }

    pub fn streams(&self) -> usize {
        self.streams.load(Relaxed)
    }

    /// For the `expected` streams, and some more. The driver keeps the room of streams that have been
    /// destroyed.
    pub fn make_room_for_streams(&self, expected: usize, _: &Idle) {
        let (count, present) = (expected + STREAMS_AT_A_TIME, self.streams());
        let streams = (0..count).map_while(|_| self.create_stream(0).logged());
        Vec::from_iter(streams).into_iter().for_each(Stream::destroy);
        self.stream_room.fetch_max(present + count, Relaxed);
    }

    fn create_stream(&self, priority: i32) -> Result<Stream> {
        let (_relaxed, _turn) = (RelaxedCapture::begin(), self.turn.lock());
        self.green.map_or_else(|| Stream::new(priority), |it| it.stream(priority))
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.overflow.into_iter().for_each(Stream::destroy);
        self.green.and_then(|it| api::cuGreenCtxDestroy(it).logged());
    }
}

impl FenceStream {
    /// For a stream that the program is about to destroy.
    pub fn disown(mut self) {
        self.stream = Stream::default();
    }
}

impl Deref for FenceStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl Drop for FenceStream {
    fn drop(&mut self) {
        if self.stream != Stream::default() {
            self.stream.destroy();
        }
        self.fence.count_stream(false);
    }
}

impl Placement {
    /// All the SMs of `fence`.
    pub fn of(fence: &Arc<Fence>) -> Self {
        Self { fence: fence.clone(), sms: fence.sms }
    }

    pub fn room(&self, workers_per_sm: u32) -> Room {
        let ids = self.fence.sm_ids.get().filter(|_| self.has_spares());
        let trimmed = ids.map(|it| (self.sms, it[self.sms as usize - 1]));
        let (partition_sms, last_sm) = trimmed.unwrap_or((self.fence.sms, u32::MAX));
        Room { partition_sms, fence_sms: self.fence.sms, last_sm, workers_per_sm }
    }

    pub fn has_spares(&self) -> bool {
        self.fence.sms > self.sms
    }
}

impl PartialEq for Placement {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.fence, &other.fence) && self.sms == other.sms
    }
}
