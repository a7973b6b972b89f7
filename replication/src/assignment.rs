//! What a controller tells the replicas of a partition, and what their leader asks of it.

use crate::{BrokerEpoch, LeaderEpoch, NodeId};

/// A partition's leader, replicas and ISR, as the controller has committed them.
#[doc(alias = "LeaderAndIsr")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The replica that takes writes, if any does. It is in the ISR.
    pub leader: Option<NodeId>,
    /// Rises with each new leader, and when the leader's process restarts.
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change of the roles, and with every [`Proposal`] that is refused.
    pub partition_epoch: i32,
    /// Every node that keeps a copy.
    pub replicas: Vec<NodeId>,
    /// The ISR: the replicas that hold all that is committed.
    #[doc(alias = "isr")]
    pub in_sync: Vec<NodeId>,
    /// Nothing commits while the ISR is smaller. It is held to the number of replicas.
    #[doc(alias = "min.insync.replicas")]
    pub min_in_sync: usize,
    /// Whether a replica holds a record only once it has synced it.
    pub fsync: AckFsync,
}

/// Whether records must be on disk before the high watermark passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckFsync {
    /// Yes, unless every acknowledgement needs at least two replicas. Either way, a record below
    /// the high watermark survives a power cut on any one node.
    Auto,
    /// Yes. Such records also survive a power cut on all nodes at once.
    Always,
    /// No. A power cut can take back what was acknowledged.
    Never,
}

/// A change of the ISR that a leader asks for: Kafka's AlterPartition.
///
/// The controller must ignore it unless both epochs are its own. If they are, it must raise the
/// partition epoch even when it refuses: only that tells the leader that no copy of the request can
/// still take effect.
#[doc(alias = "AlterPartition")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The leader epoch in which it was made.
    pub leader_epoch: LeaderEpoch,
    /// The epoch of the assignment that it changes.
    pub partition_epoch: i32,
    /// The present members that remain, the leader among them.
    pub staying: Vec<NodeId>,
    /// The new members. The controller must refuse one whose broker epoch is over.
    pub joining: Vec<(NodeId, BrokerEpoch)>,
}

impl Assignment {
    pub(crate) fn syncs(&self) -> bool {
        match self.fsync {
            AckFsync::Auto => self.min_isr() < 2,
            AckFsync::Always => true,
            AckFsync::Never => false,
        }
    }

    pub(crate) fn has_min_isr(&self) -> bool {
        self.in_sync.len() >= self.min_isr()
    }

    pub(crate) fn min_isr(&self) -> usize {
        self.min_in_sync.min(self.replicas.len())
    }
}
