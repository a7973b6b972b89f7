//! Puts a metadata log together again when every voter's copy is damaged, each in another place.
//!
//! Raft can only copy a log from a node that has all of it. But two logs that share an entry agree
//! on all before it, so a voter can fill the gaps in its own from any other's whole entries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::LogIdOptionExt;
use ottla_peer::{Channel, Lane};
use tokio::time::{sleep, timeout};

use crate::calls::FetchRemains;
use crate::contents::{Contents, LostEntries};
use crate::engine::{Entry, LogId, Snapshot};
use crate::raft_node::RaftNode;

/// Voters that have a whole log between them have elected a leader by then.
const ASK_EVERY: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Parts of one log, with any gaps between them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Remains {
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    pub(crate) entries: BTreeMap<u64, Entry>,
}

impl Remains {
    pub(crate) fn of(contents: &Contents) -> Self {
        let entries = contents.entries.iter().map(|(&index, entry)| (index, entry.clone()));
        Self { snapshot: contents.snapshot.clone(), entries: entries.collect() }
    }

    /// Takes from each of `others` all that precedes an entry which both have.
    pub(crate) fn fill_from(&mut self, others: &[Self]) {
        // What one gives may be the entry that another shares.
        for other in others.iter().cycle().take(others.len() * others.len()) {
            let Some(shared) = other.ids().filter(|&id| self.has(id)).max() else { continue };
            for (&index, entry) in other.entries.range(..=shared.index) {
                self.entries.entry(index).or_insert_with(|| entry.clone());
            }
            if self.in_snapshot() < other.in_snapshot() && other.in_snapshot() <= Some(shared) {
                self.snapshot = other.snapshot.clone();
            }
        }
    }

    /// `contents` with more entries, if these remains go on from them without a gap. A voter must
    /// keep every entry that it may have acknowledged, and hold none of a later term than its vote.
    pub(crate) fn extend(&self, contents: &Contents) -> Option<Contents> {
        let mut longer = Contents { snapshot: self.snapshot.clone(), ..contents.clone() };
        longer.truncate_from(0);
        longer.state.purged = self.in_snapshot();
        longer.state.committed = longer.state.committed.max(self.in_snapshot());
        longer.append_run(&self.entries);
        let (old, new) = (contents.last_held(), longer.last_held()?);
        let keeps_all = old.next_index() <= new.index
            && old.is_none_or(|old| self.has(old) || Some(old) < self.in_snapshot())
            && self.in_snapshot() >= contents.in_snapshot();
        (keeps_all && new.leader_id.term <= contents.term()).then_some(longer)
    }

    fn in_snapshot(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id
    }

    fn ids(&self) -> impl Iterator<Item = LogId> {
        self.entries.values().map(|entry| entry.log_id).chain(self.in_snapshot())
    }

    fn has(&self, id: LogId) -> bool {
        self.entries.get(&id.index).is_some_and(|it| it.log_id == id)
            || self.in_snapshot() == Some(id)
    }
}

/// All that this node has: its log, and the entries of the damaged one that it has set aside.
pub(crate) fn own(local: &RaftNode) -> [Remains; 2] {
    [local.store.salvaged(), Remains::of(&local.store.read(Clone::clone))]
}

/// Resolves once this node has lost entries, has no leader to send them, and can
/// [extend](Remains::extend) its log from what the voters have left.
pub(crate) async fn gather(local: &RaftNode) -> Remains {
    loop {
        sleep(ASK_EVERY).await;
        if local.store.read(|contents| contents.state.loss.entries == LostEntries::None) {
            local.store.forget_salvaged();
            return std::future::pending().await;
        }
        if local.state().has_heard_leader && local.state().leader_heard_at.elapsed() < ASK_EVERY {
            continue;
        }
        let ask = |node| async move {
            let channel = Channel::new(&local.peers, node, Lane::Control);
            // The call's own timeout does not cover connecting.
            let answer = timeout(ANSWER_TIMEOUT, channel.call(&FetchRemains, ANSWER_TIMEOUT)).await;
            answer.ok().and_then(Result::ok).unwrap_or_default()
        };
        let answers = join_all(local.peers.voters().filter(|&it| it != local.me.node).map(ask));
        let theirs = answers.await.into_iter().flatten().filter_map(|it| it.try_into().ok());
        let [mut remains, current] = own(local);
        remains.fill_from(&Vec::from_iter(theirs.chain([current])));
        if local.store.read(|contents| remains.extend(contents).is_some()) {
            return remains;
        }
    }
}
