//! Verifies with the transaction coordinator, in one call, that the partitions of a request's
//! batches are in an open transaction (KIP-890).

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_coordinator::Producer;
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::{ErrorCode, Records};
use ottla_record::BatchHeader;

use crate::api::Call;
use crate::api::codes::ApiError;
use crate::api::transactions::common::verify_error_code;
use crate::config::is_internal;
use crate::coordinators::{TransactionCoordinator, VerifyError};
use crate::partitions::HostedTopic;
use crate::security::{Operation, Resource};

/// By the places of a batch's topic in the request and of its partition in the topic.
pub(super) type Refusals = BTreeMap<(usize, usize), ApiError>;

/// Returns the batches that must not be appended. `topics` are the request's, resolved and
/// authorized. A batch that the append will refuse anyway is not put to the coordinator.
pub(super) async fn verify(
    call: &Call<'_, ProduceRequest>,
    request: &ProduceRequest,
    topics: &[Result<Arc<HostedTopic>, ErrorCode>],
    transactions: &TransactionCoordinator,
) -> Refusals {
    let Some(id) = &request.transactional_id else { return Refusals::new() };
    let mut batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    if batches.any(|it| producer_of(&it.records).is_some())
        && let Err(code) = call.authorize(Operation::Write, Resource::TransactionalId(id))
    {
        let topics = request.topic_data.iter().enumerate();
        let places =
            topics.flat_map(|(at, it)| (0..it.partition_data.len()).map(move |place| (at, place)));
        return places.map(|place| (place, code.into())).collect();
    }
    let (mut places, mut found, mut producers) = (Vec::new(), Vec::new(), Vec::new());
    for (topic_place, (data, topic)) in request.topic_data.iter().zip(topics).enumerate() {
        let Some(topic) = topic.as_ref().ok().filter(|topic| !is_internal(topic.name())) else {
            continue;
        };
        for (place, it) in data.partition_data.iter().enumerate() {
            if let (Some(by), Ok(partition)) = (producer_of(&it.records), topic.partition(it.index))
            {
                places.push((topic_place, place));
                found.push((topic.name().clone(), it.index, partition.clone()));
                producers.push(by);
            }
        }
    }

    producers.dedup();
    let producer = match producers[..] {
        _ if id.is_empty() => Err(ErrorCode::INVALID_REQUEST),
        [producer] => Ok(producer),
        _ => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
    };
    let producer = match producer {
        Ok(producer) => producer,
        Err(code) => return places.into_iter().map(|place| (place, code.into())).collect(),
    };
    let candidates = Vec::from_iter(found.iter().map(|(name, index, it)| (&**name, *index, it)));
    let outcomes = transactions.verify(id, producer, call.version() >= 12, &candidates).await;
    let excluded = places.into_iter().zip(outcomes).filter_map(|(at, it)| Some((at, it.err()?)));
    excluded.map(|(place, error)| (place, refusal(error, call.version()))).collect()
}

fn producer_of(records: &Option<Records>) -> Option<Producer> {
    let Some(Records::Bytes(records)) = records else { return None };
    let header = BatchHeader::parse(records).ok().filter(BatchHeader::is_transactional)?;
    header.producer().map(|stamp| Producer { id: stamp.id(), epoch: stamp.epoch() })
}

fn refusal(error: VerifyError, version: i16) -> ApiError {
    // Every producer retries NOT_ENOUGH_REPLICAS, and at the same leader.
    let code = verify_error_code(error, version >= 11).unwrap_or(ErrorCode::NOT_ENOUGH_REPLICAS);
    let message = match error {
        VerifyError::Fenced => {
            "the transaction has timed out, or another producer has taken its id"
        }
        VerifyError::UnknownProducer => "the transactional id does not have this producer id",
        VerifyError::NotAdded => "the partition is not in an open transaction",
        VerifyError::Unavailable => "the transaction's coordinator could not be asked",
    };
    ApiError::new(code, message)
}
