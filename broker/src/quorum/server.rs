//! Answers the control lane.

use std::error::Error;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use openraft::raft::TransferLeaderRequest;
use ottla_network::{Handler, Listener, Outcome, Server, ServerOptions};
use ottla_replication::NodeId;
use tokio::time::Instant;

use super::engine::{Records, Vote, Voter};
use super::format::{self, Ballot};
use super::seat::Seat;
use super::wire::{self, Appended, RaftCall, Request, Voted, encode};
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
        })
    }

    async fn answer_engine(&self, call: RaftCall) -> Answer {
        let raft = &self.0.raft;
        Ok(match call {
            RaftCall::Append(append) => {
                let appended = Appended::from(raft.append_entries(append.try_into()?).await?);
                self.note_leader_if(!matches!(appended, Appended::HigherVote(_)));
                encode(&Some(appended))
            }
            RaftCall::Vote(candidacy) => {
                let voted = raft.vote(candidacy.into()).await?;
                self.note_leader_if(voted.vote_granted);
                encode(&Some(Voted::from(voted)))
            }
            RaftCall::PreVote(candidacy) => {
                let voted = raft.pre_vote(candidacy.into()).await?;
                self.note_leader_if(voted.vote_granted);
                encode(&Some(Voted::from(voted)))
            }
            RaftCall::Snapshot { vote, snapshot } => {
                let (vote, snapshot) = (Vote::from(vote), format::decode_snapshot(&snapshot)?);
                let own = raft.install_full_snapshot(vote, snapshot).await?.vote;
                self.note_leader_if(own == vote);
                encode(&Some(Ballot::from(own)))
            }
            RaftCall::Transfer { vote, heir, last } => {
                let request =
                    TransferLeaderRequest::new(vote.into(), heir.into(), last.map(Into::into));
                let _an_election_follows_anyway = raft.handle_transfer_leader(request).await?;
                encode(&Some(()))
            }
        })
    }

    fn note_leader_if(&self, is_accepted: bool) {
        if is_accepted {
            self.0.notes().led_at = Instant::now();
        }
    }
}
