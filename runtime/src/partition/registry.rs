//! This process's partitions, and which of them holds the work of a stream or a context.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Partition;
use crate::cuda::{self, Context, Device, Result, Stream, api};
use crate::tenant::Tenant;
use crate::{graph, warn};

/// A tenant's id, and a device.
type Key = (u32, Device);

/// All that have been tried. A failure is kept, so as to be reported once.
static PARTITIONS: RwLock<Vec<(Key, Result<Arc<Partition>>)>> = RwLock::new(Vec::new());
/// The ids of the streams that the program has bound.
static BOUND: RwLock<Vec<(u64, Arc<Partition>)>> = RwLock::new(Vec::new());

impl Partition {
    /// The partition that holds the work of `stream`.
    pub fn of_stream(stream: Stream) -> Option<Arc<Self>> {
        let bound = BOUND.read();
        let id = (!bound.is_empty()).then(|| stream.id().ok()).flatten();
        let partition = bound.iter().find(|(it, _)| Some(*it) == id).map(|(_, it)| it.clone());
        drop(bound);
        partition.or_else(|| Self::of_context(Self::unfenced(stream.context().ok()?)))
    }

    /// The program's partition whose primary context is `context`.
    pub fn of_context(context: Context) -> Option<Arc<Self>> {
        let tenant = (context != Context::default()).then(Tenant::of_program)??;
        let is_it = |it: &&Arc<Self>| it.primary.context == context && it.tenant.id == tenant.id;
        let known = PARTITIONS.read().iter().flat_map(|(_, it)| it).find(is_it).cloned();
        known.or_else(|| Self::of_device(context.device().ok()?).filter(|it| is_it(&it)))
    }

    pub fn of_device(device: Device) -> Option<Arc<Self>> {
        Self::of(Tenant::of_program()?, device).ok()
    }

    pub fn of(tenant: &Arc<Tenant>, device: Device) -> Result<Arc<Self>> {
        let (key, mut partitions) = ((tenant.id, device), PARTITIONS.write());
        if let Some((_, partition)) = partitions.iter().find(|(it, _)| *it == key) {
            return partition.clone();
        }
        let partition = Self::new(tenant, device).inspect_err(|status| {
            warn(format_args!(
                "cannot partition GPU {} ({status}): kernels use all of it",
                device.0
            ));
        });
        partitions.push((key, partition.clone()));
        partition
    }

    /// The context of the fence that holds the work of `context`, or else `context` itself.
    pub fn fenced(context: Context) -> Context {
        Self::of_context(context).map_or(context, |it| it.told_context)
    }

    /// The other way round.
    pub fn unfenced(context: Context) -> Context {
        let partitions = PARTITIONS.read();
        let fenced = partitions.iter().flat_map(|(_, it)| it).find(|it| it.told_context == context);
        fenced.map_or(context, |it| it.primary.context)
    }

    pub fn all() -> Vec<Arc<Self>> {
        PARTITIONS.read().iter().flat_map(|(_, it)| it).cloned().collect()
    }

    /// With no partition, `stream` goes back to the program's.
    pub fn bind(stream: Stream, partition: Option<Arc<Self>>) -> Result<()> {
        if partition.is_none() && BOUND.read().is_empty() {
            return Ok(());
        }
        let (id, mut bound) = (stream.id()?, BOUND.write());
        bound.retain(|(it, _)| *it != id);
        bound.extend(partition.map(|it| (id, it)));
        Ok(())
    }

    /// Waits for the work of the chosen partitions, and lets go of them. A primary context cannot
    /// end while a fence lives.
    pub fn dissolve(is_chosen: impl Fn(&Self) -> bool) {
        for partition in Self::all().into_iter().filter(|it| is_chosen(it)) {
            let is_it = |it: &Arc<Self>| Arc::ptr_eq(it, &partition);
            BOUND.write().retain(|(_, it)| !is_it(it));
            PARTITIONS.write().retain(|(_, it)| !it.as_ref().is_ok_and(is_it));
            _ = partition.primary.context.enter(|| {
                _ = api::cuCtxSynchronize();
                partition.sharing.dismiss_steward(partition.is_busy());
                graph::release(&partition);
                partition.probing.close();
                partition.graveyard.sweep();
                if partition.tenant.is_on_one_gpu() {
                    cuda::unshare(partition.tenant.ledger.counters);
                }
                drop(partition);
                Ok(())
            });
        }
    }

    /// Forgets every function handle, since the driver may give them out again. Crews are added to
    /// an open launch by its handle, so those must end first.
    pub fn forget_kernels() {
        for partition in Self::all() {
            partition.sharing.await_last_crews(partition.primary.context);
            partition.probing.forget_kernels(partition.primary.context);
            partition.kernels.clear();
        }
    }
}
