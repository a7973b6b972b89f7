//! OffsetDelete.

use ottla_coordinator::Refusal;
use ottla_coordinator::command::DeleteOffsets;
use ottla_network::Outcome;
use ottla_protocol::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, PartitionResult, RequestedPartition, TopicResult,
};
use ottla_protocol::{ErrorCode, Str};

use super::group_call::has_partition;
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
        Err(refusal) => OffsetDeleteResponse { error_code: refusal.code, ..Default::default() },
    })
}

async fn delete(
    call: &Call<'_, OffsetDeleteRequest>,
    request: OffsetDeleteRequest,
    groups: &GroupCoordinator,
    partitions: &Partitions,
) -> Result<Vec<TopicResult>, Refusal> {
    call.authorize_named_group(Operation::Delete, &request.group_id)?;
    let (mut doomed, mut topics) = (Vec::new(), Vec::with_capacity(request.topics.len()));
    for wanted in request.topics {
        let (topic, name) = (
            call.topic(partitions, Operation::Read, &wanted.name, None),
            Str::copy_of(&wanted.name),
        );
        let check = |&RequestedPartition { partition_index }: &RequestedPartition| {
            let error_code = match &topic {
                Ok(topic) if has_partition(topic, partition_index) => {
                    doomed.push((name.clone(), partition_index));
                    ErrorCode::NONE
                }
                Ok(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                Err(code) => *code,
            };
            PartitionResult { partition_index, error_code }
        };
        let partitions = wanted.partitions.iter().map(check).collect();
        topics.push(TopicResult { name, partitions });
    }

    let codes = call.ask(groups, &request.group_id, DeleteOffsets { partitions: doomed }).await?;
    let results = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    for (result, code) in results.filter(|result| result.error_code == ErrorCode::NONE).zip(codes) {
        result.error_code = code;
    }
    Ok(topics)
}
