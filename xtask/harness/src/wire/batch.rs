//! Builds record batches, damages them on purpose, and reads their headers.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

/// Where a batch has its base offset.
pub const BASE_OFFSET: usize = 0;
/// Where a batch has its length.
pub const LENGTH: usize = 8;
/// Where a batch has its partition leader epoch.
pub const LEADER_EPOCH: usize = 12;
/// Where a batch has its magic byte.
pub const MAGIC: usize = 16;
/// Where a batch has its CRC.
pub const CRC: usize = 17;
/// Where a batch has its attributes.
pub const ATTRIBUTES: usize = 21;
/// Where a batch has its last offset delta.
pub const LAST_OFFSET_DELTA: usize = 23;
/// Where a batch has its max timestamp.
pub const MAX_TIMESTAMP: usize = 35;
/// Where a batch has its producer id.
pub const PRODUCER_ID: usize = 43;
/// Where a batch has its producer epoch.
pub const PRODUCER_EPOCH: usize = 51;
/// Where a batch has its base sequence.
pub const BASE_SEQUENCE: usize = 53;
/// Where a batch has its count of records.
pub const RECORD_COUNT: usize = 57;
/// Where a batch has its records, after the header.
pub const RECORDS: usize = 61;

/// The names of the codecs, by their number in a batch's attributes.
pub const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// An encoded batch. Every change leaves its length and CRC right, so a batch is wrong in exactly
/// the way that was asked for.
#[derive(Debug, Clone)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// A batch of keyless records, each given as its time and value.
    pub fn new<V: AsRef<[u8]>>(
        compression: Compression,
        records: impl IntoIterator<Item = (i64, V)>,
    ) -> Self {
        let records = records.into_iter();
        let copy = |value: V| Some(Bytes::copy_from_slice(value.as_ref()));
        Self::encode(compression, records.map(|(time, value)| (time, None, copy(value))))
    }

    /// A batch of records written as `key=value`, or as a bare key for a tombstone.
    pub fn keyed(compression: Compression, time: i64, records: &[&str]) -> Self {
        let copy = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let records = records.iter().map(|&record| {
            let (key, value) = record.split_once('=').unzip();
            (time, Some(copy(key.unwrap_or(record))), value.map(copy))
        });
        Self::encode(compression, records)
    }

    fn encode(
        compression: Compression,
        records: impl Iterator<Item = (i64, Option<Bytes>, Option<Bytes>)>,
    ) -> Self {
        let records: Vec<_> = (0..)
            .zip(records)
            .map(|(index, (timestamp, key, value))| Record {
                transactional: false,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: -1,
                producer_id: -1,
                producer_epoch: -1,
                timestamp_type: TimestampType::Creation,
                offset: index.into(),
                // The encoder starts a new batch unless sequences rise with offsets.
                sequence: index - 1,
                timestamp,
                key,
                value,
                headers: Default::default(),
            })
            .collect();
        let mut bytes = Vec::new();
        let options = RecordEncodeOptions { version: 2, compression };
        RecordBatchEncoder::encode(&mut bytes, &records, &options).expect("the records are valid");
        Self(bytes)
    }

    /// Marks the batch as an idempotent producer's.
    pub fn by(self, producer: i64, epoch: i16, sequence: i32) -> Self {
        self.set(PRODUCER_ID, producer.to_be_bytes())
            .set(PRODUCER_EPOCH, epoch.to_be_bytes())
            .set(BASE_SEQUENCE, sequence.to_be_bytes())
    }

    /// Overwrites the bytes at `position`.
    pub fn set<const N: usize>(self, position: usize, value: [u8; N]) -> Self {
        self.edit(|bytes| bytes[position..position + N].copy_from_slice(&value))
    }

    /// Changes the bytes in any way, and then corrects the length and CRC.
    pub fn edit(mut self, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        change(&mut self.0);
        let length = (self.0.len() - LEADER_EPOCH) as u32;
        self.0[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
        let crc = crc32c::crc32c(&self.0[ATTRIBUTES..]);
        self.0[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
        self
    }

    /// The encoded batch.
    pub fn into_vec(self) -> Vec<u8> {
        self.0
    }
}

impl From<Batch> for Bytes {
    fn from(batch: Batch) -> Self {
        batch.0.into()
    }
}

/// One whole batch of a fetch reply.
#[derive(Debug, Clone, Copy)]
pub struct Stored<'a>(pub &'a [u8]);

impl Stored<'_> {
    /// The bytes of the header field at `position`.
    pub fn field<const N: usize>(self, position: usize) -> [u8; N] {
        *self.0[position..].first_chunk().expect("a whole batch has a whole header")
    }

    /// The offset of its first record.
    pub fn base_offset(self) -> i64 {
        i64::from_be_bytes(self.field(BASE_OFFSET))
    }

    /// The offset after its last record.
    pub fn end_offset(self) -> i64 {
        self.base_offset() + i64::from(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))) + 1
    }

    /// Its codec and flags.
    pub fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(ATTRIBUTES))
    }

    /// One of [`CODECS`], or `unknown`.
    pub fn codec(self) -> &'static str {
        CODECS.get(usize::from(self.attributes() & 7)).unwrap_or(&"unknown")
    }
}

/// The whole batches in `records`. A broker may cut the last one short; that one is left out.
pub fn split(mut records: &[u8]) -> impl Iterator<Item = Stored<'_>> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*records.get(LENGTH..)?.first_chunk()?) as usize;
        let (batch, rest) = records.split_at_checked(LEADER_EPOCH + length)?;
        records = rest;
        (batch.len() >= RECORDS).then_some(Stored(batch))
    })
}
