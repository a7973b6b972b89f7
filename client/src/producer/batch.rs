//! A batch, from its first record to its outcome.

use std::ops::Range;
use std::sync::Arc;

use ottla_record::{BatchBuilder, Compression, ProducerId, ValidBatch};
use tokio::time::Instant;

use super::delivery::{Failure, Fate, Owner};
use crate::Error;

/// What the pieces of a batch share, if it has to be split.
pub(super) struct Origin {
    /// Later batches have greater ones.
    pub(super) id: u64,
    pub(super) opened_at: Instant,
    pub(super) fate: Arc<Fate>,
    /// Who queued the records, from each of these indexes on.
    pub(super) owners: Vec<(u32, Owner)>,
}

/// A batch that still takes records.
pub(super) struct Draft {
    pub(super) origin: Origin,
    pub(super) builder: BatchBuilder,
    pub(super) records: u32,
    /// What its records took of the producer's buffer.
    pub(super) reserved_bytes: usize,
}

/// What lets a broker recognise a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) producer: i64,
    pub(super) epoch: i16,
    pub(super) sequence: i32,
    pub(super) is_transactional: bool,
}

pub(super) struct Batch {
    pub(super) origin: Arc<Origin>,
    /// Which of the origin's records it holds.
    pub(super) records: Range<u32>,
    pub(super) stamp: Option<Stamp>,
    pub(super) is_in_flight: bool,
    /// Whether an attempt has ended without the broker's word.
    pub(super) is_in_doubt: bool,
    /// Exactly one of these two is there.
    builder: Option<BatchBuilder>,
    sealed: Option<ValidBatch>,
}

impl Stamp {
    /// Sequences wrap round to 0.
    pub(super) fn after(self, records: usize) -> Self {
        Self { sequence: self.sequence.wrapping_add(records as i32) & i32::MAX, ..self }
    }
}

impl From<Draft> for Batch {
    fn from(draft: Draft) -> Self {
        Self::new(Arc::new(draft.origin), 0..draft.records, draft.builder)
    }
}

impl Batch {
    fn new(origin: Arc<Origin>, records: Range<u32>, builder: BatchBuilder) -> Self {
        let (is_in_flight, is_in_doubt) = (false, false);
        Self {
            origin,
            records,
            stamp: None,
            is_in_flight,
            is_in_doubt,
            builder: Some(builder),
            sealed: None,
        }
    }

    /// Names it among the batches of its partition.
    pub(super) fn key(&self) -> (u64, u32) {
        (self.origin.id, self.records.start)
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
            if let Some(Stamp { producer, epoch, sequence, is_transactional }) = self.stamp {
                builder = builder.producer(ProducerId::new(producer), epoch, sequence);
                if is_transactional {
                    builder = builder.transactional();
                }
            }
            builder.finish().expect("the options keep a batch within the format")
        })
    }

    /// Lets a batch that is certainly not written go out under another stamp.
    pub(super) fn unstamp(&mut self) {
        if self.sealed.is_some() {
            *self = self.piece(self.records.clone());
        }
        self.stamp = None;
    }

    /// Two batches that take the same sequences as this one.
    pub(super) fn halves(mut self) -> [Self; 2] {
        let Range { start, end } = self.records;
        let middle = start.midpoint(end);
        [start..middle, middle..end].map(|records| {
            let stamp = self.stamp.map(|stamp| stamp.after((records.start - start) as usize));
            Self { stamp, ..self.piece(records) }
        })
    }

    /// The memory of an uncompressed batch, for the next to use.
    pub(super) fn into_buffer(self) -> Option<Vec<u8>> {
        let sealed =
            self.sealed.filter(|batch| batch.header().compression() == Compression::None)?;
        Some(sealed.into_body().try_into_mut().ok()?.into())
    }

    pub(super) fn failures(&self, error: &Error) -> impl Iterator<Item = Failure> {
        let Origin { fate, owners, .. } = &*self.origin;
        let ends = owners.iter().skip(1).map(|(first, _)| *first).chain([u32::MAX]);
        owners.iter().zip(ends).filter_map(move |((first, owner), end)| {
            let records = self.records.start.max(*first)..self.records.end.min(end);
            let (fate, owner, error) = (fate.clone(), owner.clone(), error.clone());
            (!records.is_empty()).then_some(Failure { fate, records, owner, error })
        })
    }

    fn piece(&mut self, records: Range<u32>) -> Self {
        const OURS: &str = "a batch that was built here can be read";
        let bytes = self.seal().to_bytes();
        let whole = ottla_record::Batch::parse(&bytes).expect(OURS);
        let mut builder = BatchBuilder::new(whole.header().compression());
        let (all, skipped) =
            (whole.records(usize::MAX).expect(OURS), records.start - self.records.start);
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
