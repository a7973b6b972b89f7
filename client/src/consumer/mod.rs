//! Reading as a member of a group.
//!
//! The application takes records from the fetch buffer, and each is entered in its partition's
//! offset tracker. The group's task sends heartbeats, adds and removes partitions as they are
//! assigned, and commits what the trackers allow.

mod at_most_once;
mod builder;
mod event;
mod group;
mod handler;
mod message;
mod offset_tracker;
mod pipe;

use std::fmt;
use std::sync::Arc;

pub use at_most_once::AtMostOnce;
pub use builder::{Assignor, ConsumerBuilder};
pub use event::{Assigned, Event, Revoking};
use futures_util::{Stream, stream};
pub use handler::{Handler, Order};
pub use message::{Ack, Message};
pub(crate) use pipe::ConsumedInput;
pub use pipe::Pipe;
use tokio::task::JoinHandle;

use self::builder::Options;
use self::event::Notification;
use self::group::Group;
use self::message::Ownership;
use self::offset_tracker::OwnershipState;
use crate::fetch::{self, FetchCollector, FetchPosition};
use crate::{Client, Error, ErrorKind, Result, Start, TopicPartition};

/// A member of a group, which reads its share of some topics. Made by [`Client::consumer`].
///
/// Only [`Message::ack`] lets an offset be committed. Heartbeats and rebalances run in the
/// background.
///
/// Dropping it never blocks. While the runtime lives it still commits and leaves the group, but
/// only [`close`](Self::close) can say whether that worked.
pub struct Consumer {
    collector: FetchCollector<Arc<Ownership>>,
    group: Arc<Group>,
    task: JoinHandle<Result<()>>,
    /// An error that came after the messages of the last batch.
    deferred: Option<Error>,
}

impl Consumer {
    fn start(client: Client, options: Options, fetch: fetch::Options) -> Self {
        let start = fetch.start;
        let collector = FetchCollector::start(client.clone(), fetch, None);
        let group = Arc::new(Group::new(client, options, start, collector.buffer().clone()));
        Self { task: tokio::spawn(group.clone().run()), collector, group, deferred: None }
    }

    /// The next message. It waits for as long as there is none, and follows rebalances and leaders.
    ///
    /// Cancelling it loses nothing.
    ///
    /// # Errors
    /// As [`Reader::recv`](crate::Reader::recv), or if the group cannot be reached or joined, a
    /// message was dropped unacknowledged, or the application had been stuck. Unless the error
    /// [is fatal](Error::is_fatal), the consumer stays usable.
    #[inline]
    pub async fn recv(&mut self) -> Result<Message> {
        loop {
            if let Event::Message(message) = self.next().await? {
                return Ok(message);
            }
        }
    }

    /// Waits for one message as [`recv`](Self::recv) does, and adds those that are at hand, up to
    /// `max` in all. It is never empty: a `max` of 0 counts as 1.
    ///
    /// Cancelling it loses nothing.
    pub async fn recv_batch(&mut self, max: usize) -> Result<Vec<Message>> {
        let mut messages = vec![self.recv().await?];
        while messages.len() < max && !self.group.has_notification() {
            match self.try_message() {
                Ok(Some(message)) => messages.push(message),
                outcome => {
                    self.deferred = outcome.err();
                    break;
                }
            }
        }
        Ok(messages)
    }

    /// Like [`recv`](Self::recv), but also gives the changes of the assignment, in line with the
    /// messages. For an application that keeps state by partition.
    ///
    /// Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Result<Event> {
        self.group.note_interest_in_events();
        self.next().await
    }

    /// What [`recv`](Self::recv) gives, until a fatal error. Dropping the stream loses nothing.
    pub fn stream(&mut self) -> impl Stream<Item = Result<Message>> + Send + Unpin + '_ {
        Box::pin(stream::unfold(Some(self), async |consumer| {
            let consumer = consumer?;
            let outcome = consumer.recv().await;
            let is_last = outcome.as_ref().is_err_and(Error::is_fatal);
            Some((outcome, (!is_last).then_some(consumer)))
        }))
    }

    /// The partitions that this member reads now, in order.
    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.collector.partitions()
    }

    /// The offset from which `partition` goes on, if it is assigned and that has been looked up.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.collector.position(partition)
    }

    /// Makes `partition` go on from an offset, or another [`Start`]. Its messages so far need no
    /// acknowledgement any more, and the new place will be committed.
    ///
    /// # Errors
    /// If it is not among the member's [`partitions`](Self::partitions).
    pub fn seek(&mut self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        let place = FetchPosition::from(to.into());
        let end = if let FetchPosition::At(position) = place { Some(position) } else { None };
        self.collector.seek(partition, place)?.lock().restart(end);
        Ok(())
    }

    /// Gives no more of `partition` until it is resumed, or assigned anew.
    ///
    /// # Errors
    /// If it is not among the member's [`partitions`](Self::partitions).
    pub fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.collector.pause(partition)
    }

    /// Goes on with `partition` from where it was paused.
    ///
    /// # Errors
    /// If it is not among the member's [`partitions`](Self::partitions).
    pub fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.collector.resume(partition)
    }

    /// Waits until the acknowledgements so far are stored.
    ///
    /// If cancelled, they may or may not be stored, and the timer will try again.
    ///
    /// # Errors
    /// If that is not done within the client's
    /// [`call_timeout`](crate::ClientBuilder::call_timeout), or [`Evicted`](ErrorKind::Evicted),
    /// once, if a partition has gone before its own were.
    pub async fn commit(&self) -> Result<()> {
        self.group.commit_all().await
    }

    /// Commits what is acknowledged and leaves the group, each within the client's
    /// [`call_timeout`](crate::ClientBuilder::call_timeout).
    ///
    /// If cancelled, that goes on in the background.
    ///
    /// # Errors
    /// If the commit failed. Those records will be delivered again.
    pub async fn close(mut self) -> Result<()> {
        self.group.begin_closing();
        (&mut self.task).await.unwrap_or_else(|_| Err(Error::runtime_gone()))
    }

    #[inline]
    async fn next(&mut self) -> Result<Event> {
        tokio::task::coop::consume_budget().await;
        self.group.note_poll();
        self.deferred.take().map_or(Ok(()), Err)?;
        loop {
            if self.group.has_notification() {
                match self.take_notification()? {
                    Some(event) => return Ok(event),
                    None => continue,
                }
            }
            if let Some(message) = self.try_message()? {
                return Ok(Event::Message(message));
            }
            // Waiting for acknowledgements does not count as polling, so an application that is
            // deadlocked on `max.unacked.records` is evicted.
            let _waiting = self.collector.is_between_fetches().then(|| self.group.note_waiting());
            self.collector.wait().await?;
        }
    }

    #[cold]
    fn take_notification(&mut self) -> Result<Option<Event>> {
        match self.group.take_notification() {
            Some(Notification::Event(event)) => Ok(Some(event)),
            Some(Notification::Error(error)) => Err(error),
            Some(Notification::Dropped(ownership, offset)) if self.rewind(&ownership) => {
                let message = format!(
                    "the message at offset {offset} of {} was dropped without ack()",
                    ownership.partition
                );
                Err(Error::new(ErrorKind::Unacked, message))
            }
            Some(Notification::Dropped(..)) | None => Ok(None),
        }
    }

    /// Goes back to the oldest record that is not done, if one was dropped. Tells whether it did.
    fn rewind(&mut self, ownership: &Ownership) -> bool {
        let mut tracker = ownership.lock();
        let is_needed = tracker.state == OwnershipState::Owned && tracker.has_dropped();
        let Some(oldest) = tracker.committable().filter(|_| is_needed) else { return false };
        tracker.restart(Some(oldest));
        self.collector.seek(&ownership.partition, FetchPosition::At(oldest)).is_ok()
    }

    #[inline]
    fn try_message(&mut self) -> Result<Option<Message>> {
        while let Some(fetch) = self.collector.current()? {
            let mut tracker = fetch.tag.lock();
            if tracker.state == OwnershipState::Owned {
                if tracker.len() >= self.group.options.max_unacked {
                    tracker.is_watched = true;
                    return Ok(None);
                }
                match fetch.records.next() {
                    Ok(Some(record)) => {
                        let number = tracker.deliver(record.position());
                        return Ok(Some(Message::new(record, fetch.tag.clone(), number)));
                    }
                    Ok(None) => tracker.reach(fetch.records.position()),
                    Err(error) => {
                        drop(tracker);
                        self.collector.abandon_fetch();
                        return Err(error);
                    }
                }
            }
            drop(tracker);
            self.collector.finish_fetch();
        }
        Ok(None)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.group.begin_closing();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("options", &self.group.options).finish_non_exhaustive()
    }
}
