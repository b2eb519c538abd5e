//! A latency job's time against a batch job's throughput, as SVG. Each peer is a point, and
//! `--slowdown` is a curve.

use crate::contest::Mix;
use crate::results::{Figures, Results};
use crate::team::Arrangement;

/// It has no background, so the colours are ones that show on both light and dark pages.
const INK: &str = "#737b85";
const ACCENT: &str = "#2f81f7";

const SIZE: (f64, f64) = (640.0, 400.0);
/// Around the plot: left, top, right and bottom.
const MARGINS: [f64; 4] = [64.0, 16.0, 24.0, 52.0];

/// From the first value to the second, with a line at each multiple of the third.
struct Axis(f64, f64, f64);

pub fn draw(results: &Results, mix: &Mix) -> String {
    let rows = results.figures().filter(|it| it.row.mix == *mix).map(Figures::over_plain);
    let points =
        Vec::from_iter(rows.filter_map(|it| Some((it, it.throughputs()[0]?, it.medians()[0]?))));
    let across = Axis::around(points.iter().map(|it| it.1), 0.1);
    let up = Axis::around(points.iter().map(|it| it.2).chain([1.0]), 0.5);

    let ((width, height), [left, top, right, bottom]) = (SIZE, MARGINS);
    let (right, bottom) = (width - right, height - bottom);
    let (x, y) = (|value| across.place(value, left, right), |value| up.place(value, bottom, top));
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" dy="0.35em" {style}>{words}</text>"#)
    };
    let rule = |path: String| format!(r#"<path d="{path}" stroke="{INK}" stroke-opacity="0.25"/>"#);
    let (middle, end) = (r#"text-anchor="middle""#, r#"text-anchor="end""#);

    let size = format!(r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}""#);
    let font = format!(r#"font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{INK}""#);
    let mut lines = vec![format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>"#)];
    for value in across.marks() {
        lines.push(rule(format!("M{:.0} {top}V{bottom}", x(value))));
        lines.push(text(x(value), bottom + 14.0, middle, &format!("{value:.1}")));
    }
    for value in up.marks() {
        lines.push(rule(format!("M{left} {:.0}H{right}", y(value))));
        lines.push(text(left - 8.0, y(value), end, &format!("{value:.1}")));
    }
    lines.push(text(
        left.midpoint(right),
        height - 12.0,
        middle,
        "Training's throughput, over its own alone",
    ));
    let turned = format!(r#"{middle} transform="rotate(-90)""#);
    lines.push(text(
        -top.midpoint(bottom),
        14.0,
        &turned,
        "Median time for a token, over its own alone",
    ));

    let curve = points.iter().filter(|it| it.0.row.way == Arrangement::Smcc);
    let curve = Vec::from_iter(curve.map(|it| format!("{:.0},{:.0}", x(it.1), y(it.2)))).join(" ");
    lines.push(format!(
        r#"<polyline points="{curve}" fill="none" stroke="{ACCENT}" stroke-width="2"/>"#
    ));
    for (figures, throughput, time) in &points {
        let (x, y, (name, (dx, dy), anchor)) = (x(*throughput), y(*time), label(figures));
        let fill = format!(r#"fill="{}""#, if figures.row.way.is_smcc() { ACCENT } else { INK });
        lines.push(format!(r#"<circle cx="{x:.0}" cy="{y:.0}" r="5" {fill}/>"#));
        lines.push(text(x + dx, y + dy, &format!(r#"{fill} text-anchor="{anchor}""#), &name));
    }
    lines.join("\n") + "\n</svg>\n"
}

/// With its offset from the point, and the end of it that is there.
fn label(Figures { row, .. }: &Figures<'_>) -> (String, (f64, f64), &'static str) {
    let above = |name: &str| (name.into(), (0.0, -16.0), "middle");
    match (row.way, row.slowdown) {
        (Arrangement::Slices, _) => above("Time slices"),
        (Arrangement::Mps, _) => above("MPS"),
        (Arrangement::Priority, _) => ("MPS with priorities".into(), (-10.0, 0.0), "end"),
        (Arrangement::Green, _) => above("Green contexts"),
        (Arrangement::Turns, _) => ("smcc --mps off".into(), (10.0, -2.0), "start"),
        (Arrangement::Smcc, None) => ("smcc --slowdown 5%".into(), (-10.0, 0.0), "end"),
        (Arrangement::Smcc, Some(percent)) => above(&format!("{percent}%")),
    }
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone, step: f64) -> Self {
        let least = values.clone().fold(f64::INFINITY, f64::min) / step;
        let most = values.fold(0.0, f64::max) / step;
        Self((least - 0.3).floor() * step, (most + 0.1).ceil() * step, step)
    }

    fn place(&self, value: f64, start: f64, end: f64) -> f64 {
        start + (end - start) * (value - self.0) / (self.1 - self.0)
    }

    fn marks(&self) -> impl Iterator<Item = f64> {
        (0..=((self.1 - self.0) / self.2).round() as u32).map(|it| self.0 + f64::from(it) * self.2)
    }
}
