//! Storing and fetching the group's offsets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::ErrorCode;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::{OffsetFetchRequest, RequestedGroup, RequestedTopic};
use tokio::time::sleep;

use super::Group;
use super::assignment::Partitions;
use crate::cluster::CoordinatorKind;
use crate::connection::Connection;
use crate::consumer::event::Notification;
use crate::consumer::message::Ownership;
use crate::consumer::offset_tracker::OwnershipState;
use crate::fetch::Position;
use crate::topic_partition::by_topic;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// The last version of OffsetFetch and OffsetCommit that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 9;

impl Group {
    /// Commits what the offset trackers of `ownerships` allow, retrying through rebalances.
    pub(in crate::consumer) async fn commit(&self, ownerships: &[Arc<Ownership>]) -> Result<()> {
        // A plain commit could land after a transaction's, and undo it.
        if self.options.is_transactional {
            return Ok(());
        }
        let attempt = || async {
            self.try_commit(ownerships).await.inspect_err(|_| self.forget_coordinator())
        };
        self.client.retry("commit offsets").run(attempt).await.map_err(|error| self.about(error))
    }

    /// Commits in every partition. Also reports, once, a partition that was lost before its commit.
    pub(in crate::consumer) async fn commit_all(&self) -> Result<()> {
        let committed = self.commit(&self.ownerships()).await;
        let uncommitted_loss = self.lock().uncommitted_loss.take();
        committed.and(
            uncommitted_loss.map_or(Ok(()), |partition| Err(self.about(taken_away(&partition)))),
        )
    }

    pub(super) async fn commit_on_timer(&self) -> Infallible {
        loop {
            sleep(self.options.commit_interval).await;
            match self.commit(&self.ownerships()).await {
                Err(error) if error.kind() != ErrorKind::Evicted => {
                    self.notify(Notification::Error(error))
                }
                _ => {}
            }
        }
    }

    pub(super) async fn fetch_offsets(
        &self,
        partitions: &Partitions,
    ) -> Result<BTreeMap<TopicPartition, Position>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let attempt = || async {
            self.try_fetch_offsets(partitions).await.inspect_err(|_| self.forget_coordinator())
        };
        self.client
            .retry("fetch the committed offsets")
            .run(attempt)
            .await
            .map_err(|error| error.written(false))
    }

    pub(super) async fn coordinator_id(&self) -> Result<i32> {
        let known = self.lock().coordinator;
        let node = match known {
            Some(node) => node,
            None => {
                self.client.find_coordinator(CoordinatorKind::Group, &self.options.group).await?
            }
        };
        Ok(*self.lock().coordinator.insert(node))
    }

    /// The shared connection to the coordinator, for requests that it answers at once.
    pub(super) async fn coordinator(&self) -> Result<Connection> {
        self.client
            .connection(self.coordinator_id().await?)
            .await
            .inspect_err(|_| self.forget_coordinator())
    }

    pub(super) fn forget_coordinator(&self) {
        self.lock().coordinator = None;
    }

    async fn try_commit(&self, ownerships: &[Arc<Ownership>]) -> Result<()> {
        let _in_order = self.commit_lock.lock().await;
        // Read the member id and epoch first. A partition that is still owned afterwards was owned
        // under them, so the coordinator fences a stale commit.
        let (member_id, epoch) = self.identity();
        let mut due = BTreeMap::new();
        let mut lost = None;
        for ownership in ownerships {
            let mut tracker = ownership.lock();
            let position = tracker.uncommitted();
            tracker.is_in_doubt |= position.is_some();
            match position {
                Some(_) if tracker.state == OwnershipState::Released => {
                    lost = Some(&ownership.partition)
                }
                Some(position) => {
                    due.insert(ownership.partition.clone(), (position, ownership));
                }
                None => {}
            }
        }
        if !due.is_empty() {
            let offset = |(position, ownership): &(Position, &Arc<Ownership>)| CommitPartition {
                partition_index: ownership.partition.partition(),
                committed_offset: position.offset,
                committed_leader_epoch: position.epoch,
                ..Default::default()
            };
            let topics = by_topic(due.iter().map(|(partition, one)| (partition, offset(one))));
            let request = OffsetCommitRequest {
                group_id: self.options.group.clone(),
                generation_id_or_member_epoch: epoch,
                member_id,
                group_instance_id: self.options.instance_id.clone(),
                topics: topics
                    .map(|(name, partitions)| CommitTopic {
                        name,
                        partitions,
                        ..Default::default()
                    })
                    .collect(),
                ..Default::default()
            };
            self.send_commit(&request, due).await?;
        }
        lost.map_or(Ok(()), |partition| Err(taken_away(partition)))
    }

    async fn send_commit(
        &self,
        request: &OffsetCommitRequest,
        mut due: BTreeMap<TopicPartition, (Position, &Arc<Ownership>)>,
    ) -> Result<()> {
        let coordinator = self.coordinator().await?;
        let version = coordinator.version::<OffsetCommitRequest>(2..=NAMED_TOPICS_VERSION)?;
        let reply = coordinator.send(version, request, Duration::ZERO).await?;
        let mut outcome = Ok(());
        for (name, result) in
            reply.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p)))
        {
            let Some((position, ownership)) =
                due.remove(&TopicPartition::of(name.clone(), result.partition_index))
            else {
                continue;
            };
            let Err(error) = Error::check(result.error_code, None) else {
                let mut tracker = ownership.lock();
                (tracker.committed, tracker.is_in_doubt) = (Some(position.offset), false);
                continue;
            };
            let error = error.context(format_args!("partition {}", ownership.partition));
            outcome = outcome.and(Err(commit_error(error).at(coordinator.endpoint())));
        }
        outcome.and(if due.is_empty() {
            Ok(())
        } else {
            Err(Error::missing_from_reply(coordinator.endpoint()))
        })
    }

    async fn try_fetch_offsets(
        &self,
        partitions: &Partitions,
    ) -> Result<BTreeMap<TopicPartition, Position>> {
        let topics =
            by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
        let topics = topics.map(|(name, partition_indexes)| RequestedTopic {
            name,
            partition_indexes,
            ..Default::default()
        });
        let (group_id, topics) = (self.options.group.clone(), Some(Vec::from_iter(topics)));
        let group = RequestedGroup {
            group_id: group_id.clone(),
            topics: topics.clone(),
            ..Default::default()
        };
        // With `require_stable`, the coordinator does not answer while an open transaction could
        // move the offset.
        let request =
            OffsetFetchRequest { group_id, topics, groups: vec![group], require_stable: true };
        self.coordinator().await?.committed_offsets(&request).await
    }
}

/// Makes a commit's error retriable if a rebalance caused it: the member is about to learn its new
/// generation, or that it has lost the partition. A group with no offsets is removed once its last
/// member has expired, so a missing group is such a case too.
pub(super) fn commit_error(error: Error) -> Error {
    let is_transient = error.kind() == ErrorKind::Evicted
        || matches!(
            error.error_code(),
            ErrorCode::REBALANCE_IN_PROGRESS
                | ErrorCode::STALE_MEMBER_EPOCH
                | ErrorCode::GROUP_ID_NOT_FOUND
        );
    if is_transient { error.retriable(true) } else { error }
}

pub(super) fn taken_away(partition: &TopicPartition) -> Error {
    Error::new(
        ErrorKind::Evicted,
        format!("partition {partition} was taken away before its offset was stored"),
    )
}
