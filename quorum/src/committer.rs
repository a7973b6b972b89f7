//! The only writer of the leader's log. It commits one entry at a time, so that each is decided
//! against the image that the last one left.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use ottla_controller::{Decision, Delta, Image, Record, ReplayError};
use ottla_ids::NodeId;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::calls::{ProposalOutcome, Propose, UpdatePartitions};
use crate::engine::{LogId, Records};
use crate::partition_updates::{MAX_PER_CALL, Sequences};
use crate::raft_node::RaftNode;
use crate::{members, milestone, read_index};

/// A node has one request of each kind under way at a time. Further ones wait for a place.
const QUEUE_LEN: usize = 256;
/// After this long without a majority, the caller is told that the outcome is unknown.
pub(crate) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a call to the leader.
pub(crate) const CALL_TIMEOUT: Duration = COMMIT_TIMEOUT;
/// How long the next position is reserved for a node that was behind. Without this, a node far from
/// the leader would always find that a nearer one had come first. Fencing does not wait for it.
const RESERVE_FOR: Duration = Duration::from_millis(250);
const MEMBERS_EVERY: Duration = Duration::from_millis(50);

type Proposal = (Propose, oneshot::Sender<ProposalOutcome>);
/// The answer is the position that reflects the request. Dropping the sender says that none does.
type Pending<T> = (T, oneshot::Sender<u64>);
type Decide = Box<dyn FnOnce(&Image) -> Vec<Record> + Send>;

/// The ways to a node's own [`Committer`].
pub(crate) struct Senders {
    decisions: mpsc::Sender<Pending<Decide>>,
    proposals: mpsc::Sender<Proposal>,
    updates: mpsc::Sender<Pending<UpdatePartitions>>,
}

pub(crate) struct Receivers {
    decisions: mpsc::Receiver<Pending<Decide>>,
    proposals: mpsc::Receiver<Proposal>,
    updates: mpsc::Receiver<Pending<UpdatePartitions>>,
}

pub(crate) fn queues() -> (Senders, Receivers) {
    let decisions = mpsc::channel(QUEUE_LEN);
    let proposals = mpsc::channel(QUEUE_LEN);
    let updates = mpsc::channel(QUEUE_LEN);
    (
        Senders { decisions: decisions.0, proposals: proposals.0, updates: updates.0 },
        Receivers { decisions: decisions.1, proposals: proposals.1, updates: updates.1 },
    )
}

/// Commits records that some node has decided, if this node leads and stands at their position.
pub(crate) async fn propose(local: &RaftNode, proposal: Propose) -> ProposalOutcome {
    let (answer, answered) = oneshot::channel();
    match local.committer.proposals.send((proposal, answer)).await {
        Ok(()) => answered.await.unwrap_or(ProposalOutcome::Unknown),
        Err(_) => ProposalOutcome::NotLeader,
    }
}

/// Decides a node's partition updates in the next batch. `None` if they may not have been
/// committed.
pub(crate) async fn update(local: &RaftNode, call: UpdatePartitions) -> Option<u64> {
    let (answer, answered) = oneshot::channel();
    local.committer.updates.send((call, answer)).await.ok()?;
    answered.await.ok()
}

/// Decides and commits a change of the controller's own, ahead of all that waits. `None` if it may
/// not have been committed.
pub(crate) async fn decide<T: Send + 'static>(
    local: &RaftNode,
    command: impl FnOnce(&Image) -> Decision<T> + Send + 'static,
) -> Option<T> {
    let ((answer, answered), (reply, replied)) = (oneshot::channel(), oneshot::channel());
    let decide = move |image: &Image| {
        let decision = command(image);
        let _caller_may_have_left = reply.send(decision.reply);
        decision.records
    };
    local.committer.decisions.send((Box::new(decide), answer)).await.ok()?;
    answered.await.ok()?;
    replied.await.ok()
}

/// A committed entry that does not replay would stop every start-up from then on.
fn check_replay(image: &Image, records: &[Record]) -> Result<(), ReplayError> {
    image.clone().replay(records, &mut Delta::default())
}

pub(crate) struct Committer {
    local: Arc<RaftNode>,
    queues: Receivers,
    /// The proposals that came during a reservation for another node. At most [`QUEUE_LEN`].
    deferred: VecDeque<Proposal>,
    sequences: Sequences,
}

impl Committer {
    pub(crate) fn new(local: Arc<RaftNode>, queues: Receivers) -> Self {
        Self { local, queues, deferred: VecDeque::new(), sequences: Sequences::default() }
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let (local, mut members_due) = (self.local.clone(), Instant::now());
        loop {
            let Self { queues: Receivers { decisions, proposals, updates }, deferred, .. } = self;
            let next_proposal = async {
                match deferred.pop_front() {
                    None => proposals.recv().await,
                    earlier => earlier,
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(members_due), if !local.is_alone() => {
                    let _tried_again = timeout(COMMIT_TIMEOUT, members::adjust(&local)).await;
                    members_due = Instant::now() + MEMBERS_EVERY;
                }
                Some(decision) = decisions.recv() => self.commit_decision(decision).await,
                Some(proposal) = next_proposal => {
                    let from = proposal.0.from;
                    if self.commit_proposal(proposal).await
                        && let Some(again) = self.reserve_for(from).await
                    {
                        self.commit_proposal(again).await;
                    }
                    // They take turns with proposals, so that neither can starve the other.
                    if let Ok(first) = self.queues.updates.try_recv() {
                        self.commit_updates(first).await;
                    }
                }
                Some(first) = updates.recv() => self.commit_updates(first).await,
            }
        }
    }

    /// Waits a little for the next proposal of `node`.
    async fn reserve_for(&mut self, node: NodeId) -> Option<Proposal> {
        let deadline = Instant::now() + RESERVE_FOR;
        while self.deferred.len() < QUEUE_LEN {
            tokio::select! {
                biased;
                Some(decision) = self.queues.decisions.recv() => self.commit_decision(decision).await,
                Some(proposal) = self.queues.proposals.recv() => {
                    if proposal.0.from == node {
                        return Some(proposal);
                    }
                    self.deferred.push_back(proposal);
                }
                () = sleep_until(deadline) => break,
            }
        }
        None
    }

    /// Returns whether the proposer was behind.
    async fn commit_proposal(&self, (proposal, answer): Proposal) -> bool {
        let Propose { from, position, records } = proposal;
        let Some(records) = records.map(Records) else {
            let _proposer_may_have_left = answer.send(ProposalOutcome::NotLeader);
            return false;
        };
        let outcome = match self.replayed_end().await {
            None => ProposalOutcome::NotLeader,
            Some(last) if last.index + 1 != position => {
                ProposalOutcome::Behind { position: last.index + 1 }
            }
            Some(_) if from != self.local.me.node && !self.replays(from, &records) => {
                ProposalOutcome::NotLeader
            }
            Some(last) => self.write(last, records).await,
        };
        let _proposer_may_have_left = answer.send(outcome);
        matches!(outcome, ProposalOutcome::Behind { .. })
    }

    async fn commit_decision(&self, (decide, answer): Pending<Decide>) {
        let Some(last) = self.replayed_end().await else { return };
        let image = self.local.publisher.image();
        if let Some(position) = self.commit_own(last, &image, &decide(&image)).await {
            let _caller_may_have_left = answer.send(position);
        }
    }

    /// Commits, in one entry, `first` and all that came while the last entry was being committed.
    async fn commit_updates(&mut self, first: Pending<UpdatePartitions>) {
        let last = self.replayed_end().await;
        let (mut len, mut batch) = (first.0.updates.len(), vec![first]);
        while len < MAX_PER_CALL
            && let Ok(next) = self.queues.updates.try_recv()
        {
            len += next.0.updates.len();
            batch.push(next);
        }
        let Some(last) = last else { return };
        let image = self.local.publisher.image();
        batch.retain(|(call, _)| self.sequences.admit(call, last.leader_id.term, &image));
        match batch.len() {
            0 => return,
            1 => {}
            _ => tracing::debug!(milestone = milestone::SHARED_ENTRIES),
        }
        let calls = batch.iter().map(|(call, _)| (call.node, call.epoch, &call.updates));
        let records = image.update_partitions(calls).records;
        if let Some(position) = self.commit_own(last, &image, &records).await {
            for (_, answer) in batch {
                let _caller_may_have_left = answer.send(position);
            }
        }
    }

    /// Returns the position after `records`, which were decided against `image`, the one at `last`.
    async fn commit_own(&self, last: LogId, image: &Image, records: &[Record]) -> Option<u64> {
        if records.is_empty() {
            // A deposed leader could find nothing to do only because its image is out of date.
            return read_index::as_leader(&self.local).await.filter(|&it| it == last.index + 1);
        }
        let checked = check_replay(image, records);
        checked
            .inspect_err(|why| tracing::error!("the controller's change was not made: {why}"))
            .ok()?;
        let outcome = self.write(last, Records::encode(records)).await;
        (outcome == ProposalOutcome::Committed).then_some(last.index + 2)
    }

    /// The last entry of the log, once it has been replayed. `None` unless this node leads.
    async fn replayed_end(&self) -> Option<LogId> {
        let replayed = async {
            // Asked of openraft's own task, behind any write that was given up on.
            let last = self.local.raft.with_raft_state(|state| {
                state.log_ids.last().copied().filter(|_| state.server_state.is_leader())
            });
            let last = last.await.ok()??;
            self.local.publisher.reached(last.index + 1).await;
            Some(last)
        };
        self.within_time(replayed).await.flatten()
    }

    fn replays(&self, from: NodeId, records: &Records) -> bool {
        let image = self.local.publisher.image();
        let records = records.decode(&self.local.release).map_err(|error| error.to_string());
        let outcome = records.and_then(|it| check_replay(&image, &it).map_err(|it| it.to_string()));
        outcome.inspect_err(|why| tracing::error!("refused a change by node {from}: {why}")).is_ok()
    }

    /// Writes only in the term of `last`. In a later one, other entries would lie between the two.
    async fn write(&self, last: LogId, records: Records) -> ProposalOutcome {
        let (responder, outcome) = ProgressResponder::complete_only();
        let write = self.local.raft.write(records).with_leader(last.leader_id).responder(responder);
        let written = async {
            match async { write.await.ok().and(outcome.await.ok()) }.await {
                Some(Ok(_)) => ProposalOutcome::Committed,
                Some(Err(ClientWriteError::ForwardToLeader(_))) => ProposalOutcome::NotLeader,
                Some(Err(_)) => ProposalOutcome::Unknown,
                // Openraft has stopped, and the driver is about to tell everyone why.
                None => pending().await,
            }
        };
        self.within_time(written).await.unwrap_or(ProposalOutcome::Unknown)
    }

    /// A node that is alone waits only for its disk, and for as long as that takes.
    async fn within_time<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.local.is_alone() {
            Some(work.await)
        } else {
            timeout(COMMIT_TIMEOUT, work).await.ok()
        }
    }
}
