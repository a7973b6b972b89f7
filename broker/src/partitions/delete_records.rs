//! Raising a partition's log start offset, and removing what then lies below it.

use ottla_replication::{DeleteError, NotLeading, Offset};
use ottla_storage::Error;

use super::{IoClass, Partition, PartitionError};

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

    /// Brings the disk up to date with what has left the log.
    pub(crate) async fn finish_removal(&self, class: IoClass) -> Result<(), Error> {
        while let Some(job) = self.mutate(|state| state.replica.begin_removal()) {
            self.run(class, job).await?;
        }
        Ok(())
    }
}
