//! The record accumulator: the open batch of each partition. It is all that a producer's handles
//! share with its sender.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::BatchBuilder;
use tokio::time::Instant;

use super::batch::{BatchOrigin, OpenBatch, ProducerBatch};
use super::builder::Options;
use super::delivery::{AppendInfo, Delivery, Failures, Owner, ProduceResult};
use super::partitioner::Placement;
use super::record::Record;
use super::transaction::CurrentTransaction;
use crate::{Error, Result, TopicPartition, cluster};

/// How many buffers of full batches are kept for reuse, since fresh pages cost more than filling
/// them does.
const MAX_SPARE_BUFFERS: usize = 32;
const MAX_SPARE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct RecordAccumulator {
    pub(super) topics: BTreeMap<Str, Topic>,
    /// What the sender has yet to take.
    pub(super) events: Vec<(TopicPartition, BatchEvent)>,
    /// Each batch that has no outcome yet, by id.
    unfinished: BTreeMap<u64, Unfinished>,
    pub(super) next_id: u64,
    /// Batches with lower ids do not linger.
    pub(super) no_linger_below: u64,
    /// How many records wait for buffer memory. No batch lingers meanwhile.
    pub(super) memory_waiters: usize,
    pub(super) failures: Failures,
    /// Set once the producer takes no more records: when the sender is to give up on the rest.
    pub(super) closes_at: Option<Instant>,
    /// The latest transaction of a transactional producer.
    pub(super) transaction: Option<CurrentTransaction>,
    spare_buffers: Vec<Vec<u8>>,
}

/// Records that cannot be appended at once wait for this lock, in order. It holds the last failure
/// to look their topic up, which fails all that were waiting by then.
pub(super) type WaitQueue = tokio::sync::Mutex<Option<(Instant, Error)>>;

pub(super) enum BatchEvent {
    /// A partition has a new open batch, with this id, since this time.
    Opened(u64, Instant),
    /// A batch takes no more records, and is the sender's now.
    Full(OpenBatch),
}

/// What a batch holds until its outcome is known. Zero while the batch is open.
#[derive(Default)]
struct Unfinished {
    records: usize,
    reserved_bytes: usize,
}

impl From<&OpenBatch> for Unfinished {
    fn from(open_batch: &OpenBatch) -> Self {
        Self { records: open_batch.records as usize, reserved_bytes: open_batch.reserved_bytes }
    }
}

#[derive(Default)]
pub(super) struct Topic {
    /// Empty until the topic has been looked up.
    partitions: Vec<Partition>,
    /// The sticky partition, to which records with no key and no partition are going.
    sticky: usize,
    pub(super) wait_queue: Arc<WaitQueue>,
    pub(super) waiting: usize,
}

#[derive(Default)]
struct Partition {
    open: Option<OpenBatch>,
    has_leader: bool,
    /// Whether its last batch was sent for being full.
    is_busy: bool,
}

/// A record with all that was worked out for it before the lock was taken.
pub(super) struct Entry<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) size: usize,
    pub(super) placement: Placement,
    pub(super) timestamp_ms: i64,
    pub(super) owner: &'a Arc<()>,
}

impl Topic {
    pub(super) fn partition_count(&self) -> Option<i32> {
        (!self.partitions.is_empty()).then_some(self.partitions.len() as i32)
    }

    /// Whether a record can be placed without asking the cluster.
    #[inline]
    pub(super) fn knows(&self, placement: Placement) -> bool {
        match placement {
            Placement::At(index) => (index as usize) < self.partitions.len(),
            Placement::Hash(_) | Placement::Anywhere => !self.partitions.is_empty(),
        }
    }

    #[inline]
    fn choose(&mut self, entry: &Entry<'_>, batch_bytes: usize) -> usize {
        let count = self.partitions.len();
        match entry.placement {
            Placement::At(index) => index as usize,
            Placement::Hash(hash) => hash as usize % count,
            Placement::Anywhere => {
                let open = self.partitions.get(self.sticky).and_then(|now| now.open.as_ref());
                if !open.is_some_and(|open_batch| has_room(open_batch, entry, batch_bytes)) {
                    let mut next = (1..=count).map(|step| (self.sticky + step) % count);
                    let led = next.find(|&index| self.partitions[index].has_leader);
                    self.sticky = led.unwrap_or(self.sticky % count);
                }
                self.sticky
            }
        }
    }
}

#[inline]
fn has_room(open_batch: &OpenBatch, entry: &Entry<'_>, batch_bytes: usize) -> bool {
    open_batch.builder.size() + entry.size <= batch_bytes
}

impl RecordAccumulator {
    /// Adds a record whose room is reserved. `None` if its topic's partitions are not
    /// [known](Topic::knows), or if it would pass others and is not `is_first_waiter`.
    #[inline]
    pub(super) fn push(
        &mut self,
        entry: &Entry<'_>,
        options: &Options,
        is_first_waiter: bool,
    ) -> Option<Delivery> {
        let topic = self.topics.get_mut(&*entry.record.topic)?;
        if !topic.knows(entry.placement) || (topic.waiting > 0 && !is_first_waiter) {
            return None;
        }
        let before = topic.sticky;
        let index = topic.choose(entry, options.batch_bytes);
        let has_moved_on = topic.sticky != before && before < topic.partitions.len();
        match &mut topic.partitions[index].open {
            Some(open_batch)
                if !has_moved_on && has_room(open_batch, entry, options.batch_bytes) =>
            {
                Some(add(open_batch, entry))
            }
            _ => {
                Some(self.push_to_new_batch(entry, options, index, has_moved_on.then_some(before)))
            }
        }
    }

    #[cold]
    fn push_to_new_batch(
        &mut self,
        entry: &Entry<'_>,
        options: &Options,
        index: usize,
        left: Option<usize>,
    ) -> Delivery {
        let (name, _) = self.topics.get_key_value(&*entry.record.topic).expect("it was just found");
        let name = name.clone();
        let partitions = &mut self.topics.get_mut(&name).expect("it was just found").partitions;
        for index in left.into_iter().chain([index]) {
            let partition = &mut partitions[index];
            if let Some(full) = partition
                .open
                .take_if(|open_batch| !has_room(open_batch, entry, options.batch_bytes))
            {
                partition.is_busy = true;
                self.unfinished.insert(full.origin.id, Unfinished::from(&full));
                self.events
                    .push((TopicPartition::of(name.clone(), index as i32), BatchEvent::Full(full)));
            }
        }
        let Partition { open, is_busy, .. } = &mut partitions[index];
        let open_batch = open.get_or_insert_with(|| {
            let (id, opened_at) = (self.next_id, Instant::now());
            self.next_id += 1;
            self.unfinished.insert(id, Unfinished::default());
            self.events
                .push((TopicPartition::of(name, index as i32), BatchEvent::Opened(id, opened_at)));
            let fresh = || Vec::with_capacity(options.batch_bytes.min(MAX_SPARE_BYTES));
            let spare = is_busy.then(|| self.spare_buffers.pop().unwrap_or_else(fresh));
            OpenBatch {
                origin: BatchOrigin {
                    id,
                    opened_at,
                    result: ProduceResult::new(index as i32),
                    owners: Vec::new(),
                },
                builder: BatchBuilder::new(options.codec()).buffer(spare.unwrap_or_default()),
                records: 0,
                reserved_bytes: 0,
            }
        });
        add(open_batch, entry)
    }

    /// `None` if that batch has filled up meanwhile, and is among the events.
    pub(super) fn take_open(&mut self, partition: &TopicPartition, id: u64) -> Option<OpenBatch> {
        let partitions = &mut self.topics.get_mut(partition.topic())?.partitions;
        let partition = partitions.get_mut(partition.partition() as usize)?;
        let open_batch = partition.open.take_if(|open_batch| open_batch.origin.id == id)?;
        partition.is_busy = false;
        self.unfinished.insert(id, Unfinished::from(&open_batch));
        Some(open_batch)
    }

    /// Updates the partitions of a topic that is in use. `described` is `None` if the topic does
    /// not exist. A new topic's sticky partition starts at `first`.
    pub(super) fn describe(
        &mut self,
        name: &Str,
        described: Option<&cluster::Topic>,
        first: usize,
    ) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        let described = described.map_or(&[][..], |topic| &topic.partitions);
        if topic.partitions.is_empty() {
            topic.sticky = first;
        }
        let kept = described.len().min(topic.partitions.len());
        for (index, gone) in (kept..).zip(topic.partitions.drain(kept..)) {
            let Some(open_batch) = gone.open else { continue };
            self.unfinished.insert(open_batch.origin.id, Unfinished::from(&open_batch));
            self.events.push((
                TopicPartition::of(name.clone(), index as i32),
                BatchEvent::Full(open_batch),
            ));
        }
        topic.partitions.resize_with(described.len(), Partition::default);
        for (partition, described) in topic.partitions.iter_mut().zip(described) {
            partition.has_leader = described.leader.is_some();
        }
    }

    pub(super) fn forget_if_unknown(&mut self, name: &str) {
        if self
            .topics
            .get(name)
            .is_some_and(|topic| topic.waiting == 0 && topic.partitions.is_empty())
        {
            self.topics.remove(name);
        }
    }

    /// Notes the outcome of `batch`, and gives the reserved bytes that this frees.
    pub(super) fn finish(&mut self, batch: ProducerBatch, outcome: &Result<AppendInfo>) -> usize {
        if let Err(error) = outcome {
            batch.failures(error).for_each(|failure| self.failures.push(failure));
            if let Some(transaction) = &mut self.transaction {
                transaction.abort_cause.get_or_insert_with(|| error.clone());
                transaction.has_lost_records = true;
            }
        }
        let id = batch.origin.id;
        let Unfinished { records, reserved_bytes } =
            self.unfinished.get_mut(&id).expect("a batch ends once");
        *records -= batch.records.len();
        let freed = if *records == 0 { mem::take(reserved_bytes) } else { return 0 };
        self.unfinished.remove(&id);
        if self.spare_buffers.len() < MAX_SPARE_BUFFERS {
            let is_worth_keeping =
                |buffer: &Vec<u8>| (16 << 10..=MAX_SPARE_BYTES).contains(&buffer.len());
            self.spare_buffers.extend(batch.into_buffer().filter(is_worth_keeping));
        }
        freed
    }

    /// Whether every batch with a lower id has its outcome.
    pub(super) fn has_finished_below(&self, id: u64) -> bool {
        self.unfinished.keys().next().is_none_or(|&oldest| oldest >= id)
    }

    pub(super) fn unfinished_records(&self) -> usize {
        let partitions = self.topics.values().flat_map(|topic| &topic.partitions);
        let open = partitions
            .flat_map(|partition| &partition.open)
            .map(|open_batch| open_batch.records as usize);
        open.chain(self.unfinished.values().map(|batch| batch.records)).sum()
    }
}

#[inline]
fn add(open_batch: &mut OpenBatch, entry: &Entry<'_>) -> Delivery {
    let owners = &mut open_batch.origin.owners;
    if owners.last().is_none_or(|(_, last)| Owner::as_ptr(last) != Arc::as_ptr(entry.owner)) {
        owners.push((open_batch.records, Arc::downgrade(entry.owner)));
    }
    entry.record.write(&mut open_batch.builder, entry.timestamp_ms);
    open_batch.records += 1;
    open_batch.reserved_bytes += entry.size;
    Delivery::new(open_batch.origin.result.clone(), open_batch.records - 1, entry.timestamp_ms)
}

pub(super) fn no_such_partition(topic: &str, index: i32) -> Error {
    let partition = TopicPartition::new(topic, index);
    Error::from_code(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None)
        .context(format_args!("partition {partition}"))
}
