//! The records of the metadata log, and their bytes.
//!
//! The encoding is postcard's, which writes neither names nor tags, so the order of the variants
//! and fields in this file is the format. It grows by new variants at the end of [`Kind`], under a
//! higher [`FORMAT_LEVEL`]; a variant that has been released never changes. The types here hold
//! only plain values, so that no change elsewhere can alter the bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_replication::{LeaderEpoch, NodeId};
use serde::{Deserialize, Serialize};

use crate::{Broker, BrokerEpoch, DirectoryId, Endpoint, Partition, Registration, Topic, TopicId};

/// The newest cluster format that this build understands, and the one that it founds clusters at.
pub(crate) const FORMAT_LEVEL: u16 = 1;

/// One change to the cluster's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(pub(crate) Kind);

impl Record {
    /// The bytes of `records`: the format level that a reader needs, a count, and each record.
    ///
    /// There is no checksum. That is left to the file that keeps them.
    pub fn encode_all(records: &[Self]) -> Vec<u8> {
        let kinds: Vec<&Kind> = records.iter().map(|record| &record.0).collect();
        postcard::to_stdvec(&(FORMAT_LEVEL, kinds)).expect("plain values always encode")
    }

    /// Reads what [`Record::encode_all`] wrote, in this release or an earlier one.
    ///
    /// # Errors
    ///
    /// If the bytes are from a newer format, or are not exactly a list of records.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, DecodeError> {
        let malformed = |error: postcard::Error| DecodeError::Malformed(error.to_string());
        let (level, bytes) = postcard::take_from_bytes::<u16>(bytes).map_err(malformed)?;
        if level > FORMAT_LEVEL {
            return Err(DecodeError::NewerFormat { level });
        }
        match postcard::take_from_bytes::<Vec<Kind>>(bytes).map_err(malformed)? {
            (kinds, []) => Ok(kinds.into_iter().map(Self).collect()),
            (_, rest) => Err(DecodeError::Malformed(format!("{} bytes are left over", rest.len()))),
        }
    }
}

/// Why bytes could not be read as records.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A newer release wrote them.
    #[error(
        "the records have format level {level}, but this release of Ottla reads only up to \
         {FORMAT_LEVEL}: run a newer release"
    )]
    NewerFormat {
        /// The level that they need.
        level: u16,
    },
    /// No release wrote them.
    #[error("the records are malformed: {0}")]
    Malformed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// Founds the cluster. It comes before any other record.
    Cluster(ClusterRecord),
    /// Adds a broker, or replaces its registration.
    Broker(BrokerRecord),
    /// Adds a topic.
    Topic(TopicRecord),
    /// Replaces the leadership of some of a topic's partitions, given by index.
    Leaderships { topic: [u8; 16], partitions: Vec<(u32, Leadership)> },
    /// Removes a topic.
    RemoveTopic { topic: [u8; 16] },
    /// Gives away all producer ids below `next`.
    ProducerIds { next: i64 },
    /// Adds partitions after a topic's last.
    Partitions { topic: [u8; 16], partitions: Vec<PartitionRecord> },
    /// Replaces all the settings of their owner.
    Settings { owner: Owner, settings: BTreeMap<String, String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Owner {
    Topic([u8; 16]),
    Broker(i32),
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterRecord {
    pub(crate) id: [u8; 16],
    pub(crate) format_level: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BrokerRecord {
    node: i32,
    epoch: i64,
    rack: Option<String>,
    /// Listener, host and port.
    endpoints: Vec<(String, String, u16)>,
    directories: Vec<[u8; 16]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicRecord {
    id: [u8; 16],
    name: String,
    settings: BTreeMap<String, String>,
    partitions: Vec<PartitionRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionRecord {
    /// Node and directory.
    replicas: Vec<(i32, [u8; 16])>,
    leadership: Leadership,
}

/// The part of a partition that changes while its replicas stay where they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Leadership {
    pub(crate) leader: Option<i32>,
    pub(crate) isr: Vec<i32>,
    pub(crate) leader_epoch: i32,
    pub(crate) partition_epoch: i32,
}

impl From<&Broker> for BrokerRecord {
    fn from(broker: &Broker) -> Self {
        let endpoint = |at: &Endpoint| (at.listener().to_owned(), at.host().to_owned(), at.port());
        Self {
            node: broker.id().get(),
            epoch: broker.epoch().get(),
            rack: broker.rack().map(str::to_owned),
            endpoints: broker.endpoints().iter().map(endpoint).collect(),
            directories: broker.directories().iter().map(|id| id.to_bytes()).collect(),
        }
    }
}

impl From<&BrokerRecord> for Broker {
    fn from(record: &BrokerRecord) -> Self {
        let endpoints = record.endpoints.iter();
        let registration = Registration {
            node: NodeId::new(record.node),
            rack: record.rack.clone(),
            endpoints: endpoints
                .map(|(name, host, port)| Endpoint::new(name, host, *port))
                .collect(),
            directories: record.directories.iter().copied().map(DirectoryId::from_bytes).collect(),
        };
        Self { registration, epoch: BrokerEpoch::new(record.epoch) }
    }
}

impl From<&Topic> for TopicRecord {
    fn from(topic: &Topic) -> Self {
        Self {
            id: topic.id.to_bytes(),
            name: topic.name.to_string(),
            settings: topic.settings.clone(),
            partitions: topic.partitions.iter().map(PartitionRecord::from).collect(),
        }
    }
}

impl From<&TopicRecord> for Topic {
    fn from(record: &TopicRecord) -> Self {
        Self {
            id: TopicId::from_bytes(record.id),
            name: record.name.as_str().into(),
            settings: record.settings.clone(),
            partitions: record.partitions.iter().map(Partition::from).collect(),
        }
    }
}

impl From<&Partition> for PartitionRecord {
    fn from(partition: &Partition) -> Self {
        let replicas = partition.places().map(|(node, id)| (node.get(), id.to_bytes())).collect();
        Self { replicas, leadership: partition.into() }
    }
}

impl From<&PartitionRecord> for Partition {
    fn from(record: &PartitionRecord) -> Self {
        let places = record.replicas.iter();
        record.leadership.of(
            places.clone().map(|&(node, _)| NodeId::new(node)).collect(),
            places.map(|&(_, id)| DirectoryId::from_bytes(id)).collect(),
        )
    }
}

impl From<&Partition> for Leadership {
    fn from(partition: &Partition) -> Self {
        Self {
            leader: partition.leader.map(NodeId::get),
            isr: partition.isr.iter().map(|node| node.get()).collect(),
            leader_epoch: partition.leader_epoch.get(),
            partition_epoch: partition.partition_epoch,
        }
    }
}

impl Leadership {
    /// The partition that has these replicas and this leadership.
    pub(crate) fn of(&self, replicas: Arc<[NodeId]>, directories: Arc<[DirectoryId]>) -> Partition {
        let isr = self.isr.iter().copied().map(NodeId::new);
        let all_in_sync = isr.clone().eq(replicas.iter().copied());
        Partition {
            isr: if all_in_sync { replicas.clone() } else { isr.collect() },
            replicas,
            directories,
            leader: self.leader.map(NodeId::new),
            leader_epoch: LeaderEpoch::new(self.leader_epoch),
            partition_epoch: self.partition_epoch,
        }
    }
}
