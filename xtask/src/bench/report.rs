//! Turns runs into the table of medians, spreads and ratios.

use serde::Serialize;

use super::clients::{self, Laps};
use super::neighbours::Neighbour;
use super::rows::{Figure, Row};
use super::session::Results;
use super::{cluster, machine, partitions};
use crate::peers::Kind;

/// The contender whose figures need no mark.
pub(super) const KAFKA_STOCK: &str = "kafka-stock";
/// A figure at least this share as good as the bare loop's leaves little to gain.
const NEAR_BARE: f64 = 0.85;

/// The rows of each table.
#[derive(Debug, Default)]
pub(super) struct Chosen {
    pub(super) rows: Vec<&'static Row>,
    pub(super) partition_rows: Vec<&'static Row<partitions::Workload>>,
    pub(super) neighbour_rows: Vec<&'static Row<Neighbour>>,
    pub(super) cluster_rows: Vec<&'static Row<cluster::Workload>>,
}

#[derive(Debug, Serialize)]
pub(super) struct Report {
    machine: String,
    runs: u8,
    pub(super) notes: Vec<String>,
    pub(super) results: Vec<Results>,
    pub(super) clients: Laps,
}

/// One figure over the runs of one contender.
#[derive(Debug, Clone, Copy)]
pub(super) struct Summary {
    contender: &'static str,
    pub(super) median: f64,
    /// Highest less lowest, as a share of the median. `None` for a single run.
    spread: Option<f64>,
}

impl Report {
    pub(super) fn new(runs: u8) -> Self {
        let (notes, results, clients) = Default::default();
        Self { machine: machine::describe(), runs, notes, results, clients }
    }

    pub(super) fn markdown(&self, chosen: &Chosen) -> String {
        let Chosen { rows, partition_rows, neighbour_rows, cluster_rows } = chosen;
        let neighbours = (!neighbour_rows.is_empty()).then(|| self.alone(neighbour_rows));
        let brokers = (!rows.is_empty()).then(|| self.brokers("Scenario", rows));
        let partitions =
            (!partition_rows.is_empty()).then(|| self.brokers("Many partitions", partition_rows));
        let cluster = (!cluster_rows.is_empty()).then(|| self.brokers("Three nodes", cluster_rows));
        let clients = (!self.clients.is_empty()).then(|| clients::markdown(&self.clients));
        let mut text = Vec::from_iter(
            [brokers, partitions, neighbours, cluster, clients].into_iter().flatten(),
        )
        .join("\n");
        text += &format!("\n- Machine: {}.", self.machine);
        text += &format!(
            "\n- Runs per row: {}. Figures are medians; spread is highest less lowest, over the median.",
            self.runs
        );
        text.extend(self.notes.iter().map(|note| format!("\n- {note}")));
        text
    }

    fn brokers<W>(&self, heading: &str, rows: &[&Row<W>]) -> String {
        let mut text = format!(
            "| {heading} | Figure | Bare loop | Kafka | Ottla | Spreads | Times better | Goal |\n\
                        |---|---|--:|--:|--:|--:|--:|---|\n"
        );
        for row in rows {
            for (index, &(figure, target)) in row.figures.iter().enumerate() {
                let title = if index == 0 { row.title } else { "" };
                let sides = [None, Some(Kind::Kafka), Some(Kind::Ottla)];
                let sides = sides.map(|kind| self.best(kind, row.name, figure));
                text += &format!("| {title} | {} |\n", cells(figure, target, sides).join(" | "));
            }
        }
        text
    }

    fn alone(&self, rows: &[&Row<Neighbour>]) -> String {
        let mut text =
            "| Ottla's delivery beside | Figures, each with its spread |\n|---|---|\n".to_owned();
        for row in rows {
            let figures = row.figures.iter().filter_map(|&(figure, _)| {
                let ottla = self.best(Some(Kind::Ottla), row.name, figure)?;
                Some(format!("{}: {} ({})", figure.unit, number(ottla.median), spread(Some(ottla))))
            });
            text += &format!("| {} | {} |\n", row.title, Vec::from_iter(figures).join("; "));
        }
        text
    }

    /// The summary of whichever contender of this `kind` has the best median.
    pub(super) fn best(&self, kind: Option<Kind>, row: &str, figure: Figure) -> Option<Summary> {
        let merit = |s: &Summary| if figure.more_is_better { s.median } else { -s.median };
        self.results
            .iter()
            .filter(|results| results.kind == kind)
            .filter_map(|results| {
                let values = results.rows.get(row)?.iter().filter_map(figure.of);
                Summary::of(results.contender, values.collect())
            })
            .max_by(|a, b| merit(a).total_cmp(&merit(b)))
    }
}

impl Summary {
    pub(super) fn of(contender: &'static str, mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let range = values.last()? - values.first()?;
        let median = f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
        Some(Self { contender, median, spread: (values.len() > 1).then_some(range / median) })
    }
}

fn cells(figure: Figure, target: Option<f64>, sides: [Option<Summary>; 3]) -> [String; 7] {
    let [bare, kafka, ottla] = sides;
    let times_better = |other: Option<Summary>| {
        let ratio = ottla?.median / other?.median;
        Some(if figure.more_is_better { ratio } else { ratio.recip() })
    };
    let ratio = times_better(kafka);
    let is_missed = target.zip(ratio).is_some_and(|(target, ratio)| ratio < target);
    let is_near = is_missed && times_better(bare).is_some_and(|share| share >= NEAR_BARE);
    let mark = |side: Summary| if side.contender == KAFKA_STOCK { "" } else { "*" };
    [
        figure.unit.to_owned(),
        or_dash(bare.map(|bare| number(bare.median))),
        or_dash(kafka.map(|kafka| number(kafka.median) + mark(kafka))),
        or_dash(ottla.map(|ottla| number(ottla.median))),
        sides.map(spread).join(", "),
        or_dash(ratio.map(number)),
        verdict(target, ratio) + if is_near { ", within 15% of the bare loop" } else { "" },
    ]
}

pub(super) fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}

pub(super) fn spread(side: Option<Summary>) -> String {
    or_dash(side.and_then(|side| side.spread).map(|share| format!("{:.0}%", share * 100.0)))
}

pub(super) fn verdict(target: Option<f64>, ratio: Option<f64>) -> String {
    match (target, ratio) {
        (Some(target), Some(ratio)) if ratio >= target => format!("{target}: met"),
        (Some(target), Some(_)) => format!("{target}: **missed**"),
        (Some(target), None) => target.to_string(),
        (None, _) => String::new(),
    }
}

/// About three significant digits, and no exponent.
pub(super) fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        100.0..10_000.0 => format!("{value:.0}"),
        10_000.0..1e6 => format!("{:.1}k", value / 1e3),
        _ => format!("{:.2}M", value / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::super::rows::{ROWS, Sample};
    use super::*;

    /// Runs that each wrote 1 GiB, given as their seconds and the broker's CPU seconds.
    fn ingest(
        contender: &'static str,
        kind: impl Into<Option<Kind>>,
        runs: &[(f64, f64)],
    ) -> Results {
        let samples = runs.iter().map(|&(seconds, cpu)| Sample {
            seconds,
            bytes: 1 << 30,
            broker_cpu_seconds: Some(cpu),
            ..Sample::default()
        });
        Results { contender, kind: kind.into(), rows: [("ingest", samples.collect())].into() }
    }

    fn table(results: Vec<Results>) -> Vec<String> {
        let rows: Vec<_> = ROWS.iter().filter(|row| row.name == "ingest").collect();
        let text =
            Report { results, ..Report::new(3) }.markdown(&Chosen { rows, ..Chosen::default() });
        text.lines().skip(2).take(2).map(str::to_owned).collect()
    }

    #[test]
    fn each_figure_is_set_against_the_better_kafka() {
        let table = table(vec![
            ingest(KAFKA_STOCK, Kind::Kafka, &[(2.0, 4.0)]),
            ingest("kafka-1+1", Kind::Kafka, &[(4.0, 2.0)]),
            ingest("ottla", Kind::Ottla, &[(0.5, 2.0), (2.0, 1.6), (0.8, 1.2)]),
        ]);
        assert!(
            table[0].ends_with("| MiB/s | - | 512 | 1280 | -, -, 120% | 2.50 | 2.1: met |"),
            "{table:?}"
        );
        assert!(
            table[1].ends_with("| 2.00* | 1.60 | -, -, 50% | 1.25 | 2.1: **missed** |"),
            "{table:?}"
        );
    }

    #[test]
    fn a_miss_says_whether_the_bare_loop_is_near() {
        let table = table(vec![
            ingest("bare", None, &[(0.9, 0.8)]),
            ingest(KAFKA_STOCK, Kind::Kafka, &[(2.0, 2.0)]),
            ingest("ottla", Kind::Ottla, &[(1.0, 1.0)]),
        ]);
        assert!(table[0].ends_with("**missed**, within 15% of the bare loop |"), "{table:?}");
        assert!(table[1].ends_with("**missed** |"), "{table:?}");
    }

    #[test]
    fn no_target_is_met_without_kafka() {
        let table = table(vec![ingest("ottla", Kind::Ottla, &[(1.0, 1.0)])]);
        assert!(table[0].ends_with("| MiB/s | - | - | 1024 | -, -, - | - | 2.1 |"), "{table:?}");
    }
}
