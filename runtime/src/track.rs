//! A stream of smcc's own inside a fence, with what its launches use on the device.

use std::sync::Arc;

use crate::cuda::{Result, Status, Stream};
use crate::fence::Fence;
use crate::graveyard::Graveyard;
use crate::partition::Partition;
use crate::pool::Pooled;
use crate::sharing::Book;

// Fields drop in order: the stream before its fence.
pub struct Track {
    stream: Owned,
    pub fence: Arc<Fence>,
    pub priority: i32,
    /// The stream's launches never overlap, so one queue serves them all.
    queue: Option<Pooled<u64>>,
    /// The last book from which a crew in this stream has had a ticket.
    book: Option<Arc<Pooled<Book>>>,
}

struct Owned(Stream);

impl Track {
    /// Takes over `stream`, which is inside `fence`.
    pub fn new(stream: Stream, fence: &Arc<Fence>, priority: i32) -> Self {
        Self { stream: Owned(stream), fence: fence.clone(), priority, queue: None, book: None }
    }

    pub fn stream(&self) -> Stream {
        self.stream.0
    }

    pub fn is_in(&self, fence: &Arc<Fence>, priority: i32) -> bool {
        Arc::ptr_eq(&self.fence, fence) && self.priority == priority
    }

    pub fn queue(&mut self, partition: &Partition) -> Result<u64> {
        self.queue = self.queue.take().or_else(|| partition.spare_queue());
        self.queue.as_deref().copied().ok_or(Status::NOT_READY)
    }

    /// Keeps `book` from being used again while a crew that is launched now may look into it. A
    /// crew can start long after its launch has ended.
    pub fn hold(&mut self, book: &Arc<Pooled<Book>>, graveyard: &Graveyard) {
        if let Some(last) = self.book.replace(book.clone()).filter(|it| !Arc::ptr_eq(it, book)) {
            graveyard.bury_behind(self.stream(), last);
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.destroy();
    }
}
