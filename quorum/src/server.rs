//! Answers the calls of the control lane.

use std::error::Error;
use std::io;
use std::sync::Arc;

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use ottla_network::{Listener, Server, ServerOptions};
use ottla_peer::{Response, Router};
use tokio::time::Instant;

use crate::calls::{
    AppendEntries, Appended, DescribeLog, DescribeQuorum, FetchEntries, FetchRemains,
    InstallSnapshot, LogReport, MAX_REQUEST_BYTES, ReadIndex, RequestVote, To, TransferLeader,
    Voted,
};
use crate::contents::Contents;
use crate::engine::{LogId, Types, Vote, Voter};
use crate::format::{self, VoteRecord};
use crate::raft_node::RaftNode;
use crate::restart::{self, Participation};
use crate::{committer, describe, generation, heartbeats, milestone, read_index, remains, stalled};

/// `None` abstains.
type Answer<T> = Result<Option<T>, Box<dyn Error + Send + Sync>>;

pub(crate) async fn start(local: &Arc<RaftNode>, listener: Listener) -> io::Result<Server> {
    let router = Router::<Arc<RaftNode>>::new()
        .on(|local, call| as_voter(local, call, append_entries))
        .on(|local, call| as_voter(local, call, request_vote))
        .on(|local, call| as_voter(local, call, install_snapshot))
        .on(|local, call| as_voter(local, call, transfer_leader))
        .on(|local, call| async move { heartbeats::on_heartbeat(&local, call) })
        .on(|local, call| async move { committer::propose(&local, call).await })
        .on(|local, call| async move { committer::update(&local, call).await })
        .on(|local, ReadIndex| async move { read_index::as_leader(&local).await })
        .on(|local, FetchEntries { from }| async move { stalled::as_leader(&local, from) })
        .on(|local, FetchRemains| async move { Vec::from(remains::own(&local).map(Into::into)) })
        .on(|local, DescribeQuorum| async move { describe::as_leader(&local) })
        .on(
            |local, DescribeLog| async move { restart::own_log(&local).await.map(LogReport::from) },
        );
    #[cfg(feature = "sim")]
    let router = crate::next_release::route(local, router);
    let options = ServerOptions::default().name("control").max_frame_bytes(MAX_REQUEST_BYTES);
    let shared = local.clone();
    router.serve(&local.host, listener, options, move |_| shared.clone()).await
}

async fn as_voter<T, R: serde::Serialize, F: Future<Output = Answer<R>>>(
    local: Arc<RaftNode>,
    To { voter, request }: To<T>,
    handler: fn(Arc<RaftNode>, T) -> F,
) -> Response<Option<R>> {
    if Voter::from(voter) != local.me {
        return None.into();
    }
    let answer = handler(local.clone(), request).await;
    // Openraft takes a vote for written too soon, and with it all that came before.
    if let Err(failure) = local.store.vote_flushed().await {
        return Response::refuse(failure);
    }
    answer.map_or_else(Response::refuse, Response::from)
}

async fn append_entries(local: Arc<RaftNode>, call: AppendEntries) -> Answer<Appended> {
    // Not only with the answer, which a full disk may hold up for good.
    if call.term() >= local.store.read(Contents::term)
        && local.state().participation.may_follow(call.term())
        && !is_foreign(&local, call.term())
    {
        on_leader_heard(&local);
    }
    follow(&local, call).await
}

/// Takes a leader's entries. The answer must not leave the node before its vote is written.
pub(crate) async fn follow(local: &RaftNode, call: AppendEntries) -> Answer<Appended> {
    let acknowledged = call.acknowledged();
    let request: AppendEntriesRequest<Types> = call.try_into()?;
    let ids = request.entries.iter().map(|entry| entry.log_id);
    if !may_follow(local, request.vote, ids.chain(request.prev_log_id)) {
        return Ok(None);
    }
    let appended = Appended::from(local.raft.append_entries(request).await?);
    if !matches!(appended, Appended::HigherVote(_)) {
        local.acknowledged.raise(acknowledged);
        local.state().leader_heard_at = Instant::now();
    }
    Ok(Some(appended))
}

async fn request_vote(local: Arc<RaftNode>, call: RequestVote) -> Answer<Voted> {
    let (is_pre_vote, request) = (call.is_pre_vote, VoteRequest::from(call));
    if is_foreign(&local, request.vote.leader_id.term)
        || !local.state().participation.may_vote_for(request.last_log_id)
    {
        return Ok(None);
    }
    let response = match is_pre_vote {
        true => local.raft.pre_vote(request).await?,
        false => local.raft.vote(request).await?,
    };
    if response.vote_granted {
        local.state().leader_heard_at = Instant::now();
    }
    Ok(Some(response.into()))
}

async fn install_snapshot(local: Arc<RaftNode>, call: InstallSnapshot) -> Answer<VoteRecord> {
    let (vote, snapshot) = (Vote::from(call.vote), format::decode_snapshot(&call.snapshot)?);
    if !may_follow(&local, vote, snapshot.meta.last_log_id.into_iter()) {
        return Ok(None);
    }
    let own = local.raft.install_full_snapshot(vote, snapshot).await?.vote;
    if own == vote {
        on_leader_heard(&local);
    }
    Ok(Some(own.into()))
}

async fn transfer_leader(local: Arc<RaftNode>, call: TransferLeader) -> Answer<()> {
    if local.state().participation != Participation::Full {
        return Ok(None);
    }
    let TransferLeader { vote, successor, last } = call;
    let request = TransferLeaderRequest::new(vote.into(), successor.into(), last.map(Into::into));
    let _an_election_follows_anyway = local.raft.handle_transfer_leader(request).await?;
    Ok(Some(()))
}

/// `ids` are of entries in that leader's log.
fn may_follow(local: &RaftNode, leader: Vote, ids: impl Iterator<Item = LogId>) -> bool {
    let term = leader.leader_id.term;
    if is_foreign(local, term) || !local.state().participation.may_follow(term) {
        return false;
    }
    let is_fork = restart::is_fork(local, term, ids);
    if is_fork {
        tracing::debug!(milestone = milestone::METADATA_FORKS);
        local.forked.notify_one();
    }
    !is_fork
}

/// Any answer would let one of the two take the other's term, and with it lose its generation.
fn is_foreign(local: &RaftNode, term: u64) -> bool {
    !generation::is_shared(local.store.read(Contents::term), term)
}

fn on_leader_heard(local: &RaftNode) {
    let mut state = local.state();
    state.leader_heard_at = Instant::now();
    state.has_heard_leader = true;
}
