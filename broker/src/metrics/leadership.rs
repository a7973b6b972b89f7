//! Changes in the partitions that this node leads, found by comparing metadata.

use ottla_controller::{ElectionKind, Partition};
use ottla_ids::NodeId;

use super::Counter;

#[derive(Default)]
pub(crate) struct LeadershipChanges {
    pub(crate) isr_shrinks: Counter,
    pub(crate) isr_expansions: Counter,
    pub(crate) eligible_elections: Counter,
    pub(crate) unclean_elections: Counter,
}

impl LeadershipChanges {
    /// Only the leader counts a change, so that a sum over all nodes has it once.
    pub(crate) fn compare(&self, node: NodeId, before: &Partition, after: &Partition) {
        if after.leader() == Some(node) {
            self.note(node, before.isr(), after.isr(), after.election_kind());
        }
    }

    fn note(
        &self,
        leader: NodeId,
        before: &[NodeId],
        after: &[NodeId],
        election_kind: ElectionKind,
    ) {
        let has_more =
            |these: &[NodeId], those: &[NodeId]| these.iter().any(|it| !those.contains(it));
        match election_kind {
            _ if before.contains(&leader) => {
                self.isr_shrinks.add(has_more(before, after).into());
                self.isr_expansions.add(has_more(after, before).into());
            }
            ElectionKind::Eligible => self.eligible_elections.add(1),
            ElectionKind::Unclean => self.unclean_elections.add(1),
            ElectionKind::InSync | ElectionKind::LongestLog => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_from_outside_the_isr_counts_by_its_election_and_only_once() {
        let [a, b] = [1, 2].map(NodeId::new);
        let counts = |before: &[NodeId], after: &[NodeId], election_kind| {
            let it = LeadershipChanges::default();
            it.note(a, before, after, election_kind);
            [it.isr_shrinks, it.isr_expansions, it.eligible_elections, it.unclean_elections]
                .map(|counter| counter.get())
        };
        assert_eq!(counts(&[a, b], &[a], ElectionKind::InSync), [1, 0, 0, 0]);
        assert_eq!(counts(&[a], &[a, b], ElectionKind::Unclean), [0, 1, 0, 0]);
        assert_eq!(counts(&[], &[a], ElectionKind::Eligible), [0, 0, 1, 0]);
        assert_eq!(counts(&[b], &[a], ElectionKind::Unclean), [0, 0, 0, 1]);
        assert_eq!(counts(&[], &[a], ElectionKind::LongestLog), [0; 4]);
    }
}
