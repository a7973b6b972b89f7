//! What a row and a table are, and which of them a run measures.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::figure::Figure;
use crate::tables;
use crate::workloads::{Link, Workload};

/// Rows that are measured on the same processes, in their order, and shown together.
#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) heading: &'static str,
    /// The subjects that Ottla is set against.
    pub(crate) rivals: &'static [&'static str],
    pub(crate) nodes: usize,
    /// For Ottla, beyond its defaults.
    pub(crate) ottla_settings: Vec<&'static str>,
    /// For Kafka, beyond its defaults.
    pub(crate) kafka_settings: Vec<&'static str>,
    /// The least that a new JVM runs its first row before it is measured. Later rows share much of
    /// the code that it has compiled by then.
    pub(crate) first_warm_up: Duration,
    pub(crate) rows: Vec<Row>,
}

#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) workload: Workload,
    pub(crate) figures: Vec<Figure>,
    /// How long a JVM runs this before it is measured.
    pub(crate) warm_up: Duration,
    pub(crate) tier: Tier,
}

/// The shortest kind of run that includes a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Headline,
    Full,
    /// It runs only when it is asked for by name.
    Named,
}

impl Table {
    /// Whether it must be measured [within a long link](crate::long_link::within).
    pub(crate) fn has_long_link(&self) -> bool {
        self.rows.iter().any(|row| matches!(row.workload, Workload::CatchUp(Link::Long)))
    }
}

impl Row {
    pub(crate) fn new(name: &'static str, title: &'static str, workload: Workload) -> Self {
        Self { name, title, workload, figures: vec![], warm_up: Duration::ZERO, tier: Tier::Full }
    }

    pub(crate) fn shows(self, figures: impl Into<Vec<Figure>>) -> Self {
        Self { figures: figures.into(), ..self }
    }

    pub(crate) fn warm_up_seconds(self, seconds: u64) -> Self {
        Self { warm_up: Duration::from_secs(seconds), ..self }
    }

    pub(crate) fn tier(self, tier: Tier) -> Self {
        Self { tier, ..self }
    }
}

/// The tables with their rows up to `tier`.
pub(crate) fn up_to(tier: Tier) -> Vec<Table> {
    select(|row| row.tier <= tier)
}

/// The tables with the rows that `filters` name. A filter that is no row's whole name stands for
/// all names that start with it, and there must be one.
pub(crate) fn named(filters: &[impl AsRef<str>]) -> Result<Vec<Table>> {
    let all = tables::all();
    let all = Vec::from_iter(all.iter().flat_map(|table| &table.rows).map(|row| row.name));
    let mut wanted = Vec::new();
    for filter in filters.iter().map(AsRef::as_ref) {
        let is_whole = all.contains(&filter);
        let matches =
            |name: &&str| if is_whole { *name == filter } else { name.starts_with(filter) };
        let found = Vec::from_iter(all.iter().copied().filter(matches));
        ensure!(!found.is_empty(), "no row is called {filter}; the rows are {}", all.join(", "));
        wanted.extend(found);
    }
    Ok(select(|row| wanted.contains(&row.name)))
}

fn select(is_wanted: impl Fn(&Row) -> bool) -> Vec<Table> {
    let mut tables = tables::all();
    tables.iter_mut().for_each(|table| table.rows.retain(&is_wanted));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn names(tables: Vec<Table>) -> Vec<&'static str> {
        tables.into_iter().flat_map(|table| table.rows).map(|row| row.name).collect()
    }

    #[test]
    fn a_whole_name_selects_one_row_and_a_prefix_several() {
        assert_eq!(names(named(&["sustained"]).unwrap()), ["sustained"]);
        assert_eq!(names(named(&["sust"]).unwrap()), ["sustained", "sustained-large"]);
    }

    #[test]
    fn a_filter_that_selects_nothing_is_refused_with_the_names() {
        let error = named(&["small", "smal1"]).unwrap_err().to_string();
        assert!(error.contains("smal1") && error.contains("cluster-sustained"), "{error}");
    }

    #[test]
    fn no_two_rows_share_a_name() {
        let all = names(tables::all());
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    }
}
