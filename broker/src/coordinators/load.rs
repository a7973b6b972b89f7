//! Replaying a partition, a chunk at a time and off the coordinator's thread.

use std::ops::Range;

use ottla_coordinator::LoadError;
use ottla_network::Pool;
use ottla_record::{Batch, LeaderEpoch, Offset};
use ottla_replication::NotLeading;

use super::Machine;
use crate::partitions::{Batches, FetchPosition, Found, Isolation, Partition, PartitionError};

const CHUNK_BYTES: usize = 1 << 20;

/// Why a shard does not serve.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Read(#[from] ottla_storage::Error),
    /// Unlike the others, this does not pass.
    #[error("the batch at offset {offset} cannot be replayed: {error}")]
    Damaged { offset: Offset, error: LoadError },
}

/// Replays all that the log holds now. An earlier leader may have acknowledged records that this
/// one has yet to see committed, so it waits for those too.
pub(super) async fn load<M: Machine>(
    partition: &Partition,
    epoch: LeaderEpoch,
    pool: &Pool,
) -> Result<M::Loader, Fault> {
    let Range { start, end } = partition.extent(epoch)?;
    let (mut loader, mut offset) = (M::Loader::default(), start);
    loop {
        let (leader_epoch, isolation) = (Some(epoch), Isolation::Uncommitted);
        let position = FetchPosition { offset, leader_epoch, last_fetched_epoch: None, isolation };
        let fetched = partition.read(position, CHUNK_BYTES, true).await?;
        if let Found::Batches(batches) = fetched.found {
            (loader, offset) = pool.run(move || replay::<M>(loader, batches, offset)).await?;
        } else if fetched.high_watermark >= end {
            return Ok(loader);
        } else {
            fetched.more.await.map_err(|_closed| PartitionError::from(NotLeading::NotLeader))?;
        }
    }
}

/// Also gives the offset after `batches`, which begin at `offset`.
fn replay<M: Machine>(
    mut loader: M::Loader,
    batches: Batches,
    mut offset: Offset,
) -> Result<(M::Loader, Offset), Fault> {
    let bytes = batches.into_bytes()?;
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let damaged = |error| Fault::Damaged { offset, error };
        let batch = match Batch::parse(rest) {
            Ok(batch) => batch,
            // The first batch is whole. The next read begins with one that this read cut short.
            Err(ottla_record::BatchError::Incomplete { .. }) if rest.len() < bytes.len() => break,
            Err(error) => return Err(damaged(error.into())),
        };
        M::replay(&mut loader, &batch).map_err(damaged)?;
        (offset, rest) = (batch.header().next_offset(), &rest[batch.header().size()..]);
    }
    Ok((loader, offset))
}
