//! The short way for a launch that is like an earlier one, and needs only the program's own call.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::kernel::Launch;
use super::{Partition, gate, partitions};
use crate::cuda::{Context, Stream, tracer};
use crate::resources::repeats::{Epoch, Key, Repeat};
use crate::resources::{ProgramStream, Resources, backlog, capture};

/// A stream, with the current context if it is a default one, and what it belongs to.
type Found = (Option<(Stream, Context)>, Weak<Partition>, Weak<ProgramStream>);

thread_local!(static LAST: RefCell<Found> = const { RefCell::new((None, Weak::new(), Weak::new())) });

/// Makes the launch, if there is a plan for it that still holds. One that the driver refuses is left
/// for a new plan, since the program may have changed the kernel's attributes.
pub fn launch(launch: &Launch<'_>) -> Option<()> {
    let key = Key::new(launch.function, launch.details?).filter(|_| !capture::is_any())?;
    let (partition, stream) = find(launch.stream).filter(|(it, _)| it.anchor.get().is_none())?;
    let resources @ Resources { streams, signals, .. } = &*partition.resources;
    let pace = streams.with(&stream, |state| {
        let repeat = state.repeats.take(&key, resources.epoch())?;
        let is_confined = repeat.until != 0 && signals.gpu.taken.load(Relaxed) & repeat.until != 0;
        // No gate is added once the scheduler has stopped.
        let _launching = (!is_confined).then(|| partition.scheduler.begin_launch())??;
        tracer::place(launch.stream);
        let pace = gate::add(resources, (launch.stream, state), repeat.gate).ok()?;
        backlog::submit(|| (launch.original)(launch.stream)).ok()?;
        stream.note_work();
        repeat.counters.into_iter().flatten().for_each(|it| it.add(1));
        state.unnoted += repeat.microseconds;
        if state.unnoted >= backlog::LONG_LAUNCH {
            resources.backlog.note(std::mem::take(&mut state.unnoted));
        }
        Some(pace)
    })?;
    pace.wait(resources);
    Some(())
}

/// For a launch that has had a plan in `epoch`, which may or may not be one to `repeat`.
pub fn remember(
    launch: &Launch<'_>,
    (resources, stream): (&Resources, &ProgramStream),
    epoch: Epoch,
    repeat: Option<Repeat>,
) {
    if let Some(key) = launch.details.and_then(|it| Key::new(launch.function, it)) {
        resources.streams.with(stream, |it| it.repeats.set(key, epoch, repeat));
    }
}

/// A thread mostly launches in the stream in which it last did. A partition lets go of a stream
/// that is destroyed, or bound to another.
fn find(handle: Stream) -> Option<(Arc<Partition>, Arc<ProgramStream>)> {
    let is_default = handle.is_legacy() || handle.is_per_thread();
    let id = Some((handle, if is_default { Context::current().ok()? } else { Context::default() }));
    let find = |(last, partition, stream): &mut Found| {
        (*last == id).then(|| partition.upgrade().zip(stream.upgrade())).flatten().or_else(|| {
            let owner = partitions::of_stream(handle)?;
            let known = owner.resources.streams.get(handle).ok()?;
            (*last, *partition, *stream) = (id, Arc::downgrade(&owner), Arc::downgrade(&known));
            Some((owner, known))
        })
    };
    LAST.try_with(|last| find(&mut *last.try_borrow_mut().ok()?)).ok()?
}
