//! Carries openraft's calls to the other nodes.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, EmptyNode, LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use ottla_peer::{Call, Channel, Lane, Peers};

use crate::acknowledged::Acknowledged;
use crate::calls::{AppendEntries, Appended, InstallSnapshot, RequestVote, To, TransferLeader};
use crate::engine::{Records, Snapshot, Types, Vote, Voter};
use crate::format;
use crate::store::Store;

/// A call may wait for the other node's disk.
const RAFT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Network {
    pub(crate) peers: Peers,
    pub(crate) acknowledged: Arc<Acknowledged>,
    pub(crate) store: Store,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, to: Voter, _: &EmptyNode) -> RaftClient {
        RaftClient {
            to,
            is_listed: self.peers.voters().any(|voter| voter == to.node),
            // Openraft gives up on a call sooner than a slow node answers it, and calls again.
            channel: Channel::new(&self.peers, to.node, Lane::Control).one_at_a_time(),
            acknowledged: self.acknowledged.clone(),
            store: self.store.clone(),
        }
    }
}

/// Openraft makes one each for entries, heartbeats and snapshots, so none waits behind another.
pub(crate) struct RaftClient {
    to: Voter,
    /// Whether this node's settings list it as a voter.
    is_listed: bool,
    channel: Channel,
    acknowledged: Arc<Acknowledged>,
    store: Store,
}

impl RaftClient {
    /// Openraft counts a candidate's own vote before it is written. Asked for earlier, the others'
    /// could elect a node that forgets it. This also keeps one that cannot write from standing.
    async fn request_vote(
        &self,
        call: RequestVote,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.store.flushed().await.map_err(|error| Unreachable::new(&error))?;
        Ok(self.call(call).await?.into())
    }

    async fn call<T, R>(&self, request: T) -> Result<R, Unreachable<Types>>
    where
        To<T>: Call<Reply = Option<R>> + Sync,
    {
        let call = To { voter: self.to.into(), request };
        let why = match self.channel.call(&call, RAFT_TIMEOUT).await {
            Ok(Some(reply)) => return Ok(reply),
            Ok(None) => AnyError::error("the node takes no part yet, or has another directory now"),
            Err(error) => AnyError::error(error),
        };
        Err(Unreachable::new(&why))
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Records;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
        let committed = last.next_index().min(request.leader_commit.next_index());
        let own = committed.min(self.store.durable_count());
        self.acknowledged.raise([(request.vote.leader_id.voted_for, own)]);
        let append = AppendEntries::new(request, self.acknowledged.all());
        let appended = self.call(append).await?;
        if matches!(appended, Appended::All) && self.is_listed {
            self.acknowledged.raise([(self.to, committed)]);
        }
        Ok(appended.into())
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(RequestVote::new(request, false)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(RequestVote::new(request, true)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let snapshot = format::encode_snapshot(&snapshot);
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            answer = self.call(InstallSnapshot { vote: vote.into(), snapshot }) => {
                Ok(SnapshotResponse::new(answer?.into()))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = TransferLeader {
            vote: (*request.from_leader()).into(),
            successor: (*request.to_node_id()).into(),
            last: request.last_log_id().copied().map(Into::into),
        };
        Ok(Ok(self.call(call).await?))
    }
}
