//! Runs the probed copy of a kernel in its place. `docs/guides/probing.md` has the rules.
//!
//! At a kernel's first launch after a change of probes, smcc is asked about its module's image, and
//! the [`cache`] loads what it has built. The [`probed_copy`] is then launched like any kernel, and
//! writes to an [`arena`] that the [`sync_thread`] copies out.
//!
//! While no probe is attached, all that a launch does here is read one word.

mod arena;
mod assign;
mod attached;
mod cache;
mod hot_swap;
mod inquiry;
mod loader;
mod map_sync;
mod probed_copy;
mod selection;
mod sync_thread;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smcc_abi::injection::Subject;

use self::cache::ProbeCache;
use self::loader::Loading;
pub use self::probed_copy::{Choice, ProbedCopy};
pub use self::selection::{ProbeVersion, Selection};
pub use self::sync_thread::take_last_snapshots;
use crate::cuda::{Function, Module};
use crate::error::{Logged, warn};
use crate::resources::{Kernel, Resources, images};

/// How long a launch waits for the cache: at first, and after that has been in vain.
const PATIENCE: [Duration; 2] = [Duration::from_secs(60), Duration::from_millis(1)];

pub struct Probes {
    /// Every launch takes this while a probe is attached, so whoever holds it lets the GPU go idle.
    cache: Mutex<ProbeCache>,
    is_stalled: AtomicBool,
    /// The generation of probes that [`hot_swap`] last saw.
    swapped_generation: AtomicU32,
    /// The threads that it has started. There are none once the partition is closed.
    swap_threads: Mutex<Option<Vec<JoinHandle<()>>>>,
    resources: Arc<Resources>,
}

impl Probes {
    pub fn new(resources: &Arc<Resources>) -> Self {
        let (cache, is_stalled, swapped_generation) = Default::default();
        let (swap_threads, resources) = (Mutex::new(Some(Vec::new())), resources.clone());
        Self { cache, is_stalled, swapped_generation, swap_threads, resources }
    }

    /// What is to be launched for `kernel`, if a probe has chosen it.
    pub fn choose(&self, kernel: &Arc<Kernel>) -> Option<Choice> {
        self.lock(|| [kernel.clone()])?.choice(&self.resources, kernel, Loading::Allowed)
    }

    /// The same for the kernels of a graph, by the handles that it has for them.
    pub fn select(&self, kernels: impl Fn() -> Vec<(Function, Arc<Kernel>)>) -> Option<Selection> {
        let mut cache = self.lock(|| kernels().into_iter().map(|(_, it)| it))?;
        Selection::new(&mut cache, &self.resources, &kernels())
    }

    /// Attaches the probes that `--smcc-probe` has built into the module of `kernel`.
    pub fn attach_built_in(&self, module: Module, kernel: &str) {
        let image = images::find(module, kernel);
        if let Err(why) = inquiry::ask(&self.resources, Subject::BuiltIn, image.as_deref()) {
            warn(format_args!("cannot use the probes that are built in beside {kernel}: {why}"));
        }
    }

    /// A module of the program's is being unloaded. The partition's context must be current.
    pub fn forget_kernels(&self) {
        let orphans = self.cache.lock().forget_kernels();
        drop(orphans);
    }

    /// Takes the last snapshots, once the partition's work is done. Its context must be current.
    pub fn close(&self) {
        let threads = self.swap_threads.lock().take();
        for thread in threads.into_iter().flatten() {
            thread.join().or(Err("a thread that builds probed copies has panicked")).logged();
        }
        *self.cache.lock() = ProbeCache::default();
    }

    /// Gives nothing while no probe is attached. The driver may keep the cache's holder waiting for
    /// a kernel that in turn waits for this launch, so in the end these `kernels` go unprobed.
    fn lock<K>(&self, kernels: impl FnOnce() -> K) -> Option<MutexGuard<'_, ProbeCache>>
    where
        K: IntoIterator<Item = Arc<Kernel>>,
    {
        let tenant = &self.resources.tenant;
        if tenant.probe_generation() == 0 {
            return None;
        }
        let cache = self.cache.try_lock_for(PATIENCE[usize::from(self.is_stalled.load(Relaxed))]);
        self.is_stalled.store(cache.is_none(), Relaxed);
        if cache.is_none() {
            let why = "its probes took too long to load".into();
            kernels().into_iter().for_each(|it| tenant.ledger.misses(&it.name, &why).add(1));
        }
        cache
    }
}
