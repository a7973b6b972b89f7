//! Turns runs into the table of medians, spreads and ratios.

use ottla_harness::{BrokerKind, console};
use serde::Serialize;

use crate::neighbours::Neighbour;
use crate::results::Results;
use crate::rows::{Figure, Row};
use crate::selection::Selection;
use crate::{clients, machine};

/// The Kafka whose figures need no mark.
pub(crate) const KAFKA_STOCK: &str = "kafka-stock";
/// A figure at least this share as good as the bare loop's leaves little to gain.
const NEAR_BARE: f64 = 0.85;

/// All that a run has measured.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    machine: String,
    runs: u8,
    pub(crate) notes: Vec<String>,
    pub(crate) results: Vec<Results>,
    pub(crate) clients: clients::Samples,
}

/// One figure over several runs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Summary {
    pub(crate) median: f64,
    pub(crate) lowest: f64,
    pub(crate) highest: f64,
    runs: usize,
}

impl Report {
    pub(crate) fn new(runs: u8) -> Self {
        Self {
            machine: machine::describe(),
            runs,
            notes: Vec::new(),
            results: Vec::new(),
            clients: clients::Samples::new(),
        }
    }

    /// Adds a line below the tables.
    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub(crate) fn markdown(&self, selection: &Selection) -> String {
        let Selection { single_node, partitions, neighbours, cluster, sick_disks, .. } = selection;
        let tables = [
            (!single_node.is_empty()).then(|| self.brokers("Scenario", single_node)),
            (!partitions.is_empty()).then(|| self.brokers("Many partitions", partitions)),
            (!neighbours.is_empty()).then(|| self.neighbours(neighbours)),
            (!cluster.is_empty()).then(|| self.brokers("Three nodes", cluster)),
            (!sick_disks.is_empty()).then(|| self.brokers("One sick node of three", sick_disks)),
            (!self.clients.is_empty()).then(|| clients::markdown(&self.clients)),
        ];
        Vec::from_iter(tables.into_iter().flatten()).join("\n\n") + "\n" + &self.footnotes()
    }

    /// The machine, the method and the notes as items of a list, each after a line break.
    pub(crate) fn footnotes(&self) -> String {
        let mut text = format!(
            "\n- Machine: {}.\n- Runs per row: {}. Figures are medians; spread is highest less \
             lowest, over the median.",
            self.machine, self.runs
        );
        text.extend(self.notes.iter().map(|note| format!("\n- {note}")));
        text
    }

    fn brokers<W>(&self, heading: &str, rows: &[&Row<W>]) -> String {
        let header =
            [heading, "Figure", "Bare loop", "Kafka", "Ottla", "Spreads", "Times better", "Goal"];
        let mut table = console::Table::new(&header, 2..7);
        for row in rows {
            for (index, &(figure, target)) in row.figures.iter().enumerate() {
                let title = if index == 0 { row.title } else { "" };
                table.add_row(
                    [title.to_owned()].into_iter().chain(self.cells(row.name, figure, target)),
                );
            }
        }
        table.to_string()
    }

    fn cells(&self, row: &str, figure: Figure, target: Option<f64>) -> [String; 7] {
        let sides = [None, Some(BrokerKind::Kafka), Some(BrokerKind::Ottla)];
        let best = sides.map(|kind| self.best(kind, row, figure));
        let mark =
            if best[1].is_some_and(|(subject, _)| subject != KAFKA_STOCK) { "*" } else { "" };
        let [_, kafka_over, ottla_over] =
            best.map(|side| side.is_some_and(|(subject, _)| self.is_cut_short(subject, row)));
        let show =
            |value, is_over| format!("{}{}", if is_over { "over " } else { "" }, number(value));
        let summaries @ [bare, kafka, ottla] = best.map(|side| side.map(|(_, summary)| summary));
        let times_better =
            |other: Option<Summary>| Some(figure.times_better(ottla?.median, other?.median));
        let ratio = times_better(kafka).filter(|_| !ottla_over);
        let is_missed = target.zip(ratio).is_some_and(|(target, ratio)| ratio < target);
        let is_near = is_missed && times_better(bare).is_some_and(|share| share >= NEAR_BARE);
        [
            figure.unit.to_owned(),
            or_dash(bare.map(|bare| number(bare.median))),
            or_dash(kafka.map(|kafka| show(kafka.median, kafka_over) + mark)),
            or_dash(ottla.map(|ottla| show(ottla.median, ottla_over))),
            summaries.map(spread).join(", "),
            or_dash(ratio.map(|ratio| show(ratio, kafka_over))),
            goal(target, ratio) + if is_near { ", within 15% of the bare loop" } else { "" },
        ]
    }

    /// Whether so many of a subject's runs gave up waiting that their median is only a lower bound.
    fn is_cut_short(&self, subject: &str, row: &str) -> bool {
        let results = self.results.iter().filter(|results| results.subject == subject);
        let mut rows = results.filter_map(|results| results.rows.get(row));
        rows.any(|runs| 2 * runs.iter().filter(|run| run.is_cut_short).count() >= runs.len().max(1))
    }

    fn neighbours(&self, rows: &[&Row<Neighbour>]) -> String {
        let mut table = console::Table::new(
            &["Ottla's delivery beside", "Figures, each with its spread"],
            0..0,
        );
        for row in rows {
            let figures = row.figures.iter().filter_map(|&(figure, _)| {
                let (_, ottla) = self.best(Some(BrokerKind::Ottla), row.name, figure)?;
                Some(format!("{}: {} ({})", figure.unit, number(ottla.median), spread(Some(ottla))))
            });
            table.add_row([row.title.to_owned(), Vec::from_iter(figures).join("; ")]);
        }
        table.to_string()
    }

    /// The name and summary of whichever subject of this `kind` has the best median.
    pub(crate) fn best(
        &self,
        kind: Option<BrokerKind>,
        row: &str,
        figure: Figure,
    ) -> Option<(&'static str, Summary)> {
        let merit = |it: &Summary| if figure.more_is_better { it.median } else { -it.median };
        self.results
            .iter()
            .filter(|results| results.kind == kind)
            .filter_map(|results| {
                Some((results.subject, Summary::of(results.values(row, figure))?))
            })
            .max_by(|(_, a), (_, b)| merit(a).total_cmp(&merit(b)))
    }
}

impl Summary {
    /// `None` if there are no values.
    pub(crate) fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (lowest, highest, runs) = (*values.first()?, *values.last()?, values.len());
        let median = f64::midpoint(values[(runs - 1) / 2], values[runs / 2]);
        Some(Self { median, lowest, highest, runs })
    }
}

pub(crate) fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}

/// Highest less lowest, as a share of the median. A single run has none.
pub(crate) fn spread(side: Option<Summary>) -> String {
    let share = side.filter(|it| it.runs > 1).map(|it| (it.highest - it.lowest) / it.median);
    or_dash(share.map(|share| format!("{:.0}%", share * 100.0)))
}

pub(crate) fn goal(target: Option<f64>, ratio: Option<f64>) -> String {
    match (target, ratio) {
        (Some(target), Some(ratio)) if ratio >= target => format!("{target}: met"),
        (Some(target), Some(_)) => format!("{target}: **missed**"),
        (Some(target), None) => target.to_string(),
        (None, _) => String::new(),
    }
}

/// About three significant digits, and no exponent.
pub(crate) fn number(value: f64) -> String {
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
    use super::*;
    use crate::rows::Sample;

    /// Runs that each wrote 1 GiB, given as their seconds and the broker's CPU seconds.
    fn ingest(
        subject: &'static str,
        kind: impl Into<Option<BrokerKind>>,
        runs: &[(f64, f64)],
    ) -> Results {
        let samples = runs.iter().map(|&(seconds, cpu)| Sample {
            seconds,
            bytes: 1 << 30,
            broker_cpu_seconds: Some(cpu),
            ..Sample::default()
        });
        Results { subject, kind: kind.into(), rows: [("ingest", samples.collect())].into() }
    }

    fn table(results: Vec<Results>) -> Vec<String> {
        let text =
            Report { results, ..Report::new(3) }.markdown(&Selection::of(&["ingest"]).unwrap());
        let unpadded = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        text.lines().skip(2).take(2).map(unpadded).collect()
    }

    #[test]
    fn each_figure_is_set_against_the_better_kafka() {
        let table = table(vec![
            ingest(KAFKA_STOCK, BrokerKind::Kafka, &[(2.0, 4.0)]),
            ingest("kafka-1+1", BrokerKind::Kafka, &[(4.0, 2.0)]),
            ingest("ottla", BrokerKind::Ottla, &[(0.5, 2.0), (2.0, 1.6), (0.8, 1.2)]),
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
            ingest(KAFKA_STOCK, BrokerKind::Kafka, &[(2.0, 2.0)]),
            ingest("ottla", BrokerKind::Ottla, &[(1.0, 1.0)]),
        ]);
        assert!(table[0].ends_with("**missed**, within 15% of the bare loop |"), "{table:?}");
        assert!(table[1].ends_with("**missed** |"), "{table:?}");
    }

    #[test]
    fn a_wait_that_was_given_up_is_shown_as_a_lower_bound() {
        let hung = |subject, kind, seconds, is_cut_short| {
            let runs = vec![Sample { seconds, is_cut_short, ..Sample::default() }];
            Results { subject, kind: Some(kind), rows: [("sick-hung", runs)].into() }
        };
        let results = vec![
            hung(KAFKA_STOCK, BrokerKind::Kafka, 60.0, true),
            hung("ottla", BrokerKind::Ottla, 6.0, false),
        ];
        let text =
            Report { results, ..Report::new(1) }.markdown(&Selection::of(&["sick-hung"]).unwrap());
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(text.contains("| over 60.0 | 6.00 | -, -, - | over 10.0 |"), "{text}");
    }

    #[test]
    fn no_target_is_met_without_kafka() {
        let table = table(vec![ingest("ottla", BrokerKind::Ottla, &[(1.0, 1.0)])]);
        assert!(table[0].ends_with("| MiB/s | - | - | 1024 | -, -, - | - | 2.1 |"), "{table:?}");
    }
}
