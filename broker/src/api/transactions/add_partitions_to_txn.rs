//! AddPartitionsToTxn, as clients send it. It adds all of the partitions or none.

use std::collections::BTreeSet;

use ottla_coordinator::transaction::Command;
use ottla_network::Outcome;
use ottla_protocol::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, PartitionResult, TopicResult,
};
use ottla_protocol::{ErrorCode, Str};

use super::common::producer;
use crate::api::Call;
use crate::api::groups::checked_partitions::CheckedPartitions;
use crate::config::is_internal;
use crate::coordinators::TransactionCoordinator;
use crate::partitions::Partitions;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, AddPartitionsToTxnRequest>,
    request: AddPartitionsToTxnRequest,
    transactions: &TransactionCoordinator,
    partitions: &Partitions,
) -> Outcome {
    let id = &request.v3_and_below_transactional_id;
    let allowed = call.authorize_transaction(id);
    let (mut checked, mut added) = (CheckedPartitions::default(), BTreeSet::new());
    for wanted in &request.v3_and_below_topics {
        let name = Str::copy_of(&wanted.name);
        let topic = allowed.and_then(|()| match is_internal(&name) {
            true => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            false => call.topic(partitions, Operation::Write, &name, None),
        });
        let add = |_: &_, &index: &i32| _ = added.insert((name.clone(), index));
        checked.check_topic(topic, &wanted.partitions, |&index| index, add);
    }

    if allowed.is_err() || !checked.are_all_accepted() {
        checked.record(Err(ErrorCode::OPERATION_NOT_ATTEMPTED));
    } else {
        let by = producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let command = Command::AddPartitions(by, Vec::from_iter(added));
        if let Err(code) = transactions.execute(id, command).await {
            checked.record(Err(call.fenced_since(2, code)));
        }
    }
    let results = checked.into_results(|partition_index, partition_error_code| PartitionResult {
        partition_index,
        partition_error_code,
    });
    let topics = request.v3_and_below_topics.into_iter().zip(results).map(
        |(topic, results_by_partition)| TopicResult { name: topic.name, results_by_partition },
    );
    call.reply(&AddPartitionsToTxnResponse {
        results_by_topic_v3_and_below: topics.collect(),
        ..Default::default()
    })
}
