//! One probe's maps on one GPU, and the launches that may still write to them.

use parking_lot::Mutex;

use crate::cuda::{Event, Stream};
use crate::native;

/// Its memory is another's once only the collector holds this and it [`Arena::is_idle`]. So it is
/// held from before a launch until that has been marked.
pub struct Arena {
    pub probe: u32,
    pub address: u64,
    /// Events that follow the last launch in a stream, by the stream's id. There are none if one
    /// could not be recorded, after which it is never known to be idle.
    marks: Mutex<Option<Vec<(u64, Event)>>>,
}

impl Arena {
    pub fn new(probe: u32, address: u64) -> Self {
        Self { probe, address, marks: Mutex::new(Some(Vec::new())) }
    }

    /// Notes that all the work that is now in `stream` may use it.
    pub fn mark(&self, stream: Stream, is_native: bool) {
        let mark = |marks: &mut Vec<(u64, Event)>| {
            let id = stream.id()?;
            let own = marks.iter().position(|(it, _)| *it == id);
            let spare = || {
                native::record_postponed();
                marks.iter().position(|(_, it)| !it.is_pending())
            };
            let position = match own.or_else(spare) {
                Some(position) => position,
                None => {
                    marks.push((id, Event::new()?));
                    marks.len() - 1
                }
            };
            marks[position].0 = id;
            let event = marks[position].1;
            if is_native { native::postpone(event, stream) } else { event.record(stream) }
        };
        self.marks.lock().take_if(|it| mark(it).is_err());
    }

    pub fn is_idle(&self) -> bool {
        let marks = self.marks.lock().clone();
        native::record_postponed();
        marks.is_some_and(|it| it.into_iter().all(|(_, it)| !it.is_pending()))
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        native::record_postponed();
        self.marks.get_mut().iter().flatten().for_each(|(_, it)| it.destroy());
    }
}
