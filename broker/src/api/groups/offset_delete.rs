//! OffsetDelete.

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::DeleteOffsets;
use ottla_network::Outcome;
use ottla_protocol::Str;
use ottla_protocol::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, PartitionResult, TopicResult,
};

use super::checked_partitions::CheckedPartitions;
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::partitions::Partitions;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, OffsetDeleteRequest>,
    request: OffsetDeleteRequest,
    groups: &GroupCoordinator,
    partitions: &Partitions,
) -> Outcome {
    call.reply(&match delete(&call, request, groups, partitions).await {
        Ok(topics) => OffsetDeleteResponse { topics, ..Default::default() },
        Err(error) => OffsetDeleteResponse { error_code: error.code, ..Default::default() },
    })
}

async fn delete(
    call: &Call<'_, OffsetDeleteRequest>,
    request: OffsetDeleteRequest,
    groups: &GroupCoordinator,
    partitions: &Partitions,
) -> Result<Vec<TopicResult>, CoordinatorError> {
    call.authorize_named_group(Operation::Delete, &request.group_id)?;
    let (mut checked, mut deleted) = (CheckedPartitions::default(), Vec::new());
    for wanted in &request.topics {
        let name = Str::copy_of(&wanted.name);
        checked.check_topic(
            call.topic(partitions, Operation::Read, &name, None),
            &wanted.partitions,
            |partition| partition.partition_index,
            |_, partition| deleted.push((name.clone(), partition.partition_index)),
        );
    }
    let delete = DeleteOffsets { partitions: deleted };
    checked.record(Ok(call.execute(groups, &request.group_id, delete).await?));
    let results = checked.into_results(|partition_index, error_code| PartitionResult {
        partition_index,
        error_code,
    });
    let topics = request.topics.into_iter().zip(results);
    Ok(topics.map(|(topic, partitions)| TopicResult { name: topic.name, partitions }).collect())
}
