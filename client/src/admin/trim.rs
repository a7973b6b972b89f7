//! Deleting the oldest records of a topic.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use ottla_protocol::delete_records::{DeleteRecordsRequest, RequestedPartition, RequestedTopic};
use ottla_protocol::{ErrorCode, Str};

use super::route::{by_leader, check_code};
use super::{Admin, OffsetChange, offsets};
use crate::error::{escaped, quoted};
use crate::{Error, Result, Start};

/// A plan to move the start of a topic's partitions forward. Made by [`Admin::plan_trim`].
#[derive(Clone, Debug)]
#[must_use = "nothing is deleted until the plan is applied"]
pub struct Trim {
    admin: Admin,
    topic: String,
    changes: Vec<OffsetChange>,
}

impl Admin {
    /// Works out which records of a topic lie before a position. One outside a partition's range
    /// stands for the nearer end of it.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic), at once.
    #[doc(alias = "delete_records")]
    pub async fn plan_trim(&self, topic: &str, before: Start) -> Result<Trim> {
        let what = format!("find the offsets of topic {}", quoted(topic));
        let resolved = self.read(what, || self.try_resolve(topic, before)).await?;
        let changes = resolved.into_iter().map(|(range, to)| OffsetChange {
            partition: range.topic_partition().clone(),
            from: Some(range.start()),
            to,
        });
        Ok(Trim { admin: self.clone(), topic: topic.to_owned(), changes: changes.collect() })
    }
}

impl Trim {
    /// Where each partition starts, and is to start.
    pub fn changes(&self) -> &[OffsetChange] {
        &self.changes
    }

    /// Leaves all partitions but these alone.
    ///
    /// # Errors
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic) if the plan lacks one of them.
    pub fn only(mut self, partitions: &[i32]) -> Result<Self> {
        offsets::retain_partitions(&mut self.changes, partitions).map(|()| self)
    }

    /// Deletes the records, for good. Those written since the plan was made stay.
    ///
    /// If it fails or is cancelled, some partitions may have been trimmed. It is safe to repeat.
    pub async fn apply(&self) -> Result<()> {
        let some_done = AtomicBool::new(false);
        let retry = self.admin.retry(format!("trim topic {}", quoted(&self.topic)));
        retry.run(|| self.try_apply(&some_done)).await.map_err(|error| {
            let maybe = error.maybe_written() || some_done.load(Ordering::Relaxed);
            error.written(maybe)
        })
    }

    async fn try_apply(&self, some_done: &AtomicBool) -> Result<()> {
        let (metadata, _) = self.admin.try_topic(&self.topic).await?;
        let mut wanted = Vec::new();
        for OffsetChange { partition, from, to } in &self.changes {
            let cut = RequestedPartition { partition_index: partition.partition(), offset: *to };
            if *from != Some(*to) {
                wanted.push((partition, cut));
            }
        }
        for (leader, topics) in by_leader(&metadata, wanted)? {
            self.try_leader(leader, topics, some_done).await?;
        }
        Ok(())
    }

    async fn try_leader(
        &self,
        leader: i32,
        topics: BTreeMap<Str, Vec<RequestedPartition>>,
        some_done: &AtomicBool,
    ) -> Result<()> {
        let asked: usize = topics.values().map(Vec::len).sum();
        let topics =
            topics.into_iter().map(|(name, partitions)| RequestedTopic { name, partitions });
        let request =
            DeleteRecordsRequest { topics: topics.collect(), timeout_ms: self.admin.timeout_ms() };
        let (reply, from) = self.admin.try_dedicated(leader, 0, &request).await?;
        let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let outcomes = results.map(|result| {
            let (topic, index) = (escaped(&self.topic), result.partition_index);
            let why = (result.error_code == ErrorCode::POLICY_VIOLATION)
                .then_some("the topic's cleanup.policy does not include delete");
            check_code(result.error_code, why, &from)
                .map_err(|error| error.context(format_args!("partition {topic}-{index}")))
        });
        let outcomes: Vec<_> = outcomes.collect();
        some_done.fetch_or(outcomes.iter().any(Result::is_ok), Ordering::Relaxed);
        if outcomes.len() < asked {
            return Err(Error::missing_from_reply(&from).context("a partition"));
        }
        outcomes.into_iter().collect()
    }
}
