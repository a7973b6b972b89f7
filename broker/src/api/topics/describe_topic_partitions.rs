//! DescribeTopicPartitions: what Metadata tells of topics, a page at a time.

use std::collections::BTreeSet;

use ottla_controller::check_topic_name;
use ottla_network::Outcome;
use ottla_protocol::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, Partition, Topic,
};
use ottla_protocol::{ErrorCode, Str};

use super::metadata::{ListenerView, node_ids};
use crate::api::Call;
use crate::config::{Config, is_internal};
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeTopicPartitionsRequest>,
    request: DescribeTopicPartitionsRequest,
    partitions: &Partitions,
    config: &Config,
) -> Outcome {
    let image = partitions.image();
    let view = ListenerView::new(&image, partitions, config.node_id, call.listener());
    let mut response = DescribeTopicPartitionsResponse::default();
    let named: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (from_topic, from_index) = match &request.cursor {
        Some(cursor) => (cursor.topic_name.as_str(), cursor.partition_index),
        None => ("", 0),
    };
    let is_cursor_invalid =
        request.cursor.is_some() && !named.is_empty() && !named.contains(from_topic);
    if from_index < 0 || is_cursor_invalid {
        let refuse = |name: &&str| refused(name, ErrorCode::INVALID_REQUEST);
        response.topics = named.iter().map(refuse).collect();
        return call.reply(&response);
    }

    let all = image.topics().map(|topic| &**topic.name());
    let all = all
        .take_while(|_| named.is_empty())
        .filter(|name| call.may(Operation::Describe, Resource::Topic(name)));
    let asked_for = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let mut room = asked_for.clamp(1, config.max_described_partitions);
    for name in named.iter().copied().chain(all).skip_while(|&name| name < from_topic) {
        let cursor =
            |index: usize| Cursor { topic_name: Str::copy_of(name), partition_index: index as i32 };
        if room == 0 {
            response.next_cursor = Some(cursor(0));
            break;
        }
        let allowed = call.authorize(Operation::Describe, Resource::Topic(name));
        let found = allowed.and_then(|()| match check_topic_name(name) {
            Ok(()) => image.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Err(_) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
        });
        let topic_authorized_operations = call.authorized_operations(Resource::Topic(name));
        let topic = match found {
            Ok(topic) => topic,
            Err(code) => {
                response.topics.push(Topic { topic_authorized_operations, ..refused(name, code) });
                continue;
            }
        };
        let (count, hosted) = (topic.partitions().len(), partitions.by_id(topic.id()));
        let first = if name == from_topic { (from_index as usize).min(count) } else { 0 };
        let page = first..count.min(first + room);
        room -= page.len();
        let describe = |index: usize| {
            let partition = &topic.partitions()[index];
            let seen = view.describe(partition, index as i32, hosted.as_deref());
            Partition {
                error_code: seen.error_code,
                partition_index: seen.partition_index,
                leader_id: seen.leader_id,
                leader_epoch: seen.leader_epoch,
                replica_nodes: seen.replica_nodes,
                isr_nodes: seen.isr_nodes,
                eligible_leader_replicas: Some(node_ids(partition.elr())),
                last_known_elr: Some(partition.last_known_elr().map(|node| node.get()).collect()),
                offline_replicas: seen.offline_replicas,
            }
        };
        response.topics.push(Topic {
            error_code: ErrorCode::NONE,
            name: Some(Str::copy_of(name)),
            topic_id: topic.id(),
            is_internal: is_internal(name),
            partitions: page.clone().map(describe).collect(),
            topic_authorized_operations,
        });
        if page.end < count {
            response.next_cursor = Some(cursor(page.end));
            break;
        }
    }
    call.reply(&response)
}

fn refused(name: &str, error_code: ErrorCode) -> Topic {
    Topic { error_code, name: Some(Str::copy_of(name)), ..Default::default() }
}
