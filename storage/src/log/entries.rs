//! The log as a plain sequence of keys and values.

use std::collections::VecDeque;
use std::iter::FusedIterator;
use std::ops::Range;

use ottla_record::{BatchBuilder, Compression};

use super::{AppendError, Log, check_range};
use crate::data_dir::LogDir;
use crate::disk::Blocking;
use crate::epochs::LeaderEpochCache;
use crate::error::{Error, Result};
use crate::segment::{Cursor, NO_TIMESTAMP, Span};
use crate::{LeaderEpoch, Offset};

/// Small enough that fetching one entry is cheap, large enough that a replay makes few calls.
const WINDOW: usize = 64 << 10;

/// A record to append.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Entry {
    key: Option<Vec<u8>>,
    value: Vec<u8>,
    timestamp_ms: i64,
}

impl Entry {
    /// An entry with no key and no time.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { key: None, value: value.into(), timestamp_ms: NO_TIMESTAMP }
    }

    /// Gives it a key.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Gives it a time, in milliseconds since 1970.
    pub fn timestamp(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms, ..self }
    }
}

/// A record read back from the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEntry {
    offset: Offset,
    entry: Entry,
}

impl StoredEntry {
    /// Its place in the log.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Its key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.entry.key.as_deref()
    }

    /// Its value. A null one, which only [`Log::append_batch`] can write, reads as empty.
    pub fn value(&self) -> &[u8] {
        &self.entry.value
    }

    /// Its time in milliseconds since 1970, if it has one.
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.entry.timestamp_ms).filter(|&time| time != NO_TIMESTAMP)
    }
}

impl Log {
    /// Appends the entries as one batch, which a crash keeps or loses whole, and which must fit a
    /// segment. They are durable after the next [`sync`](Self::sync). May block.
    ///
    /// Rolls, and takes the checkpoints that are due, by itself. Returns the entries' offsets.
    ///
    /// It appends at time 0. So age rolls no segment, and to [`Self::apply_retention`] a segment in
    /// which no entry has a [timestamp](Entry::timestamp) dates from 1970.
    ///
    /// # Errors
    /// `InvalidInput` if the entries do not fit a segment. After any error, none was appended.
    pub fn append(&mut self, entries: impl IntoIterator<Item = Entry>) -> Result<Range<Offset>> {
        let mut entries = entries.into_iter().peekable();
        if entries.peek().is_none() {
            return Ok(self.end_offset()..self.end_offset());
        }
        let mut builder = BatchBuilder::new(Compression::None);
        for Entry { key, value, timestamp_ms } in entries {
            builder.push(timestamp_ms, key.as_deref(), Some(&value), &[]);
        }
        let batch = builder.finish().map_err(|error| Error::invalid(self.path(), error))?;
        if self.wants_checkpoint() {
            self.checkpoint()?;
        }
        let epoch = self.last_epoch().unwrap_or(LeaderEpoch::ZERO);
        loop {
            match self.append_batch(&batch, epoch, 0) {
                Ok(appended) => return Ok(appended.offsets()),
                Err(AppendError::NotReady(job)) => self.run_now(job)?,
                Err(AppendError::Storage(error)) => return Err(error),
                Err(refusal) => return Err(Error::invalid(self.path(), refusal)),
            }
        }
    }

    /// The entries from `offset` up to the present end, synced or not.
    ///
    /// It knows nothing of transactions: aborted records and markers are entries like any other.
    ///
    /// # Errors
    /// `OutOfRange` unless `offset` lies from the start offset to the end offset.
    pub fn iter_from(&self, offset: Offset) -> Result<Entries> {
        Entries::new(&self.shared.dir, &self.spans, self.start, offset)
    }
}

/// Reads entries from the disk, checking each batch's checksum. Blocks. An error is the last item.
///
/// It does not borrow the log, and may run on another thread while the log takes appends. It may
/// fail if the log is dropped, or if what it has yet to read is removed.
#[derive(Debug)]
pub struct Entries {
    from: Offset,
    spans: VecDeque<Span>,
    cursor: Option<Cursor>,
    decoded: VecDeque<StoredEntry>,
}

impl Entries {
    pub(super) fn new(dir: &LogDir, spans: &[Span], start: Offset, from: Offset) -> Result<Self> {
        dir.check()?;
        let end = spans.last().expect("a log has a segment").extent.end;
        check_range(dir.path(), start..end, from)?;
        let ahead = &spans[spans.partition_point(|span| span.extent.end <= from)..];
        let spans = ahead.iter().filter(|span| span.extent.size > 0).cloned().collect();
        Ok(Self { from, spans, cursor: None, decoded: VecDeque::new() })
    }

    fn read(&mut self) -> Result<Option<StoredEntry>> {
        while self.decoded.is_empty() {
            let Some(cursor) = &mut self.cursor else {
                let Some(span) = self.spans.pop_front() else { return Ok(None) };
                let cursor = self.cursor.insert(span.cursor(WINDOW, Blocking::Allowed)?);
                // An entry does not show its leader epoch.
                cursor.verify_against(
                    &LeaderEpochCache::default(),
                    span.offset_digests(Blocking::Allowed)?,
                );
                cursor.jump_to_indexed(span.floor(self.from, Blocking::Allowed)?)?;
                // Among gaps, a damaged header could have the seek pass the batch that is wanted.
                if span.extent.rewrite.is_none() {
                    cursor.seek(self.from)?;
                }
                continue;
            };
            let Some(header) = cursor.header()? else {
                self.cursor = None;
                continue;
            };
            cursor.records(&header, |record| {
                if record.offset() >= self.from {
                    let entry = Entry {
                        key: record.key().map(<[u8]>::to_vec),
                        value: record.value().unwrap_or_default().to_vec(),
                        timestamp_ms: record.timestamp(),
                    };
                    self.decoded.push_back(StoredEntry { offset: record.offset(), entry });
                }
            })?;
            cursor.skip(&header);
        }
        Ok(self.decoded.pop_front())
    }
}

impl Iterator for Entries {
    type Item = Result<StoredEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        let outcome = self.read();
        if outcome.is_err() {
            self.spans.clear();
            self.cursor = None;
            self.decoded.clear();
        }
        outcome.transpose()
    }
}

impl FusedIterator for Entries {}
