//! Appending a batch: at most one write, and nothing else that can block.

use std::ops::Range;

use crc_fast::crc32_iscsi;
use ottla_record::{BatchHeader, Marker, ValidBatch};

use super::{IoJob, Log};
use crate::error::{Error, Result};
use crate::journal::SegmentRange;
use crate::segment::{Extent, Span, dated_ms};
use crate::{LeaderEpoch, Offset, ProducerId, WriteMode};

/// Where a batch lies in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended {
    offsets: Range<Offset>,
    max_timestamp: i64,
    is_duplicate: bool,
}

impl Appended {
    pub(crate) fn duplicate(offsets: Range<Offset>, max_timestamp: i64) -> Self {
        Self { offsets, max_timestamp, is_duplicate: true }
    }

    /// The offsets of its records.
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    /// The greatest timestamp of the batch as stored, which a retry's may differ from.
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    /// Whether it was a retry, and nothing was written. The original may not be durable yet.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }
}

/// Why a batch was not appended. The log's records and producers are as they were.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    /// A file must be created or opened first. Run the job, finish it, and append again.
    #[error("the log must roll or open a file first")]
    NotReady(IoJob),
    /// No segment could hold the batch.
    #[error("the batch is larger than a segment; send smaller batches or use larger segments")]
    LargerThanSegment,
    /// The batch neither follows its producer's last one nor repeats one of the last five.
    #[error("producer {producer} sent sequence {sequence}, but {expected} is next")]
    #[non_exhaustive]
    OutOfOrderSequence {
        /// Who sent the batch.
        producer: ProducerId,
        /// The batch's first sequence number.
        sequence: i32,
        /// The one that would have been taken.
        expected: i32,
    },
    /// The batch is its producer's first here, and the log is at its
    /// [limit](crate::LogOptions::max_producers). It may be tried again.
    #[error("the log remembers as many producers as it may")]
    TooManyProducers,
    /// The producer has written with a newer epoch.
    #[error("producer {producer} sent epoch {epoch}, but has moved on to epoch {current}")]
    #[non_exhaustive]
    StaleProducerEpoch {
        /// Who sent the batch.
        producer: ProducerId,
        /// The batch's producer epoch.
        epoch: i16,
        /// The newest that the log has seen.
        current: i16,
    },
    /// The log has a marker of this producer's from a later coordinator.
    #[error("the transactions of producer {producer} have a newer coordinator")]
    #[non_exhaustive]
    StaleCoordinator {
        /// Whose marker it was.
        producer: ProducerId,
    },
    /// The batch is not transactional, and its producer has a transaction open.
    #[error("producer {producer} has a transaction open, and the batch is not part of it")]
    #[non_exhaustive]
    InTransaction {
        /// Who sent the batch.
        producer: ProducerId,
    },
    /// The write failed, the log is out of use or lent, or the leader epoch is older than the log's
    /// last.
    #[error(transparent)]
    Storage(#[from] Error),
}

impl Log {
    /// Appends a batch at the end offset, in leader epoch `epoch`, unless it is a retry.
    ///
    /// Makes one write to the page cache. `now_ms` is when its producer was last seen, and stands
    /// in for the batch's timestamp if it has none.
    ///
    /// A transactional batch opens a transaction if its producer has none, and only a
    /// [`Marker`] ends that. So the caller must be sure that one will come.
    pub fn append_batch(
        &mut self,
        batch: &ValidBatch,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.append_batch_as(batch, epoch, now_ms, WriteMode::Through)
    }

    /// Like [`Self::append_batch`], but `mode` says when the batch is written.
    pub fn append_batch_as(
        &mut self,
        batch: &ValidBatch,
        epoch: LeaderEpoch,
        now_ms: i64,
        mode: WriteMode,
    ) -> Result<Appended, AppendError> {
        self.check_appendable(epoch)?;
        let marker = Marker::read(batch.header(), batch.body());
        if let Some(original) = self.producers.check(batch.header(), marker)? {
            if mode != WriteMode::Behind {
                // The original may have been written behind.
                self.when_open(self.active().segment.file().write_tail_if_open())?;
            }
            return Ok(original);
        }
        if self.producers.is_new_producer(batch.header()) && !self.has_room_for_producer() {
            return Err(AppendError::TooManyProducers);
        }
        if batch.header().size() as u64 > self.options.segment_bytes {
            return Err(AppendError::LargerThanSegment);
        }
        let header = batch.header().placed_at(self.end_offset(), epoch);
        let has_room = self.has_room(&self.active().extent, &header, now_ms);
        self.write_or_roll(
            [header.as_bytes(), batch.body()],
            header.next_offset(),
            has_room,
            mode,
        )?;
        self.track_batch(&header, marker, now_ms);
        self.note_append(mode);
        Ok(Appended {
            offsets: header.base_offset()..header.next_offset(),
            max_timestamp: header.max_timestamp(),
            is_duplicate: false,
        })
    }

    pub(super) fn check_appendable(&self, epoch: LeaderEpoch) -> Result<()> {
        self.shared.dir.check()?;
        let problem = match self.epochs.last() {
            _ if self.is_placeholder => "cannot append while the log is lent".to_owned(),
            Some(last) if epoch < last => {
                format!("cannot append in leader epoch {epoch} after epoch {last}")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(self.path(), problem))
    }

    /// Writes whole batches at the end of the active segment, which the caller must then absorb.
    /// The offset `end` follows them.
    pub(super) fn write_or_roll(
        &mut self,
        parts: [&[u8]; 2],
        end: Offset,
        has_room: bool,
        mode: WriteMode,
    ) -> Result<(), AppendError> {
        self.roll_is_due |= !has_room;
        if self.roll_is_due {
            return Err(AppendError::NotReady(self.roll_job()));
        }
        let Span { segment, extent } = self.active();
        let (position, len) = (extent.size as u32, (parts[0].len() + parts[1].len()) as u32);
        let range = SegmentRange { log_id: self.id(), base: extent.base, position, len, end };
        self.when_open(segment.file().append(parts, &range, self.options.segment_bytes, mode))
    }

    pub(super) fn note_append(&mut self, mode: WriteMode) {
        self.written_behind_until = match mode {
            WriteMode::Through | WriteMode::ViaRing => Offset::ZERO,
            WriteMode::Behind => self.end_offset(),
        };
    }

    /// Turns a write that found the active segment closed into a job that opens it.
    fn when_open(&self, written: Option<Result<()>>) -> Result<(), AppendError> {
        Ok(written.ok_or_else(|| AppendError::NotReady(self.open_job()))??)
    }

    pub(super) fn has_room(&self, extent: &Extent, header: &BatchHeader, now_ms: i64) -> bool {
        extent.size == 0
            || (extent.size + header.size() as u64 <= self.options.segment_bytes
                && header.last_offset() - extent.base <= i32::MAX.into()
                && !extent.fills_index(self.options.index_bytes)
                && !self.is_old_at(extent, dated_ms(header, now_ms)))
    }

    /// Going by timestamps keeps new records out of a segment of old ones, which they would keep
    /// from expiring.
    fn is_old_at(&self, extent: &Extent, dated_ms: i64) -> bool {
        let spare_ms = self.options.segment_ms.saturating_sub(self.options.segment_jitter_ms);
        let age_ms = dated_ms.saturating_sub(extent.appended_ms.first);
        age_ms > spare_ms && age_ms > self.options.segment_ms - self.jitter_ms()
    }

    /// How much sooner than the rest this segment rolls.
    fn jitter_ms(&self) -> i64 {
        let limit = self.options.segment_jitter_ms.min(self.options.segment_ms);
        let draw = self.jitter_seed ^ crc32_iscsi(&self.active().extent.base.get().to_be_bytes());
        ((i128::from(limit) * i128::from(draw)) >> 32) as i64
    }
}
