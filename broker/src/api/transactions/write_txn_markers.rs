//! WriteTxnMarkers, with which an operator ends a transaction that has no coordinator.

use ottla_coordinator::runtime::TxnMarker;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::write_txn_markers::{
    MarkerResult, PartitionResult, TopicResult, WritableMarker, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use ottla_record::{Decision, Marker};

use super::common::producer;
use crate::config::{CoordinatorKind, is_internal};
use crate::coordinators::TransactionCoordinator;
use crate::security::{Operation, Resource};

type Call<'a> = crate::api::Call<'a, WriteTxnMarkersRequest>;

pub(in crate::api) async fn handle(
    call: Call<'_>,
    request: WriteTxnMarkersRequest,
    transactions: &TransactionCoordinator,
) -> Outcome {
    let mut markers = Vec::with_capacity(request.markers.len());
    for wanted in &request.markers {
        let mut topics = Vec::with_capacity(wanted.topics.len());
        for topic in &wanted.topics {
            let mut partitions = Vec::with_capacity(topic.partition_indexes.len());
            for &partition_index in &topic.partition_indexes {
                let written = write(&call, wanted, &topic.name, partition_index, transactions);
                let error_code = written.await.err().unwrap_or_default();
                partitions.push(PartitionResult { partition_index, error_code });
            }
            topics.push(TopicResult { name: topic.name.clone(), partitions });
        }
        markers.push(MarkerResult { producer_id: wanted.producer_id, topics });
    }
    call.reply(&WriteTxnMarkersResponse { markers })
}

async fn write(
    call: &Call<'_>,
    wanted: &WritableMarker,
    topic: &str,
    index: i32,
    transactions: &TransactionCoordinator,
) -> Result<(), ErrorCode> {
    if !call.may(Operation::ClusterAction, Resource::Cluster) {
        call.authorize(Operation::Alter, Resource::Cluster)?;
    }
    let takes_markers = CoordinatorKind::of_topic(topic).is_some_and(|it| it.joins_transactions);
    if is_internal(topic) && !takes_markers {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    if wanted.producer_id < 0 || wanted.producer_epoch < 0 {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let decision = if wanted.transaction_result { Decision::Commit } else { Decision::Abort };
    let marker = TxnMarker {
        producer: producer(wanted.producer_id, wanted.producer_epoch),
        marker: Marker::new(decision, wanted.coordinator_epoch),
        decided_at: None,
    };
    let outcome = transactions.write_marker(topic, index, marker);
    outcome.await.map_err(|code| match code {
        // From the coordinator of groups, which the client knows only as a partition's leader.
        ErrorCode::NOT_COORDINATOR
        | ErrorCode::COORDINATOR_NOT_AVAILABLE
        | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        code => code,
    })
}
