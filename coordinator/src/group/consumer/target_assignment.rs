//! The target assignment: running the server-side assignor, and storing its result.

use std::collections::BTreeSet;

use ottla_assignment::{Assignment, Group, Member, Strategy};
use ottla_protocol::consumer_offsets::{
    ConsumerGroupTargetAssignmentMemberValue, ConsumerGroupTargetAssignmentMetadataValue,
    TargetPartitions,
};
use ottla_protocol::{Str, TopicId};

use super::subscriptions::{Subscriber, Subscriptions};
use super::{Partition, by_topic};
use crate::group::context::GroupContext;
use crate::group::record::{ConsumerRecord, MemberMetadata};

/// Kafka's `UniformAssignor` and `RangeAssignor`, by their names in `group.remote.assignor`. The
/// first is the default.
pub(super) const ASSIGNORS: [(&str, Strategy); 2] =
    [("uniform", Strategy::Sticky), ("range", Strategy::Range)];

/// The assignor that most members ask for.
pub(super) fn preferred_assignor<'a>(
    members: impl Iterator<Item = &'a MemberMetadata> + Clone,
) -> (&'static str, Strategy) {
    let votes =
        |name| members.clone().filter(|p| p.server_assignor.as_deref() == Some(name)).count();
    ASSIGNORS.into_iter().rev().max_by_key(|&(name, _)| votes(name)).expect("there are assignors")
}

/// Assigns for `epoch`, and writes the members' targets that differ from those in `before`.
pub(super) fn write_target<'a>(
    epoch: i32,
    subscriptions: &Subscriptions<'_>,
    before: impl Fn(&Str) -> Option<&'a BTreeSet<Partition>>,
    cx: &mut GroupContext<'_>,
) -> Assignment<TopicId> {
    let mut group = Group::new();
    for topic in subscriptions.topics.values() {
        group.topic(topic.id, topic.partitions);
    }
    for subscriber @ Subscriber { id, metadata, .. } in &subscriptions.members {
        let owned = before(id).into_iter().flatten().copied();
        let member = Member::new(id.as_str()).subscribe(subscriber.topics()).owning(owned, epoch);
        group.member(match &metadata.instance_id {
            Some(instance) => member.instance_id(instance.as_str()),
            None => member,
        });
    }
    let (_, strategy) =
        preferred_assignor(subscriptions.members.iter().map(|member| member.metadata));
    let assignment = strategy.assign(&group);

    for Subscriber { id, .. } in &subscriptions.members {
        let assignment = assignment.of(id);
        if before(id).is_none_or(|before| !before.iter().eq(assignment)) {
            cx.write(target_record(id, assignment.iter().copied()));
        }
    }
    cx.write(ConsumerRecord::TargetAssignmentMetadata(Some(
        ConsumerGroupTargetAssignmentMetadataValue {
            assignment_epoch: epoch,
            assignment_timestamp: cx.env.wall_ms,
        },
    )));
    assignment
}

pub(super) fn target_record(id: &Str, sorted: impl Iterator<Item = Partition>) -> ConsumerRecord {
    let topics =
        by_topic(sorted).map(|(topic_id, partitions)| TargetPartitions { topic_id, partitions });
    let value = ConsumerGroupTargetAssignmentMemberValue { topic_partitions: topics.collect() };
    ConsumerRecord::TargetAssignment(id.clone(), Some(value))
}
