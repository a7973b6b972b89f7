//! Cutting a follower's log back to what it shares with its leader's, away from the caller's lock.

use ottla_storage::{Error, ErrorKind, Log};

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
}

/// A log that has been taken out of its replica to be cut. Dropping it closes the log.
#[derive(Debug)]
#[must_use = "the replica is out of use until this is run and given to `Replica::end_repair`"]
pub struct Repair {
    log: Log,
    cut: Cut,
}

/// The result of a [`Repair`].
#[derive(Debug)]
#[must_use = "give it to `Replica::end_repair`"]
pub struct Repaired {
    log: Log,
    outcome: Result<(), Error>,
}

impl Replica {
    /// Hands out the log, unless the replica has moved on since `cut` was called for. It neither
    /// leads nor follows until [`Self::end_repair`], and its log looks empty.
    pub fn begin_repair(&mut self, cut: Cut) -> Option<Repair> {
        (self.tip() == Some(cut.tip)).then(|| {
            self.role = Role::Idle;
            Repair { log: self.log.lend(), cut }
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
        let truncated = self.cut.keep.map(|end| self.log.truncate_from(end));
        // A cut below the start or among compacted records, as after an unclean election, cannot
        // be made.
        let is_impossible =
            |error: &Error| matches!(error.kind(), ErrorKind::OutOfRange | ErrorKind::InvalidInput);
        let outcome = truncated
            .filter(|outcome| !outcome.as_ref().is_err_and(is_impossible))
            .unwrap_or_else(|| self.log.reset_to(self.cut.restart_at));
        Repaired { log: self.log, outcome }
    }
}
