//! Loads modules of probed copies beside the program's own.
//!
//! Loading waits for all the context's work, even a stream that only waits, and holds up other
//! threads' calls meanwhile. Some of that work may be waiting for the very launch that needs the
//! module. So the GPU is first seen to go idle, which a limit can be put on.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::{Duration, Instant};

use smcc_abi::injection::Build;

use super::Why;
use super::workshop::in_own_stream;
use crate::cuda::{Function, Image, Module, api};
use crate::partition::Partition;
use crate::tenant::Fault;

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_micros(200);

/// Unlike other reasons, it may not hold at the next launch.
pub const RESTLESS: &str =
    "the GPU was busy, and the driver loads a probed copy only when it is idle";

/// Whether a module that is not loaded yet may be waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Patient,
    /// It is for a kernel that is running.
    Now,
}

/// A module stays loaded for as long as its original, so attaching a probe again loads nothing.
#[derive(Default)]
pub struct Loader {
    modules: Vec<Loaded>,
    /// Whether the last wait ran out. No launch then waits until one has found the GPU idle.
    is_restless: bool,
}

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
        partition: &Partition,
        build: &Build,
        original: Option<(Module, Weak<Image>)>,
        haste: Haste,
    ) -> Result<Module, Why> {
        let beside = original.as_ref().map(|(it, _)| *it);
        let Some(path) = &build.module else {
            return beside.ok_or_else(|| "it has no module".into());
        };
        let is_it =
            |it: &&Loaded| it.path == *path && it.original.as_ref().map(|(it, _)| *it) == beside;
        if let Some(loaded) = self.modules.iter().find(is_it) {
            return Ok(loaded.module);
        }
        if haste == Haste::Now || !self.await_idle(partition) {
            return Err(RESTLESS.into());
        }
        let loaded = Loaded::new(path, original).and_then(|it| it.link(partition, build));
        let loaded = loaded.map_err(|fault| format!("cannot load its probed copy: {fault}"))?;
        let module = loaded.module;
        self.modules.push(loaded);
        Ok(module)
    }

    pub fn orphans(&mut self) -> Vec<Loaded> {
        let is_orphan =
            |it: &mut Loaded| it.original.as_ref().is_some_and(|(_, it)| it.strong_count() == 0);
        self.modules.extract_if(.., is_orphan).collect()
    }

    fn await_idle(&mut self, partition: &Partition) -> bool {
        let deadline = Instant::now() + if self.is_restless { Duration::ZERO } else { PATIENCE };
        self.is_restless = loop {
            let is_busy = partition.is_busy();
            if !is_busy || Instant::now() >= deadline {
                break is_busy;
            }
            std::thread::sleep(POLL);
        };
        !self.is_restless
    }
}

impl Loaded {
    fn new(path: &Path, original: Option<(Module, Weak<Image>)>) -> Result<Self, Fault> {
        let module =
            Module::assemble(&CString::new(std::fs::read(path)?)?).map_err(|(status, log)| {
                log.lines()
                    .next()
                    .map_or_else(|| status.to_string(), |it| format!("{it} ({status})"))
            })?;
        Ok(Self { path: path.into(), original, module })
    }

    /// Points it at the original's variables. All its kernels are loaded now, while that is safe.
    fn link(self, partition: &Partition, build: &Build) -> Result<Self, Fault> {
        let Build { table: table_name, variables, .. } = build;
        self.module.functions()?.into_iter().try_for_each(Function::load)?;
        if let Some((original, _)) = self.original.as_ref().filter(|_| !variables.is_empty()) {
            let mut table = Vec::new();
            for name in variables {
                let address = original.variable(name);
                table.extend(
                    address.map_err(|it| format!("no variable {name} ({it})"))?.to_le_bytes(),
                );
            }
            let address = self.module.variable(table_name)?;
            in_own_stream(partition, |stream| Ok(stream.write(address, &table)?))?;
        }
        Ok(self)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        _ = api::cuModuleUnload(self.module);
    }
}
