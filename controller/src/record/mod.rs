//! The records of the metadata log, and their bytes.
//!
//! The encoding is postcard's, which writes neither names nor tags, so the order of the variants
//! and fields in this module is the format. The types here hold only plain values and
//! [`Fault`](crate::Fault)s, so that no change elsewhere can alter the bytes.
//!
//! # Extending the format
//!
//! A reader can skip nothing, so a released type never gains, loses or reorders a field, not even
//! an optional one, and is read for ever. To store something new:
//!
//! 1. Add a variant at the end of [`Kind`]. A record that needs another field gets a successor.
//! 2. Raise [`FormatLevel::CURRENT`], and have [`Kind::level`] give that for the variant. The same
//!    goes for a record that holds a new value of an old field: a variant at the end of [`Owner`] or
//!    [`ElectionRecord`], or another number in an ACL or a credential.
//! 3. Write it, in decisions and snapshots alike, only once [`Image::format_level`] has reached its
//!    level. Replay refuses it before then, so nodes of the earlier release read all that the later
//!    one writes until an operator finalizes the upgrade.
//! 4. Pin its bytes in a test.
//!
//! Level 2 needs no such gate: Ottla 0.1, which reads only level 1, cannot connect to a later
//! release, and that raises the level as it starts.
//!
//! [`Image::format_level`]: crate::Image::format_level
//!
//! Settings are text by name, and replay keeps those that it does not know. A new one needs a level
//! only if a node that ignored it would do harm.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::access::{AclRecord, CredentialRecord};
use self::access::{AllQuotasRecord, QuotaRecord};
use crate::{Faults, FormatLevel};

mod access;
mod convert;

/// One change to the cluster's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(pub(crate) Kind);

impl Record {
    /// The bytes of `records`: the format level that a reader needs, a count, and each record.
    ///
    /// There is no checksum. That is left to the file that keeps them.
    pub fn encode_all(records: &[Self]) -> Vec<u8> {
        let kinds: Vec<&Kind> = records.iter().map(|record| &record.0).collect();
        let level = records.iter().map(|record| record.0.level().get()).max().unwrap_or(1);
        postcard::to_stdvec(&(level, kinds)).expect("plain values always encode")
    }

    /// Reads what [`Record::encode_all`] wrote, for a node whose release reads up to `supported`.
    ///
    /// # Errors
    ///
    /// If the bytes are from a newer format, or are not exactly a list of records.
    pub fn decode_all(bytes: &[u8], supported: FormatLevel) -> Result<Vec<Self>, DecodeError> {
        let malformed = |error: postcard::Error| DecodeError::Malformed(error.to_string());
        let (level, bytes) = postcard::take_from_bytes::<u16>(bytes).map_err(malformed)?;
        let check = |level| match FormatLevel::new(level) {
            level if level > supported => Err(DecodeError::NewerFormat { level, supported }),
            _ => Ok(()),
        };
        check(level)?;
        match postcard::take_from_bytes::<Vec<Kind>>(bytes).map_err(malformed)? {
            (kinds, []) => {
                if let Some(Kind::Cluster(cluster)) = kinds.first() {
                    check(cluster.format_level)?;
                }
                Ok(kinds.into_iter().map(Self).collect())
            }
            (_, rest) => Err(DecodeError::Malformed(format!("{} bytes are left over", rest.len()))),
        }
    }
}

/// Why bytes could not be read as records.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A newer release wrote them.
    #[error(
        "the cluster is at format level {level}, but this release of Ottla reads only up to \
         {supported}: run a newer release"
    )]
    NewerFormat {
        /// The level that they need.
        level: FormatLevel,
        /// The newest that the reader has.
        supported: FormatLevel,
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
    BrokerState { node: i32, epoch: i64, is_fenced: bool, is_stopping: bool },
    /// Replaces some of a topic's partitions whole, given by index.
    Placements { topic: [u8; 16], partitions: Vec<(u32, PartitionRecord)> },
    /// Removes a broker and its settings.
    RemoveBroker { node: i32 },
    /// Gives away all broker epochs up to `last`, whose broker has been removed.
    BrokerEpochs { last: i64 },
    /// Adds an ACL.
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
    /// Finalizes an upgrade.
    FormatLevel { level: u16 },
    /// Replaces what a broker runs.
    Release(ReleaseRecord),
    /// Replaces what is wrong with a broker, until it registers again.
    Faults { node: i32, faults: Faults },
    /// The record of the level that only tests have. It stays last.
    #[cfg(feature = "next-level")]
    Pings { count: u64 },
}

impl Kind {
    /// The format level that a reader needs. Each variant is named, so that a new one must be too.
    pub(crate) fn level(&self) -> FormatLevel {
        FormatLevel::new(match self {
            Self::Cluster(_)
            | Self::Broker(_)
            | Self::Topic(_)
            | Self::Leaderships { .. }
            | Self::RemoveTopic { .. }
            | Self::ProducerIds { .. }
            | Self::Partitions { .. }
            | Self::Settings { .. }
            | Self::BrokerState { .. }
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
            | Self::StrayTopics { .. }
            | Self::Release(_)
            | Self::Faults { .. } => 2,
            Self::FormatLevel { level } => *level,
            #[cfg(feature = "next-level")]
            Self::Pings { .. } => FormatLevel::NEXT.get(),
        })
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
pub(crate) struct ReleaseRecord {
    pub(crate) node: i32,
    version: String,
    oldest_level: u16,
    newest_level: u16,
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
    min_isr: u64,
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
    election_kind: ElectionRecord,
    elr: Vec<i32>,
    last_known_elr: Vec<(i32, Option<LogEndRecord>)>,
    offline: Vec<i32>,
}

/// The last epoch and the end offset.
type LogEndRecord = (Option<i32>, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum ElectionRecord {
    InSync,
    Eligible,
    LongestLog,
    Unclean,
}
