//! A record as a coordinator's log holds it. The formats of keys and values are Kafka's own.
//!
//! # Extending the format
//!
//! A partition can pass to a node of an earlier release at any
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
//! Tags, types and versions keep the meaning that Kafka gives them. A key never changes, since
//! compaction compares its bytes, and nor does [`partition_of`](super::partition_of). Compaction
//! may keep a record for ever, so every version that was ever written stays readable.

use bytes::Bytes;
use ottla_protocol::{Data, DecodeError, EncodeError, RecordKey, TopicId, record_type};
use ottla_record::{Batch, BatchBuilder};

use crate::{LoadError, limits};

const TOPIC_ID_HEADER: &str = "topic.id";

/// An encoded record. It sets one key, or deletes it if it has no value.
#[derive(Debug)]
pub struct RawRecord {
    key: Bytes,
    value: Option<Bytes>,
    /// For a value that has no place for its topic's id. The id goes in a header of the record,
    /// which Kafka's tools ignore and compaction keeps.
    pub(crate) topic_id: Option<TopicId>,
}

impl RawRecord {
    pub(crate) fn encode<K: RecordKey>(
        key: &K,
        value: Option<K::Value>,
        version: i16,
    ) -> Result<Self, EncodeError> {
        let value = value.map(|value| value.encode(version)).transpose()?;
        Ok(Self { key: key.encode()?, value, topic_id: None })
    }

    /// The [`RecordKey::TYPE`] to decode it with.
    pub(crate) fn key_type(&self) -> Result<i16, DecodeError> {
        record_type(&self.key)
    }

    pub(crate) fn decode<K: RecordKey>(self) -> Result<(K, Option<K::Value>), DecodeError> {
        let value = self.value.map(K::Value::decode).transpose()?;
        Ok((K::decode(self.key)?, value.map(|(_version, value)| value)))
    }

    /// Checks the batch's CRC, and hands `each` its records unless it is a marker.
    pub(super) fn read_all(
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
            let topic_id = header.and_then(|(_, id)| id?.try_into().ok()).map(TopicId::from_bytes);
            each(Self { key, value: record.value().map(Bytes::copy_from_slice), topic_id })?;
        }
        Ok(())
    }

    pub(super) fn push_to(&self, batch: &mut BatchBuilder, wall_ms: i64) {
        let topic_id = self.topic_id.map(TopicId::to_bytes);
        let header = topic_id.as_ref().map(|id| (TOPIC_ID_HEADER, Some(&id[..])));
        batch.push(wall_ms, Some(&self.key), self.value.as_deref(), header.as_slice());
    }

    /// Counts what a batch adds around each record too.
    pub(super) fn size(&self) -> usize {
        let header = self.topic_id.map_or(0, |id| 2 + TOPIC_ID_HEADER.len() + id.to_bytes().len());
        16 + header + self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}
