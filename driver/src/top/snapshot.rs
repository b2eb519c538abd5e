//! What the tenants did over a short time. `docs/guides/running.md` describes it as JSON.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use smcc_abi::ledger::Route;
use smcc_abi::settings::{Class, Share};
use smcc_registry::{Activity, Holding, Layout, Registry, TenantTable};

use crate::control;
use crate::report::{Confined, Report};
use crate::usage::Usage;

#[derive(Serialize)]
pub struct Snapshot {
    format: u32,
    /// Those that have a tenant.
    pub gpus: Vec<Gpu>,
}

#[derive(Serialize)]
pub struct Gpu {
    pub name: String,
    pub sms: u32,
    pub free_sms: u32,
    #[serde(skip)]
    pub layout: Layout,
    pub tenants: Vec<Tenant>,
}

#[derive(Serialize)]
pub struct Tenant {
    pub name: String,
    pub class: Class,
    pub sms: u32,
    pub fence_sms: u32,
    pub units: Vec<u32>,
    pub paused: bool,
    /// For a latency tenant.
    pub slowdown: Option<Share>,
    pub bandwidth: Option<Share>,
    pub memory: Option<u64>,
    /// These four are percentages of the time.
    pub load: u8,
    pub lending: u8,
    pub borrowing: u8,
    pub giving_way: u8,
    pub mps: bool,
    pub launches: Launches,
    pub not_borrowed: Vec<Confined>,
    /// Since it started.
    pub usage: Usage,
}

/// On all the tenant's GPUs, since each of its processes may number them differently.
#[derive(Serialize)]
pub struct Launches {
    pub twin: u64,
    pub fence: u64,
    pub unfenced: u64,
}

/// How fast one of the counters of [`Activity`] grows, for every tenant on every GPU.
struct Meter<'a> {
    registry: &'a Registry,
    counter: fn(&Activity) -> &AtomicU64,
    start: Instant,
    /// By GPU and slot.
    before: Vec<Vec<u64>>,
}

/// The tenant table at the end of an interval, with the meters that ran during it.
struct Sample<'a> {
    registry: &'a Registry,
    table: TenantTable,
    busy: Meter<'a>,
    borrowing: Meter<'a>,
    giving_way: Meter<'a>,
}

impl Snapshot {
    pub fn over(interval: Duration, registry: &Registry) -> Result<Self> {
        let busy = Meter::start(registry, |it| &it.busy);
        let borrowing = Meter::start(registry, |it| &it.borrowing);
        let giving_way = Meter::start(registry, |it| &it.giving_way);
        std::thread::sleep(interval);
        let sample =
            Sample { registry, table: control::sweep(registry)?, busy, borrowing, giving_way };
        let gpus = (0..sample.table.gpus.len()).map(|place| sample.gpu(place));
        Ok(Self { format: 1, gpus: gpus.filter(|it| !it.tenants.is_empty()).collect() })
    }
}

impl Sample<'_> {
    fn gpu(&self, place: usize) -> Gpu {
        let gpu @ smcc_registry::Gpu { layout, .. } = &self.table.gpus[place];
        Gpu {
            name: gpu.name(),
            sms: layout.sms(layout.all()),
            free_sms: layout.sms(self.table.free(place)),
            layout: *layout,
            tenants: self.table.holders(place).map(|(it, held)| self.tenant(it, held)).collect(),
        }
    }

    fn tenant(
        &self,
        tenant: &smcc_registry::Tenant,
        Holding { gpu, units, sms }: Holding,
    ) -> Tenant {
        let (terms, load) = (tenant.terms, self.busy.percent(gpu, tenant.slot));
        let has_borrower = self.table.view(tenant.id, gpu).is_some_and(|it| it.lends());
        let giving_way = self.giving_way.percent(gpu, tenant.slot);
        let report = Report::read(&self.registry.folder_of(tenant.id));
        Tenant {
            name: tenant.name.clone(),
            class: terms.class,
            sms,
            fence_sms: self.table.gpus[gpu].layout.sms(units),
            units: units.iter().collect(),
            paused: tenant.is_paused,
            slowdown: (terms.class == Class::Latency).then(|| terms.slowdown()),
            bandwidth: terms.bandwidth,
            memory: terms.memory,
            load,
            lending: if has_borrower { 100 - load.saturating_sub(giving_way) } else { 0 },
            borrowing: self.borrowing.percent(gpu, tenant.slot),
            giving_way,
            mps: tenant.domain.is_mps(),
            launches: Launches::of(&report),
            not_borrowed: report.not_borrowed(),
            usage: Usage::new(self.registry, &self.table, tenant, gpu),
        }
    }
}

impl Launches {
    fn of(report: &Report) -> Self {
        let routes = [Route::Twin, Route::Fence, Route::Unfenced];
        let [twin, fence, unfenced] = routes.map(|it| report.launches(it));
        Self { twin, fence, unfenced }
    }
}

impl<'a> Meter<'a> {
    fn start(registry: &'a Registry, counter: fn(&Activity) -> &AtomicU64) -> Self {
        let read = |slots: &[Activity]| slots.iter().map(|it| counter(it).load(Relaxed)).collect();
        let before = registry.signals.gpus.iter().map(|gpu| read(&gpu.activity)).collect();
        Self { registry, counter, start: Instant::now(), before }
    }

    /// A tenant's processes add up, and may come to more than all the time.
    fn percent(&self, gpu: usize, slot: usize) -> u8 {
        let now = (self.counter)(&self.registry.signals.gpus[gpu].activity[slot]).load(Relaxed);
        let grown = Duration::from_nanos(now.saturating_sub(self.before[gpu][slot]));
        (100.0 * grown.div_duration_f64(self.start.elapsed()).min(1.0)).round() as u8
    }
}
