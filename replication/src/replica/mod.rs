//! A log and its role. This file holds the state; each of the others holds one kind of work.

mod blocking;
mod follow;
mod lead;
mod rescan;
mod truncate;
mod upkeep;

use ottla_storage::Log;

pub use self::follow::CheckedAnswer;
pub use self::rescan::Rescan;
pub use self::truncate::{Conflict, Truncated, Truncation, TruncationJob};
use crate::isr::Followers;
use crate::{Assignment, NodeId, Offset};

/// One node's copy of a partition.
///
/// It starts without a role, and serves clients only while it leads. Slow work is handed out as
/// syncs, I/O jobs and truncations: only [`Self::append_now`], [`Self::copy_now`] and
/// [`Self::catch_up_with`] block.
#[derive(Debug)]
pub struct Replica {
    node: NodeId,
    log: Log,
    assignment: Option<Assignment>,
    role: Role,
    /// See [`Self::suspect_older_copy`].
    may_be_older_copy: bool,
    /// See [`Position::needs_producers`](crate::Position::needs_producers).
    needs_producers: bool,
    /// See [`LeaderOffsets`](crate::LeaderOffsets). No file holds it, so after a start it covers
    /// all that is compacted.
    tombstones_dropped_below: Offset,
}

#[derive(Debug)]
enum Role {
    /// It has no assignment, the partition has no leader, or the log is being truncated.
    Idle,
    Leader(Followers),
    Follower {
        compacted_by_all: Offset,
        leader_syncs: bool,
    },
}

impl Replica {
    /// The replica of `node` that is kept in `log`.
    pub fn new(node: NodeId, log: Log) -> Self {
        Self {
            node,
            tombstones_dropped_below: log.compacted_offset(),
            log,
            assignment: None,
            role: Role::Idle,
            may_be_older_copy: false,
            needs_producers: false,
        }
    }

    /// Takes the role that `assignment` gives it: at once, or when a truncation under way ends.
    /// Give assignments in the order in which the controller committed them.
    ///
    /// If [`Self::check_leading`] then gives another result than before, whoever waited for the
    /// high watermark must be failed: it may come to pass their offsets with other records.
    ///
    /// # Panics
    /// If the log or an earlier assignment has a later leader epoch.
    pub fn assign(&mut self, assignment: Assignment) {
        let before = self.assignment.as_ref().map(|it| (it.leader_epoch, it.leader));
        let seen = self.log.last_epoch().max(before.map(|(epoch, _)| epoch));
        assert!(seen <= Some(assignment.leader_epoch), "leader epochs never go back");
        if before != Some((assignment.leader_epoch, assignment.leader)) {
            self.role = Role::Idle;
        }
        self.assignment = Some(assignment);
        self.take_role();
    }

    /// Stops leading or following. The high watermark stands still from here on.
    pub fn resign(&mut self) {
        (self.assignment, self.role) = (None, Role::Idle);
    }

    /// The last one that it was given, unless it has resigned since.
    pub fn assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref()
    }

    /// All below this offset is committed, and consumers see nothing else.
    ///
    /// It goes back only with a crash, or a truncation after an unclean election. A follower's
    /// lags behind its leader's, and so may that of a leader which is not yet
    /// [current](Self::is_current).
    pub fn high_watermark(&self) -> Offset {
        self.log.committed_offset()
    }

    /// Says that the log may be from a backup, or from an earlier time as a replica. The leader has
    /// held no tombstone back for such a log, so it could keep deleted keys for good. If tombstones
    /// past its end may be gone, it restarts its log instead of catching up.
    pub fn suspect_older_copy(&mut self) {
        self.may_be_older_copy = !matches!(self.role, Role::Leader(_));
    }

    /// Whether it is [suspected](Self::suspect_older_copy), and has neither followed nor led since.
    pub fn may_be_older_copy(&self) -> bool {
        self.may_be_older_copy
    }

    /// The log, for reading. Bound a consumer's reads by the high watermark.
    pub fn log(&self) -> &Log {
        &self.log
    }

    fn take_role(&mut self) {
        let Some(assignment) = self.assignment.as_ref().filter(|_| !self.log.is_lent()) else {
            return;
        };
        if let (Role::Idle, Some(leader)) = (&self.role, assignment.leader) {
            self.role = match leader == self.node {
                true => Role::Leader(Followers::new(self.log.end_offset())),
                false => Role::Follower { compacted_by_all: Offset::ZERO, leader_syncs: false },
            };
        }
        if let Role::Leader(followers) = &mut self.role {
            followers.assign(assignment);
            self.may_be_older_copy = false;
        }
        self.advance_high_watermark();
    }
}
