//! Removing a partition's oldest records, on request or by its topic's limits.

use std::convert::Infallible;
use std::time::Duration;

use ottla_replication::{DeleteError, NotLeading, Offset};
use ottla_storage::Error;
use tokio::time::sleep;

use super::{DataDir, Partition, PartitionError, Partitions};

/// So that a node which restarts more often than it checks still deletes.
const FIRST_CHECK_WITHIN: Duration = Duration::from_secs(30);

/// Applies every partition's limits at each `interval`.
pub(super) async fn run(partitions: &Partitions, interval: Duration) -> Infallible {
    sleep(interval.min(FIRST_CHECK_WITHIN)).await;
    loop {
        for data_dir in partitions.data_dirs() {
            apply(partitions, data_dir).await;
        }
        sleep(interval).await;
    }
}

/// Applies the limits of the partitions in `data_dir`, one at a time.
pub(super) async fn apply(partitions: &Partitions, data_dir: &DataDir) {
    for partition in
        partitions.all().iter().filter(|partition| partition.data_dir.id == data_dir.id)
    {
        let expiry_ms = partitions.time().expiry_ms;
        partition.change(|replica| replica.apply_retention(expiry_ms));
        // This also finishes a removal that failed, or whose requester went away.
        if let Err(error) = partition.finish_removal().await {
            data_dir.report(&error);
        }
    }
}

impl Partition {
    /// Deletes the records below `offset`, or all that are committed. Gives the start offset, once
    /// it is durable and the space is free.
    pub(crate) async fn delete_records(
        &self,
        offset: Option<Offset>,
    ) -> Result<Offset, PartitionError> {
        let start = self
            .change(|replica| replica.delete_records(offset).map(|()| replica.log().start_offset()))
            .map_err(|refusal| match refusal {
                DeleteError::NotLeading(why) => self.not_leading(why),
                DeleteError::OutOfRange => PartitionError::OutOfRange,
            })?;
        self.finish_removal().await.map_err(|error| self.data_dir.report(&error))?;
        Ok(start)
    }

    /// Waits until no replica in sync could bring back a record below `start`.
    pub(crate) async fn deleted_by_all(&self, start: Offset) -> Result<(), PartitionError> {
        loop {
            let news = {
                let state = self.lock();
                match state.replica.deleted_by_all() {
                    Some(deleted) if deleted >= start => return Ok(()),
                    Some(_) => self.next_news(&state),
                    None => return Err(self.not_leading(NotLeading::NotLeader)),
                }
            };
            news.await.expect("a partition's news never ends");
        }
    }

    /// Brings the disk up to date with what has left the log.
    pub(super) async fn finish_removal(&self) -> Result<(), Error> {
        loop {
            let Some(job) = self.lock().replica.begin_removal() else { return Ok(()) };
            self.run(job).await?;
        }
    }
}
