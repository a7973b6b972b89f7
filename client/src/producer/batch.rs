//! A batch, from its first record to its outcome.

use std::ops::Range;
use std::sync::Arc;

use ottla_record::{BatchBuilder, Compression, ProducerId, ValidBatch};
use tokio::time::Instant;

use super::delivery::{Failure, Owner, ProduceResult};
use crate::Error;

/// What the halves of a batch share, if it has to be split.
pub(super) struct BatchOrigin {
    /// Later batches have greater ids.
    pub(super) id: u64,
    pub(super) opened_at: Instant,
    pub(super) result: Arc<ProduceResult>,
    /// Who queued the records, from each of these indexes on.
    pub(super) owners: Vec<(u32, Owner)>,
}

/// A batch that still takes records.
pub(super) struct OpenBatch {
    pub(super) origin: BatchOrigin,
    pub(super) builder: BatchBuilder,
    pub(super) records: u32,
    /// What its records took of the producer's buffer.
    pub(super) reserved_bytes: usize,
}

/// Names a batch among those of its partition, also after a split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchKey {
    origin_id: u64,
    first_record: u32,
}

/// The producer id, epoch and sequence by which a broker recognises a batch that is sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchSequence {
    pub(super) producer_id: i64,
    pub(super) epoch: i16,
    pub(super) base_sequence: i32,
    pub(super) is_transactional: bool,
}

pub(super) struct ProducerBatch {
    pub(super) origin: Arc<BatchOrigin>,
    /// Which of the origin's records it holds.
    pub(super) records: Range<u32>,
    pub(super) sequence: Option<BatchSequence>,
    pub(super) is_in_flight: bool,
    /// Whether an attempt ended with no response, so that the broker may have written it.
    pub(super) is_in_doubt: bool,
    /// Exactly one of `builder` and `sealed` is `Some`.
    builder: Option<BatchBuilder>,
    sealed: Option<ValidBatch>,
}

impl BatchSequence {
    /// Sequences wrap round to 0.
    pub(super) fn after(self, records: usize) -> Self {
        Self { base_sequence: self.base_sequence.wrapping_add(records as i32) & i32::MAX, ..self }
    }
}

impl From<OpenBatch> for ProducerBatch {
    fn from(open_batch: OpenBatch) -> Self {
        Self::new(Arc::new(open_batch.origin), 0..open_batch.records, open_batch.builder)
    }
}

impl ProducerBatch {
    fn new(origin: Arc<BatchOrigin>, records: Range<u32>, builder: BatchBuilder) -> Self {
        Self {
            origin,
            records,
            sequence: None,
            is_in_flight: false,
            is_in_doubt: false,
            builder: Some(builder),
            sealed: None,
        }
    }

    pub(super) fn key(&self) -> BatchKey {
        BatchKey { origin_id: self.origin.id, first_record: self.records.start }
    }

    /// Its size, before compression until it has been sealed.
    pub(super) fn size(&self) -> usize {
        let sealed = self.sealed.as_ref().map(|batch| batch.header().size());
        sealed.or(self.builder.as_ref().map(BatchBuilder::size)).expect("it has one of the two")
    }

    /// Its bytes, which are the same in every attempt.
    pub(super) fn seal(&mut self) -> &ValidBatch {
        self.sealed.get_or_insert_with(|| {
            let mut builder =
                self.builder.take().expect("a batch that is not sealed has its builder");
            if let Some(BatchSequence { producer_id, epoch, base_sequence, is_transactional }) =
                self.sequence
            {
                builder = builder.producer(ProducerId::new(producer_id), epoch, base_sequence);
                if is_transactional {
                    builder = builder.transactional();
                }
            }
            builder.finish().expect("the options keep a batch within the format")
        })
    }

    /// Lets the batch be sent under another epoch and sequence. It must certainly not be written,
    /// or it would be written twice.
    pub(super) fn clear_sequence(&mut self) {
        if self.sealed.is_some() {
            *self = self.slice(self.records.clone());
        }
        self.sequence = None;
    }

    /// Two batches that take the same sequences as this one.
    pub(super) fn split(mut self) -> [Self; 2] {
        let Range { start, end } = self.records;
        let middle = start.midpoint(end);
        [start..middle, middle..end].map(|records| {
            let sequence =
                self.sequence.map(|sequence| sequence.after((records.start - start) as usize));
            Self { sequence, ..self.slice(records) }
        })
    }

    /// The memory of an uncompressed batch, for the next to use.
    pub(super) fn into_buffer(self) -> Option<Vec<u8>> {
        let sealed =
            self.sealed.filter(|batch| batch.header().compression() == Compression::None)?;
        Some(sealed.into_body().try_into_mut().ok()?.into())
    }

    pub(super) fn failures(&self, error: &Error) -> impl Iterator<Item = Failure> {
        let BatchOrigin { result, owners, .. } = &*self.origin;
        let ends = owners.iter().skip(1).map(|(first, _)| *first).chain([u32::MAX]);
        owners.iter().zip(ends).filter_map(move |((first, owner), end)| {
            let records = self.records.start.max(*first)..self.records.end.min(end);
            let (result, owner, error) = (result.clone(), owner.clone(), error.clone());
            (!records.is_empty()).then_some(Failure { result, records, owner, error })
        })
    }

    fn slice(&mut self, records: Range<u32>) -> Self {
        const OURS: &str = "a batch that was built here can be read";
        let bytes = self.seal().to_bytes();
        let whole = ottla_record::Batch::parse(&bytes).expect(OURS);
        let mut builder = BatchBuilder::new(whole.header().compression());
        let all = whole.records(usize::MAX).expect(OURS);
        let skipped = records.start - self.records.start;
        for record in all.iter().skip(skipped as usize).take(records.len()) {
            let record = record.expect(OURS);
            let headers =
                record.headers().map(|(key, value)| (str::from_utf8(key).expect(OURS), value));
            builder.push(
                record.timestamp(),
                record.key(),
                record.value(),
                &Vec::from_iter(headers),
            );
        }
        Self::new(self.origin.clone(), records, builder)
    }
}
