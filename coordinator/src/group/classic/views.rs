//! A classic group as operators and offset retention see it.

use std::collections::BTreeSet;

use ottla_protocol::Str;
use ottla_protocol::describe_groups::{self, DescribedGroup};

use super::members::Member;
use super::{ClassicGroup, State};
use crate::group::subscription;

impl ClassicGroup {
    pub(crate) fn protocol_type(&self) -> &Str {
        &self.protocol_type
    }

    pub(crate) fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::InitialDelay { .. } | State::PreparingRebalance { .. } => "PreparingRebalance",
            State::CompletingRebalance | State::StoringAssignment => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    /// As in Kafka, the protocol and what members joined with are shown only while the group is
    /// stable.
    pub(crate) fn describe(&self, id: &Str) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.state == State::Stable);
        let describe = |(id, member): (&Str, &Member)| describe_groups::Member {
            member_id: id.clone(),
            group_instance_id: member.params.instance_id.clone(),
            client_id: member.params.client.id.clone(),
            client_host: member.params.client.host.clone(),
            member_metadata: member.metadata(protocol),
            member_assignment: member.assignment.clone(),
        };
        DescribedGroup {
            group_id: id.clone(),
            group_state: self.state_name().into(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: protocol.cloned().unwrap_or_default(),
            members: self.members.iter().map(describe).collect(),
            ..Default::default()
        }
    }

    /// `None` if some member's metadata is not a consumer's.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<Str>> {
        if self.members.len() > 0 && self.protocol_type != "consumer" {
            return None;
        }
        let mut topics = BTreeSet::new();
        for protocol in self.members.iter().flat_map(|(_, member)| &member.params.protocols) {
            let (_, subscription) = subscription::decode(&protocol.metadata)?;
            topics.extend(subscription.topics);
        }
        Some(topics)
    }
}
