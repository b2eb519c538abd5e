//! A program's place in the registry, from joining to leaving.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use smcc_abi::settings::{Class, Terms};
use smcc_registry::{Domain, Error, Gpu, Lease, Registry, Request, TenantTable};

use super::origins::Origins;
use crate::mps::{self, Service};
use crate::{control, stderr};

/// What a tenant wants of MPS.
pub enum MpsChoice {
    /// The daemon with this pipe folder, or else a private one.
    Daemon(PathBuf),
    /// It would use MPS, but for this reason.
    Unable(&'static str),
    Off,
}

pub struct Membership {
    pub registry: Registry,
    pub lease: Lease,
    pub mps: Option<Service>,
    /// Fields are dropped in order, so by then the lease has gone.
    _cleanup: Cleanup,
}

/// Removes the tenant from the table, and stops a daemon that served only it. That holds too for a
/// tenant that was refused after it had started one.
struct Cleanup(Registry);

impl Membership {
    pub fn join(
        name: Option<String>,
        terms: Terms,
        gpus: Vec<Gpu>,
        mps: MpsChoice,
        origins: &Origins,
    ) -> Result<Self> {
        let registry = control::open()?;
        let (cleanup, has_several_gpus) = (Cleanup(registry.clone()), gpus.len() > 1);
        let (mut service, mut obstacle) = (None, None);
        let lease = registry.join(|table| {
            mps::stop_unused(&registry, table);
            match mps.find_service(&registry, table) {
                Ok(found) => service = found,
                Err(why) => obstacle = Some(format!("it cannot use MPS: {why:#}")),
            }
            let domain = service.as_ref().map_or(Domain::Alone, Service::domain);
            Ok(Request { name, terms, domain, gpus })
        });
        let lease = lease.map_err(|error| explain(error, has_several_gpus, origins))?;
        let membership = Self { registry, lease, mps: service, _cleanup: cleanup };
        let is_chosen = matches!(mps, MpsChoice::Off) && terms.class != Class::Fixed;
        if let Some(why) =
            obstacle.or_else(|| membership.why_it_takes_turns().filter(|_| !is_chosen))
        {
            stderr::note(format_args!(
                "this tenant takes turns on the GPU with others, since {why}"
            ));
        }
        Ok(membership)
    }

    /// It takes the lock only if it must, so that a signal is not held up.
    pub fn resume(&self) {
        let id = self.lease.id;
        if self.registry.table().is_ok_and(|it| it.tenant(id).is_some_and(|it| it.is_paused)) {
            _ = control::edit(&self.registry, |table| {
                let own = table.tenants.iter_mut().filter(|it| it.id == id);
                own.for_each(|it| it.is_paused = false);
                Ok(())
            });
        }
    }

    /// Why it cannot run beside some of the tenants of its GPUs, if that is so.
    fn why_it_takes_turns(&self) -> Option<String> {
        let table = self.registry.table().ok()?;
        let own = table.tenant(self.lease.id)?;
        let others = table.tenants.iter().filter(|it| it.id != own.id && it.takes_turns_with(own));
        let near = others.filter(|it| own.holdings.iter().any(|own| it.holding(own.gpu).is_some()));
        let names: Vec<_> = near.clone().map(|it| it.name.as_str()).collect();
        let advice = match self.mps.is_some() && near.clone().any(|it| it.domain.is_mps()) {
            true => ": start one that outlives them all, and set CUDA_MPS_PIPE_DIRECTORY to it",
            false => "",
        };
        let names = (!names.is_empty()).then(|| names.join(", "))?;
        Some(format!("it shares no MPS daemon with {names}{advice}"))
    }
}

impl MpsChoice {
    fn find_service(&self, registry: &Registry, table: &TenantTable) -> Result<Option<Service>> {
        match self {
            Self::Daemon(pipes) => mps::find_or_start(pipes, registry, table).map(Some),
            Self::Unable(why) => Err(anyhow!(*why)),
            Self::Off => Ok(None),
        }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        _ = control::sweep(&self.0);
    }
}

fn explain(error: Error, has_several_gpus: bool, origins: &Origins) -> anyhow::Error {
    let option = match error {
        Error::TooLarge { .. } => Some("sms"),
        Error::BadName(_) | Error::NameTaken(_) => Some("name"),
        _ => None,
    };
    let error = match error {
        Error::Taken { .. } | Error::TooLarge { .. } if has_several_gpus => {
            anyhow!(
                "{error} (a tenant holds SMs on every GPU that it sees: choose one with --device)"
            )
        }
        _ => error.into(),
    };
    match option {
        Some(option) => origins.blame(option, error),
        None => error,
    }
}
