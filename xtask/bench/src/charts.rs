//! The two charts, as SVG. Each has a line for each broker, on a logarithmic scale.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figure::{Figure, P50, P90, P99, P999, THROUGHPUT};
use crate::report::number;
use crate::results::{KAFKA, OTTLA, Results};

const SIZE: (u32, u32) = (440, 280);
/// The reader's browser chooses the font, so none is needed to draw.
const FONT: (&str, u32) = ("sans-serif", 15);
const LINES: [(&str, RGBColor); 2] =
    [(OTTLA, RGBColor(0x0b, 0x6b, 0xcb)), (KAFKA, RGBColor(0xb3, 0x59, 0x00))];
const LABEL: RGBColor = RGBColor(0x69, 0x69, 0x69);
const GRID: RGBColor = RGBColor(0xdc, 0xdc, 0xdc);

pub(crate) struct Chart {
    pub(crate) file: &'static str,
    title: &'static str,
    axis: &'static str,
    /// A place that the lines leave free.
    legend: SeriesLabelPosition,
    /// Each is a label on the axis, a row and one of its figures.
    points: &'static [(&'static str, &'static str, Figure)],
}

pub(crate) const CHARTS: [Chart; 2] = [
    Chart {
        file: "partitions.svg",
        title: "Synced writes, MiB/s (higher is better)",
        axis: "Partitions",
        legend: SeriesLabelPosition::MiddleLeft,
        points: &[
            ("64", "partitions-64-synced", THROUGHPUT),
            ("1,000", "partitions-1000-synced", THROUGHPUT),
            ("10,000", "partitions-10000-synced", THROUGHPUT),
        ],
    },
    Chart {
        file: "latency.svg",
        title: "Delivery at defaults, µs (lower is better)",
        axis: "Percentile",
        legend: SeriesLabelPosition::UpperLeft,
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
    pub(crate) fn draw(&self, results: &Results) -> Result<Option<String>> {
        let [ottla, kafka] = LINES.map(|(subject, _)| {
            let best =
                self.points.iter().map(|&(_, row, figure)| results.best(row, subject, figure));
            best.map(|best| Some(best?.1.median)).collect::<Option<Vec<_>>>()
        });
        ottla.zip(kafka).map(|(ottla, kafka)| self.plot(&[ottla, kafka])).transpose()
    }

    /// `values` has a value for each point, for each of [`LINES`].
    fn plot(&self, values: &[Vec<f64>; 2]) -> Result<String> {
        // Whole powers of ten, with room for the labels above and below the points.
        let powers = || values.iter().flatten().map(|value| value.log10());
        let low = 10_f64.powf((powers().fold(f64::MAX, f64::min) - 0.15).floor());
        let high = 10_f64.powf((powers().fold(f64::MIN, f64::max) + 0.15).ceil());

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(self.title, FONT)
            .margin(10)
            .x_label_area_size(36)
            .y_label_area_size(44)
            .build_cartesian_2d(
                (0..self.points.len() - 1).into_segmented(),
                (low..high).log_scale(),
            )?;
        let point_label = |x: &SegmentValue<usize>| match *x {
            SegmentValue::CenterOf(index) => self.points[index].0.to_owned(),
            _ => String::new(),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(FONT.into_font().color(&LABEL))
            .x_desc(self.axis)
            .x_label_formatter(&point_label)
            .y_label_formatter(&|value| format!("{value:.0}"))
            .draw()?;

        for (line, (subject, colour)) in LINES.into_iter().enumerate() {
            let point = |index: usize| (SegmentValue::CenterOf(index), values[line][index]);
            let indexes = 0..self.points.len();
            chart
                .draw_series(LineSeries::new(indexes.clone().map(point), colour.stroke_width(2)))?
                .label(subject)
                .legend(move |(x, y)| {
                    PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2))
                });
            let style = FONT.into_font().color(&colour).pos(Pos::new(HPos::Center, VPos::Center));
            chart.draw_series(indexes.map(|index| {
                // Each value is written on the side that faces away from the other line.
                let value = values[line][index];
                let offset = if value >= values[1 - line][index] { -12 } else { 13 };
                EmptyElement::at(point(index))
                    + Circle::new((0, 0), 3, colour.filled())
                    + Text::new(number(value), (0, offset), style.clone())
            }))?;
        }
        chart.configure_series_labels().position(self.legend.clone()).label_font(FONT).draw()?;
        area.present()?;
        drop(chart);
        drop(area);
        Ok(svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_names_both_brokers_and_shows_every_label_and_value() {
        let svg = CHARTS[0].plot(&[vec![280.0, 193.0, 121.0], vec![4.45, 4.29, 4.0]]).unwrap();
        for text in ["Ottla", "Kafka", "64", "1,000", "10,000", "280", "193", "121", "4.45", "4.00"]
        {
            assert!(svg.lines().any(|line| line == text), "{text} is not in {svg}");
        }
    }

    #[test]
    fn no_chart_is_drawn_without_its_figures() {
        assert!(CHARTS[0].draw(&Results::new()).unwrap().is_none());
    }
}
