//! The only writer of the leader's log: commits one proposal, or one change of members, at a time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use openraft::ReadPolicy;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use ottla_controller::{Delta, Image, Record, ReplayError};
use ottla_ids::NodeId;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::engine::{LogId, Records};
use super::members;
use super::seat::Seat;
use super::wire::Verdict;

/// A node has one proposal under way at a time. Further ones wait for a place.
pub(super) const QUEUE_LEN: usize = 64;
/// After this long without a majority, the proposer is told that the outcome is unknown.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the desk is kept for a node that was behind. Without this, a node far from the leader
/// would always find that a nearer one had come first.
const TURN: Duration = Duration::from_millis(250);
const MEMBERS_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Proposal {
    from: NodeId,
    position: u64,
    /// `None` only asks whether `position` is the newest.
    records: Option<Records>,
    answer: oneshot::Sender<Verdict>,
}

/// Puts a proposal before this node's own desk.
pub(super) async fn propose(
    seat: &Seat,
    from: NodeId,
    position: u64,
    records: Option<Records>,
) -> Verdict {
    let (answer, answered) = oneshot::channel();
    match seat.proposals.send(Proposal { from, position, records, answer }).await {
        Ok(()) => answered.await.unwrap_or(Verdict::Unknown),
        Err(_) => Verdict::NotLeader,
    }
}

/// A committed entry that does not replay would stop every start-up from then on.
pub(super) fn rehearse(image: &Image, records: &[Record]) -> Result<(), ReplayError> {
    image.clone().replay(records, &mut Delta::default())
}

pub(super) struct Desk {
    seat: Arc<Seat>,
    queue: mpsc::Receiver<Proposal>,
    /// What came during another node's turn. At most [`QUEUE_LEN`].
    set_aside: VecDeque<Proposal>,
}

impl Desk {
    pub(super) fn new(seat: Arc<Seat>, queue: mpsc::Receiver<Proposal>) -> Self {
        Self { seat, queue, set_aside: VecDeque::new() }
    }

    pub(super) async fn run(&mut self) -> Infallible {
        let (seat, mut members_due) = (self.seat.clone(), Instant::now());
        loop {
            tokio::select! {
                biased;
                () = sleep_until(members_due), if !seat.is_alone() => {
                    let _tried_again = timeout(COMMIT_TIMEOUT, members::adjust(&seat)).await;
                    members_due = Instant::now() + MEMBERS_EVERY;
                }
                proposal = self.next() => {
                    let from = proposal.from;
                    if self.answer(proposal).await && let Some(again) = self.next_from(from).await {
                        self.answer(again).await;
                    }
                }
            }
        }
    }

    async fn next(&mut self) -> Proposal {
        match self.set_aside.pop_front() {
            Some(proposal) => proposal,
            None => self.queue.recv().await.expect("the seat holds a sender"),
        }
    }

    async fn next_from(&mut self, node: NodeId) -> Option<Proposal> {
        let deadline = Instant::now() + TURN;
        while self.set_aside.len() < QUEUE_LEN {
            let proposal = timeout_at(deadline, self.queue.recv()).await.ok()??;
            if proposal.from == node {
                return Some(proposal);
            }
            self.set_aside.push_back(proposal);
        }
        None
    }

    /// Returns whether the proposer was behind.
    async fn answer(&self, Proposal { from, position, records, answer }: Proposal) -> bool {
        let verdict = match self.within_time(self.settled_end()).await.flatten() {
            None => Verdict::NotLeader,
            Some(last) if last.index + 1 != position => {
                Verdict::Behind { position: last.index + 1 }
            }
            Some(last) => match records {
                Some(records) if from != self.seat.me.node && !self.replays(from, &records) => {
                    Verdict::NotLeader
                }
                Some(records) => {
                    self.within_time(self.write(last, records)).await.unwrap_or(Verdict::Unknown)
                }
                None => self.within_time(self.confirm(position)).await.unwrap_or(Verdict::Unknown),
            },
        };
        let _proposer_may_have_left = answer.send(verdict);
        matches!(verdict, Verdict::Behind { .. })
    }

    /// The last entry of the log, once it has been replayed. `None` unless this node leads.
    async fn settled_end(&self) -> Option<LogId> {
        // Asked of the engine itself, behind any write that was given up on.
        let last = self.seat.raft.with_raft_state(|state| {
            state.log_ids.last().copied().filter(|_| state.server_state.is_leader())
        });
        let last = last.await.ok()??;
        self.seat.feed.reached(last.index + 1).await;
        Some(last)
    }

    fn replays(&self, from: NodeId, records: &Records) -> bool {
        let image = self.seat.feed.image();
        let outcome = (records.decode().map_err(|error| error.to_string()))
            .and_then(|records| rehearse(&image, &records).map_err(|error| error.to_string()));
        outcome.inspect_err(|why| tracing::error!("refused a change by node {from}: {why}")).is_ok()
    }

    /// In any later term, other entries would lie between `last` and this one.
    async fn write(&self, last: LogId, records: Records) -> Verdict {
        let (responder, outcome) = ProgressResponder::complete_only();
        let write = self.seat.raft.write(records).with_leader(last.leader_id).responder(responder);
        let outcome = async { write.await.ok().and(outcome.await.ok()) };
        match outcome.await {
            Some(Ok(_)) => Verdict::Committed,
            Some(Err(ClientWriteError::ForwardToLeader(_))) => Verdict::NotLeader,
            Some(Err(_)) => Verdict::Unknown,
            // The engine has stopped, and the driver is about to tell everyone why.
            None => pending().await,
        }
    }

    /// A leader that is cut off does not know that it has been replaced.
    async fn confirm(&self, position: u64) -> Verdict {
        let Seat { raft, feed, .. } = &*self.seat;
        if !self.seat.is_alone() && raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
            return Verdict::NotLeader;
        }
        match feed.position() {
            newest if newest == position => Verdict::Committed,
            position => Verdict::Behind { position },
        }
    }

    /// A node that is alone waits only for its disk, and for as long as that takes.
    async fn within_time<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.seat.is_alone() {
            Some(work.await)
        } else {
            timeout(COMMIT_TIMEOUT, work).await.ok()
        }
    }
}
