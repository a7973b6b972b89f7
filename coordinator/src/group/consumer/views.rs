//! A consumer group as operators see it.

use ottla_protocol::Str;
use ottla_protocol::consumer_group_describe::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

use super::target_assignment::preferred_assignor;
use super::{ConsumerGroup, Partition, by_topic};
use crate::group::record::MemberMetadata;
use crate::runtime::Topics;

/// The protocols that a member may speak.
const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl ConsumerGroup {
    pub(crate) fn state_name(&self) -> &'static str {
        let stored = &self.stored;
        let has_arrived = |id: &Str| {
            stored.current_assignment(id).is_some_and(|p| p.is_at(stored.target_epoch()))
        };
        if self.member_count() == 0 {
            "Empty"
        } else if stored.target_epoch() < stored.epoch() {
            "Assigning"
        } else if stored.members().all(|(id, _)| has_arrived(id)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(crate) fn describe(&self, id: &Str, topics: &dyn Topics) -> DescribedGroup {
        let stored = &self.stored;
        let describe = |(id, metadata): (&Str, &MemberMetadata)| Member {
            member_id: id.clone(),
            instance_id: metadata.instance_id.clone(),
            rack_id: metadata.rack_id.clone(),
            member_epoch: stored.current_assignment(id).map_or(0, |current| current.epoch),
            client_id: metadata.client_id.clone(),
            client_host: metadata.client_host.clone(),
            subscribed_topic_names: metadata.subscribed_topic_names.clone(),
            subscribed_topic_regex: metadata.subscribed_topic_regex.clone(),
            assignment: named(
                stored.current_assignment(id).into_iter().flat_map(|p| p.assigned()),
                topics,
            ),
            target_assignment: named(stored.target(id).into_iter().flatten().copied(), topics),
            member_type: stored.classic(id).map_or(CONSUMER_MEMBER, |_| CLASSIC_MEMBER),
        };
        let (assignor, _) = preferred_assignor(stored.members().map(|(_, metadata)| metadata));
        DescribedGroup {
            group_id: id.clone(),
            group_state: self.state_name().into(),
            group_epoch: stored.epoch(),
            assignment_epoch: stored.target_epoch(),
            assignor_name: assignor.into(),
            members: stored.members().map(describe).collect(),
            ..Default::default()
        }
    }
}

/// Leaves out topics that have been deleted.
fn named(sorted: impl Iterator<Item = Partition>, topics: &dyn Topics) -> Assignment {
    let name = |(topic_id, partitions)| {
        Some(TopicPartitions {
            topic_id,
            topic_name: Str::copy_of(topics.by_id(topic_id)?.name),
            partitions,
        })
    };
    Assignment { topic_partitions: by_topic(sorted).filter_map(name).collect() }
}
