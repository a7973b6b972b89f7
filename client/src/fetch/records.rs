//! The records that an application is to see in what one fetch brought of one partition.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use ottla_protocol::fetch::AbortedTransaction;
use ottla_record::{Batch, BatchError};

use super::record::DecodedBatch;
use super::validation::end_of;
use super::{FetchedRecord, Options, Position};
use crate::{Error, ErrorKind, Result, TopicPartition};

pub(crate) struct Records {
    partition: TopicPartition,
    /// Whole batches that have not been opened.
    batches: Bytes,
    open: Option<CurrentBatch>,
    position: Position,
    stop: i64,
    /// Those that start last come first.
    aborted: Vec<AbortedTransaction>,
    /// The producers that are in an aborted transaction at the position.
    aborting: BTreeSet<i64>,
    checks_crcs: bool,
    max_decompressed_bytes: usize,
}

struct CurrentBatch {
    batch: Arc<DecodedBatch>,
    at: usize,
    index: i32,
    count: i32,
    /// That of the record before, or -1.
    last_offset: i64,
}

pub(super) fn corrupt(partition: &TopicPartition, offset: i64, error: impl Display) -> Error {
    let message = format!("partition {partition} cannot be read at offset {offset}: {error}");
    Error::new(ErrorKind::Corrupt, message)
}

impl Records {
    pub(super) fn new(
        partition: TopicPartition,
        batches: Bytes,
        from: Position,
        stop: i64,
        mut aborted: Vec<AbortedTransaction>,
        options: &Options,
    ) -> Self {
        aborted.sort_unstable_by_key(|transaction| -transaction.first_offset);
        Self {
            partition,
            batches,
            open: None,
            position: from,
            stop,
            aborted,
            aborting: BTreeSet::new(),
            checks_crcs: options.checks_crcs,
            max_decompressed_bytes: options.max_decompressed_bytes,
        }
    }

    pub(super) fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Past all that has been given or stepped over.
    pub(crate) fn position(&self) -> Position {
        self.position
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<FetchedRecord>> {
        loop {
            let Some(open) = self.open.as_mut().filter(|open| open.index < open.count) else {
                match self.open_next() {
                    Ok(true) => continue,
                    Ok(false) => return Ok(None),
                    Err(error) => {
                        return Err(corrupt(&self.partition, self.position.offset, error));
                    }
                }
            };
            let (at, bytes) = (open.at, &open.batch.bytes);
            let mut rest = &bytes[at..];
            let record = open.batch.header.read_record(&mut rest, open.index);
            let record = record.map_err(|e| corrupt(&self.partition, self.position.offset, e))?;
            (open.at, open.index) = (bytes.len() - rest.len(), open.index + 1);
            let offset = record.offset().get();
            if offset <= std::mem::replace(&mut open.last_offset, offset) {
                let problem = "the offsets go back within a batch";
                return Err(corrupt(&self.partition, self.position.offset, problem));
            }
            if offset >= self.stop {
                (open.index, self.batches) = (open.count, Bytes::new());
            } else if offset >= self.position.offset {
                let record = FetchedRecord::new(&open.batch, at, &record);
                self.position = Position { offset: offset + 1, ..record.position() };
                return Ok(Some(record));
            }
        }
    }

    /// Goes by each batch's own last offset, since compaction may have taken the records there.
    #[cold]
    fn open_next(&mut self) -> Result<bool, BatchError> {
        if let Some(done) = self.open.take() {
            self.step_past(&done.batch.header);
        }
        while !self.batches.is_empty() && self.position.offset < self.stop {
            let batch = Batch::parse(&self.batches)?;
            let header = *batch.header();
            if self.checks_crcs {
                batch.verify_checksum()?;
            }
            let last = header.last_offset().get();
            while let Some(begun) = self.aborted.pop_if(|next| next.first_offset <= last) {
                self.aborting.insert(begun.producer_id);
            }
            let producer =
                header.producer().filter(|_| header.is_transactional()).map(|p| p.id().get());
            let is_aborted = producer.is_some_and(|id| self.aborting.contains(&id));
            if let Some(id) = producer.filter(|_| header.is_control()) {
                self.aborting.remove(&id);
            }
            // An empty batch may still name a codec, though it has no bytes to decompress.
            let is_empty = header.record_count() == 0;
            if header.is_control() || is_aborted || is_empty || last < self.position.offset {
                self.step_past(&header);
            } else {
                let bytes = match batch.records(self.max_decompressed_bytes)?.into_bytes() {
                    Cow::Borrowed(bytes) => self.batches.slice_ref(bytes),
                    Cow::Owned(bytes) => bytes.into(),
                };
                let batch =
                    Arc::new(DecodedBatch { partition: self.partition.clone(), header, bytes });
                self.open = Some(CurrentBatch {
                    batch,
                    at: 0,
                    index: 0,
                    count: header.record_count(),
                    last_offset: -1,
                });
            }
            self.batches.advance(header.size());
            if self.open.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn step_past(&mut self, header: &ottla_record::BatchHeader) {
        let end = end_of(header);
        if end.offset > self.position.offset {
            self.position = Position { offset: end.offset.min(self.stop), ..end };
        }
    }
}

#[cfg(test)]
mod tests {
    use ottla_record::{BatchBuilder, Compression, LeaderEpoch, Offset, ProducerId};

    use super::*;
    use crate::fetch::validation::{Expected, valid_prefix};

    const TRANSACTIONAL: u8 = 1 << 4;
    const MARKER: u8 = TRANSACTIONAL | 1 << 5;

    /// One record at each of `offset` and the next.
    fn batch(offset: i64, producer: i64, flags: u8) -> Vec<u8> {
        let mut builder =
            BatchBuilder::new(Compression::None).producer(ProducerId::new(producer), 0, 0);
        (0..2).for_each(|_| builder.push(0, None, Some(b"value"), &[]));
        let batch = builder.finish().unwrap();
        let header = batch.header().placed_at(Offset::new(offset), LeaderEpoch::ZERO);
        let mut bytes = [header.as_bytes(), batch.body()].concat();
        bytes[22] |= flags;
        let checksum = crc_fast::crc32_iscsi(&bytes[21..]);
        bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    /// The offsets given from `from` on, and how that ends.
    fn read(
        bytes: Vec<u8>,
        from: i64,
        aborted: &[(i64, i64)],
    ) -> (Vec<i64>, Result<i64, ErrorKind>) {
        let aborted = aborted
            .iter()
            .map(|&(producer_id, first_offset)| AbortedTransaction { producer_id, first_offset });
        let (partition, whole) = (TopicPartition::new("t", 0), Bytes::from(bytes));
        let expected = Expected { offset: from, is_boundary: false, high_watermark: i64::MAX };
        let whole = whole.slice(..valid_prefix(&whole, expected).unwrap().unwrap().0);
        let mut records = Records::new(
            partition,
            whole,
            Position::new(from),
            i64::MAX,
            aborted.collect(),
            &Options::default(),
        );
        let mut offsets = Vec::new();
        loop {
            match records.next() {
                Ok(Some(record)) => offsets.push(record.offset()),
                end => {
                    return (
                        offsets,
                        end.map(|_| records.position().offset).map_err(|error| error.kind()),
                    );
                }
            }
        }
    }

    #[test]
    fn aborted_records_and_markers_are_stepped_over() {
        let batches = [
            (1, TRANSACTIONAL),
            (2, TRANSACTIONAL),
            (1, MARKER),
            (1, TRANSACTIONAL),
            (1, MARKER),
            (2, MARKER),
        ];
        let bytes = (0..)
            .step_by(2)
            .zip(batches)
            .flat_map(|(offset, (producer, flags))| batch(offset, producer, flags));
        assert_eq!(read(bytes.collect(), 0, &[(1, 0)]), (vec![2, 3, 6, 7], Ok(12)));
    }

    #[test]
    fn records_before_the_position_and_a_batch_that_is_cut_short_are_left_out() {
        let mut bytes = [0, 10, 12, 14].map(|offset| batch(offset, 1, 0)).concat();
        bytes.pop();
        assert_eq!(read(bytes, 1, &[]), (vec![1, 10, 11, 12, 13], Ok(14)));
    }

    #[test]
    fn a_damaged_batch_is_an_error_after_the_sound_ones() {
        let mut bytes = [batch(0, 1, 0), batch(2, 1, 0)].concat();
        *bytes.iter_mut().nth_back(2).unwrap() ^= 1;
        assert_eq!(read(bytes, 0, &[]), (vec![0, 1], Err(ErrorKind::Corrupt)));
    }
}
