//! DescribeQuorum. Any node answers, with what the controller tells it.

use ottla_network::Outcome;
use ottla_protocol::describe_quorum::{
    DescribeQuorumRequest, DescribeQuorumResponse, Listener, Node, Partition, ReplicaState, Topic,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::{Admin, Call};
use crate::config::PEER_LISTENER;
use crate::security::{Operation, Resource};
use ottla_quorum::{METADATA_LOG, QuorumInfo, ReplicaInfo};

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeQuorumRequest>,
    request: DescribeQuorumRequest,
    admin: &Admin,
) -> Outcome {
    let refuse =
        |error_code| call.reply(&DescribeQuorumResponse { error_code, ..Default::default() });
    if let Err(code) = call.authorize(Operation::Describe, Resource::Cluster) {
        return refuse(code);
    }
    let [topic] = &request.topics[..] else { return refuse(ErrorCode::INVALID_REQUEST) };
    let [asked] = &topic.partitions[..] else { return refuse(ErrorCode::INVALID_REQUEST) };
    let described = match (&*topic.topic_name, asked.partition_index) {
        (METADATA_LOG, 0) => admin.quorum.describe().await.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    };
    let (partition, nodes) = match described {
        Ok(quorum) => {
            let nodes = quorum.members.iter().filter_map(voter).collect();
            (partition(&quorum, admin.host.now_ms()), nodes)
        }
        Err(error_code) => {
            let partition_index = asked.partition_index;
            (Partition { partition_index, error_code, ..Default::default() }, Vec::new())
        }
    };
    let topics = vec![Topic { topic_name: topic.topic_name.clone(), partitions: vec![partition] }];
    call.reply(&DescribeQuorumResponse { topics, nodes, ..Default::default() })
}

fn partition(quorum: &QuorumInfo, now_ms: i64) -> Partition {
    let state = |member: &ReplicaInfo| {
        let heard_at = member.silent_ms.map_or(-1, |ms| now_ms.saturating_sub_unsigned(ms));
        let is_caught_up = member.held >= Some(quorum.committed);
        ReplicaState {
            replica_id: member.node.get(),
            replica_directory_id: member.directory,
            log_end_offset: member.held.map_or(-1, u64::cast_signed),
            last_fetch_timestamp: heard_at,
            last_caught_up_timestamp: if is_caught_up { heard_at } else { -1 },
        }
    };
    let states =
        |votes| quorum.members.iter().filter(|it| it.is_voter == votes).map(state).collect();
    Partition {
        leader_id: quorum.leader.get(),
        leader_epoch: quorum.term.try_into().unwrap_or(i32::MAX),
        high_watermark: quorum.committed.cast_signed(),
        current_voters: states(true),
        observers: states(false),
        ..Default::default()
    }
}

fn voter(member: &ReplicaInfo) -> Option<Node> {
    let (host, port) = member.address.as_ref().filter(|_| member.is_voter)?;
    let listener = Listener { name: PEER_LISTENER.into(), host: Str::copy_of(host), port: *port };
    Some(Node { node_id: member.node.get(), listeners: vec![listener] })
}
