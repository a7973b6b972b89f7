//! ListPartitionReassignments, which Kafka's topic tool calls for every description.

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Call;
use super::access::{Operation, Resource};

/// With one node, no partition has anywhere to move.
pub(super) async fn handle(
    call: Call<'_, ListPartitionReassignmentsRequest>,
    _: ListPartitionReassignmentsRequest,
) -> Outcome {
    let refused = call.authorize(Operation::Describe, Resource::Cluster).err();
    call.reply(&ListPartitionReassignmentsResponse {
        error_code: refused.unwrap_or(ErrorCode::NONE),
        error_message: None,
        ..Default::default()
    })
}
