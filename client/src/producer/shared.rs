//! The lock around the record accumulator, the `buffer.memory` budget, and the wake-ups of both
//! sides.

use std::sync::{Arc, Mutex, MutexGuard};

use ottla_protocol::Str;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, TryAcquireError};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout};

use super::Delivery;
use super::builder::Options;
use super::idempotence::Finished;
use super::partitioner::Placement;
use super::record::{Record, bytes};
use super::record_accumulator::{Entry, RecordAccumulator, WaitQueue, no_such_partition};
use super::transaction::Coordinator;
use crate::cluster::Metadata;
use crate::error::quoted;
use crate::{Client, Error, ErrorKind, Result};

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) options: Options,
    /// `None` unless the producer is transactional.
    pub(super) coordinator: Option<Arc<Coordinator>>,
    pub(super) runtime: Handle,
    accumulator: Mutex<RecordAccumulator>,
    /// A permit for each free byte of the buffer.
    pub(super) free_bytes: Semaphore,
    pub(super) has_events: Notify,
    has_finished: Notify,
}

/// One record in a topic's wait queue.
struct Waiter<'a> {
    shared: &'a Shared,
    topic: Str,
    is_waiting_for_memory: bool,
}

impl Shared {
    pub(super) fn new(
        client: Client,
        options: Options,
        coordinator: Option<Arc<Coordinator>>,
    ) -> Self {
        Self {
            runtime: Handle::current(),
            accumulator: Mutex::default(),
            free_bytes: Semaphore::new(options.buffer_bytes),
            has_events: Notify::new(),
            has_finished: Notify::new(),
            client,
            options,
            coordinator,
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, RecordAccumulator> {
        self.accumulator.lock().expect("a thread panicked while it held the producer")
    }

    /// `None` if the record would have to wait.
    #[inline]
    pub(super) fn try_push(
        &self,
        record: &Record<'_>,
        owner: &Arc<()>,
    ) -> Result<Option<Delivery>> {
        let size = self.check_size(record)?;
        match self.free_bytes.try_acquire_many(size as u32) {
            Ok(permit) => self.push(record, owner, permit, false),
            Err(TryAcquireError::NoPermits) => Ok(None),
            Err(TryAcquireError::Closed) => Err(closed()),
        }
    }

    pub(super) async fn push_when_possible(
        &self,
        record: &Record<'_>,
        owner: &Arc<()>,
    ) -> Result<Delivery> {
        let (since, limit) = (Instant::now(), self.options.delivery_timeout);
        let size = self.check_size(record)?;
        let (mut waiter, wait_queue) = Waiter::join(self, &record.topic);
        let push = async {
            let mut last_failure = unconstrained(wait_queue.lock()).await;
            loop {
                if !self.knows_place_of(record) {
                    if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > since) {
                        return Err(error.clone());
                    }
                    let found = self.look_up(&waiter.topic).await;
                    found.inspect_err(|error| {
                        *last_failure = Some((Instant::now(), error.clone()))
                    })?;
                    self.check_partition(&record.topic, self.place(record))?;
                }
                if self.free_bytes.available_permits() < size {
                    waiter.wait_for_memory();
                }
                let permit =
                    self.free_bytes.acquire_many(size as u32).await.map_err(|_| closed())?;
                if let Some(delivery) = self.push(record, owner, permit, true)? {
                    return Ok(delivery);
                }
            }
        };
        let what = || format!("queue a record for topic {}", quoted(&record.topic));
        timeout(limit, push).await.unwrap_or_else(|_| Err(Error::timeout(limit, what(), None)))
    }

    /// Gives the error of the last look-up, if that has failed.
    pub(super) fn look_up_in_background(self: &Arc<Self>, record: &Record<'_>) -> Result<()> {
        let (placement, topic) = (self.place(record), Str::copy_of(&record.topic));
        let mut accumulator = self.lock();
        let entry = accumulator.topics.entry(topic.clone()).or_default();
        let is_known = placement.is_some_and(|placement| entry.knows(placement));
        let wait_queue =
            (!is_known).then(|| entry.wait_queue.clone().try_lock_owned().ok()).flatten();
        let Some(mut last_failure) = wait_queue else { return Ok(()) };
        if let Some((_, error)) = last_failure.take() {
            accumulator.forget_if_unknown(&topic);
            return Err(error);
        }
        drop(accumulator);
        let shared = self.clone();
        self.runtime.spawn(async move {
            let found = shared
                .look_up(&topic)
                .await
                .and_then(|()| shared.check_partition(&topic, placement));
            *last_failure = found.err().map(|error| (Instant::now(), error));
        });
        Ok(())
    }

    /// Keeps the batches that exist from lingering, and gives an id above theirs.
    pub(super) fn end_linger(&self) -> u64 {
        let mut accumulator = self.lock();
        accumulator.no_linger_below = accumulator.next_id;
        self.has_events.notify_one();
        accumulator.next_id
    }

    /// Waits for the outcomes of the batches that exist.
    pub(super) async fn drain(&self) {
        let end = self.end_linger();
        loop {
            let finished = self.has_finished.notified();
            if self.lock().has_finished_below(end) {
                return;
            }
            finished.await;
        }
    }

    pub(super) fn begin_closing(&self) {
        self.lock()
            .closes_at
            .get_or_insert_with(|| Instant::now() + self.client.options().call_timeout);
        self.free_bytes.close();
        self.has_events.notify_one();
    }

    pub(super) fn finish(&self, (batch, outcome): Finished) {
        let (result, records) = (batch.origin.result.clone(), batch.records.clone());
        let freed = self.lock().finish(batch, &outcome);
        result.complete(records, outcome);
        self.free_bytes.add_permits(freed);
        self.has_finished.notify_waiters();
    }

    /// Forgets a topic, so that its next record looks it up again.
    pub(super) fn forget(&self, topic: &Str) {
        let mut accumulator = self.lock();
        accumulator.describe(topic, None, 0);
        accumulator.forget_if_unknown(topic);
        self.has_events.notify_one();
    }

    pub(super) fn describe_all(&self, metadata: &Metadata) {
        let names: Vec<Str> = self.lock().topics.keys().cloned().collect();
        names.iter().for_each(|name| self.describe(name, metadata));
    }

    fn describe(&self, name: &Str, metadata: &Metadata) {
        let first = u16::from_le_bytes(self.client.host().random_bytes()).into();
        match metadata.topics.get(name) {
            Some(Ok(topic)) => self.lock().describe(name, Some(topic), first),
            Some(Err(error)) if error.kind() == ErrorKind::UnknownTopic => {
                self.lock().describe(name, None, first)
            }
            _ => return,
        }
        self.has_events.notify_one();
    }

    #[inline]
    fn push(
        &self,
        record: &Record<'_>,
        owner: &Arc<()>,
        permit: SemaphorePermit<'_>,
        is_first_waiter: bool,
    ) -> Result<Option<Delivery>> {
        let Some(placement) = self.place(record) else { return Ok(None) };
        let timestamp_ms = record.timestamp_ms.unwrap_or_else(|| self.client.host().now_ms());
        let entry = Entry { record, size: permit.num_permits(), placement, timestamp_ms, owner };
        let mut accumulator = self.lock();
        if accumulator.closes_at.is_some() {
            return Err(closed());
        }
        let events_before = accumulator.events.len();
        let Some(delivery) = accumulator.push(&entry, &self.options, is_first_waiter) else {
            return Ok(None);
        };
        let has_events = accumulator.events.len() > events_before;
        drop(accumulator);
        permit.forget();
        if has_events {
            self.has_events.notify_one();
        }
        Ok(Some(delivery))
    }

    /// Runs the application's partitioner, so the lock must not be held.
    #[inline]
    fn place(&self, record: &Record<'_>) -> Option<Placement> {
        let count = || self.lock().topics.get(&*record.topic)?.partition_count();
        match record.partition {
            Some(index) => Some(Placement::At(index)),
            None => self.options.partitioner.place(&record.topic, bytes(&record.key), count),
        }
    }

    fn knows_place_of(&self, record: &Record<'_>) -> bool {
        self.place(record).is_some_and(|placement| {
            self.lock().topics.get(&*record.topic).is_some_and(|topic| topic.knows(placement))
        })
    }

    async fn look_up(&self, name: &Str) -> Result<()> {
        let metadata =
            self.client.look_up(std::slice::from_ref(name), self.options.creates_topics).await?;
        self.describe(name, &metadata);
        Ok(())
    }

    /// For a topic that has just been looked up.
    fn check_partition(&self, topic: &str, placement: Option<Placement>) -> Result<()> {
        match placement {
            Some(at @ Placement::At(index))
                if !self.lock().topics.get(topic).is_some_and(|t| t.knows(at)) =>
            {
                Err(no_such_partition(topic, index).retriable(false))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn check_size(&self, record: &Record<'_>) -> Result<usize> {
        let size = record.size();
        let fits = size <= self.options.max_record_bytes.min(self.options.buffer_bytes);
        if fits { Ok(size) } else { Err(self.too_large(size)) }
    }

    #[cold]
    fn too_large(&self, size: usize) -> Error {
        let (limit, key) = match self.options.max_record_bytes {
            limit if size > limit => (limit, "max.request.size"),
            _ => (self.options.buffer_bytes, "buffer.memory"),
        };
        let message =
            format!("the record takes {size} bytes, and this producer's {key} is {limit}");
        Error::new(ErrorKind::RecordTooLarge, message)
    }
}

/// Logs the failures that no flush has reported, since no handle is left to call one.
impl Drop for Shared {
    fn drop(&mut self) {
        if let Ok(Err(error)) =
            self.accumulator.get_mut().map(|accumulator| accumulator.failures.report(None))
        {
            tracing::warn!("{error}");
        }
    }
}

impl<'a> Waiter<'a> {
    fn join(shared: &'a Shared, topic: &str) -> (Self, Arc<WaitQueue>) {
        let topic = Str::copy_of(topic);
        let mut accumulator = shared.lock();
        let entry = accumulator.topics.entry(topic.clone()).or_default();
        entry.waiting += 1;
        (Self { shared, topic, is_waiting_for_memory: false }, entry.wait_queue.clone())
    }

    fn wait_for_memory(&mut self) {
        if !std::mem::replace(&mut self.is_waiting_for_memory, true) {
            self.shared.lock().memory_waiters += 1;
            self.shared.has_events.notify_one();
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut accumulator = self.shared.lock();
        accumulator.memory_waiters -= usize::from(self.is_waiting_for_memory);
        let topic =
            accumulator.topics.get_mut(&self.topic).expect("a topic stays while somebody waits");
        topic.waiting -= 1;
        accumulator.forget_if_unknown(&self.topic);
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
