//! The runs of each row and subject.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::figure::{Figure, Sample};
use crate::machine;

// The subjects.
pub(crate) const OTTLA: &str = "Ottla";
pub(crate) const BASELINE: &str = "Baseline";
pub(crate) const BARE: &str = "Bare loop";
pub(crate) const KAFKA: &str = "Kafka";
/// Kafka with one network thread and one I/O thread.
pub(crate) const KAFKA_TUNED: &str = "Kafka*";
pub(crate) const JAVA: &str = "Java";
pub(crate) const LIBRDKAFKA: &str = "librdkafka";
pub(crate) const KCAT: &str = "kcat";
pub(crate) const ROCKETMQ: &str = "RocketMQ";

/// All that a run has measured.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Results {
    pub(crate) machine: String,
    /// Sentences for below the tables.
    pub(crate) notes: BTreeSet<String>,
    /// By row, and then by subject.
    rows: BTreeMap<String, BTreeMap<String, Vec<Sample>>>,
}

/// One figure over several runs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Summary {
    pub(crate) median: f64,
    pub(crate) lowest: f64,
    pub(crate) highest: f64,
    pub(crate) runs: usize,
}

impl Results {
    pub(crate) fn new() -> Self {
        Self { machine: machine::describe(), notes: BTreeSet::new(), rows: BTreeMap::new() }
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("cannot resume from {}", path.display()))
    }

    /// Replaces the file in one step, so that a run that is killed leaves a whole one.
    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let partial = path.with_extension("partial");
        fs::write(&partial, serde_json::to_vec_pretty(self)?)?;
        Ok(fs::rename(partial, path)?)
    }

    pub(crate) fn add(&mut self, row: &str, subject: &str, samples: Vec<Sample>) {
        let row = self.rows.entry(row.to_owned()).or_default();
        row.entry(subject.to_owned()).or_default().extend(samples);
    }

    pub(crate) fn remove(&mut self, row: &str, subject: &str) {
        self.rows.get_mut(row).and_then(|row| row.remove(subject));
    }

    /// `None` unless `subject` has been through `row`.
    pub(crate) fn samples(&self, row: &str, subject: &str) -> Option<&[Sample]> {
        Some(self.rows.get(row)?.get(subject)?)
    }

    /// `figure` in each run.
    pub(crate) fn values(&self, row: &str, subject: &str, figure: Figure) -> Vec<f64> {
        self.samples(row, subject).into_iter().flatten().filter_map(figure.of).collect()
    }

    /// The summary of `subject`, and whose it is: for Kafka, that of its better threads.
    pub(crate) fn best(
        &self,
        row: &str,
        subject: &'static str,
        figure: Figure,
    ) -> Option<(&'static str, Summary)> {
        let merit = |it: &Summary| if figure.more_is_better { it.median } else { -it.median };
        let subjects = (subject == KAFKA).then_some(KAFKA_TUNED).into_iter().chain([subject]);
        subjects
            .filter_map(|subject| Some((subject, Summary::of(self.values(row, subject, figure))?)))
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
