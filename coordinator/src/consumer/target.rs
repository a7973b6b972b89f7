//! Computing who is meant to own what.

use std::collections::BTreeSet;

use ottla_assignment::{Assignment, Group, Member, Strategy};
use ottla_protocol::consumer_offsets::{
    ConsumerGroupTargetAssignmentMemberValue, ConsumerGroupTargetAssignmentMetadataValue,
    TargetPartitions,
};
use ottla_protocol::{Str, TopicId};

use super::subscriptions::{Subscriber, Subscriptions};
use super::{Partition, by_topic};
use crate::record::{ConsumerRecord, Profile};
use crate::turn::Turn;

/// Under Kafka's names. The first is the default.
pub(super) const ASSIGNORS: [(&str, Strategy); 2] =
    [("uniform", Strategy::Sticky), ("range", Strategy::Range)];

/// The one that most members ask for.
pub(super) fn elect_assignor<'a>(
    profiles: impl Iterator<Item = &'a Profile> + Clone,
) -> (&'static str, Strategy) {
    let votes =
        |name| profiles.clone().filter(|p| p.server_assignor.as_deref() == Some(name)).count();
    ASSIGNORS.into_iter().rev().max_by_key(|&(name, _)| votes(name)).expect("there are assignors")
}

/// Assigns for `epoch`, and writes the shares that differ from those in `before`.
pub(super) fn write_target<'a>(
    epoch: i32,
    subscriptions: &Subscriptions<'_>,
    before: impl Fn(&Str) -> Option<&'a BTreeSet<Partition>>,
    turn: &mut Turn<'_>,
) -> Assignment<TopicId> {
    let mut group = Group::new();
    for topic in subscriptions.topics.values() {
        group.topic(topic.id, topic.partitions);
    }
    for subscriber @ Subscriber { id, profile, .. } in &subscriptions.members {
        let owned = before(id).into_iter().flatten().copied();
        let member = Member::new(id.as_str()).subscribe(subscriber.topics()).owning(owned, epoch);
        group.member(match &profile.instance_id {
            Some(instance) => member.instance_id(instance.as_str()),
            None => member,
        });
    }
    let (_, strategy) = elect_assignor(subscriptions.members.iter().map(|member| member.profile));
    let assignment = strategy.assign(&group);

    for Subscriber { id, .. } in &subscriptions.members {
        let share = assignment.of(id);
        if before(id).is_none_or(|before| !before.iter().eq(share)) {
            turn.write(share_record(id, share.iter().copied()));
        }
    }
    turn.write(ConsumerRecord::TargetEpoch(Some(ConsumerGroupTargetAssignmentMetadataValue {
        assignment_epoch: epoch,
        assignment_timestamp: turn.context.wall_ms,
    })));
    assignment
}

pub(super) fn share_record(id: &Str, sorted: impl Iterator<Item = Partition>) -> ConsumerRecord {
    let topics =
        by_topic(sorted).map(|(topic_id, partitions)| TargetPartitions { topic_id, partitions });
    let value = ConsumerGroupTargetAssignmentMemberValue { topic_partitions: topics.collect() };
    ConsumerRecord::Target(id.clone(), Some(value))
}
