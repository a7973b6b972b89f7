//! Appending to a partition.

use std::sync::Arc;

use ottla_network::Watch;
use ottla_record::{LeaderEpoch, Offset, TimestampType, ValidBatch};
use ottla_replication::{AppendError, NotLeading};
use ottla_storage::AppendError as LogError;

use super::{Partition, PartitionError, Space};

/// Who appends a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    /// A producer with acks=0 or acks=1.
    Hasty,
    /// A producer with acks=all.
    Patient,
    /// A coordinator, whose state stands for the log as of this epoch. It waits for the commit, and
    /// may use the disk's reserve, so that consumers can go on while a full disk waits for room.
    Coordinator(LeaderEpoch),
    /// The end of a transaction, which waits and uses the reserve likewise. A coordinator's marker
    /// says which leadership it is meant for and where it was decided. An operator's says neither.
    Marker { epoch: Option<LeaderEpoch>, decided_at: Option<Offset> },
}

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
    epoch: LeaderEpoch,
    is_local: bool,
    watch: Watch,
}

impl Commit {
    /// Whether it waits for this node's disk and nothing else.
    pub(crate) fn is_local(&self) -> bool {
        self.is_local
    }

    pub(crate) async fn wait(self) -> Result<(), PartitionError> {
        self.watch.await.map_err(|_closed| {
            let leading = self.partition.lock().replica.check_leading(Some(self.epoch));
            match leading {
                Ok(_) => PartitionError::NotEnoughReplicasAfterAppend,
                Err(_) => self.partition.not_leading(NotLeading::NotLeader),
            }
        })
    }
}

impl Partition {
    /// Ready at once, unless the log must first open a file or the free space is due a check.
    pub(crate) async fn append(
        self: &Arc<Self>,
        batch: &ValidBatch,
        writer: Writer,
        now_ms: i64,
    ) -> Result<Written, PartitionError> {
        let space = match writer {
            Writer::Hasty | Writer::Patient => Space::Ordinary,
            Writer::Coordinator(_) | Writer::Marker { .. } => Space::Reserve,
        };
        loop {
            // Again after a job: a measurement made meanwhile knew nothing of this batch.
            self.data_dir.claim_space(batch.header().size(), space).await?;
            let refusal = match self.try_append(batch, writer, now_ms)? {
                Ok(written) => return Ok(written),
                Err(AppendError::NotLeading(why)) => return Err(self.not_leading(why)),
                Err(AppendError::NotEnoughReplicas) => {
                    return Err(PartitionError::NotEnoughReplicas);
                }
                Err(AppendError::Log(refusal)) => refusal,
            };
            return Err(match refusal {
                LogError::NotReady(job) => match self.run(job).await {
                    Ok(()) => continue,
                    Err(error) => self.data_dir.report(&error),
                },
                LogError::LargerThanSegment => PartitionError::LargerThanSegment,
                LogError::OutOfOrderSequence { .. } => {
                    PartitionError::OutOfOrder(refusal.to_string())
                }
                LogError::StaleProducerEpoch { .. } => {
                    PartitionError::StaleProducer(refusal.to_string())
                }
                LogError::TooManyProducers => self.refuse_producer(),
                LogError::StaleCoordinator { .. } => PartitionError::StaleMarker,
                LogError::InTransaction { .. } => PartitionError::InTransaction,
                LogError::Storage(error) => self.data_dir.report(&error),
                _ => unreachable!("the log refused for a reason that has no code: {refusal}"),
            });
        }
    }

    /// The outer error is the gate's.
    fn try_append(
        self: &Arc<Self>,
        batch: &ValidBatch,
        writer: Writer,
        now_ms: i64,
    ) -> Result<Result<Written, AppendError>, PartitionError> {
        let (known, wants_commit) = match writer {
            Writer::Hasty => (None, false),
            Writer::Patient => (None, true),
            Writer::Coordinator(epoch) => (Some(epoch), true),
            Writer::Marker { epoch, .. } => (epoch, true),
        };
        let mut state = self.lock();
        let epoch = state.replica.check_leading(known).map_err(|why| self.not_leading(why))?;
        let ending = match (writer, batch.header().producer()) {
            (Writer::Marker { decided_at, .. }, Some(stamp)) => {
                state.gate.check_marker(stamp.id(), decided_at).map(|()| Some(stamp.id()))
            }
            _ => state.gate.check(batch.header(), state.replica.log()).map(|()| None),
        }?;
        let appended = match state.replica.append(batch, wants_commit, now_ms) {
            Ok(appended) => appended,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if let Some(producer) = ending {
            state.gate.shut_out(producer);
        }
        let (offsets, is_local) = (appended.offsets(), state.replica.commits_alone());
        if !wants_commit && is_local {
            state.acknowledged_early = state.acknowledged_early.max(offsets.end);
        }
        let must_wait = wants_commit && state.replica.high_watermark() < offsets.end;
        let watch = must_wait.then(|| state.committed.watch(offsets.end.get()));
        let log_start = state.replica.log().start_offset();
        self.carry_on(state);

        let is_stamped = batch.header().timestamp_type() == TimestampType::LogAppendTime;
        Ok(Ok(Written {
            base_offset: offsets.start,
            append_time_ms: (is_stamped || appended.is_duplicate())
                .then(|| appended.max_timestamp()),
            log_start,
            commit: watch.map(|watch| Commit { partition: self.clone(), epoch, is_local, watch }),
        }))
    }
}
