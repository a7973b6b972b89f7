//! The number by which a cluster knows a node.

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
