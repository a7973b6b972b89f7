//! Listing, describing and deleting groups.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use ottla_protocol::consumer_group_describe::{self, ConsumerGroupDescribeRequest};
use ottla_protocol::consumer_protocol::ConsumerProtocolAssignment;
use ottla_protocol::delete_groups::DeleteGroupsRequest;
use ottla_protocol::describe_groups::{self, DescribeGroupsRequest};
use ottla_protocol::list_groups::ListGroupsRequest;
use ottla_protocol::{Data, ErrorCode, Str};

use super::Admin;
use super::route::check_code;
use crate::connection::Connection;
use crate::error::quoted;
use crate::{Error, ErrorKind, Result, TopicPartition};

const CONSUMER: &str = "consumer";

/// A group, as it is listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupListing {
    id: String,
    state: Option<String>,
    protocol: Option<String>,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupInfo {
    id: String,
    state: String,
    protocol: &'static str,
    assignor: Option<String>,
    members: Vec<MemberInfo>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInfo {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    partitions: Vec<TopicPartition>,
}

impl Admin {
    /// Every group that the client may see, by id. All live brokers have to answer.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let ask = |node| async move {
            let connection = self.client.connection(node).await?;
            let reply = connection.call(&ListGroupsRequest::default()).await?;
            check_code(reply.error_code, None, connection.endpoint()).map(|()| reply.groups)
        };
        let attempt = || async {
            let nodes: Vec<_> = self.client.refresh(&[]).await?.brokers.keys().copied().collect();
            try_join_all(nodes.into_iter().map(ask)).await
        };
        let listed = self.read("list the groups".to_owned(), attempt).await?;
        // A group that is moving may be listed by two brokers.
        let by_id = listed.into_iter().flatten().map(|group| (group.group_id.clone(), group));
        let listings = by_id.collect::<BTreeMap<_, _>>().into_values().map(|group| GroupListing {
            id: group.group_id.to_string(),
            state: unless_empty(&group.group_state),
            protocol: unless_empty(&group.group_type.to_lowercase()),
        });
        Ok(listings.collect())
    }

    /// One group, of either protocol.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownGroup`](ErrorKind::UnknownGroup).
    pub async fn describe_group(&self, id: &str) -> Result<GroupInfo> {
        let attempt = || async { describe(&self.try_coordinator(id).await?, id).await };
        self.read(format!("describe group {}", quoted(id)), attempt).await
    }

    /// Deletes a group with its committed offsets.
    ///
    /// If cancelled, the group may or may not be deleted.
    ///
    /// # Errors
    /// [`UnknownGroup`](ErrorKind::UnknownGroup), or [`GroupNotEmpty`](ErrorKind::GroupNotEmpty).
    pub async fn delete_group(&self, id: &str) -> Result<()> {
        let request = DeleteGroupsRequest { groups_names: vec![Str::copy_of(id)] };
        let attempt = || async {
            let coordinator = self.try_coordinator(id).await?;
            let (reply, from) = (coordinator.call(&request).await?, coordinator.endpoint());
            let result = reply.results.first().ok_or_else(|| Error::missing_from_reply(from))?;
            check_code(result.error_code, result.error_message.as_deref(), from)
                .map_err(|error| about(id, error))
        };
        match self.retry(format!("delete group {}", quoted(id))).run(attempt).await {
            // An earlier attempt, whose reply was lost, has deleted it.
            Err(error) if error.kind() == ErrorKind::UnknownGroup && error.maybe_written() => {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

/// Each protocol has a request of its own, which does not find the groups of the other.
pub(super) async fn describe(coordinator: &Connection, id: &str) -> Result<GroupInfo> {
    let described = match describe_consumer_group(coordinator, id).await {
        Err(error) if matches!(error.kind(), ErrorKind::UnknownGroup | ErrorKind::Unsupported) => {
            describe_classic(coordinator, id).await
        }
        described => described,
    };
    let mut group = described.map_err(|error| about(id, error))?;
    group.members.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(group)
}

async fn describe_consumer_group(coordinator: &Connection, id: &str) -> Result<GroupInfo> {
    let request =
        ConsumerGroupDescribeRequest { group_ids: vec![Str::copy_of(id)], ..Default::default() };
    let (reply, from) = (coordinator.call(&request).await?, coordinator.endpoint());
    let group = reply.groups.first().ok_or_else(|| Error::missing_from_reply(from))?;
    check_code(group.error_code, group.error_message.as_deref(), from)?;
    let member = |member: &consumer_group_describe::Member| {
        let topics = member.assignment.topic_partitions.iter();
        MemberInfo {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            partitions: flatten(topics.map(|topic| (&topic.topic_name, &topic.partitions))),
        }
    };
    Ok(GroupInfo {
        id: id.to_owned(),
        state: group.group_state.to_string(),
        protocol: CONSUMER,
        assignor: unless_empty(&group.assignor_name),
        members: group.members.iter().map(member).collect(),
    })
}

async fn describe_classic(coordinator: &Connection, id: &str) -> Result<GroupInfo> {
    let request = DescribeGroupsRequest { groups: vec![Str::copy_of(id)], ..Default::default() };
    let (reply, from) = (coordinator.call(&request).await?, coordinator.endpoint());
    let group = reply.groups.first().ok_or_else(|| Error::missing_from_reply(from))?;
    match group.error_code {
        // Before version 6, that state is how a broker says that it has no such group.
        ErrorCode::NONE if group.group_state == "Dead" => {
            check_code(ErrorCode::GROUP_ID_NOT_FOUND, None, from)?;
        }
        code => check_code(code, group.error_message.as_deref(), from)?,
    }
    let member = |member: &describe_groups::Member| {
        // The bytes are empty during a rebalance, and other kinds of group have their own format.
        let assignment = ConsumerProtocolAssignment::decode(member.member_assignment.clone());
        let assignment = assignment.ok().filter(|_| group.protocol_type == CONSUMER);
        let topics = assignment.iter().flat_map(|(_, assigned)| &assigned.assigned_partitions);
        MemberInfo {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            partitions: flatten(topics.map(|topic| (&topic.topic, &topic.partitions))),
        }
    };
    Ok(GroupInfo {
        id: id.to_owned(),
        state: group.group_state.to_string(),
        protocol: "classic",
        assignor: unless_empty(&group.protocol_data),
        members: group.members.iter().map(member).collect(),
    })
}

/// Says which group a broker's answer is about.
pub(super) fn about(group: &str, error: Error) -> Error {
    error.context(format_args!("group {}", quoted(group)))
}

fn flatten<'a>(topics: impl Iterator<Item = (&'a Str, &'a Vec<i32>)>) -> Vec<TopicPartition> {
    let mut partitions = Vec::new();
    for (topic, indexes) in topics {
        let topic = Str::copy_of(topic);
        partitions.extend(indexes.iter().map(|&index| TopicPartition::of(topic.clone(), index)));
    }
    partitions.sort();
    partitions
}

/// Brokers print an address as Java does, after a slash.
fn host(printed: &str) -> String {
    printed.trim_start_matches('/').to_owned()
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl GroupListing {
    /// Its `group.id`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// As for [`GroupInfo::state`]. Brokers before Kafka 2.6 do not say.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// As for [`GroupInfo::protocol`]. Brokers before Kafka 3.8 do not say.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }
}

impl GroupInfo {
    /// Its `group.id`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Kafka's word for it: `Empty`, `Stable`, or a step of a rebalance.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// How it rebalances: `classic`, or `consumer` for KIP-848.
    pub fn protocol(&self) -> &str {
        self.protocol
    }

    /// What shares out its partitions, such as `range`.
    pub fn assignor(&self) -> Option<&str> {
        self.assignor.as_deref()
    }

    /// The members, by id.
    pub fn members(&self) -> &[MemberInfo] {
        &self.members
    }
}

impl MemberInfo {
    /// The id that it has in the group.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its `group.instance.id`, if it is a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its `client.id`.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// The address from which it connected.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// What it is assigned, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}
