//! Counts launches in the run's ledger, whose format [`smcc_abi::ledger`] gives.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapOptions;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smcc_abi::ledger::{COUNTER_BYTES, Counted, OVERFLOW_SLOT, Record, SLOTS};

use crate::SETTINGS;

static LEDGER: LazyLock<Ledger> = LazyLock::new(|| {
    // A process that starts after `smcc run` has ended is still held, but has no one to report to.
    let unread = || Vec::leak(std::iter::repeat_with(AtomicU64::default).take(SLOTS).collect());
    Ledger { counters: map().unwrap_or_else(|| unread()), slots: Mutex::default() }
});

struct Ledger {
    counters: &'static [AtomicU64],
    slots: Mutex<FxHashMap<Counted, Counter>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    slot: usize,
}

impl Counter {
    pub fn of(counted: Counted) -> Self {
        *LEDGER.slots.lock().entry(counted).or_insert_with_key(|counts| {
            let slot = OVERFLOW_SLOT + 1 + LEDGER.counters[0].fetch_add(1, Relaxed) as usize;
            if slot >= SLOTS {
                return Self { slot: OVERFLOW_SLOT };
            }
            append(&Record::Counter { slot, counts: counts.clone() });
            Self { slot }
        })
    }

    pub fn add(self, count: u64) {
        LEDGER.counters[self.slot].fetch_add(count, Relaxed);
    }

    /// Its distance in bytes from the start of [`counters`].
    pub fn offset(self) -> u64 {
        (self.slot * size_of::<u64>()) as u64
    }
}

pub fn counters() -> &'static [AtomicU64] {
    LEDGER.counters
}

pub fn append(record: &Record) {
    // One write keeps the line whole among those of other processes. The file is not kept open,
    // since programs close descriptors that they do not know.
    if let (Some(mut file), Ok(line)) = (open(), serde_json::to_string(record)) {
        _ = file.write_all((line + "\n").as_bytes());
    }
}

fn open() -> Option<File> {
    File::options().read(true).append(true).open(&SETTINGS.as_ref()?.ledger).ok()
}

fn map() -> Option<&'static [AtomicU64]> {
    let map = Box::leak(Box::new(MmapOptions::new().len(COUNTER_BYTES).map_raw(&open()?).ok()?));
    // SAFETY: the mapping is aligned, long enough and never dropped, and others use it atomically.
    Some(unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), SLOTS) })
}
