//! The two charts, as SVG. Each has a line for each broker, on a logarithmic scale.

use std::fmt::Write;

use super::report::{Report, number};
use super::rows::{Figure, P50, P90, P99, P999, THROUGHPUT};
use crate::peers::Kind;

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 280.0;
/// The edges of the plot.
const LEFT: f64 = 50.0;
const RIGHT: f64 = WIDTH - 60.0;
const TOP: f64 = 44.0;
const BOTTOM: f64 = HEIGHT - 44.0;
const LINES: [(Kind, &str, &str); 2] =
    [(Kind::Ottla, "Ottla", "#0b6bcb"), (Kind::Kafka, "Kafka", "#b35900")];

pub(super) struct Chart {
    pub(super) file: &'static str,
    title: &'static str,
    axis: &'static str,
    /// Each is a label on the axis, a row and one of its figures.
    points: &'static [(&'static str, &'static str, Figure)],
}

pub(super) const CHARTS: [Chart; 2] = [
    Chart {
        file: "partitions.svg",
        title: "Synced writes, MiB/s (higher is better)",
        axis: "Partitions",
        points: &[
            ("64", "partitions-64-synced", THROUGHPUT),
            ("1,000", "partitions-1000-synced", THROUGHPUT),
            ("10,000", "partitions-10000-synced", THROUGHPUT),
        ],
    },
    Chart {
        file: "latency.svg",
        title: "From producer to consumer, µs (lower is better)",
        axis: "Percentile",
        points: &[
            ("50", "delivery", P50),
            ("90", "delivery", P90),
            ("99", "delivery", P99),
            ("99.9", "delivery", P999),
        ],
    },
];

impl Chart {
    /// `None` unless both brokers have all its figures.
    pub(super) fn draw(&self, report: &Report) -> Option<String> {
        let series = |kind| {
            let all =
                self.points.iter().map(|&(_, row, figure)| report.best(Some(kind), row, figure));
            all.map(|summary| Some(summary?.median)).collect::<Option<Vec<_>>>()
        };
        let values = [series(LINES[0].0)?, series(LINES[1].0)?];
        let mut svg = String::new();
        self.write(&mut svg, &values).expect("a string takes any text");
        Some(svg)
    }

    fn write(&self, svg: &mut String, values: &[Vec<f64>; 2]) -> std::fmt::Result {
        let powers = || values.iter().flatten().map(|value| value.log10());
        let low = powers().fold(f64::MAX, f64::min).floor();
        let high = powers().fold(f64::MIN, f64::max).floor() + 1.0;
        let x =
            |place: usize| LEFT + (RIGHT - LEFT) * (place as f64 + 0.5) / self.points.len() as f64;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value.log10() - low) / (high - low);
        let text = |svg: &mut String, (x, y): (f64, f64), anchor, fill, words: &str| {
            writeln!(
                svg,
                r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}" fill="{fill}">{words}</text>"#
            )
        };

        let frame = format!(r#"width="{WIDTH}" height="{HEIGHT}""#);
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12">"#
        )?;
        writeln!(svg, r#"<title>{}</title><rect {frame} fill="white"/>"#, self.title)?;
        text(svg, (WIDTH / 2.0, 22.0), "middle", "black", self.title)?;
        text(svg, ((LEFT + RIGHT) / 2.0, HEIGHT - 8.0), "middle", "dimgray", self.axis)?;
        for value in (low as i32..=high as i32).map(|power| 10_f64.powi(power)) {
            writeln!(svg, r#"<path d="M{LEFT} {:.0}H{RIGHT}" stroke="gainsboro"/>"#, y(value))?;
            text(svg, (LEFT - 6.0, y(value) + 4.0), "end", "dimgray", &value.to_string())?;
        }
        for (place, (label, ..)) in self.points.iter().enumerate() {
            text(svg, (x(place), BOTTOM + 18.0), "middle", "dimgray", label)?;
        }
        for (line, ((_, name, colour), own)) in LINES.into_iter().zip(values).enumerate() {
            let points =
                own.iter().enumerate().map(|(at, &it)| format!("{:.0},{:.0} ", x(at), y(it)));
            let points = String::from_iter(points);
            writeln!(
                svg,
                r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
            )?;
            for (place, (&value, &other)) in own.iter().zip(&values[1 - line]).enumerate() {
                let (x, y) = (x(place), y(value));
                writeln!(svg, r#"<circle cx="{x:.0}" cy="{y:.0}" r="3" fill="{colour}"/>"#)?;
                let label_y = if value >= other { y - 8.0 } else { y + 17.0 };
                text(svg, (x, label_y), "middle", colour, &number(value))?;
            }
            text(svg, (RIGHT + 8.0, TOP + 12.0 + 18.0 * line as f64), "start", colour, name)?;
        }
        writeln!(svg, "</svg>")
    }
}
