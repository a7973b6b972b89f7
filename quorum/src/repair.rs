//! How a voter whose files were damaged gets back the right to vote. Pure.
//!
//! It keeps its place among the voters, and the leader sends it what it lacks. But it has promised
//! things that it cannot remember, so it takes no part until the others' answers bound them.

use crate::contents::LostEntries;
use crate::engine::LogId;
use crate::restart::{TERMS_SKIPPED, VoterLog, VoterPoll};

impl VoterPoll<'_> {
    /// For a node that has lost its vote: a term after which it has never voted, if that is known.
    pub(crate) fn last_possible_term(&self) -> Option<u64> {
        let latest = self.others.iter().map(|log| log.term).fold(self.own.term, u64::max);
        // A candidate writes its term before it asks for votes, and none outlives its process.
        if self.has_all_answered() {
            return Some(latest);
        }
        // One that is silent may hold this node's vote for a term that no other has heard of.
        let remember = self.others.iter().filter(|log| !log.loss.vote && log.term > 0).count();
        self.meets_every_majority(remember).then_some(latest + TERMS_SKIPPED)
    }

    /// For a node that has its vote and has lost entries: a log that ends at least here has all of
    /// them that can have been committed. `None` if nobody can tell.
    pub(crate) fn lost_entries_end(&self) -> Option<LogId> {
        let own = match self.own.loss.entries {
            LostEntries::UpTo(last) => Some(last),
            LostEntries::None | LostEntries::Unknown => None,
        };
        // A leader that this node has not outvoted holds all that was committed before its term,
        // and all that was sent since.
        let leaders = self.others.iter().filter(|log| log.leads).filter_map(|log| log.last);
        let leader = leaders.filter(|last| last.leader_id.term >= self.own.term).min();
        // Whatever was committed with this node, another voter has acknowledged too.
        let ends: Option<Vec<_>> = self.others.iter().map(VoterLog::end_before_damage).collect();
        let everyone = ends.filter(|_| self.has_all_answered() && self.stale().is_empty());
        [own, leader, everyone.and_then(|ends| ends.into_iter().max())].into_iter().flatten().min()
    }

    fn has_all_answered(&self) -> bool {
        self.others.len() + 1 >= self.asked.len()
    }
}

impl VoterLog {
    /// `None` if that is unknown, or the node is empty and may have lost its disk.
    pub(crate) fn end_before_damage(&self) -> Option<LogId> {
        match self.loss.entries {
            LostEntries::None => self.last,
            LostEntries::UpTo(last) => Some(last).max(self.last),
            LostEntries::Unknown => None,
        }
    }
}
