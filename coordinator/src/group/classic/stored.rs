//! A classic group's one record: writing it, and starting from it.

use std::collections::BTreeMap;

use bytes::Bytes;
use ottla_protocol::Str;
use ottla_protocol::consumer_offsets::{GroupMetadataValue, MemberMetadata};
use ottla_protocol::join_group::Protocol;

use super::members::{JoinParams, Member};
use super::{ClassicGroup, State};
use crate::group::command::ClientInfo;
use crate::group::context::GroupContext;
use crate::group::record::Record;

impl ClassicGroup {
    pub(crate) fn replay(&mut self, value: GroupMetadataValue) {
        let text = |text: &Option<Str>| text.as_ref().map_or(0, |text| text.len());
        let size = |member: &MemberMetadata| {
            let names = member.member_id.len() + text(&member.group_instance_id);
            let client = member.client_id.len() + member.client_host.len();
            size_of_val(member)
                + names
                + client
                + member.subscription.len()
                + member.assignment.len()
        };
        let members: usize = value.members.iter().map(size).sum();
        self.stored_bytes = value.protocol_type.len() + text(&value.protocol) + members;
        self.stored = Some(value);
    }

    #[cfg(feature = "replay-check")]
    pub(crate) fn replayed_state(&self) -> Option<&GroupMetadataValue> {
        self.stored.as_ref()
    }

    /// Goes on from the generation that the log ends with.
    pub(crate) fn on_loaded(&mut self, cx: &mut GroupContext<'_>) {
        let Some(stored) = &self.stored else { return };
        self.generation = stored.generation;
        self.protocol_type = stored.protocol_type.clone();
        (self.protocol, self.leader) = (stored.protocol.clone(), stored.leader.clone());
        self.state = if stored.members.is_empty() { State::Empty } else { State::Stable };
        for stored in &stored.members {
            let name = self.protocol.clone().unwrap_or_default();
            let params = JoinParams {
                instance_id: stored.group_instance_id.clone(),
                client: ClientInfo {
                    id: stored.client_id.clone(),
                    host: stored.client_host.clone(),
                },
                session_timeout_ms: stored.session_timeout,
                rebalance_timeout_ms: stored.rebalance_timeout,
                protocols: vec![Protocol { name, metadata: stored.subscription.clone() }],
            };
            let (assignment, expires_at) = (stored.assignment.clone(), cx.now());
            let mut member =
                Member { params, assignment, expires_at, is_new: false, is_sync_pending: false };
            member.keep_alive(cx);
            self.members.insert(stored.member_id.clone(), member);
        }
        // A group that was converted from a consumer group has no leader yet, and nobody has the
        // partitions of the member whose departure converted it.
        let is_leaderless = self.state == State::Stable && self.leader.is_none();
        if is_leaderless || self.members.len() > cx.settings.max_classic_members {
            self.rebalance(cx);
        }
    }

    /// Whether replay has just made the group out of a running consumer group.
    pub(super) fn is_newly_converted(&self) -> bool {
        self.generation == 0 && self.stored.as_ref().is_some_and(|it| !it.members.is_empty())
    }

    pub(crate) fn emptied_at_ms(&self) -> Option<i64> {
        let stored = self.stored.as_ref().filter(|_| self.members.len() == 0)?;
        // Retention does not begin until the log has taken the last departure.
        Some(if stored.members.is_empty() { stored.current_state_timestamp } else { i64::MAX })
    }

    pub(super) fn stored_generation(&self) -> i32 {
        self.stored.as_ref().map_or(0, |stored| stored.generation)
    }

    /// Writes the present generation, with `assignments` in place of those members' assignments.
    pub(super) fn store(&self, assignments: &BTreeMap<&Str, &Bytes>, cx: &mut GroupContext<'_>) {
        let describe = |(id, member): (&Str, &Member)| MemberMetadata {
            member_id: id.clone(),
            group_instance_id: member.params.instance_id.clone(),
            client_id: member.params.client.id.clone(),
            client_host: member.params.client.host.clone(),
            rebalance_timeout: member.params.rebalance_timeout_ms,
            session_timeout: member.params.session_timeout_ms,
            subscription: member.metadata(self.protocol.as_ref()),
            assignment: assignments.get(id).copied().unwrap_or(&member.assignment).clone(),
        };
        cx.write(Record::Classic(Some(GroupMetadataValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: cx.env.wall_ms,
            members: self.members.iter().map(describe).collect(),
        })));
    }
}

/// Creates a classic group in the place of a consumer group whose last member left at
/// `emptied_at_ms`.
pub(crate) fn write_empty(emptied_at_ms: i64, cx: &mut GroupContext<'_>) {
    cx.write(Record::Classic(Some(GroupMetadataValue {
        protocol_type: "consumer".into(),
        generation: 0,
        protocol: None,
        leader: None,
        current_state_timestamp: emptied_at_ms,
        members: Vec::new(),
    })));
}
