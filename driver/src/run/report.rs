//! Sums a ledger into the report of a run. `docs/running.md` describes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use smcc_abi::ledger::{self, Counted, Event, Partition, Reason, Record, Route};
use smcc_abi::settings::Routing;

use crate::text;

#[derive(Serialize)]
pub struct Report {
    format: u32,
    route: Routing,
    partitions: BTreeSet<Partition>,
    kernels: Vec<Kernel>,
    /// Launches of kernels for which the ledger had no room.
    unlisted_launches: u64,
}

#[derive(Default, Serialize)]
struct Kernel {
    name: String,
    demangled: String,
    device: i32,
    launches: Vec<Launches>,
    stray_workers: u64,
}

#[derive(Serialize)]
struct Launches {
    route: Route,
    reason: String,
    why: &'static str,
    count: u64,
}

impl Report {
    pub fn new(route: Routing, ledger: &[u8]) -> Self {
        let (counters, records) = ledger.split_at(ledger::COUNTER_BYTES.min(ledger.len()));
        let counter =
            |slot: usize| counters.as_chunks().0.get(slot).map_or(0, |it| u64::from_ne_bytes(*it));
        let (mut partitions, mut kernels) = (BTreeSet::new(), BTreeMap::<_, Kernel>::new());
        // A process that outlives the program may be halfway through the last line.
        for record in
            serde_json::Deserializer::from_slice(records).into_iter().map_while(Result::ok)
        {
            match record {
                Record::Partition(partition) => _ = partitions.insert(partition),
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
        Self { format: 1, route, partitions, kernels: kernels.collect(), unlisted_launches }
    }
}

impl Kernel {
    fn add(&mut self, event: Event, count: u64) {
        match event {
            Event::Launch(route, reason) => self.launches(route, reason).count += count,
            Event::Stray => self.stray_workers += count,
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

    fn count(&self, route: Route) -> u64 {
        self.launches.iter().filter(|it| it.route == route).map(|it| it.count).sum()
    }
}

/// A line for each GPU, and one for each kernel that left its partition.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return writeln!(f, "smcc: saw no kernel launch");
        }
        for Partition { device, device_sms, sms, fence_sms } in &self.partitions {
            let kernels = || self.kernels.iter().filter(|it| it.device == *device);
            let count = |route| kernels().map(|it| it.count(route)).sum::<u64>();
            let (twins, fenced) = (count(Route::Twin), count(Route::Fence));
            writeln!(
                f,
                "smcc: GPU {device}: {twins} twin launches on {sms} of {device_sms} SMs, \
                 {fenced} fenced launches on {fence_sms}"
            )?;
        }
        for kernel in &self.kernels {
            let (name, unfenced) = (&kernel.demangled, kernel.count(Route::Unfenced));
            if unfenced > 0 {
                writeln!(f, "smcc: warning: {name}: {unfenced} launches could not be fenced")?;
            }
            if let strays @ 1.. = kernel.stray_workers {
                writeln!(
                    f,
                    "smcc: warning: {name}: {strays} workers ran on the fence's spare SMs"
                )?;
            }
        }
        Ok(())
    }
}
