//! The hardware's counters by launch and by kernel, and what they say limits each.
//!
//! A launch has the values that were read for it, or else those of the samples that it overlaps.

use std::collections::BTreeMap;

use smcc_recording::{Gauge, Metric};

use super::ranked;
use crate::model::{Counters, Extent, Process, Text, Trace};
use crate::table::{Cell, Table};

/// From this percentage of its peak, a unit is what limits a kernel.
const BUSY: f64 = 60.0;
/// DRAM's traffic passes through L2, and on an H200 keeps that up to so much busier than itself.
const PASSING_THROUGH: f64 = 1.2;
/// Under this occupancy, an SM has too few warps to hide their waits.
const FEW_WARPS: f64 = 30.0;

/// Values that are being put together, for each of the trace's metrics.
#[derive(Clone)]
struct Blend {
    launches: u64,
    nanoseconds: u64,
    /// Each with the time that it stands for.
    values: Vec<(f64, f64)>,
}

pub fn by_kernel(trace: &Trace) -> Table<'_> {
    let (metrics, mut kernels) = (metrics(trace), BTreeMap::<Text, Blend>::new());
    for (name, launch) in launches(trace, metrics.clone()) {
        let blend = kernels.entry(name).or_insert_with(|| Blend::new(metrics.len()));
        blend.launches += 1;
        blend.nanoseconds = blend.nanoseconds.saturating_add(launch.nanoseconds);
        for (place, &(value, weight)) in launch.values.iter().enumerate() {
            blend.add(place, metrics[place], value, weight);
        }
    }
    let rows = ranked(trace, kernels, |it| (it.1.nanoseconds, it.0)).into_iter();
    let rows = rows.map(|(name, blend)| blend.row(&metrics, &trace.texts[name])).collect();
    Table::summary(("counters", "Counters by kernel"), &columns(&metrics), rows)
}

pub fn by_launch(trace: &Trace) -> Table<'_> {
    let metrics = metrics(trace);
    Table::log(("launches", "Counters of each launch"), &columns(&metrics)[1..], move || {
        let metrics = metrics.clone();
        launches(trace, metrics.clone())
            .map(move |(name, blend)| blend.row(&metrics, &trace.texts[name]).split_off(1))
    })
}

/// All but the duration.
fn metrics(trace: &Trace) -> Vec<&Metric> {
    let mut all = Vec::new();
    for metric in
        trace.processes.iter().flat_map(|it| it.counters.values()).flat_map(|it| &it.metrics)
    {
        if metric.gauge != Some(Gauge::Nanoseconds) && !all.contains(&metric) {
            all.push(metric);
        }
    }
    all
}

fn columns(metrics: &[&Metric]) -> Vec<String> {
    let mut columns = vec!["calls CALLS".to_owned(), "total_ns TIME".to_owned()];
    columns.extend(metrics.iter().map(|it| format!("{} {}", it.name, heading(it))));
    columns.extend(metrics.iter().any(|it| it.gauge.is_some()).then(|| "limit LIMITED BY".into()));
    columns.push("name NAME".into());
    columns
}

pub fn heading(metric: &Metric) -> &str {
    match metric.gauge {
        Some(Gauge::Active) => "SM ACTIVE %",
        Some(Gauge::Compute) => "COMPUTE %",
        Some(Gauge::Occupancy) => "OCCUPANCY %",
        Some(Gauge::Dram) => "DRAM %",
        Some(Gauge::L2) => "L2 %",
        Some(Gauge::Nanoseconds) | None => &metric.name,
    }
}

fn launches<'t>(trace: &'t Trace, metrics: Vec<&'t Metric>) -> impl Iterator<Item = (Text, Blend)> {
    let devices =
        trace.processes.iter().flat_map(|it| it.counters.iter().map(move |device| (it, device)));
    devices.flat_map(move |(process, (&device, counters))| {
        let place = |own: &Metric| metrics.iter().position(|&it| it == own);
        let layout =
            Layout { places: counters.metrics.iter().map(place).collect(), width: metrics.len() };
        read(counters, layout.clone()).chain(sampled(process, device, counters, layout))
    })
}

/// Where each of one device's metrics is among the trace's.
#[derive(Clone)]
struct Layout {
    places: Vec<Option<usize>>,
    width: usize,
}

fn read(counters: &Counters, layout: Layout) -> impl Iterator<Item = (Text, Blend)> {
    let duration = counters.metrics.iter().position(|it| it.gauge == Some(Gauge::Nanoseconds));
    counters.launches.iter().zip(counters.rows()).map(move |(&name, values)| {
        let nanoseconds = duration.map_or(0, |it| values[it] as u64);
        let mut blend = Blend { nanoseconds, ..Blend::new(layout.width) };
        blend.add_row(counters, &layout, values, nanoseconds.max(1), 1.0);
        (name, blend)
    })
}

fn sampled<'t>(
    process: &'t Process,
    device: u32,
    counters: &'t Counters,
    layout: Layout,
) -> impl Iterator<Item = (Text, Blend)> {
    let mut samples: Vec<(Extent, &[f64])> =
        counters.samples.iter().copied().zip(counters.rows()).collect();
    samples.sort_by_key(|it| it.0.start);
    let kernels =
        process.chosen().filter(move |(_, it)| it.kernel.is_some() && it.device == device);
    kernels.filter(|_| !counters.samples.is_empty()).map(move |(work, shape)| {
        let mut blend = Blend { nanoseconds: work.extent().length(), ..Blend::new(layout.width) };
        let first = samples.partition_point(|it| it.0.end <= work.start);
        for (extent, values) in samples[first..].iter().take_while(|it| it.0.start < work.end) {
            let overlap = extent.overlap(work.extent());
            blend.add_row(
                counters,
                &layout,
                values,
                overlap,
                overlap as f64 / extent.length() as f64,
            );
        }
        (shape.name, blend)
    })
}

impl Blend {
    fn new(metrics: usize) -> Self {
        Self { launches: 0, nanoseconds: 0, values: vec![(f64::NAN, 0.0); metrics] }
    }

    /// Takes this `part` of a reading's sums, for so many nanoseconds.
    fn add_row(
        &mut self,
        counters: &Counters,
        layout: &Layout,
        values: &[f64],
        nanoseconds: u64,
        part: f64,
    ) {
        for ((metric, place), value) in counters.metrics.iter().zip(&layout.places).zip(values) {
            let value = if metric.name.ends_with(".sum") { value * part } else { *value };
            place.inspect(|&place| self.add(place, metric, value, nanoseconds as f64));
        }
    }

    /// A sum adds up, and an extreme stays one. Anything else is averaged over time.
    fn add(&mut self, place: usize, metric: &Metric, value: f64, weight: f64) {
        let (held, time) = &mut self.values[place];
        if !value.is_finite() || weight == 0.0 {
            return;
        }
        *held = match metric.name.rsplit('.').next() {
            _ if *time == 0.0 => value,
            Some("sum") => *held + value,
            Some("max") => held.max(value),
            Some("min") => held.min(value),
            _ => (*held * *time + value * weight) / (*time + weight),
        };
        *time += weight;
    }

    fn row<'r>(&self, metrics: &[&Metric], name: &'r str) -> Vec<Cell<'r>> {
        let values = || metrics.iter().zip(&self.values).map(|(metric, it)| (metric.gauge, it.0));
        let mut row = vec![Cell::Count(self.launches), Cell::Time(self.nanoseconds)];
        row.extend(values().map(|(gauge, it)| gauge.map_or(Cell::Real(it), |_| Cell::Percent(it))));
        if values().any(|it| it.0.is_some()) {
            let gauge = |wanted| {
                values().find(|it| it.0 == Some(wanted) && it.1.is_finite()).map(|it| it.1)
            };
            row.push(Cell::text(limit(gauge).unwrap_or("unknown")));
        }
        row.push(Cell::text(name));
        row
    }
}

fn limit(gauge: impl Fn(Gauge) -> Option<f64>) -> Option<&'static str> {
    let (l2, dram) = (gauge(Gauge::L2)?, gauge(Gauge::Dram)?);
    let is_passing_through = dram >= BUSY && l2 <= PASSING_THROUGH * dram;
    let units = [
        (gauge(Gauge::Compute)?, "compute"),
        (if is_passing_through { 0.0 } else { l2 }, "L2 bandwidth"),
        (dram, "DRAM bandwidth"),
    ];
    Some(match units.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))? {
        (percent, unit) if percent >= BUSY => unit,
        _ if gauge(Gauge::Active)? < BUSY => "idle SMs",
        _ if gauge(Gauge::Occupancy)? < FEW_WARPS => "low occupancy",
        _ => "latency",
    })
}
