//! What a tenant's allocations are charged, and for how long. `--memory` caps the total.
//!
//! An allocation is charged before the driver makes it and refunded after the driver has freed it,
//! so the tenant is never past its cap. No lock is held meanwhile, since a free can block.

mod array;

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smcc_registry::{MemoryUse, Tally};

pub use self::array::{Shape, Shape2d};
use super::Tenant;
use crate::cuda::{Context, Device, Status};
use crate::error::{Logged, Result, warn};
use crate::settings::SETTINGS;

/// There is none outside `smcc run`.
pub static QUOTA: LazyLock<Option<Quota>> =
    LazyLock::new(|| SETTINGS.as_ref().map(|_| Quota::default()));

#[derive(Default)]
pub struct Quota {
    tallies: Mutex<FxHashMap<Device, Arc<Tally>>>,
    /// An entry for each time that the program must let go of the holder.
    charges: Mutex<BTreeMap<Holder, Vec<Arc<Charge>>>>,
}

/// What keeps memory allocated. That of `cuMemCreate` lasts as long as any handle or mapping.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Pointer(u64),
    Array(u64),
    Handle(u64),
    /// Its start and its end.
    Mapping(u64, u64),
}

#[derive(Clone, Copy)]
pub struct Request {
    pub device: Device,
    pub bytes: u64,
    /// Pools' memory, and that of `cuMemCreate`, belongs to no context.
    pub context: Option<Context>,
}

/// It is refunded when dropped.
struct Charge {
    request: Request,
    tally: Arc<Tally>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.tally.refund(self.request.bytes);
    }
}

impl Quota {
    /// What all the tenant's processes have on a GPU.
    pub fn used(&self, device: Device) -> Result<u64> {
        Ok(self.tally(device)?.all.total())
    }

    /// Calls `make` if there is room.
    pub fn allocate(&self, request: Request, make: impl FnOnce() -> Result<Holder>) -> Result<()> {
        let Some(tally) = self.tally(request.device).logged() else { return make().map(drop) };
        if !tally.claim(request.bytes, cap().unwrap_or(u64::MAX)) {
            return Status::OUT_OF_MEMORY.result();
        }
        let charge = Arc::new(Charge { request, tally });
        let holder = make()?;
        charge.tally.note_peak();
        self.charges.lock().insert(holder, vec![charge]);
        Ok(())
    }

    /// Notes that `other` too keeps the memory of `holder` allocated.
    pub fn share(&self, holder: Holder, other: Holder) {
        let mut charges = self.charges.lock();
        if let Some(charge) = charges.get(&holder).and_then(|it| it.last().cloned()) {
            charges.entry(other).or_default().push(charge);
        }
    }

    /// The mapping that holds `address`, if its memory is charged.
    pub fn mapping_at(&self, address: u64) -> Option<Holder> {
        let last = *self.charges.lock().range(..=Holder::Mapping(address, u64::MAX)).next_back()?.0;
        matches!(last, Holder::Mapping(_, end) if address < end).then_some(last)
    }

    /// Lets go once of each of `holders`, if `free` succeeds.
    pub fn release(
        &self,
        holders: impl RangeBounds<Holder>,
        free: impl FnOnce() -> Status,
    ) -> Status {
        // Taken first, since the driver may at once give the same address to another thread.
        let taken = self.take(holders);
        let status = free();
        if status != Status::SUCCESS {
            for (holder, charge) in taken {
                self.charges.lock().entry(holder).or_default().push(charge);
            }
        }
        status
    }

    fn take(&self, holders: impl RangeBounds<Holder>) -> Vec<(Holder, Arc<Charge>)> {
        let mut charges = self.charges.lock();
        let taken =
            charges.range_mut(holders).filter_map(|(holder, it)| Some((*holder, it.pop()?)));
        let taken: Vec<_> = taken.collect();
        for (holder, _) in &taken {
            if charges[holder].is_empty() {
                charges.remove(holder);
            }
        }
        taken
    }

    fn tally(&self, device: Device) -> Result<Arc<Tally>> {
        let mut tallies = self.tallies.lock();
        if let Some(tally) = tallies.get(&device) {
            return Ok(tally.clone());
        }
        let (uuid, tenant) = (device.uuid()?, Tenant::of_program().ok_or("there is no tenant")?);
        let tally =
            MemoryUse::open(&tenant.folder(), uuid).and_then(MemoryUse::join).or_else(|error| {
                if cap().is_some() {
                    warn(format_args!(
                        "--memory cannot count the tenant's other processes: {error}"
                    ));
                }
                Tally::alone()
            })?;
        Ok(tallies.entry(device).or_insert(Arc::new(tally)).clone())
    }
}

/// The tenant's cap now. Asking for it needs a driver that has started.
pub fn cap() -> Option<u64> {
    let tenant = Tenant::of_program()?;
    Some(tenant.registry.signals.memory_caps[tenant.slot].load(Relaxed)).filter(|&it| it > 0)
}

/// Refunds what ends with a context.
pub fn forget(ended: Context) {
    let Some(quota) = &*QUOTA else { return };
    let ends = |it: &Arc<Charge>| it.request.context == Some(ended);
    quota.charges.lock().retain(|_, charges| !charges.iter().any(ends));
}
