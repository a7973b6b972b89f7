//! What a node must hear from the other voters before it takes part in Raft.
//!
//! Raft counts on a voter to remember its votes and entries. One that starts from a backup or a
//! snapshot of its disk has forgotten some, and with a voter that lags it would be a majority that
//! lacks committed entries. So a starting node asks the others where their logs end, and then backs
//! no candidate and no leader that is behind any of them. One whose files were damaged does the
//! same, and [more](crate::repair).

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::LogIdOptionExt;
use openraft::raft::VoteRequest;
use ottla_ids::NodeId;
use ottla_peer::{Channel, Lane};
use tokio::time::{Instant, sleep};

use crate::calls::DescribeLog;
use crate::contents::{Loss, LostEntries};
use crate::engine::{self, LogId, Voter};
use crate::generation::{self, Generation};
use crate::raft_node::RaftNode;

const ASK_EVERY: Duration = Duration::from_millis(25);
const DECIDE_EVERY: Duration = Duration::from_millis(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(5);
/// More elections than a voter that is away can have seen.
pub(crate) const TERMS_SKIPPED: u64 = 1000;

/// The outcome of the last call to each node.
type Answers = Mutex<BTreeMap<NodeId, Option<VoterLog>>>;

/// How far this node may take part in Raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Participation {
    /// Too few voters have answered. It neither votes nor follows.
    None,
    /// Another voter's log ends at this entry, and its own does not reach it yet.
    Behind(LogId),
    Full,
}

/// What the quorum was like as this node began to take part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resumption {
    /// It had a leader, or the node is alone.
    UnderLeader,
    /// It had none, so every voter may have been restored.
    Leaderless,
    /// It had none, and voters that may know better did not answer.
    Unconfirmed,
}

/// One node's metadata log.
#[derive(Clone, Debug)]
pub(crate) struct VoterLog {
    pub(crate) voter: Voter,
    pub(crate) last: Option<LogId>,
    /// See [`Acknowledged`](crate::acknowledged::Acknowledged).
    pub(crate) acknowledged: Vec<(Voter, u64)>,
    pub(crate) leads: bool,
    /// Of its vote.
    pub(crate) term: u64,
    pub(crate) loss: Loss,
}

/// What a starting node has heard.
pub(crate) struct VoterPoll<'a> {
    pub(crate) own: VoterLog,
    /// Those of its generation.
    pub(crate) others: Vec<VoterLog>,
    /// The voters of its own log, which may be out of date.
    pub(crate) members: &'a [Voter],
    /// The nodes of those, and the voters that its settings list.
    pub(crate) asked: &'a BTreeSet<NodeId>,
}

impl Participation {
    pub(crate) fn may_vote_for(self, candidate_last: Option<LogId>) -> bool {
        match self {
            Self::None => false,
            Self::Behind(furthest) => candidate_last >= Some(furthest),
            Self::Full => true,
        }
    }

    pub(crate) fn may_follow(self, leader_term: u64) -> bool {
        match self {
            Self::None => false,
            Self::Behind(furthest) => leader_term >= furthest.leader_id.term,
            Self::Full => true,
        }
    }
}

impl VoterPoll<'_> {
    /// The nodes that hold fewer entries than they are known to have acknowledged. It holds only
    /// while this node takes no part, so that its own log and counts are older than any answer.
    /// One that says itself that it has lost entries is no copy, and keeps its own promises.
    pub(crate) fn stale(&self) -> BTreeSet<NodeId> {
        let logs = || self.others.iter().chain([&self.own]);
        let is_stale = |log: &&VoterLog| {
            let witnesses = logs().filter(|it| [it.voter, log.voter].contains(&self.own.voter));
            let mut claims = witnesses.flat_map(|witness| &witness.acknowledged);
            claims.any(|&(voter, count)| voter == log.voter && count > log.last.next_index())
        };
        logs()
            .filter(|log| log.loss.entries == LostEntries::None)
            .filter(is_stale)
            .map(|log| log.voter.node)
            .collect()
    }

    /// Whether every majority that this node was part of has another member that answered.
    fn is_complete(&self) -> bool {
        // What a damaged node has lost counts only if another node holds as much.
        let furthest = self.furthest().max(self.own.last);
        let is_witness = |log: &&VoterLog| match log.loss.entries {
            LostEntries::None => true,
            LostEntries::UpTo(last) => Some(last) <= furthest,
            LostEntries::Unknown => false,
        };
        self.meets_every_majority(self.former_voters().filter(is_witness).count())
            || self.asked.iter().all(|&node| node == self.own.voter.node)
    }

    /// Whether so many other nodes include one of every majority that this node was part of.
    pub(crate) fn meets_every_majority(&self, others: usize) -> bool {
        others > self.asked.len().saturating_sub(self.asked.len() / 2 + 1)
    }

    /// Whether those that answered could elect a leader with this node.
    fn has_majority(&self) -> bool {
        let is_member = self.members.contains(&self.own.voter);
        self.former_voters().count() + usize::from(is_member) > self.members.len() / 2
    }

    /// Of the others' logs.
    fn furthest(&self) -> Option<LogId> {
        self.others.iter().filter_map(|log| log.last).max()
    }

    /// A voter that has lost its disk knows nothing of what its old self was part of.
    fn former_voters(&self) -> impl Iterator<Item = &VoterLog> {
        let is_wiped = |log: &VoterLog| {
            let was = |it: &Voter| it.node == log.voter.node && *it != log.voter;
            log.last.is_none() && self.members.iter().any(was)
        };
        self.others.iter().filter(move |log| !is_wiped(log))
    }
}

/// This node's answer to a poll. `None` if openraft has stopped.
pub(crate) async fn own_log(local: &RaftNode) -> Option<VoterLog> {
    let last = local.raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok()?;
    let acknowledged = local.acknowledged.all();
    let (term, loss) = local.store.read(|contents| (contents.term(), contents.state.loss));
    Some(VoterLog { voter: local.me, last, acknowledged, leads: local.leads(), term, loss })
}

/// Polls the voters until this node takes part in full, or finds the generation that has
/// superseded its own.
pub(crate) async fn run(local: &RaftNode) -> Option<Generation> {
    let members = local.raft.with_raft_state(|state| {
        state.membership_state.effective().voter_ids().collect::<Vec<_>>()
    });
    let members = members.await.ok()?;
    let asked: BTreeSet<_> = members.iter().map(|it| it.node).chain(local.peers.voters()).collect();
    if !asked.contains(&local.me.node) {
        // An observer has promised nothing.
        local.store.set_loss(Loss::default());
    }
    let answers = Mutex::new(BTreeMap::new());
    let others: Vec<_> = asked.iter().copied().filter(|&node| node != local.me.node).collect();
    let asking = join_all(others.iter().map(|&node| ask(local, node, &answers)));
    tokio::select! {
        biased;
        successor = decide(local, &members, &asked, &answers) => successor,
        _ = asking, if !others.is_empty() => None,
    }
}

fn lock(answers: &Answers) -> MutexGuard<'_, BTreeMap<NodeId, Option<VoterLog>>> {
    answers.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the latest answer of `node` in `answers`, for as long as it answers.
async fn ask(local: &RaftNode, node: NodeId, answers: &Answers) -> Infallible {
    let channel = Channel::new(&local.peers, node, Lane::Control);
    loop {
        let report = channel.call(&DescribeLog, ANSWER_TIMEOUT).await.ok().flatten();
        lock(answers).insert(node, report.map(Into::into));
        sleep(ASK_EVERY).await;
    }
}

async fn decide(
    local: &RaftNode,
    members: &[Voter],
    asked: &BTreeSet<NodeId>,
    answers: &Answers,
) -> Option<Generation> {
    let (started_at, mut reported_at) = (Instant::now(), Instant::now());
    let (mut stale, mut furthest, mut lost_end) = (BTreeSet::new(), None, None);
    loop {
        let own = own_log(local).await?;
        let mut others = Vec::from_iter(lock(answers).values().flatten().cloned());
        // Voters that a recovery has given up must not elect each other before they hear of it.
        let has_tried_all =
            asked.iter().all(|node| *node == local.me.node || lock(answers).contains_key(node))
                || started_at.elapsed() >= ANSWER_TIMEOUT;
        let is_orphan = members.is_empty()
            && others.iter().all(|log| log.term == 0 || !generation::is_shared(own.term, log.term));
        let (is_new, listed) = (members == [local.me] || is_orphan, local.peers.voters().len());
        if let Some(successor) = generation::successor(own.term, is_new, &others, listed) {
            return Some(successor);
        }
        others.retain(|log| generation::is_shared(own.term, log.term));
        let poll = VoterPoll { own, others, members, asked };
        let is_first = local.state().participation == Participation::None;
        for node in poll.stale().into_iter().filter(|&node| is_first && stale.insert(node)) {
            tracing::warn!("node {node} has started from an older copy of its metadata");
            tracing::debug!(milestone = crate::milestone::STALE_VOTERS);
            local.state().is_stale |= node == local.me.node;
        }
        let is_bounded = bound_loss(local, &poll, &mut lost_end).await;
        // With no sign of a copy, a voter that stays away must not keep the others from working.
        let gives_up = stale.is_empty()
            && started_at.elapsed() >= local.liveness.session_timeout
            && (poll.members.is_empty() || poll.has_majority());
        if is_bounded && has_tried_all && (poll.is_complete() || gives_up) {
            if is_first {
                begin(local, &poll).await;
            }
            // Entries that came after the first poll owe nothing to this node's past.
            let owed = poll.furthest().map(|last| (*furthest.get_or_insert(last)).min(last));
            local.state().participation = match owed.max(lost_end) {
                Some(last) if poll.own.last < Some(last) => Participation::Behind(last),
                _ => Participation::Full,
            };
        }
        if local.state().participation.may_vote_for(poll.own.last) {
            local.state().participation = Participation::Full;
            local.store.set_loss(Loss::default());
            return None;
        }
        if reported_at.elapsed() >= REPORT_EVERY {
            reported_at = Instant::now();
            report_wait(poll.own.loss, is_first && !stale.is_empty());
        }
        sleep(DECIDE_EVERY).await;
    }
}

/// Returns whether this node knows enough of what damage has made it forget, if anything. Its log
/// must then reach `lost_end` before it counts as whole.
async fn bound_loss(local: &RaftNode, poll: &VoterPoll<'_>, lost_end: &mut Option<LogId>) -> bool {
    let loss = poll.own.loss;
    if loss.vote {
        if let Some(term) = poll.last_possible_term()
            && vote_for_nobody(local, poll, term).await
        {
            local.store.set_loss(Loss { vote: false, ..loss });
        }
        return false;
    }
    if loss.entries == LostEntries::None {
        return true;
    }
    *lost_end = [*lost_end, poll.lost_entries_end()].into_iter().flatten().min();
    lost_end.is_some()
}

fn report_wait(loss: Loss, awaits_witnesses: bool) {
    if loss.is_any() {
        tracing::warn!(
            "waiting for the other voters to make up for this node's damaged metadata; start them \
             all, and if they still elect no controller, see `ottla cluster recover --help`"
        );
    } else if awaits_witnesses {
        tracing::warn!(
            "waiting for the other voters, since only they know what the older copy lacks"
        );
    }
}

async fn begin(local: &RaftNode, poll: &VoterPoll<'_>) {
    if poll.is_complete() {
        local.acknowledged.lower_to(poll.furthest().max(poll.own.last).next_index());
    }
    if poll.others.iter().any(|log| log.leads) {
        return;
    }
    if poll.is_complete() || poll.members.len() < 2 {
        local.state().resumption = Resumption::Leaderless;
    } else {
        local.state().resumption = Resumption::Unconfirmed;
        skip_terms(local, poll).await;
    }
}

/// An older copy can go unnoticed while the voters that know better are away. The next leader then
/// needs a term that they have not used, so that they can tell its entries from their own.
async fn skip_terms(local: &RaftNode, poll: &VoterPoll<'_>) {
    if !poll.members.contains(&local.me) {
        return;
    }
    let term = local.with_metrics(|now| now.current_term) + TERMS_SKIPPED;
    vote_for_nobody(local, poll, term).await;
}

/// Returns whether openraft has answered. If it refuses, it has a vote that is no earlier.
async fn vote_for_nobody(local: &RaftNode, poll: &VoterPoll<'_>, term: u64) -> bool {
    let (vote, last_log_id) = (engine::vote_for_nobody(term), poll.own.last);
    local.raft.vote(VoteRequest { vote, last_log_id, leadership_transfer: true }).await.is_ok()
}

/// Whether a leader's log has another entry in the place of one that this node has applied.
pub(crate) fn is_fork(
    local: &RaftNode,
    leader_term: u64,
    mut ids: impl Iterator<Item = LogId>,
) -> bool {
    let (term, applied) = local.with_metrics(|now| (now.current_term, now.last_applied));
    // A leader that has been deposed may hold anything.
    let Some(applied) = applied.filter(|_| leader_term >= term) else { return false };
    ids.any(|id| id.index <= applied.index && id.leader_id.term > applied.leader_id.term)
}
