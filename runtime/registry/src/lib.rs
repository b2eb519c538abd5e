//! What the tenants of a machine's GPUs know of each other. There is no daemon: they share a
//! folder, which is private to the user.
//!
//! | File | Holds |
//! |---|---|
//! | `tenants.json` | The [`TenantTable`]: who holds what. It is replaced whole, so reading needs no lock |
//! | `lock` | Held while the tenant table is edited |
//! | `signals-2` | The [`Signals`]: words that change with every request, and that GPUs read |
//! | `<id>/` | A tenant's own files, with a [`ProbeFolder`] for each probe and a [`MemoryUse`] for each GPU. It lives while any process holds its [`Lease`] |
//! | `smcc-mps-*/` | The pipes and logs of a private MPS daemon, which `smcc run` starts |

mod folder;
mod memory;
mod probe_folder;
mod signals;
mod store;
mod table;
mod units;
mod view;

pub use self::folder::{VARIABLE, default_folder, make_private};
pub use self::memory::{MemoryUse, Tally};
pub use self::probe_folder::{
    Assignment, MapSnapshot, NumberedKernel, ProbeFolder, ProbeLayout, SnapshotHeader,
};
pub use self::signals::{Activity, GpuSignals, Reservation, Signals, now};
pub use self::store::{Lease, Registry};
pub use self::table::{Domain, Gpu, Holding, Request, Tenant, TenantTable};
pub use self::units::{Layout, Units};
pub use self::view::{Neighbour, View};

pub const MAX_TENANTS: usize = 64;
pub const MAX_GPUS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot share state in {}: {cause}", folder.display())]
    Folder { folder: std::path::PathBuf, cause: std::io::Error },
    #[error("GPU {gpu} has {sms} SMs: ask for {sms} or fewer")]
    TooLarge { gpu: String, sms: u32 },
    #[error("GPU {gpu} has {free} SMs free, which is too few: {holders}")]
    Taken { gpu: String, free: u32, holders: String },
    #[error("a tenant named {0} is already running: choose another name")]
    NameTaken(String),
    #[error("{0:?} cannot name a tenant: use 1 to 64 letters, digits, dots, dashes or underscores")]
    BadName(String),
    #[error("no tenant is named {name}: {running}")]
    Unknown { name: String, running: String },
    #[error("smcc keeps track of at most {MAX_TENANTS} tenants and {MAX_GPUS} GPUs")]
    Full,
}

pub type Result<T> = std::result::Result<T, Error>;
