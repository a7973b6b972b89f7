//! What a leader tells the operator of changes in its partitions. The simulator counts milestones.

use ottla_controller::{Mandate, Topic};
use ottla_ids::NodeId;

pub(super) fn record(node: NodeId, before: &Topic, after: &Topic) {
    let topic = &**after.name();
    for (partition, (old, new)) in before.partitions().iter().zip(after.partitions()).enumerate() {
        if new.leader() != Some(node) {
            continue;
        }
        let (epoch, isr) = (new.leader_epoch().get(), new.isr());
        if old.leader() != Some(node) {
            let milestone = match new.mandate() {
                Mandate::InSync => "elections from the ISR",
                Mandate::Eligible => crate::milestone::ELIGIBLE_ELECTIONS,
                Mandate::LongestLog => crate::milestone::LONGEST_LOG_ELECTIONS,
                Mandate::Unclean => "unclean elections",
            };
            tracing::debug!(topic, partition, epoch, milestone, "leads");
        } else if isr.iter().any(|replica| !old.isr().contains(replica)) {
            tracing::debug!(
                topic,
                partition,
                ?isr,
                milestone = crate::milestone::ISR_RETURNS,
                "grew its ISR"
            );
        } else if isr.len() < old.isr().len() {
            tracing::debug!(topic, partition, ?isr, "shrank its ISR");
        }
    }
}
