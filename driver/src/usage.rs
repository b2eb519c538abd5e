//! What a tenant has used of one GPU, and what sharing that has cost it.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use smcc_registry::{Holding, MemoryUse, Registry, Tenant, TenantTable};

#[derive(Serialize)]
pub struct Usage {
    gpu: String,
    busy_seconds: f64,
    gave_way_seconds: f64,
    /// What neighbours are estimated to have added to a latency tenant's time.
    pub slowdown_percent: f64,
    /// In bytes, as `--memory` counts them.
    pub memory_in_use: u64,
    peak_memory: u64,
}

impl Usage {
    pub fn new(registry: &Registry, table: &TenantTable, tenant: &Tenant, gpu: usize) -> Self {
        let activity = &registry.signals.gpus[gpu].activity[tenant.slot];
        let seconds = |total: &AtomicU64| total.load(Relaxed) as f64 / 1e9;
        let memory = MemoryUse::open(&registry.folder_of(tenant.id), table.gpus[gpu].uuid).ok();
        let (memory_in_use, peak_memory) = memory.map_or((0, 0), |it| (it.total(), it.peak()));
        Self {
            gpu: table.gpus[gpu].name(),
            busy_seconds: seconds(&activity.busy),
            gave_way_seconds: seconds(&activity.giving_way),
            slowdown_percent: (1000.0 * activity.slowdown()).round() / 10.0,
            memory_in_use,
            peak_memory,
        }
    }

    /// A tenant that has lost its place in the table has none.
    pub fn of_each_gpu(registry: &Registry, id: u32) -> Vec<Self> {
        let table = registry.table().unwrap_or_default();
        let Some(tenant) = table.tenant(id) else { return Vec::new() };
        let usage = |it: &Holding| Self::new(registry, &table, tenant, it.gpu);
        tenant.holdings.iter().map(usage).collect()
    }
}

/// A line, if neighbours have made any difference.
impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gpu, busy_seconds: busy, gave_way_seconds: waited, slowdown_percent, .. } = self;
        if *waited >= 0.005 {
            writeln!(
                f,
                "smcc: GPU {gpu}: gave way for {waited:.2} s of its {busy:.2} s with work"
            )?;
        }
        if *slowdown_percent > 0.0 {
            writeln!(
                f,
                "smcc: GPU {gpu}: neighbours added about {slowdown_percent}% to its {busy:.2} s of work"
            )?;
        }
        Ok(())
    }
}
