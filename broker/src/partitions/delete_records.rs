//! Raising a partition's log start offset, and removing what then lies below it.

use futures_util::future::OptionFuture;
use ottla_replication::{DeleteError, NotLeading, Offset};
use ottla_storage::Error;

use super::{IoClass, Partition, PartitionError};

/// Removals that free more than this take turns. Side by side they would keep the disk and every
/// core from the writes that wait for a sync.
const LARGE_REMOVAL_BYTES: u64 = 8 << 20;

impl Partition {
    /// Deletes the records below `offset`, or all that are committed. Gives the log start offset,
    /// once it is durable and the space is free.
    pub(crate) async fn delete_records(
        &self,
        offset: Option<Offset>,
    ) -> Result<Offset, PartitionError> {
        let start = self.mutate(|state| {
            state.replica.delete_records(offset).map(|()| state.replica.log().start_offset())
        });
        let start = start.map_err(|refusal| match refusal {
            DeleteError::NotLeading(why) => self.not_leading(why),
            DeleteError::OutOfRange => PartitionError::OutOfRange,
        })?;
        let removed = self.finish_removal(IoClass::Foreground).await;
        removed.map_err(|error| self.data_dir.report(&error))?;
        Ok(start)
    }

    /// Waits until no replica in the ISR could bring back a record below `start`.
    pub(crate) async fn deleted_by_all(&self, start: Offset) -> Result<(), PartitionError> {
        loop {
            let (deleted, changed) =
                self.inspect(|state| (state.replica.deleted_by_all(), self.next_change(state)));
            match deleted {
                Some(deleted) if deleted >= start => return Ok(()),
                Some(_) => changed.await.expect("the list is never closed"),
                None => return Err(self.not_leading(NotLeading::NotLeader)),
            }
        }
    }

    /// Whether its next checkpoint would free so much that it should wait for its turn.
    pub(crate) fn has_large_removal(&self) -> bool {
        self.inspect(|state| state.replica.log().obsolete_bytes()) > LARGE_REMOVAL_BYTES
    }

    /// Brings the disk up to date with what has left the log.
    pub(crate) async fn finish_removal(&self, class: IoClass) -> Result<(), Error> {
        loop {
            let turn = self.has_large_removal().then(|| self.data_dir.large_removal.lock());
            let _turn = OptionFuture::from(turn).await;
            match self.mutate(|state| state.replica.begin_removal()) {
                Some(job) => self.run(class, job).await?,
                None => return Ok(()),
            }
        }
    }
}
