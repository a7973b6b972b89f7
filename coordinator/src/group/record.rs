//! The records of `__consumer_offsets`. `runtime/record.rs` says how a release may extend them.
//!
//! A classic group is written in version 3, which has no tagged fields. Version 4 has, and is read
//! already. An offset with an expiry of its own is written in version 1, which has neither tagged
//! fields nor the topic's id.

use ottla_protocol::consumer_offsets::{
    ConsumerGroupCurrentMemberAssignmentKey, ConsumerGroupCurrentMemberAssignmentValue,
    ConsumerGroupMemberMetadataKey, ConsumerGroupMemberMetadataValue, ConsumerGroupMetadataKey,
    ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMemberKey,
    ConsumerGroupTargetAssignmentMemberValue, ConsumerGroupTargetAssignmentMetadataKey,
    ConsumerGroupTargetAssignmentMetadataValue, GroupMetadataKey, GroupMetadataValue,
    OffsetCommitKey, OffsetCommitValue,
};
use ottla_protocol::{DecodeError, EncodeError, RecordKey, Str};

use super::offsets::expiry_ms;
use crate::runtime::RawRecord;

/// What a member of a consumer group has said of itself.
pub(crate) type MemberMetadata = ConsumerGroupMemberMetadataValue;

/// A record of some group. It sets one key, or with `None` deletes it, and depends on no other
/// record. That is why replay can take whatever compaction has left.
#[derive(Debug)]
pub enum Record {
    Offset { topic: Str, partition: i32, value: Option<OffsetCommitValue> },
    Classic(Option<GroupMetadataValue>),
    Consumer(ConsumerRecord),
}

/// The records of a consumer group, under Kafka's names. The string is a member id.
#[derive(Clone, Debug)]
pub enum ConsumerRecord {
    GroupMetadata(Option<ConsumerGroupMetadataValue>),
    TargetAssignmentMetadata(Option<ConsumerGroupTargetAssignmentMetadataValue>),
    MemberMetadata(Str, Option<MemberMetadata>),
    TargetAssignment(Str, Option<ConsumerGroupTargetAssignmentMemberValue>),
    CurrentAssignment(Str, Option<ConsumerGroupCurrentMemberAssignmentValue>),
}

impl From<ConsumerRecord> for Record {
    fn from(record: ConsumerRecord) -> Self {
        Self::Consumer(record)
    }
}

impl Record {
    pub(crate) fn encode(self, group: &Str) -> Result<RawRecord, EncodeError> {
        let group = group.clone();
        match self {
            Self::Offset { topic, partition, value } => {
                // Version 4 is the first with the topic's id, but only version 1 has an expiry.
                let expiring = value.as_ref().filter(|value| expiry_ms(value).is_some());
                let topic_id = expiring.map(|value| value.topic_id);
                let version = if topic_id.is_some() { 1 } else { 4 };
                let key = OffsetCommitKey { group, topic, partition };
                let mut raw = RawRecord::encode(&key, value, version)?;
                raw.topic_id = topic_id;
                Ok(raw)
            }
            Self::Classic(value) => RawRecord::encode(&GroupMetadataKey { group }, value, 3),
            Self::Consumer(record) => record.encode(group),
        }
    }

    /// Gives the record and its group. `None` for a type that this release does not know.
    pub(crate) fn decode(raw: RawRecord) -> Result<Option<(Str, Record)>, DecodeError> {
        Ok(Some(match raw.key_type()? {
            OffsetCommitKey::TYPE => {
                let topic_id = raw.topic_id;
                let (OffsetCommitKey { group, topic, partition }, mut value) = raw.decode()?;
                if let Some((value, topic_id)) = value.as_mut().zip(topic_id) {
                    value.topic_id = topic_id;
                }
                (group, Record::Offset { topic, partition, value })
            }
            GroupMetadataKey::TYPE => {
                let (GroupMetadataKey { group }, value) = raw.decode()?;
                (group, Record::Classic(value))
            }
            ConsumerGroupMetadataKey::TYPE => {
                let (ConsumerGroupMetadataKey { group_id }, value) = raw.decode()?;
                (group_id, ConsumerRecord::GroupMetadata(value).into())
            }
            ConsumerGroupTargetAssignmentMetadataKey::TYPE => {
                let (key, value) = raw.decode::<ConsumerGroupTargetAssignmentMetadataKey>()?;
                (key.group_id, ConsumerRecord::TargetAssignmentMetadata(value).into())
            }
            ConsumerGroupMemberMetadataKey::TYPE => {
                let (key, value) = raw.decode::<ConsumerGroupMemberMetadataKey>()?;
                (key.group_id, ConsumerRecord::MemberMetadata(key.member_id, value).into())
            }
            ConsumerGroupTargetAssignmentMemberKey::TYPE => {
                let (key, value) = raw.decode::<ConsumerGroupTargetAssignmentMemberKey>()?;
                (key.group_id, ConsumerRecord::TargetAssignment(key.member_id, value).into())
            }
            ConsumerGroupCurrentMemberAssignmentKey::TYPE => {
                let (key, value) = raw.decode::<ConsumerGroupCurrentMemberAssignmentKey>()?;
                (key.group_id, ConsumerRecord::CurrentAssignment(key.member_id, value).into())
            }
            _ => return Ok(None),
        }))
    }
}

impl ConsumerRecord {
    fn encode(self, group_id: Str) -> Result<RawRecord, EncodeError> {
        match self {
            Self::GroupMetadata(value) => {
                RawRecord::encode(&ConsumerGroupMetadataKey { group_id }, value, 0)
            }
            Self::TargetAssignmentMetadata(value) => {
                RawRecord::encode(&ConsumerGroupTargetAssignmentMetadataKey { group_id }, value, 0)
            }
            Self::MemberMetadata(member_id, value) => {
                RawRecord::encode(&ConsumerGroupMemberMetadataKey { group_id, member_id }, value, 0)
            }
            Self::TargetAssignment(member_id, value) => RawRecord::encode(
                &ConsumerGroupTargetAssignmentMemberKey { group_id, member_id },
                value,
                0,
            ),
            Self::CurrentAssignment(member_id, value) => RawRecord::encode(
                &ConsumerGroupCurrentMemberAssignmentKey { group_id, member_id },
                value,
                0,
            ),
        }
    }
}
