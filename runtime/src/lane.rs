//! The hop: a launch leaves the program's stream for one inside the fence, between two events.
//!
//! Making the green context current instead would cost less, but its default stream is not ordered
//! with the program's other streams, and it has no per-thread stream.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::cuda::{Event, RelaxedCapture, Result, Stream};
use crate::fence::Fence;

/// Carries the launches of one of the program's streams at a time, so they never overlap.
pub struct Lane {
    /// Inside the fence. With none, launches stay in the program's stream.
    stream: Option<Stream>,
    ready: Event,
    /// Follows the lane's last launch.
    done: Event,
    pub queue: Option<u64>,
}

impl Lane {
    /// Runs `launch` on a stream inside the fence, in its place among the work of `home`.
    pub fn hop(&self, home: Stream, launch: impl FnOnce(Stream) -> Result<()>) -> Result<()> {
        let stream = self.stream.unwrap_or(home);
        if stream != home {
            stream.follow(home, self.ready)?;
        }
        launch(stream)?;
        // The kernel is launched, so a failure now must not make the caller launch it again. It can
        // only be a fault of the whole context, which the program's next call returns.
        _ = if stream == home { self.done.record(home) } else { home.follow(stream, self.done) };
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.stream.into_iter().for_each(Stream::destroy);
        self.ready.destroy();
        self.done.destroy();
    }
}

/// As many lanes as the program has had busy streams at once. An idle lane passes to any stream
/// that needs one, so nothing has to be told when a stream or a thread ends.
#[derive(Default)]
pub struct Lanes {
    entries: Mutex<Vec<Entry>>,
    /// Held alone for the legacy stream, and shared for the streams that are ordered with it.
    legacy: RwLock<()>,
}

struct Entry {
    /// The id of the stream that it serves.
    home: u64,
    priority: i32,
    lane: Arc<Mutex<Lane>>,
}

impl Lanes {
    /// Runs `work` with the lane of `home`. A hop is several calls, so meanwhile no other thread
    /// may launch anything that the driver would have kept from overlapping with it.
    pub fn with<T>(
        &self,
        home: Stream,
        priority: i32,
        fence: &Fence,
        work: impl FnOnce(&mut Lane) -> Result<T>,
    ) -> Result<T> {
        let _alone = home.is_legacy().then(|| self.legacy.write());
        let _shared = (!home.is_legacy() && home.is_blocking()?).then(|| self.legacy.read());
        work(&mut self.serving(home, priority, fence)?.lock())
    }

    fn serving(&self, home: Stream, priority: i32, fence: &Fence) -> Result<Arc<Mutex<Lane>>> {
        let (home, mut entries) = (home.id()?, self.entries.lock());
        let is_idle = |it: &Entry| {
            it.priority == priority
                && Arc::strong_count(&it.lane) == 1
                && !it.lane.lock().done.is_pending()
        };
        let own = entries.iter().position(|it| it.home == home);
        if let Some(position) = own.or_else(|| entries.iter().position(is_idle)) {
            entries[position].home = home;
            return Ok(entries[position].lane.clone());
        }
        let _relaxed = RelaxedCapture::begin();
        let (stream, ready, done) = (fence.stream(priority)?, Event::new()?, Event::new()?);
        let lane = Arc::new(Mutex::new(Lane { stream, ready, done, queue: None }));
        entries.push(Entry { home, priority, lane: lane.clone() });
        Ok(lane)
    }
}
