//! Loads modules of probed copies beside the program's own, when the context is idle.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::Weak;

use smcc_abi::injection::Build;
use smcc_abi::probe::Probed;

use crate::cuda::{Function, Image, Module, api};
use crate::error::{Error, Logged, Result};
use crate::resources::Resources;
use crate::resources::backlog::Urgency;

/// Whether a module that is not loaded yet may be waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loading {
    Allowed,
    /// It is for a kernel that is running.
    Forbidden,
}

/// A module stays loaded for as long as its original, so attaching a probe again loads nothing.
#[derive(Default)]
pub struct Loader(Vec<Loaded>);

pub struct Loaded {
    path: PathBuf,
    /// The module whose variables it shares, and the image that lasts as long as that.
    original: Option<(Module, Weak<Image>)>,
    module: Module,
}

impl Loader {
    /// The module that has the copies of `build`.
    pub fn load(
        &mut self,
        resources: &Resources,
        build: &Build,
        original: Option<(Module, Weak<Image>)>,
        loading: Loading,
    ) -> Result<Module> {
        let beside = original.as_ref().map(|(it, _)| *it);
        let Some(path) = &build.module else { return Ok(beside.ok_or("it has no module")?) };
        let is_it = |it: &&Loaded| {
            it.path == *path && it.original.as_ref().map(|(it, _)| *it) == beside && !it.is_orphan()
        };
        if let Some(loaded) = self.0.iter().find(is_it) {
            return Ok(loaded.module);
        }
        let wait = || resources.backlog.when_idle(Urgency::Probing, || true);
        let idle = (loading == Loading::Allowed).then(wait).flatten();
        let _idle = idle.ok_or(Error::Busy("loads a probed copy"))?;
        let loaded = Loaded::new(path, original).and_then(|it| it.link(resources, build));
        let loaded = loaded.map_err(|it| it.context("cannot load its probed copy"))?;
        let module = loaded.module;
        self.0.push(loaded);
        Ok(module)
    }

    pub fn orphans(&mut self) -> Vec<Loaded> {
        self.0.extract_if(.., |it| it.is_orphan()).collect()
    }
}

impl Loaded {
    fn new(path: &Path, original: Option<(Module, Weak<Image>)>) -> Result<Self> {
        let module = Module::assemble(&CString::new(std::fs::read(path)?)?)?;
        Ok(Self { path: path.into(), original, module })
    }

    /// Whether its original has been unloaded, whose handle may by now be another's.
    fn is_orphan(&self) -> bool {
        self.original.as_ref().is_some_and(|(_, image)| image.strong_count() == 0)
    }

    /// Points it at the original's variables. All its kernels are loaded now, while that is safe.
    fn link(self, resources: &Resources, build: &Build) -> Result<Self> {
        self.module.functions()?.into_iter().try_for_each(Function::load)?;
        if let Some((original, _)) = self.original.as_ref().filter(|_| !build.variables.is_empty())
        {
            let mut table = Vec::new();
            for name in &build.variables {
                table.extend(original.variable(name).map_err(|it| it.context(name))?.to_le_bytes());
            }
            resources.own_stream()?.write(self.module.variable(&build.table)?, &table)?;
        }
        Ok(self)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        api::cuModuleUnload(self.module).logged();
    }
}

/// The copy that `probed` names in `module`.
pub fn entry(module: Module, probed: &Probed) -> Result<Function> {
    let name = probed.entry.clone()?;
    module.function(&name).map_err(|it| it.context(name))
}
