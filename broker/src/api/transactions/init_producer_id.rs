//! InitProducerId.

use std::ops::Range;

use ottla_coordinator::Producer;
use ottla_coordinator::transaction::Command;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use ottla_record::ProducerId;
use tokio::sync::Mutex;

use super::common::producer;
use crate::api::Call;
use crate::coordinators::TransactionCoordinator;
use crate::security::{Operation, Resource};
use ottla_quorum::Quorum;

/// Hands out ids from a block that the quorum has committed. What a restart leaves of a block is
/// never used, so no id is issued twice.
pub(crate) struct ProducerIds {
    quorum: Quorum,
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub(crate) fn new(quorum: Quorum) -> Self {
        Self { quorum, block: Mutex::new(0..0) }
    }

    pub(in crate::api) async fn next(&self) -> Result<ProducerId, ErrorCode> {
        let mut block = self.block.lock().await;
        loop {
            match block.next() {
                Some(id) => return Ok(ProducerId::new(id)),
                None => {
                    let allocated = self.quorum.allocate_producer_ids().await;
                    *block = allocated.map_err(|_| ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;
                }
            }
        }
    }
}

pub(in crate::api) async fn handle(
    call: Call<'_, InitProducerIdRequest>,
    request: InitProducerIdRequest,
    ids: &ProducerIds,
    transactions: &TransactionCoordinator,
) -> Outcome {
    call.reply(&match issue(&call, &request, ids, transactions).await {
        Ok(Producer { id, epoch }) => InitProducerIdResponse {
            producer_id: id.get(),
            producer_epoch: epoch,
            ..Default::default()
        },
        Err(code) => InitProducerIdResponse {
            error_code: call.fenced_since(4, code),
            producer_epoch: -1,
            ..Default::default()
        },
    })
}

async fn issue(
    call: &Call<'_, InitProducerIdRequest>,
    request: &InitProducerIdRequest,
    ids: &ProducerIds,
    transactions: &TransactionCoordinator,
) -> Result<Producer, ErrorCode> {
    match &request.transactional_id {
        Some(id) => call.authorize_transaction(id)?,
        None if call.may_write_any_topic() => {}
        None => call.authorize(Operation::IdempotentWrite, Resource::Cluster)?,
    }
    let expected = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(producer(id, epoch)),
    };
    let new_producer_id = ids.next().await?;
    // As in Kafka, a producer that is only idempotent gets a new id even if it names its old one.
    let Some(id) = &request.transactional_id else {
        return Ok(Producer { id: new_producer_id, epoch: 0 });
    };
    let command = Command::InitProducerId {
        timeout_ms: request.transaction_timeout_ms,
        expected,
        new_producer_id,
    };
    Ok(transactions.execute(id, command).await?.producer)
}
