//! The program's own streams that are made inside its fence, so that their launches need no hop.
//!
//! Only a non-blocking stream can be, since a green context's are never ordered with the legacy one.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, ThreadId};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use crate::cuda::{Event, Result, Status, Stream};
use crate::partition::Partition;
use crate::sharing;

/// The streams in which a capture has begun and not ended.
static CAPTURES: Mutex<Vec<(Stream, Option<ThreadId>)>> = Mutex::new(Vec::new());

/// Events that are yet to be recorded in their streams. It is locked after [`CAPTURES`].
static POSTPONED: Mutex<Vec<(Event, Stream)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Natives(RwLock<FxHashMap<Stream, (Native, AtomicBool)>>);

#[derive(Clone, Copy)]
pub struct Native {
    /// What the program asked for, and what the stream has.
    pub asked_priority: i32,
    pub priority: i32,
}

impl Partition {
    pub fn create_stream(&self, priority: i32) -> Result<Stream> {
        let (highest, lowest) = Stream::priorities()?;
        let asked_priority = priority.clamp(highest, lowest);
        let priority = sharing::priority(self.stance()?.view.class, asked_priority);
        let stream = self.told.fence.stream(priority)?;
        self.natives
            .0
            .write()
            .insert(stream, (Native { asked_priority, priority }, AtomicBool::new(false)));
        Ok(stream)
    }

    /// A stream's work outlives it, so from now on an event tells of that.
    pub fn forget_stream(&self, stream: Stream) {
        let has_work = self.natives.0.read().get(&stream).is_some_and(|(_, it)| it.load(SeqCst));
        if has_work && !stream.is_capturing() {
            let mark = || self.lanes.with(stream, |lane| lane.hop(stream, stream, |_| Ok(())));
            _ = self.primary.context.enter(mark);
        }
        self.natives.0.write().remove(&stream);
    }
}

impl Natives {
    pub fn get(&self, stream: Stream) -> Option<Native> {
        self.0.read().get(&stream).map(|(it, _)| *it)
    }

    /// Notes that work has gone into `stream` with no event after it.
    pub fn note_work(&self, stream: Stream) {
        self.0.read().get(&stream).inspect(|(_, has_work)| has_work.store(true, SeqCst));
    }

    /// Asking about a stream that is being captured spoils the capture, and any stream can join one.
    /// So none is asked about during any, and they count as idle.
    pub fn are_busy(&self) -> bool {
        let captures = CAPTURES.lock();
        let is_busy = |(stream, (_, has_work)): (&Stream, &(_, AtomicBool))| {
            let is_busy = has_work.swap(false, SeqCst) && stream.is_pending();
            has_work.fetch_or(is_busy, SeqCst);
            is_busy
        };
        captures.is_empty() && self.0.read().iter().any(is_busy)
    }
}

impl Drop for Natives {
    /// They would have ended with the primary context.
    fn drop(&mut self) {
        self.0.get_mut().keys().for_each(|it| it.destroy());
    }
}

/// Has `event` follow all the work in a native `stream`, as of [`record_postponed`]. A record after
/// each launch would take half as long again.
pub fn postpone(event: Event, stream: Stream) -> Result<()> {
    let captures = CAPTURES.lock();
    // Any stream can join a capture, which would then take the event too.
    if !captures.is_empty() {
        return event.record(stream);
    }
    let mut postponed = POSTPONED.lock();
    if !postponed.contains(&(event, stream)) {
        postponed.push((event, stream));
    }
    Ok(())
}

/// A record fails only with its whole context, whose work has then ended.
pub fn record_postponed() {
    POSTPONED.lock().drain(..).for_each(|(event, stream)| _ = event.record(stream));
}

/// `call` may begin or end a capture in `stream`, and perhaps destroys it.
pub fn change_capture(stream: Stream, destroys: bool, call: impl FnOnce() -> Status) -> Status {
    let mut captures = CAPTURES.lock();
    let key = (stream, stream.is_per_thread().then(|| thread::current().id()));
    record_postponed();
    let status = call();
    captures.retain(|it| *it != key);
    captures.extend((!destroys && stream.is_capturing()).then_some(key));
    status
}
