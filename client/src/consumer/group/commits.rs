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
use super::holdings::Partitions;
use crate::cluster::CoordinatorKind;
use crate::connection::Connection;
use crate::consumer::event::Notice;
use crate::consumer::ledger::Stage;
use crate::consumer::message::Claim;
use crate::fetch::Position;
use crate::topic_partition::by_topic;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// The last version of OffsetFetch and OffsetCommit that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 9;

impl Group {
    /// Stores what the ledgers of `claims` allow, following the member through rebalances.
    pub(in crate::consumer) async fn commit(&self, claims: &[Arc<Claim>]) -> Result<()> {
        // A commit of its own could land after a transaction's, and undo it.
        if self.options.is_transactional {
            return Ok(());
        }
        let attempt =
            || async { self.try_commit(claims).await.inspect_err(|_| self.forget_coordinator()) };
        self.client.retry("commit offsets").run(attempt).await.map_err(|error| self.about(error))
    }

    /// Commits in every partition, and tells, once, of any that went before that could be done.
    pub(in crate::consumer) async fn commit_all(&self) -> Result<()> {
        let committed = self.commit(&self.claims()).await;
        let unstored = self.lock().unstored.take();
        committed.and(unstored.map_or(Ok(()), |partition| Err(self.about(taken_away(&partition)))))
    }

    pub(super) async fn commit_on_timer(&self) -> Infallible {
        loop {
            sleep(self.options.commit_interval).await;
            match self.commit(&self.claims()).await {
                Err(error) if error.kind() != ErrorKind::Evicted => self.post(Notice::Error(error)),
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

    /// For the requests that it does not hold.
    pub(super) async fn coordinator(&self) -> Result<Connection> {
        self.client
            .connection(self.coordinator_id().await?)
            .await
            .inspect_err(|_| self.forget_coordinator())
    }

    pub(super) fn forget_coordinator(&self) {
        self.lock().coordinator = None;
    }

    async fn try_commit(&self, claims: &[Arc<Claim>]) -> Result<()> {
        let _turn = self.commit_turn.lock().await;
        // Read first: a claim that still stands after this was the member's under this identity.
        let (member_id, epoch) = self.identity();
        let (mut due, mut lost) = (BTreeMap::new(), None);
        for claim in claims {
            let mut ledger = claim.lock();
            let position = ledger.uncommitted();
            ledger.is_in_doubt |= position.is_some();
            match position {
                Some(_) if ledger.stage == Stage::Gone => lost = Some(&claim.partition),
                position => due
                    .extend(position.map(|position| (claim.partition.clone(), (position, claim)))),
            }
        }
        if !due.is_empty() {
            let offset = |(position, claim): &(Position, &Arc<Claim>)| CommitPartition {
                partition_index: claim.partition.partition(),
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
        mut due: BTreeMap<TopicPartition, (Position, &Arc<Claim>)>,
    ) -> Result<()> {
        let coordinator = self.coordinator().await?;
        let version = coordinator.version::<OffsetCommitRequest>(2..=NAMED_TOPICS_VERSION)?;
        let reply = coordinator.send(version, request, Duration::ZERO).await?;
        let mut outcome = Ok(());
        for (name, result) in
            reply.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p)))
        {
            let Some((position, claim)) =
                due.remove(&TopicPartition::of(name.clone(), result.partition_index))
            else {
                continue;
            };
            let Err(error) = Error::check(result.error_code, None) else {
                let mut ledger = claim.lock();
                (ledger.stored, ledger.is_in_doubt) = (Some(position.offset), false);
                continue;
            };
            let error = error.context(format_args!("partition {}", claim.partition));
            outcome = outcome.and(Err(refused(error).at(coordinator.endpoint())));
        }
        outcome.and(if due.is_empty() {
            Ok(())
        } else {
            Err(Error::left_out(coordinator.endpoint()))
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
        // Stable, so that an offset in an open transaction is waited for.
        let request =
            OffsetFetchRequest { group_id, topics, groups: vec![group], require_stable: true };
        self.coordinator().await?.committed_offsets(&request).await
    }
}

/// A refusal of a commit may mean that the member is about to learn its new place in the group, or
/// that it has none. That is worth another attempt.
pub(super) fn refused(error: Error) -> Error {
    let is_passing = error.kind() == ErrorKind::Evicted
        || matches!(
            error.error_code(),
            ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::STALE_MEMBER_EPOCH
        );
    if is_passing { error.retriable(true) } else { error }
}

pub(super) fn taken_away(partition: &TopicPartition) -> Error {
    Error::new(
        ErrorKind::Evicted,
        format!("partition {partition} was taken away before its offset was stored"),
    )
}
