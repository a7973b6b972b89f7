//! Cutting a follower's log back to what it shares with its leader's, away from the caller's lock.

use ottla_storage::{Error, ErrorKind, Log, Stray};

use super::{Replica, Role};
use crate::{Offset, Tip};

/// What must go from a follower's log before it can copy more.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub(super) tip: Tip,
    /// Where the part that it may share ends.
    pub(super) keep: Option<Offset>,
    /// Where it begins again if it keeps nothing.
    pub(super) restart_at: Offset,
    pub(super) conflict: Option<Conflict>,
    pub(super) saves_tail: bool,
}

/// A [`Cut`] would remove records that the follower knows to be committed. Either the election was
/// unclean, or one of the logs is an older copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// The leader has committed nothing in their place, so nothing is lost if the follower leads.
    LeaderIsShort,
    /// The leader has committed other records at those offsets.
    BothCommitted,
}

impl Cut {
    /// The follower's position, which the cut is the answer to.
    pub fn tip(&self) -> Tip {
        self.tip
    }

    /// Whether it removes committed records. Make such a cut only after an unclean election, or
    /// [saving them](Self::saving_tail).
    pub fn conflict(&self) -> Option<Conflict> {
        self.conflict
    }

    /// The same cut, which first [saves](Log::save_tail) the records that it removes.
    #[must_use]
    pub fn saving_tail(self) -> Self {
        Self { saves_tail: true, ..self }
    }
}

/// A log that has been taken out of its replica to be cut. Dropping it closes the log.
#[derive(Debug)]
#[must_use = "the replica is out of use until this is run and given to `Replica::end_repair`"]
pub struct Repair {
    log: Log,
    cut: Cut,
    /// What the log goes on with if it keeps nothing.
    producers: Vec<u8>,
}

/// The result of a [`Repair`].
#[derive(Debug)]
#[must_use = "give it to `Replica::end_repair`"]
pub struct Repaired {
    log: Log,
    outcome: Result<(), Error>,
    saved: Option<Stray>,
}

impl Replica {
    /// Hands out the log, unless the replica has moved on since `cut` was called for. It neither
    /// leads nor follows until [`Self::end_repair`], and its log looks empty.
    pub fn begin_repair(&mut self, cut: Cut) -> Option<Repair> {
        (self.tip() == Some(cut.tip)).then(|| {
            self.role = Role::Idle;
            let producers = std::mem::take(&mut self.leaders_producers);
            Repair { log: self.log.lend(), cut, producers }
        })
    }

    /// Takes the log back, and with it the role of the latest assignment. After an error of kind
    /// [`Failed`](ErrorKind::Failed) it resigns instead, and must be given no further assignment.
    ///
    /// # Panics
    /// If `repaired` comes from another replica's repair.
    pub fn end_repair(&mut self, repaired: Repaired) -> Result<(), Error> {
        self.log.take_back(repaired.log);
        match &repaired.outcome {
            Err(error) if error.kind() == ErrorKind::Failed => self.resign(),
            _ => self.take_role(),
        }
        repaired.outcome
    }
}

impl Repair {
    /// Makes the cut, durably. Blocks.
    pub fn run(mut self) -> Repaired {
        let (outcome, saved) = match self.save_tail() {
            Ok(saved) => (self.cut(), saved),
            Err(error) => (Err(error), None),
        };
        Repaired { log: self.log, outcome, saved }
    }

    fn save_tail(&self) -> Result<Option<Stray>, Error> {
        let from = self.cut.keep.unwrap_or(self.cut.restart_at).max(self.log.start_offset());
        let is_wanted = self.cut.saves_tail && from < self.log.end_offset();
        is_wanted.then(|| self.log.save_tail(from)).transpose()
    }

    fn cut(&mut self) -> Result<(), Error> {
        let truncated = self.cut.keep.map(|end| self.log.truncate_from(end));
        // A cut below the start or among compacted records, as after an unclean election, cannot
        // be made.
        let is_impossible =
            |error: &Error| matches!(error.kind(), ErrorKind::OutOfRange | ErrorKind::InvalidInput);
        truncated
            .filter(|outcome| !outcome.as_ref().is_err_and(is_impossible))
            .unwrap_or_else(|| self.log.reset_with_producers(self.cut.restart_at, &self.producers))
    }
}

impl Repaired {
    /// Where the records are that a [saving](Cut::saving_tail) cut removed.
    pub fn saved(&self) -> Option<&Stray> {
        self.saved.as_ref()
    }
}
