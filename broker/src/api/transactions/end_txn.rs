//! EndTxn. The answer waits for the decision to be committed, and not for the markers.

use ottla_coordinator::transaction::{Command, MAX_EPOCH};
use ottla_network::Outcome;
use ottla_protocol::end_txn::{EndTxnRequest, EndTxnResponse};
use ottla_record::Decision;

use super::common::producer;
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
        let bumps_epoch = call.version() >= 5;
        let new_producer_id = match bumps_epoch && producer.epoch >= MAX_EPOCH {
            true => Some(ids.next().await?),
            false => None,
        };
        let command = Command::EndTxn { producer, decision, bumps_epoch, new_producer_id };
        transactions.execute(&request.transactional_id, command).await
    };
    call.reply(&match end.await {
        Ok(ended) if call.version() >= 5 => EndTxnResponse {
            producer_id: ended.producer.id.get(),
            producer_epoch: ended.producer.epoch,
            ..Default::default()
        },
        Ok(_) => EndTxnResponse::default(),
        Err(code) => {
            EndTxnResponse { error_code: call.fenced_since(2, code), ..Default::default() }
        }
    })
}
