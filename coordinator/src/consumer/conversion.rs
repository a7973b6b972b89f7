//! Making a consumer group of a running classic group, and a classic group of it again. Each is one
//! write, and leaves every partition with the member that holds it.

use std::collections::BTreeSet;

use bytes::Bytes;
use ottla_protocol::consumer_offsets::{
    ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMetadataValue, GroupMetadataValue,
    MemberMetadata,
};
use ottla_protocol::consumer_protocol::ConsumerProtocolAssignment;
use ottla_protocol::{Data, ErrorCode, Str};

use super::classic_members::{
    PROTOCOL_TYPE, encode_assignment, known_partitions, read_join, spoken,
};
use super::progress::Progress;
use super::target::share_record;
use super::{Consumer, Partition, write_member_tombstones};
use crate::classic::Classic;
use crate::command::Join;
use crate::record::{ConsumerRecord, Profile, Record};
use crate::turn::Turn;
use crate::{Refusal, Topics};

/// A member of a classic group, on its way into a consumer group.
struct Convert {
    id: Str,
    profile: Profile,
    assigned: BTreeSet<Partition>,
    /// What it held when it last joined. With a cooperative assignor it may hold that still.
    claimed: BTreeSet<Partition>,
}

impl Consumer {
    /// Writes the members of `classic` as those of a consumer group, and gives the group that replay
    /// will make of them.
    pub(crate) fn upgrade(classic: &Classic, turn: &mut Turn<'_>) -> Result<Self, Refusal> {
        let mut converts = Vec::new();
        for (join, assignment) in classic.memberships() {
            let convert = Convert::read(join, assignment, turn.context.topics)?;
            // A newcomer holds nothing, and joins again by itself.
            converts.extend(assignment.map(|_| convert));
        }
        let generation = classic.generation();
        let mut records = vec![
            // The target lags, since the classic group may have been in the middle of a rebalance.
            ConsumerRecord::Epoch(Some(ConsumerGroupMetadataValue {
                epoch: generation + 1,
                metadata_hash: 0,
            })),
            ConsumerRecord::TargetEpoch(Some(ConsumerGroupTargetAssignmentMetadataValue {
                assignment_epoch: generation,
                assignment_timestamp: turn.context.wall_ms,
            })),
        ];
        // An assignment outranks a claim, which may be from before it. No partition gets two holders.
        let mut taken = BTreeSet::new();
        converts.iter_mut().for_each(|convert| convert.assigned.retain(|&it| taken.insert(it)));
        for Convert { id, profile, assigned: mut held, claimed } in converts {
            held.extend(claimed.into_iter().filter(|&partition| taken.insert(partition)));
            let progress = Progress::converted(generation, held.iter().copied());
            records.push(ConsumerRecord::Profile(id.clone(), Some(profile)));
            records.push(share_record(&id, held.into_iter()));
            records.push(ConsumerRecord::Progress(id, Some(progress.to_value())));
        }

        let mut consumer = Self::default();
        for record in records {
            turn.write(record.clone());
            consumer.replay(record);
        }
        Ok(consumer)
    }

    /// Writes the group as a classic one, if all its members are classic and in one generation.
    /// Members of different generations first catch up here: a classic group would fence some.
    pub(crate) fn downgrade(&self, turn: &mut Turn<'_>) {
        let Some(classic) = self.as_classic(turn) else { return };
        self.roster.profiles().for_each(|(id, _)| write_member_tombstones(id, turn));
        self.write_tombstones(turn);
        turn.write(Record::Classic(Some(classic)));
    }

    fn as_classic(&self, turn: &Turn<'_>) -> Option<GroupMetadataValue> {
        let roster = &self.roster;
        let generation_of =
            |id: &Str| roster.classic(id).and(roster.progress(id)).map(|it| it.epoch);
        let generation = generation_of(roster.profiles().next()?.0)?;
        if self.member_count() > turn.settings.max_classic_members
            || !roster.profiles().all(|(id, _)| generation_of(id) == Some(generation))
        {
            return None;
        }
        let name = self.shared_protocols(None)?.pop_first()?;
        let describe = |(id, profile): (&Str, &Profile)| {
            let protocol = spoken(profile, name)?;
            Some(MemberMetadata {
                member_id: id.clone(),
                group_instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                rebalance_timeout: profile.rebalance_timeout_ms,
                session_timeout: roster.classic(id)?.session_timeout_ms,
                subscription: protocol.metadata.clone(),
                assignment: encode_assignment(roster.progress(id)?, protocol, turn.context.topics),
            })
        };
        Some(GroupMetadataValue {
            protocol_type: PROTOCOL_TYPE.into(),
            generation,
            protocol: Some(name.clone()),
            // So that any coordinator that starts from this record begins with a rebalance.
            leader: None,
            current_state_timestamp: turn.context.wall_ms,
            members: roster.profiles().map(describe).collect::<Option<_>>()?,
        })
    }
}

impl Convert {
    fn read(join: Join, assignment: Option<&Bytes>, topics: &dyn Topics) -> Result<Self, Refusal> {
        let refusal = |reason| {
            let message = format_args!(
                "The group's members use the classic protocol, and {reason}. \
                 It can change its protocol once they have all left."
            );
            Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        let (subscription, classic) =
            read_join(&join).ok_or_else(|| refusal("are not consumers"))?;
        let assignment = match assignment.filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => ConsumerProtocolAssignment::decode(bytes.clone()).map(|(_, it)| it),
            None => Ok(ConsumerProtocolAssignment::default()),
        };
        // Kafka Streams, for one, could not work without that data.
        let assignment = (assignment.ok())
            .filter(|assignment| assignment.user_data.as_ref().is_none_or(Bytes::is_empty))
            .ok_or_else(|| refusal("their assignor passes data of its own"))?;
        let profile = Profile {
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
            profile,
            assigned: known_partitions(&assignment.assigned_partitions, topics),
            claimed: known_partitions(&subscription.owned_partitions, topics),
        })
    }
}
