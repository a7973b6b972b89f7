//! TxnOffsetCommit. The offsets are written now, and count once their transaction commits.

use ottla_coordinator::group::command::{CommitOffsets, NewOffset};
use ottla_ids::TopicId;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::txn_offset_commit::{
    CommitPartition, PartitionResult, TopicResult, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::common::{producer, verify_error_code};
use crate::api::groups::checked_partitions::CheckedPartitions;
use crate::api::groups::common::{copy, identity};
use crate::config::{CoordinatorKind, OFFSETS_TOPIC};
use crate::coordinators::{GroupCoordinator, TransactionCoordinator, partition_for};
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

type Call<'a> = crate::api::Call<'a, TxnOffsetCommitRequest>;

pub(in crate::api) async fn handle(
    call: Call<'_>,
    request: TxnOffsetCommitRequest,
    transactions: &TransactionCoordinator,
    groups: &GroupCoordinator,
    partitions: &Partitions,
) -> Outcome {
    let allowed = (call.authorize_transaction(&request.transactional_id))
        .and_then(|()| call.authorize(Operation::Read, Resource::Group(&request.group_id)));
    let (mut checked, mut offsets) = (CheckedPartitions::default(), Vec::new());
    for wanted in &request.topics {
        let id = (call.version() >= 6).then_some(wanted.topic_id);
        checked.check_topic(
            allowed.and_then(|()| call.topic(partitions, Operation::Read, &wanted.name, id)),
            &wanted.partitions,
            |partition| partition.partition_index,
            |topic, partition| offsets.push(new_offset(topic.id(), partition)),
        );
    }
    if !offsets.is_empty() {
        checked.record(match verify(&call, &request, transactions, partitions).await {
            Ok(()) => commit(&call, &request, offsets, groups).await,
            Err(code) => Err(code),
        });
    }
    let results = checked.into_results(|partition_index, error_code| PartitionResult {
        partition_index,
        error_code,
    });
    let topics = request.topics.into_iter().zip(results).map(|(topic, partitions)| TopicResult {
        name: topic.name,
        topic_id: topic.topic_id,
        partitions,
    });
    call.reply(&TxnOffsetCommitResponse { topics: topics.collect(), ..Default::default() })
}

fn new_offset(topic_id: TopicId, partition: &CommitPartition) -> NewOffset {
    NewOffset {
        topic_id,
        partition: partition.partition_index,
        offset: partition.committed_offset,
        leader_epoch: partition.committed_leader_epoch,
        metadata: copy(&partition.committed_metadata).unwrap_or_default(),
    }
}

/// Verifies that the group's partition of the offsets topic is in the transaction.
async fn verify(
    call: &Call<'_>,
    request: &TxnOffsetCommitRequest,
    transactions: &TransactionCoordinator,
    partitions: &Partitions,
) -> Result<(), ErrorCode> {
    let index = partition_for(CoordinatorKind::GROUP, &partitions.image(), &request.group_id);
    let (index, topic) =
        index.zip(partitions.by_name(OFFSETS_TOPIC)).ok_or(ErrorCode::NOT_COORDINATOR)?;
    let partition = topic.partition(index).map_err(|_| ErrorCode::NOT_COORDINATOR)?;
    let (by, adds) = (producer(request.producer_id, request.producer_epoch), call.version() >= 5);
    let named = [(OFFSETS_TOPIC, index, partition)];
    let outcomes = transactions.verify(&request.transactional_id, by, adds, &named).await;
    outcomes[0].map_err(|error| {
        verify_error_code(error, call.version() >= 4)
            .unwrap_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    })
}

async fn commit(
    call: &Call<'_>,
    request: &TxnOffsetCommitRequest,
    offsets: Vec<NewOffset>,
    groups: &GroupCoordinator,
) -> Result<Vec<ErrorCode>, ErrorCode> {
    let commit = CommitOffsets {
        identity: identity(&request.member_id, &request.group_instance_id),
        epoch: request.generation_id_or_member_epoch,
        knows_member_epochs: true,
        retention_ms: None,
        producer: Some(producer(request.producer_id, request.producer_epoch)),
        offsets,
    };
    call.execute(groups, &request.group_id, commit).await.map_err(|error| match error.code {
        ErrorCode::STALE_MEMBER_EPOCH | ErrorCode::GROUP_ID_NOT_FOUND if call.version() < 6 => {
            ErrorCode::ILLEGAL_GENERATION
        }
        code => code,
    })
}
