//! This process's partitions, and which of them holds the work of a stream or a context.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::Partition;
use crate::cuda::{Context, Device, RelaxedCapture, Stream};
use crate::error::{Logged, Result, warn};
use crate::resources::Tenant;

/// For how long a partition that is closed waits for other threads to let go of it.
const PATIENCE: Duration = Duration::from_millis(200);

/// It is never held across a call to the driver.
static TABLE: RwLock<Table> = RwLock::new(Table { slots: Vec::new(), bound: Vec::new() });
/// Whether the program has ever bound a stream.
static HAS_BOUND: AtomicBool = AtomicBool::new(false);

/// A partition that is being made, or has been. A failure is kept, so as to be reported once.
type Slot = Arc<OnceLock<Result<Arc<Partition>>>>;

struct Table {
    slots: Vec<(Key, Slot)>,
    /// By the ids of the streams that the program has bound.
    bound: Vec<(u64, Arc<Partition>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    pub tenant: u32,
    pub owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Primary(Device),
    /// A context from `cuCtxCreate`.
    Created(Context),
}

/// Makes the partition if there is none. That waits for all the context's work, so it is done when
/// the program gets the context.
pub fn open(tenant: &Arc<Tenant>, owner: Owner) -> Result<Arc<Partition>> {
    let (key, mut table) = (Key { tenant: tenant.id, owner }, TABLE.write());
    let known = table.slots.iter().find(|(it, _)| *it == key).map(|(_, it)| it.clone());
    let slot = known.unwrap_or_else(|| {
        let slot = Arc::new(OnceLock::new());
        table.slots.push((key, slot.clone()));
        slot
    });
    drop(table);
    let create = || match owner {
        Owner::Primary(device) => {
            // This outlives the partition's own hold, should that fail with the context current.
            let primary = device.retain_primary()?;
            primary.context.enter(|| Partition::new(tenant, Some(device.retain_primary()?)))
        }
        Owner::Created(context) => context.enter(|| Partition::new(tenant, None)),
    };
    let explain = |error: &_| {
        warn(format_args!("cannot make a partition, so kernels use the whole GPU: {error}"))
    };
    slot.get_or_init(|| create().inspect_err(explain)).clone()
}

/// Waits for the work of the chosen partitions, and lets go of them. `release` drops what else
/// refers to each.
pub fn close(is_chosen: impl Fn(Key) -> bool, release: impl Fn(&Arc<Partition>)) {
    let slots = Vec::from_iter(TABLE.write().slots.extract_if(.., |(key, _)| is_chosen(*key)));
    for partition in slots.into_iter().filter_map(|(_, it)| it.get()?.clone().ok()) {
        TABLE.write().bound.retain(|(_, it)| !Arc::ptr_eq(it, &partition));
        let context = partition.resources.context;
        let close = || {
            let _relaxed = RelaxedCapture::begin();
            partition.close();
            release(&partition);
            // A graph that has run in several partitions leaves what it used with the last.
            all().iter().chain([&partition]).for_each(|it| it.resources.deferred.sweep());
            drop_now(partition);
            Ok(())
        };
        context.enter(close).logged();
    }
}

/// Another thread may be looking at it. It is leaked rather than left for that thread to drop,
/// since its addresses and handles may by then be the program's.
fn drop_now(mut partition: Arc<Partition>) {
    let start = Instant::now();
    while let Err(shared) = Arc::try_unwrap(partition) {
        if start.elapsed() > PATIENCE {
            log::warn!("a partition that has been closed is still in use, and is leaked");
            return std::mem::forget(shared);
        }
        std::thread::yield_now();
        partition = shared;
    }
}

pub fn all() -> Vec<Arc<Partition>> {
    TABLE.read().partitions().cloned().collect()
}

pub fn find(is_it: impl Fn(&Partition) -> bool) -> Option<Arc<Partition>> {
    TABLE.read().partitions().find(|it| is_it(it)).cloned()
}

pub fn of_stream(stream: Stream) -> Option<Arc<Partition>> {
    bound_to(stream).or_else(|| of_context(stream.context().ok()?))
}

pub fn bound_to(stream: Stream) -> Option<Arc<Partition>> {
    let bound = |id| TABLE.read().bound.iter().find(|(it, _)| *it == id).map(|(_, it)| it.clone());
    HAS_BOUND.load(SeqCst).then(|| stream.id().ok()).flatten().and_then(bound)
}

/// The program's partition in `context`, which may also be that of its first fence.
pub fn of_context(context: Context) -> Option<Arc<Partition>> {
    let tenant = (context != Context::default()).then(Tenant::of_program)??;
    let is_it = |it: &&Arc<Partition>| {
        let resources = &it.resources;
        resources.tenant.id == tenant.id
            && (resources.context == context
                || resources.allocations.initial.fence.context == context)
    };
    let table = TABLE.read();
    let known = table.partitions().find(is_it).cloned();
    if known.is_some() || table.slots.iter().any(|(it, _)| it.owner == Owner::Created(context)) {
        return known;
    }
    drop(table);
    // The program has got the context by a call that passed no hook, or it is a green one of its
    // own.
    open(tenant, Owner::Primary(context.device().ok()?)).ok().filter(|it| is_it(&it))
}

pub fn current() -> Option<Arc<Partition>> {
    of_context(Context::current().ok()?)
}

/// The context that the program knows `context` by, which may be a fence's.
pub fn as_the_program_sees(context: Context) -> Context {
    let fenced = find(|it| it.resources.allocations.initial.fence.context == context);
    fenced.map_or(context, |it| it.resources.context)
}

/// With no partition, `stream` goes back to the program's. That is also for one that is about to be
/// destroyed.
pub fn bind(stream: Stream, partition: Option<Arc<Partition>>) -> Result<()> {
    all().iter().for_each(|it| it.let_go_of(stream));
    if !HAS_BOUND.fetch_or(partition.is_some(), SeqCst) && partition.is_none() {
        return Ok(());
    }
    let (id, bound) = (stream.id()?, &mut TABLE.write().bound);
    bound.retain(|(it, _)| *it != id);
    bound.extend(partition.map(|it| (id, it)));
    Ok(())
}

impl Table {
    fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.slots.iter().filter_map(|(_, it)| it.get()?.as_ref().ok())
    }
}
