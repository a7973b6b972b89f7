//! Turns runs into the table of medians, spreads and ratios.

use serde::Serialize;

use super::clients::{self, Laps};
use super::rows::{Figure, Row};
use super::session::Results;
use super::{cluster, machine, partitions};
use crate::peers::Kind;

/// The contender whose figures need no mark.
pub(super) const KAFKA_STOCK: &str = "kafka-stock";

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

    pub(super) fn markdown(
        &self,
        rows: &[&Row],
        partition_rows: &[&Row<partitions::Workload>],
        cluster_rows: &[&Row<cluster::Workload>],
    ) -> String {
        let brokers = (!rows.is_empty()).then(|| self.brokers("Scenario", rows));
        let partitions =
            (!partition_rows.is_empty()).then(|| self.brokers("Many partitions", partition_rows));
        let cluster = (!cluster_rows.is_empty()).then(|| self.brokers("Three nodes", cluster_rows));
        let clients = (!self.clients.is_empty()).then(|| clients::markdown(&self.clients));
        let mut text =
            Vec::from_iter([brokers, partitions, cluster, clients].into_iter().flatten())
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
            "| {heading} | Figure | Kafka | Ottla | Spread: Kafka, Ottla | Times better | Target |\n\
                        |---|---|--:|--:|--:|--:|---|\n"
        );
        for row in rows {
            for (index, &(figure, target)) in row.figures.iter().enumerate() {
                let title = if index == 0 { row.title } else { "" };
                let [kafka, ottla] =
                    [Kind::Kafka, Kind::Ottla].map(|k| self.best(k, row.name, figure));
                text +=
                    &format!("| {title} | {} |\n", cells(figure, target, kafka, ottla).join(" | "));
            }
        }
        text
    }

    /// The summary of whichever contender of this `kind` has the best median.
    pub(super) fn best(&self, kind: Kind, row: &str, figure: Figure) -> Option<Summary> {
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

fn cells(
    figure: Figure,
    target: Option<f64>,
    kafka: Option<Summary>,
    ottla: Option<Summary>,
) -> [String; 6] {
    let ratio = kafka.zip(ottla).map(|(kafka, ottla)| match figure.more_is_better {
        true => ottla.median / kafka.median,
        false => kafka.median / ottla.median,
    });
    let mark = |side: Summary| if side.contender == KAFKA_STOCK { "" } else { "*" };
    [
        figure.unit.to_owned(),
        or_dash(kafka.map(|kafka| number(kafka.median) + mark(kafka))),
        or_dash(ottla.map(|ottla| number(ottla.median))),
        format!("{}, {}", spread(kafka), spread(ottla)),
        or_dash(ratio.map(number)),
        verdict(target, ratio),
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
    fn ingest(contender: &'static str, kind: Kind, runs: &[(f64, f64)]) -> Results {
        let samples = runs.iter().map(|&(seconds, cpu)| Sample {
            seconds,
            bytes: 1 << 30,
            broker_cpu_seconds: Some(cpu),
            ..Sample::default()
        });
        Results { contender, kind, rows: [("ingest", samples.collect())].into() }
    }

    fn table(results: Vec<Results>) -> Vec<String> {
        let rows: Vec<_> = ROWS.iter().filter(|row| row.name == "ingest").collect();
        let text = Report { results, ..Report::new(3) }.markdown(&rows, &[], &[]);
        text.lines().skip(2).take(2).map(str::to_owned).collect()
    }

    #[test]
    fn each_figure_is_set_against_the_better_kafka() {
        let table = table(vec![
            ingest(KAFKA_STOCK, Kind::Kafka, &[(2.0, 4.0)]),
            ingest("kafka-1+1", Kind::Kafka, &[(4.0, 2.0)]),
            ingest("ottla", Kind::Ottla, &[(0.5, 2.0), (2.0, 1.6), (1.0, 1.2)]),
        ]);
        assert!(
            table[0].ends_with("| MiB/s | 512 | 1024 | -, 150% | 2.00 | 1.5: met |"),
            "{table:?}"
        );
        assert!(
            table[1].ends_with("| 2.00* | 1.60 | -, 50% | 1.25 | 1.5: **missed** |"),
            "{table:?}"
        );
    }

    #[test]
    fn no_target_is_met_without_kafka() {
        let table = table(vec![ingest("ottla", Kind::Ottla, &[(1.0, 1.0)])]);
        assert!(table[0].ends_with("| MiB/s | - | 1024 | -, - | - | 1.5 |"), "{table:?}");
    }
}
