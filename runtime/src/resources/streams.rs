//! What is kept for each of the program's streams that has had work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::{Repeats, capture};
use crate::cuda::{Event, OwnedEvent, RelaxedCapture, Stream};
use crate::error::Result;

/// Nothing tells when a thread's own stream ends, so beyond this many the idle ones are forgotten.
const MOST_STREAMS: usize = 1024;
/// How many gates the host may be ahead of the GPU while it is paced.
const PACED_GATES: usize = 4;

#[derive(Default)]
pub struct ProgramStreams {
    by_id: RwLock<FxHashMap<u64, Arc<ProgramStream>>>,
    /// Held alone for the legacy stream, and shared for the streams that are ordered with it.
    legacy: RwLock<()>,
}

pub struct ProgramStream {
    pub id: u64,
    pub handle: Stream,
    is_blocking: bool,
    /// Whether work may have gone into it with no event after it.
    has_work: AtomicBool,
    state: Mutex<StreamState>,
}

#[derive(Default)]
pub struct StreamState {
    pub repeats: Repeats,
    /// The microseconds of work that may still follow its last gate.
    pub ungated: f32,
    /// Those of repeats that the backlog has yet to be told of.
    pub unnoted: f32,
    /// Each follows one of its latest gates. The oldest comes first.
    marks: VecDeque<OwnedEvent>,
}

impl ProgramStreams {
    pub fn get(&self, handle: Stream) -> Result<Arc<ProgramStream>> {
        let id = handle.id()?;
        if let Some(known) = self.by_id.read().get(&id) {
            return Ok(known.clone());
        }
        let (is_blocking, (has_work, state)) = (handle.is_blocking()?, Default::default());
        let mut by_id = self.by_id.write();
        if by_id.len() >= MOST_STREAMS {
            by_id.retain(|_, it| it.has_work.load(SeqCst) || Arc::strong_count(it) > 1);
        }
        let new = || Arc::new(ProgramStream { id, handle, is_blocking, has_work, state });
        Ok(by_id.entry(id).or_insert_with(new).clone())
    }

    /// A hop is several calls, so while `work` runs no other thread may launch anything that the
    /// driver would have kept from overlapping with `stream`.
    pub fn with<T>(&self, stream: &ProgramStream, work: impl FnOnce(&mut StreamState) -> T) -> T {
        let is_legacy = stream.handle.is_legacy();
        let _alone = is_legacy.then(|| self.legacy.write());
        let _shared = (!is_legacy && stream.is_blocking).then(|| self.legacy.read());
        work(&mut stream.state.lock())
    }

    /// The driver is not asked for its id, since it may be in a capture.
    pub fn remove(&self, handle: Stream) -> Vec<Arc<ProgramStream>> {
        let is_it = |it: Stream| it == handle || it.is_legacy() && handle.is_legacy();
        self.by_id.write().extract_if(|_, it| is_it(it.handle)).map(|(_, it)| it).collect()
    }

    /// During a capture they cannot be asked about, and count as idle. Their context must be
    /// current.
    pub fn are_busy(&self) -> bool {
        let is_busy = |it: &Arc<ProgramStream>| {
            let is_busy = it.has_work.swap(false, SeqCst) && it.handle.is_pending();
            is_busy.then(|| it.note_work()).is_some()
        };
        let noted = || {
            let by_id = self.by_id.read();
            Vec::from_iter(by_id.values().filter(|it| it.has_work.load(Relaxed)).cloned())
        };
        // No stream is destroyed meanwhile.
        capture::unless_any(|| noted().iter().any(is_busy)).unwrap_or(false)
    }
}

impl ProgramStream {
    /// Whether other threads can ask the driver about it.
    pub fn can_be_watched(&self) -> bool {
        !self.handle.is_per_thread()
    }

    /// For one that can be watched, after work has gone into it.
    pub fn note_work(&self) {
        self.has_work.store(true, Release);
    }
}

impl StreamState {
    /// Marks a new gate. Returns the oldest mark that is kept, once there are enough.
    pub fn mark(&mut self, stream: Stream) -> Result<Option<Event>> {
        let (_relaxed, is_full) = (RelaxedCapture::begin(), self.marks.len() == PACED_GATES);
        let event =
            is_full.then(|| self.marks.pop_front()).flatten().map_or_else(OwnedEvent::new, Ok)?;
        let recorded = event.record(stream);
        self.marks.push_back(event);
        recorded.map(|()| is_full.then(|| *self.marks[0]))
    }
}
