//! Calls to another node's control lane, ours and the engine's.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, EmptyNode, LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use ottla_ids::NodeId;
use ottla_network::Stream;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::acknowledged::Acknowledged;
use super::engine::{Records, Snapshot, Types, Vote, Voter};
use super::format::{self, Ballot};
use super::wire::{self, Append, Appended, RaftCall, Request, Voted};
use crate::peer::{Lane, Peers, is_still_open, read_frame, write_frame};

/// For a call of the engine's, which may wait for the other node's disk.
const RAFT_TIMEOUT: Duration = Duration::from_secs(2);
/// A large request gets a millisecond more for each this many bytes.
const BYTES_PER_MS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("cannot connect: {0}")]
    NotSent(io::Error),
    #[error("no answer: {0}")]
    NoAnswer(io::Error),
}

/// Gives the connection back with the answer.
type Call = JoinHandle<Result<(Stream, Vec<u8>), CallError>>;

/// One connection, opened when it is needed, with one call at a time.
pub(super) struct Link {
    peers: Peers,
    node: NodeId,
    idle: Option<Stream>,
    /// A call goes on when its caller leaves. Were it cut short, a peer that is slower to connect
    /// to than the engine is patient would never be reached.
    under_way: Option<Call>,
}

impl Link {
    pub(super) fn new(peers: &Peers, node: NodeId) -> Self {
        Self { peers: peers.clone(), node, idle: None, under_way: None }
    }

    /// The link in `slot` if it leads to `node`, and otherwise a new one in its place.
    pub(super) fn keep<'a>(
        slot: &'a mut Option<Self>,
        peers: &Peers,
        node: NodeId,
    ) -> &'a mut Self {
        slot.take_if(|link| link.node != node);
        slot.get_or_insert_with(|| Self::new(peers, node))
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Duration,
    ) -> Result<T, CallError> {
        let _nobody_wants_it = self.finish().await;
        let (peers, node, request) = (self.peers.clone(), self.node, wire::encode(request));
        let patience = patience + Duration::from_millis((request.len() / BYTES_PER_MS) as u64);
        let idle = self.idle.take_if(is_still_open);
        self.idle = None;
        self.under_way = Some(tokio::spawn(async move {
            let mut stream = match idle {
                Some(stream) => stream,
                None => peers.connect(node, Lane::Control).await.map_err(CallError::NotSent)?,
            };
            let exchange = async {
                write_frame(&mut stream, &request).await?;
                read_frame(&mut stream, wire::MAX_ANSWER_BYTES).await
            };
            let answer = timeout(patience, exchange).await.unwrap_or_else(|late| Err(late.into()));
            Ok((stream, answer.map_err(CallError::NoAnswer)?))
        }));
        let answer = self.finish().await?;
        postcard::from_bytes(&answer).map_err(|error| CallError::NoAnswer(io::Error::other(error)))
    }

    /// Waits for the call that is under way, if there is one.
    async fn finish(&mut self) -> Result<Vec<u8>, CallError> {
        let Some(call) = &mut self.under_way else { return Ok(Vec::new()) };
        let outcome = call.await;
        self.under_way = None;
        let (stream, answer) = outcome.map_err(|ended| CallError::NoAnswer(ended.into()))??;
        self.idle = Some(stream);
        Ok(answer)
    }
}

pub(super) struct Network {
    pub(super) peers: Peers,
    pub(super) acknowledged: Arc<Acknowledged>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftLink;

    async fn new_client(&mut self, to: Voter, _: &EmptyNode) -> RaftLink {
        RaftLink {
            to,
            link: Link::new(&self.peers, to.node),
            acknowledged: self.acknowledged.clone(),
        }
    }
}

pub(super) struct RaftLink {
    to: Voter,
    link: Link,
    acknowledged: Arc<Acknowledged>,
}

impl RaftLink {
    async fn call<T: DeserializeOwned>(&mut self, call: RaftCall) -> Result<T, Unreachable<Types>> {
        let request = Request::Raft { to: self.to.into(), call };
        let why = match self.link.call(&request, RAFT_TIMEOUT).await {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => AnyError::error("the node has another directory now"),
            Err(error) => AnyError::error(error),
        };
        Err(Unreachable::new(&why))
    }
}

impl RaftNetworkV2<Types> for RaftLink {
    type SnapshotData = Records;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
        let committed = last.next_index().min(request.leader_commit.next_index());
        // The entries were read from the leader's own log.
        self.acknowledged.raise([(request.vote.leader_id.voted_for, committed)]);
        let append = Append::new(request, self.acknowledged.all());
        let appended = self.call::<Appended>(RaftCall::Append(append)).await?;
        if matches!(appended, Appended::All)
            && self.link.peers.voters().any(|it| it == self.to.node)
        {
            self.acknowledged.raise([(self.to, committed)]);
        }
        Ok(appended.into())
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call::<Voted>(RaftCall::Vote(request.into())).await?.into())
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call::<Voted>(RaftCall::PreVote(request.into())).await?.into())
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
            answer = self.call::<Ballot>(RaftCall::Snapshot { vote: vote.into(), snapshot }) => {
                Ok(SnapshotResponse::new(answer?.into()))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = RaftCall::Transfer {
            vote: (*request.from_leader()).into(),
            heir: (*request.to_node_id()).into(),
            last: request.last_log_id().copied().map(Into::into),
        };
        Ok(Ok(self.call(call).await?))
    }
}
