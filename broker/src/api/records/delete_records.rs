//! DeleteRecords.

use std::time::Instant;

use futures_util::{StreamExt, stream};
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::delete_records::{
    DeleteRecordsRequest, DeleteRecordsResponse, PartitionResult, RequestedPartition, TopicResult,
};
use ottla_record::Offset;

use crate::api::Call;
use crate::api::call::deadline_in;
use crate::config::CoordinatorKind;
use crate::partitions::{HostedTopic, Partitions};
use crate::security::Operation;

/// Each deletion waits for a few syncs, so several overlap, but not so many as to fill the pool.
const AT_ONCE: usize = 4;
/// Stands for the high watermark.
const ALL_COMMITTED: i64 = -1;

pub(in crate::api) async fn handle(
    call: Call<'_, DeleteRecordsRequest>,
    request: DeleteRecordsRequest,
    partitions: &Partitions,
) -> Outcome {
    let deadline = deadline_in(request.timeout_ms);
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in request.topics {
        let topic = call.topic(partitions, Operation::Delete, &asked.name, None);
        let (call, topic) = (&call, &topic);
        let answer = |asked: RequestedPartition| async move {
            let start = match topic {
                Ok(topic) => delete(call, topic, &asked, deadline).await,
                Err(code) => Err(*code),
            };
            PartitionResult {
                partition_index: asked.partition_index,
                low_watermark: start.map_or(-1, Offset::get),
                error_code: start.err().unwrap_or(ErrorCode::NONE),
            }
        };
        let answers = stream::iter(asked.partitions).map(answer).buffered(AT_ONCE);
        topics.push(TopicResult { name: asked.name, partitions: answers.collect().await });
    }
    call.reply(&DeleteRecordsResponse { topics, ..Default::default() })
}

async fn delete(
    call: &Call<'_, DeleteRecordsRequest>,
    topic: &HostedTopic,
    asked: &RequestedPartition,
    deadline: Instant,
) -> Result<Offset, ErrorCode> {
    // A coordinator's state is a replay of its whole topic.
    if CoordinatorKind::of_topic(topic.name()).is_some() {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    let partition = topic.partition(asked.partition_index)?;
    if !topic.config().allows_delete_records {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    call.await_syncs(partition.pending_sync()).await;
    let offset = (asked.offset != ALL_COMMITTED).then_some(Offset::new(asked.offset));
    let start = partition.delete_records(offset).await?;
    let deleted = call.purgatory().park(deadline, partition.deleted_by_all(start)).await;
    deleted.ok_or(ErrorCode::REQUEST_TIMED_OUT)??;
    Ok(start)
}
