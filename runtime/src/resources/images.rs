//! The image from which each of the program's modules was loaded, which the driver does not tell.

use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::cuda::{Context, Image, Library, Module};
use crate::settings::SETTINGS;

static MODULES: Mutex<FxHashMap<Module, (Context, Arc<Image>)>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
static LIBRARIES: Mutex<FxHashMap<Library, (Arc<Image>, Entry)>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// Nothing leads from a module to its library, and asking every library for its module would load
/// them all. So only those are asked from which the program may have got the kernel.
pub struct Entry {
    /// The hashes of the names that it has asked for, unless it has had them all.
    asked: Option<FxHashSet<u64>>,
    /// What was loaded in its place, which the driver may read for as long as the library lasts.
    _twinned: Option<Vec<u8>>,
}

impl Entry {
    pub fn has_given_all(&self) -> bool {
        self.asked.is_none()
    }

    /// Whether the program may have got a kernel of this name from the library.
    pub fn may_have_given(&self, kernel: &str) -> bool {
        let hash = FxBuildHasher.hash_one(kernel.as_bytes());
        self.asked.as_ref().is_none_or(|it| it.contains(&hash))
    }
}

pub fn note_module(module: Module, image: impl FnOnce() -> Image) {
    if SETTINGS.is_some() {
        let context = Context::current().unwrap_or_default();
        let image = Arc::new(image());
        MODULES.lock().insert(module, (context, image));
    }
}

pub fn note_library(library: Library, twinned: Option<Vec<u8>>, image: impl FnOnce() -> Image) {
    if SETTINGS.is_some() {
        let entry = Entry { asked: Some(FxHashSet::default()), _twinned: twinned };
        let image = Arc::new(image());
        LIBRARIES.lock().insert(library, (image, entry));
    }
}

pub fn note_kernel(library: Library, name: &[u8]) {
    if let Some((_, Entry { asked: Some(asked), .. })) = LIBRARIES.lock().get_mut(&library) {
        asked.insert(FxBuildHasher.hash_one(name));
    }
}

pub fn note_all_kernels(library: Library) {
    LIBRARIES.lock().entry(library).and_modify(|(_, it)| it.asked = None);
}

pub fn forget_module(module: Module) {
    MODULES.lock().remove(&module);
}

/// They end with their context, and the driver may give their handles out again.
pub fn forget_modules(ended: Context) {
    MODULES.lock().retain(|_, (it, _)| *it != ended);
}

/// What is returned must be kept until the driver has unloaded the library.
pub fn forget_library(library: Library) -> Option<Entry> {
    Some(LIBRARIES.lock().remove(&library)?.1)
}

/// That of a module of the current context, from which the program has got a `kernel`.
pub fn find(module: Module, kernel: &str) -> Option<Arc<Image>> {
    let libraries = LIBRARIES.lock();
    let likely = libraries.iter().filter(|(_, (_, it))| it.may_have_given(kernel));
    let mut likely = Vec::from_iter(
        likely.map(|(&library, (image, it))| (it.asked.is_none(), library, image.clone())),
    );
    drop(libraries);
    likely.sort_by_key(|&(is_guess, ..)| is_guess);
    let found = likely.into_iter().find(|(_, library, _)| library.module() == Ok(module));
    found.map(|(.., image)| image).or_else(|| Some(MODULES.lock().get(&module)?.1.clone()))
}
