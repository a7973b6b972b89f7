//! Making a consumer group of a running classic group, and a classic group of it again. Each is one
//! write, and leaves every partition with the member that holds it.

use std::collections::BTreeSet;

use bytes::Bytes;
use ottla_protocol::consumer_offsets::{
    ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMetadataValue, GroupMetadataValue,
    MemberMetadata as ClassicMember,
};
use ottla_protocol::consumer_protocol::ConsumerProtocolAssignment;
use ottla_protocol::{Data, ErrorCode, Str};

use super::classic_members::{
    PROTOCOL_TYPE, encode_assignment, known_partitions, read_join, supported_protocol,
};
use super::current_assignment::CurrentAssignment;
use super::target_assignment::target_record;
use super::{ConsumerGroup, Partition, write_member_tombstones};
use crate::CoordinatorError;
use crate::group::classic::ClassicGroup;
use crate::group::command::JoinGroup;
use crate::group::context::GroupContext;
use crate::group::record::{ConsumerRecord, MemberMetadata, Record};
use crate::runtime::Topics;

/// A member of a classic group, on its way into a consumer group.
struct ConvertedMember {
    id: Str,
    metadata: MemberMetadata,
    assigned: BTreeSet<Partition>,
    /// What it held when it last joined. With a cooperative assignor it may hold that still.
    claimed: BTreeSet<Partition>,
}

impl ConsumerGroup {
    /// Writes the members of `classic` as those of a consumer group, and gives the group that
    /// replay will make of them.
    pub(crate) fn upgrade(
        classic: &ClassicGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<Self, CoordinatorError> {
        let mut members = Vec::new();
        for (join, assignment) in classic.memberships() {
            let member = ConvertedMember::read(join, assignment, cx.env.topics)?;
            // A new member holds nothing, and joins again by itself.
            members.extend(assignment.map(|_| member));
        }
        let generation = classic.generation();
        let mut records = vec![
            // The target lags, since the classic group may have been in the middle of a rebalance.
            ConsumerRecord::GroupMetadata(Some(ConsumerGroupMetadataValue {
                epoch: generation + 1,
                metadata_hash: 0,
            })),
            ConsumerRecord::TargetAssignmentMetadata(Some(
                ConsumerGroupTargetAssignmentMetadataValue {
                    assignment_epoch: generation,
                    assignment_timestamp: cx.env.wall_ms,
                },
            )),
        ];
        // An assignment outranks a claim, which may be from before it. No partition gets two
        // owners.
        let mut taken = BTreeSet::new();
        members.iter_mut().for_each(|member| member.assigned.retain(|&it| taken.insert(it)));
        for ConvertedMember { id, metadata, assigned: mut held, claimed } in members {
            held.extend(claimed.into_iter().filter(|&partition| taken.insert(partition)));
            let current = CurrentAssignment::converted(generation, held.iter().copied());
            records.push(ConsumerRecord::MemberMetadata(id.clone(), Some(metadata)));
            records.push(target_record(&id, held.into_iter()));
            records.push(ConsumerRecord::CurrentAssignment(id, Some(current.to_value())));
        }

        let mut consumer = Self::default();
        for record in records {
            cx.write(record.clone());
            consumer.replay(record);
        }
        Ok(consumer)
    }

    /// Writes the group as a classic one, if all its members are classic and in one generation.
    /// Members of different generations first catch up here: a classic group would fence some.
    pub(crate) fn downgrade(&self, cx: &mut GroupContext<'_>) {
        let Some(classic) = self.as_classic(cx) else { return };
        self.stored.members().for_each(|(id, _)| write_member_tombstones(id, cx));
        self.write_tombstones(cx);
        cx.write(Record::Classic(Some(classic)));
    }

    fn as_classic(&self, cx: &GroupContext<'_>) -> Option<GroupMetadataValue> {
        let stored = &self.stored;
        let generation_of =
            |id: &Str| stored.classic(id).and(stored.current_assignment(id)).map(|it| it.epoch);
        let generation = generation_of(stored.members().next()?.0)?;
        if self.member_count() > cx.settings.max_classic_members
            || !stored.members().all(|(id, _)| generation_of(id) == Some(generation))
        {
            return None;
        }
        let name = self.shared_protocols(None)?.pop_first()?;
        let describe = |(id, metadata): (&Str, &MemberMetadata)| {
            let protocol = supported_protocol(metadata, name)?;
            Some(ClassicMember {
                member_id: id.clone(),
                group_instance_id: metadata.instance_id.clone(),
                client_id: metadata.client_id.clone(),
                client_host: metadata.client_host.clone(),
                rebalance_timeout: metadata.rebalance_timeout_ms,
                session_timeout: stored.classic(id)?.session_timeout_ms,
                subscription: protocol.metadata.clone(),
                assignment: encode_assignment(
                    stored.current_assignment(id)?,
                    protocol,
                    cx.env.topics,
                ),
            })
        };
        Some(GroupMetadataValue {
            protocol_type: PROTOCOL_TYPE.into(),
            generation,
            protocol: Some(name.clone()),
            // So that any coordinator that starts from this record begins with a rebalance.
            leader: None,
            current_state_timestamp: cx.env.wall_ms,
            members: stored.members().map(describe).collect::<Option<_>>()?,
        })
    }
}

impl ConvertedMember {
    fn read(
        join: JoinGroup,
        assignment: Option<&Bytes>,
        topics: &dyn Topics,
    ) -> Result<Self, CoordinatorError> {
        let error = |reason| {
            let message = format_args!(
                "The group's members use the classic protocol, and {reason}. \
                 It can change its protocol once they have all left."
            );
            CoordinatorError::new(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        let (subscription, classic) = read_join(&join).ok_or_else(|| error("are not consumers"))?;
        let assignment = match assignment.filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => ConsumerProtocolAssignment::decode(bytes.clone()).map(|(_, it)| it),
            None => Ok(ConsumerProtocolAssignment::default()),
        };
        // Kafka Streams, for one, could not work without that data.
        let assignment = (assignment.ok())
            .filter(|assignment| assignment.user_data.as_ref().is_none_or(Bytes::is_empty))
            .ok_or_else(|| error("their assignor passes data of its own"))?;
        let metadata = MemberMetadata {
            instance_id: join.identity.instance_id,
            rack_id: subscription.rack_id,
            client_id: join.client.id,
            client_host: join.client.host,
            subscribed_topic_names: BTreeSet::from_iter(subscription.topics).into_iter().collect(),
            subscribed_topic_regex: Some(Str::EMPTY),
            rebalance_timeout_ms: join.rebalance_timeout_ms,
            server_assignor: None,
            classic_member_metadata: Some(classic),
        };
        Ok(Self {
            id: join.identity.member_id,
            metadata,
            assigned: known_partitions(&assignment.assigned_partitions, topics),
            claimed: known_partitions(&subscription.owned_partitions, topics),
        })
    }
}
