//! Following: saying where the log stands, and taking in what the leader answers.

use ottla_storage::{BadCopy, Copies, WriteMode};

use super::{Conflict, Replica, Role, Truncation};
use crate::{Answer, CopyError, FetchOutcome, LeaderOffsets, LogEnd, Offset, Position};

/// An [`Answer`] whose batches have been checked.
#[derive(Debug)]
pub struct CheckedAnswer<'a>(Answer<Copies<'a>>);

impl<'a> CheckedAnswer<'a> {
    /// Checks the batches' checksums, offsets and epochs. This is the costly part of following, and
    /// needs no replica.
    pub fn check(answer: Answer<&'a [u8]>) -> Result<Self, BadCopy> {
        let Answer { log_end, offsets, .. } = answer;
        let from = log_end.offset.max(offsets.start);
        answer
            .try_map(|bytes| Copies::check(bytes, from, offsets.compacted, log_end.leader_epoch))
            .map(Self)
    }
}

impl Replica {
    /// What to tell the leader, if it follows one. Tell it again whenever it changes.
    pub fn position(&self) -> Option<Position> {
        Some(Position {
            log_end: self.log_end()?,
            durable: self.log.durable_offset(),
            durable_start: self.log.durable_start_offset(),
            compacted: self.log.compacted_offset(),
            needs_producers: self.needs_producers,
        })
    }

    /// Appends the leader's batches, and then moves the high watermark and the log start offset up
    /// to the leader's. Follow it with [`Self::request_sync`], and with [`Self::begin_removal`] if
    /// the start moved.
    pub fn copy(&mut self, answer: &mut CheckedAnswer<'_>, now_ms: i64) -> Result<(), CopyError> {
        let answer = &mut answer.0;
        if self.log_end() != Some(answer.log_end) {
            return Err(CopyError::Stale);
        }
        self.tombstones_dropped_below =
            self.tombstones_dropped_below.max(answer.offsets.tombstones_dropped_below);
        if let Some(truncation) = self.truncation_for(answer) {
            // A log that restarted without the leader's producer state would store a retry twice.
            let Some(producers) = answer.producers.clone() else {
                self.needs_producers = true;
                return Ok(());
            };
            return Err(CopyError::MustTruncate(Truncation { producers, ..truncation }));
        }
        (self.may_be_older_copy, self.needs_producers) = (false, false);
        let Answer { log_end, offsets, outcome, epochs, .. } = answer;
        if let FetchOutcome::Batches(copies) = outcome {
            // A leader that syncs counts only what its followers have synced.
            let mode = if offsets.syncs { WriteMode::Behind } else { WriteMode::ViaRing };
            let appended = self.log.append_copies(copies, epochs, now_ms, mode);
            // So that the rest of the answer still fits, if the log stopped for a job.
            (log_end.offset, log_end.last_epoch) = (self.log.end_offset(), self.log.last_epoch());
            appended?;
        }
        self.log.commit(offsets.high_watermark);
        self.log.advance_start(offsets.start);
        self.role = Role::Follower {
            compacted_by_all: offsets.compacted_by_all,
            leader_syncs: offsets.syncs,
        };
        Ok(())
    }

    /// Takes only the high watermark and the log start offset from an answer whose batches there is
    /// no room for. Otherwise a full follower would never free what its leader has deleted.
    pub fn skip_batches<B>(&mut self, answer: &Answer<B>) {
        // The leader sends batches only to a log that agrees with its own.
        if matches!(answer.outcome, FetchOutcome::Batches(_))
            && self.log_end() == Some(answer.log_end)
        {
            self.log.commit(answer.offsets.high_watermark);
            self.log.advance_start(answer.offsets.start);
        }
    }

    /// What must go from the log before it can go on with `answer`.
    fn truncation_for(&self, answer: &Answer<Copies<'_>>) -> Option<Truncation> {
        let (leo, leader) = (answer.log_end.offset, &answer.offsets);
        let restart_at = |offset| Truncation::restart(answer.log_end, offset);
        match &answer.outcome {
            FetchOutcome::UpToDate => None,
            FetchOutcome::Restart => {
                let conflict = self.conflict(leader.start, leader);
                Some(Truncation { conflict, ..restart_at(leader.start) })
            }
            &FetchOutcome::Diverged { epoch, end } => {
                // The leader's end of an epoch that this log lacks may lie inside a batch here.
                // Then only the later epochs go, and the next answer is about one that is left.
                let (own_epoch, own_end) = self.log.end_of_epoch(epoch);
                let keep = if own_epoch == epoch { own_end.min(end) } else { own_end };
                let conflict = self.conflict(keep.min(end), leader);
                Some(Truncation { keep: Some(keep), conflict, ..restart_at(leader.start) })
            }
            FetchOutcome::Batches(copies) => {
                // It may hold values whose tombstones the leader no longer has.
                let has_records = self.log.start_offset() < leo;
                if self.may_be_older_copy && has_records && leo < leader.tombstones_dropped_below {
                    return Some(restart_at(leader.start));
                }
                let first = copies.next_offset()?.min(leader.start);
                (leo < first || !copies.fit(leo)).then(|| restart_at(first))
            }
        }
    }

    /// What is at stake if this log and the leader's agree no further than `shared`.
    fn conflict(&self, shared: Offset, leader: &LeaderOffsets) -> Option<Conflict> {
        let shared = shared.max(leader.start);
        if self.high_watermark() <= shared {
            None
        } else if leader.high_watermark <= shared {
            Some(Conflict::LeaderIsShort)
        } else {
            Some(Conflict::BothCommitted)
        }
    }

    pub(super) fn log_end(&self) -> Option<LogEnd> {
        let assignment = self.assignment.as_ref()?;
        matches!(self.role, Role::Follower { .. }).then(|| LogEnd {
            leader_epoch: assignment.leader_epoch,
            offset: self.log.end_offset(),
            last_epoch: self.log.last_epoch(),
        })
    }
}
