//! The records of the metadata log, and their bytes.
//!
//! The encoding is postcard's, which writes neither names nor tags, so the order of the variants
//! and fields in this module is the format. The types here hold only plain values, so that no change
//! elsewhere can alter the bytes.
//!
//! # Extending the format
//!
//! A reader can skip nothing, so a released type never gains, loses or reorders a field, not even
//! an optional one, and is read for ever. To store something new:
//!
//! 1. Add a variant at the end of [`Kind`]. A record that needs another field gets a successor.
//! 2. Raise [`FORMAT_LEVEL`], and have [`Kind::level`] give that for the variant. The same goes for
//!    a record that holds a new value of an old field: a variant at the end of [`Owner`] or
//!    [`MandateRecord`], or another number in an access rule or a credential.
//! 3. Write it, in decisions and snapshots alike, only once [`ClusterRecord::format_level`] has
//!    reached its level. A list is marked with the highest level among its records, so until then
//!    nodes of the earlier release read all that the later one writes.
//! 4. Pin its bytes in a test.
//!
//! Level 2 is the exception to the third step: no node that reads only level 1 can connect to one
//! that reads level 2, so its records are written in any cluster. No record raises a cluster's level
//! yet, so level 3 must bring one, to be proposed only when every node runs a release that reads it.
//! An earlier release stops at it with [`DecodeError::NewerFormat`].
//!
//! Settings are text by name, and replay keeps those that it does not know. A new one needs a level
//! only if a node that ignored it would do harm.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::access::{AclRecord, CredentialRecord};
use self::access::{AllQuotasRecord, QuotaRecord};

mod access;
mod convert;

/// The newest cluster format that this build understands, and the one that it founds clusters at.
pub(crate) const FORMAT_LEVEL: u16 = 2;

/// One change to the cluster's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(pub(crate) Kind);

impl Record {
    /// The bytes of `records`: the format level that a reader needs, a count, and each record.
    ///
    /// There is no checksum. That is left to the file that keeps them.
    pub fn encode_all(records: &[Self]) -> Vec<u8> {
        let kinds: Vec<&Kind> = records.iter().map(|record| &record.0).collect();
        let level: u16 = records.iter().map(|record| record.0.level()).max().unwrap_or(1);
        postcard::to_stdvec(&(level, kinds)).expect("plain values always encode")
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
    /// Fences or unfences one run of a broker, or marks it as stopping.
    Standing { node: i32, epoch: i64, is_fenced: bool, is_stopping: bool },
    /// Replaces some of a topic's partitions whole, given by index.
    Placements { topic: [u8; 16], partitions: Vec<(u32, PartitionRecord)> },
    /// Removes a broker and its settings.
    RemoveBroker { node: i32 },
    /// Gives away all broker epochs up to `last`, whose broker has been removed.
    BrokerEpochs { last: i64 },
    /// Adds an access rule.
    AddAcl(AclRecord),
    /// Removes one.
    RemoveAcl(AclRecord),
    /// Sets or removes one of a user's credentials.
    Credential(CredentialRecord),
    /// Replaces the quotas of an entity.
    Quota(QuotaRecord),
    /// In a snapshot: the latest deletions of topics and moves of replicas, oldest first.
    Removals(Vec<RemovalRecord>),
    /// In a snapshot: by topic and partition, the last leader epoch that an unclean election gave.
    UncleanEpochs(Vec<([u8; 16], u32, i32)>),
    /// Replaces all the settings of a group.
    GroupSettings { group: String, settings: BTreeMap<String, String> },
    /// Replaces the quotas of an entity, where [`Self::Quota`] cannot hold them.
    AllQuotas(AllQuotasRecord),
    /// Replaces the names of the topics whose logs a broker has set aside.
    StrayTopics { node: i32, names: BTreeSet<String> },
}

impl Kind {
    /// The format level that a reader needs. Each variant is named, so that a new one must be too.
    fn level(&self) -> u16 {
        match self {
            Self::Cluster(_)
            | Self::Broker(_)
            | Self::Topic(_)
            | Self::Leaderships { .. }
            | Self::RemoveTopic { .. }
            | Self::ProducerIds { .. }
            | Self::Partitions { .. }
            | Self::Settings { .. }
            | Self::Standing { .. }
            | Self::Placements { .. }
            | Self::RemoveBroker { .. }
            | Self::BrokerEpochs { .. }
            | Self::AddAcl(_)
            | Self::RemoveAcl(_)
            | Self::Credential(_)
            | Self::Quota(_) => 1,
            Self::Removals(_)
            | Self::UncleanEpochs(_)
            | Self::GroupSettings { .. }
            | Self::AllQuotas(_)
            | Self::StrayTopics { .. } => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Owner {
    Topic([u8; 16]),
    Broker(i32),
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RemovalRecord {
    pub(crate) topic: [u8; 16],
    /// The partition, the node and the partition epoch without it, unless the whole topic went.
    pub(crate) replica: Option<(u32, i32, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterRecord {
    pub(crate) id: [u8; 16],
    /// No record of the cluster may need a higher one.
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
    cluster_endpoint: Option<(String, String, u16)>,
    clean_epoch: Option<i64>,
    min_in_sync: u64,
    unclean_election: bool,
    is_fenced: bool,
    is_stopping: bool,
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
    /// The original replicas, and how many of the present ones are the target.
    reassignment: Option<(Vec<i32>, u32)>,
    leadership: Leadership,
}

/// The part of a partition that changes while its replicas stay where they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Leadership {
    leader: Option<i32>,
    isr: Vec<i32>,
    leader_epoch: i32,
    partition_epoch: i32,
    mandate: MandateRecord,
    eligible: Vec<i32>,
    survivors: Vec<(i32, Option<LogEndRecord>)>,
    offline: Vec<i32>,
}

/// The last epoch and the end offset.
type LogEndRecord = (Option<i32>, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum MandateRecord {
    InSync,
    Eligible,
    LongestLog,
    Unclean,
}
