//! EndTxn. The answer waits for the decision to be committed, and not for the markers.

use ottla_coordinator::transaction::{Command, MAX_EPOCH};
use ottla_network::Outcome;
use ottla_protocol::end_txn::{EndTxnRequest, EndTxnResponse};
use ottla_record::Decision;

use super::transaction_call::producer;
use crate::api::{Call, ProducerIds};
use crate::coordinators::TransactionCoordinator;

pub(in crate::api) async fn handle(
    call: Call<'_, EndTxnRequest>,
    request: EndTxnRequest,
    transactions: &TransactionCoordinator,
    ids: &ProducerIds,
) -> Outcome {
    let end = async {
        call.authorize_transaction(&request.transactional_id)?;
        let producer = producer(request.producer_id, request.producer_epoch);
        let decision = if request.committed { Decision::Commit } else { Decision::Abort };
        let bumps = call.version() >= 5;
        let spare = match bumps && producer.epoch >= MAX_EPOCH {
            true => Some(ids.next().await?),
            false => None,
        };
        let command = Command::End { producer, decision, bumps, spare };
        transactions.ask(&request.transactional_id, command).await
    };
    call.reply(&match end.await {
        Ok(grant) if call.version() >= 5 => EndTxnResponse {
            producer_id: grant.producer.id.get(),
            producer_epoch: grant.producer.epoch,
            ..Default::default()
        },
        Ok(_) => EndTxnResponse::default(),
        Err(code) => {
            EndTxnResponse { error_code: call.fenced_since(2, code), ..Default::default() }
        }
    })
}
