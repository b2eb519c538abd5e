//! This process's place in the registry: in its program's tenant, and in any that it has made
//! itself.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use smcc_abi::ledger;
use smcc_abi::settings::{Routing, Settings, Terms};
use smcc_registry::{Domain, Gpu, Holding, Lease, Registry, Request, Signals, TenantTable, View};

use super::ledger::Ledger;
use super::legend::Legend;
use crate::cuda::{Device, SmGroups};
use crate::error::{Error, Logged, Result, warn};
use crate::settings::SETTINGS;

pub struct Tenant {
    pub registry: Registry,
    pub id: u32,
    pub name: String,
    /// Its place in the signals.
    pub slot: usize,
    pub routing: Routing,
    pub ledger: Ledger,
    pub legend: Legend,
    /// The mappings of partitions that have ended, for later ones.
    pub(super) spare_signals: Mutex<Vec<&'static Signals>>,
    /// As it stood when this process joined. `--visible-sms partition` gives these sizes for as
    /// long as the program runs, since programs ask once.
    first: TenantTable,
    lease: Mutex<Option<Lease>>,
}

impl Tenant {
    /// The one that `smcc run` has made. Asking for it needs a driver that has started.
    pub fn of_program() -> Option<&'static Arc<Self>> {
        static TENANT: LazyLock<Option<Arc<Tenant>>> = LazyLock::new(|| {
            let tenant = Tenant::attach(SETTINGS.as_ref()?);
            let explain = |error: &_| warn(format_args!("{error}; kernels use the whole GPU"));
            tenant.inspect_err(explain).ok().map(Arc::new)
        });
        TENANT.as_ref()
    }

    fn attach(settings: &Settings) -> Result<Self> {
        let registry = Registry::open(settings.registry.clone())?;
        let is_same_registry = registry.table()?.stamp == settings.stamp;
        match registry.attach(settings.tenant).filter(|_| is_same_registry) {
            Some(lease) => Self::new(registry, lease, settings.routing),
            // As with a server that a script has left running, or a rank on another machine.
            None => {
                let devices = Vec::from_iter((0..).map_while(|it| Device::numbered(it).ok()));
                Self::join(registry, None, settings.terms, &devices, settings.routing)
            }
        }
    }

    pub fn join(
        registry: Registry,
        name: Option<String>,
        terms: Terms,
        devices: &[Device],
        routing: Routing,
    ) -> Result<Self> {
        // A process id would not do, since containers repeat them.
        static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
        let gpu = |&it: &Device| Ok(Gpu { uuid: it.uuid()?, layout: SmGroups::split(it)?.layout });
        let gpus = devices.iter().map(gpu).collect::<Result<_>>()?;
        let lease = registry.join(|table| {
            let settings = SETTINGS.as_ref().filter(|it| it.stamp == table.stamp);
            let program = settings.and_then(|it| table.tenant(it.tenant));
            let mps = program.map(|it| it.domain).filter(|it| it.is_mps());
            Ok::<_, Error>(Request {
                name,
                terms,
                domain: mps.unwrap_or(Domain::Process(*PROCESS)),
                gpus,
            })
        })?;
        Self::new(registry, lease, routing)
    }

    fn new(registry: Registry, lease: Lease, routing: Routing) -> Result<Self> {
        let (first, ledger) = (registry.table()?, Ledger::open(lease.folder.join(ledger::FILE))?);
        let (id, legend) = (lease.id, Legend::default());
        let own = first.tenant(id).ok_or("the tenant is not in the registry")?;
        let (name, slot) = (own.name.clone(), own.slot);
        Ok(Self {
            registry,
            id,
            name,
            slot,
            routing,
            ledger,
            legend,
            spare_signals: Mutex::default(),
            first,
            lease: Mutex::new(Some(lease)),
        })
    }

    pub fn folder(&self) -> PathBuf {
        self.registry.folder_of(self.id)
    }

    /// What it held of a device when this process joined.
    pub fn first_holding(&self, device: Device) -> Option<Holding> {
        let uuid = device.uuid().ok()?;
        self.first.tenant(self.id)?.holding(self.first.gpus.iter().position(|it| it.uuid == uuid)?)
    }

    /// What the table says of one GPU now, with the generation that it belongs to.
    pub fn view(&self, gpu: usize) -> Option<(u32, View)> {
        let table = self.registry.table().logged()?;
        Some((table.tenant(self.id)?.generation, table.view(self.id, gpu)?))
    }

    pub fn generation(&self) -> &'static AtomicU32 {
        &self.registry.signals.generations[self.slot]
    }

    /// Changes whenever its probes do, and is 0 while it has none.
    pub fn probe_generation(&self) -> u32 {
        self.registry.signals.probe_generations[self.slot].load(Relaxed)
    }

    pub fn is_on_one_gpu(&self) -> bool {
        self.first.tenant(self.id).is_some_and(|it| it.holdings.len() == 1)
    }

    /// Frees its SMs, unless another process holds them too.
    pub fn leave(&self) -> smcc_registry::Result<()> {
        drop(self.lease.lock().take());
        self.registry.edit(|_| Ok(()))
    }
}
