//! TxnOffsetCommit. The offsets are written now, and count once their transaction commits.

use ottla_coordinator::command::{CommitOffsets, NewOffset};
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::txn_offset_commit::{
    CommitPartition, PartitionResult, TopicResult, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::transaction_call::{producer, verify_error_code};
use crate::api::groups::group_call::{copy, has_partition, identity};
use crate::config::OFFSETS_TOPIC;
use crate::coordinators::{GroupCoordinator, TransactionCoordinator};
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
    let (mut offsets, mut topics) = (Vec::new(), Vec::with_capacity(request.topics.len()));
    for wanted in &request.topics {
        let id = (call.version() >= 6).then_some(wanted.topic_id);
        let topic =
            allowed.and_then(|()| call.topic(partitions, Operation::Read, &wanted.name, id));
        let check = |it: &CommitPartition| {
            let error_code = match &topic {
                Ok(topic) if has_partition(topic, it.partition_index) => {
                    offsets.push(NewOffset {
                        topic_id: topic.id(),
                        partition: it.partition_index,
                        offset: it.committed_offset,
                        leader_epoch: it.committed_leader_epoch,
                        metadata: copy(&it.committed_metadata).unwrap_or_default(),
                    });
                    ErrorCode::NONE
                }
                Ok(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                Err(code) => *code,
            };
            PartitionResult { partition_index: it.partition_index, error_code }
        };
        let partitions = wanted.partitions.iter().map(check).collect();
        topics.push(TopicResult {
            name: wanted.name.clone(),
            topic_id: wanted.topic_id,
            partitions,
        });
    }

    if !offsets.is_empty() {
        let outcome = match verify(&call, &request, transactions, partitions).await {
            Ok(()) => commit(&call, &request, offsets, groups).await,
            Err(code) => Err(code),
        };
        let results = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (place, result) in results.filter(|it| it.error_code == ErrorCode::NONE).enumerate() {
            result.error_code = outcome.as_ref().map_or_else(|&code| code, |codes| codes[place]);
        }
    }
    call.reply(&TxnOffsetCommitResponse { topics, ..Default::default() })
}

async fn verify(
    call: &Call<'_>,
    request: &TxnOffsetCommitRequest,
    transactions: &TransactionCoordinator,
    partitions: &Partitions,
) -> Result<(), ErrorCode> {
    let index = GroupCoordinator::partition(&partitions.image(), &request.group_id);
    let (index, topic) =
        index.zip(partitions.by_name(OFFSETS_TOPIC)).ok_or(ErrorCode::NOT_COORDINATOR)?;
    let partition = topic.partition(index).map_err(|_| ErrorCode::NOT_COORDINATOR)?;
    let (by, adds) = (producer(request.producer_id, request.producer_epoch), call.version() >= 5);
    let candidates = [(OFFSETS_TOPIC, index, partition)];
    let outcomes = transactions.verify(&request.transactional_id, by, adds, &candidates).await;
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
    call.ask(groups, &request.group_id, commit).await.map_err(|refusal| match refusal.code {
        ErrorCode::STALE_MEMBER_EPOCH | ErrorCode::GROUP_ID_NOT_FOUND if call.version() < 6 => {
            ErrorCode::ILLEGAL_GENERATION
        }
        code => code,
    })
}
