//! Which rows a run measures.

use anyhow::{Result, ensure};

use crate::rows::{ROWS, Row};
use crate::{clients, cluster, neighbours, partitions, sick_disks};

/// What runs unless rows are named.
pub(crate) const HEADLINE: [&str; 7] = [
    "small",
    "ingest",
    "delivery",
    "memory",
    "partitions-64-synced",
    "partitions-1000-synced",
    "partitions-10000-synced",
];

/// What a comparison with a baseline adds to those. Beside Kafka they would take minutes each.
pub(crate) const CLUSTER_HEADLINE: [&str; 3] =
    ["cluster-small", "cluster-ingest", "cluster-delivery"];

/// The rows of each table.
#[derive(Debug, Default)]
pub(crate) struct Selection {
    pub(crate) single_node: Vec<&'static Row>,
    pub(crate) partitions: Vec<&'static Row<partitions::Workload>>,
    pub(crate) neighbours: Vec<&'static Row<neighbours::Neighbour>>,
    pub(crate) cluster: Vec<&'static Row<cluster::Workload>>,
    pub(crate) sick_disks: Vec<&'static Row<sick_disks::DiskFault>>,
    pub(crate) clients: Vec<&'static str>,
}

impl Selection {
    /// The rows whose names start with one of `prefixes`. Fails if there are none.
    pub(crate) fn of(prefixes: &[&str]) -> Result<Self> {
        let selects = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let selection = Self {
            single_node: ROWS.iter().filter(|row| selects(row.name)).collect(),
            partitions: partitions::ROWS.iter().filter(|row| selects(row.name)).collect(),
            neighbours: neighbours::ROWS.iter().filter(|row| selects(row.name)).collect(),
            cluster: cluster::ROWS.iter().filter(|row| selects(row.name)).collect(),
            sick_disks: sick_disks::ROWS.iter().filter(|row| selects(row.name)).collect(),
            clients: clients::ROWS.into_iter().filter(|name| selects(name)).collect(),
        };
        ensure!(
            selection.has_baseline_rows()
                || selection.sick_disks.len() + selection.clients.len() > 0,
            "no row's name starts with any of {prefixes:?}"
        );
        Ok(selection)
    }

    /// Whether any row is one that `--baseline` compares.
    pub(crate) fn has_baseline_rows(&self) -> bool {
        self.single_node.len() + self.partitions.len() + self.neighbours.len() + self.cluster.len()
            > 0
    }
}
