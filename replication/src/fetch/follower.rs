//! The follower's end of a connection: which positions the leader has yet to hear.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use super::{FetchLimits, FetchRequest, FetcherId, PartitionId, PositionReport, PositionUpdate};
use crate::Position;

/// What a follower keeps for its connection to one leader. It outlasts reconnections.
///
/// Send a [fetch](Self::fetch) after connecting and after each response, and an
/// [update](Self::update) whenever a position changes in between. Both ask `position_of` for the
/// [position](crate::Replica::position) of each followed partition that they report.
#[derive(Debug)]
pub struct FollowerSession {
    fetcher: FetcherId,
    limits: FetchLimits,
    followed: BTreeSet<PartitionId>,
    /// Also those that are no longer followed, which the leader must forget.
    unreported: BTreeSet<PartitionId>,
    /// Those whose last answer was not taken in. All are reported again at `retry_at`.
    failed: BTreeSet<PartitionId>,
    retry_at: Option<Instant>,
}

impl FollowerSession {
    /// A session that follows nothing yet.
    pub fn new(fetcher: FetcherId, limits: FetchLimits) -> Self {
        Self {
            fetcher,
            limits,
            followed: BTreeSet::new(),
            unreported: BTreeSet::new(),
            failed: BTreeSet::new(),
            retry_at: None,
        }
    }

    /// Adds a partition to the session.
    pub fn follow(&mut self, partition: PartitionId) {
        self.followed.insert(partition);
        self.unreported.insert(partition);
    }

    /// Takes a partition out of the session. An answer for it may still be on its way.
    pub fn unfollow(&mut self, partition: PartitionId) {
        self.failed.remove(&partition);
        if self.followed.remove(&partition) {
            self.unreported.insert(partition);
        }
    }

    /// Says that the connection is new, so that its leader knows no position.
    pub fn on_connected(&mut self) {
        self.unreported.clone_from(&self.followed);
    }

    /// Says that the partition's position may have changed.
    pub fn on_changed(&mut self, partition: PartitionId) {
        if self.followed.contains(&partition) {
            self.unreported.insert(partition);
        }
    }

    /// Says that the partition's answer was not taken in. The leader answers each report once, so
    /// the partition is reported again, at `retry_at` or with those that failed before it.
    pub fn on_failed(&mut self, partition: PartitionId, retry_at: Instant) {
        if self.followed.contains(&partition) {
            self.failed.insert(partition);
            self.retry_at.get_or_insert(retry_at);
        }
    }

    /// When to call [`Self::update`] though no position has changed.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// The next fetch.
    pub fn fetch(
        &mut self,
        now: Instant,
        position_of: impl FnMut(PartitionId) -> Option<Position>,
    ) -> FetchRequest {
        let reports = self.take_reports(now, position_of);
        FetchRequest { fetcher: self.fetcher, limits: self.limits, reports }
    }

    /// What to send beside the fetch that waits, if there is anything to report.
    pub fn update(
        &mut self,
        now: Instant,
        position_of: impl FnMut(PartitionId) -> Option<Position>,
    ) -> Option<PositionUpdate> {
        let reports = self.take_reports(now, position_of);
        (!reports.is_empty()).then_some(PositionUpdate { reports })
    }

    fn take_reports(
        &mut self,
        now: Instant,
        mut position_of: impl FnMut(PartitionId) -> Option<Position>,
    ) -> Vec<PositionReport> {
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.unreported.append(&mut self.failed);
        }
        let report = |partition| {
            let is_followed = self.followed.contains(&partition);
            let position = if is_followed { position_of(partition) } else { None };
            PositionReport { partition, position }
        };
        mem::take(&mut self.unreported).into_iter().map(report).collect()
    }
}
