//! ListPartitionReassignments, which Kafka's topic tool calls for every description.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_controller::{Partition, Topic};
use ottla_network::Outcome;
use ottla_protocol::Str;
use ottla_protocol::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, PartitionReassignment,
    TopicReassignment,
};

use super::metadata::node_ids;
use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::code_and_message;
use crate::security::{Operation, Resource};

/// Tools take a move that is not listed for a finished one, so this node must not lag.
pub(in crate::api) async fn handle(
    call: Call<'_, ListPartitionReassignmentsRequest>,
    request: ListPartitionReassignmentsRequest,
    admin: &Admin,
) -> Outcome {
    let wait = ReconcileWait::new(call.purgatory(), Some(request.timeout_ms));
    let outcome = match call.authorize(Operation::Describe, Resource::Cluster) {
        Ok(()) => admin.catch_up(wait).await,
        Err(code) => Err(code.into()),
    };
    let wanted = request.topics.map(|topics| {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for asked in topics {
            wanted.entry(asked.name).or_default().extend(asked.partition_indexes);
        }
        wanted
    });
    let moves = |topic: &Arc<Topic>| {
        let indexes = match &wanted {
            Some(wanted) => Some(wanted.get(&**topic.name())?),
            None => None,
        };
        let partitions: Vec<_> = ((0..).zip(topic.partitions()))
            .filter(|(index, it)| {
                it.is_reassigning() && indexes.is_none_or(|all| all.contains(index))
            })
            .map(describe)
            .collect();
        let name = || Str::copy_of(topic.name());
        (!partitions.is_empty()).then(|| TopicReassignment { name: name(), partitions })
    };
    let image = admin.partitions.image();
    let topics = image.topics().take_while(|_| outcome.is_ok()).filter_map(moves).collect();
    let (error_code, error_message) = code_and_message(outcome);
    call.reply(&ListPartitionReassignmentsResponse {
        error_code,
        error_message,
        topics,
        ..Default::default()
    })
}

fn describe((partition_index, partition): (i32, &Partition)) -> PartitionReassignment {
    PartitionReassignment {
        partition_index,
        replicas: node_ids(partition.replicas()),
        adding_replicas: partition.adding().map(|node| node.get()).collect(),
        removing_replicas: node_ids(partition.removing()),
    }
}
