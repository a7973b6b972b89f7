//! Fetching ahead of the application, for readers and consumers alike.
//!
//! The fetcher puts each partition's response in the [`FetchBuffer`], as unparsed batches. The
//! application's [`FetchCollector`] takes one completed fetch at a time, and reads its records in
//! place with no lock held.

mod fetcher;
mod options;
mod record;
mod records;
mod session;
mod subscriptions;
mod validation;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use options::{Options, fetch_options};
use ottla_protocol::TopicId;
pub use record::FetchedRecord;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use self::fetcher::Fetcher;
use self::subscriptions::{CompletedFetch, Fetched, Subscriptions};
use crate::background::RetryBackoff;
use crate::cluster::Metadata;
use crate::{Client, Error, Result, Start, TopicPartition};

/// An offset, and the leader epoch of the records before it, by which a leader can tell whether it
/// has those too. The epoch is -1 if it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: i64,
    pub(crate) epoch: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetchPosition {
    At(Position),
    /// The partition's leader has to be asked.
    Unresolved(Start),
}

impl Position {
    pub(crate) fn new(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }
}

impl From<Start> for FetchPosition {
    fn from(start: Start) -> Self {
        match start {
            Start::Offset(offset) => Self::At(Position::new(offset)),
            _ => Self::Unresolved(start),
        }
    }
}

/// The partitions that are being read, and what has been fetched from them. The owner tags each
/// partition with a `T`.
pub(crate) struct FetchBuffer<T> {
    client: Client,
    options: Options,
    /// The tag for the partitions that a topic gains, if those are to be read too.
    new_partition_tag: Option<T>,
    subscriptions: Mutex<Subscriptions<T>>,
    has_changed: Notify,
    /// Wakes the application.
    pub(crate) has_data: Notify,
}

/// The application's end of a [`FetchBuffer`]. Dropping it ends the task.
pub(crate) struct FetchCollector<T> {
    buffer: Arc<FetchBuffer<T>>,
    current: Option<CompletedFetch<T>>,
    task: AbortHandle,
}

impl<T: Clone> FetchBuffer<T> {
    /// Starts to read a partition, up to `stop`. If it `awaits_assigned_event`, fetching waits for
    /// [`Self::release`].
    pub(crate) fn add(
        &self,
        partition: TopicPartition,
        tag: T,
        place: FetchPosition,
        stop: Option<i64>,
        awaits_assigned_event: bool,
    ) {
        let mut subscriptions = self.lock();
        let state = subscriptions.add(partition, tag, place, RetryBackoff::new(&self.client));
        (state.stop, state.awaits_assigned_event) =
            (stop.unwrap_or(i64::MAX), awaits_assigned_event);
        self.has_changed.notify_one();
    }

    /// Lets the partitions for whose tags `is_chosen` holds be fetched.
    pub(crate) fn release(&self, is_chosen: impl Fn(&T) -> bool) {
        let mut subscriptions = self.lock();
        subscriptions
            .by_partition
            .values_mut()
            .for_each(|state| state.awaits_assigned_event &= !is_chosen(&state.tag));
        self.has_changed.notify_one();
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.lock().ready.is_empty()
    }

    pub(crate) fn remove(&self, partitions: &BTreeSet<TopicPartition>) {
        let mut subscriptions = self.lock();
        subscriptions.by_partition.retain(|partition, _| !partitions.contains(partition));
        subscriptions.discard(|partition| partitions.contains(partition));
        self.has_changed.notify_one();
    }

    /// Gives the partition's tag. The collector must not be reading a fetch of this partition.
    pub(crate) fn seek(&self, partition: &TopicPartition, to: FetchPosition) -> Result<T> {
        self.restart(partition, Some(to), |state| {
            state.topic_id = TopicId::ZERO;
            state.tag.clone()
        })
    }

    fn restart<R>(
        &self,
        partition: &TopicPartition,
        to: Option<FetchPosition>,
        then: impl FnOnce(&mut subscriptions::PartitionState<T>) -> R,
    ) -> Result<R> {
        let outcome = self.lock().restart(partition, to).map(then);
        self.has_changed.notify_one();
        outcome.ok_or_else(|| not_assigned(partition))
    }

    fn follow_growth(&self, subscriptions: &mut Subscriptions<T>, metadata: &Metadata) {
        let Some(tag) = &self.new_partition_tag else { return };
        let names = BTreeSet::from_iter(
            subscriptions.by_partition.keys().map(|known| known.name().clone()),
        );
        for topic in names.iter().filter_map(|name| metadata.topic(name).ok()) {
            for partition in topic.topic_partitions() {
                if !subscriptions.by_partition.contains_key(&partition) {
                    subscriptions.add(
                        partition,
                        tag.clone(),
                        Start::Earliest.into(),
                        RetryBackoff::new(&self.client),
                    );
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Subscriptions<T>> {
        self.subscriptions.lock().expect("a thread panicked while it held the fetched records")
    }
}

impl<T: Clone + Send + Sync + 'static> FetchCollector<T> {
    pub(crate) fn start(client: Client, options: Options, new_partition_tag: Option<T>) -> Self {
        let buffer = Arc::new(FetchBuffer {
            client,
            options,
            new_partition_tag,
            subscriptions: Mutex::default(),
            has_changed: Notify::new(),
            has_data: Notify::new(),
        });
        let task = tokio::spawn(Fetcher::new(buffer.clone()).run()).abort_handle();
        Self { buffer, current: None, task }
    }

    pub(crate) fn buffer(&self) -> &Arc<FetchBuffer<T>> {
        &self.buffer
    }

    /// The completed fetch that the application is reading, or else the next one or the next error.
    #[inline]
    pub(crate) fn current(&mut self) -> Result<Option<&mut CompletedFetch<T>>> {
        if self.current.is_none() {
            self.take_fetched()?;
        }
        Ok(self.current.as_mut())
    }

    pub(crate) fn is_between_fetches(&self) -> bool {
        self.current.is_none()
    }

    /// Drops the current fetch. Unless it was read to its end, its partition must be restarted.
    pub(crate) fn finish_fetch(&mut self) {
        let Some(fetch) = self.current.take() else { return };
        let mut subscriptions = self.buffer.lock();
        let half = self.buffer.options.half_budget();
        if let Some(state) = subscriptions.current(fetch.records.partition(), fetch.version) {
            state.position = FetchPosition::At(fetch.records.position());
        }
        let before = subscriptions.fetched_bytes;
        subscriptions.fetched_bytes -= fetch.bytes;
        if before > half && subscriptions.fetched_bytes <= half {
            self.buffer.has_changed.notify_one();
        }
    }

    /// Drops a fetch that cannot be read, so that its rest is fetched again.
    pub(crate) fn abandon_fetch(&mut self) {
        let Some(partition) = self.current.as_ref().map(|fetch| fetch.records.partition().clone())
        else {
            return;
        };
        self.finish_fetch();
        let _maybe_revoked =
            self.buffer.restart(&partition, None, |state| state.backoff.end(false));
    }

    pub(crate) fn seek(&mut self, partition: &TopicPartition, to: FetchPosition) -> Result<T> {
        self.finish_fetch_of(partition);
        self.buffer.seek(partition, to)
    }

    /// Discards what was fetched ahead, which would otherwise use up the budget of the other
    /// partitions.
    pub(crate) fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.finish_fetch_of(partition);
        self.buffer.restart(partition, None, |state| state.is_paused = true)
    }

    pub(crate) fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.buffer
            .lock()
            .by_partition
            .get_mut(partition)
            .ok_or_else(|| not_assigned(partition))?
            .is_paused = false;
        self.buffer.has_changed.notify_one();
        Ok(())
    }

    pub(crate) fn position(&self, partition: &TopicPartition) -> Option<i64> {
        let subscriptions = self.buffer.lock();
        let state = subscriptions.by_partition.get(partition)?;
        match (&self.current, state.position) {
            (Some(fetch), _) if fetch.version == state.version => {
                Some(fetch.records.position().offset)
            }
            (_, FetchPosition::At(position)) => Some(position.offset),
            (_, FetchPosition::Unresolved(_)) => None,
        }
    }

    pub(crate) fn partitions(&self) -> Vec<TopicPartition> {
        self.buffer.lock().by_partition.keys().cloned().collect()
    }

    /// Whether the application has reached the stop in every partition.
    pub(crate) fn is_finished(&self) -> bool {
        let subscriptions = self.buffer.lock();
        subscriptions
            .by_partition
            .values()
            .all(|state| matches!(state.position, FetchPosition::At(at) if at.offset >= state.stop))
    }

    /// Waits until there may be something new. Fails if the runtime has ended the task.
    pub(crate) async fn wait(&self) -> Result<()> {
        if self.task.is_finished() {
            return Err(Error::runtime_gone());
        }
        self.buffer.has_data.notified().await;
        Ok(())
    }

    #[cold]
    fn take_fetched(&mut self) -> Result<()> {
        let mut subscriptions = self.buffer.lock();
        match subscriptions.ready.pop_front() {
            Some(Fetched::Records(fetch)) => self.current = Some(fetch),
            Some(Fetched::Error(partition, error)) => {
                subscriptions
                    .by_partition
                    .entry(partition)
                    .and_modify(|state| state.has_pending_error = false);
                self.buffer.has_changed.notify_one();
                return Err(error);
            }
            None => {}
        }
        Ok(())
    }

    fn finish_fetch_of(&mut self, partition: &TopicPartition) {
        if self.current.as_ref().is_some_and(|fetch| fetch.records.partition() == partition) {
            self.finish_fetch();
        }
    }
}

impl<T> Drop for FetchCollector<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn not_assigned(partition: &TopicPartition) -> Error {
    Error::config(format!("partition {partition} is not among those being read"))
}
