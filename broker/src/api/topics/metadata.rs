//! Metadata, which also creates the topics that a client asks for and does not find.

use std::collections::{BTreeMap, BTreeSet};

use ottla_controller::{Image, Layout, NewTopic, Topic, check_topic_name};
use ottla_ids::{NodeId, TopicId};
use ottla_network::Outcome;
use ottla_protocol::metadata::{self as wire, MetadataRequest, MetadataResponse, RequestedTopic};
use ottla_protocol::{ErrorCode, Str};

use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::ApiError;
use crate::config::{Config, CoordinatorKind, is_internal};
use crate::partitions::{HostedTopic, Partitions};
use crate::security::{Operation, Resource};

/// A topic as a request names it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum TopicSelector {
    Name(Str),
    Id(TopicId),
}

/// The metadata as a client of one node's listener gets to see it.
pub(in crate::api) struct ListenerView<'a> {
    image: &'a Image,
    node: NodeId,
    listener: &'a str,
    /// This node, if it is withdrawn. It then shows itself as down, so that the client asks another.
    hidden: Option<NodeId>,
    /// The unfenced brokers that have the listener, in order.
    reachable: Vec<NodeId>,
    may_have_lost_logs: bool,
}

struct Describer<'a> {
    call: &'a Call<'a, MetadataRequest>,
    partitions: &'a Partitions,
    view: ListenerView<'a>,
    with_operations: bool,
}

pub(in crate::api) async fn handle(
    call: Call<'_, MetadataRequest>,
    request: MetadataRequest,
    partitions: &Partitions,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let listed = request.topics.filter(|topics| call.version() > 0 || !topics.is_empty());
    let wanted = match listed.map(|topics| wanted(topics, call.version())).transpose() {
        Ok(wanted) => wanted,
        Err(topics) => return call.reply(&MetadataResponse { topics, ..Default::default() }),
    };
    let mut refused = BTreeMap::new();
    if let Some(wanted) = &wanted
        && request.allow_auto_topic_creation
        && config.auto_create_topics
    {
        refused = create_missing(&call, wanted, &partitions.image(), admin, config).await;
    }

    let image = partitions.image();
    let with_operations = request.include_topic_authorized_operations;
    let view = ListenerView::new(&image, partitions, config.node_id, call.listener());
    let describer = Describer { call: &call, partitions, view, with_operations };
    let topics = match &wanted {
        None => (image.topics())
            .filter(|topic| call.may(Operation::Describe, Resource::Topic(topic.name())))
            .map(|topic| describer.topic(topic))
            .collect(),
        Some(wanted) => wanted.iter().map(|w| describer.wanted(w, &image, &refused)).collect(),
    };
    let mut response = MetadataResponse {
        brokers: describer.view.brokers(),
        cluster_id: image.cluster_id().map(|id| id.to_string().into()),
        controller_id: describer.view.controller_id(),
        topics,
        ..Default::default()
    };
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.authorized_operations(Resource::Cluster);
    }
    call.reply(&response)
}

/// Each topic once, or repeating a name would multiply the reply. As in Kafka, names are ignored
/// when there are ids, and ids are refused in the versions that have the field but not the feature.
fn wanted(
    topics: Vec<RequestedTopic>,
    version: i16,
) -> Result<BTreeSet<TopicSelector>, Vec<wire::Topic>> {
    let has_id = |topic: &RequestedTopic| topic.topic_id != TopicId::ZERO;
    let by_id = topics.iter().any(has_id);
    if by_id && version >= 12 {
        Ok(topics
            .into_iter()
            .filter(has_id)
            .map(|topic| TopicSelector::Id(topic.topic_id))
            .collect())
    } else if by_id || topics.iter().any(|topic| topic.name.is_none()) {
        let refuse = |topic: RequestedTopic| wire::Topic {
            error_code: ErrorCode::INVALID_REQUEST,
            name: topic.name.or(Some(Str::EMPTY)),
            topic_id: topic.topic_id,
            ..Default::default()
        };
        Err(topics.into_iter().map(refuse).collect())
    } else {
        Ok(topics.into_iter().filter_map(|topic| topic.name).map(TopicSelector::Name).collect())
    }
}

/// Returns why each topic that is still missing was not made.
async fn create_missing(
    call: &Call<'_, MetadataRequest>,
    wanted: &BTreeSet<TopicSelector>,
    image: &Image,
    admin: &Admin,
    config: &Config,
) -> BTreeMap<Str, ErrorCode> {
    let missing = wanted.iter().filter_map(|wanted| match wanted {
        TopicSelector::Name(name) if image.topic(name).is_none() => Some(name.clone()),
        _ => None,
    });
    let missing = missing.filter(|name| call.may(Operation::Describe, Resource::Topic(name)));
    let (own, missing): (Vec<Str>, Vec<Str>) =
        missing.partition(|name| CoordinatorKind::of_topic(name).is_some());
    let plan = |name: &Str| {
        call.authorize_topic(Operation::Create, name)?;
        let layout = Layout::Counts {
            partitions: config.default_partitions,
            replication_factor: config.default_replication_factor,
        };
        Ok(NewTopic { name: name.to_string(), layout, settings: BTreeMap::new() })
    };
    let wait = ReconcileWait::new(call.purgatory(), None);
    let results = admin.create(missing.iter().map(plan).collect(), false, wait).await;
    let mut results: Vec<_> = results.into_iter().map(|result| result.map(drop)).collect();
    for name in &own {
        results.push(match call.authorize_topic(Operation::Create, name) {
            Ok(()) => admin.create_coordinator_topic(name, config, call.purgatory()).await,
            Err(code) => Err(code.into()),
        });
    }
    let refusal = |(name, result): (Str, Result<_, ApiError>)| match result.err()?.code {
        // Somebody else was quicker, or the name is reserved: neither is this client's fault.
        ErrorCode::TOPIC_ALREADY_EXISTS | ErrorCode::INVALID_REQUEST => None,
        // Clients ask again about an unknown topic, and would give up on this.
        ErrorCode::REQUEST_TIMED_OUT => None,
        code => Some((name, code)),
    };
    missing.into_iter().chain(own).zip(results).filter_map(refusal).collect()
}

/// Where admin clients are sent. Any node will do, and this one shows them their own changes.
pub(in crate::api) fn controller_id(image: &Image, node: NodeId) -> i32 {
    let mut nodes = image.broker(node).into_iter().chain(image.brokers());
    nodes.find(|broker| broker.is_active()).map_or(node, |broker| broker.id()).get()
}

pub(in crate::api) fn node_ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.get()).collect()
}

impl<'a> ListenerView<'a> {
    pub(in crate::api) fn new(
        image: &'a Image,
        partitions: &Partitions,
        node: NodeId,
        listener: &'a str,
    ) -> Self {
        let reachable =
            image.brokers().filter(|it| !it.is_fenced() && it.endpoint(listener).is_some());
        Self {
            image,
            node,
            listener,
            hidden: partitions.health.is_withdrawn().then_some(node),
            reachable: reachable.map(|broker| broker.id()).collect(),
            may_have_lost_logs: partitions.may_have_lost_logs(),
        }
    }

    fn brokers(&self) -> Vec<wire::Broker> {
        let describe = |broker: &ottla_controller::Broker| {
            let endpoint = broker.endpoint(self.listener)?;
            Some(wire::Broker {
                node_id: broker.id().get(),
                host: Str::copy_of(endpoint.host()),
                port: endpoint.port().into(),
                rack: broker.rack().map(Str::copy_of),
            })
        };
        let shown =
            self.image.brokers().filter(|it| !it.is_fenced() && Some(it.id()) != self.hidden);
        shown.filter_map(describe).collect()
    }

    /// A withdrawn node sends admin clients to any other.
    fn controller_id(&self) -> i32 {
        let mut others = self.image.brokers().filter(|it| it.is_active() && it.id() != self.node);
        controller_id(
            self.image,
            self.hidden.and_then(|_| others.next()).map_or(self.node, |it| it.id()),
        )
    }

    /// A partition as the metadata has it, and as this node knows better if its replica is offline
    /// or opening.
    pub(in crate::api) fn describe(
        &self,
        partition: &ottla_controller::Partition,
        index: i32,
        hosted: Option<&HostedTopic>,
    ) -> wire::Partition {
        // A look at each open partition would cost a cache miss, and a third of the reply's time.
        let is_offline_here = hosted.is_some_and(|hosted| match self.may_have_lost_logs {
            true => hosted.is_offline(index),
            false => hosted.failed_to_open(index),
        });
        let is_broken =
            |node| partition.offline().contains(&node) || (node == self.node && is_offline_here);
        let is_reachable = |node| self.reachable.binary_search(&node).is_ok();
        // So that a client which this node sends to itself finds the partition ready.
        let is_opening = |node| node == self.node && hosted.is_some_and(|it| it.is_opening(index));
        let leader = partition.leader().filter(|&it| Some(it) != self.hidden);
        let leader = leader.filter(|&it| !is_broken(it) && !is_opening(it));
        let (error_code, leader_id) = match leader {
            Some(leader) if is_reachable(leader) => (ErrorCode::NONE, leader.get()),
            Some(_) => (ErrorCode::LISTENER_NOT_FOUND, -1),
            None => (ErrorCode::LEADER_NOT_AVAILABLE, -1),
        };
        let offline = partition.replicas().iter().filter(|&&it| is_broken(it) || !is_reachable(it));
        wire::Partition {
            error_code,
            partition_index: index,
            leader_id,
            leader_epoch: partition.leader_epoch().get(),
            replica_nodes: node_ids(partition.replicas()),
            isr_nodes: node_ids(partition.isr()),
            offline_replicas: offline.map(|node| node.get()).collect(),
        }
    }
}

impl Describer<'_> {
    fn wanted(
        &self,
        wanted: &TopicSelector,
        image: &Image,
        refused: &BTreeMap<Str, ErrorCode>,
    ) -> wire::Topic {
        let (found, name, topic_id) = match wanted {
            TopicSelector::Id(id) => {
                let found = image.topic_by_id(*id);
                (found.ok_or(ErrorCode::UNKNOWN_TOPIC_ID), None, *id)
            }
            TopicSelector::Name(name) => {
                let why_not = || match check_topic_name(name) {
                    Ok(()) => *refused.get(name).unwrap_or(&ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
                    Err(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
                };
                (image.topic(name).ok_or_else(why_not), Some(name.clone()), TopicId::ZERO)
            }
        };
        // Whether a topic exists is itself something to know of it.
        let known_name = found.map(|topic| &**topic.name()).ok().or(name.as_deref());
        let allowed = known_name
            .map_or(Ok(()), |it| self.call.authorize(Operation::Describe, Resource::Topic(it)));
        allowed.and(found).map(|topic| self.topic(topic)).unwrap_or_else(|error_code| wire::Topic {
            error_code,
            topic_authorized_operations: self.operations(
                name.as_deref().filter(|_| error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            ),
            name,
            topic_id,
            ..Default::default()
        })
    }

    fn topic(&self, topic: &Topic) -> wire::Topic {
        let hosted = self.partitions.by_id(topic.id());
        let partitions = topic.partitions().iter().enumerate().map(|(index, partition)| {
            let mut seen = self.view.describe(partition, index as i32, hosted.as_deref());
            if seen.error_code == ErrorCode::LISTENER_NOT_FOUND && self.call.version() < 6 {
                seen.error_code = ErrorCode::LEADER_NOT_AVAILABLE;
            }
            seen
        });
        wire::Topic {
            name: Some(Str::copy_of(topic.name())),
            topic_id: topic.id(),
            is_internal: is_internal(topic.name()),
            partitions: partitions.collect(),
            topic_authorized_operations: self.operations(Some(topic.name())),
            ..Default::default()
        }
    }

    fn operations(&self, topic: Option<&str>) -> i32 {
        let asked = topic.filter(|_| self.with_operations);
        asked.map_or(i32::MIN, |topic| self.call.authorized_operations(Resource::Topic(topic)))
    }
}
