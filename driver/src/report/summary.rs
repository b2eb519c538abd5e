//! The lines that tell a person what a report holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use smcc_abi::ledger::{Partition, Reason, Route};

use super::{Kernel, Launches, Misses, Report};

/// A kernel, a number, and what there were so many of.
type Mishap<'r> = (&'r str, u64, String);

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
        let escapes = self.kernels.iter().flat_map(|kernel| {
            kernel.escapes().map(|(count, how)| (&*kernel.demangled, count, how))
        });
        let errors = self.errors.described("launches missed their route");
        f.write_str(&warnings(escapes.chain(errors)))?;
        f.write_str(&self.unprobed_summary())
    }
}

impl Report {
    /// If chosen kernels ran without their probes: why, and what share of their launches had them.
    pub fn unprobed_summary(&self) -> String {
        let missed: u64 = self.unprobed.0.iter().map(|it| it.count).sum();
        if missed == 0 {
            return String::new();
        }
        let probed: u64 = self.kernels.iter().map(|it| it.probed_launches).sum();
        let (chosen, percent) = (probed + missed, 100 * probed / (probed + missed));
        format!(
            "smcc: warning: the maps cover {probed} of the {chosen} chosen launches ({percent}%)\n"
        ) + &warnings(self.unprobed.described("launches were not probed"))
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

impl Kernel {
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

impl Misses {
    fn described(&self, what: &str) -> impl Iterator<Item = Mishap<'_>> {
        self.0.iter().map(move |it| (&*it.demangled, it.count, format!("{what}: {}", it.why)))
    }
}

/// One for each cause, which names the first kernel.
fn warnings<'r>(mishaps: impl Iterator<Item = Mishap<'r>>) -> String {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    mishaps.for_each(|(kernel, count, what)| causes.entry(what).or_default().push((kernel, count)));
    let lines = causes.into_iter().map(|(what, kernels)| {
        let (first, count) = (kernels[0].0, kernels.iter().map(|it| it.1).sum::<u64>());
        match kernels.len() - 1 {
            0 => format!("smcc: warning: {first}: {count} {what}\n"),
            more => format!("smcc: warning: {first} and {more} more: {count} {what}\n"),
        }
    });
    lines.collect()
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
    use smcc_abi::ledger::{self, Counted, Event, Miss, Record};

    use super::*;

    fn report(counters: &[u64], records: impl Iterator<Item = Record>) -> Report {
        let mut ledger = Vec::from_iter(counters.iter().flat_map(|it| it.to_ne_bytes()));
        ledger.resize(ledger::COUNTER_BYTES, 0);
        records.for_each(|it| serde_json::to_writer(&mut ledger, &it).unwrap());
        Report::new(&ledger)
    }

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
        let summary = report(&[2, 0, 5, 7], sizes.into_iter().chain(counters)).to_string();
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

    #[test]
    fn unprobed_launches_get_a_share_and_a_line_for_each_cause() {
        let probed = Counted { device: 0, kernel: "a".into(), event: Event::Probed };
        let misses = [(3, "b", "no PTX"), (4, "c", "no PTX"), (5, "d", "too large")].map(
            |(slot, kernel, why)| Record::Misses {
                slot,
                counts: Miss { kernel: kernel.into(), why: why.into() },
            },
        );
        let records = misses.into_iter().chain([Record::Counter { slot: 2, counts: probed }]);
        assert_eq!(
            report(&[4, 0, 5, 10, 4, 1], records).unprobed_summary(),
            "smcc: warning: the maps cover 5 of the 20 chosen launches (25%)\n\
             smcc: warning: b and 1 more: 14 launches were not probed: no PTX\n\
             smcc: warning: d: 1 launches were not probed: too large\n"
        );
    }
}
