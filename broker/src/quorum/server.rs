//! Answers the control lane.

use std::error::Error;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};
use ottla_ids::NodeId;
use ottla_network::{Handler, Listener, Outcome, Server, ServerOptions};
use tokio::time::Instant;

use super::engine::{LogId, Records, Types, Vote, Voter};
use super::format::{self, Ballot};
use super::restart::{self, Participation};
use super::seat::Seat;
use super::wire::{self, Appended, LogReport, RaftCall, Request, Voted, encode};
use super::{describe, desk, sessions};

type Answer = Result<Vec<u8>, Box<dyn Error + Send + Sync>>;

pub(super) async fn start(seat: &Arc<Seat>, listener: Listener) -> io::Result<Server> {
    let options = ServerOptions::default().name("control").max_frame_bytes(wire::MAX_REQUEST_BYTES);
    let shared = seat.clone();
    Server::start(&seat.host, vec![listener], options, move |_| Control(shared.clone())).await
}

struct Control(Arc<Seat>);

impl Handler for Control {
    async fn handle(&mut self, request: Bytes) -> Outcome {
        match self.answer(&request).await {
            Ok(answer) => Outcome::reply(Bytes::from(answer)),
            Err(error) => Outcome::close(error),
        }
    }
}

impl Control {
    async fn answer(&self, request: &[u8]) -> Answer {
        let seat = &self.0;
        Ok(match postcard::from_bytes(request)? {
            // A node that has lost its disk has forgotten what its old self promised.
            Request::Raft { to, .. } if Voter::from(to) != seat.me => encode(&None::<()>),
            Request::Raft { call, .. } => self.answer_engine(call).await?,
            Request::Heartbeat(heartbeat) => encode(&sessions::on_heartbeat(seat, &heartbeat)),
            Request::Propose { from, position, records } => {
                let (from, records) = (NodeId::new(from), records.map(Records));
                encode(&desk::propose(seat, from, position, records).await)
            }
            Request::Describe => encode(&describe::as_leader(seat)),
            Request::Survey => encode(&restart::own_log(seat).await.map(LogReport::from)),
        })
    }

    async fn answer_engine(&self, call: RaftCall) -> Answer {
        let (raft, participation) = (&self.0.raft, self.0.notes().participation);
        let abstain = || Ok(encode(&None::<()>));
        Ok(match call {
            RaftCall::Append(append) => {
                let acknowledged = append.acknowledged();
                let request: AppendEntriesRequest<Types> = append.try_into()?;
                let ids = request.entries.iter().map(|entry| entry.log_id);
                if !self.may_follow(request.vote, ids.chain(request.prev_log_id)) {
                    return abstain();
                }
                let appended = Appended::from(raft.append_entries(request).await?);
                if !matches!(appended, Appended::HigherVote(_)) {
                    self.0.acknowledged.raise(acknowledged);
                    self.note_leader();
                }
                encode(&Some(appended))
            }
            RaftCall::Vote(candidacy) => {
                let request = VoteRequest::from(candidacy);
                if !participation.may_vote_for(request.last_log_id) {
                    return abstain();
                }
                self.answer_candidate(raft.vote(request).await?)
            }
            RaftCall::PreVote(candidacy) => {
                let request = VoteRequest::from(candidacy);
                if !participation.may_vote_for(request.last_log_id) {
                    return abstain();
                }
                self.answer_candidate(raft.pre_vote(request).await?)
            }
            RaftCall::Snapshot { vote, snapshot } => {
                let (vote, snapshot) = (Vote::from(vote), format::decode_snapshot(&snapshot)?);
                if !self.may_follow(vote, snapshot.meta.last_log_id.into_iter()) {
                    return abstain();
                }
                let own = raft.install_full_snapshot(vote, snapshot).await?.vote;
                if own == vote {
                    self.note_leader();
                }
                encode(&Some(Ballot::from(own)))
            }
            RaftCall::Transfer { .. } if participation != Participation::Full => return abstain(),
            RaftCall::Transfer { vote, heir, last } => {
                let request =
                    TransferLeaderRequest::new(vote.into(), heir.into(), last.map(Into::into));
                let _an_election_follows_anyway = raft.handle_transfer_leader(request).await?;
                encode(&Some(()))
            }
        })
    }

    /// `ids` are of entries in that leader's log.
    fn may_follow(&self, leader: Vote, ids: impl Iterator<Item = LogId>) -> bool {
        let term = leader.leader_id.term;
        if !self.0.notes().participation.may_follow(term) {
            return false;
        }
        let is_fork = restart::is_fork(&self.0, term, ids);
        if is_fork {
            tracing::debug!(milestone = "metadata forks");
            self.0.forked.notify_one();
        }
        !is_fork
    }

    fn answer_candidate(&self, voted: VoteResponse<Types>) -> Vec<u8> {
        if voted.vote_granted {
            self.0.notes().led_at = Instant::now();
        }
        encode(&Some(Voted::from(voted)))
    }

    fn note_leader(&self) {
        let mut notes = self.0.notes();
        (notes.led_at, notes.has_heard_leader) = (Instant::now(), true);
    }
}
