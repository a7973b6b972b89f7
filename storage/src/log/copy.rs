//! Appending batches that another log has already given their offsets and epochs.

use ottla_record::{Batch, BatchError, BatchHeader};

use super::{AppendError, Log};
use crate::error::Error;
use crate::{LeaderEpoch, Offset, WriteMode};

/// Batches read from another log, checked and on their way into this one.
#[derive(Clone, Debug)]
pub struct Copies<'a> {
    /// Whole batches, in order.
    rest: &'a [u8],
}

/// Why bytes are not a range of a log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadCopy {
    /// A batch is malformed, or fails its checksum.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// The checksum covers neither a batch's offset nor its epoch, so those are checked by order.
    #[error("the batch at offset {offset}, of leader epoch {epoch}, is out of place")]
    #[non_exhaustive]
    OutOfPlace {
        /// The batch's first offset.
        offset: Offset,
        /// The batch's leader epoch.
        epoch: LeaderEpoch,
    },
}

impl<'a> Copies<'a> {
    /// Checks the bytes of a [`Region`](crate::Region) that was read from `offset`, and leaves out
    /// a last batch that was cut short. This is the costly part of a copy, and needs no log.
    ///
    /// Offsets may be missing only below `compacted`, and no epoch may be later than `epoch`.
    pub fn check(
        bytes: &'a [u8],
        offset: Offset,
        compacted: Offset,
        epoch: LeaderEpoch,
    ) -> Result<Self, BadCopy> {
        let (mut len, mut previous) = (0, None::<BatchHeader>);
        while len < bytes.len() {
            let batch = match Batch::parse(&bytes[len..]) {
                Err(BatchError::Incomplete { .. }) if len > 0 => break,
                batch => batch?,
            };
            batch.verify_checksum()?;
            let header = batch.header();
            let (base, next) =
                (header.base_offset(), previous.map_or(offset, |it| it.next_offset()));
            let follows = match previous {
                Some(previous) => base >= next && header.leader_epoch() >= previous.leader_epoch(),
                None => header.next_offset() > offset && base >= Offset::ZERO,
            };
            if !follows || base > next.max(compacted) || header.leader_epoch() > epoch {
                return Err(BadCopy::OutOfPlace { offset: base, epoch: header.leader_epoch() });
            }
            (len, previous) = (len + header.size(), Some(*header));
        }
        Ok(Self { rest: &bytes[..len] })
    }

    /// Where the next batch begins, if any is left.
    pub fn next_offset(&self) -> Option<Offset> {
        self.headers().next().map(|header| header.base_offset())
    }

    /// Whether they can go on from a log that ends at `end`, which no batch may lie across.
    pub fn fit(&self, end: Offset) -> bool {
        self.headers().next().is_none_or(|first| first.base_offset() >= end || first.is_filler())
    }

    fn headers(&self) -> impl Iterator<Item = BatchHeader> + use<'a> {
        self.batches().map(|batch| *batch.header())
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = Batch<'a>> + use<'a> {
        let mut rest = self.rest;
        std::iter::from_fn(move || {
            let batch = Batch::parse(rest).ok()?;
            rest = &rest[batch.header().size()..];
            Some(batch)
        })
    }
}

impl Log {
    /// Appends `copies` as they are, in as few writes as the segments allow, and leaves in it what
    /// remains after an error. They must [fit](Copies::fit) the end offset.
    ///
    /// Offsets that compaction has removed from the other log are taken up by batches without
    /// records, so that recovery can go on holding any gap to be damage. `epochs` are that log's
    /// [compacted epochs](Self::compacted_epochs).
    ///
    /// # Errors
    /// Only [`AppendError::NotReady`] and [`AppendError::Storage`]: producers are not checked
    /// again.
    pub fn append_copies(
        &mut self,
        copies: &mut Copies<'_>,
        epochs: &[(LeaderEpoch, Offset)],
        now_ms: i64,
        mode: WriteMode,
    ) -> Result<(), AppendError> {
        while let Some(first) = copies.headers().next() {
            self.check_appendable(first.leader_epoch())?;
            let end = self.end_offset();
            if !copies.fit(end) {
                let problem = format!("it ends at offset {end}, inside a batch to be copied");
                return Err(Error::invalid(self.path(), problem).into());
            }
            if first.base_offset() == end {
                let written = self.append_run(copies, now_ms, mode)?;
                copies.rest = &copies.rest[written..];
            } else if first.next_offset() <= end {
                copies.rest = &copies.rest[first.size()..];
            } else {
                let filler = self.filler_before(&first, epochs);
                self.append_run(&Copies { rest: filler.as_bytes() }, now_ms, mode)?;
            }
        }
        Ok(())
    }

    /// Stands for missing offsets from the end on, of one epoch only: were an epoch to seem longer
    /// here than it was, a later follower could keep records of it that were never committed.
    fn filler_before(&self, next: &BatchHeader, epochs: &[(LeaderEpoch, Offset)]) -> BatchHeader {
        let end = self.end_offset();
        let until = if next.base_offset() > end { next.base_offset() } else { next.next_offset() };
        let until =
            epochs.iter().map(|&(_, first)| first).filter(|&it| it > end).fold(until, Offset::min);
        let begun =
            epochs.iter().filter(|&&(_, first)| first <= end).map(|&(epoch, _)| epoch).max();
        let epoch = begun
            .max(self.last_epoch())
            .map_or(next.leader_epoch(), |it| it.min(next.leader_epoch()));
        BatchHeader::filler(end..until, epoch)
    }

    /// Makes one write of the batches that follow on and fit the segment. Returns their size.
    fn append_run(
        &mut self,
        copies: &Copies<'_>,
        now_ms: i64,
        mode: WriteMode,
    ) -> Result<usize, AppendError> {
        let before = self.active().extent;
        let mut extent = before;
        for header in copies.headers() {
            if header.base_offset() != extent.end || !self.has_room(&extent, &header, now_ms) {
                break;
            }
            extent.note_arrival(&header, now_ms);
            extent.push(&header, self.options.index_interval_bytes);
        }
        let run = Copies { rest: &copies.rest[..(extent.size - before.size) as usize] };
        self.write_or_roll([run.rest, &[]], extent.end, !run.rest.is_empty(), mode)?;
        run.batches().for_each(|batch| self.track_batch(batch.header(), batch.marker(), now_ms));
        self.note_append(mode);
        Ok(run.rest.len())
    }
}
