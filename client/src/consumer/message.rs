//! A record that a group has been given, and the duty to acknowledge it.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::event::Notice;
use super::group::Group;
use super::ledger::{Ledger, Mark, Stage};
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
#[must_use = "a token that is dropped without `ack()` makes the next `recv` fail"]
pub struct Ack {
    /// `None` once it has been used.
    claim: Option<Arc<Claim>>,
    number: u64,
}

/// One assignment of one partition to this member.
pub(super) struct Claim {
    pub(super) partition: TopicPartition,
    ledger: Mutex<Ledger>,
    group: Weak<Group>,
}

impl Claim {
    pub(super) fn new(partition: TopicPartition, stored: Option<i64>, group: Weak<Group>) -> Self {
        let mut ledger = Ledger::default();
        ledger.stored = stored;
        Self { partition, ledger: Mutex::new(ledger), group }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("a thread panicked while it held a partition's ledger")
    }

    /// Gives the record's offset if the application still answers for it.
    #[inline]
    fn settle(&self, number: u64, mark: Mark) -> Option<i64> {
        let mut ledger = self.lock();
        let offset = ledger.settle(number, mark).filter(|_| ledger.stage == Stage::Held);
        let is_watched = std::mem::take(&mut ledger.is_watched);
        drop(ledger);
        if is_watched && let Some(group) = self.group.upgrade() {
            group.on_settled();
        }
        offset
    }
}

impl Message {
    #[inline]
    pub(super) fn new(record: FetchedRecord, claim: Arc<Claim>, number: u64) -> Self {
        Self { record, ack: Ack { claim: Some(claim), number } }
    }

    /// See [`Ack::ack`].
    #[inline]
    pub fn ack(self) {
        self.ack.ack();
    }

    /// Parts the data from the duty, so that its buffer can be freed before the work is done.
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
        if let Some(claim) = self.claim.take() {
            claim.settle(self.number, Mark::Acknowledged);
        }
    }

    pub(super) fn claim(&self) -> &Arc<Claim> {
        self.claim.as_ref().expect("only a token that is gone has been used")
    }
}

impl Drop for Ack {
    #[inline]
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take()
            && let Some(offset) = claim.settle(self.number, Mark::Dropped)
            && let Some(group) = claim.group.upgrade()
        {
            group.post(Notice::Dropped(claim, offset));
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("partition", &self.claim().partition).finish_non_exhaustive()
    }
}
