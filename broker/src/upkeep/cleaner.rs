//! The log cleaner of one data directory: compacts one partition at a time, the dirtiest first.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_storage::{Compaction, Error, ErrorKind};
use tokio::time::{Instant, sleep};

use super::DirectoryUpkeep;
use crate::partitions::{IoClass, Partition, PartitionId, Space};

/// A round that fails is tried again after a pause that doubles between these bounds.
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(3600);
/// With less than this to spare on the disk, each segment is removed as soon as it is replaced.
const ROOM_TO_DEFER_REMOVAL: u64 = 256 << 20;

#[doc(alias = "LogCleaner")]
pub(super) struct Cleaner<'a> {
    upkeep: &'a DirectoryUpkeep,
    /// Of the partitions whose last round failed.
    backoffs: BTreeMap<PartitionId, Backoff>,
}

struct Backoff {
    pause: Duration,
    retry_at: Instant,
    /// Whether the log was known to be damaged. The pause then ends with the damage.
    is_for_damage: bool,
}

struct Candidate {
    topic: Arc<str>,
    partition: Arc<Partition>,
    dirty_ratio: f64,
}

#[derive(Debug, thiserror::Error)]
enum CleanError {
    #[error(transparent)]
    Storage(#[from] Error),
    #[error("its disk has no room for the compacted copy")]
    NoRoom,
}

impl<'a> Cleaner<'a> {
    pub(super) fn new(upkeep: &'a DirectoryUpkeep) -> Self {
        Self { upkeep, backoffs: BTreeMap::new() }
    }

    pub(super) async fn run(mut self) -> Infallible {
        let config = &self.upkeep.config;
        if !config.cleaner_enable {
            return std::future::pending().await;
        }
        loop {
            let mut has_worked = false;
            for candidate in self.find_candidates().await {
                has_worked |= self.clean(&candidate).await;
            }
            // A round may have left keys for another, or tombstones that are due at once.
            if !has_worked {
                sleep(config.cleaner_backoff.max(Duration::from_millis(1))).await;
            }
        }
    }

    /// Rolls the segments that have waited too long, and lists the partitions that are due.
    async fn find_candidates(&mut self) -> Vec<Candidate> {
        let DirectoryUpkeep { data_dir, partitions, .. } = self.upkeep;
        self.backoffs.retain(|&id, backoff| {
            data_dir.partition(id).is_some()
                && (!backoff.is_for_damage || data_dir.damaged_logs.has(id))
        });
        let mut due = Vec::new();
        // A round drops tombstones by the time, and stamps the rest with when they may go.
        let Some(now_ms) = partitions.time().undoubted_ms() else { return due };
        for of_topic in data_dir.partitions().chunk_by(|a, b| a.id().topic == b.id().topic) {
            let topic = partitions.by_id(of_topic[0].id().topic);
            let Some(topic) = topic.filter(|topic| topic.config().compacts) else { continue };
            for partition in of_topic {
                if self.backoffs.get(&partition.id()).is_some_and(|it| Instant::now() < it.retry_at)
                {
                    continue;
                }
                if let Some(roll) = partition.mutate(|it| it.replica.begin_overdue_roll(now_ms)) {
                    self.upkeep.report(partition.run(IoClass::Background, roll).await);
                }
                if let Some(dirty_ratio) = partition.mutate(|it| it.replica.compaction_due(now_ms))
                {
                    let (topic, partition) = (topic.name().clone(), partition.clone());
                    due.push(Candidate { topic, partition, dirty_ratio });
                }
            }
        }
        due.sort_by(|a, b| b.dirty_ratio.total_cmp(&a.dirty_ratio));
        due
    }

    /// Returns whether a round ran to its end.
    async fn clean(&mut self, Candidate { topic, partition, .. }: &Candidate) -> bool {
        let DirectoryUpkeep { data_dir, partitions, config, .. } = self.upkeep;
        let Some(now_ms) = partitions.time().undoubted_ms() else { return false };
        // The directories' cleaners share the buffer, as Kafka's cleaner threads do.
        let key_bytes = config.cleaner_buffer_bytes / partitions.data_dirs().len();
        let round = partition.mutate(|state| state.replica.begin_compaction(now_ms, key_bytes));
        let Some(round) = round else { return false };
        let (id, topic) = (partition.id(), &**topic);
        let began = Instant::now();
        let outcome = compact(partition, round).await;
        let took_ms = began.elapsed().as_millis() as i64;
        partition.mutate(|state| state.replica.note_compaction_time(took_ms));
        match outcome {
            Ok(()) => {
                if self.backoffs.remove(&id).is_some() {
                    tracing::info!(topic, partition = id.index, "compaction works again");
                }
                true
            }
            // Retention or the topic's deletion took the segments from under the round.
            Err(CleanError::Storage(error)) if error.kind() == ErrorKind::Deleted => false,
            Err(error) => {
                if let CleanError::Storage(error) = &error
                    && error.damaged_offset().is_some()
                {
                    partition.report(error);
                }
                let pause = match self.backoffs.get(&id) {
                    Some(backoff) => (2 * backoff.pause).min(MAX_RETRY_PAUSE),
                    None => {
                        tracing::error!(topic, partition = id.index, "cannot compact: {error}");
                        MIN_RETRY_PAUSE
                    }
                };
                let (retry_at, is_for_damage) =
                    (Instant::now() + pause, data_dir.damaged_logs.has(id));
                self.backoffs.insert(id, Backoff { pause, retry_at, is_for_damage });
                if data_dir.is_failed() {
                    data_dir.signals.sync_failed.notify_one();
                }
                false
            }
        }
    }
}

/// Each step is a job of its own, so that other work gets its turns on the pool in between, and so
/// that a stop waits for one step only.
async fn compact(partition: &Partition, mut round: Compaction) -> Result<(), CleanError> {
    let (data_dir, mut outcome) = (partition.data_dir(), Ok(()));
    let spare_bytes = data_dir.spare_bytes().await;
    round.allow_spill(spare_bytes / 4);
    while outcome.is_ok() && !round.is_done() {
        let written;
        (written, round) = data_dir.run(IoClass::Background, move || (round.step(), round)).await;
        outcome = finish_step(partition, &mut round, written, spare_bytes).await;
    }
    // It may have a file to unlink, and many pages to free.
    data_dir.run(IoClass::Background, move || drop(round)).await;
    outcome
}

async fn finish_step(
    partition: &Partition,
    round: &mut Compaction,
    written: Result<usize, Error>,
    spare_bytes: u64,
) -> Result<(), CleanError> {
    let written = written?;
    let wants_removal = partition.mutate(|state| {
        state.replica.swap_in(round);
        state.replica.log().wants_removal()
    });
    if wants_removal || round.is_done() || spare_bytes < ROOM_TO_DEFER_REMOVAL {
        partition.finish_removal(IoClass::Background).await?;
    }
    if written > 0 && !round.is_done() {
        // It may dip into the reserve, since it is how a compacted topic gives space back.
        let claimed = partition.data_dir().claim_space(written, Space::Reserve).await;
        claimed.map_err(|_logged| CleanError::NoRoom)?;
    }
    Ok(())
}
