//! Following: saying where the log stands, and taking in what the leader answers.

use ottla_storage::{BadCopy, Copies};

use super::{Conflict, Cut, Replica, Role};
use crate::{Answer, CopyError, Marks, News, Offset, Position, Tip};

/// An [`Answer`] whose batches have been checked.
#[derive(Debug)]
pub struct Delivery<'a>(Answer<Copies<'a>>);

impl<'a> Delivery<'a> {
    /// Checks the batches' checksums, offsets and epochs. This is the costly part of following, and
    /// needs no replica.
    pub fn check(answer: Answer<&'a [u8]>) -> Result<Self, BadCopy> {
        let (tip, marks) = (answer.tip, answer.marks);
        let from = tip.end.max(marks.start);
        answer
            .try_map(|bytes| Copies::check(bytes, from, marks.compacted, tip.leader_epoch))
            .map(Self)
    }
}

impl Replica {
    /// What to tell the leader, if it follows one. Tell it again whenever it changes.
    pub fn position(&self) -> Option<Position> {
        Some(Position {
            tip: self.tip()?,
            durable: self.log.durable_offset(),
            durable_start: self.log.durable_start_offset(),
            compacted: self.log.compacted_offset(),
        })
    }

    /// Appends the leader's batches, and then moves the high watermark and the start up to its own.
    /// Follow it with [`Self::request_sync`], and with [`Self::begin_removal`] if the start moved.
    pub fn copy(&mut self, delivery: &mut Delivery<'_>, now_ms: i64) -> Result<(), CopyError> {
        let Answer { tip, marks, news, epochs, producers } = &mut delivery.0;
        if self.tip() != Some(*tip) {
            return Err(CopyError::Stale);
        }
        self.tombstones_dropped_below =
            self.tombstones_dropped_below.max(marks.tombstones_dropped_below);
        self.leaders_producers = std::mem::take(producers);
        let asked = *tip;
        let cut = |keep, restart_at, conflict| {
            Err(CopyError::MustCut(Cut {
                tip: asked,
                keep,
                restart_at,
                conflict,
                saves_tail: false,
            }))
        };
        match news {
            News::Nothing => self.may_be_older_copy = false,
            News::Restart => return cut(None, marks.start, self.conflict(marks.start, marks)),
            News::Diverged { epoch, end } => {
                // The leader's end of an epoch that this log lacks may lie inside a batch here. Then
                // only the later epochs go, and the next answer is about one that is left.
                let (own_epoch, own_end) = self.log.end_of_epoch(*epoch);
                let keep = if own_epoch == *epoch { own_end.min(*end) } else { own_end };
                return cut(Some(keep), marks.start, self.conflict(keep.min(*end), marks));
            }
            News::Batches(copies) => {
                let has_records = self.log.start_offset() < tip.end;
                if self.may_be_older_copy && has_records && tip.end < marks.tombstones_dropped_below
                {
                    return cut(None, marks.start, None);
                }
                self.may_be_older_copy = false;
                if let Some(begins) = copies.next_offset().map(|first| first.min(marks.start))
                    && (tip.end < begins || !copies.fit(tip.end))
                {
                    return cut(None, begins, None);
                }
                let outcome = self.log.append_copies(copies, epochs, now_ms);
                (tip.end, tip.last_epoch) = (self.log.end_offset(), self.log.last_epoch());
                outcome?;
            }
        }
        self.log.commit(marks.high_watermark);
        self.log.advance_start(marks.start);
        self.role =
            Role::Follower { compacted_by_all: marks.compacted_by_all, leader_syncs: marks.syncs };
        Ok(())
    }

    /// What is at stake if this log and the leader's agree no further than `shared`.
    fn conflict(&self, shared: Offset, leader: &Marks) -> Option<Conflict> {
        let shared = shared.max(leader.start);
        if self.high_watermark() <= shared {
            None
        } else if leader.high_watermark <= shared {
            Some(Conflict::LeaderIsShort)
        } else {
            Some(Conflict::BothCommitted)
        }
    }

    pub(super) fn tip(&self) -> Option<Tip> {
        let assignment = self.assignment.as_ref()?;
        matches!(self.role, Role::Follower { .. }).then(|| Tip {
            leader_epoch: assignment.leader_epoch,
            end: self.log.end_offset(),
            last_epoch: self.log.last_epoch(),
        })
    }
}
