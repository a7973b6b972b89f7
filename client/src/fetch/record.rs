//! A record that has been read.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ottla_record::{BatchHeader, Record};

use super::Position;
use crate::TopicPartition;

/// A record, as a view of the buffer that it was fetched into. Cheap to clone.
///
/// Keeping it, or a [`Bytes`] from it, keeps that whole buffer in memory: up to half of
/// [`prefetch_bytes`](crate::ReaderBuilder::prefetch_bytes). Copy what is to live long.
#[derive(Clone)]
pub struct FetchedRecord {
    batch: Arc<DecodedBatch>,
    offset: i64,
    timestamp_ms: i64,
    /// Where in the batch it starts.
    at: u32,
    key: Span,
    value: Span,
}

/// The records of one batch, decompressed.
pub(super) struct DecodedBatch {
    pub(super) partition: TopicPartition,
    pub(super) header: BatchHeader,
    pub(super) bytes: Bytes,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    /// Negative for null.
    len: i32,
}

impl Span {
    #[inline]
    fn of(part: Option<&[u8]>, whole: &[u8]) -> Self {
        let start = part.map_or(0, |part| part.as_ptr().addr() - whole.as_ptr().addr());
        Self { start: start as u32, len: part.map_or(-1, |part| part.len() as i32) }
    }

    #[inline]
    fn range(self) -> Option<Range<usize>> {
        let (start, len) = (self.start as usize, usize::try_from(self.len).ok()?);
        Some(start..start + len)
    }
}

impl FetchedRecord {
    /// `record` was read from the bytes of `batch` that start `at`.
    #[inline]
    pub(super) fn new(batch: &Arc<DecodedBatch>, at: usize, record: &Record<'_>) -> Self {
        Self {
            batch: batch.clone(),
            offset: record.offset().get(),
            timestamp_ms: record.timestamp(),
            at: at as u32,
            key: Span::of(record.key(), &batch.bytes),
            value: Span::of(record.value(), &batch.bytes),
        }
    }

    /// The topic and the partition.
    #[inline]
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.batch.partition
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        self.batch.partition.topic()
    }

    /// The partition's number.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.batch.partition.partition()
    }

    /// Its place in the partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Its time, in milliseconds since 1970, if it has one.
    #[inline]
    pub fn timestamp_ms(&self) -> Option<i64> {
        (self.timestamp_ms != -1).then_some(self.timestamp_ms)
    }

    /// The key. An empty key is not the same as none.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.key.range().map(|range| &self.batch.bytes[range])
    }

    /// The value. `None` is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value.range().map(|range| &self.batch.bytes[range])
    }

    /// The key, sharing the buffer.
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key.range().map(|range| self.batch.bytes.slice(range))
    }

    /// The value, sharing the buffer.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value.range().map(|range| self.batch.bytes.slice(range))
    }

    /// The key and value of each header, in order and with duplicates. As in Java, what is not
    /// UTF-8 in a key is replaced.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (Cow<'_, str>, Option<&[u8]>)> {
        let record = self.batch.header.read_record(&mut &self.batch.bytes[self.at as usize..], 0);
        let headers = record.expect("it has been read before").headers();
        headers.map(|(key, value)| (String::from_utf8_lossy(key), value))
    }

    #[inline]
    pub(crate) fn position(&self) -> Position {
        Position { offset: self.offset, epoch: self.batch.header.leader_epoch().get() }
    }

    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.key().map_or(0, <[u8]>::len) + self.value().map_or(0, <[u8]>::len)
    }
}

impl fmt::Debug for FetchedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FetchedRecord({} at {})", self.batch.partition, self.offset)
    }
}
