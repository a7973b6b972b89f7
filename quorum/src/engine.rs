//! The types and settings that openraft is given.

use std::fmt;
use std::time::Duration;

use openraft::impls::leader_id_std;
use openraft::type_config::alias;
use openraft::{Config, EmptyNode, SnapshotPolicy};
use ottla_controller::{DecodeError, Record, Release};
use ottla_ids::{DirectoryId, NodeId};

use crate::runtime::Repeatable;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Records,
        R = (),
        NodeId = Voter,
        Node = EmptyNode,
        // Raft as published: a term has one leader, so a term and an index name an entry.
        LeaderId = leader_id_std::LeaderId<u64, Voter>,
        AsyncRuntime = Repeatable,
);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Membership = openraft::Membership<Voter, EmptyNode>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, Records>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
// Spelled out, since a `From` for a projection would clash with other crates' blanket ones.
pub(crate) type Vote = openraft::impls::Vote<leader_id_std::LeaderId<u64, Voter>>;

/// A member of the quorum. A node that has lost its disk has forgotten its promises, and its new
/// directory id makes it another member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Voter {
    pub(crate) node: NodeId,
    pub(crate) directory: DirectoryId,
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} with directory {}", self.node, self.directory)
    }
}

/// Keeps a node from voting in `term` and all before it, but not from following that term's leader.
pub(crate) fn vote_for_nobody(term: u64) -> Vote {
    Vote::new(term, Voter { node: NodeId::new(-1), directory: DirectoryId::ZERO })
}

/// The controller's records, encoded: those of one command, or of a whole image.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Records(pub(crate) Vec<u8>);

impl Records {
    pub(crate) fn encode(records: &[Record]) -> Self {
        Self(Record::encode_all(records))
    }

    pub(crate) fn decode(&self, reader: &Release) -> Result<Vec<Record>, DecodeError> {
        Record::decode_all(&self.0, *reader.levels.end())
    }
}

/// Openraft logs the entries that it handles, so this shows none of the contents.
impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records", self.0.len())
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn config() -> Config {
    Config {
        cluster_name: "ottla".to_owned(),
        // A lone voter sends no heartbeats and misses none, so it sleeps until it is asked.
        enable_tick: false,
        // Openraft offers a snapshot after every entry, and the state machine decides by size.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(1),
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}

/// `timeout` is how long the voters wait for a silent leader.
pub(crate) fn config_with_peers(timeout: Duration, entries_kept: u64) -> Config {
    let lease_ms = lease(timeout).as_millis() as u64;
    Config {
        enable_tick: true,
        enable_elect: false,
        // Openraft ignores an answer that takes longer than this interval, and a leader whose
        // answers are all ignored can commit nothing. So it is as long as the lease allows, and
        // the heartbeats are triggered from outside, more often.
        enable_heartbeat: false,
        heartbeat_interval: lease_ms * 8 / 10,
        // With its own elections off, openraft takes these as the time for a vote, and the lease.
        election_timeout_min: lease_ms - 1,
        election_timeout_max: lease_ms,
        backoff: "100ms 100ms 100ms".to_owned(),
        // Sixteen of the largest entries fit a request.
        max_payload_entries: 16,
        max_in_snapshot_log_to_keep: entries_kept,
        enable_leader_restore: Some(false),
        // Otherwise a peer that was restored from a backup would make the leader panic.
        allow_log_reversion: Some(true),
        ..config()
    }
}

/// For this long after hearing from a leader, a voter votes for nobody else.
pub(crate) fn lease(timeout: Duration) -> Duration {
    timeout / 2
}
