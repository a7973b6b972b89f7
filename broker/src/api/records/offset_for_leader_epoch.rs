//! OffsetForLeaderEpoch.

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, RequestedPartition,
    TopicResult,
};
use ottla_record::{LeaderEpoch, Offset};

use crate::api::Call;
use crate::api::call::known_epoch;
use crate::partitions::{HostedTopic, Partitions};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, OffsetForLeaderEpochRequest>,
    request: OffsetForLeaderEpochRequest,
    partitions: &Partitions,
) -> Outcome {
    let topics = request.topics.into_iter().map(|asked| {
        let topic = match call.may(Operation::ClusterAction, Resource::Cluster) {
            true => partitions.by_name(&asked.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            false => call.topic(partitions, Operation::Describe, &asked.topic, None),
        };
        let answer = |asked: &RequestedPartition| {
            let nothing = EpochEndOffset { partition: asked.partition, ..Default::default() };
            match topic.as_ref().map_err(|&code| code).and_then(|topic| find(topic, asked)) {
                Ok(Some((epoch, end))) => {
                    EpochEndOffset { leader_epoch: epoch.get(), end_offset: end.get(), ..nothing }
                }
                Ok(None) => nothing,
                Err(error_code) => EpochEndOffset { error_code, ..nothing },
            }
        };
        TopicResult {
            partitions: asked.partitions.iter().map(answer).collect(),
            topic: asked.topic,
        }
    });
    call.reply(&OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() })
}

fn find(
    topic: &HostedTopic,
    asked: &RequestedPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    let (known, epoch) = (known_epoch(asked.current_leader_epoch), asked.leader_epoch);
    let end = topic.partition(asked.partition)?.end_of_epoch(known, LeaderEpoch::new(epoch))?;
    // A reader that knows no epoch is told of no end, though it must have asked the leader.
    Ok(end.filter(|_| known_epoch(epoch).is_some()))
}
