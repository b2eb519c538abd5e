//! This process's part of a tenant's memory bandwidth, and the control block that accounts for it.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use smcc_abi::control::{Account, ControlBlock};

use crate::cuda::Memory;
use crate::error::Result;
use crate::resources::Resources;

pub struct Bandwidth {
    /// The GPU's, in bytes a nanosecond.
    pub nominal: f64,
    pub(super) control_block: Memory,
    /// How many of the tenant's processes are at work, and so share its bandwidth.
    pub(super) processes: AtomicU32,
}

impl Bandwidth {
    pub(super) fn new(resources: &Resources) -> Result<Self> {
        let stream = resources.own_stream()?;
        let control_block = Memory::zeroed(size_of::<ControlBlock>(), *stream)?;
        // Without such waits, a preemptible launch could end early.
        stream.wait_until_clear(control_block.address, 1)?;
        Ok(Self { nominal: resources.device.bandwidth()?, control_block, processes: 1.into() })
    }

    /// The bytes a nanosecond that this process may move, if its tenant has `share` of the
    /// bandwidth.
    pub fn allowance(&self, share: f64) -> f64 {
        self.nominal * share / f64::from(self.processes.load(Relaxed))
    }

    /// The address of the account by which a cap is held. A tenant at work has its own units taken,
    /// so it is the second.
    pub fn account(&self) -> u64 {
        self.control_block.address + (offset_of!(ControlBlock, spent) + size_of::<Account>()) as u64
    }
}
