//! What a log demands of a batch that a producer sent.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::compression::{Decoder, Encoder};
use crate::header::{MAX_BATCH_BYTES, NO_TIMESTAMP, framed_size};
use crate::scan::{Demands, scan};
use crate::{BatchError, BatchHeader, Compression, TimestampType, ValidBatch};

/// The limits and choices of one topic, which [`validate`](Self::validate) applies to a batch.
///
/// The defaults are Kafka's, except for the limit on decompressed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    max_batch_bytes: usize,
    max_decompressed_bytes: usize,
    timestamp_type: TimestampType,
    max_timestamp_before_ms: i64,
    max_timestamp_after_ms: i64,
    compression: Option<Compression>,
    requires_keys: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_batch_bytes: 1_048_588,
            max_decompressed_bytes: 64 << 20,
            timestamp_type: TimestampType::CreateTime,
            max_timestamp_before_ms: i64::MAX,
            max_timestamp_after_ms: 3_600_000,
            compression: None,
            requires_keys: false,
        }
    }
}

impl Rules {
    /// The largest batch, header included, both as sent and as stored. Default: 1,048,588.
    #[must_use]
    pub fn max_batch_bytes(self, bytes: usize) -> Self {
        Self { max_batch_bytes: bytes.min(MAX_BATCH_BYTES), ..self }
    }

    /// The most that the records of a compressed batch may expand to. Default: 64 MiB.
    ///
    /// Decompression stops within one block of this limit, so a small one makes a cheap probe.
    #[must_use]
    pub fn max_decompressed_bytes(self, bytes: usize) -> Self {
        Self { max_decompressed_bytes: bytes, ..self }
    }

    /// Whose clock dates the records. Default: the producer's.
    #[must_use]
    pub fn timestamp_type(self, timestamp_type: TimestampType) -> Self {
        Self { timestamp_type, ..self }
    }

    /// How far in the past a producer may date a record. Default: `i64::MAX`.
    #[must_use]
    pub fn max_timestamp_before_ms(self, ms: i64) -> Self {
        Self { max_timestamp_before_ms: ms, ..self }
    }

    /// How far in the future a producer may date a record. Default: one hour.
    #[must_use]
    pub fn max_timestamp_after_ms(self, ms: i64) -> Self {
        Self { max_timestamp_after_ms: ms, ..self }
    }

    /// The codec to store batches in. The default, `None`, keeps the producer's.
    #[must_use]
    pub fn compression(self, compression: Option<Compression>) -> Self {
        Self { compression, ..self }
    }

    /// Whether every record must have a key, as on a compacted topic. Default: no.
    #[must_use]
    pub fn requires_keys(self, requires_keys: bool) -> Self {
        Self { requires_keys, ..self }
    }

    /// Checks that `records` is exactly one batch that every consumer can read, and makes it ready
    /// to append at `now_ms`, in milliseconds since 1970.
    ///
    /// The header gets the true latest timestamp, or `now_ms` under
    /// [`TimestampType::LogAppendTime`], and loses any delete horizon. The body stays a slice of
    /// `records` unless it has to be recompressed. A batch that is not compressed costs no
    /// allocation, and one that is gets checked as a stream.
    ///
    /// Faults are found in Kafka's order. Kafka lets two through that are refused here, since each
    /// can lose or misplace records: part of a second batch, and offset deltas other than 0, 1, 2
    /// and so on. Data that its codec cannot read is invalid, where Kafka reports an unknown error.
    pub fn validate(&self, records: Bytes, now_ms: i64) -> Result<ValidBatch, BatchError> {
        self.validate_and_list(records, now_ms, 0, &mut Vec::new())
    }

    /// Like [`Self::validate`]. If the batch is refused for the keys or times of its records, it
    /// also puts in `listed` the fault of each such record, in order, up to `max_listed` of them.
    pub fn validate_and_list(
        &self,
        mut records: Bytes,
        now_ms: i64,
        max_listed: usize,
        listed: &mut Vec<BatchError>,
    ) -> Result<ValidBatch, BatchError> {
        let sent = self.check_header(&records)?;
        bytes::Buf::advance(&mut records, BatchHeader::LEN);
        let body = records;

        let (allowed_times, requires_keys) = (self.allowed_times(now_ms), self.requires_keys);
        let demands = Demands { allowed_times, requires_keys, max_listed };
        let mut summary = scan(&sent, &body, &demands, self.max_decompressed_bytes)?;
        if let Some(time) = self.check_claimed_append_time(&sent, &demands.allowed_times)? {
            summary.refused = Default::default();
            for index in 0..sent.record_count() {
                summary.refused.note(demands.untimely(index, time), max_listed);
            }
        }
        if let Some(verdict) = summary.refused.verdict {
            *listed = summary.refused.listed;
            return Err(verdict);
        }

        let max_timestamp = match self.timestamp_type {
            TimestampType::CreateTime => summary.max_timestamp,
            TimestampType::LogAppendTime => now_ms,
        };
        let codec = self.compression.unwrap_or(sent.compression());
        let mut header = sent.stamped(codec, self.timestamp_type, max_timestamp);
        let body = if codec == sent.compression() {
            body
        } else {
            self.recompress(&body, sent.compression(), codec, summary.decompressed_bytes)?
        };
        if header != sent {
            header.seal(&body);
        }
        Ok(ValidBatch::new(header, body))
    }

    fn check_header(&self, bytes: &[u8]) -> Result<BatchHeader, BatchError> {
        let size = framed_size(bytes)?;
        match bytes.len().checked_sub(size) {
            None => return Err(BatchError::Incomplete { needed: size, available: bytes.len() }),
            Some(0) => {}
            Some(trailing) => return Err(BatchError::TrailingBytes(trailing)),
        }
        let header = BatchHeader::unchecked(bytes)?;
        if header.base_offset().get() != 0 {
            return Err(BatchError::BaseOffset(header.base_offset().get()));
        }
        if size > self.max_batch_bytes {
            return Err(BatchError::TooLarge { size, limit: self.max_batch_bytes });
        }
        // Before the fields that it covers: damage on the way deserves a retry.
        header.verify_checksum(bytes)?;
        header.check_fields()?;

        let (count, last_delta) = (header.record_count(), header.last_offset_delta());
        if i64::from(count) != i64::from(last_delta) + 1 {
            return Err(BatchError::RecordCount { count, last_delta });
        }
        if header.is_control() {
            return Err(BatchError::Control);
        }
        match header.producer().map(|stamp| stamp.first_sequence()) {
            Some(sequence @ ..0) => Err(BatchError::Sequence(sequence)),
            None if header.is_transactional() => Err(BatchError::TransactionWithoutProducer),
            _ => Ok(header),
        }
    }

    fn allowed_times(&self, now_ms: i64) -> RangeInclusive<i64> {
        match self.timestamp_type {
            TimestampType::CreateTime => {
                now_ms.saturating_sub(self.max_timestamp_before_ms)
                    ..=now_ms.saturating_add(self.max_timestamp_after_ms)
            }
            TimestampType::LogAppendTime => i64::MIN..=i64::MAX,
        }
    }

    /// Kafka forgives a producer that sets LogAppendTime only where it can treat the time in the
    /// header as the producer's own. Returns that time if it is not allowed.
    fn check_claimed_append_time(
        &self,
        sent: &BatchHeader,
        allowed: &RangeInclusive<i64>,
    ) -> Result<Option<i64>, BatchError> {
        if sent.timestamp_type() == TimestampType::CreateTime {
            return Ok(None);
        }
        let time = sent.max_timestamp();
        if self.timestamp_type == TimestampType::LogAppendTime || time == NO_TIMESTAMP {
            return Err(BatchError::LogAppendTime);
        }
        Ok((!allowed.contains(&time)).then_some(time))
    }

    /// Decompresses a second time, so that the records are never in memory all at once.
    fn recompress(
        &self,
        body: &[u8],
        from: Compression,
        to: Compression,
        decompressed_bytes: usize,
    ) -> Result<Bytes, BatchError> {
        // What is stored compressed must stay readable under the same limit.
        if decompressed_bytes > self.max_decompressed_bytes {
            return Err(BatchError::DecompressedTooLarge { limit: self.max_decompressed_bytes });
        }
        let mut decoder = Decoder::new(from, body, decompressed_bytes)?;
        let mut encoder = Encoder::new(to, decompressed_bytes, self.max_batch_bytes)?;
        while decoder.advance()? {
            encoder.write(decoder.piece())?;
        }
        Ok(encoder.finish()?.into())
    }
}
