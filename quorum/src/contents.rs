//! All that a node keeps of the metadata log, as a value.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::{EntryPayload, LogIdOptionExt};
use rpds::RedBlackTreeMapSync;

use crate::engine::{Entry, LogId, Snapshot, Vote, Voter};

/// What the quorum's files hold, or are about to. A clone shares the entries and the snapshot.
#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub(crate) state: VoterState,
    pub(crate) voters: VotersState,
    pub(crate) snapshot: Option<Arc<Snapshot>>,
    /// Those after the last purged one, by index and without a gap.
    pub(crate) entries: RedBlackTreeMapSync<u64, Entry>,
}

/// What a voter keeps beside its log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VoterState {
    pub(crate) voter: Voter,
    pub(crate) vote: Option<Vote>,
    /// An entry that is known to be committed. A sole voter tells nobody of a later one.
    pub(crate) committed: Option<LogId>,
    /// The last entry that has left the log for the snapshot.
    pub(crate) purged: Option<LogId>,
    pub(crate) loss: Loss,
}

/// What a node keeps about the other voters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct VotersState {
    /// See [`Acknowledged`](crate::acknowledged::Acknowledged).
    pub(crate) acknowledged: Vec<(Voter, u64)>,
    /// This node's wall clock when those counts last changed, as each commit makes them.
    pub(crate) changed_at_ms: Option<i64>,
}

/// The promises that damage has made a voter forget, until the other voters have made up for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Loss {
    /// It may have voted in a later term than it knows.
    pub(crate) vote: bool,
    pub(crate) entries: LostEntries,
}

/// Entries that a voter may have acknowledged, and holds no longer. The greater loss is the worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LostEntries {
    #[default]
    None,
    /// Its log ended no later than this.
    UpTo(LogId),
    Unknown,
}

impl Loss {
    pub(crate) fn is_any(self) -> bool {
        self != Self::default()
    }
}

impl Contents {
    pub(crate) fn empty(voter: Voter, vote: Option<Vote>) -> Self {
        Self {
            state: VoterState { voter, vote, committed: None, purged: None, loss: Loss::default() },
            voters: VotersState::default(),
            snapshot: None,
            entries: RedBlackTreeMapSync::new_sync(),
        }
    }

    /// The id of the last entry, even if it has been purged.
    pub(crate) fn last(&self) -> Option<LogId> {
        self.entries.last().map(|(_, entry)| entry.log_id).or(self.state.purged)
    }

    /// The last entry that the snapshot covers.
    pub(crate) fn in_snapshot(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id
    }

    /// The last entry that is in the log or the snapshot.
    pub(crate) fn last_held(&self) -> Option<LogId> {
        self.last().max(self.in_snapshot())
    }

    pub(crate) fn term(&self) -> u64 {
        self.state.vote.map_or(0, |vote| vote.leader_id.term)
    }

    /// The voters of the newest membership, committed or not.
    pub(crate) fn members(&self) -> Vec<Voter> {
        let mut newer = self.entries.range(self.in_snapshot().next_index()..).rev();
        let in_log = newer.find_map(|(_, entry)| match &entry.payload {
            EntryPayload::Membership(members) => Some(members),
            EntryPayload::Blank | EntryPayload::Normal(_) => None,
        });
        let in_snapshot = self.snapshot.as_ref().map(|it| it.meta.last_membership.membership());
        in_log.or(in_snapshot).map_or_else(Vec::new, |members| members.voter_ids().collect())
    }

    pub(crate) fn append(&mut self, entries: impl IntoIterator<Item = Entry>) {
        entries.into_iter().for_each(|entry| self.entries.insert_mut(entry.log_id.index, entry));
    }

    /// Appends those of `entries` that follow on, up to the first gap.
    pub(crate) fn append_run(&mut self, entries: &BTreeMap<u64, Entry>) {
        let run = (self.last().next_index()..).map_while(|index| entries.get(&index));
        self.append(run.cloned());
    }

    pub(crate) fn truncate_from(&mut self, index: u64) {
        for (index, _) in self.entries.clone().range(index..) {
            self.entries.remove_mut(index);
        }
    }

    /// Drops the entries up to `last`, and keeps its id: Raft needs that when the entry is gone.
    pub(crate) fn purge(&mut self, last: Option<LogId>) {
        self.state.purged = self.state.purged.max(last);
        for (index, _) in self.entries.clone().range(..last.next_index()) {
            self.entries.remove_mut(index);
        }
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| it.snapshot.as_ref().map(|it| (&it.meta, &it.snapshot)));
        (&self.state, &self.voters, ours) == (&other.state, &other.voters, theirs)
            && self.entries.values().eq(other.entries.values())
    }
}

/// About what `entry` takes, in memory or in the log.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    const OVERHEAD_BYTES: usize = 80;
    match &entry.payload {
        EntryPayload::Normal(records) => OVERHEAD_BYTES + records.0.len(),
        EntryPayload::Blank | EntryPayload::Membership(_) => OVERHEAD_BYTES,
    }
}
