//! Takes subjects through tables, and keeps the results on the disk as they come.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_harness::{BrokerKind, console};

use crate::figure::Sample;
use crate::plan::Plan;
use crate::report::number;
use crate::results::{KAFKA, KAFKA_TUNED, Results, Summary};
use crate::row::{Row, Table};
use crate::testbed::{Subject, Testbed};

/// For Kafka's threads to settle once their pools have shrunk. Its code is compiled by then.
const SECOND_WARM_UP: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    pub(crate) results: Results,
    pub(crate) file: PathBuf,
    /// In place of each row's own.
    pub(crate) runs: Option<u8>,
    /// In place of each row's own.
    pub(crate) time: Option<Duration>,
    pub(crate) max_warm_up: Option<Duration>,
    /// What could not be measured, and why.
    pub(crate) failures: Vec<String>,
}

impl Session {
    /// Adds a sentence below the tables.
    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.results.notes.insert(note.into());
    }

    /// Has `measure` take `subject` through `rows`, unless the run that is resumed did. Rows lean
    /// on each other's warm-up, so if one is missing all are measured again. A failure is kept for
    /// the report, and does not cost the run its other parts.
    pub(crate) fn part(
        &mut self,
        rows: &[&Row],
        subject: &str,
        measure: impl FnOnce(&mut Self) -> Result<()>,
    ) {
        let subjects = |row: &Row| {
            let is_tuned = subject == KAFKA && row.workload.depends_on_threads();
            [subject].into_iter().chain(is_tuned.then_some(KAFKA_TUNED))
        };
        let cells = rows.iter().flat_map(|row| subjects(row).map(|subject| (row.name, subject)));
        if cells.clone().all(|(row, subject)| self.results.samples(row, subject).is_some()) {
            return;
        }
        cells.for_each(|(row, subject)| self.results.remove(row, subject));
        if let Err(error) = measure(self) {
            eprintln!("error: {subject}: {error:#}");
            self.failures.push(format!("{subject} failed: {error:#}"));
        }
    }

    /// Keeps the runs that `measure` makes of `row`, and shows them as progress.
    pub(crate) fn record(
        &mut self,
        row: &Row,
        subject: &str,
        measure: impl FnOnce(Plan) -> Result<Vec<Sample>>,
    ) -> Result<()> {
        let (start, own) = (Instant::now(), row.workload.plan());
        let (runs, time) = (self.runs.unwrap_or(own.runs), self.time.unwrap_or(own.time));
        let samples = measure(Plan { runs, time, max_warm_up: self.max_warm_up, ..own });
        let samples = samples.with_context(|| format!("in row {}", row.name))?;
        let shown = row.figures.iter().filter_map(|figure| {
            let summary = Summary::of(samples.iter().filter_map(figure.of).collect())?;
            Some(format!("{} {}", number(summary.median), figure.unit))
        });
        let (shown, took) = (Vec::from_iter(shown).join("; "), console::duration(start.elapsed()));
        eprintln!("{subject}: {}: {shown} ({took})", row.name);
        self.results.add(row.name, subject, samples);
        self.results.save(&self.file)
    }

    /// Takes new processes of `subject` through `table`. Kafka then goes through it again with
    /// fewer threads, and the rows that kill a process come last.
    pub(crate) fn measure_broker(&mut self, table: &Table, subject: &Subject) -> Result<()> {
        let mut testbed = Testbed::start(subject, table)?;
        let is_kafka = testbed.kind == BrokerKind::Kafka;
        let (killing, rows): (Vec<_>, Vec<_>) = table.rows.iter().partition(|r| r.workload.kills());
        let mut least_warm_up = table.first_warm_up;
        for row in &rows {
            let warm_up = row.warm_up.max(std::mem::take(&mut least_warm_up));
            self.measure_row(&mut testbed, row, subject.name, warm_up)?;
        }
        let again = rows.iter().filter(|row| is_kafka && row.workload.depends_on_threads());
        for (index, row) in again.enumerate() {
            if index == 0 {
                testbed.shrink_thread_pools()?;
            }
            self.measure_row(&mut testbed, row, KAFKA_TUNED, SECOND_WARM_UP)?;
        }
        let mut killing = killing.into_iter();
        killing
            .try_for_each(|row| self.measure_row(&mut testbed, row, subject.name, Duration::ZERO))
    }

    fn measure_row(
        &mut self,
        testbed: &mut Testbed,
        row: &Row,
        subject: &str,
        jvm_warm_up: Duration,
    ) -> Result<()> {
        self.record(row, subject, |plan| {
            let is_kafka = testbed.kind == BrokerKind::Kafka;
            let plan = if is_kafka { plan.on_jvm(jvm_warm_up) } else { plan };
            let samples = row.workload.measure(testbed, plan);
            // A process that has ended would explain a failure, so that is reported first.
            testbed.cluster.check_alive().and(samples)
        })
    }
}
