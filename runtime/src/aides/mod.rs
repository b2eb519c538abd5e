//! The runtime's own small kernels. Loading one can wait for the whole GPU, so all are loaded
//! before any of the program's kernels runs. A tracer knows them by how their names start.

mod census;
mod gauge;

use std::ffi::CString;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

pub use self::census::Census;
pub use self::gauge::{Gauge, Reading};
use crate::cuda::{Device, Function, Geometry, Module, Packed, Result, Status, Stream, api};

pub struct Aides {
    pub census: Census,
    /// It needs sm_80.
    pub gauge: Option<Gauge>,
    toll: Aide,
}

impl Aides {
    pub fn load(device: Device) -> Result<Self> {
        let toll = Aide::load(include_str!("toll.ptx"))?;
        Ok(Self { census: Census::load()?, gauge: Gauge::load(device).ok(), toll })
    }

    /// Makes the next launch in `stream` spend `nanoseconds` of a bandwidth account.
    pub fn toll(&self, account: u64, nanoseconds: u64, stream: Stream) -> Result<()> {
        self.toll.launch(1, &[account, nanoseconds], stream)
    }
}

/// A kernel whose blocks are single threads.
struct Aide {
    kernel: Function,
    shared_bytes: u32,
}

impl Drop for Aide {
    fn drop(&mut self) {
        _ = self.kernel.module().map(api::cuModuleUnload);
    }
}

impl Aide {
    fn load(ptx: &str) -> Result<Self> {
        let ptx = CString::new(ptx).or(Err(Status::INVALID_VALUE))?;
        let kernel = *Module::load(&ptx)?.functions()?.first().ok_or(Status::NOT_FOUND)?;
        kernel.load().map(|()| Self { kernel, shared_bytes: 0 })
    }

    /// Every block needs some shared memory, from sm_80 on, so taking all keeps others away.
    fn alone_on_its_sm(mut self, device: Device) -> Result<Self> {
        let shared_bytes = device.most_shared_bytes()?;
        self.kernel
            .set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32)?;
        self.shared_bytes = shared_bytes;
        Ok(self)
    }

    fn launch(&self, blocks: u32, values: &[u64], stream: Stream) -> Result<()> {
        let mut arguments = Packed::default();
        arguments.extend(values.iter().copied());
        let geometry =
            Geometry { grid: [blocks, 1, 1], block: [1; 3], shared_bytes: self.shared_bytes };
        self.kernel.launch(geometry, &[], &arguments, stream)
    }
}
