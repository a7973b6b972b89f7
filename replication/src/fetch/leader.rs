//! The leader's end of a connection: where the follower stands, and what it has yet to hear.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::mem;
use std::time::Instant;

use super::messages::PartitionAnswer;
use super::{FetchLimits, FetchResponse, PartitionId, PositionReport};
use crate::{Answer, FetchOutcome, LeaderOffsets, Position};

/// The most partitions that one [`LeaderSession`] holds.
pub const MAX_PARTITIONS: usize = 1 << 20;

/// A follower has reported more than [`MAX_PARTITIONS`]. Close its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a follower names more than {MAX_PARTITIONS} partitions")]
pub struct TooManyPartitions;

/// What a leader keeps for one connection of a follower.
///
/// To serve a fetch, run [rounds](Self::begin_round) until one gives a response. Between two, wait
/// for a report, for a change of a partition, or for the [deadline](Self::deadline).
#[doc(alias = "FetchSession")]
#[derive(Debug)]
pub struct LeaderSession {
    partitions: BTreeMap<PartitionId, Followed>,
    /// Those to look at, in the order of their turns.
    due: VecDeque<PartitionId>,
    /// Those that wait for the deadline: a read failed, or only the leader's offsets have moved.
    /// Telling each new high watermark at once would double the rounds, and no client waits for it.
    deferred: BTreeSet<PartitionId>,
    deadline: Instant,
}

#[derive(Debug, Default)]
struct Followed {
    /// `None` from an answer that will change it, until the follower reports again.
    position: Option<Position>,
    last_sent: Option<LeaderOffsets>,
    is_due: bool,
}

/// One look at each partition that may have something to tell. `B` stands for batches that are
/// ready to send.
///
/// For each partition that is [due](Self::next_due), get its replica's
/// [answer](crate::Replica::answer). If the round [wants](Self::wants) that, read its batches and
/// [push](Self::push) it.
#[derive(Debug)]
#[must_use = "a round that is not finished loses its answers"]
pub struct Round<'a, B> {
    session: &'a mut LeaderSession,
    /// How many of the session's due partitions belong to this round.
    turns_left: usize,
    is_at_deadline: bool,
    max_bytes: usize,
    bytes: usize,
    response: FetchResponse,
    payload: Vec<B>,
}

impl LeaderSession {
    /// The session of a new connection. Its first round gives a response.
    pub fn new(now: Instant) -> Self {
        Self {
            partitions: BTreeMap::new(),
            due: VecDeque::new(),
            deferred: BTreeSet::new(),
            deadline: now,
        }
    }

    /// Takes in the reports of a fetch or an update. Give them in the order in which they came.
    pub fn on_reports(
        &mut self,
        reports: impl IntoIterator<Item = PositionReport>,
    ) -> Result<(), TooManyPartitions> {
        for PositionReport { partition, position } in reports {
            if position.is_none() {
                self.partitions.remove(&partition);
                self.deferred.remove(&partition);
                continue;
            }
            self.partitions.entry(partition).or_default().position = position;
            self.on_changed(partition);
            if self.partitions.len() > MAX_PARTITIONS {
                return Err(TooManyPartitions);
            }
        }
        Ok(())
    }

    /// Says that the partition's replica has changed. This is needed only after the replica gave no
    /// answer, or one that was [up to date](Answer::is_up_to_date).
    ///
    /// Leave out changes of `high_watermark` and `compacted_by_all`, which the session looks for at
    /// its deadline. Answering moves those, so two sessions of one follower would wake each other
    /// without end.
    pub fn on_changed(&mut self, partition: PartitionId) {
        if let Some(followed) = self.partitions.get_mut(&partition)
            && !mem::replace(&mut followed.is_due, true)
        {
            self.due.push_back(partition);
        }
    }

    /// From when a round gives a response even if it is empty, as a sign of life.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Begins a round for a fetch with these limits.
    pub fn begin_round<B>(&mut self, limits: &FetchLimits, now: Instant) -> Round<'_, B> {
        let is_at_deadline = self.deadline <= now;
        if is_at_deadline {
            self.deadline = now + limits.max_wait();
            mem::take(&mut self.deferred).into_iter().for_each(|it| self.on_changed(it));
        }
        Round {
            turns_left: self.due.len(),
            session: self,
            is_at_deadline,
            max_bytes: (limits.max_bytes as usize).max(1),
            bytes: 0,
            response: FetchResponse::default(),
            payload: Vec::new(),
        }
    }
}

impl<B> Round<'_, B> {
    /// The next partition to look at, and the follower's position in it.
    pub fn next_due(&mut self) -> Option<(PartitionId, Position)> {
        loop {
            self.turns_left = self.turns_left.checked_sub(1)?;
            let partition = self.session.due.pop_front()?;
            if let Some(followed) = self.session.partitions.get_mut(&partition)
                && mem::take(&mut followed.is_due)
                && let Some(position) = followed.position
            {
                return Some((partition, position));
            }
        }
    }

    /// Whether `answer` belongs in this response. If not, the session knows when to look again.
    pub fn wants<R>(&mut self, partition: PartitionId, answer: &Answer<R>) -> bool {
        match answer.outcome {
            FetchOutcome::UpToDate => self.wants_offsets(partition, answer),
            FetchOutcome::Batches(_) if self.bytes >= self.max_bytes => {
                // It goes first in the next response, so that no partition starves.
                self.session.on_changed(partition);
                false
            }
            _ => true,
        }
    }

    /// Adds an answer to the response. `len` measures its batches in bytes.
    pub fn push(
        &mut self,
        partition: PartitionId,
        answer: Answer<B>,
        len: impl FnOnce(&B) -> usize,
    ) {
        if let Some(followed) = self.session.partitions.get_mut(&partition) {
            followed.last_sent = Some(answer.offsets);
            followed.position.take_if(|_| !answer.is_up_to_date());
        }
        self.bytes += answer.producers.as_ref().map_or(0, Vec::len);
        let Ok(answer) = answer.try_map(|batches| {
            let len = len(&batches);
            self.bytes += len;
            self.payload.push(batches);
            Ok::<_, Infallible>(len)
        });
        self.response.answers.push(PartitionAnswer { partition, answer });
    }

    /// Makes the partition due again at the deadline, as when its batches could not be read.
    pub fn defer(&mut self, partition: PartitionId) {
        self.session.deferred.insert(partition);
    }

    /// The response and the parts of its payload, or `None` if the fetch is to go on waiting.
    pub fn finish(self) -> Option<(FetchResponse, Vec<B>)> {
        let is_ready = self.is_at_deadline || !self.response.answers.is_empty();
        is_ready.then_some((self.response, self.payload))
    }

    fn wants_offsets<R>(&mut self, partition: PartitionId, answer: &Answer<R>) -> bool {
        let Some(&Followed { position: Some(position), last_sent, .. }) =
            self.session.partitions.get(&partition)
        else {
            return false;
        };
        let is_new = last_sent != Some(answer.offsets);
        // DeleteRecords waits until the follower has the new log start offset.
        let known_start = last_sent.map_or(position.durable_start, |sent| sent.start);
        let is_wanted = is_new && (self.is_at_deadline || answer.offsets.start > known_start);
        // A slower follower may yet move these, and nobody tells the session of that.
        let may_rise = answer.offsets.high_watermark < position.log_end.offset
            || answer.offsets.compacted_by_all < answer.offsets.compacted;
        if may_rise || (is_new && !is_wanted) {
            self.defer(partition);
        }
        is_wanted
    }
}
