//! DescribeTransactions.

use ottla_coordinator::transaction::TransactionMetadata;
use ottla_network::Outcome;
use ottla_protocol::describe_transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, DescribedTransaction, InvolvedTopic,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::groups::common::without_repeats;
use crate::coordinators::TransactionCoordinator;
use crate::security::{Operation, Resource};

type Call<'a> = crate::api::Call<'a, DescribeTransactionsRequest>;

pub(in crate::api) async fn handle(
    call: Call<'_>,
    request: DescribeTransactionsRequest,
    transactions: &TransactionCoordinator,
) -> Outcome {
    let mut transaction_states = Vec::new();
    for transactional_id in without_repeats(request.transactional_ids) {
        transaction_states.push(match find(&call, &transactional_id, transactions).await {
            Ok(found) => describe(&call, transactional_id, found),
            Err(error_code) => {
                DescribedTransaction { error_code, transactional_id, ..Default::default() }
            }
        });
    }
    call.reply(&DescribeTransactionsResponse { transaction_states, ..Default::default() })
}

async fn find(
    call: &Call<'_>,
    id: &str,
    all: &TransactionCoordinator,
) -> Result<TransactionMetadata, ErrorCode> {
    call.authorize(Operation::Describe, Resource::TransactionalId(id))?;
    if id.is_empty() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    all.describe(id).await?.ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)
}

fn describe(
    call: &Call<'_>,
    transactional_id: Str,
    found: TransactionMetadata,
) -> DescribedTransaction {
    let topics = (found.partitions.into_iter())
        .filter(|(topic, _)| call.may(Operation::Describe, Resource::Topic(topic)))
        .map(|(topic, indexes)| InvolvedTopic { topic, partitions: Vec::from_iter(indexes) });
    DescribedTransaction {
        error_code: ErrorCode::NONE,
        transactional_id,
        transaction_state: found.state.name().into(),
        transaction_timeout_ms: found.timeout_ms,
        transaction_start_time_ms: found.started_ms,
        producer_id: found.producer.id.get(),
        producer_epoch: found.producer.epoch,
        topics: topics.collect(),
    }
}
