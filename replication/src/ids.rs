//! The numbers by which a cluster knows a node and its process.

use std::fmt;

/// Names one node of a cluster: Kafka's `node.id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(i32);

impl NodeId {
    /// Wraps the number as it appears in settings and on the wire.
    pub const fn new(id: i32) -> Self {
        Self(id)
    }

    /// The number as it appears in settings and on the wire.
    pub const fn get(self) -> i32 {
        self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells one run of a node's process from the others: Kafka's broker epoch. A later run has a
/// greater one, and may have lost what an earlier one had not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run(i64);

impl Run {
    /// Wraps the number that the controller gave the run.
    pub const fn new(run: i64) -> Self {
        Self(run)
    }

    /// The number that the controller gave the run.
    pub const fn get(self) -> i64 {
        self.0
    }
}
