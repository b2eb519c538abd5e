//! The benchmark's results, and its targets.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, ensure};

use crate::common::figure::Figure;
use crate::common::{Timing, geometric_mean, median, quantile, shown};

/// Kernels that take longer in the green context are compared by ratio, and others by difference.
const LONG_MICROSECONDS: f64 = 50.0;
/// Its threads leave before a barrier, so the twin's worst case does not count it.
const EXEMPT: &str = "leave_early";
/// A twin that takes less of the green context's time has clearly won.
const WON: f64 = 0.8;

#[derive(Clone, Copy)]
pub enum Way {
    Plain,
    Green,
    Fgpu,
    Auto,
    Twin,
    /// Under `smcc run`, with every SM.
    Whole,
}

#[derive(Default)]
pub struct Table {
    rows: Vec<Row>,
}

struct Row {
    kernel: String,
    digest: String,
    /// Microseconds in each round, by [`Way`].
    times: [Vec<f64>; 6],
}

impl Row {
    fn time(&self, way: Way) -> Option<f64> {
        median(self.times[way as usize].iter().copied())
    }

    fn ratio(&self, way: Way) -> Option<f64> {
        let peer = if matches!(way, Way::Whole) { Way::Plain } else { Way::Green };
        Some(self.time(way)? / self.time(peer)?)
    }

    fn name(&self) -> Option<&str> {
        self.kernel.split('/').next()
    }

    fn is_long(&self) -> bool {
        self.time(Way::Green).is_some_and(|time| time > LONG_MICROSECONDS)
    }
}

impl Table {
    /// Takes what `bench.cu` printed, in a process whose ordinary launches ran as `ordinary`.
    pub fn add(&mut self, ordinary: Way, output: &str) -> Result<()> {
        for Timing { kernel, way, microseconds, digest } in Timing::read(output)? {
            let position =
                self.rows.iter().position(|it| it.kernel == kernel).unwrap_or_else(|| {
                    let (kernel, digest) = (kernel.to_owned(), digest.to_owned());
                    self.rows.push(Row { kernel, digest, times: Default::default() });
                    self.rows.len() - 1
                });
            let row = &mut self.rows[position];
            ensure!(row.digest == digest, "{kernel} gave another output than its plain launch");
            let way = match &*way {
                "green" => Way::Green,
                "fgpu" => Way::Fgpu,
                _ => ordinary,
            };
            row.times[way as usize].push(microseconds);
        }
        Ok(())
    }

    pub fn summary(&self) -> Vec<Figure> {
        let long = || self.rows.iter().filter(|it| it.is_long());
        let mut figures = Vec::new();
        for (way, name, [most_mean, most]) in [
            (Way::Auto, "default route", [Some(0.97), Some(1.03)]),
            (Way::Twin, "`--route twin`", [Some(1.0), Some(1.08)]),
            (Way::Whole, "all SMs, over a plain launch", [None, Some(1.03)]),
            (Way::Fgpu, "FGPU scheme", [None; 2]),
        ] {
            let is_exempt = |it: &Row| matches!(way, Way::Twin) && it.name() == Some(EXEMPT);
            let ratios = || long().filter_map(|it| it.ratio(way));
            let counted = long().filter(|it| !is_exempt(it)).filter_map(|it| it.ratio(way));
            let figure = |kind, value| Figure::new(format!("{name}, over 50 µs: {kind}"), value);
            figures.extend([
                figure("best", quantile(ratios(), 0.0)),
                figure("median", median(ratios())),
                figure("geometric mean", geometric_mean(ratios())).at_most(most_mean),
                figure("worst", quantile(counted, 1.0)).at_most(most),
            ]);
        }
        let mut winners = BTreeSet::from_iter(long().map(Row::name));
        winners
            .retain(|&name| long().all(|it| it.name() != name || it.ratio(Way::Twin) < Some(WON)));
        let short = self.rows.iter().filter(|it| !it.is_long());
        let added = short.filter_map(|it| Some(it.time(Way::Auto)? - it.time(Way::Green)?));
        figures.extend([
            Figure::new(
                "`--route twin`: kernels under 0.8 at every size over 50 µs",
                winners.len() as f64,
            )
            .at_least(6.0),
            Figure::new("default route, shorter: most µs added", added.clone().reduce(f64::max))
                .at_most(1.5),
            Figure::new("default route, shorter: median µs added", median(added)),
        ]);
        figures
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Kernel | Whole GPU, µs | Green, µs | FGPU scheme | Default | Twin | All SMs |"
        )?;
        writeln!(f, "|---|--:|--:|--:|--:|--:|--:|")?;
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| row.name());
        for row in rows {
            let [plain, green] = [Way::Plain, Way::Green].map(|way| shown(row.time(way), 1));
            let [fgpu, auto, twin, whole] =
                [Way::Fgpu, Way::Auto, Way::Twin, Way::Whole].map(|way| shown(row.ratio(way), 2));
            writeln!(
                f,
                "| {} | {plain} | {green} | {fgpu} | {auto} | {twin} | {whole} |",
                row.kernel
            )?;
        }
        Ok(())
    }
}
