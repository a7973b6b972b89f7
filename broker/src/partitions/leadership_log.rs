//! What a leader logs of the elections and ISR changes of its partitions, as Kafka's state change
//! log does. The simulator counts the milestones.

use ottla_controller::{ElectionKind, Partition};
use ottla_ids::NodeId;

use crate::milestone;

pub(super) fn record(
    node: NodeId,
    topic: &str,
    partition: usize,
    old: &Partition,
    new: &Partition,
) {
    if new.leader() != Some(node) {
        return;
    }
    let (epoch, isr) = (new.leader_epoch().get(), new.isr());
    if old.leader() != Some(node) {
        let milestone = match new.election_kind() {
            ElectionKind::InSync => milestone::ISR_ELECTIONS,
            ElectionKind::Eligible => milestone::ELIGIBLE_ELECTIONS,
            ElectionKind::LongestLog => milestone::LONGEST_LOG_ELECTIONS,
            ElectionKind::Unclean => milestone::UNCLEAN_ELECTIONS,
        };
        tracing::debug!(topic, partition, epoch, milestone, "leads");
    } else if isr.iter().any(|replica| !old.isr().contains(replica)) {
        let milestone = milestone::ISR_RETURNS;
        tracing::debug!(topic, partition, ?isr, milestone, "expanded its ISR");
    } else if isr.len() < old.isr().len() {
        tracing::debug!(topic, partition, ?isr, "shrank its ISR");
    }
}
