//! AlterPartitionReassignments.

use ottla_controller::{Move, MoveLimits, check_topic_name};
use ottla_ids::NodeId;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, MovedPartition,
    MovedTopic, PartitionResult, TopicResult,
};

use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::code_and_message;
use crate::config::Config;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, AlterPartitionReassignmentsRequest>,
    request: AlterPartitionReassignmentsRequest,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let may_change_factor = request.allow_replication_factor_change;
    let mut response = AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: may_change_factor,
        error_message: None,
        ..Default::default()
    };
    if let Err(error_code) = call.authorize(Operation::Alter, Resource::Cluster) {
        return call.reply(&AlterPartitionReassignmentsResponse { error_code, ..response });
    }
    let plan = |topic: &MovedTopic, partition: &MovedPartition| {
        // Before the name is copied for each partition, since it could be of any length.
        check_topic_name(&topic.name).map_err(|_| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let nodes = |ids: &Vec<i32>| ids.iter().copied().map(NodeId::new).collect();
        let target = partition.replicas.as_ref().map(nodes);
        Ok(Move { topic: topic.name.to_string(), index: partition.partition_index, target })
    };
    let moves = request.topics.iter().flat_map(|it| it.partitions.iter().map(|p| plan(it, p)));
    let limits = MoveLimits { max_partitions: config.max_partitions, may_change_factor };
    let wait = ReconcileWait::new(call.purgatory(), Some(request.timeout_ms));
    let mut outcomes = admin.reassign(moves.collect(), limits, wait).await.into_iter();

    for MovedTopic { name, partitions } in request.topics {
        let answer = |(partition, outcome): (&MovedPartition, _)| {
            let (error_code, error_message) = code_and_message(outcome);
            PartitionResult {
                partition_index: partition.partition_index,
                error_code,
                error_message,
            }
        };
        let partitions = partitions.iter().zip(&mut outcomes).map(answer).collect();
        response.responses.push(TopicResult { name, partitions });
    }
    call.reply(&response)
}
