//! A consumer group as operators see it.

use ottla_protocol::Str;
use ottla_protocol::consumer_group_describe::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

use super::target::elect_assignor;
use super::{Consumer, Partition, by_topic};
use crate::Topics;
use crate::record::Profile;

/// The protocols that a member may speak.
const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl Consumer {
    pub(crate) fn state_name(&self) -> &'static str {
        let roster = &self.roster;
        let has_arrived =
            |id: &Str| roster.progress(id).is_some_and(|p| p.is_at(roster.target_epoch()));
        if self.member_count() == 0 {
            "Empty"
        } else if roster.target_epoch() < roster.epoch() {
            "Assigning"
        } else if roster.profiles().all(|(id, _)| has_arrived(id)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(crate) fn describe(&self, id: &Str, topics: &dyn Topics) -> DescribedGroup {
        let roster = &self.roster;
        let describe = |(id, profile): (&Str, &Profile)| Member {
            member_id: id.clone(),
            instance_id: profile.instance_id.clone(),
            rack_id: profile.rack_id.clone(),
            member_epoch: roster.progress(id).map_or(0, |progress| progress.epoch),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            subscribed_topic_names: profile.subscribed_topic_names.clone(),
            subscribed_topic_regex: profile.subscribed_topic_regex.clone(),
            assignment: named(roster.progress(id).into_iter().flat_map(|p| p.assigned()), topics),
            target_assignment: named(roster.target(id).into_iter().flatten().copied(), topics),
            member_type: roster.classic(id).map_or(CONSUMER_MEMBER, |_| CLASSIC_MEMBER),
        };
        let (assignor, _) = elect_assignor(roster.profiles().map(|(_, profile)| profile));
        DescribedGroup {
            group_id: id.clone(),
            group_state: self.state_name().into(),
            group_epoch: roster.epoch(),
            assignment_epoch: roster.target_epoch(),
            assignor_name: assignor.into(),
            members: roster.profiles().map(describe).collect(),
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
