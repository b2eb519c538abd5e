//! Counts launches in a tenant's ledger, whose format [`smcc_abi::ledger`] gives.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use smcc_abi::demangle;
use smcc_abi::ledger::{Counted, Event, Miss, OVERFLOW_SLOT, Reason, Record, Route, SLOTS};

use crate::error::{Error, Logged, Result, warn};
use crate::os;

pub struct Ledger {
    /// The file is not kept open, since programs close descriptors that they do not know.
    path: PathBuf,
    pub counters: &'static [AtomicU64],
    /// By their records, each with 0 for its slot.
    slots: Mutex<FxHashMap<Record, Counter>>,
    warned: Mutex<FxHashSet<Reason>>,
}

#[derive(Clone, Copy)]
pub struct Counter(pub &'static AtomicU64);

impl Ledger {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let counters = os::map_words(&open(&path)?, SLOTS)?;
        Ok(Self { path, counters, slots: Mutex::default(), warned: Mutex::default() })
    }

    /// The first launch that leaves the partition for each reason is also warned of at once.
    pub fn counter(&self, counted: Counted) -> Counter {
        if let Event::Launch(Route::Unfenced, reason) = counted.event
            && self.warned.lock().insert(reason)
        {
            let (kernel, why) = (demangle::in_full(&counted.kernel), reason.explanation());
            warn(format_args!("{kernel} runs outside the partition: {why}"));
        }
        self.slot(|slot| Record::Counter { slot, counts: counted.clone() })
    }

    /// For the launches of a kernel that ran without the probes that chose it.
    pub fn misses(&self, kernel: &str, why: &Error) -> Counter {
        self.slot(|slot| Record::Misses { slot, counts: miss(kernel, why) })
    }

    /// Notes why a launch did not take the route that was planned for it.
    pub fn note_error(&self, kernel: &str, why: &Error) {
        log::warn!("{kernel}: {why}");
        self.slot(|slot| Record::Errors { slot, counts: miss(kernel, why) }).add(1);
    }

    fn slot(&self, record: impl Fn(usize) -> Record) -> Counter {
        *self.slots.lock().entry(record(0)).or_insert_with(|| {
            let slot = OVERFLOW_SLOT + 1 + self.counters[0].fetch_add(1, Relaxed) as usize;
            let is_listed = slot < SLOTS && self.append(&record(slot)).logged().is_some();
            Counter(&self.counters[if is_listed { slot } else { OVERFLOW_SLOT }])
        })
    }

    /// Gives the counters' pages back, once no one will read them.
    pub fn discard(&self) {
        os::detach_words(self.counters).logged();
    }

    /// One write keeps the line whole among those of other processes.
    pub fn append(&self, record: &Record) -> Result<()> {
        Ok(open(&self.path)?.write_all((serde_json::to_string(record)? + "\n").as_bytes())?)
    }
}

impl Counter {
    pub fn add(self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }
}

fn miss(kernel: &str, why: &Error) -> Miss {
    Miss { kernel: kernel.into(), why: why.to_string() }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).open(path)
}
