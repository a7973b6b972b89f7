//! Appending to a partition.

use std::sync::Arc;

use ottla_network::Watch;
use ottla_record::{Offset, TimestampType, ValidBatch};
use ottla_replication::{AppendError, NotLeading};
use ottla_storage::AppendError as LogError;

use super::{Partition, PartitionError, Space};

/// A batch that is in the log, though maybe not yet committed.
pub(crate) struct Written {
    pub(crate) base_offset: Offset,
    /// The time stored for the batch, if the producer cannot know it. As in Kafka, that includes
    /// any retry.
    pub(crate) append_time_ms: Option<i64>,
    pub(crate) log_start: Offset,
    /// `None` if it is committed already, or if nobody asked.
    pub(crate) commit: Option<Commit>,
}

/// The wait for the high watermark to pass a batch.
pub(crate) struct Commit {
    partition: Arc<Partition>,
    watch: Watch,
}

impl Commit {
    pub(crate) async fn wait(self) -> Result<(), PartitionError> {
        self.watch.await.map_err(|_closed| self.partition.not_leading(NotLeading::NotLeader))
    }
}

impl Partition {
    /// Ready at once, unless the log must first open a file or the free space is due a check.
    pub(crate) async fn append(
        self: &Arc<Self>,
        batch: &ValidBatch,
        wants_commit: bool,
        space: Space,
        now_ms: i64,
    ) -> Result<Written, PartitionError> {
        loop {
            // Again after a chore: a measurement made meanwhile knew nothing of this batch.
            self.folder.claim_space(batch.header().size(), space).await?;
            let refusal = match self.try_append(batch, wants_commit, now_ms) {
                Ok(written) => return Ok(written),
                Err(AppendError::NotLeading(why)) => return Err(self.not_leading(why)),
                Err(AppendError::Log(refusal)) => refusal,
            };
            return Err(match refusal {
                LogError::NotReady(chore) => match self.run(chore).await {
                    Ok(()) => continue,
                    Err(error) => self.folder.report(&error),
                },
                LogError::LargerThanSegment => PartitionError::LargerThanSegment,
                LogError::OutOfOrderSequence { .. } => {
                    PartitionError::OutOfOrder(refusal.to_string())
                }
                LogError::StaleProducerEpoch { .. } => {
                    PartitionError::StaleProducer(refusal.to_string())
                }
                LogError::Storage(error) => self.folder.report(&error),
            });
        }
    }

    pub(crate) fn log_start(&self) -> Offset {
        self.status().log_start
    }

    fn try_append(
        self: &Arc<Self>,
        batch: &ValidBatch,
        wants_commit: bool,
        now_ms: i64,
    ) -> Result<Written, AppendError> {
        let mut state = self.lock();
        let appended = state.replica.append(batch, now_ms)?;
        let offsets = appended.offsets();
        if !wants_commit {
            state.acknowledged_early = state.acknowledged_early.max(offsets.end);
        }
        let must_wait = wants_commit && state.replica.high_watermark() < offsets.end;
        let watch = must_wait.then(|| state.committed.watch(offsets.end.get()));
        let log_start = state.replica.log().start_offset();
        self.carry_on(state);

        let is_stamped = batch.header().timestamp_type() == TimestampType::LogAppendTime;
        Ok(Written {
            base_offset: offsets.start,
            append_time_ms: (is_stamped || appended.is_duplicate())
                .then(|| appended.max_timestamp()),
            log_start,
            commit: watch.map(|watch| Commit { partition: self.clone(), watch }),
        })
    }
}
