//! Brings a change of probes to a process that is not launching, and to the preemptible launches
//! that it has running. The scheduler calls this, so none of it waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smcc_abi::companion::Form;

use super::Probes;
use super::loader::Loading;
use super::probed_copy::ProbedCopy;
use super::sync_thread::Unfinished;
use crate::cuda::RelaxedCapture;
use crate::error::{Logged, Result};
use crate::policy::Workers;
use crate::resources::{Kernel, TwinCall};
use crate::scheduler::{HotSwap, SwapState};

/// A launch holds the cache for much less than this, and a compilation for much more.
const PATIENCE: Duration = Duration::from_micros(50);

impl Probes {
    /// Makes the probes' arenas, and the copies of the `running` kernels. It then has their workers
    /// dismissed, so that the next ones run those copies.
    fn build(&self, running: &[Arc<Kernel>]) -> Result<()> {
        let (mut cache, tenant) = (self.cache.lock(), &self.resources.tenant);
        cache.refresh(&self.resources);
        let choices =
            running.iter().filter_map(|it| cache.choice(&self.resources, it, Loading::Forbidden));
        let ready = choices.filter_map(|it| it.attempt(|_| Ok(())).map_err(|it| it.add(1)).ok());
        let has_copies = ready.count() > 0;
        drop(cache);
        if has_copies {
            tenant.registry.edit(|table| table.preempt(tenant.id))?;
        }
        Ok(())
    }
}

impl HotSwap for Probes {
    fn prepare(self: Arc<Self>, running: &mut dyn Iterator<Item = &Arc<Kernel>>) {
        let generation = self.resources.tenant.probe_generation();
        if self.swapped_generation.swap(generation, Relaxed) == generation {
            return;
        }
        let (own, running, unfinished) =
            (self.clone(), Vec::from_iter(running.cloned()), Unfinished::begin());
        let build = move || {
            let (_unfinished, _relaxed) = (unfinished, RelaxedCapture::begin());
            own.resources.context.enter(|| own.build(&running)).logged();
        };
        if let Some(threads) = &mut *self.swap_threads.lock() {
            threads.retain(|it| !it.is_finished());
            threads.extend(smcc_signals::spawn_without_signals("smcc hot swap", build).logged());
        }
    }

    /// Makes `call` that of the kernel's present copy, or of the original if it has none. It stays
    /// as it is if that is not ready, or has no twin that can take steps of `grain` blocks.
    fn swap(&self, call: &mut TwinCall, grain: u32, state: &mut SwapState) {
        let (tenant, original) =
            (&self.resources.tenant, call.kernel.original.as_ref().unwrap_or(&call.kernel));
        let ready = || self.cache.try_lock_for(PATIENCE)?.ready(&self.resources, original);
        let Some(copy) = (if tenant.probe_generation() == 0 { Some(None) } else { ready() }) else {
            return;
        };
        let kernel = copy.as_ref().map_or(original, |it| &it.kernel);
        let has_arenas = copy.iter().all(|it| call.arguments.ends_with(it.addresses()));
        if kernel.function == call.kernel.function && has_arenas {
            return;
        }
        if let Some(new) = take_over(call, (kernel, copy.as_deref()), grain).logged() {
            *call = new;
            copy.iter().for_each(|it| it.counter().add(1));
            state.kept.extend(copy.map(|it| it as Arc<_>));
        } else if copy.is_some() && !std::mem::replace(&mut state.has_failed, true) {
            let why = "it was running, and its probed copy's twin could not take over".into();
            tenant.ledger.misses(&kernel.name, &why).add(1);
        }
    }
}

fn take_over(
    call: &TwinCall,
    (kernel, copy): (&Arc<Kernel>, Option<&ProbedCopy>),
    grain: u32,
) -> Result<TwinCall> {
    let geometry = call.geometry;
    let twin = kernel.twin.as_ref().ok().filter(|twin| {
        twin.is_loaded()
            && !call.workers.yields
            && twin.traits.is_steerable()
            && matches!(twin.traits.form, Form::Loop { width } if width >= grain)
            && (!twin.traits.needs_whole_warps || geometry.block[0].is_multiple_of(32))
    });
    let twin = twin.ok_or("the kernel has no twin of the running launch's form")?;
    let mut arguments = call.arguments.clone();
    arguments.truncate(copy.map_or(&twin.slots, |it| &it.slots).len());
    if let Some(copy) = copy {
        copy.mirror(geometry)?;
        arguments = copy.with_extras(arguments);
    }
    let per_sm = twin.blocks_per_sm(kernel.function, geometry)?;
    if per_sm == 0 {
        return Err("the twin needs more room than the launch leaves".into());
    }
    arguments.lend(|it| TwinCall::new(kernel, geometry, it, Workers { per_sm, ..call.workers }))
}
