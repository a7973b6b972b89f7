//! ListTransactions.

use std::collections::HashSet;

use ottla_coordinator::Pattern;
use ottla_coordinator::transaction::TransactionState;
use ottla_network::Outcome;
use ottla_protocol::list_transactions::{
    ListTransactionsRequest, ListTransactionsResponse, ListedTransaction,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::Call;
use crate::api::groups::common::without_repeats;
use crate::coordinators::{TransactionCoordinator, TransactionListing};
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, ListTransactionsRequest>,
    request: ListTransactionsRequest,
    transactions: &TransactionCoordinator,
    partitions: &Partitions,
) -> Outcome {
    let mut unknown_state_filters = without_repeats(request.state_filters.clone());
    unknown_state_filters.retain(|name| !TransactionState::is_name(name));
    let now_ms = partitions.now_ms();
    let listed = match transactions.list().await {
        // A pattern can take a while to compile and to run.
        Ok(all) => partitions.cpu_pool().run(move || filter(all, request, now_ms)).await,
        Err(code) => Err(code),
    };
    call.reply(&match listed {
        Ok(mut transaction_states) => {
            transaction_states.retain(|it| {
                let resource = Resource::TransactionalId(&it.transactional_id);
                call.may(Operation::Describe, resource)
            });
            ListTransactionsResponse {
                unknown_state_filters,
                transaction_states,
                ..Default::default()
            }
        }
        Err(error_code) => ListTransactionsResponse { error_code, ..Default::default() },
    })
}

fn filter(
    all: Vec<TransactionListing>,
    request: ListTransactionsRequest,
    now_ms: i64,
) -> Result<Vec<ListedTransaction>, ErrorCode> {
    let source = request.transactional_id_pattern.filter(|source| !source.is_empty());
    let pattern = source.map(|it| Pattern::compile(&it)).transpose().map_err(|it| it.code)?;
    let states: HashSet<&str> = request.state_filters.iter().map(Str::as_str).collect();
    let producers: HashSet<i64> = request.producer_id_filters.into_iter().collect();
    let is_wanted = |it: &TransactionListing| {
        (states.is_empty() || states.contains(it.state.name()))
            && (producers.is_empty() || producers.contains(&it.producer.get()))
            && (request.duration_filter < 0 || now_ms - it.started_ms > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(&it.id))
    };
    let describe = |it: TransactionListing| ListedTransaction {
        transactional_id: it.id,
        producer_id: it.producer.get(),
        transaction_state: it.state.name().into(),
    };
    Ok(all.into_iter().filter(is_wanted).map(describe).collect())
}
