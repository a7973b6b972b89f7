//! Changes for the worse in the partitions that this node leads, found by comparing metadata.

use ottla_controller::Topic;
use ottla_replication::NodeId;

use super::Counter;

#[derive(Default)]
pub(crate) struct LeadershipChanges {
    isr_shrinks: Counter,
    unclean_elections: Counter,
}

impl LeadershipChanges {
    /// Only the leader counts a change, so that a sum over all nodes has it once.
    pub(crate) fn compare(&self, node: NodeId, before: &Topic, after: &Topic) {
        for (before, after) in before.partitions().iter().zip(after.partitions()) {
            if after.leader() == Some(node) {
                self.note(node, before.isr(), after.isr());
            }
        }
    }

    pub(crate) fn isr_shrinks(&self) -> u64 {
        self.isr_shrinks.get()
    }

    pub(crate) fn unclean_elections(&self) -> u64 {
        self.unclean_elections.get()
    }

    fn note(&self, leader: NodeId, isr_before: &[NodeId], isr_after: &[NodeId]) {
        if !isr_before.contains(&leader) {
            self.unclean_elections.add(1);
        } else if isr_before.iter().any(|replica| !isr_after.contains(replica)) {
            self.isr_shrinks.add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_replica_is_a_shrink_and_a_leader_from_outside_is_unclean() {
        let [a, b, c] = [1, 2, 3].map(NodeId::new);
        let counts = |before: &[NodeId], after: &[NodeId]| {
            let changes = LeadershipChanges::default();
            changes.note(a, before, after);
            (changes.isr_shrinks(), changes.unclean_elections())
        };
        assert_eq!(counts(&[a], &[a, b]), (0, 0));
        assert_eq!(counts(&[a, b], &[a, c]), (1, 0));
        assert_eq!(counts(&[b, c], &[a]), (0, 1));
    }
}
