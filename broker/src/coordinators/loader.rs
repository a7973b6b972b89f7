//! The coordinator loader: replays a partition, a chunk at a time and off the coordinator's thread.

use std::ops::Range;

use ottla_coordinator::LoadError;
use ottla_coordinator::runtime::{Loader, StateMachine};
use ottla_network::Pool;
use ottla_record::{Batch, LeaderEpoch, Offset};
use ottla_replication::NotLeading;

use crate::partitions::{Batches, FetchPosition, Found, Isolation, Partition, PartitionError};

const CHUNK_BYTES: usize = 1 << 20;

/// Why a shard does not serve.
#[derive(Debug, thiserror::Error)]
pub(super) enum ShardError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Read(#[from] ottla_storage::Error),
    /// Unlike the others, this is not cured by loading again.
    #[error("the batch at offset {offset} cannot be replayed: {error}")]
    Damaged { offset: Offset, error: LoadError },
}

/// Replays all that the log holds now. An earlier leader may have acknowledged records that this
/// one has yet to see committed, so it waits for those too.
pub(super) async fn load<M: StateMachine>(
    partition: &Partition,
    epoch: LeaderEpoch,
    pool: &Pool,
) -> Result<Loader<M>, ShardError> {
    let Range { start, end } = partition.extent(epoch)?;
    let (mut loader, mut offset) = (Loader::default(), start);
    loop {
        let (leader_epoch, isolation) = (Some(epoch), Isolation::Uncommitted);
        let position = FetchPosition { offset, leader_epoch, last_fetched_epoch: None, isolation };
        let fetched = partition.read(position, CHUNK_BYTES, true).await?;
        if let Found::Batches(batches) = fetched.found {
            (loader, offset) = pool.run(move || replay(loader, batches, offset)).await?;
        } else if fetched.high_watermark >= end {
            return Ok(loader);
        } else {
            fetched.more.await.map_err(|_closed| PartitionError::from(NotLeading::NotLeader))?;
        }
    }
}

/// Also gives the offset after `batches`, which begin at `offset`.
fn replay<M: StateMachine>(
    mut loader: Loader<M>,
    batches: Batches,
    mut offset: Offset,
) -> Result<(Loader<M>, Offset), ShardError> {
    let bytes = batches.into_bytes()?;
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let damaged = |error| ShardError::Damaged { offset, error };
        let batch = match Batch::parse(rest) {
            Ok(batch) => batch,
            // The first batch is whole. The next read begins with one that this read cut short.
            Err(ottla_record::BatchError::Incomplete { .. }) if rest.len() < bytes.len() => break,
            Err(error) => return Err(damaged(error.into())),
        };
        loader.replay(&batch).map_err(damaged)?;
        (offset, rest) = (batch.header().next_offset(), &rest[batch.header().size()..]);
    }
    Ok((loader, offset))
}
