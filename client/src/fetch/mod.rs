//! Fetching ahead of the application, for readers and consumers alike.
//!
//! A task puts what it fetches in one queue, as runs of unparsed batches. The application takes a
//! run at a time, and reads its records in place with no lock held.

mod fetcher;
mod options;
mod record;
mod records;
mod session;
mod slots;
mod survey;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use options::{Options, fetch_options};
use ottla_protocol::TopicId;
pub use record::FetchedRecord;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use self::fetcher::Fetcher;
use self::slots::{Parcel, Run, Slots};
use crate::cluster::Metadata;
use crate::pace::Pace;
use crate::{Client, Error, Result, Start, TopicPartition};

/// An offset, and the leader epoch of the records before it, by which a leader can tell whether it
/// has those too. The epoch is -1 if it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: i64,
    pub(crate) epoch: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    At(Position),
    /// The partition's leader has to be asked.
    Unresolved(Start),
}

impl Position {
    pub(crate) fn new(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }
}

impl From<Start> for Place {
    fn from(start: Start) -> Self {
        match start {
            Start::Offset(offset) => Self::At(Position::new(offset)),
            _ => Self::Unresolved(start),
        }
    }
}

/// The partitions that are being read, each with a `T` of its owner's.
pub(crate) struct Source<T> {
    client: Client,
    options: Options,
    /// The tag for the partitions that a topic gains, if those are to be read too.
    newcomers: Option<T>,
    slots: Mutex<Slots<T>>,
    has_changed: Notify,
    /// Wakes the application.
    pub(crate) has_parcel: Notify,
}

/// The application's end of a [`Source`]. Dropping it ends the task.
pub(crate) struct Feed<T> {
    source: Arc<Source<T>>,
    run: Option<Run<T>>,
    task: AbortHandle,
}

impl<T: Clone> Source<T> {
    /// Starts to read a partition, up to `stop`. If it `is_held`, that waits for [`Self::release`].
    pub(crate) fn add(
        &self,
        partition: TopicPartition,
        tag: T,
        place: Place,
        stop: Option<i64>,
        is_held: bool,
    ) {
        let mut slots = self.lock();
        let slot = slots.add(partition, tag, place, Pace::new(&self.client));
        (slot.stop, slot.is_held) = (stop.unwrap_or(i64::MAX), is_held);
        self.has_changed.notify_one();
    }

    /// Lets the partitions whose tags are `chosen` be fetched.
    pub(crate) fn release(&self, is_chosen: impl Fn(&T) -> bool) {
        let mut slots = self.lock();
        slots.by_partition.values_mut().for_each(|slot| slot.is_held &= !is_chosen(&slot.tag));
        self.has_changed.notify_one();
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.lock().ready.is_empty()
    }

    pub(crate) fn remove(&self, partitions: &BTreeSet<TopicPartition>) {
        let mut slots = self.lock();
        slots.by_partition.retain(|partition, _| !partitions.contains(partition));
        slots.discard(|partition| partitions.contains(partition));
        self.has_changed.notify_one();
    }

    /// Gives the partition's tag. The application must not be in a run of it.
    pub(crate) fn seek(&self, partition: &TopicPartition, to: Place) -> Result<T> {
        self.restart(partition, Some(to), |slot| {
            slot.topic_id = TopicId::ZERO;
            slot.tag.clone()
        })
    }

    fn restart<R>(
        &self,
        partition: &TopicPartition,
        to: Option<Place>,
        then: impl FnOnce(&mut slots::Slot<T>) -> R,
    ) -> Result<R> {
        let outcome = self.lock().restart(partition, to).map(then);
        self.has_changed.notify_one();
        outcome.ok_or_else(|| not_ours(partition))
    }

    fn follow_growth(&self, slots: &mut Slots<T>, metadata: &Metadata) {
        let Some(tag) = &self.newcomers else { return };
        let names =
            BTreeSet::from_iter(slots.by_partition.keys().map(|known| known.name().clone()));
        for topic in names.iter().filter_map(|name| metadata.topic(name).ok()) {
            for partition in topic.topic_partitions() {
                if !slots.by_partition.contains_key(&partition) {
                    slots.add(
                        partition,
                        tag.clone(),
                        Start::Earliest.into(),
                        Pace::new(&self.client),
                    );
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Slots<T>> {
        self.slots.lock().expect("a thread panicked while it held the fetched records")
    }
}

impl<T: Clone + Send + Sync + 'static> Feed<T> {
    pub(crate) fn start(client: Client, options: Options, newcomers: Option<T>) -> Self {
        let (slots, has_changed, has_parcel) = Default::default();
        let source =
            Arc::new(Source { client, options, newcomers, slots, has_changed, has_parcel });
        let task = tokio::spawn(Fetcher::new(source.clone()).run()).abort_handle();
        Self { source, run: None, task }
    }

    pub(crate) fn source(&self) -> &Arc<Source<T>> {
        &self.source
    }

    /// The run that the application is in, or else the next one, or an error that is in its place.
    #[inline]
    pub(crate) fn run(&mut self) -> Result<Option<&mut Run<T>>> {
        if self.run.is_none() {
            self.take_parcel()?;
        }
        Ok(self.run.as_mut())
    }

    pub(crate) fn is_between_runs(&self) -> bool {
        self.run.is_none()
    }

    /// Leaves the present run. Unless it was read to its end, the partition must be moved.
    pub(crate) fn leave_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        let (mut slots, half) = (self.source.lock(), self.source.options.half_budget());
        if let Some(slot) = slots.current(run.records.partition(), run.version) {
            slot.position = Place::At(run.records.position());
        }
        let before = slots.fetched_bytes;
        slots.fetched_bytes -= run.bytes;
        if before > half && slots.fetched_bytes <= half {
            self.source.has_changed.notify_one();
        }
    }

    /// Leaves a run that cannot be read, so that its rest is fetched again.
    pub(crate) fn abandon_run(&mut self) {
        let Some(partition) = self.run.as_ref().map(|run| run.records.partition().clone()) else {
            return;
        };
        self.leave_run();
        let _maybe_revoked = self.source.restart(&partition, None, |slot| slot.pace.end(false));
    }

    pub(crate) fn seek(&mut self, partition: &TopicPartition, to: Place) -> Result<T> {
        self.leave_run_of(partition);
        self.source.seek(partition, to)
    }

    /// What was fetched ahead is given up, or it would keep the other partitions from the budget.
    pub(crate) fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.leave_run_of(partition);
        self.source.restart(partition, None, |slot| slot.is_paused = true)
    }

    pub(crate) fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.source
            .lock()
            .by_partition
            .get_mut(partition)
            .ok_or_else(|| not_ours(partition))?
            .is_paused = false;
        self.source.has_changed.notify_one();
        Ok(())
    }

    pub(crate) fn position(&self, partition: &TopicPartition) -> Option<i64> {
        let slots = self.source.lock();
        let slot = slots.by_partition.get(partition)?;
        match (&self.run, slot.position) {
            (Some(run), _) if run.version == slot.version => Some(run.records.position().offset),
            (_, Place::At(position)) => Some(position.offset),
            (_, Place::Unresolved(_)) => None,
        }
    }

    pub(crate) fn partitions(&self) -> Vec<TopicPartition> {
        self.source.lock().by_partition.keys().cloned().collect()
    }

    /// Whether the application has reached the stop in every partition.
    pub(crate) fn is_finished(&self) -> bool {
        let slots = self.source.lock();
        slots
            .by_partition
            .values()
            .all(|slot| matches!(slot.position, Place::At(at) if at.offset >= slot.stop))
    }

    /// Waits until there may be something new. Fails if the runtime has ended the task.
    pub(crate) async fn wait(&self) -> Result<()> {
        if self.task.is_finished() {
            return Err(Error::runtime_gone());
        }
        self.source.has_parcel.notified().await;
        Ok(())
    }

    #[cold]
    fn take_parcel(&mut self) -> Result<()> {
        let mut slots = self.source.lock();
        match slots.ready.pop_front() {
            Some(Parcel::Run(run)) => self.run = Some(run),
            Some(Parcel::Error(partition, error)) => {
                slots.by_partition.entry(partition).and_modify(|slot| slot.is_blocked = false);
                self.source.has_changed.notify_one();
                return Err(error);
            }
            None => {}
        }
        Ok(())
    }

    fn leave_run_of(&mut self, partition: &TopicPartition) {
        if self.run.as_ref().is_some_and(|run| run.records.partition() == partition) {
            self.leave_run();
        }
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn not_ours(partition: &TopicPartition) -> Error {
    Error::config(format!("partition {partition} is not among those being read"))
}
