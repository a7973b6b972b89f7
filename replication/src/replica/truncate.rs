//! Truncating a follower's log to what it shares with its leader's, away from the caller's lock.

use ottla_storage::{Error, ErrorKind, Log, Stray};

use super::{Replica, Role};
use crate::{LogEnd, Offset};

/// What must go from a follower's log before it can copy more.
#[derive(Clone, Debug)]
pub struct Truncation {
    pub(super) log_end: LogEnd,
    /// Where the part that it may share with the leader ends.
    pub(super) keep: Option<Offset>,
    /// Where the log restarts if it keeps nothing.
    pub(super) restart_at: Offset,
    /// The producer state that it then restarts with.
    pub(super) producers: Vec<u8>,
    pub(super) conflict: Option<Conflict>,
    pub(super) saves_tail: bool,
}

/// A [`Truncation`] would remove records that the follower knows to be committed. Either the
/// election was unclean, or one of the logs is an older copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// The leader has committed nothing in their place, so nothing is lost if the follower leads.
    LeaderIsShort,
    /// The leader has committed other records at those offsets.
    BothCommitted,
}

/// A log that has been taken out of its replica to be truncated. Dropping it closes the log.
#[derive(Debug)]
#[must_use = "the replica is out of use until this is run and given to `Replica::end_truncation`"]
pub struct TruncationJob {
    log: Log,
    truncation: Truncation,
}

/// The result of a [`TruncationJob`].
#[derive(Debug)]
#[must_use = "give it to `Replica::end_truncation`"]
pub struct Truncated {
    log: Log,
    outcome: Result<(), Error>,
    saved: Option<Stray>,
}

impl Truncation {
    /// Keeps nothing of the log that ends at `log_end`.
    pub(super) fn restart(log_end: LogEnd, restart_at: Offset) -> Self {
        let producers = Vec::new();
        Self { log_end, keep: None, restart_at, producers, conflict: None, saves_tail: false }
    }

    /// The end of the log that it is meant for.
    pub fn log_end(&self) -> LogEnd {
        self.log_end
    }

    /// Whether it removes committed records. Carry such a one out only after an unclean election,
    /// or [saving them](Self::saving_tail).
    pub fn conflict(&self) -> Option<Conflict> {
        self.conflict
    }

    /// The same truncation, which first [saves](Log::save_tail) the records that it removes.
    #[must_use]
    pub fn saving_tail(self) -> Self {
        Self { saves_tail: true, ..self }
    }
}

impl Replica {
    /// Hands out the log, unless the replica has moved on since `truncation` was called for. It
    /// neither leads nor follows until [`Self::end_truncation`], and its log looks empty.
    pub fn begin_truncation(&mut self, truncation: Truncation) -> Option<TruncationJob> {
        (self.log_end() == Some(truncation.log_end)).then(|| {
            (self.role, self.needs_producers) = (Role::Idle, false);
            TruncationJob { log: self.log.lend(), truncation }
        })
    }

    /// Takes the log back, and with it the role of the latest assignment. After an error of kind
    /// [`Failed`](ErrorKind::Failed) it resigns instead, and must be given no further assignment.
    ///
    /// # Panics
    /// If `truncated` comes from another replica.
    pub fn end_truncation(&mut self, truncated: Truncated) -> Result<(), Error> {
        self.log.take_back(truncated.log);
        match &truncated.outcome {
            Err(error) if error.kind() == ErrorKind::Failed => self.resign(),
            _ => self.take_role(),
        }
        truncated.outcome
    }
}

impl TruncationJob {
    /// Truncates the log, durably. Blocks.
    pub fn run(mut self) -> Truncated {
        let (outcome, saved) = match self.save_tail() {
            Ok(saved) => (self.truncate(), saved),
            Err(error) => (Err(error), None),
        };
        Truncated { log: self.log, outcome, saved }
    }

    fn save_tail(&self) -> Result<Option<Stray>, Error> {
        let Truncation { keep, restart_at, saves_tail, .. } = self.truncation;
        let from = keep.unwrap_or(restart_at).max(self.log.start_offset());
        let is_wanted = saves_tail && from < self.log.end_offset();
        is_wanted.then(|| self.log.save_tail(from)).transpose()
    }

    fn truncate(&mut self) -> Result<(), Error> {
        let Truncation { keep, restart_at, producers, .. } = &self.truncation;
        // A log cannot be truncated below its start or among compacted records, as an unclean
        // election may ask. It restarts instead.
        let is_impossible =
            |error: &Error| matches!(error.kind(), ErrorKind::OutOfRange | ErrorKind::InvalidInput);
        keep.map(|end| self.log.truncate_from(end))
            .filter(|outcome| !outcome.as_ref().is_err_and(is_impossible))
            .unwrap_or_else(|| self.log.reset_with_producers(*restart_at, producers))
    }
}

impl Truncated {
    /// Where the records are that a [saving](Truncation::saving_tail) truncation removed.
    pub fn saved(&self) -> Option<&Stray> {
        self.saved.as_ref()
    }
}
