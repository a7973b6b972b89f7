//! The records of a shard's log, which are Kafka's own.
//!
//! # Extending the format
//!
//! This holds for transactions too. A partition can pass to a node of an earlier release at any
//! time, and what that node does with something new decides how it may be added:
//!
//! | New | An earlier release | So it suits |
//! |---|---|---|
//! | A tagged field | Skips it, and drops it when it next writes the key | What may be lost |
//! | A type of key | Skips the record, and leaves it behind when it deletes the group | What may be stale |
//! | A version of a value, or a transaction's status | Fails with a [`LoadError`] | The rest |
//!
//! The last kind takes the whole partition offline on such a node, so it may be written only once
//! the cluster's format level rules those nodes out. So may a new state of a member, which an
//! earlier release would take for waiting.
//!
//! Tags, types and versions keep the meaning that Kafka gives them. A classic group is written in
//! version 3, which has no tagged fields. Version 4 has, and is read already. An offset with an
//! expiry of its own is written in version 1, which has neither tagged fields nor the topic's id. That
//! id goes in a header of the record, which Kafka's tools ignore and compaction keeps.
//!
//! A key never changes, since compaction compares its bytes. Nor does
//! [`partition_of`](crate::partition_of). Compaction may keep a record for ever, so every version
//! that was ever written stays readable.

use bytes::Bytes;
use ottla_protocol::consumer_offsets::{
    ConsumerGroupCurrentMemberAssignmentKey, ConsumerGroupCurrentMemberAssignmentValue,
    ConsumerGroupMemberMetadataKey, ConsumerGroupMemberMetadataValue, ConsumerGroupMetadataKey,
    ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMemberKey,
    ConsumerGroupTargetAssignmentMemberValue, ConsumerGroupTargetAssignmentMetadataKey,
    ConsumerGroupTargetAssignmentMetadataValue, GroupMetadataKey, GroupMetadataValue,
    OffsetCommitKey, OffsetCommitValue,
};
use ottla_protocol::{Data, DecodeError, EncodeError, RecordKey, Str, TopicId, record_type};
use ottla_record::{Batch, BatchBuilder, BatchError};

use crate::limits;
use crate::offsets::expiry_ms;

const TOPIC_ID_HEADER: &str = "topic.id";

pub(crate) type Profile = ConsumerGroupMemberMetadataValue;

/// A record of some group. It sets one key, or with `None` deletes it, and depends on no other
/// record. That is why replay can take whatever compaction has left.
#[derive(Debug)]
pub(crate) enum Record {
    Offset { topic: Str, partition: i32, value: Option<OffsetCommitValue> },
    Classic(Option<GroupMetadataValue>),
    Consumer(ConsumerRecord),
}

/// Those with a string are about the member of that id.
#[derive(Clone, Debug)]
pub(crate) enum ConsumerRecord {
    Epoch(Option<ConsumerGroupMetadataValue>),
    TargetEpoch(Option<ConsumerGroupTargetAssignmentMetadataValue>),
    Profile(Str, Option<Profile>),
    Target(Str, Option<ConsumerGroupTargetAssignmentMemberValue>),
    Progress(Str, Option<ConsumerGroupCurrentMemberAssignmentValue>),
}

impl From<ConsumerRecord> for Record {
    fn from(record: ConsumerRecord) -> Self {
        Self::Consumer(record)
    }
}

/// A record as the log holds it.
#[derive(Debug)]
pub(crate) struct Encoded {
    pub(crate) key: Bytes,
    pub(crate) value: Option<Bytes>,
    /// Of an offset whose value has no place for it.
    topic_id: Option<[u8; 16]>,
}

/// Why a log cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// A batch is damaged.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// A record is damaged, or was written by a later release.
    #[error(transparent)]
    Record(#[from] DecodeError),
    /// A transaction is in a state that this release does not know.
    #[error("a transaction has the unknown status {0}")]
    Status(i8),
}

impl Record {
    pub(crate) fn encode(self, group: &Str) -> Result<Encoded, EncodeError> {
        let group = group.clone();
        match self {
            Self::Offset { topic, partition, value } => {
                // Version 4 is the first with the topic's id, but only version 1 has an expiry.
                let expiring = value.as_ref().filter(|value| expiry_ms(value).is_some());
                let topic_id = expiring.map(|value| value.topic_id.to_bytes());
                let version = if topic_id.is_some() { 1 } else { 4 };
                let encoded = encode(&OffsetCommitKey { group, topic, partition }, value, version)?;
                Ok(Encoded { topic_id, ..encoded })
            }
            Self::Classic(value) => encode(&GroupMetadataKey { group }, value, 3),
            Self::Consumer(record) => record.encode(group),
        }
    }
}

impl ConsumerRecord {
    fn encode(self, group_id: Str) -> Result<Encoded, EncodeError> {
        match self {
            Self::Epoch(value) => encode(&ConsumerGroupMetadataKey { group_id }, value, 0),
            Self::TargetEpoch(value) => {
                encode(&ConsumerGroupTargetAssignmentMetadataKey { group_id }, value, 0)
            }
            Self::Profile(member_id, value) => {
                encode(&ConsumerGroupMemberMetadataKey { group_id, member_id }, value, 0)
            }
            Self::Target(member_id, value) => {
                encode(&ConsumerGroupTargetAssignmentMemberKey { group_id, member_id }, value, 0)
            }
            Self::Progress(member_id, value) => {
                encode(&ConsumerGroupCurrentMemberAssignmentKey { group_id, member_id }, value, 0)
            }
        }
    }
}

impl Encoded {
    /// Hands `each` the records of a batch that is not a marker.
    pub(crate) fn read_all(
        batch: &Batch<'_>,
        mut each: impl FnMut(Self) -> Result<(), LoadError>,
    ) -> Result<(), LoadError> {
        batch.verify_checksum()?;
        if batch.header().is_control() {
            return Ok(());
        }
        for record in batch.records(2 * limits::WRITE_BYTES)?.iter() {
            let record = record?;
            let key = Bytes::copy_from_slice(record.key().unwrap_or_default());
            let header = record.headers().find(|(name, _)| *name == TOPIC_ID_HEADER.as_bytes());
            let topic_id = header.and_then(|(_, id)| id?.try_into().ok());
            each(Self { key, value: record.value().map(Bytes::copy_from_slice), topic_id })?;
        }
        Ok(())
    }

    pub(crate) fn push_to(&self, batch: &mut BatchBuilder, wall_ms: i64) {
        let header = self.topic_id.as_ref().map(|id| (TOPIC_ID_HEADER, Some(&id[..])));
        batch.push(wall_ms, Some(&self.key), self.value.as_deref(), header.as_slice());
    }

    /// Counts what a batch adds around each record too.
    pub(crate) fn size(&self) -> usize {
        let header = self.topic_id.map_or(0, |id| 2 + TOPIC_ID_HEADER.len() + id.len());
        16 + header + self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }

    /// Gives the record and its group. Like Kafka, skips a type that it does not know.
    pub(crate) fn decode(self) -> Result<Option<(Str, Record)>, DecodeError> {
        Ok(Some(match record_type(&self.key)? {
            OffsetCommitKey::TYPE => {
                let topic_id = self.topic_id.map(TopicId::from_bytes);
                let (OffsetCommitKey { group, topic, partition }, mut value) = self.parts()?;
                if let Some((value, topic_id)) = value.as_mut().zip(topic_id) {
                    value.topic_id = topic_id;
                }
                (group, Record::Offset { topic, partition, value })
            }
            GroupMetadataKey::TYPE => {
                let (GroupMetadataKey { group }, value) = self.parts()?;
                (group, Record::Classic(value))
            }
            ConsumerGroupMetadataKey::TYPE => {
                let (ConsumerGroupMetadataKey { group_id }, value) = self.parts()?;
                (group_id, ConsumerRecord::Epoch(value).into())
            }
            ConsumerGroupTargetAssignmentMetadataKey::TYPE => {
                let (key, value) = self.parts::<ConsumerGroupTargetAssignmentMetadataKey>()?;
                (key.group_id, ConsumerRecord::TargetEpoch(value).into())
            }
            ConsumerGroupMemberMetadataKey::TYPE => {
                let (key, value) = self.parts::<ConsumerGroupMemberMetadataKey>()?;
                (key.group_id, ConsumerRecord::Profile(key.member_id, value).into())
            }
            ConsumerGroupTargetAssignmentMemberKey::TYPE => {
                let (key, value) = self.parts::<ConsumerGroupTargetAssignmentMemberKey>()?;
                (key.group_id, ConsumerRecord::Target(key.member_id, value).into())
            }
            ConsumerGroupCurrentMemberAssignmentKey::TYPE => {
                let (key, value) = self.parts::<ConsumerGroupCurrentMemberAssignmentKey>()?;
                (key.group_id, ConsumerRecord::Progress(key.member_id, value).into())
            }
            _ => return Ok(None),
        }))
    }

    pub(crate) fn parts<K: RecordKey>(self) -> Result<(K, Option<K::Value>), DecodeError> {
        let value = self.value.map(K::Value::decode).transpose()?;
        Ok((K::decode(self.key)?, value.map(|(_version, value)| value)))
    }
}

pub(crate) fn encode<K: RecordKey>(
    key: &K,
    value: Option<K::Value>,
    version: i16,
) -> Result<Encoded, EncodeError> {
    let value = value.map(|value| value.encode(version)).transpose()?;
    Ok(Encoded { key: key.encode()?, value, topic_id: None })
}
