//! The types, settings and network that openraft is given.

use std::fmt;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias;
use openraft::{AnyError, Config, EmptyNode, RaftNetworkFactory, RaftNetworkV2, SnapshotPolicy};
use ottla_controller::{DecodeError, DirectoryId, Record};
use ottla_replication::NodeId;

use super::runtime::Repeatable;

openraft::declare_raft_types!(
    pub(super) Types:
        D = Records,
        R = (),
        NodeId = Voter,
        Node = EmptyNode,
        // Raft as published: a term has one leader, so a term and an index name an entry.
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, Voter>,
        AsyncRuntime = Repeatable,
);

pub(super) type Entry = alias::EntryOf<Types>;
pub(super) type LogId = alias::LogIdOf<Types>;
pub(super) type Membership = openraft::Membership<Voter, EmptyNode>;
pub(super) type Snapshot = alias::SnapshotOf<Types, Records>;
pub(super) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(super) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(super) type Vote = alias::VoteOf<Types>;

/// A member of the quorum. A node that has lost its disk has forgotten its promises, and its new
/// directory id makes it another member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Voter {
    pub(super) node: NodeId,
    pub(super) directory: DirectoryId,
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} with directory {}", self.node, self.directory)
    }
}

/// The controller's records, encoded: those of one command, or of a whole image.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Records(pub(super) Vec<u8>);

impl Records {
    pub(super) fn encode(records: &[Record]) -> Self {
        Self(Record::encode_all(records))
    }

    pub(super) fn decode(&self) -> Result<Vec<Record>, DecodeError> {
        Record::decode_all(&self.0)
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

pub(super) fn config() -> Config {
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

/// The network of a quorum of one, in which nobody else can be reached.
pub(super) struct NoPeers;

impl NoPeers {
    fn unreachable() -> Unreachable<Types> {
        Unreachable::new(&AnyError::error("this node has no peers"))
    }
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: Voter, _: &EmptyNode) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for NoPeers {
    type SnapshotData = Records;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Err(Self::unreachable().into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(Self::unreachable().into())
    }

    async fn full_snapshot(
        &mut self,
        _: Vote,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Err(Self::unreachable().into())
    }
}
