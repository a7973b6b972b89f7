//! OffsetCommit. The answer waits until the offsets are committed to the coordinator's log.

use ottla_coordinator::group::command::{CommitOffsets, NewOffset};
use ottla_ids::TopicId;
use ottla_network::Outcome;
use ottla_protocol::offset_commit::{
    CommitPartition, OffsetCommitRequest, OffsetCommitResponse, PartitionResult, TopicResult,
};

use super::checked_partitions::CheckedPartitions;
use super::common::{copy, identity};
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
    let (mut checked, mut offsets) = (CheckedPartitions::default(), Vec::new());
    for wanted in &request.topics {
        let id = (call.version() >= 10).then_some(wanted.topic_id);
        checked.check_topic(
            allowed.and_then(|()| call.topic(partitions, Operation::Read, &wanted.name, id)),
            &wanted.partitions,
            |partition| partition.partition_index,
            |topic, partition| offsets.push(new_offset(topic.id(), partition)),
        );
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
        let outcome = call.execute(groups, &request.group_id, commit).await;
        checked.record(outcome.map_err(|error| error.code));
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
    call.reply(&OffsetCommitResponse { topics: topics.collect(), ..Default::default() })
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
