//! DiscardDamagedRecords.

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::discard_damaged_records::{
    DiscardDamagedRecordsRequest, DiscardDamagedRecordsResponse, OffsetRange,
};
use ottla_record::Offset;
use ottla_replication::NotLeading;

use crate::api::Call;
use crate::api::call::deadline_in;
use crate::api::codes::ApiError;
use crate::partitions::{DiscardError, DiscardRequest, Discarded, PartitionError, Partitions};
use crate::security::Operation;

/// The most ranges in a plan, and so in a request. A further plan has the rest.
const MAX_RANGES: usize = 1 << 17;

pub(in crate::api) async fn handle(
    call: Call<'_, DiscardDamagedRecordsRequest>,
    request: DiscardDamagedRecordsRequest,
    partitions: &Partitions,
) -> Outcome {
    call.reply(&match discard(&call, &request, partitions).await {
        Ok(Discarded { offsets, unavailable, may_abort_transactions }) => {
            DiscardDamagedRecordsResponse {
                offsets: (offsets.iter().take(MAX_RANGES))
                    .map(|it| OffsetRange { start: it.start.get(), end: it.end.get() })
                    .collect(),
                unavailable_replicas: unavailable.iter().map(|node| node.get()).collect(),
                may_abort_transactions,
                ..Default::default()
            }
        }
        Err(ApiError { code, message, .. }) => DiscardDamagedRecordsResponse {
            error_code: code,
            error_message: message,
            ..Default::default()
        },
    })
}

async fn discard(
    call: &Call<'_, DiscardDamagedRecordsRequest>,
    request: &DiscardDamagedRecordsRequest,
    partitions: &Partitions,
) -> Result<Discarded, ApiError> {
    let topic = call.topic(partitions, Operation::Delete, &request.topic, None)?;
    let offsets = &request.offsets;
    if offsets.len() > MAX_RANGES
        || offsets.iter().any(|it| it.start < 0 || it.end <= it.start)
        || offsets.windows(2).any(|pair| pair[1].start < pair[0].end)
    {
        let problem =
            format!("The offsets must be up to {MAX_RANGES} ranges, in order and not empty.");
        return Err(ApiError::new(ErrorCode::INVALID_REQUEST, problem));
    }
    let partition = topic.partition(request.partition_index)?;
    if !partition.is_leading() {
        return Err(PartitionError::from(NotLeading::NotLeader).into());
    }
    let agreed = offsets.iter().map(|it| Offset::new(it.start)..Offset::new(it.end));
    let discard = DiscardRequest {
        partition: partition.id(),
        agreed: (!offsets.is_empty()).then(|| agreed.collect()),
        ignores_unavailable: request.ignore_unavailable_replicas,
    };
    let outcome = discard.submit(partition.data_dir());
    let outcome = call.purgatory().park(deadline_in(request.timeout_ms), outcome).await;
    outcome.ok_or(ErrorCode::REQUEST_TIMED_OUT)?.map_err(|error| {
        let code = match error {
            DiscardError::Busy => ErrorCode::REPLICA_NOT_AVAILABLE,
            DiscardError::Outdated | DiscardError::Unavailable(_) | DiscardError::Refused(_) => {
                ErrorCode::POLICY_VIOLATION
            }
            DiscardError::Failed(_) => ErrorCode::KAFKA_STORAGE_ERROR,
        };
        ApiError::new(code, error)
    })
}
