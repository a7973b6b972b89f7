//! Appending to a partition.

use std::sync::Arc;

use ottla_network::Watch;
use ottla_record::{LeaderEpoch, Offset, ProducerId, TimestampType, ValidBatch};
use ottla_replication::{AppendError, NotLeading};
use ottla_storage::AppendError as LogError;

use super::partition::State;
use super::{IoClass, Partition, PartitionError, Space};

/// Who appends a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AppendOrigin {
    /// A producer.
    Client(Acks),
    /// A coordinator, whose state stands for the log as of this epoch. It waits for the commit, and
    /// may use the disk's reserve, so that consumers can go on while a full disk waits for room.
    Coordinator(LeaderEpoch),
    /// The end of a transaction, which waits and uses the reserve likewise. A coordinator's marker
    /// says which leader epoch it is meant for and where it was decided. An operator's says
    /// neither.
    Marker { epoch: Option<LeaderEpoch>, decided_at: Option<Offset> },
}

/// What a producer waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Acks {
    /// acks=0 or acks=1: the append, at most.
    Leader,
    /// acks=all: the high watermark.
    All,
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
#[doc(alias = "DelayedProduce")]
pub(crate) struct Commit {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    is_local: bool,
    watch: Watch,
}

/// Why a batch was not appended, as found under the lock. Logging it waits until that is released.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum NotAppended {
    Verification(#[from] PartitionError),
    Replica(#[from] AppendError),
}

impl Commit {
    /// Whether it waits for this node's disk and nothing else.
    pub(crate) fn is_local(&self) -> bool {
        self.is_local
    }

    pub(crate) async fn wait(self) -> Result<(), PartitionError> {
        // Within the connection's turn, the fetches that the sync wakes can be answered at once.
        self.partition.data_dir.sync_lone_append();
        self.watch.await.map_err(|_closed| {
            match self.partition.inspect(|state| state.replica.check_leading(Some(self.epoch))) {
                Ok(_) => PartitionError::NotEnoughReplicasAfterAppend,
                Err(_) => self.partition.not_leading(NotLeading::NotLeader),
            }
        })
    }
}

impl Partition {
    /// Ready at once, unless the log must first roll or open a file, or the disk is nearly full.
    pub(crate) async fn append(
        self: &Arc<Self>,
        batch: &ValidBatch,
        origin: AppendOrigin,
        now_ms: i64,
    ) -> Result<Written, PartitionError> {
        let space = match origin {
            AppendOrigin::Client(_) => Space::Ordinary,
            AppendOrigin::Coordinator(_) | AppendOrigin::Marker { .. } => Space::Reserve,
        };
        loop {
            self.check_admission()?;
            // Again after a job: a measurement made meanwhile knew nothing of this batch.
            self.data_dir.claim_space(batch.header().size(), space).await?;
            let job = match self
                .mutate_appending(|state| self.try_append(state, batch, origin, now_ms))
            {
                Ok(written) => return Ok(written),
                Err(NotAppended::Replica(AppendError::Log(LogError::NotReady(job)))) => job,
                Err(NotAppended::Replica(refusal)) => return Err(self.explain(refusal)),
                Err(NotAppended::Verification(refusal)) => return Err(refusal),
            };
            let done = self.run(IoClass::Foreground, job).await;
            done.map_err(|error| self.data_dir.report_write(&error))?;
        }
    }

    /// Whether the log has state for `producer`.
    pub(crate) fn remembers(&self, producer: ProducerId) -> bool {
        self.inspect(|state| state.replica.log().producer(producer).is_some())
    }

    fn try_append(
        self: &Arc<Self>,
        state: &mut State,
        batch: &ValidBatch,
        origin: AppendOrigin,
        now_ms: i64,
    ) -> Result<Written, NotAppended> {
        let (known_epoch, wants_commit) = match origin {
            AppendOrigin::Client(acks) => (None, acks == Acks::All),
            AppendOrigin::Coordinator(epoch) => (Some(epoch), true),
            AppendOrigin::Marker { epoch, .. } => (epoch, true),
        };
        let epoch = state.replica.check_leading(known_epoch).map_err(AppendError::from)?;
        let ended_producer = match (origin, batch.header().producer()) {
            (AppendOrigin::Marker { decided_at, .. }, Some(stamp)) => {
                state.verification.check_marker(stamp.id(), decided_at)?;
                Some(stamp.id())
            }
            _ => {
                if let AppendOrigin::Client(_) = origin {
                    self.check_knows_retries(batch.header(), state.replica.log())?;
                }
                state.verification.check_batch(batch.header(), state.replica.log())?;
                None
            }
        };
        let appended = state.replica.append(batch, wants_commit, now_ms)?;
        if let Some(producer) = ended_producer {
            state.verification.on_marker(producer);
        }
        let (offsets, is_local) = (appended.offsets(), state.replica.commits_alone());
        if !wants_commit && is_local {
            state.acked_before_sync = state.acked_before_sync.max(offsets.end);
        }
        let must_wait = wants_commit && state.replica.high_watermark() < offsets.end;
        let watch = must_wait.then(|| state.committed(offsets.end));
        let is_stamped = batch.header().timestamp_type() == TimestampType::LogAppendTime;
        Ok(Written {
            base_offset: offsets.start,
            append_time_ms: (is_stamped || appended.is_duplicate())
                .then(|| appended.max_timestamp()),
            log_start: state.replica.log().start_offset(),
            commit: watch.map(|watch| Commit { partition: self.clone(), epoch, is_local, watch }),
        })
    }

    /// What the client hears. What the operator must know is logged.
    fn explain(&self, refusal: AppendError) -> PartitionError {
        let refusal = match refusal {
            AppendError::NotLeading(why) => return self.not_leading(why),
            AppendError::NotEnoughReplicas => return PartitionError::NotEnoughReplicas,
            AppendError::Log(refusal) => refusal,
        };
        match refusal {
            LogError::LargerThanSegment => PartitionError::LargerThanSegment,
            LogError::OutOfOrderSequence { .. } => PartitionError::OutOfOrder(refusal.to_string()),
            LogError::StaleProducerEpoch { .. } => {
                PartitionError::StaleProducer(refusal.to_string())
            }
            LogError::TooManyProducers => self.too_many_producers(),
            LogError::StaleCoordinator { .. } => PartitionError::StaleMarker,
            LogError::InTransaction { .. } => PartitionError::InTransaction,
            LogError::Storage(error) => self.data_dir.report_write(&error),
            // Storage may gain reasons. Each leaves the log as it was, so a retry is safe.
            _ => {
                let path = self.path();
                self.data_dir.log_error(format_args!("{path:?} refused a batch: {refusal}"));
                PartitionError::Storage
            }
        }
    }

    fn too_many_producers(&self) -> PartitionError {
        let (count, _) = self.inspect(|state| state.replica.log().producers_and_limit());
        self.data_dir.log_error(format_args!(
            "new producers of {:?} must wait: it remembers {count}, which is its own limit or its \
             share of max.producers.per.node; reuse producers, or raise that setting",
            self.path()
        ));
        PartitionError::TooManyProducers
    }
}
