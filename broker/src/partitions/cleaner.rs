//! Compacts partitions, one round at a time and the dirtiest first.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_ids::TopicId;
use ottla_storage::{Compaction, Error, ErrorKind};
use tokio::time::{Instant, sleep};

use super::{HostedTopic, Partition, Partitions, Space};
use crate::config::Config;

/// A round that fails is tried again after a pause that doubles between these bounds.
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(3600);

pub(super) struct Cleaner<'a> {
    partitions: &'a Partitions,
    config: &'a Config,
    setbacks: BTreeMap<(TopicId, i32), Setback>,
}

/// Kept for a partition whose last round failed.
struct Setback {
    pause: Duration,
    retry_at: Instant,
}

struct Candidate {
    topic: Arc<HostedTopic>,
    index: i32,
    partition: Arc<Partition>,
    dirty_ratio: f64,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Storage(#[from] Error),
    #[error("its disk has no room for the compacted copy")]
    NoRoom,
}

impl<'a> Cleaner<'a> {
    pub(super) fn new(partitions: &'a Partitions, config: &'a Config) -> Self {
        Self { partitions, config, setbacks: BTreeMap::new() }
    }

    pub(super) async fn run(mut self) -> Infallible {
        if !self.config.cleaner_enable {
            return std::future::pending().await;
        }
        loop {
            let mut has_worked = false;
            for candidate in self.survey().await {
                has_worked |= self.clean(&candidate).await;
            }
            // A round may have left keys for another, or tombstones that are due at once.
            if !has_worked {
                sleep(self.config.cleaner_backoff.max(Duration::from_millis(1))).await;
            }
        }
    }

    /// Closes the segments that have waited too long, and lists the partitions that are due.
    async fn survey(&mut self) -> Vec<Candidate> {
        self.setbacks.retain(|&(topic, _), _| self.partitions.by_id(topic).is_some());
        let mut due = Vec::new();
        // A round drops tombstones by the time, and stamps the rest with when they may go.
        let Some(now_ms) = self.partitions.time().undoubted_ms() else { return due };
        for topic in self.partitions.topics().iter().filter(|topic| topic.config().compacts) {
            for (index, partition) in topic.partitions() {
                let setback = self.setbacks.get(&(topic.id(), index));
                if setback.is_some_and(|setback| Instant::now() < setback.retry_at) {
                    continue;
                }
                let roll = partition.lock().replica.begin_overdue_roll(now_ms);
                if let Some(roll) = roll
                    && let Err(error) = partition.run(roll).await
                {
                    partition.data_dir.report(&error);
                }
                if let Some(dirty_ratio) = partition.lock().replica.compaction_due(now_ms) {
                    let (topic, partition) = (topic.clone(), partition.clone());
                    due.push(Candidate { topic, index, partition, dirty_ratio });
                }
            }
        }
        due.sort_by(|a, b| b.dirty_ratio.total_cmp(&a.dirty_ratio));
        due
    }

    /// Returns whether a round ran to its end.
    async fn clean(&mut self, candidate: &Candidate) -> bool {
        let Candidate { topic, index, partition, .. } = candidate;
        let Some(now_ms) = self.partitions.time().undoubted_ms() else { return false };
        let key_bytes = self.config.cleaner_buffer_bytes;
        let round = partition.lock().replica.begin_compaction(now_ms, key_bytes);
        let Some(round) = round else { return false };
        let (key, topic) = ((topic.id(), *index), &**topic.name());
        match partition.compact(round).await {
            Ok(()) => {
                if self.setbacks.remove(&key).is_some() {
                    tracing::info!(topic, partition = index, "compaction works again");
                }
                true
            }
            // Retention or the topic's deletion took the segments from under the round.
            Err(Failure::Storage(error)) if error.kind() == ErrorKind::Deleted => false,
            Err(failure) => {
                let pause = match self.setbacks.get(&key) {
                    Some(setback) => (2 * setback.pause).min(MAX_RETRY_PAUSE),
                    None => {
                        tracing::error!(topic, partition = index, "cannot compact: {failure}");
                        MIN_RETRY_PAUSE
                    }
                };
                self.setbacks.insert(key, Setback { pause, retry_at: Instant::now() + pause });
                if partition.data_dir.is_failed() {
                    partition.data_dir.bells.sync_failed.notify_one();
                }
                false
            }
        }
    }
}

impl Partition {
    /// Each step is a job of its own, so that requests get their turns on the pool in between, and
    /// so that a stop waits for one step only.
    async fn compact(&self, mut round: Compaction) -> Result<(), Failure> {
        let pool = &self.data_dir.pool;
        let mut outcome = Ok(());
        while outcome.is_ok() && !round.is_done() {
            let written;
            (written, round) = pool.run(move || (round.step(), round)).await;
            outcome = self.follow_step(&mut round, written).await;
        }
        // It may have a file to unlink, and many pages to free.
        pool.run(move || drop(round)).await;
        outcome
    }

    async fn follow_step(
        &self,
        round: &mut Compaction,
        written: Result<usize, Error>,
    ) -> Result<(), Failure> {
        let written = written?;
        self.change(|replica| replica.swap_in(round));
        self.finish_removal().await?;
        if written > 0 && !round.is_done() {
            // It may dip into the reserve, since it is how a compacted topic gives space back.
            let claimed = self.data_dir.claim_space(written, Space::Reserve).await;
            claimed.map_err(|_| Failure::NoRoom)?;
        }
        Ok(())
    }
}
