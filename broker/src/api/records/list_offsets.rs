//! ListOffsets.

use std::collections::BTreeMap;

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::list_offsets::{
    ListOffsetsRequest, ListOffsetsResponse, PartitionQuery, PartitionResponse, TopicResponse,
};

use crate::api::Call;
use crate::api::call::known_epoch;
use crate::partitions::{HostedTopic, Isolation, Located, OffsetQuery, PartitionError, Partitions};
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, ListOffsetsRequest>,
    request: ListOffsetsRequest,
    partitions: &Partitions,
) -> Outcome {
    let isolation = Isolation::from_wire(request.isolation_level);
    let mut mentions = BTreeMap::<(&str, i32), usize>::new();
    for topic in &request.topics {
        for query in &topic.partitions {
            *mentions.entry((&topic.name, query.partition_index)).or_default() += 1;
        }
    }
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in &request.topics {
        let topic = call.topic(partitions, Operation::Describe, &asked.name, None);
        let mut partitions = Vec::with_capacity(asked.partitions.len());
        for query in &asked.partitions {
            // A partition that is named several times is refused, once.
            let Some(count) = mentions.remove(&(asked.name.as_str(), query.partition_index)) else {
                continue;
            };
            let located = match &topic {
                _ if count > 1 => Err(ErrorCode::INVALID_REQUEST),
                Ok(topic) => locate(&call, topic, query, isolation).await,
                Err(code) => Err(*code),
            };
            partitions.push(describe(query.partition_index, located));
        }
        topics.push(TopicResponse { name: asked.name.clone(), partitions });
    }
    call.reply(&ListOffsetsResponse { topics, ..Default::default() })
}

async fn locate(
    call: &Call<'_, ListOffsetsRequest>,
    topic: &HostedTopic,
    query: &PartitionQuery,
    isolation: Isolation,
) -> Result<Option<Located>, ErrorCode> {
    let wanted = match (query.timestamp, call.version()) {
        (time_ms @ 0.., _) => OffsetQuery::Time(time_ms),
        (-1, _) => OffsetQuery::End,
        // The start, and the start of the part on local disks, which is all of it.
        (-2, _) | (-4, 8..) => OffsetQuery::Start,
        (-3, 7..) => OffsetQuery::LatestTime,
        // The end of the part in remote storage, and the start of the part bound for it.
        (-5, 9..) | (-6, 11..) => OffsetQuery::Remote,
        _ => return Err(ErrorCode::UNSUPPORTED_VERSION),
    };
    let partition = topic.partition(query.partition_index)?;
    call.await_syncs(partition.pending_sync()).await;
    match partition.locate(wanted, known_epoch(query.current_leader_epoch), isolation).await {
        // Older clients would not retry OFFSET_NOT_AVAILABLE.
        Err(PartitionError::NotCurrent) if call.version() < 5 => {
            Err(ErrorCode::LEADER_NOT_AVAILABLE)
        }
        located => Ok(located?),
    }
}

fn describe(
    partition_index: i32,
    located: Result<Option<Located>, ErrorCode>,
) -> PartitionResponse {
    let nothing = PartitionResponse { partition_index, ..Default::default() };
    match located {
        Ok(Some(located)) => PartitionResponse {
            offset: located.offset.get(),
            timestamp: located.time_ms.unwrap_or(-1),
            leader_epoch: located.leader_epoch.map_or(-1, |epoch| epoch.get()),
            ..nothing
        },
        Ok(None) => nothing,
        Err(error_code) => PartitionResponse { error_code, ..nothing },
    }
}
