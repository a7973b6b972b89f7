//! What a group tells the application, in line with its messages.

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Message;
use super::message::Ownership;
use super::offset_tracker::OwnershipState;
use crate::fetch::{FetchBuffer, FetchPosition};
use crate::{Error, Result, Start, TopicPartition};

/// What [`Consumer::next_event`](super::Consumer::next_event) gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A record.
    Message(Message),
    /// These partitions are now this member's too. It comes after every rebalance, even if there
    /// are none.
    Assigned(Assigned),
    /// These partitions are about to go. No more of their messages will come.
    Revoking(Revoking),
    /// These partitions may already be another member's. Nothing more is committed for them.
    Lost(Vec<TopicPartition>),
}

/// Newly assigned partitions. They are not fetched until this is dropped.
pub struct Assigned {
    partitions: Vec<TopicPartition>,
    /// In the same order, which is sorted.
    ownerships: Vec<Arc<Ownership>>,
    buffer: Arc<FetchBuffer<Arc<Ownership>>>,
}

/// Partitions that are being handed over. That waits until this is dropped and their messages are
/// settled, but no longer than the [revoke timeout](super::ConsumerBuilder::revoke_timeout).
#[derive(Debug)]
pub struct Revoking {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) _released: oneshot::Sender<()>,
}

/// What the group's task leaves for the application's next call.
pub(super) enum Notification {
    Event(Event),
    /// A message was dropped at this offset.
    Dropped(Arc<Ownership>, i64),
    Error(Error),
}

impl Assigned {
    pub(super) fn new(
        ownerships: Vec<Arc<Ownership>>,
        buffer: Arc<FetchBuffer<Arc<Ownership>>>,
    ) -> Self {
        Self {
            partitions: ownerships.iter().map(|ownership| ownership.partition.clone()).collect(),
            ownerships,
            buffer,
        }
    }

    /// The partitions, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Starts `partition` from an offset, or another [`Start`], whatever the group has committed.
    /// It does nothing if the partition has been taken away again.
    ///
    /// # Errors
    /// If it is not one of these [`partitions`](Self::partitions).
    pub fn seek(&self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        let ownership = self.ownership(partition).ok_or_else(|| {
            Error::config(format!("partition {partition} is not among those assigned"))
        })?;
        // The lock is held throughout, so that the seek cannot hit a later assignment of the
        // partition.
        let tracker = ownership.lock();
        if tracker.state == OwnershipState::Owned {
            self.buffer.seek(partition, FetchPosition::from(to.into()))?;
        }
        Ok(())
    }

    fn ownership(&self, partition: &TopicPartition) -> Option<&Arc<Ownership>> {
        self.partitions.binary_search(partition).ok().map(|place| &self.ownerships[place])
    }
}

impl Drop for Assigned {
    fn drop(&mut self) {
        self.buffer.release(|ownership| {
            self.ownership(&ownership.partition).is_some_and(|ours| Arc::ptr_eq(ours, ownership))
        });
    }
}

impl fmt::Debug for Assigned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Assigned").field(&self.partitions).finish()
    }
}

impl Revoking {
    /// The partitions, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Lets them go, as dropping this does.
    pub fn release(self) {}
}
