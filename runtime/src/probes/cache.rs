//! Makes and keeps the probed copy of each kernel that the attached probes choose.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smcc_abi::companion::Companion;
use smcc_abi::injection::{Answer, Subject};
use smcc_abi::probe::Probed;

use super::attached::Attached;
use super::loader::{Loaded, Loader, Loading, entry};
use super::probed_copy::{Choice, ProbedCopy};
use super::{inquiry, sync_thread};
use crate::cuda::{Function, Image, Module, RelaxedCapture};
use crate::error::{Error, Logged, Result};
use crate::resources::{Kernel, Resources, images};

/// A module's image, and what the probes make of it.
type Answered = (Weak<Image>, Result<Arc<Answer>>);

// Fields drop in order: all that holds an arena goes before `attached`.
#[derive(Default)]
pub struct ProbeCache {
    /// The tenant's generation of probes when its table was last read.
    generation: u32,
    /// Changes whenever `choices` is emptied.
    serial: u64,
    /// By the original. It has `None` for a kernel that no probe has chosen.
    choices: FxHashMap<Function, Option<Choice>>,
    answers: FxHashMap<Module, Answered>,
    attached: Attached,
    loader: Loader,
}

impl ProbeCache {
    /// What is to be launched for `kernel`, if it is chosen.
    pub fn choice(
        &mut self,
        resources: &Resources,
        kernel: &Arc<Kernel>,
        loading: Loading,
    ) -> Option<Choice> {
        self.refresh(resources);
        let choice = match self.choices.get(&kernel.function) {
            Some(choice) => choice.clone(),
            None => {
                let _relaxed = RelaxedCapture::begin();
                let copy = self.copy(resources, kernel, loading).transpose();
                if self.is_stale(resources) {
                    return self.choice(resources, kernel, loading);
                }
                let is_settled = !matches!(copy, Some(Err(Error::Busy(_))));
                let choice = copy.map(|copy| Choice { original: kernel.clone(), copy });
                self.choices.extend(is_settled.then(|| (kernel.function, choice.clone())));
                choice
            }
        };
        let too_late = |it| Choice { copy: Err("its process was ending".into()), ..it };
        if sync_thread::is_ending() { choice.map(too_late) } else { choice }
    }

    /// The copy of `kernel` or that it has none, if that is known with no more work.
    pub fn ready(&self, resources: &Resources, kernel: &Kernel) -> Option<Option<Arc<ProbedCopy>>> {
        let choice = self.choices.get(&kernel.function).filter(|_| !self.is_stale(resources))?;
        Some(choice.as_ref().and_then(|it| it.copy.clone().ok()))
    }

    /// Catches up with the probes that are attached. Returns the serial.
    pub fn refresh(&mut self, resources: &Resources) -> u64 {
        if self.is_stale(resources) {
            let (_relaxed, tenant) = (RelaxedCapture::begin(), &resources.tenant);
            let unlisted = (tenant.probe_generation(), &[][..]);
            let table = tenant.registry.table().logged().unwrap_or_default();
            // The table may be newer than the tenant's word, which will then catch up.
            let (generation, probes) =
                table.tenant(tenant.id).map_or(unlisted, |it| (it.probe_generation, &it.probes));
            if std::mem::replace(&mut self.generation, generation) != generation {
                self.forget_choices();
                self.answers.clear();
                self.attached.update(resources, &mut self.loader, probes);
            }
        }
        self.serial
    }

    /// Forgets every handle. Returns the modules whose originals have gone.
    pub fn forget_kernels(&mut self) -> Vec<Loaded> {
        self.forget_choices();
        self.answers.retain(|_, (image, _)| image.strong_count() > 0);
        self.loader.orphans()
    }

    fn is_stale(&self, resources: &Resources) -> bool {
        self.generation != resources.tenant.probe_generation() && !sync_thread::is_ending()
    }

    fn forget_choices(&mut self) {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        self.serial = SERIALS.fetch_add(1, Relaxed);
        self.choices.clear();
    }

    fn copy(
        &mut self,
        resources: &Resources,
        kernel: &Arc<Kernel>,
        loading: Loading,
    ) -> Result<Option<Arc<ProbedCopy>>> {
        if self.attached.ids().is_empty() {
            return Ok(None);
        }
        let original = kernel.function.module()?;
        let (image, answer) = self.answer(resources, original, &kernel.name);
        let (mut answer, is_it) = (answer?, |it: &&Probed| it.kernel == kernel.name);
        if answer.builds.iter().any(|it| it.deferred.contains(&kernel.name)) {
            answer = self.ask(resources, vec![kernel.name.clone()], image.upgrade().as_deref())?;
        }
        let found = answer.builds.iter().find_map(|it| Some((it, it.kernels.iter().find(is_it)?)));
        let Some((build, probed)) = found else { return Ok(None) };
        probed.entry.clone()?;
        let arenas =
            build.probes.iter().map(|&it| self.attached.arena(it)).collect::<Result<_>>()?;
        let module = self.loader.load(resources, build, Some((original, image)), loading)?;
        Ok(Some(Arc::new(ProbedCopy {
            kernel: resources.kernels.get_copy(entry(module, probed)?, kernel)?,
            original: kernel.clone(),
            slots: kernel.function.slots(probed.parameters)?,
            numbers: kernel.tenant.legend.enter(probed, &kernel.tenant.folder())?,
            arenas,
            is_independent: build.independent.contains(&kernel.name)
                || kernel.twin.as_ref().is_ok_and(|it| !it.traits.polls),
        })))
    }

    /// For a module that has `kernel`.
    fn answer(&mut self, resources: &Resources, module: Module, kernel: &str) -> Answered {
        // The handle may have been that of another module, whose image has gone with it.
        let holds = |(image, _): &&Answered| image.strong_count() > 0 || image.ptr_eq(&Weak::new());
        if let Some(known) = self.answers.get(&module).filter(holds) {
            return known.clone();
        }
        let names = module.functions().logged().into_iter().flatten().flat_map(Function::name);
        let mut kernels = Vec::from_iter(names.filter(|it| Companion::parse(it).is_none()));
        kernels.extend((!kernels.iter().any(|it| it == kernel)).then(|| kernel.to_owned()));
        let image = images::find(module, kernel);
        let answer = self.ask(resources, kernels, image.as_deref());
        let answered = (image.as_ref().map(Arc::downgrade).unwrap_or_default(), answer);
        self.answers.insert(module, answered.clone());
        answered
    }

    fn ask(
        &self,
        resources: &Resources,
        kernels: Vec<String>,
        image: Option<&Image>,
    ) -> Result<Arc<Answer>> {
        let subject = Subject::Module { probes: self.attached.ids(), kernels };
        inquiry::ask(resources, subject, image).map(Arc::new)
    }
}
