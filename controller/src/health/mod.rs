//! The health model: what can be wrong with a node that is up, and who may still lead and follow.
//!
//! | Step | Where |
//! |---|---|
//! | A node measures its disks, threads and links, and sends a [`HealthReport`] with each heartbeat | `report` |
//! | The controller compares the reports, and decides each node's [`Fault`]s | `monitor` |
//! | The faults are committed, and each partition avoids its impaired replicas | `fitness` |

mod fitness;
mod monitor;
mod report;

use std::collections::BTreeSet;
use std::ops::Range;

pub(crate) use fitness::Fitness;
pub use monitor::HealthMonitor;
use ottla_ids::{DirectoryId, NodeId, Offset, TopicId};
pub use report::{DirectoryReport, HUNG_AFTER, HealthReport, SyncTimes};
use serde::{Deserialize, Serialize};

use crate::{Broker, Image};

/// All that is wrong with one node. Those of single replicas come last.
pub type Faults = BTreeSet<Fault>;

static NO_FAULTS: Faults = Faults::new();

/// One thing that is wrong with a node which still sends heartbeats.
///
/// It is stored in the metadata log, so the order of the variants and fields here is the format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    /// One of its data directories cannot be relied on.
    Directory {
        /// Which one.
        id: DirectoryId,
        /// What is wrong with it.
        cause: DirectoryFault,
        /// For the operator.
        path: String,
    },
    /// A thread that serves clients, runs coordinators or copies from leaders has stopped running.
    StuckThread,
    /// It does not get, store or act on the changes of the metadata.
    StaleMetadata,
    /// Its links to several nodes are broken, and most of those have fewer broken links.
    Unreachable,
    /// It cannot exchange data with one other node over connections that it opens.
    BrokenLink {
        /// That node.
        to: NodeId,
    },
    /// One of its replicas cannot serve all that it should.
    Replica {
        /// The partition's topic.
        topic: TopicId,
        /// The partition's index.
        index: usize,
        /// What is wrong with it.
        cause: ReplicaFault,
    },
}

/// What is wrong with a data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DirectoryFault {
    /// Its syncs take many times as long as those of the other nodes.
    Slow,
    /// It has no room above its reserve.
    Full,
    /// A write or a sync has not returned for [`HUNG_AFTER`].
    Hung,
    /// A sync has failed, so it is out of use until the node restarts.
    Failed,
    /// Writes keep failing, and not for want of space.
    WriteErrors,
}

/// What is wrong with a replica whose log is open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReplicaFault {
    /// The node could not load a coordinator from it.
    Coordinator,
    /// Some of its batches cannot be read.
    Damaged {
        /// The first offset of each damaged range, and the one after its last.
        offsets: Vec<(Offset, Offset)>,
        /// Whether no other replica has them whole either.
        has_no_whole_copy: bool,
    },
}

impl Fault {
    /// Whether it bears on all that the node or one of its directories does.
    pub fn demotes_node(&self) -> bool {
        !matches!(self, Self::BrokenLink { .. } | Self::Replica { .. })
    }

    /// The range of a [`Faults`] that is about one replica.
    fn of_replica(topic: TopicId, index: usize) -> Range<Self> {
        let first = |index| Self::Replica { topic, index, cause: ReplicaFault::Coordinator };
        first(index)..first(index + 1)
    }
}

impl Image {
    /// What the controller holds against the present run of `node`.
    pub fn faults(&self, node: NodeId) -> &Faults {
        self.faults.get(&node).unwrap_or(&NO_FAULTS)
    }

    /// Whether `node` is fenced, or has a fault for which it may have lost any of its leaderships.
    pub fn is_demoted(&self, node: NodeId) -> bool {
        self.broker(node).is_none_or(Broker::is_fenced)
            || self.faults(node).first().is_some_and(Fault::demotes_node)
    }

    /// Whether any node that is up has a fault that is not about one replica.
    pub fn has_node_faults(&self) -> bool {
        let is_up = |node| self.broker(node).is_some_and(Broker::is_active);
        self.faults.keys().any(|&node| is_up(node) && self.node_faults(node).next().is_some())
    }

    /// Those of a node's faults that are not about one replica. There are only a few.
    pub(crate) fn node_faults(&self, node: NodeId) -> impl Iterator<Item = &Fault> {
        self.faults(node).iter().take_while(|fault| !matches!(fault, Fault::Replica { .. }))
    }

    /// Whether any directory of `node` has that fault.
    pub fn has_directory_fault(&self, node: NodeId, fault: DirectoryFault) -> bool {
        self.node_faults(node)
            .any(|it| matches!(it, Fault::Directory { cause, .. } if *cause == fault))
    }

    /// Whether `node` has a fault in that directory.
    pub fn is_directory_faulty(&self, node: NodeId, directory: DirectoryId) -> bool {
        self.node_faults(node)
            .any(|it| matches!(it, Fault::Directory { id, .. } if *id == directory))
    }
}
