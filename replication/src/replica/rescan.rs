//! Rescanning a log whose damage has been healed, away from the caller's lock.

use ottla_storage::{Error, ErrorKind, Log};

use super::{Replica, Role};
use crate::LeaderEpoch;

/// A log that has been taken out of its replica to be [rescanned](Log::rescan).
#[derive(Debug)]
#[must_use = "the replica is out of use until this is run and given to `Replica::end_rescan`"]
pub struct Rescan {
    log: Log,
    /// A leader must not forget a change of the ISR that it has asked for.
    role: Role,
    leader_epoch: Option<LeaderEpoch>,
    outcome: Result<(), Error>,
}

impl Replica {
    /// Hands out the log, unless it is lent or has nothing [unread](Log::unread_offsets). The
    /// replica neither leads nor follows until [`Self::end_rescan`], and its log looks empty.
    pub fn begin_rescan(&mut self) -> Option<Rescan> {
        (!self.log.unread_offsets().is_empty()).then(|| Rescan {
            log: self.log.lend(),
            role: std::mem::replace(&mut self.role, Role::Idle),
            leader_epoch: self.assignment.as_ref().map(|it| it.leader_epoch),
            outcome: Ok(()),
        })
    }

    /// As [`Self::end_truncation`].
    ///
    /// # Panics
    /// If `rescan` comes from another replica.
    pub fn end_rescan(&mut self, rescan: Rescan) -> Result<(), Error> {
        self.log.take_back(rescan.log);
        let assignment = self.assignment.as_ref();
        if assignment.is_some_and(|it| {
            Some(it.leader_epoch) == rescan.leader_epoch && it.leader == Some(self.node)
        }) {
            self.role = rescan.role;
        }
        match &rescan.outcome {
            Err(error) if error.kind() == ErrorKind::Failed => self.resign(),
            _ => self.take_role(),
        }
        rescan.outcome
    }
}

impl Rescan {
    /// Rescans the log. Blocks.
    pub fn run(&mut self, now_ms: i64) {
        self.outcome = self.log.rescan(now_ms);
    }
}
