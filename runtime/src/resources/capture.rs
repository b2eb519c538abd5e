//! Knows whether any stream is being captured. To ask the driver about the work of such a stream,
//! or of its context, would invalidate the capture, and any stream can join one.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::cuda::{Context, Event, Status, Stream};
use crate::error::{Logged, Result};

static CAPTURES: Mutex<Captures> =
    Mutex::new(Captures { streams: Vec::new(), postponed: Vec::new() });
/// Whether that lists any stream.
static IS_ANY: AtomicBool = AtomicBool::new(false);

/// A per-thread stream comes with its thread.
type Key = (Stream, Option<ThreadId>);

struct Captures {
    /// Those in which a capture has begun, or is about to.
    streams: Vec<(Key, Context)>,
    /// Events that are yet to be recorded in their streams.
    postponed: Vec<(Event, Stream)>,
}

pub fn is_any() -> bool {
    IS_ANY.load(SeqCst)
}

/// Runs `work` unless there is a capture. None begins meanwhile.
pub fn unless_any<T>(work: impl FnOnce() -> T) -> Option<T> {
    let captures = CAPTURES.lock();
    captures.streams.is_empty().then(work)
}

/// `call` may begin or end a capture in `stream`.
pub fn change(stream: Stream, call: impl FnOnce() -> Status) -> Status {
    let (key, context) = (key(stream), stream.context().unwrap_or_default());
    let mut captures = CAPTURES.lock();
    captures.record_postponed();
    captures.streams.push((key, context));
    IS_ANY.store(true, SeqCst);
    drop(captures);
    let status = call();
    if !stream.is_capturing() {
        CAPTURES.lock().remove(|it| it.0 == key);
    }
    status
}

/// `call` destroys `stream`, which ends any capture in it.
pub fn destroy(stream: Stream, call: impl FnOnce() -> Status) -> Status {
    let mut captures = CAPTURES.lock();
    captures.record_postponed();
    call().and_so(|| captures.remove(|it| it.0 == key(stream)))
}

/// For contexts that are about to end, with their captures.
pub fn forget(contexts: [Context; 2]) {
    CAPTURES.lock().remove(|it| contexts.contains(&it.1));
}

/// Has `event` follow all the work in `stream`, as of [`record_postponed`]. To record it after each
/// launch would make a launch take half as long again.
pub fn postpone(event: Event, stream: Stream) -> Result<()> {
    let mut captures = CAPTURES.lock();
    // The stream could join a capture, which would then take the event too.
    if !captures.streams.is_empty() {
        return event.record(stream);
    }
    if !captures.postponed.contains(&(event, stream)) {
        captures.postponed.push((event, stream));
    }
    Ok(())
}

pub fn record_postponed() {
    CAPTURES.lock().record_postponed();
}

impl Captures {
    fn remove(&mut self, has_ended: impl Fn(&(Key, Context)) -> bool) {
        self.streams.retain(|it| !has_ended(it));
        IS_ANY.store(!self.streams.is_empty(), SeqCst);
    }

    /// A record fails only with its whole context, whose work has then ended.
    fn record_postponed(&mut self) {
        for (event, stream) in self.postponed.drain(..) {
            event.record(stream).logged();
        }
    }
}

fn key(stream: Stream) -> Key {
    (stream, stream.is_per_thread().then(|| thread::current().id()))
}
