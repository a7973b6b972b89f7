//! What others may know of a classic group.

use std::collections::BTreeSet;

use ottla_protocol::Str;
use ottla_protocol::describe_groups::{self, DescribedGroup};

use super::members::Member;
use super::{Classic, Phase};
use crate::subscription;

impl Classic {
    pub(crate) fn protocol_type(&self) -> &Str {
        &self.protocol_type
    }

    pub(crate) fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing | Phase::Storing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// As in Kafka, the protocol and what members joined with are shown only while the group is stable.
    pub(crate) fn describe(&self, id: &Str) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.phase == Phase::Stable);
        let describe = |(id, member): (&Str, &Member)| describe_groups::Member {
            member_id: id.clone(),
            group_instance_id: member.offer.instance_id.clone(),
            client_id: member.offer.client.id.clone(),
            client_host: member.offer.client.host.clone(),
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
        for protocol in self.members.iter().flat_map(|(_, member)| &member.offer.protocols) {
            let (_, subscription) = subscription::decode(&protocol.metadata)?;
            topics.extend(subscription.topics);
        }
        Some(topics)
    }
}
