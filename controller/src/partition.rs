//! A partition, as the cluster knows it: where it is kept, and who is known to hold what.

use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId, Offset};

use crate::DirectoryId;

/// Where a partition is kept, and who leads it.
///
/// Three sets that never overlap say who may lead. The ISR and the ELR each hold
/// every committed record. The last known ELR did, until something may have cost its members part
/// of their logs. The last two are empty whenever the ISR is large enough for the high watermark to
/// move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub(crate) replicas: Arc<[NodeId]>,
    /// One for each replica, in the same order.
    pub(crate) directories: Arc<[DirectoryId]>,
    pub(crate) reassignment: Option<Arc<Reassignment>>,
    pub(crate) isr: Arc<[NodeId]>,
    pub(crate) elr: Vec<NodeId>,
    pub(crate) last_known_elr: Vec<LastKnownReplica>,
    pub(crate) offline: Vec<NodeId>,
    pub(crate) leader: Option<NodeId>,
    pub(crate) election_kind: ElectionKind,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) partition_epoch: i32,
}

/// On what grounds a leader was elected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ElectionKind {
    /// It was in the ISR.
    InSync,
    /// The ISR was empty, and it was an eligible replica.
    Eligible,
    /// No replica was eligible, and it had the longest log in the last known ELR.
    LongestLog,
    /// None. Committed records may have been lost.
    Unclean,
}

/// A move under way. The replicas are those of the target, and then those that will go.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Reassignment {
    pub(crate) original: Vec<NodeId>,
    pub(crate) target_len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LastKnownReplica {
    pub(crate) node: NodeId,
    /// What it has reported since it last started, and since the last leader.
    pub(crate) log: Option<LogEnd>,
}

/// The greater of two logs is the one with the later epoch, and only then the longer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogEnd {
    pub(crate) last_epoch: Option<LeaderEpoch>,
    pub(crate) end: Offset,
}

impl Partition {
    /// The replica that takes writes. It is in the ISR, and there is one unless the ISR is empty.
    pub fn leader(&self) -> Option<NodeId> {
        self.leader
    }

    /// Why the latest leader was chosen.
    pub fn election_kind(&self) -> ElectionKind {
        self.election_kind
    }

    /// Rises when the leader comes, goes or changes, and when a replica is taken away.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }

    /// Rises with every change to the partition.
    pub fn partition_epoch(&self) -> i32 {
        self.partition_epoch
    }

    /// The brokers that keep it, the preferred leader first. There is at least one.
    pub fn replicas(&self) -> &[NodeId] {
        &self.replicas
    }

    /// The replicas that are in sync. None of them is fenced.
    pub fn isr(&self) -> &[NodeId] {
        &self.isr
    }

    /// Kafka's ELR: replicas that left the ISR while the high watermark could not move.
    pub fn elr(&self) -> &[NodeId] {
        &self.elr
    }

    /// Kafka's last known ELR: replicas that would be eligible, but for a crash or a failed disk.
    pub fn last_known_elr(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.last_known_elr.iter().map(|member| member.node)
    }

    /// Replicas whose broker cannot use their log, whether or not it is fenced.
    pub fn offline(&self) -> &[NodeId] {
        &self.offline
    }

    /// How large the ISR must be for the high watermark to move, given the topic's
    /// [`min_isr`](crate::Image::min_isr). Replicas that a move is adding do not raise it.
    pub fn effective_min_isr(&self, min_isr: usize) -> usize {
        min_isr.min(self.replication_factor())
    }

    /// The number of replicas, as it was before any move that is under way.
    pub fn replication_factor(&self) -> usize {
        self.original().len()
    }

    /// Whether `node` should [report its log](crate::Image::report_logs), if it has it open and
    /// sound: because an election waits for it, or because the log counts as offline.
    pub fn awaits_log_from(&self, node: NodeId) -> bool {
        let is_silent = self.last_known_elr.contains(&LastKnownReplica { node, log: None });
        self.offline.contains(&node) || (self.leader.is_none() && self.compares_logs() && is_silent)
    }

    /// Whether its replicas are being moved.
    pub fn is_reassigning(&self) -> bool {
        self.reassignment.is_some()
    }

    /// The replicas that a move under way brings.
    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.target().iter().copied().filter(|node| !self.original().contains(node))
    }

    /// Whether a move is bringing `node`, and nothing rests on its log yet.
    pub fn is_newcomer(&self, node: NodeId) -> bool {
        self.adding().any(|added| added == node) && !self.is_holder(node)
    }

    /// The replicas that go when the move under way is complete.
    pub fn removing(&self) -> &[NodeId] {
        &self.replicas[self.target().len()..]
    }

    /// The log directory in which `node` keeps it, or `None` if `node` is not a replica.
    ///
    /// A broker that lacks this directory has lost a disk, and must not start an empty log.
    pub fn directory(&self, node: NodeId) -> Option<DirectoryId> {
        self.places().find(|&(replica, _)| replica == node).map(|(_, directory)| directory)
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = (NodeId, DirectoryId)> {
        self.replicas.iter().copied().zip(self.directories.iter().copied())
    }

    pub(crate) fn original(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |moving| &moving.original)
    }

    pub(crate) fn target(&self) -> &[NodeId] {
        let len = self.reassignment.as_ref().map_or(self.replicas.len(), |it| it.target_len);
        &self.replicas[..len]
    }

    /// The replicas on which the committed records depend.
    pub(crate) fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.isr.iter().chain(&self.elr).copied().chain(self.last_known_elr())
    }

    pub(crate) fn is_holder(&self, node: NodeId) -> bool {
        self.holders().any(|holder| holder == node)
    }

    /// Whether an election from the last known ELR needs reports. A sole replica has no rival.
    pub(crate) fn compares_logs(&self) -> bool {
        self.replicas.len() > 1
    }

    pub(crate) fn is_placed_like(&self, other: &Self) -> bool {
        (&self.replicas, &self.directories, &self.reassignment)
            == (&other.replicas, &other.directories, &other.reassignment)
    }
}
