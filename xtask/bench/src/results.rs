//! What is measured, and the runs of each row.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use ottla_harness::{BrokerKind, Program, console};
use serde::Serialize;

use crate::rows::{Figure, Row, Sample};

/// What is measured: a broker with its settings.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub(crate) name: &'static str,
    pub(crate) program: Program,
    pub(crate) settings: Vec<String>,
}

/// Every run of one subject, by row.
#[derive(Debug, Serialize)]
pub(crate) struct Results {
    pub(crate) subject: &'static str,
    /// `None` for the bare loops.
    #[serde(skip)]
    pub(crate) kind: Option<BrokerKind>,
    pub(crate) rows: BTreeMap<&'static str, Vec<Sample>>,
}

impl Results {
    pub(crate) fn new(subject: &'static str, kind: Option<BrokerKind>) -> Self {
        Self { subject, kind, rows: BTreeMap::new() }
    }

    pub(crate) fn of(subject: &Subject) -> Self {
        Self::new(subject.name, Some(subject.program.kind()))
    }

    /// `figure` in each run of `row`.
    pub(crate) fn values(&self, row: &str, figure: Figure) -> Vec<f64> {
        self.rows.get(row).into_iter().flatten().filter_map(figure.of).collect()
    }

    /// Keeps the runs of a row that began at `start`, and shows them as progress.
    pub(crate) fn add<W>(
        &mut self,
        row: &Row<W>,
        samples: Result<Vec<Sample>>,
        start: Instant,
    ) -> Result<()> {
        let (name, took) = (self.subject, console::duration(start.elapsed()));
        let samples = samples.with_context(|| format!("{name} in row {}", row.name))?;
        let (figure, _) = row.figures[0];
        let values: Vec<_> = samples.iter().filter_map(figure.of).collect();
        eprintln!("{name}: {}: {values:.2?} {} ({took})", row.name, figure.unit);
        self.rows.insert(row.name, samples);
        Ok(())
    }
}
