//! Sums a ledger into the report of a run. `docs/reference/report.md` describes the format.

mod summary;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::Serialize;
use smcc_abi::ledger::{self, Confinement, Counted, Event, Miss, Partition, Reason, Record, Route};

use crate::text;

#[derive(Serialize)]
pub struct Report {
    /// Each size that the partition has had on each GPU.
    partitions: BTreeSet<Partition>,
    kernels: Vec<Kernel>,
    /// Launches of kernels for which the ledger had no room.
    unlisted_launches: u64,
    /// The device memory that was allocated for suspended blocks.
    save_area_bytes: u64,
    /// Launches that a probe had chosen, and that ran without it.
    unprobed: Misses,
    /// Launches that took another route than was planned, because of an error.
    errors: Misses,
}

/// Launches that did not run as they should have, by kernel and cause.
#[derive(Serialize)]
struct Misses(Vec<Missed>);

#[derive(Serialize)]
struct Missed {
    name: String,
    demangled: String,
    why: String,
    count: u64,
}

#[derive(Default, Serialize)]
struct Kernel {
    name: String,
    demangled: String,
    device: i32,
    launches: Vec<Launches>,
    probed_launches: u64,
    borrowed_launches: u64,
    not_borrowed: Vec<Confined>,
    overstayed_launches: u64,
    stray_workers: u64,
    suspensions: u64,
    blocks_without_room: u64,
}

#[derive(Serialize)]
struct Launches {
    route: Route,
    reason: String,
    why: &'static str,
    count: u64,
}

/// Launches that kept to the SMs of a tenant that may borrow.
#[derive(Clone, Serialize)]
pub struct Confined {
    pub reason: Confinement,
    pub why: &'static str,
    pub count: u64,
}

impl Report {
    /// Of the ledger in a tenant's folder. A tenant that has lost its folder has no launches.
    pub fn read(folder: &Path) -> Self {
        Self::new(&std::fs::read(folder.join(ledger::FILE)).unwrap_or_default())
    }

    fn new(ledger: &[u8]) -> Self {
        let (counters, records) = ledger.split_at(ledger::COUNTER_BYTES.min(ledger.len()));
        let counter =
            |slot: usize| counters.as_chunks().0.get(slot).map_or(0, |it| u64::from_ne_bytes(*it));
        let (mut partitions, mut kernels) = (BTreeSet::new(), BTreeMap::<_, Kernel>::new());
        let [mut misses, mut errors] = [BTreeMap::<_, u64>::new(), BTreeMap::new()];
        let mut save_area_bytes = 0;
        // A process that outlives the program may be halfway through the last line.
        for record in
            serde_json::Deserializer::from_slice(records).into_iter().map_while(Result::ok)
        {
            match record {
                Record::Partition(partition) => _ = partitions.insert(partition),
                Record::Misses { slot, counts } => {
                    *misses.entry(counts).or_default() += counter(slot)
                }
                Record::Errors { slot, counts } => {
                    *errors.entry(counts).or_default() += counter(slot)
                }
                Record::Counter { slot, counts: Counted { event: Event::SaveArea, .. } } => {
                    save_area_bytes += counter(slot)
                }
                Record::Counter { slot, counts: Counted { device, kernel, event } } => {
                    if counter(slot) > 0 {
                        kernels.entry((device, kernel)).or_default().add(event, counter(slot));
                    }
                }
            }
        }
        let kernels = kernels.into_iter().map(|((device, name), mut kernel)| {
            kernel.launches.sort_by(|a, b| (a.route, &a.reason).cmp(&(b.route, &b.reason)));
            Kernel { demangled: text::demangle(&name), name, device, ..kernel }
        });
        let unlisted_launches = counter(ledger::OVERFLOW_SLOT);
        let [unprobed, errors] = [misses, errors].map(Misses::new);
        Self {
            partitions,
            kernels: kernels.collect(),
            unlisted_launches,
            save_area_bytes,
            unprobed,
            errors,
        }
    }

    pub fn launches(&self, route: Route) -> u64 {
        self.kernels.iter().map(|it| it.count(|it| it.route == route)).sum()
    }

    /// Of all kernels together. The commonest reason comes first.
    pub fn not_borrowed(&self) -> Vec<Confined> {
        let mut sums = Vec::new();
        let all = self.kernels.iter().flat_map(|it| &it.not_borrowed);
        all.for_each(|it| Confined::add(&mut sums, it.reason, it.count));
        sums.sort_by_key(|it| Reverse(it.count));
        sums
    }

    /// Whether there were launches, and no probe chose any.
    pub fn has_unchosen_only(&self) -> bool {
        let is_unchosen = |it: &Kernel| it.probed_launches == 0;
        !self.kernels.is_empty()
            && self.kernels.iter().all(is_unchosen)
            && self.unprobed.0.is_empty()
    }
}

impl Confined {
    fn add(rows: &mut Vec<Self>, reason: Confinement, count: u64) {
        match rows.binary_search_by_key(&reason, |it| it.reason) {
            Ok(row) => rows[row].count += count,
            Err(row) => rows.insert(row, Self { reason, why: reason.explanation(), count }),
        }
    }
}

impl fmt::Display for Confined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} launches did not borrow, since {}", self.count, self.why)
    }
}

impl Kernel {
    fn add(&mut self, event: Event, count: u64) {
        match event {
            Event::Launch(route, reason) => self.launches(route, reason).count += count,
            Event::Borrowed => self.borrowed_launches += count,
            Event::Confined(reason) => Confined::add(&mut self.not_borrowed, reason, count),
            Event::Overstay => self.overstayed_launches += count,
            Event::Probed => self.probed_launches += count,
            Event::Stray => self.stray_workers += count,
            Event::Suspension => self.suspensions += count,
            Event::WithoutRoom => self.blocks_without_room += count,
            Event::SaveArea => {}
        }
    }

    fn launches(&mut self, route: Route, reason: Reason) -> &mut Launches {
        let (why, reason) = (reason.explanation(), reason.to_string());
        let known = self.launches.iter().position(|it| (it.route, &it.reason) == (route, &reason));
        let position = known.unwrap_or_else(|| {
            self.launches.push(Launches { route, reason, why, count: 0 });
            self.launches.len() - 1
        });
        &mut self.launches[position]
    }

    fn count(&self, wanted: impl Fn(&Launches) -> bool) -> u64 {
        self.launches.iter().filter(|it| wanted(it)).map(|it| it.count).sum()
    }
}

impl Misses {
    fn new(counts: BTreeMap<Miss, u64>) -> Self {
        let missed = |(Miss { kernel, why }, count): (Miss, u64)| Missed {
            demangled: text::demangle(&kernel),
            name: kernel,
            why,
            count,
        };
        Self(counts.into_iter().filter(|(_, count)| *count > 0).map(missed).collect())
    }
}
