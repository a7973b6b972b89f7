//! A group as operators see it.

use ottla_protocol::list_groups::ListedGroup;
use ottla_protocol::offset_fetch::TopicOffsets;
use ottla_protocol::{Str, consumer_group_describe, describe_groups};

use super::Group;
use crate::classic::Classic;
use crate::turn::Turn;
use crate::{Refusal, Topics};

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
    pub(crate) fn listed(&self, id: &Str) -> ListedGroup {
        let (group_type, protocol_type, state) = match &self.consumer {
            Some(consumer) => ("consumer", "consumer".into(), consumer.state_name()),
            None => self.as_classic(|classic| {
                ("classic", classic.protocol_type().clone(), classic.state_name())
            }),
        };
        let (group_type, group_state) = (group_type.into(), state.into());
        ListedGroup { group_id: id.clone(), protocol_type, group_state, group_type }
    }

    pub(crate) fn summary(&self, id: &Str, topics: &dyn Topics) -> GroupSummary {
        let offsets = self.offsets.fetch_all(topics);
        GroupSummary { id: id.clone(), members: self.member_count(), offsets }
    }

    pub(super) fn describe_classic(
        &self,
        turn: &Turn<'_>,
    ) -> Result<describe_groups::DescribedGroup, Refusal> {
        if self.consumer.is_some() || !self.exists() {
            return Err(self.not_found("classic"));
        }
        Ok(self.as_classic(|classic| classic.describe(turn.group_id)))
    }

    pub(super) fn describe_consumer(
        &self,
        turn: &Turn<'_>,
    ) -> Result<consumer_group_describe::DescribedGroup, Refusal> {
        let consumer = self.consumer.as_ref().ok_or_else(|| self.not_found("consumer"))?;
        Ok(consumer.describe(turn.group_id, turn.context.topics))
    }

    /// A simple group is shown as a classic one that has never had a member.
    fn as_classic<T>(&self, view: impl FnOnce(&Classic) -> T) -> T {
        match &self.classic {
            Some(classic) => view(classic),
            None => view(&Classic::default()),
        }
    }
}
