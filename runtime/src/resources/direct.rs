//! The program's own streams that are made inside its fence, so that their launches need no hop.
//!
//! Only a non-blocking stream can be, since a green context's are never ordered with the legacy
//! one.

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::FenceStream;
use crate::cuda::Stream;

#[derive(Default)]
pub struct DirectStreams(RwLock<FxHashMap<Stream, FenceStream>>);

impl DirectStreams {
    pub fn add(&self, stream: FenceStream) {
        self.0.write().insert(*stream, stream);
    }

    /// For a stream that the program is about to destroy. Returns whether it was one of these.
    pub fn remove(&self, stream: Stream) -> bool {
        self.0.write().remove(&stream).map(FenceStream::disown).is_some()
    }

    pub fn contains(&self, stream: Stream) -> bool {
        self.0.read().contains_key(&stream)
    }
}
