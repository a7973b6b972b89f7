//! Changes in the partitions that this node leads, found by comparing metadata.

use ottla_controller::{Mandate, Partition};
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
            self.note(node, before.isr(), after.isr(), after.mandate());
        }
    }

    fn note(&self, leader: NodeId, before: &[NodeId], after: &[NodeId], mandate: Mandate) {
        let has_more =
            |these: &[NodeId], those: &[NodeId]| these.iter().any(|it| !those.contains(it));
        match mandate {
            _ if before.contains(&leader) => {
                self.isr_shrinks.add(has_more(before, after).into());
                self.isr_expansions.add(has_more(after, before).into());
            }
            Mandate::Eligible => self.eligible_elections.add(1),
            Mandate::Unclean => self.unclean_elections.add(1),
            Mandate::InSync | Mandate::LongestLog => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_from_outside_the_isr_counts_by_its_mandate_and_only_once() {
        let [a, b] = [1, 2].map(NodeId::new);
        let counts = |before: &[NodeId], after: &[NodeId], mandate| {
            let it = LeadershipChanges::default();
            it.note(a, before, after, mandate);
            [it.isr_shrinks, it.isr_expansions, it.eligible_elections, it.unclean_elections]
                .map(|counter| counter.get())
        };
        assert_eq!(counts(&[a, b], &[a], Mandate::InSync), [1, 0, 0, 0]);
        assert_eq!(counts(&[a], &[a, b], Mandate::Unclean), [0, 1, 0, 0]);
        assert_eq!(counts(&[], &[a], Mandate::Eligible), [0, 0, 1, 0]);
        assert_eq!(counts(&[b], &[a], Mandate::Unclean), [0, 0, 0, 1]);
        assert_eq!(counts(&[], &[a], Mandate::LongestLog), [0; 4]);
    }
}
