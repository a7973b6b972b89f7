//! Keeps a quorum that was [recovered](crate::recovery) apart from the one before it.
//!
//! A recovery moves the Raft term into a range of its own, so every vote and entry shows which
//! history it belongs to. Nodes of two generations take nothing from each other. The one that has
//! been superseded sets its metadata aside, and joins the other as an observer.

use std::time::Duration;

use futures_util::future::join_all;
use ottla_ids::NodeId;
use ottla_peer::{Channels, Lane};
use tokio::time::sleep;

use crate::calls::DescribeLog;
use crate::raft_node::RaftNode;
use crate::restart::{self, VoterLog};

/// The low bits of a term, which count a generation's elections.
const ELECTION_BITS: u32 = 28;
/// The next ones, which are random, and tell two recoveries of one quorum apart.
const TAG_BITS: u32 = 24;

const ASK_EVERY: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The high bits of a term: the number of recoveries, and the tag of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

impl Generation {
    pub(crate) fn of(term: u64) -> Self {
        Self(term >> ELECTION_BITS)
    }

    pub(crate) fn next(self, random: u32) -> Self {
        Self(((self.recoveries() + 1) << TAG_BITS) | u64::from(random % (1 << TAG_BITS)))
    }

    pub(crate) fn recoveries(self) -> u64 {
        self.0 >> TAG_BITS
    }

    pub(crate) fn first_term(self) -> u64 {
        self.0 << ELECTION_BITS
    }
}

/// Whether nodes at these terms may work together. One that has never voted belongs to neither.
pub(crate) fn is_shared(ours: u64, theirs: u64) -> bool {
    ours == 0 || theirs == 0 || Generation::of(ours) == Generation::of(theirs)
}

/// The generation that a node at `term` must give way to, given the answers of some of the `listed`
/// voters.
///
/// A later recovery supersedes an earlier one. Of two that were made side by side, the one with
/// most voters stays, and failing that, the one that serves first. `is_new` says that this node has
/// yet to serve, and that no other depends on it.
pub(crate) fn successor(
    term: u64,
    is_new: bool,
    others: &[VoterLog],
    listed: usize,
) -> Option<Generation> {
    let own = Generation::of(term);
    let supersedes = |log: &&VoterLog| {
        let theirs = Generation::of(log.term);
        let backers = others.iter().filter(|it| Generation::of(it.term) == theirs).count();
        theirs.recoveries() > own.recoveries()
            || (theirs.recoveries() == own.recoveries()
                && (2 * backers > listed || (is_new && (log.leads || theirs > own))))
    };
    let foreign = others.iter().filter(|log| !is_shared(term, log.term));
    foreign.filter(supersedes).map(|log| Generation::of(log.term)).max()
}

/// Asks the other voters whenever this node misses one of them or its leader, and resolves with the
/// generation that has superseded its own.
pub(crate) async fn watch(local: &RaftNode) -> Generation {
    let mut has_warned = false;
    loop {
        sleep(ASK_EVERY).await;
        let Some(own) = restart::own_log(local).await.filter(|_| misses_a_voter(local)) else {
            continue;
        };
        // Anew each time: an idle connection to a machine that has lost power never closes.
        let channels = &Channels::new(&local.peers, Lane::Control);
        let ask = |node: NodeId| async move {
            let answer = channels.to(node).call(&DescribeLog, ANSWER_TIMEOUT).await;
            answer.ok().flatten().map(VoterLog::from)
        };
        let others = local.peers.voters().filter(|&node| node != local.me.node);
        let others = Vec::from_iter(join_all(others.map(ask)).await.into_iter().flatten());
        if let Some(successor) = successor(own.term, false, &others, local.peers.voters().len()) {
            return successor;
        }
        let recoveries = |log: &VoterLog| Generation::of(log.term).recoveries();
        let is_rival = |log: &&VoterLog| {
            log.leads && !is_shared(own.term, log.term) && recoveries(log) == recoveries(&own)
        };
        if let Some(rival) = others.iter().find(is_rival).filter(|_| !has_warned) {
            has_warned = true;
            tracing::error!(
                "node {} was recovered apart from this node, and serves a cluster of its own; \
                 restart whichever of the two is to discard its metadata",
                rival.voter.node
            );
        }
    }
}

fn misses_a_voter(local: &RaftNode) -> bool {
    if !local.leads() {
        return local.state().leader_heard_at.elapsed() > local.liveness.controller_timeout;
    }
    let heard = Vec::from_iter(local.state().sessions.alive().map(|heartbeat| heartbeat.node));
    local.peers.voters().any(|node| !heard.contains(&node))
}
