//! The terms on which a replica leads, and what they make it wait for.

use crate::{LeaderEpoch, NodeId};

/// Whether records must be on disk before the high watermark passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckFsync {
    /// Yes, unless every acknowledgement needs at least two replicas. Either way, a record below
    /// the high watermark survives a power cut on any one node.
    Auto,
    /// Yes. Such records also survive a power cut on all nodes at once.
    Always,
    /// No. A power cut can take back what was acknowledged.
    Never,
}

/// One term of leadership, as the controller granted it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) in_sync: Vec<NodeId>,
    pub(crate) syncs: bool,
}

impl Leadership {
    /// Leadership in `epoch` of a partition with `replicas` replicas, of which `in_sync` are known
    /// to hold everything committed. `min_in_sync` and `fsync` are the topic's settings.
    pub fn new(
        epoch: LeaderEpoch,
        replicas: usize,
        in_sync: &[NodeId],
        min_in_sync: usize,
        fsync: AckFsync,
    ) -> Self {
        let syncs = match fsync {
            AckFsync::Auto => min_in_sync.min(replicas) < 2,
            AckFsync::Always => true,
            AckFsync::Never => false,
        };
        Self { epoch, in_sync: in_sync.to_vec(), syncs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_syncs_unless_a_second_replica_is_both_present_and_required() {
        let syncs = |replicas, min_in_sync| {
            Leadership::new(LeaderEpoch::ZERO, replicas, &[], min_in_sync, AckFsync::Auto).syncs
        };
        assert!(syncs(1, 1) && syncs(1, 2) && syncs(3, 1));
        assert!(!syncs(2, 2) && !syncs(3, 2));
    }
}
