//! What a controller tells the replicas of a partition, and what their leader asks of it.

use crate::{BrokerEpoch, LeaderEpoch, NodeId};

/// A partition's roles and terms, as the controller has committed them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The replica that takes writes, if any does. It is in sync.
    pub leader: Option<NodeId>,
    /// Rises with each new leader, and when the leader's process restarts.
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change of the roles, and with every [`Proposal`] that is refused.
    pub partition_epoch: i32,
    /// Every node that keeps a copy.
    pub replicas: Vec<NodeId>,
    /// The replicas that hold all that is committed.
    pub in_sync: Vec<NodeId>,
    /// Nothing commits while fewer are in sync. It is held to the number of replicas.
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

/// A change of the in-sync set that a leader asks for.
///
/// The controller must ignore it unless both epochs are its own. If they are, it must raise the
/// partition epoch even when it refuses: only that tells the leader that no copy of the request can
/// still take effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The leadership in which it was made.
    pub leader_epoch: LeaderEpoch,
    /// The epoch of the assignment that it changes.
    pub partition_epoch: i32,
    /// The present members that remain, the leader among them.
    pub staying: Vec<NodeId>,
    /// The new members. The controller must refuse one whose run is over.
    pub joining: Vec<(NodeId, BrokerEpoch)>,
}

impl Assignment {
    pub(crate) fn syncs(&self) -> bool {
        match self.fsync {
            AckFsync::Auto => self.needed() < 2,
            AckFsync::Always => true,
            AckFsync::Never => false,
        }
    }

    pub(crate) fn has_enough_in_sync(&self) -> bool {
        self.in_sync.len() >= self.needed()
    }

    fn needed(&self) -> usize {
        self.min_in_sync.min(self.replicas.len())
    }
}
