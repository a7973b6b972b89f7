//! AddPartitionsToTxn, as clients send it. It adds all of the partitions or none.

use std::collections::BTreeSet;

use ottla_coordinator::transaction::Command;
use ottla_network::Outcome;
use ottla_protocol::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, PartitionResult, TopicResult,
};
use ottla_protocol::{ErrorCode, Str};

use super::transaction_call::producer;
use crate::api::Call;
use crate::api::groups::group_call::has_partition;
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
    let (mut added, mut topics) = (BTreeSet::new(), Vec::new());
    for wanted in request.v3_and_below_topics {
        let topic = allowed.and_then(|()| match is_internal(&wanted.name) {
            true => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            false => call.topic(partitions, Operation::Write, &wanted.name, None),
        });
        let name = Str::copy_of(&wanted.name);
        let check = |&partition_index: &i32| {
            let partition_error_code = match &topic {
                Ok(topic) if has_partition(topic, partition_index) => {
                    added.insert((name.clone(), partition_index));
                    ErrorCode::NONE
                }
                Ok(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                Err(code) => *code,
            };
            PartitionResult { partition_index, partition_error_code }
        };
        let results_by_partition = wanted.partitions.iter().map(check).collect();
        topics.push(TopicResult { name, results_by_partition });
    }

    let results = topics.iter_mut().flat_map(|topic| &mut topic.results_by_partition);
    let (passed, failed): (Vec<_>, Vec<_>) =
        results.partition(|result| result.partition_error_code == ErrorCode::NONE);
    let code = if failed.is_empty() && allowed.is_ok() {
        let by = producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let outcome = transactions.ask(id, Command::Add(by, Vec::from_iter(added))).await;
        call.fenced_since(2, outcome.err().unwrap_or_default())
    } else {
        ErrorCode::OPERATION_NOT_ATTEMPTED
    };
    passed.into_iter().for_each(|result| result.partition_error_code = code);
    call.reply(&AddPartitionsToTxnResponse {
        results_by_topic_v3_and_below: topics,
        ..Default::default()
    })
}
