//! The bytes that each of a tenant's processes has on one GPU.
//!
//! They share a table with a word for each slot. A process keeps its slot by locking the file of
//! that number, which the kernel unlocks however it ends. No one ever waits for a lock, so a
//! process can be stopped or killed at any instruction.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use memmap2::MmapRaw;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::store::{private_file, reserve};

const SLOTS: usize = 510;

pub struct MemoryUse {
    path: Option<PathBuf>,
    map: MmapRaw,
}

/// One process's part of a [`MemoryUse`].
pub struct Tally {
    pub all: MemoryUse,
    slot: usize,
    _lock: Option<File>,
}

#[repr(C)]
struct Table {
    peak: AtomicU64,
    /// How many of the first slots have ever been taken.
    used: AtomicUsize,
    slots: [AtomicU64; SLOTS],
}

impl MemoryUse {
    /// For the tenant that has this folder. Processes may know a GPU by different numbers, but not
    /// by different UUIDs.
    pub fn open(folder: &Path, uuid: [u8; 16]) -> io::Result<Self> {
        let path = folder.join(format!("memory-{:032x}", u128::from_be_bytes(uuid)));
        let file = private_file(&path)?;
        reserve(&file, size_of::<Table>())?;
        Ok(Self { path: Some(path), map: MmapRaw::map_raw(&file)? })
    }

    pub fn join(self) -> io::Result<Tally> {
        for slot in 0..SLOTS {
            if let Some(lock) = self.try_lock(slot, FlockOperation::NonBlockingLockExclusive)? {
                self.table().slots[slot].store(0, SeqCst);
                self.table().used.fetch_max(slot + 1, SeqCst);
                return Ok(Tally { all: self, slot, _lock: Some(lock) });
            }
        }
        Err(io::Error::other(format!("{SLOTS} processes are counted already")))
    }

    /// What the living processes have together.
    pub fn total(&self) -> u64 {
        for (slot, bytes) in self.slots().iter().enumerate().filter(|(_, it)| it.load(SeqCst) > 0) {
            // A shared lock keeps a newcomer out of the slot, but not others who would clear it.
            if let Ok(Some(_lock)) = self.try_lock(slot, FlockOperation::NonBlockingLockShared) {
                bytes.store(0, SeqCst);
            }
        }
        self.sum()
    }

    /// The most that they have had.
    pub fn peak(&self) -> u64 {
        self.table().peak.load(SeqCst)
    }

    /// It may count processes that have died.
    fn sum(&self) -> u64 {
        self.slots().iter().map(|it| it.load(SeqCst)).sum()
    }

    fn slots(&self) -> &[AtomicU64] {
        &self.table().slots[..self.table().used.load(SeqCst).min(SLOTS)]
    }

    fn table(&self) -> &Table {
        // SAFETY: the mapping is aligned and long enough, and holds only atomics.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// Gives nothing if someone has the slot.
    fn try_lock(&self, slot: usize, how: FlockOperation) -> io::Result<Option<File>> {
        let Some(path) = &self.path else { return Ok(None) };
        let file = private_file(&path.with_extension(slot.to_string()))?;
        match flock(&file, how) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            locked => Ok(locked.map(|()| Some(file))?),
        }
    }
}

impl Tally {
    /// For a process that cannot use the tenant's table, and counts only itself.
    pub fn alone() -> io::Result<Self> {
        let map = memmap2::MmapMut::map_anon(size_of::<Table>())?.into();
        let all = MemoryUse { path: None, map };
        all.table().used.store(1, SeqCst);
        Ok(Self { all, slot: 0, _lock: None })
    }

    /// Adds `bytes`, unless that would take the total past `cap`.
    pub fn claim(&self, bytes: u64, cap: u64) -> bool {
        let Some(room) = cap.checked_sub(bytes) else { return false };
        while self.all.sum() <= room || self.all.total() <= room {
            // Each writes before it looks, so of two that claim the last bytes, one sees the other.
            self.own().fetch_add(bytes, SeqCst);
            if self.all.sum() <= cap {
                return true;
            }
            self.refund(bytes);
        }
        false
    }

    /// For when what has been claimed has also been allocated.
    pub fn note_peak(&self) {
        let (all, sum) = (&self.all, self.all.sum());
        if sum > all.peak() {
            let is_alone = sum == self.own().load(SeqCst);
            all.table().peak.fetch_max(if is_alone { sum } else { all.total() }, SeqCst);
        }
    }

    pub fn refund(&self, bytes: u64) {
        _ = self.own().fetch_update(SeqCst, SeqCst, |it| Some(it.saturating_sub(bytes)));
    }

    fn own(&self) -> &AtomicU64 {
        &self.all.table().slots[self.slot]
    }
}
