//! A snapshot of brokers, topics and leaders, and how replies change it. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_protocol::metadata::{self as wire, MetadataResponse};
use ottla_protocol::{ErrorCode, Str, TopicId};

use crate::error::quoted;
use crate::{Endpoint, Error, Result, TopicPartition};

#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata {
    pub(crate) cluster_id: Option<Str>,
    pub(crate) controller: Option<i32>,
    pub(crate) brokers: BTreeMap<i32, Broker>,
    /// The topics asked about so far, each as last described or refused.
    pub(crate) topics: BTreeMap<Str, Result<Arc<Topic>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Broker {
    pub(crate) id: i32,
    pub(crate) endpoint: Endpoint,
    pub(crate) rack: Option<Str>,
}

#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub(crate) name: Str,
    /// Zero if the broker is too old to have ids.
    pub(crate) id: TopicId,
    pub(crate) internal: bool,
    /// By index, and never empty.
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub(crate) leader: Option<i32>,
    /// -1 if the broker is too old to say.
    pub(crate) leader_epoch: i32,
    pub(crate) replicas: Vec<i32>,
    pub(crate) isr: Vec<i32>,
    pub(crate) offline: Vec<i32>,
}

/// Whether a reply was behind what the client knew already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    Current,
    Stale,
}

/// Names that nobody asks about again must not pile up.
const MAX_REFUSED_TOPICS: usize = 1024;

impl Metadata {
    pub(crate) fn topic(&self, name: &str) -> Result<&Arc<Topic>> {
        match self.topics.get(name) {
            Some(known) => known.as_ref().map_err(Error::clone),
            None => Err(topic_error(name, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)),
        }
    }

    pub(crate) fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.values().flatten().find(|topic| topic.id == id)
    }

    /// The partition's leader and its epoch.
    pub(crate) fn leader(&self, partition: &TopicPartition) -> Result<(i32, i32)> {
        let partitions = &self.topic(partition.topic())?.partitions;
        let index = usize::try_from(partition.partition()).ok();
        let code = match index.and_then(|index| partitions.get(index)) {
            Some(&Partition { leader: Some(id), leader_epoch, .. }) => {
                return Ok((id, leader_epoch));
            }
            Some(_) => ErrorCode::LEADER_NOT_AVAILABLE,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        Err(Error::from_code(code, None).context(format_args!("partition {partition}")))
    }

    /// Takes in a reply. If it `is_complete`, topics that it lacks are forgotten.
    pub(super) fn update(
        &mut self,
        reply: MetadataResponse,
        is_complete: bool,
    ) -> Result<Freshness> {
        let brokers = reply.brokers.iter().map(|broker| {
            let endpoint = Endpoint::advertised(broker.node_id, &broker.host, broker.port)?;
            let rack = broker.rack.as_deref().map(Str::copy_of);
            Ok((broker.node_id, Broker { id: broker.node_id, endpoint, rack }))
        });
        self.brokers = brokers.collect::<Result<_>>()?;
        self.controller = (reply.controller_id >= 0).then_some(reply.controller_id);
        if self.cluster_id != reply.cluster_id {
            // Another cluster answers at these addresses now, and its epochs are its own.
            self.cluster_id = reply.cluster_id.as_deref().map(Str::copy_of);
            self.topics.clear();
        }
        if self.topics.values().filter(|topic| topic.is_err()).count() > MAX_REFUSED_TOPICS {
            self.topics.retain(|_, topic| topic.is_ok());
        }

        let mut freshness = Freshness::Current;
        let mut described = BTreeMap::new();
        for topic in reply.topics {
            let Some(name) = topic.name.as_deref().map(Str::copy_of) else { continue };
            let topic = Topic::read(name.clone(), topic).map(|mut topic| {
                if let Some(Ok(known)) = self.topics.get(&name)
                    && topic.keep_newer(known) == Freshness::Stale
                {
                    freshness = Freshness::Stale;
                }
                Arc::new(topic)
            });
            described.insert(name, topic);
        }
        if is_complete {
            self.topics.clear();
        }
        self.topics.extend(described);
        Ok(freshness)
    }
}

impl Topic {
    pub(crate) fn topic_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..).take(self.partitions.len()).map(|index| TopicPartition::of(self.name.clone(), index))
    }

    fn read(name: Str, mut topic: wire::Topic) -> Result<Self> {
        if topic.error_code != ErrorCode::NONE {
            return Err(topic_error(&name, topic.error_code));
        }
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let has_gap = topic.partitions.iter().zip(0..).any(|(p, index)| p.partition_index != index);
        if has_gap || topic.partitions.is_empty() {
            return Err(topic_error(&name, ErrorCode::LEADER_NOT_AVAILABLE));
        }
        let partitions = topic.partitions.into_iter().map(|partition| Partition {
            leader: (partition.leader_id >= 0).then_some(partition.leader_id),
            leader_epoch: partition.leader_epoch,
            replicas: partition.replica_nodes,
            isr: partition.isr_nodes,
            offline: partition.offline_replicas,
        });
        let partitions = partitions.collect();
        Ok(Self { name, id: topic.topic_id, internal: topic.is_internal, partitions })
    }

    /// Undoes whatever in this description is older than `known`. Without an id, a topic that was
    /// recreated cannot be told from a stale reply, and the reply is accepted.
    fn keep_newer(&mut self, known: &Topic) -> Freshness {
        let mut freshness = Freshness::Current;
        if self.id != known.id || self.id == TopicId::ZERO {
            return freshness;
        }
        for (index, known) in known.partitions.iter().enumerate() {
            match self.partitions.get_mut(index) {
                Some(received) if received.leader_epoch >= known.leader_epoch => continue,
                Some(received) => *received = known.clone(),
                None => self.partitions.push(known.clone()),
            }
            freshness = Freshness::Stale;
        }
        freshness
    }
}

fn topic_error(topic: &str, code: ErrorCode) -> Error {
    Error::from_code(code, None).context(format_args!("topic {}", quoted(topic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Topic `t` with this id, and a partition for each leader and epoch.
    fn reply(id: u8, leaders: &[(i32, i32)]) -> MetadataResponse {
        let partitions =
            leaders.iter().zip(0..).map(|(&(leader_id, leader_epoch), partition_index)| {
                wire::Partition { partition_index, leader_id, leader_epoch, ..Default::default() }
            });
        let topic = wire::Topic {
            name: Some("t".into()),
            topic_id: TopicId::from_bytes([id; 16]),
            partitions: partitions.collect(),
            ..Default::default()
        };
        MetadataResponse { topics: vec![topic], ..Default::default() }
    }

    fn leader(metadata: &Metadata, partition: i32) -> Option<(i32, i32)> {
        metadata.leader(&TopicPartition::new("t", partition)).ok()
    }

    #[test]
    fn stale_reply_takes_back_neither_a_leader_nor_a_partition() {
        let mut metadata = Metadata::default();
        metadata.update(reply(1, &[(1, 5), (1, 5), (1, 0)]), false).unwrap();

        let freshness = metadata.update(reply(1, &[(2, 4), (2, 6)]), false).unwrap();

        assert_eq!(freshness, Freshness::Stale);
        assert_eq!([0, 1, 2].map(|p| leader(&metadata, p)), [(1, 5), (2, 6), (1, 0)].map(Some));
    }

    #[test]
    fn a_recreated_topic_starts_its_epochs_again() {
        let mut metadata = Metadata::default();
        metadata.update(reply(1, &[(1, 5), (1, 5)]), false).unwrap();

        metadata.update(reply(2, &[(2, 0)]), false).unwrap();

        assert_eq!([0, 1].map(|p| leader(&metadata, p)), [Some((2, 0)), None]);
    }
}
