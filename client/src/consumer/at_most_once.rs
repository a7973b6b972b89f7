//! Committing before delivering.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::Consumer;
use super::message::Ownership;
use crate::{ErrorKind, FetchedRecord, Result};

/// The most records behind one commit, and so the most that a crash can skip.
const BATCH_RECORDS: usize = 500;

/// A member of a group that shows a record only once the broker has confirmed a commit past it. So
/// none is shown twice, and up to 500 are skipped if it ends before it has shown them. Made by
/// [`ConsumerBuilder::build_at_most_once`](super::ConsumerBuilder::build_at_most_once).
pub struct AtMostOnce {
    consumer: Consumer,
    /// Acknowledged, and not yet shown.
    taken: VecDeque<(FetchedRecord, Arc<Ownership>)>,
    is_committed: bool,
}

impl AtMostOnce {
    pub(super) fn new(consumer: Consumer) -> Self {
        Self { consumer, taken: VecDeque::new(), is_committed: false }
    }

    /// The next record.
    ///
    /// Cancelling it loses nothing.
    ///
    /// # Errors
    /// As [`Consumer::recv`] and [`Consumer::commit`].
    pub async fn recv(&mut self) -> Result<FetchedRecord> {
        self.consumer.group.note_poll();
        loop {
            if self.taken.is_empty() {
                for message in self.consumer.recv_batch(BATCH_RECORDS).await? {
                    let (record, ack) = message.split();
                    self.taken.push_back((record, ack.ownership().clone()));
                    ack.ack();
                }
                self.is_committed = false;
            }
            if !self.is_committed {
                let mut ownerships =
                    Vec::from_iter(self.taken.iter().map(|(_, ownership)| ownership.clone()));
                ownerships.dedup_by(|a, b| Arc::ptr_eq(a, b));
                match self.consumer.group.commit(&ownerships).await {
                    Err(error) if error.kind() != ErrorKind::Evicted => return Err(error),
                    _ => self.is_committed = true,
                }
                // Drop what was not committed: its partition was lost, and the next owner will
                // deliver it.
                self.taken.retain(|(record, ownership)| {
                    ownership.lock().committed > Some(record.offset())
                });
            }
            if let Some((record, _)) = self.taken.pop_front() {
                return Ok(record);
            }
        }
    }

    /// Leaves the group, as [`Consumer::close`] does. Records that were committed but not yet shown
    /// are skipped.
    pub async fn close(self) -> Result<()> {
        self.consumer.close().await
    }
}

impl fmt::Debug for AtMostOnce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AtMostOnce").field(&self.consumer).finish()
    }
}
