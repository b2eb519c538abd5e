//! Finds each kernel that the program launches, and the companions beside it in its module.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Once, OnceLock};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use smcc_abi::companion::{Companion, YieldingTwin};
use smcc_abi::injection::Question;
use smcc_abi::ledger::Reason;
use smcc_abi::settings::Routing;

use super::{Kernel, Tenant, TwinKernel, compiler, drain, images};
use crate::cuda::{Device, Function, Module, RelaxedCapture, Shared};
use crate::error::{Logged, Result};

pub struct KernelCache {
    tenant: Arc<Tenant>,
    device: Device,
    /// The tenant's ledger, as the device sees it.
    ledger: Option<Shared>,
    /// By the handle that the program launches.
    kernels: RwLock<FxHashMap<Function, Arc<Kernel>>>,
    modules: RwLock<FxHashMap<Module, Arc<ModuleIndex>>>,
    /// Counts the times that it has been cleared.
    pub(super) generation: AtomicU32,
}

struct ModuleIndex {
    /// By name. It is empty for a module that has no companions.
    entries: FxHashMap<String, Entry>,
    /// For a module with probed copies: runs when their probes are attached.
    built_in_probes: Option<Once>,
    /// The kernels whose blocks may wait for each other.
    waiting: OnceLock<Vec<String>>,
}

#[derive(Default)]
struct Entry {
    function: Function,
    twin: Option<(Companion, Function)>,
    yielding: Option<(YieldingTwin, Function)>,
    /// Its twins, its probed copies, and their twins.
    companions: Vec<Function>,
}

impl KernelCache {
    pub fn new(tenant: &Arc<Tenant>, device: Device, ledger: Option<Shared>) -> Self {
        let (kernels, modules, generation) = Default::default();
        Self { tenant: tenant.clone(), device, ledger, kernels, modules, generation }
    }

    /// The driver loads the kernel, if it has not yet. If its module has probed copies, the first
    /// call for any of its kernels runs `on_probes`.
    pub fn get(
        &self,
        handle: Function,
        on_probes: impl FnOnce(Module, &str),
    ) -> Result<Arc<Kernel>> {
        self.get_or_insert(handle, |module, name| {
            // Worker grids could not start between the loading and the end of their launches.
            drain::started_launches();
            self.load_companions(module, name);
            if let Some(once) = &self.index(module).built_in_probes {
                once.call_once(|| on_probes(module, name));
            }
            None
        })
    }

    /// For a probed copy of `original`.
    pub fn get_copy(&self, handle: Function, original: &Arc<Kernel>) -> Result<Arc<Kernel>> {
        self.get_or_insert(handle, |_, _| Some(original.clone()))
    }

    /// For just before the driver loads a kernel. That holds later launches back until earlier work
    /// is done, so its companions can be loaded with it and add no wait.
    pub fn load_companions(&self, module: Module, name: &str) {
        let index = self.index(module);
        let entry = index.entries.get(name).filter(|it| !it.function.is_loaded());
        if self.tenant.routing != Routing::Fence || index.built_in_probes.is_some() {
            for companion in entry.iter().flat_map(|it| &it.companions) {
                companion.load().logged();
            }
        }
    }

    /// Whether the kernel's PTX shows that a block may wait for another. For a kernel with no twin,
    /// smcc is run once on its module.
    pub fn may_wait(&self, kernel: &Kernel) -> bool {
        let find = || {
            let module = kernel.function.module().logged()?;
            let ask = || self.waiting_kernels(module, kernel).logged().unwrap_or_default();
            Some(self.index(module).waiting.get_or_init(ask).contains(&kernel.name))
        };
        match (&kernel.twin, &kernel.original) {
            (Ok(twin), _) => twin.traits.polls,
            (_, Some(original)) => self.may_wait(original),
            _ => *kernel.may_wait.get_or_init(|| find().unwrap_or(false)),
        }
    }

    pub fn knows(&self, module: Module) -> bool {
        self.modules.read().contains_key(&module)
    }

    /// Whether it has the handle of a kernel with such a name.
    pub fn knows_any(&self, is_it: impl Fn(&str) -> bool) -> bool {
        let is_cached = self.kernels.read().values().any(|it| is_it(&it.name));
        is_cached
            || self.modules.read().values().flat_map(|it| it.entries.keys()).any(|it| is_it(it))
    }

    /// The driver may give the handles of an unloaded module out again.
    pub fn clear(&self) {
        let dropped = (
            std::mem::take(&mut *self.kernels.write()),
            std::mem::take(&mut *self.modules.write()),
        );
        self.generation.fetch_add(1, SeqCst);
        drop(dropped);
    }

    /// `prepare` runs before a new kernel is loaded, and gives the one of which it is a copy.
    fn get_or_insert(
        &self,
        handle: Function,
        prepare: impl FnOnce(Module, &str) -> Option<Arc<Kernel>>,
    ) -> Result<Arc<Kernel>> {
        if let Some(kernel) = self.kernels.read().get(&handle) {
            return Ok(kernel.clone());
        }
        let _relaxed = RelaxedCapture::begin();
        let (module, name) = (handle.module()?, handle.name()?);
        let original = prepare(module, &name);
        let function = handle.resolve()?;
        let index = self.index(module);
        let entry = index.entries.get(&name);
        let twin = match entry.and_then(|it| it.twin) {
            Some((Companion::Twin(traits), twin)) => {
                Ok(TwinKernel::new(twin, traits, function.slots(traits.parameters)?, self.ledger))
            }
            Some((Companion::Declined(reason), _)) => Err(Reason::Declined(reason)),
            Some((Companion::Unknown, _)) => Err(Reason::UnknownVersion),
            Some((Companion::Probed(_) | Companion::Yielding(_), _)) | None => Err(Reason::NoTwin),
        };
        let yielding =
            entry.and_then(|it| it.yielding).zip(twin.as_ref().ok()).map(|((traits, it), twin)| {
                (traits, TwinKernel::new(it, traits.twin, twin.slots.clone(), self.ledger))
            });
        let mut kernel = Kernel::new(&self.tenant, self.device, (function, name), twin, original);
        kernel.yielding = yielding;
        Ok(self.kernels.write().entry(handle).or_insert(Arc::new(kernel)).clone())
    }

    fn index(&self, module: Module) -> Arc<ModuleIndex> {
        let known = self.modules.read().get(&module).cloned();
        known.unwrap_or_else(|| {
            let index = Arc::new(ModuleIndex::new(module));
            self.modules.write().entry(module).or_insert(index).clone()
        })
    }

    fn waiting_kernels(&self, module: Module, kernel: &Kernel) -> Result<Vec<String>> {
        let (architecture, image) =
            (self.device.architecture()?, images::find(module, &kernel.name));
        // The header of a compressed cubin does not show that smcc has put its PTX in it.
        let is_smccs = kernel.twin.as_ref().is_err_and(|it| *it != Reason::NoTwin);
        let pieces = image.as_deref().and_then(|it| it.pieces()).unwrap_or_default();
        match is_smccs || pieces.iter().any(|it| smcc_abi::image::may_have_ptx(it, architecture)) {
            true => compiler::ask(&Question::Waiting { architecture }, &pieces),
            false => Ok(Vec::new()),
        }
    }
}

impl ModuleIndex {
    fn new(module: Module) -> Self {
        let functions = module.functions().logged().unwrap_or_default().into_iter();
        let named = Vec::from_iter(functions.filter_map(|it| Some((it.name().logged()?, it))));
        let (mut entries, mut built_in_probes) = (FxHashMap::<_, Entry>::default(), None);
        for (name, function) in &named {
            let Some((of, companion)) = Companion::parse(name) else { continue };
            match companion {
                Companion::Probed(_) => built_in_probes = Some(Once::new()),
                Companion::Yielding(traits) => {
                    entries.entry(of.to_owned()).or_default().yielding = Some((traits, *function));
                }
                _ => entries.entry(of.to_owned()).or_default().twin = Some((companion, *function)),
            }
            if !matches!(companion, Companion::Declined(_) | Companion::Unknown) {
                let origin = entries.entry(Companion::origin(name).to_owned()).or_default();
                origin.companions.push(*function);
            }
        }
        for (name, function) in named {
            entries.entry(name).and_modify(|it| it.function = function);
        }
        Self { entries, built_in_probes, waiting: OnceLock::new() }
    }
}
