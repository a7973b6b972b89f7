//! Pushing a consumer's records to a function, several at a time.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::future::{Pending, pending};
use std::pin::pin;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Consumer, Event, Message};
use crate::{Error, FetchedRecord, TopicPartition};

/// The most that waits behind busy partitions while the consumer looks for work for the others.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// Which records may be handled at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of different partitions, so that each partition is handled in order.
    #[default]
    PerPartition,
    /// Any, so a record may be done before an earlier one of its partition.
    Any,
}

/// A function and how to feed it. Made by [`Consumer::handle`].
#[must_use = "nothing is handled until `run()` is awaited"]
pub struct Handler<'a, F, U = Pending<()>> {
    consumer: &'a mut Consumer,
    handle: F,
    concurrency: usize,
    order: Order,
    until: U,
}

impl Consumer {
    /// Sets up calling `handle` for each record. `Ok` acknowledges it.
    pub fn handle<F, W, E>(&mut self, handle: F) -> Handler<'_, F>
    where
        F: FnMut(FetchedRecord) -> W,
        W: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        Handler {
            consumer: self,
            handle,
            concurrency: 1,
            order: Order::PerPartition,
            until: pending(),
        }
    }
}

impl<'a, F, U> Handler<'a, F, U> {
    /// How many calls may be under way, all on the task that runs this. Default and least: 1.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.max(1), ..self }
    }

    /// Which records those calls may be for. Default: [`Order::PerPartition`].
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Stops when `signal` resolves. Default: never.
    pub fn until<V: Future>(self, signal: V) -> Handler<'a, F, V> {
        let Self { consumer, handle, concurrency, order, .. } = self;
        Handler { consumer, handle, concurrency, order, until: signal }
    }

    /// Handles records until the signal or the first error. Then it lets the calls that are under
    /// way finish, and commits. The consumer can be used again, and goes on from the oldest record
    /// that was not handled.
    ///
    /// If cancelled, the calls under way are dropped, and their records count as
    /// [unacknowledged](super::Ack).
    ///
    /// # Errors
    /// The first of the function's, or of the consumer's.
    pub async fn run<W, E>(self) -> Result<(), E>
    where
        F: FnMut(FetchedRecord) -> W,
        W: Future<Output = Result<(), E>>,
        E: From<Error>,
        U: Future,
    {
        let Self { consumer, mut handle, concurrency, order, until } = self;
        let mut until = pin!(until);
        let mut running = FuturesUnordered::new();
        let mut queue = Queue { order, busy: BTreeMap::new(), ready: VecDeque::new(), bytes: 0 };
        let mut outcome = loop {
            while running.len() < concurrency
                && let Some(message) = queue.pop()
            {
                let partition = message.topic_partition().clone();
                let (record, ack) = message.split();
                let work = handle(record);
                running.push(async move { work.await.map(|()| ack.ack()).map(|()| partition) });
            }
            let wants_messages = running.len() < concurrency && queue.bytes < MAX_WAITING_BYTES;
            tokio::select! {
                biased;
                _ = &mut until => break Ok(()),
                Some(done) = running.next() => match done {
                    Ok(partition) => {
                        consumer.group.note_poll();
                        queue.on_finished(&partition);
                    }
                    Err(error) => break Err(error),
                },
                event = consumer.next_event_if(wants_messages) => match event {
                    Ok(Event::Message(message)) => queue.push(message),
                    Ok(Event::Revoking(revoking)) => queue.forget(revoking.partitions()),
                    Ok(Event::Lost(partitions)) => queue.forget(&partitions),
                    Ok(Event::Assigned(_)) => {}
                    Err(error) => break Err(error.into()),
                },
            }
        };
        drop(queue);
        while let Some(done) = running.next().await {
            outcome = outcome.and(done.map(drop));
        }
        for ownership in consumer.group.ownerships() {
            consumer.rewind(&ownership);
        }
        let committed = consumer.group.commit(&consumer.group.ownerships()).await;
        outcome.and(committed.map_err(E::from))
    }
}

impl Consumer {
    /// Unless it `wants_messages`, this gives only the other events.
    async fn next_event_if(&mut self, wants_messages: bool) -> crate::Result<Event> {
        if wants_messages {
            return self.next_event().await;
        }
        loop {
            if !self.group.has_notification() {
                self.collector.wait().await?;
            } else if let Some(event) = self.take_notification()? {
                return Ok(event);
            }
        }
    }
}

/// The messages that have been received and not yet handed to the function.
struct Queue {
    order: Order,
    /// For each partition that has a message running or ready, those behind it.
    busy: BTreeMap<TopicPartition, VecDeque<Message>>,
    ready: VecDeque<Message>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, message: Message) {
        self.bytes += message.size();
        if let Some(behind) = self.busy.get_mut(message.topic_partition()) {
            return behind.push_back(message);
        }
        if self.order == Order::PerPartition {
            self.busy.insert(message.topic_partition().clone(), VecDeque::new());
        }
        self.ready.push_back(message);
    }

    fn pop(&mut self) -> Option<Message> {
        self.ready.pop_front().inspect(|message| self.bytes -= message.size())
    }

    fn on_finished(&mut self, partition: &TopicPartition) {
        match self.busy.get_mut(partition).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => drop(self.busy.remove(partition)),
        }
    }

    /// `partitions` are sorted.
    fn forget(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            let behind =
                self.busy.get_mut(partition).into_iter().flat_map(|behind| behind.drain(..));
            self.bytes -= behind.map(|message| message.size()).sum::<usize>();
        }
        self.ready.retain(|message| {
            let is_gone = partitions.binary_search(message.topic_partition()).is_ok();
            if is_gone {
                self.bytes -= message.size();
                self.busy.remove(message.topic_partition());
            }
            !is_gone
        });
    }
}

impl<F, U> fmt::Debug for Handler<'_, F, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Handler");
        out.field("concurrency", &self.concurrency)
            .field("order", &self.order)
            .finish_non_exhaustive()
    }
}
