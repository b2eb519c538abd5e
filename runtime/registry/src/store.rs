//! The registry's files.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, FlockOperation, fallocate, flock};
use rustix::io::{Errno, retry_on_intr};
use smcc_abi::ledger;

use crate::folder::check_in_memory;
use crate::{Error, Request, Result, Signals, Tenant, TenantTable, VARIABLE, make_private};

/// An edit takes microseconds, so a process that holds the lock for this long has been stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const TABLE: &str = "tenants.json";
/// The file outlasts its tenants, so its name changes with its layout.
const SIGNALS: &str = "signals-2";

#[derive(Clone)]
pub struct Registry {
    folder: PathBuf,
    pub signals: &'static Signals,
}

/// Keeps a tenant in the table. The kernel drops it however its process ends, and it works across
/// PID namespaces.
pub struct Lease {
    pub id: u32,
    /// For the tenant's own files, which are removed with it.
    pub folder: PathBuf,
    _lock: File,
}

impl Registry {
    /// The signals stay mapped for as long as the process lives, since a GPU may be reading them.
    pub fn open(folder: PathBuf) -> Result<Self> {
        let map = || {
            make_private(&folder)?;
            check_in_memory(&folder)?;
            let file = private_file(&folder.join(SIGNALS))?;
            reserve(&file, size_of::<Signals>())?;
            MmapRaw::map_raw(&file)
        };
        let map = map().map_err(|cause| Error::Folder { folder: folder.clone(), cause })?;
        // SAFETY: the mapping is aligned, long enough and never dropped, and holds only atomics.
        Ok(Self { signals: unsafe { &*Box::leak(Box::new(map)).as_ptr().cast() }, folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn folder_of(&self, id: u32) -> PathBuf {
        self.folder.join(id.to_string())
    }

    /// As it was last edited: it may list tenants that have died since.
    pub fn table(&self) -> Result<TenantTable> {
        const FOREIGN: &str = "its tenants are those of another release of smcc: end them first";
        self.in_folder(match fs::read(self.folder.join(TABLE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(TenantTable::default()),
            bytes => bytes
                .and_then(|it| serde_json::from_slice(&it).map_err(|_| io::Error::other(FOREIGN))),
        })
    }

    /// Removes the tenants that have ended, makes `change` with every other editor locked out, and
    /// tells the tenants that it affects. If it fails, the table stays as it was.
    pub fn edit<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut TenantTable) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let _lock = self.in_folder(self.lock())?;
        let before = self.table().or_else(|error| self.start_afresh().ok_or(error))?;
        let mut table = before.clone();
        table.tenants.retain(|it| self.is_leased_or_delete(it.id));
        let result = change(&mut table)?;
        table.divide();
        let is_changed = table != before;
        if is_changed {
            table.advance_generations(&before);
            for tenant in table.tenants.iter().filter(|it| before.tenant(it.id).is_none()) {
                self.signals.gpus.iter().for_each(|it| it.activity[tenant.slot].clear());
            }
            self.in_folder(self.write(&table))?;
        }
        // The last editor may have been killed between the two.
        let is_behind =
            |it: &Tenant| self.signals.generations[it.slot].load(SeqCst) != it.generation;
        if is_changed || table.tenants.iter().any(is_behind) {
            self.announce(&table);
        }
        Ok(result)
    }

    /// Admits the tenant that `request` describes, which runs with every other editor locked out.
    pub fn join<E: From<Error>>(
        &self,
        request: impl FnOnce(&TenantTable) -> std::result::Result<Request, E>,
    ) -> std::result::Result<Lease, E> {
        self.edit(|table| {
            if table.stamp == 0 {
                table.stamp = RandomState::new().hash_one(());
            }
            let id = table.admit(request(table)?)?;
            Ok(self.in_folder(self.create_tenant_folder(id))?)
        })
    }

    /// An empty table in place of one that cannot be read, unless a tenant is still running.
    fn start_afresh(&self) -> Option<TenantTable> {
        let entries = fs::read_dir(&self.folder).ok()?.flatten();
        let mut ids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let is_empty = ids.all(|id| !self.is_leased_or_delete(id));
        (is_empty && fs::remove_file(self.folder.join(TABLE)).is_ok()).then(TenantTable::default)
    }

    fn create_tenant_folder(&self, id: u32) -> io::Result<Lease> {
        let folder = self.folder_of(id);
        // An editor that was killed may have left one of this name.
        _ = fs::remove_dir_all(&folder);
        make_private(&folder)?;
        reserve(&private_file(&folder.join(ledger::FILE))?, ledger::COUNTER_BYTES)?;
        self.lease(id)
    }

    /// Another lease on a tenant, unless it has been removed from the table.
    pub fn attach(&self, id: u32) -> Option<Lease> {
        // Whoever removes a tenant has deleted its folder by the time that the lock can be had.
        self.lease(id).ok().filter(|it| it.folder.exists())
    }

    fn lease(&self, id: u32) -> io::Result<Lease> {
        let folder = self.folder_of(id);
        let lock = File::open(&folder)?;
        flock(&lock, FlockOperation::LockShared)?;
        Ok(Lease { id, folder, _lock: lock })
    }

    /// Whether anyone holds a tenant's lease. If not, its files are removed.
    fn is_leased_or_delete(&self, id: u32) -> bool {
        let folder = self.folder_of(id);
        File::open(&folder).is_ok_and(|lock| {
            let is_held = flock(&lock, FlockOperation::NonBlockingLockExclusive).is_err();
            if !is_held {
                _ = fs::remove_dir_all(&folder);
            }
            is_held
        })
    }

    fn lock(&self) -> io::Result<File> {
        let (lock, start) = (private_file(&self.folder.join("lock"))?, Instant::now());
        while flock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(io::Error::other("a stopped smcc holds its lock: continue or end it"));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(lock)
    }

    fn write(&self, table: &TenantTable) -> io::Result<()> {
        let draft = self.folder.join("draft.json");
        private_file(&draft)?;
        fs::write(&draft, serde_json::to_vec(table)?)?;
        fs::rename(draft, self.folder.join(TABLE))
    }

    fn announce(&self, table: &TenantTable) {
        self.signals.edits.fetch_add(1, SeqCst);
        for tenant in &table.tenants {
            self.signals.memory_caps[tenant.slot].store(tenant.terms.memory.unwrap_or(0), SeqCst);
            self.signals.probe_generations[tenant.slot].store(tenant.probe_generation, SeqCst);
            self.signals.generations[tenant.slot].store(tenant.generation, SeqCst);
        }
        self.signals.wake_all();
    }

    fn in_folder<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::Folder { folder: self.folder.clone(), cause })
    }
}

/// Allocates the first `bytes` of a file that will be mapped, and keeps what it holds. A process
/// that touches a hole in a mapping gets SIGBUS if the tmpfs is full by then.
pub(crate) fn reserve(file: &File, bytes: usize) -> io::Result<()> {
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, bytes as u64)) {
        Err(Errno::NOSPC) => Err(io::Error::other(format!(
            "its tmpfs has no room for {} KiB more: free some, enlarge it, or set {VARIABLE} to a \
             folder on another",
            bytes.div_ceil(1024)
        ))),
        reserved => Ok(reserved?),
    }
}

pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
