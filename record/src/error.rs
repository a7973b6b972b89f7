//! Why a batch cannot be read, built or accepted.

use crate::Compression;

/// A fault of one batch. [`kind`](Self::kind) sorts the faults into the classes that the protocol
/// tells apart.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch is cut short: it needs {needed} bytes and has {available}")]
    Incomplete {
        /// The size of the batch, or of a header if the size is not known yet.
        needed: usize,
        /// The bytes given.
        available: usize,
    },
    /// The length field is too small for a header, or too large for the format.
    #[error("{0} is not a possible batch length")]
    Length(i32),
    /// The bytes are in one of the formats that preceded record batches.
    #[error("message format v{0} is not supported: use a client that writes v2")]
    OldFormat(i8),
    /// The magic byte names no format.
    #[error("magic byte {0} names no message format")]
    UnknownFormat(i8),
    /// The CRC-32C in the header is not that of the bytes.
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum {
        /// The value in the header.
        stored: u32,
        /// The value of the bytes.
        computed: u32,
    },
    /// The attributes name no codec.
    #[error("compression type {0} is unknown")]
    UnknownCompression(u8),
    /// The offsets run backwards or overflow.
    #[error("base offset {base} and last offset delta {last_delta} make no range of offsets")]
    OffsetRange {
        /// The base offset.
        base: i64,
        /// The last offset, counted from the base.
        last_delta: i32,
    },
    /// A producer sent something after its batch.
    #[error("{0} bytes follow the batch: send exactly one batch for each partition")]
    TrailingBytes(usize),
    /// A producer chose an offset.
    #[error("the base offset is {0}: a producer must send 0")]
    BaseOffset(i64),
    /// There is no record.
    #[error("a batch must hold at least one record")]
    Empty,
    /// The record count does not fill the range of offsets.
    #[error("the batch counts {count} records, but its last offset delta is {last_delta}")]
    RecordCount {
        /// The count in the header.
        count: i32,
        /// The last offset, counted from the base.
        last_delta: i32,
    },
    /// A producer sent a transaction marker.
    #[error("only a broker may write a control batch")]
    Control,
    /// An idempotent producer sent a negative sequence number.
    #[error("the batch has a producer id, but its sequence number is {0}")]
    Sequence(i32),
    /// The batch belongs to a transaction that nobody could end.
    #[error("the batch is transactional, but has no producer id")]
    TransactionWithoutProducer,
    /// A record does not parse.
    #[error("record {index} is malformed: {reason}")]
    MalformedRecord {
        /// The place of the record in its batch.
        index: i32,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// The records are not numbered 0, 1, 2 and so on.
    #[error("record {index} has offset delta {delta}: records must be numbered from 0 in order")]
    OffsetDelta {
        /// The place of the record in its batch.
        index: i32,
        /// The place that it claims.
        delta: i32,
    },
    /// A record has no key, where the rules require one.
    #[error("record {index} has no key, which a compacted topic requires")]
    NoKey {
        /// The place of the first such record in its batch.
        index: i32,
    },
    /// There are more records, or more bytes, than the header counts.
    #[error("bytes follow the last of the {0} records that the batch counts")]
    SurplusRecords(i32),
    /// The records are not valid data of their codec.
    #[error("the records are not valid {codec}: {reason}")]
    Decompression {
        /// The codec that the header names.
        codec: Compression,
        /// What is wrong with the data.
        reason: &'static str,
    },
    /// A compression library failed, which it does only for want of memory.
    #[error("compressing with {codec} failed: {reason}")]
    Compression {
        /// The codec asked for.
        codec: Compression,
        /// What the library said.
        reason: &'static str,
    },
    /// The batch, as it would be stored, is too large.
    #[error("a batch of {size} bytes or more is over the limit of {limit}")]
    TooLarge {
        /// The size reached when the limit was passed.
        size: usize,
        /// The most allowed.
        limit: usize,
    },
    /// The records expand too far.
    #[error("the records decompress to more than the limit of {limit} bytes")]
    DecompressedTooLarge {
        /// The most allowed.
        limit: usize,
    },
    /// A record's time is too far from the broker's.
    #[error("record {index} has timestamp {timestamp}, outside the allowed {earliest} to {latest}")]
    Timestamp {
        /// The place of the first such record in its batch.
        index: i32,
        /// Its time.
        timestamp: i64,
        /// The earliest time allowed.
        earliest: i64,
        /// The latest time allowed.
        latest: i64,
    },
    /// A producer claimed to know when its batch was appended.
    #[error("only a broker may set the timestamp type to LogAppendTime")]
    LogAppendTime,
}

/// The classes of [`BatchError`], each with the error code that Kafka answers a producer with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BatchErrorKind {
    /// Damaged on the way, so that sending it again may help: `CORRUPT_MESSAGE`.
    Corrupt,
    /// Made wrongly: `INVALID_RECORD`.
    Invalid,
    /// Too large as stored: `MESSAGE_TOO_LARGE`.
    TooLarge,
    /// Too large once decompressed: `MESSAGE_TOO_LARGE` too, so that a producer splits the batch.
    DecompressedTooLarge,
    /// A time that is not allowed: `INVALID_TIMESTAMP`.
    Timestamp,
}

impl BatchError {
    /// The class of this fault.
    pub fn kind(&self) -> BatchErrorKind {
        match self {
            Self::Length(_) | Self::UnknownFormat(_) | Self::Checksum { .. } => {
                BatchErrorKind::Corrupt
            }
            Self::Incomplete { .. }
            | Self::OldFormat(_)
            | Self::UnknownCompression(_)
            | Self::OffsetRange { .. }
            | Self::TrailingBytes(_)
            | Self::BaseOffset(_)
            | Self::Empty
            | Self::RecordCount { .. }
            | Self::Control
            | Self::Sequence(_)
            | Self::TransactionWithoutProducer
            | Self::MalformedRecord { .. }
            | Self::OffsetDelta { .. }
            | Self::NoKey { .. }
            | Self::SurplusRecords(_)
            | Self::Decompression { .. }
            | Self::Compression { .. } => BatchErrorKind::Invalid,
            Self::TooLarge { .. } => BatchErrorKind::TooLarge,
            Self::DecompressedTooLarge { .. } => BatchErrorKind::DecompressedTooLarge,
            Self::Timestamp { .. } | Self::LogAppendTime => BatchErrorKind::Timestamp,
        }
    }

    /// The place in its batch of the record at fault, if the fault is one record's.
    pub fn record_index(&self) -> Option<i32> {
        match *self {
            Self::MalformedRecord { index, .. }
            | Self::OffsetDelta { index, .. }
            | Self::NoKey { index }
            | Self::Timestamp { index, .. } => Some(index),
            _ => None,
        }
    }
}
