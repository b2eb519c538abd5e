//! Turns the launch of a kernel into that of its probed copy.

use std::sync::Arc;

use smcc_abi::ledger::Event;

use super::arena::Arena;
use crate::cuda::{Geometry, LaunchDetails, Packed, Slot, Stream, tracer};
use crate::error::{Error, Result};
use crate::policy::is_cooperative;
use crate::resources::{Counter, Kernel, Placement};

const NO_ROOM: &str =
    "its blocks may need to be resident at once, and its probed copy's would not fit";

/// What is launched for a kernel that a probe has chosen.
#[derive(Clone)]
pub struct Choice {
    pub(super) original: Arc<Kernel>,
    pub(super) copy: Result<Arc<ProbedCopy>>,
}

pub struct ProbedCopy {
    pub kernel: Arc<Kernel>,
    pub(super) original: Arc<Kernel>,
    /// The original's parameters.
    pub(super) slots: Vec<Slot>,
    /// Those of the kernel and of its first site.
    pub(super) numbers: (u32, u32),
    pub(super) arenas: Vec<Arc<Arena>>,
    /// Whether its blocks never wait for each other.
    pub(super) is_independent: bool,
}

impl Choice {
    /// Gives `work` the copy. If there is none or `work` refuses it, returns the counter for the
    /// launches that then go unprobed.
    pub fn attempt<T>(
        &self,
        work: impl FnOnce(&ProbedCopy) -> Result<T>,
    ) -> std::result::Result<T, Counter> {
        let done = self.copy.as_deref().map_err(Error::clone).and_then(work);
        done.map_err(|why| self.original.tenant.ledger.misses(&self.original.name, &why))
    }
}

impl ProbedCopy {
    /// Readies it for a launch of the original, which goes to `home` or else to the whole `gpu`.
    /// Returns that launch's arguments.
    pub fn admit(
        &self,
        details: LaunchDetails<'_>,
        home: &Placement,
        gpu: &Placement,
    ) -> Result<Packed> {
        let LaunchDetails { geometry, attributes, arguments } = details;
        self.mirror(geometry).map_err(Self::refusal)?;
        if is_cooperative(attributes) || !self.is_independent {
            let original = self.original.occupancy.blocks_per_sm(geometry)?;
            let copy = self.kernel.occupancy.blocks_per_sm(geometry)?;
            let fits = |per_sm: u32, sms: u32| geometry.blocks() <= u64::from(per_sm * sms);
            let is_squeezed = |sms| fits(original, sms) && !fits(copy, sms);
            if [home.sms, home.fence.sms, gpu.sms].into_iter().any(is_squeezed) {
                return Err(NO_ROOM.into());
            }
        }
        Ok(arguments.pack(&self.slots).ok_or("the launch's arguments are malformed")?)
    }

    /// Appends the copy's own parameters, for a new launch.
    pub fn with_extras(&self, mut arguments: Packed) -> Packed {
        let ((kernel, first_site), launch) =
            (self.numbers, self.original.tenant.legend.next_launch());
        tracer::probed(launch);
        let numbers = [first_site, kernel, launch].map(u64::from);
        arguments.extend(numbers.into_iter().chain(self.addresses()));
        arguments
    }

    pub fn counter(&self) -> Counter {
        self.kernel.counter(Event::Probed)
    }

    /// Notes that it has been launched in `stream`.
    pub fn note_launch(&self, stream: Stream, is_direct: bool) {
        self.arenas.iter().for_each(|it| it.mark(stream, is_direct));
        self.counter().add(1);
    }

    pub fn refusal(cause: Error) -> Error {
        cause.context("the driver refused to launch its probed copy")
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = u64> {
        self.arenas.iter().map(|it| it.address)
    }

    /// Gives it what the program has set on the original. A launch that the driver would refuse of
    /// the original is refused here.
    pub(super) fn mirror(&self, geometry: Geometry) -> Result<()> {
        let (original, copy) = (self.original.function, self.kernel.function);
        if !original.accepts(geometry)? {
            return Err("its block is too large".into());
        }
        // No further than needed, since the copy may have more static shared memory.
        copy.allow_shared_bytes(geometry.shared_bytes)?;
        copy.mirror(original)
    }
}
