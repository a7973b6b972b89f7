//! Sends a decided transaction's markers to the leaders of its partitions, however long that takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ottla_controller::Image;
use ottla_coordinator::transaction::PreparedTransaction;
use ottla_ids::{LeaderEpoch, NodeId};
use ottla_peer::{CallError, Channels};
use ottla_protocol::{ErrorCode, Str};
use ottla_quorum::Quorum;
use ottla_record::Decision;
use tokio::time::{Instant, timeout};

use super::MarkerWriter;
use super::calls::{CALL_TIMEOUT, MAX_PARTITIONS, MarkerTarget, WriteTxnMarkers};
use crate::partitions::Partitions;

const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// Well beyond a failover, so that the warning means that an operator has something to repair.
const WARN_AFTER: Duration = Duration::from_secs(30);
/// The last two mean that the producer, or a newer coordinator, has got past the marker.
const FINAL_CODES: [ErrorCode; 3] =
    [ErrorCode::NONE, ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::TRANSACTION_COORDINATOR_FENCED];

/// Kafka's `TransactionMarkerChannelManager`.
pub(super) struct MarkerSender {
    pub(super) node: NodeId,
    pub(super) quorum: Quorum,
    pub(super) partitions: Arc<Partitions>,
    pub(super) channels: Channels,
    pub(super) local_writer: MarkerWriter,
}

/// A marker that has to be sent again.
struct Undelivered {
    topic: Str,
    index: i32,
    error: DeliveryError,
}

#[derive(Clone, Debug, thiserror::Error)]
enum DeliveryError {
    #[error("the partition has no leader")]
    NoLeader,
    #[error("the call to its leader, node {0}, failed: {1}")]
    Call(NodeId, CallError),
    #[error("its leader, node {0}, answers {1}")]
    Refused(NodeId, ErrorCode),
}

impl MarkerSender {
    /// Returns once each marker is committed, or can never be.
    pub(super) async fn send_all(
        &self,
        id: &Str,
        mut prepared: PreparedTransaction,
        coordinator_epoch: LeaderEpoch,
    ) {
        let (began_at, mut backoff, mut has_warned) = (Instant::now(), MIN_BACKOFF, false);
        loop {
            self.drop_deleted(&mut prepared.partitions).await;
            let position = self.partitions.position();
            let undelivered = self.send_once(&prepared, coordinator_epoch).await;
            let Some(Undelivered { topic, index, error }) = undelivered.first() else { break };
            let (topic, partition, markers) = (topic.as_str(), *index, undelivered.len());
            if !has_warned && began_at.elapsed() >= WARN_AFTER {
                has_warned = true;
                tracing::warn!(
                    transactional_id = ?id, markers, topic, partition,
                    "a transaction's markers have not been written for {WARN_AFTER:?}, and its \
                     producer and read_committed consumers wait until they are: {error}"
                );
            } else {
                tracing::debug!(topic, partition, "sending a marker of {id:?} again: {error}");
            }
            prepared.partitions = undelivered.into_iter().map(|it| (it.topic, it.index)).collect();
            let _either_may_help = timeout(backoff, self.partitions.reconciled(position + 1)).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
        if has_warned {
            tracing::info!(transactional_id = ?id, "the transaction's markers are written now");
        }
    }

    /// A new coordinator may not yet have heard of a topic that the old one had. Taking that topic
    /// for deleted would leave its transaction open for ever, so only the newest metadata counts.
    async fn drop_deleted(&self, targets: &mut Vec<(Str, i32)>) {
        let image = self.partitions.image();
        if targets.iter().any(|it| find(&image, it).is_none())
            && let Ok(newest) = self.quorum.newest_position().await
            && self.partitions.reconciled(newest).await.is_ok()
        {
            let image = self.partitions.image();
            targets.retain(|it| find(&image, it).is_some());
        }
    }

    /// Calls all leaders at once.
    async fn send_once(
        &self,
        prepared: &PreparedTransaction,
        coordinator_epoch: LeaderEpoch,
    ) -> Vec<Undelivered> {
        let (by_leader, mut undelivered) =
            group_by_leader(&self.partitions.image(), &prepared.partitions);
        let mut calls = Vec::new();
        for (&leader, targets) in &by_leader {
            for targets in targets.chunks(MAX_PARTITIONS) {
                let call = WriteTxnMarkers {
                    producer_id: prepared.producer.id,
                    producer_epoch: prepared.producer.epoch,
                    is_commit: prepared.decision == Decision::Commit,
                    coordinator_epoch,
                    decided_at: prepared.decided_at,
                    targets: targets.to_vec(),
                };
                calls.push(self.call(leader, call));
            }
        }
        undelivered.extend(join_all(calls).await.into_iter().flatten());
        undelivered
    }

    async fn call(&self, leader: NodeId, call: WriteTxnMarkers) -> Vec<Undelivered> {
        let codes = if leader == self.node {
            Ok(self.local_writer.write_all(&call).await)
        } else {
            let reply = self.channels.to(leader).call(&call, CALL_TIMEOUT).await;
            reply.map(|codes| codes.into_iter().map(ErrorCode).collect())
        };
        let undelivered = |(place, target): (usize, MarkerTarget)| {
            let error = match codes.as_ref().map(|codes| codes.get(place).copied()) {
                Ok(Some(code)) if FINAL_CODES.contains(&code) => return None,
                Ok(code) => {
                    DeliveryError::Refused(leader, code.unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR))
                }
                Err(error) => DeliveryError::Call(leader, error.clone()),
            };
            Some(Undelivered { topic: target.topic.into(), index: target.index, error })
        };
        call.targets.into_iter().enumerate().filter_map(undelivered).collect()
    }
}

/// Also gives the partitions that have no leader.
fn group_by_leader(
    image: &Image,
    partitions: &[(Str, i32)],
) -> (BTreeMap<NodeId, Vec<MarkerTarget>>, Vec<Undelivered>) {
    let (mut by_leader, mut leaderless) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for named @ &(ref topic, index) in partitions {
        match find(image, named).and_then(|it| Some((it.leader()?, it.leader_epoch()))) {
            Some((leader, leader_epoch)) => {
                let target = MarkerTarget { topic: topic.to_string(), index, leader_epoch };
                by_leader.entry(leader).or_default().push(target);
            }
            None => leaderless.push(Undelivered {
                topic: topic.clone(),
                index,
                error: DeliveryError::NoLeader,
            }),
        }
    }
    (by_leader, leaderless)
}

fn find<'a>(
    image: &'a Image,
    (topic, index): &(Str, i32),
) -> Option<&'a ottla_controller::Partition> {
    image.topic(topic)?.partitions().get(usize::try_from(*index).ok()?)
}
