//! Making a batch.

use std::fmt;
use std::mem::MaybeUninit;

use crate::compression::Encoder;
use crate::header::{MAX_BATCH_BYTES, NO_TIMESTAMP};
use crate::{
    BatchError, BatchHeader, Compression, ProducerId, ProducerStamp, TimestampType, ValidBatch,
    varint,
};

/// How much of a batch's memory is brought into the CPU's cache at a time.
const WARMED_BYTES: usize = 2 << 10;

/// Collects records into one batch, with offsets from 0 and the producer's timestamps.
#[derive(Clone)]
pub struct BatchBuilder {
    compression: Compression,
    producer: Option<ProducerStamp>,
    is_transactional: bool,
    /// Whether it has a producer but no sequence number.
    is_by_proxy: bool,
    records: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    /// The size of the batch before compression, counting the records that did not fit.
    size: usize,
}

impl BatchBuilder {
    /// An empty batch, which [`finish`](Self::finish) will compress with `compression`.
    pub fn new(compression: Compression) -> Self {
        Self {
            compression,
            producer: None,
            is_transactional: false,
            is_by_proxy: false,
            records: Vec::new(),
            count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            size: BatchHeader::LEN,
        }
    }

    /// Marks the batch as an idempotent producer's. Neither `id` nor `first_sequence` may be
    /// negative.
    #[must_use]
    pub fn producer(mut self, id: ProducerId, epoch: i16, first_sequence: i32) -> Self {
        self.producer = Some(ProducerStamp::new(id, epoch, first_sequence));
        self
    }

    /// Marks the batch as part of its [producer](Self::producer)'s transaction.
    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.is_transactional = true;
        self
    }

    /// Marks the batch as one that a broker adds to a producer's transaction. It has no sequence
    /// number, so no broker would take it from a client.
    #[must_use]
    pub fn on_behalf_of(mut self, id: ProducerId, epoch: i16) -> Self {
        self.is_by_proxy = true;
        self.producer(id, epoch, -1).transactional()
    }

    /// Collects the records in the memory of `buffer`, whose contents are lost.
    ///
    /// # Panics
    /// If a record has been added already.
    #[must_use]
    pub fn buffer(mut self, mut buffer: Vec<u8>) -> Self {
        assert_eq!(self.count, 0, "the records would be lost");
        buffer.clear();
        self.records = buffer;
        self
    }

    /// The size of the batch so far in bytes, header included, before compression.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Adds a record. `timestamp_ms` counts from 1970, and -1 means none.
    ///
    /// A record that takes the batch to 2 GiB is not kept, and makes [`finish`](Self::finish) fail.
    pub fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        if self.count == 0 {
            self.base_timestamp = timestamp_ms;
        }
        let timestamp_delta = timestamp_ms.wrapping_sub(self.base_timestamp);
        let pair_len = |key, value| field_len(key).saturating_add(field_len(value));
        let numbers_len = varint::len(timestamp_delta)
            + varint::len(self.count.into())
            + varint::len(headers.len() as i64);
        let mut len = pair_len(key, value).saturating_add(1 + numbers_len);
        for &(key, value) in headers {
            len = len.saturating_add(pair_len(Some(key.as_bytes()), value));
        }
        self.size = self.size.saturating_add(len).saturating_add(varint::len(len as i64));
        if self.size > MAX_BATCH_BYTES {
            return;
        }

        let out = &mut self.records;
        let start = out.len();
        out.reserve(self.size - BatchHeader::LEN - start);
        varint::write(out, len as i64);
        out.push(0); // No attribute of a record is defined.
        varint::write(out, timestamp_delta);
        varint::write(out, self.count.into());
        write_field(out, key);
        write_field(out, value);
        varint::write(out, headers.len() as i64);
        for &(key, value) in headers {
            write_field(out, Some(key.as_bytes()));
            write_field(out, value);
        }
        if start / WARMED_BYTES != out.len() / WARMED_BYTES && len < WARMED_BYTES {
            warm(out);
        }
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp_ms);
    }

    /// Compresses the records and completes the header.
    ///
    /// Fails if there is no record, if the sequence number is negative, if a transaction has no
    /// producer, or if the batch reaches 2 GiB before or after compression.
    pub fn finish(self) -> Result<ValidBatch, BatchError> {
        if self.size > MAX_BATCH_BYTES {
            return Err(BatchError::TooLarge { size: self.size, limit: MAX_BATCH_BYTES });
        }
        if self.count == 0 {
            return Err(BatchError::Empty);
        }
        match self.producer.map(|stamp| stamp.first_sequence()) {
            Some(sequence @ ..0) if !self.is_by_proxy => {
                return Err(BatchError::Sequence(sequence));
            }
            None if self.is_transactional => return Err(BatchError::TransactionWithoutProducer),
            _ => {}
        }
        let body = match self.compression {
            Compression::None => self.records,
            codec => {
                let mut encoder = Encoder::new(codec, self.records.len(), MAX_BATCH_BYTES)?;
                encoder.write(&self.records)?;
                encoder.finish()?
            }
        };
        let mut header = BatchHeader::new(self.count, self.base_timestamp, self.producer).stamped(
            self.compression,
            TimestampType::CreateTime,
            self.max_timestamp,
        );
        if self.is_transactional {
            header = header.transacting();
        }
        header.seal(&body);
        Ok(ValidBatch::new(header, body.into()))
    }
}

impl fmt::Debug for BatchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchBuilder")
            .field("compression", &self.compression)
            .field("count", &self.count)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}

/// Writes to the memory that the next records will take. The CPU fetches it all at once for that,
/// where each small record would wait for its own cache lines.
fn warm(out: &mut Vec<u8>) {
    let spare = out.spare_capacity_mut();
    let len = spare.len().min(WARMED_BYTES);
    spare[..len].fill(MaybeUninit::new(0));
}

#[inline(always)]
pub(crate) fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(varint::len(-1), |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
pub(crate) fn write_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::write(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
