//! Partition reassignments, leader elections, and unregistering a broker.

use std::collections::BTreeMap;

use ottla_protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, MovedPartition, MovedTopic,
};
use ottla_protocol::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use ottla_protocol::list_partition_reassignments::ListPartitionReassignmentsRequest;
use ottla_protocol::unregister_broker::UnregisterBrokerRequest;
use ottla_protocol::{ErrorCode, Str};

use super::Admin;
use super::route::{absence_is_final, check_code, retry_each, single};
use crate::topic_partition::by_topic;
use crate::{Endpoint, Error, Result, TopicPartition};

/// A partition whose replicas are being moved. Brokers are given by their ids.
#[derive(Clone, Debug)]
pub struct Reassignment {
    partition: TopicPartition,
    replicas: Vec<i32>,
    adding: Vec<i32>,
    removing: Vec<i32>,
}

/// Which replica [`Admin::elect_leaders`] makes the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ElectionType {
    /// The first replica, if it is in sync.
    Preferred,
    /// Where there is no leader, any replica that is up. Acknowledged records may be lost.
    Unclean,
}

/// A partition and its new replicas. `None` cancels its reassignment.
type Move = (TopicPartition, Option<Vec<i32>>);

impl Admin {
    /// Starts moving each partition to the given brokers, the preferred leader first, and gives the
    /// outcomes in order. The cluster carries on by itself: see
    /// [`reassignments`](Self::reassignments).
    ///
    /// If cancelled, any of the moves may have been started.
    pub async fn reassign(
        &self,
        moves: impl IntoIterator<Item = (TopicPartition, Vec<i32>)>,
    ) -> Vec<Result<()>> {
        let moves: Vec<Move> = moves.into_iter().map(|(it, to)| (it, Some(to))).collect();
        retry_each(&mut self.retry("start moving replicas"), &moves, |it| self.try_move(it, true))
            .await
    }

    /// Like [`reassign`](Self::reassign), but a move that would change a replication factor is
    /// refused. Brokers before Kafka 4.1 do not check that.
    ///
    /// If cancelled, any of the moves may have been started.
    pub async fn reassign_keeping_replication_factor(
        &self,
        moves: impl IntoIterator<Item = (TopicPartition, Vec<i32>)>,
    ) -> Vec<Result<()>> {
        let moves: Vec<Move> = moves.into_iter().map(|(it, to)| (it, Some(to))).collect();
        retry_each(&mut self.retry("start moving replicas"), &moves, |it| self.try_move(it, false))
            .await
    }

    /// Gives each partition back the replicas that it had before its move, and gives the outcomes
    /// in order. A partition that is not being moved is left alone, which is no error.
    ///
    /// If this call is cancelled, any of the moves may have been.
    pub async fn cancel_reassignments(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Vec<Result<()>> {
        let moves: Vec<Move> = partitions.into_iter().map(|it| (it, None)).collect();
        retry_each(&mut self.retry("cancel moves"), &moves, |it| self.try_move(it, true)).await
    }

    /// The moves that are under way, by partition. The active controller itself answers.
    ///
    /// Cancelling it changes nothing.
    pub async fn reassignments(&self) -> Result<Vec<Reassignment>> {
        let attempt = || async {
            let request =
                ListPartitionReassignmentsRequest { timeout_ms: self.timeout_ms(), topics: None };
            let (reply, from) = self.try_at_controller(&request).await?;
            check_code(reply.error_code, reply.error_message.as_deref(), &from)?;
            let mut moves = Vec::new();
            for topic in reply.topics {
                moves.extend(topic.partitions.into_iter().map(|it| Reassignment {
                    partition: TopicPartition::of(topic.name.clone(), it.partition_index),
                    replicas: it.replicas,
                    adding: it.adding_replicas,
                    removing: it.removing_replicas,
                }));
            }
            moves.sort_by(|a, b| a.partition.cmp(&b.partition));
            Ok(moves)
        };
        self.read("ask the controller for the moves under way".to_owned(), attempt).await
    }

    /// Holds an election in each partition, and gives the outcomes in order. One that needs none is
    /// left alone, which is no error.
    ///
    /// If cancelled, any of the elections may have been held.
    pub async fn elect_leaders(
        &self,
        election: ElectionType,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Vec<Result<()>> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        let attempt = |partitions| self.try_elect(election, partitions);
        retry_each(&mut self.retry("elect leaders"), &partitions, attempt).await
    }

    /// Makes the cluster forget a broker, and says whether it still knew it. Ottla refuses while
    /// the broker runs or keeps a replica.
    ///
    /// If cancelled, the broker may or may not be forgotten.
    pub async fn unregister_broker(&self, broker: i32) -> Result<bool> {
        let attempt = |_| async {
            let request = UnregisterBrokerRequest { broker_id: broker };
            let (reply, from) = self.try_at_controller(&request).await?;
            Ok(vec![match reply.error_code {
                ErrorCode::BROKER_ID_NOT_REGISTERED => Ok(false),
                code => check_code(code, reply.error_message.as_deref(), &from).map(|()| true),
            }])
        };
        single(
            retry_each(&mut self.retry(format!("unregister broker {broker}")), &[()], attempt)
                .await,
        )
    }

    async fn try_move(&self, moves: Vec<Move>, may_change_factor: bool) -> Result<Vec<Result<()>>> {
        let moved = moves.iter().map(|(it, to)| {
            (it, MovedPartition { partition_index: it.partition(), replicas: to.clone() })
        });
        let topics = by_topic(moved);
        let request = AlterPartitionReassignmentsRequest {
            timeout_ms: self.timeout_ms(),
            topics: topics.map(|(name, partitions)| MovedTopic { name, partitions }).collect(),
            allow_replication_factor_change: may_change_factor,
        };
        let (reply, from) = self.try_at_controller(&request).await?;
        check_code(reply.error_code, reply.error_message.as_deref(), &from)?;
        let answers = reply.responses.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions
                .map(|it| ((&topic.name, it.partition_index), (it.error_code, &it.error_message)))
        });
        let asked = moves.iter().map(|(partition, _)| partition);
        Ok(outcomes(asked, answers.collect(), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, &from))
    }

    async fn try_elect(
        &self,
        election: ElectionType,
        asked: Vec<TopicPartition>,
    ) -> Result<Vec<Result<()>>> {
        let topics = by_topic(asked.iter().map(|it| (it, it.partition())));
        let topics = topics.map(|(topic, partitions)| TopicPartitions { topic, partitions });
        let request = ElectLeadersRequest {
            election_type: (election == ElectionType::Unclean).into(),
            topic_partitions: Some(topics.collect()),
            timeout_ms: self.timeout_ms(),
        };
        let (reply, from) = self.try_dedicated(self.try_controller().await?, 1, &request).await?;
        check_code(reply.error_code, None, &from)?;
        let answers = reply.replica_election_results.iter().flat_map(|topic| {
            let partitions = topic.partition_result.iter();
            partitions
                .map(|it| ((&topic.topic, it.partition_id), (it.error_code, &it.error_message)))
        });
        Ok(outcomes(asked.iter(), answers.collect(), ErrorCode::ELECTION_NOT_NEEDED, &from))
    }
}

/// `needless` is the code for "it is so already", which a retry gets after its own success.
fn outcomes<'a>(
    asked: impl Iterator<Item = &'a TopicPartition>,
    answers: BTreeMap<(&'a Str, i32), (ErrorCode, &Option<Str>)>,
    needless: ErrorCode,
    from: &Endpoint,
) -> Vec<Result<()>> {
    let outcome = |it: &'a TopicPartition| match answers.get(&(it.name(), it.partition())) {
        None => Err(Error::missing_from_reply(from)),
        Some(&(code, _)) if code == needless => Ok(()),
        Some(&(code, message)) => check_code(code, message.as_deref(), from)
            .map_err(|error| absence_is_final(error).context(it)),
    };
    asked.map(outcome).collect()
}

impl Reassignment {
    /// Which partition it is.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// All that keep it for now, old and new.
    pub fn replicas(&self) -> &[i32] {
        &self.replicas
    }

    /// The replicas that are being added. The move is over once they are in sync.
    pub fn adding(&self) -> &[i32] {
        &self.adding
    }

    /// The replicas that then go.
    pub fn removing(&self) -> &[i32] {
        &self.removing
    }
}
