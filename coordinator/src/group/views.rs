//! A group as operators see it.

use ottla_protocol::list_groups::ListedGroup;
use ottla_protocol::offset_fetch::TopicOffsets;
use ottla_protocol::{Str, consumer_group_describe, describe_groups};

use super::classic::ClassicGroup;
use super::context::GroupContext;
use super::{Group, Membership};
use crate::CoordinatorError;
use crate::runtime::{StateMachine, Topics};

/// What metrics show of a group, with or without members.
#[derive(Clone, Debug)]
pub struct GroupSummary {
    /// As its clients chose it, so it may hold any text.
    pub id: Str,
    /// How many members it has.
    pub members: usize,
    /// Its committed offsets of topics that exist.
    pub offsets: Vec<TopicOffsets>,
}

impl Group {
    /// The group `id` as ListGroups shows it. A simple group is shown as an empty classic one.
    pub fn listed(&self, id: &Str) -> ListedGroup {
        let (group_type, protocol_type, state) = match &self.membership {
            Membership::Simple => ("classic", Str::EMPTY, "Empty"),
            Membership::Classic(it) => ("classic", it.protocol_type().clone(), it.state_name()),
            Membership::Consumer(it) => ("consumer", "consumer".into(), it.state_name()),
        };
        let (group_type, group_state) = (group_type.into(), state.into());
        ListedGroup { group_id: id.clone(), protocol_type, group_state, group_type }
    }

    /// The group `id` as metrics show it.
    pub fn summary(&self, id: &Str, topics: &dyn Topics) -> GroupSummary {
        let offsets = self.offsets.fetch_all(topics);
        GroupSummary { id: id.clone(), members: self.member_count(), offsets }
    }

    pub(super) fn describe_classic(
        &self,
        cx: &GroupContext<'_>,
    ) -> Result<describe_groups::DescribedGroup, CoordinatorError> {
        match &self.membership {
            Membership::Classic(classic) => Ok(classic.describe(cx.key)),
            Membership::Simple if self.exists() => Ok(ClassicGroup::default().describe(cx.key)),
            _ => Err(self.not_found("classic")),
        }
    }

    pub(super) fn describe_consumer(
        &self,
        cx: &GroupContext<'_>,
    ) -> Result<consumer_group_describe::DescribedGroup, CoordinatorError> {
        match &self.membership {
            Membership::Consumer(consumer) => Ok(consumer.describe(cx.key, cx.env.topics)),
            _ => Err(self.not_found("consumer")),
        }
    }
}
