//! Sums a ledger into the report of a run. `docs/reference/report.md` describes the format.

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
    pub unprobed: Misses,
    /// Launches that took another route than was planned, because of an error.
    errors: Misses,
}

/// Launches that did not run as they should have, by kernel and cause.
#[derive(Serialize)]
pub struct Misses(Vec<Missed>);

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

    fn summarise(&self, device: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions = || self.partitions.iter().filter(|it| it.device == device);
        let span = |sms: fn(&Partition) -> u32| span(partitions().map(sms).collect());
        let kernels = || self.kernels.iter().filter(|it| it.device == device);
        let count = |route| kernels().map(|it| it.count(|it| it.route == route)).sum::<u64>();
        writeln!(
            f,
            "smcc: GPU {device}: {} twin launches on {} of {} SMs, {} fenced launches on {}",
            count(Route::Twin),
            span(|it| it.sms),
            span(|it| it.device_sms),
            count(Route::Fence),
            span(|it| it.fence_sms),
        )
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

    /// How often it left its partition, and how.
    fn escapes(&self) -> impl Iterator<Item = (u64, String)> {
        let is_outside = |it: &&Launches| {
            it.route == Route::Unfenced || it.reason == Reason::Immovable.to_string()
        };
        let launches = self.launches.iter().filter(is_outside);
        let others = [
            (self.overstayed_launches, "launches ran on SMs that the tenant had given up"),
            (self.stray_workers, "workers ran on the fence's spare SMs"),
        ];
        let launches = launches
            .map(|it| (it.count, format!("launches ran outside the partition: {}", it.why)));
        launches
            .chain(others.map(|(count, how)| (count, how.to_owned())))
            .filter(|(count, _)| *count > 0)
    }
}

/// A line for each GPU, and lines for borrowing and for each way in which kernels left their
/// partition.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return writeln!(f, "smcc: saw no kernel launch");
        }
        for device in BTreeSet::from_iter(self.partitions.iter().map(|it| it.device)) {
            self.summarise(device, f)?;
        }
        let borrowed: u64 = self.kernels.iter().map(|it| it.borrowed_launches).sum();
        if borrowed > 0 {
            writeln!(f, "smcc: {borrowed} launches borrowed more SMs")?;
        }
        let suspensions: u64 = self.kernels.iter().map(|it| it.suspensions).sum();
        let without_room: u64 = self.kernels.iter().map(|it| it.blocks_without_room).sum();
        if suspensions + without_room > 0 {
            let mebibytes = self.save_area_bytes >> 20;
            writeln!(
                f,
                "smcc: blocks were suspended {suspensions} times in {mebibytes} MiB, and {without_room} had no room there"
            )?;
        }
        self.not_borrowed().iter().try_for_each(|it| writeln!(f, "smcc: {it}"))?;
        let mut escapes = BTreeMap::<_, Vec<_>>::new();
        for kernel in &self.kernels {
            for (count, how) in kernel.escapes() {
                escapes.entry(how).or_default().push((count, &kernel.demangled));
            }
        }
        for Missed { demangled, why, count, .. } in &self.errors.0 {
            escapes
                .entry(format!("launches missed their route: {why}"))
                .or_default()
                .push((*count, demangled));
        }
        for (how, kernels) in escapes {
            let (count, first) =
                (kernels.iter().map(|(count, _)| count).sum::<u64>(), kernels[0].1);
            let others = if kernels.len() > 1 {
                format!(" and {} more", kernels.len() - 1)
            } else {
                String::new()
            };
            writeln!(f, "smcc: warning: {first}{others}: {count} {how}")?;
        }
        self.unprobed.fmt(f)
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

impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Missed { demangled, why, count, .. }| {
            writeln!(f, "smcc: warning: {demangled}: {count} launches were not probed: {why}")
        })
    }
}

/// `64`, or `16 to 64`.
fn span(sizes: BTreeSet<u32>) -> String {
    match Vec::from_iter(sizes)[..] {
        [least, .., most] => format!("{least} to {most}"),
        ref sizes => sizes.iter().map(u32::to_string).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_has_one_line_however_often_it_was_resized_and_every_escape_is_warned_of() {
        let sizes = [(64, 64), (17, 20), (33, 36), (64, 64)].map(|(sms, fence_sms)| {
            Record::Partition(Partition { device: 0, device_sms: 132, sms, fence_sms })
        });
        let counters =
            [(2, Route::Unfenced, Reason::Resident), (3, Route::Fence, Reason::Immovable)].map(
                |(slot, route, reason)| {
                    let event = Event::Launch(route, reason);
                    Record::Counter {
                        slot,
                        counts: Counted { device: 0, kernel: "k".into(), event },
                    }
                },
            );
        let mut ledger = [2_u64, 0, 5, 7].map(u64::to_ne_bytes).concat();
        ledger.resize(ledger::COUNTER_BYTES, 0);
        for record in sizes.iter().chain(&counters) {
            serde_json::to_writer(&mut ledger, record).unwrap();
        }
        let summary = Report::new(&ledger).to_string();
        let [gpu, resident, immovable] = Vec::from_iter(summary.lines())[..] else {
            panic!("{summary}");
        };
        assert_eq!(
            gpu,
            "smcc: GPU 0: 0 twin launches on 17 to 64 of 132 SMs, 7 fenced launches on 20 to 64"
        );
        assert!(
            resident
                .starts_with("smcc: warning: k: 5 launches ran outside the partition: its blocks")
        );
        assert!(immovable.starts_with(
            "smcc: warning: k: 7 launches ran outside the partition: the driver cannot"
        ));
    }
}
