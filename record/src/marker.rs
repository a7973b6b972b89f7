//! The control batch that ends a transaction in one log.

use crate::{Batch, BatchBuilder, BatchHeader, Compression, ProducerId, ValidBatch};

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// Readers of committed records leave its records out.
    Abort,
    /// They see them.
    Commit,
}

/// The one record of a control batch. It ends all that its producer has written since its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    decision: Decision,
    coordinator_epoch: i32,
}

impl Marker {
    /// The marker of a coordinator that leads its own log in `coordinator_epoch`.
    pub fn new(decision: Decision, coordinator_epoch: i32) -> Self {
        Self { decision, coordinator_epoch }
    }

    /// Reads the marker in `body`, which is all that follows `header`. `None` for any other batch,
    /// such as a control batch that compaction has emptied.
    pub fn read(header: &BatchHeader, mut body: &[u8]) -> Option<Self> {
        if !header.is_control() || header.compression() != Compression::None {
            return None;
        }
        // Both key and value begin with a version. Later ones only add fields.
        let record = header.read_record(&mut body, 0).ok()?;
        let decision = match record.key()?.get(2..4)? {
            [0, 0] => Decision::Abort,
            [0, 1] => Decision::Commit,
            _ => return None,
        };
        let epoch = record.value()?.get(2..6)?.try_into().ok()?;
        Some(Self::new(decision, i32::from_be_bytes(epoch)))
    }

    /// How the transaction ends.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// A log refuses the marker of a coordinator older than one that it has heard from.
    pub fn coordinator_epoch(&self) -> i32 {
        self.coordinator_epoch
    }

    /// The control batch that carries it for `producer` in that producer's `epoch`, dated `now_ms`.
    pub fn to_batch(self, producer: ProducerId, epoch: i16, now_ms: i64) -> ValidBatch {
        let key = [0, 0, 0, u8::from(self.decision == Decision::Commit)];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(Compression::None).on_behalf_of(producer, epoch);
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        let batch = builder.finish().expect("a marker is one small record");
        let mut header = batch.header().controlling();
        header.seal(batch.body());
        ValidBatch::new(header, batch.into_body())
    }
}

impl Batch<'_> {
    /// The marker in this batch, if it holds one. See [`Marker::read`].
    pub fn marker(&self) -> Option<Marker> {
        Marker::read(self.header(), self.body())
    }
}
