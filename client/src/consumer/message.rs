//! A record that a member has been given, and its acknowledgement.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::event::Notification;
use super::group::Group;
use super::offset_tracker::{AckState, OffsetTracker, OwnershipState};
use crate::{FetchedRecord, TopicPartition};

/// A record, and the [`Ack`] without which its offset is never committed. It can be sent to
/// another task.
#[derive(Debug)]
#[must_use = "a message that is dropped without `ack()` makes the next `recv` fail"]
pub struct Message {
    record: FetchedRecord,
    ack: Ack,
}

/// Marks one record as done. It holds nothing of the record.
///
/// Dropping it does not acknowledge. The consumer's next call then fails with
/// [`Unacked`](crate::ErrorKind::Unacked), and the partition goes back to its oldest record that is
/// not done. After a seek, or once the partition has been taken away, it does nothing either way.
#[must_use = "an `Ack` that is dropped without `ack()` makes the next `recv` fail"]
pub struct Ack {
    /// `None` once it has been used.
    ownership: Option<Arc<Ownership>>,
    number: u64,
}

/// This member's ownership of one partition, from one assignment to its revocation or loss. A
/// partition that comes back gets a new one, so a late `Ack` cannot move its offset.
pub(super) struct Ownership {
    pub(super) partition: TopicPartition,
    tracker: Mutex<OffsetTracker>,
    group: Weak<Group>,
}

impl Ownership {
    pub(super) fn new(
        partition: TopicPartition,
        committed: Option<i64>,
        group: Weak<Group>,
    ) -> Self {
        let mut tracker = OffsetTracker::default();
        tracker.committed = committed;
        Self { partition, tracker: Mutex::new(tracker), group }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, OffsetTracker> {
        self.tracker.lock().expect("a thread panicked while it held a partition's offset tracker")
    }

    /// Gives the record's offset, unless a seek or a revocation has made its acknowledgement void.
    #[inline]
    fn settle(&self, number: u64, ack_state: AckState) -> Option<i64> {
        let mut tracker = self.lock();
        let offset =
            tracker.settle(number, ack_state).filter(|_| tracker.state == OwnershipState::Owned);
        let is_watched = std::mem::take(&mut tracker.is_watched);
        drop(tracker);
        if is_watched && let Some(group) = self.group.upgrade() {
            group.on_settled();
        }
        offset
    }
}

impl Message {
    #[inline]
    pub(super) fn new(record: FetchedRecord, ownership: Arc<Ownership>, number: u64) -> Self {
        Self { record, ack: Ack { ownership: Some(ownership), number } }
    }

    /// See [`Ack::ack`].
    #[inline]
    pub fn ack(self) {
        self.ack.ack();
    }

    /// Separates the record from its [`Ack`], so that its buffer can be freed before the work is
    /// done.
    #[inline]
    pub fn split(self) -> (FetchedRecord, Ack) {
        (self.record, self.ack)
    }
}

impl Deref for Message {
    type Target = FetchedRecord;

    #[inline]
    fn deref(&self) -> &FetchedRecord {
        &self.record
    }
}

impl Ack {
    /// Says that the record need never be delivered again. This is local and immediate, and may
    /// happen in any order. An offset is committed once all records before it are done too: on a
    /// timer, when the partition is revoked, and by [`commit`](super::Consumer::commit) and
    /// [`close`](super::Consumer::close).
    #[inline]
    pub fn ack(mut self) {
        if let Some(ownership) = self.ownership.take() {
            ownership.settle(self.number, AckState::Acknowledged);
        }
    }

    pub(super) fn ownership(&self) -> &Arc<Ownership> {
        self.ownership.as_ref().expect("an Ack is used only as it is consumed")
    }
}

impl Drop for Ack {
    #[inline]
    fn drop(&mut self) {
        if let Some(ownership) = self.ownership.take()
            && let Some(offset) = ownership.settle(self.number, AckState::Dropped)
            && let Some(group) = ownership.group.upgrade()
        {
            group.notify(Notification::Dropped(ownership, offset));
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack")
            .field("partition", &self.ownership().partition)
            .finish_non_exhaustive()
    }
}
