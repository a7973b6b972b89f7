//! OffsetCommit. The answer waits until the offsets are committed to the coordinator's log.

use ottla_coordinator::command::{CommitOffsets, NewOffset};
use ottla_ids::TopicId;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::offset_commit::{
    CommitPartition, OffsetCommitRequest, OffsetCommitResponse, PartitionResult, TopicResult,
};

use super::group_call::{copy, has_partition, identity};
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, OffsetCommitRequest>,
    request: OffsetCommitRequest,
    groups: &GroupCoordinator,
    partitions: &Partitions,
) -> Outcome {
    let allowed = call.authorize(Operation::Read, Resource::Group(&request.group_id));
    let (mut offsets, mut topics) = (Vec::new(), Vec::with_capacity(request.topics.len()));
    for wanted in request.topics {
        let id = (call.version() >= 10).then_some(wanted.topic_id);
        let topic =
            allowed.and_then(|()| call.topic(partitions, Operation::Read, &wanted.name, id));
        let check = |partition: &CommitPartition| {
            let error_code = match &topic {
                Ok(topic) if has_partition(topic, partition.partition_index) => {
                    offsets.push(new_offset(topic.id(), partition));
                    ErrorCode::NONE
                }
                Ok(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                Err(code) => *code,
            };
            PartitionResult { partition_index: partition.partition_index, error_code }
        };
        let partitions = wanted.partitions.iter().map(check).collect();
        topics.push(TopicResult { name: wanted.name, topic_id: wanted.topic_id, partitions });
    }

    if !offsets.is_empty() {
        let commit = CommitOffsets {
            identity: identity(&request.member_id, &request.group_instance_id),
            epoch: request.generation_id_or_member_epoch,
            knows_member_epochs: call.version() >= 9,
            retention_ms: Some(request.retention_time_ms).filter(|&ms| ms != -1),
            producer: None,
            offsets,
        };
        let outcome = call.ask(groups, &request.group_id, commit).await;
        let results = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (place, result) in
            results.filter(|result| result.error_code == ErrorCode::NONE).enumerate()
        {
            result.error_code =
                outcome.as_ref().map_or_else(|refusal| refusal.code, |codes| codes[place]);
        }
    }
    call.reply(&OffsetCommitResponse { topics, ..Default::default() })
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
