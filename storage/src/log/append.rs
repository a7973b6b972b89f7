//! Appending a batch: one write, and nothing else that can block.

use std::ops::Range;

use crc_fast::crc32_iscsi;
use ottla_record::{BatchHeader, Marker, ValidBatch};

use super::{IoJob, Log};
use crate::disk::File;
use crate::error::{Error, Result};
use crate::segment::{Extent, Span, dated_ms};
use crate::{LeaderEpoch, Offset, ProducerId};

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
        self.check_appendable(epoch)?;
        let marker = Marker::read(batch.header(), batch.body());
        if let Some(original) = self.producers.check(batch.header(), marker)? {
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
        self.write_or_roll([header.as_bytes(), batch.body()], has_room)?;
        self.track_batch(&header, marker, now_ms);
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
    pub(super) fn write_or_roll<const N: usize>(
        &mut self,
        parts: [&[u8]; N],
        has_room: bool,
    ) -> Result<(), AppendError> {
        self.roll_is_due |= !has_room;
        if self.roll_is_due {
            return Err(AppendError::NotReady(self.roll_job()));
        }
        let file = self.active().segment.file();
        let write = || file.change(|file| self.write(file, parts));
        match write().or_else(|| file.open_at_once().and_then(|_| write())) {
            Some(outcome) => Ok(outcome?),
            None => Err(AppendError::NotReady(self.open_job())),
        }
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

    fn write<const N: usize>(&self, file: &File, parts: [&[u8]; N]) -> Result<()> {
        let Span { segment, extent } = self.active();
        let path = segment.file().path();
        // A write into part of a page reads the rest of it, with earlier batches, from the disk.
        segment.file().forget_checks_if_evicted(file, extent.size.saturating_sub(1)..extent.size);
        let Err(error) = file.write_all_at(parts, extent.size) else {
            return Ok(());
        };
        Err(match file.set_len(extent.size) {
            Ok(()) => Error::io("append to", path, error),
            Err(error) => self.shared.dir.data_dir().fail("cut a partial batch from", path, error),
        })
    }
}
