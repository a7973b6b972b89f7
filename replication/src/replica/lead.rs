//! Leading: taking writes, answering followers, and moving the high watermark.

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use ottla_record::ValidBatch;
use ottla_storage::{Appended, Read, WriteMode};

use super::{Replica, Role};
use crate::isr::Followers;
use crate::{
    Answer, AnswerError, AppendError, Assignment, BrokerEpoch, FetchOutcome, LeaderEpoch,
    LeaderOffsets, LogEnd, NodeId, NotLeading, Offset, Position, Proposal,
};

impl Replica {
    /// Checks that this replica leads, and in the epoch that the requester knows, if it knows one.
    pub fn check_leading(&self, known: Option<LeaderEpoch>) -> Result<LeaderEpoch, NotLeading> {
        let epoch = self.leadership().ok_or(NotLeading::NotLeader)?.0.leader_epoch;
        match known.map(|known| known.cmp(&epoch)) {
            Some(Ordering::Less) => Err(NotLeading::OldEpoch),
            Some(Ordering::Greater) => Err(NotLeading::FutureEpoch),
            Some(Ordering::Equal) | None => Ok(epoch),
        }
    }

    /// Appends a producer's batch. It is committed once the high watermark has passed it, which may
    /// take the followers and a [sync](Self::request_sync). That holds for a retry too.
    ///
    /// If the producer `awaits_commit`, as with acks=all, the batch is refused unless the replica
    /// [`Self::can_commit`].
    pub fn append(
        &mut self,
        batch: &ValidBatch,
        awaits_commit: bool,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        let epoch = self.check_leading(None)?;
        if awaits_commit && !self.can_commit() {
            return Err(AppendError::NotEnoughReplicas);
        }
        // A producer that waits for the sync hears nothing until the journal has its batch.
        let is_behind = awaits_commit && self.must_sync();
        let mode = if is_behind { WriteMode::Behind } else { WriteMode::ViaRing };
        let appended = self.log.append_batch_as(batch, epoch, now_ms, mode)?;
        self.advance_high_watermark();
        Ok(appended)
    }

    /// Whether it leads, with an ISR that is large enough for the high watermark to move.
    pub fn can_commit(&self) -> bool {
        self.leadership().is_some_and(|(assignment, _)| assignment.has_min_isr())
    }

    /// Whether it leads, and the high watermark waits for nothing but its own disk.
    pub fn commits_alone(&self) -> bool {
        self.can_commit() && self.leadership().is_some_and(|(_, it)| !it.has_isr_member())
    }

    /// Whether it leads, and its high watermark is known to be no lower than any earlier leader's.
    pub fn is_current(&self) -> bool {
        self.leadership().is_some_and(|(_, it)| self.high_watermark() >= it.epoch_start)
    }

    /// As [`Log::epoch_at`](ottla_storage::Log::epoch_at), but a leader knows its own epoch before
    /// it has written in it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        match self.leadership() {
            Some((own, _)) if offset == self.log.end_offset() => Some(own.leader_epoch),
            _ => self.log.epoch_at(offset),
        }
    }

    /// As [`Log::end_of_epoch`](ottla_storage::Log::end_of_epoch), likewise. `None` unless it
    /// leads, in `epoch` or a later one.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        match epoch.cmp(&self.check_leading(None).ok()?) {
            Ordering::Less => Some(self.log.end_of_epoch(epoch)),
            Ordering::Equal => Some((epoch, self.log.end_offset())),
            Ordering::Greater => None,
        }
    }

    /// Notes where a follower stands, which may move the high watermark, and says what it lacks.
    /// The same position may be given again, to see whether there is more by now.
    pub fn answer(
        &mut self,
        follower: NodeId,
        broker_epoch: BrokerEpoch,
        position: &Position,
    ) -> Result<Answer<Read>, AnswerError> {
        let log_end = position.log_end;
        self.check_leading(Some(log_end.leader_epoch))?;
        // A guess could have the follower truncate the last whole copy, or keep diverged records.
        if log_end.last_epoch.is_some_and(|it| self.log.is_epoch_in_doubt(it, log_end.offset)) {
            return Err(AnswerError::EpochInDoubt);
        }
        let divergence = self.divergence(&log_end);
        let Role::Leader(followers) = &mut self.role else { unreachable!("it was seen to lead") };
        if !followers.on_fetch(follower, broker_epoch, divergence.is_none().then_some(*position)) {
            return Err(AnswerError::UnknownFollower);
        }
        self.advance_high_watermark();
        let (from, end) = (log_end.offset.max(self.log.start_offset()), self.log.end_offset());
        let outcome = match divergence {
            Some(outcome) => outcome,
            None if from < end => FetchOutcome::Batches(self.log.read_from(from, end)?),
            None => FetchOutcome::UpToDate,
        };
        let epochs = self.log.compacted_epochs(from).to_vec();
        let offsets = self.leader_offsets().expect("it was seen to lead");
        let may_restart = match outcome {
            FetchOutcome::UpToDate => false,
            // A follower that finds another reason to restart asks, since the state can be large.
            FetchOutcome::Batches(_) => log_end.last_epoch.is_none() || position.needs_producers,
            FetchOutcome::Diverged { .. } | FetchOutcome::Restart => true,
        };
        let producers = may_restart.then(|| self.log.producers_before_start());
        Ok(Answer { log_end, offsets, outcome, epochs, producers })
    }

    /// What its answers would say now, if it leads.
    pub fn leader_offsets(&self) -> Option<LeaderOffsets> {
        let ((assignment, followers), compacted) =
            (self.leadership()?, self.log.compacted_offset());
        Some(LeaderOffsets {
            high_watermark: self.high_watermark(),
            start: self.log.start_offset(),
            compacted,
            compacted_by_all: followers
                .compacted_by_all()
                .map_or(compacted, |it| it.min(compacted)),
            tombstones_dropped_below: self.tombstones_dropped_below.min(compacted),
            syncs: assignment.syncs(),
        })
    }

    /// If it leads, an offset below which no replica in the ISR could bring a record back.
    pub fn deleted_by_all(&self) -> Option<Offset> {
        let own = self.log.durable_start_offset();
        Some(self.leadership()?.1.min_start_of_isr().map_or(own, |theirs| theirs.min(own)))
    }

    /// Finds the followers that have taken longer than `max_lag` to reach what was the leader's LEO
    /// at an earlier call. Call it several times in that span.
    pub fn check_lag(&mut self, now: Instant, max_lag: Duration) {
        if let Role::Leader(followers) = &mut self.role {
            followers.check_lag(self.log.end_offset(), now, max_lag);
        }
    }

    /// If it needs followers to commit, and [has found](Self::check_lag) all those in the ISR to
    /// lag, gives them until `max_lag`. Nobody may be able to reach this leader, and another can be
    /// elected only while the ISR has one.
    pub fn spare_last_followers(&mut self, now: Instant, max_lag: Duration) {
        if let Role::Leader(followers) = &mut self.role
            && self.assignment.as_ref().is_some_and(|it| it.min_isr() > 1)
        {
            followers.spare_isr_if_all_lag(now, max_lag);
        }
    }

    /// Whether [`Self::propose`] would give something, if every follower may join.
    pub fn wants_isr_change(&self) -> bool {
        self.leadership().is_some_and(|(_, it)| it.wants_isr_change(self.high_watermark()))
    }

    /// The change of the ISR to ask the controller for, if any. `may_join` should say what the
    /// controller would.
    ///
    /// It gives the same one until an assignment with a higher partition epoch arrives. Meanwhile
    /// the high watermark waits for the old and the new members alike.
    pub fn propose(&mut self, may_join: impl Fn(NodeId, BrokerEpoch) -> bool) -> Option<Proposal> {
        let Role::Leader(followers) = &mut self.role else { return None };
        followers.propose(self.assignment.as_ref()?, self.log.committed_offset(), may_join)
    }

    /// Below the minimum ISR the high watermark stands still, so that the replicas which left still
    /// hold all that is committed, and can be elected.
    pub(super) fn advance_high_watermark(&mut self) {
        let Some((assignment, followers)) = self.leadership() else { return };
        if assignment.has_min_isr() {
            let own = if assignment.syncs() {
                self.log.durable_offset()
            } else {
                self.log.written_offset()
            };
            let held = followers.min_held_by_isr().map_or(own, |theirs| theirs.min(own));
            self.log.commit(held);
        }
    }

    /// What a follower must hear, unless its log can go on from where it ends.
    fn divergence(&self, log_end: &LogEnd) -> Option<FetchOutcome<Read>> {
        let (start, end) = (self.log.start_offset(), self.log.end_offset());
        let Some(last_epoch) = log_end.last_epoch else {
            // An empty log may have to begin below the start, with the batch that lies across it.
            return (log_end.offset > end || (log_end.offset < start && start == end))
                .then_some(FetchOutcome::Restart);
        };
        if log_end.offset < start || self.log.epoch_at(start).is_none_or(|first| last_epoch < first)
        {
            return Some(FetchOutcome::Restart);
        }
        let (epoch, end) = self.log.end_of_epoch(last_epoch);
        (epoch < last_epoch || end < log_end.offset)
            .then_some(FetchOutcome::Diverged { epoch, end })
    }

    fn leadership(&self) -> Option<(&Assignment, &Followers)> {
        match &self.role {
            Role::Leader(followers) => Some((self.assignment.as_ref()?, followers)),
            Role::Follower { .. } | Role::Idle => None,
        }
    }
}
