//! A process's partition of each GPU, made when it first needs one there.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use smcc_abi::dispatch::Room;
use smcc_abi::ledger::{self as format, Record};
use smcc_abi::settings::Routing;

use crate::cuda::{Context, Device, RelaxedCapture, Result, Status, api};
use crate::fence::Fence;
use crate::kernel::Kernels;
use crate::lane::Lanes;
use crate::queues::Queues;
use crate::{SETTINGS, ledger, warn};

/// For each device that has been tried. A failure is kept, so as to be reported once.
static PARTITIONS: RwLock<Vec<(Device, Result<Arc<Partition>>)>> = RwLock::new(Vec::new());

// Fields drop in order: streams before their fence, and the primary context last.
pub struct Partition {
    pub sms: u32,
    pub routing: Routing,
    pub kernels: Kernels,
    pub lanes: Lanes,
    /// The highest priority of any stream that has launched.
    top_priority: AtomicI32,
    queues: Mutex<Result<Queues>>,
    pub fence: Fence,
    pub primary: Primary,
}

/// A hold on a device's primary context, to which green contexts belong.
pub struct Primary {
    pub device: Device,
    pub context: Context,
}

impl Drop for Primary {
    fn drop(&mut self) {
        _ = self.device.release_primary();
    }
}

impl Partition {
    /// The partition whose primary context is `context`.
    pub fn of_context(context: Context) -> Option<Arc<Self>> {
        let is_it = |partition: &&Arc<Self>| partition.primary.context == context;
        let known = PARTITIONS.read().iter().flat_map(|(_, it)| it).find(is_it).cloned();
        known.or_else(|| Self::of_device(context.device().ok()?).ok().filter(|it| is_it(&it)))
    }

    /// The context of the fence that holds the work of `context`, or else `context` itself.
    pub fn fenced(context: Context) -> Context {
        let green = Self::of_context(context).and_then(|it| it.fence.enter(Ok).ok()?);
        green.map_or(context, |(_, fenced)| fenced)
    }

    pub fn of_device(device: Device) -> Result<Arc<Self>> {
        let mut partitions = PARTITIONS.write();
        if let Some((_, partition)) = partitions.iter().find(|(it, _)| *it == device) {
            return partition.clone();
        }
        let partition = Self::new(device).map(Arc::new);
        if let Err(status) = partition {
            warn(format_args!(
                "cannot partition GPU {} ({status}): kernels use all of it",
                device.0
            ));
        }
        partitions.push((device, partition.clone()));
        partition
    }

    fn new(device: Device) -> Result<Self> {
        let settings = SETTINGS.as_ref().ok_or(Status::NOT_SUPPORTED)?;
        let _relaxed = RelaxedCapture::begin();
        let primary = Primary { device, context: device.retain_primary()? };
        let device_sms = device.sms()?;
        let sms = settings.size.sms(device_sms).min(device_sms);
        let fence = Fence::around(device, sms)?;
        let record = format::Partition { device: device.0, device_sms, sms, fence_sms: fence.sms };
        ledger::append(&Record::Partition(record));
        // This waits for the GPU, which is safe only now, before any of the program's kernels runs.
        let queues = Mutex::new(match settings.routing {
            Routing::Fence => Err(Status::NOT_SUPPORTED),
            _ => primary.context.enter(|| Queues::new(&fence, sms)),
        });
        let (kernels, lanes, top_priority) = Default::default();
        Ok(Self {
            sms,
            routing: settings.routing,
            kernels,
            lanes,
            top_priority,
            queues,
            fence,
            primary,
        })
    }

    /// Lets go of a device whose primary context is about to end, which a live fence prevents.
    pub fn dissolve(device: Device) {
        let dissolved: Vec<_> =
            PARTITIONS.write().extract_if(.., |(it, _)| *it == device).collect();
        for partition in dissolved.into_iter().flat_map(|(_, partition)| partition) {
            _ = partition.primary.context.enter(|| api::cuCtxSynchronize().result());
        }
    }

    /// Forgets every function handle, since the driver may give them out again.
    pub fn forget_kernels() {
        PARTITIONS.read().iter().flat_map(|(_, it)| it).for_each(|it| it.kernels.clear());
    }

    /// Notes a launch at `priority`, and says whether there has been one at a higher.
    pub fn is_outranked(&self, priority: i32) -> bool {
        self.top_priority.fetch_min(priority, Relaxed) < priority
    }

    pub fn room(&self, workers_per_sm: u32) -> Room {
        Room { partition_sms: self.sms, fence_sms: self.fence.sms, workers_per_sm }
    }

    pub fn with_queues<T>(&self, work: impl FnOnce(&mut Queues) -> Result<T>) -> Result<T> {
        work(self.queues.lock().as_mut().map_err(|status| *status)?)
    }
}
