//! InitProducerId, for producers that are idempotent but not transactional.

use std::ops::Range;

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use tokio::sync::Mutex;

use super::Call;
use super::access::{Operation, Resource};
use crate::quorum::{Quorum, QuorumError};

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

    async fn next(&self) -> Result<i64, QuorumError> {
        let mut block = self.block.lock().await;
        loop {
            match block.next() {
                Some(id) => return Ok(id),
                None => *block = self.quorum.allocate_producer_ids().await?,
            }
        }
    }
}

pub(super) async fn handle(
    call: Call<'_, InitProducerIdRequest>,
    request: InitProducerIdRequest,
    ids: &ProducerIds,
) -> Outcome {
    call.reply(&match issue(&call, &request, ids).await {
        Ok(producer_id) => InitProducerIdResponse { producer_id, ..Default::default() },
        Err(error_code) => {
            InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() }
        }
    })
}

/// As in Kafka, a producer that names its old id gets a new one too.
async fn issue(
    call: &Call<'_, InitProducerIdRequest>,
    request: &InitProducerIdRequest,
    ids: &ProducerIds,
) -> Result<i64, ErrorCode> {
    call.authorize(Operation::IdempotentWrite, Resource::Cluster)?;
    if (request.producer_id == -1) != (request.producer_epoch == -1) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    match request.transactional_id.as_deref() {
        None => ids.next().await.map_err(|_| ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        Some("") => Err(ErrorCode::INVALID_REQUEST),
        Some(_) => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}
