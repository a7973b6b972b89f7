//! When a batch is refused with a retriable error, those that were already on their way behind it
//! are refused in the same way, so that all are retried in order.
//!
//! A producer that the partition does not know may start at any sequence, so its second batch would
//! be taken, and the first could never be written. A known one would get a sequence error, which
//! librdkafka answers with a new epoch, under which it writes again the batches whose outcome it
//! does not know.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ottla_protocol::produce::TopicData;
use ottla_protocol::{ErrorCode, Records};
use ottla_record::{BatchHeader, ProducerId};
use tokio::time::Instant;
use twox_hash::XxHash64;

use crate::partitions::HostedTopic;

/// Longer than a batch that was sent before the refusal takes to arrive. A producer that gives up
/// the refused batch, and goes on in the same epoch, waits this long.
const REMEMBER_MS: u64 = 10_000;
/// In each of the two generations. Further refusals are not remembered.
const MAX_REFUSALS: usize = 32_768;
/// The errors that store nothing, and after which a client sends the same batch again.
const RETRIABLE: [ErrorCode; 6] = [
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::KAFKA_STORAGE_ERROR,
    ErrorCode::CONCURRENT_TRANSACTIONS,
];

pub(crate) struct RefusedBatches {
    origin: Instant,
    /// Spares the lock while nothing is remembered. Times are in milliseconds from `origin`.
    remembers_until_ms: AtomicU64,
    generations: Mutex<Generations>,
}

/// Dropping a whole generation at a time keeps the cost of each refusal constant.
#[derive(Default)]
struct Generations {
    current: BTreeMap<SequenceKey, Refused>,
    previous: BTreeMap<SequenceKey, Refused>,
    current_since_ms: u64,
}

/// The batches that share one sequence of numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SequenceKey {
    producer: ProducerId,
    epoch: i16,
    /// A hash of the name or id that the request gives, since the topic may not exist.
    topic: u64,
    index: i32,
}

#[derive(Clone, Copy)]
struct Refused {
    sequence: i32,
    code: ErrorCode,
    until_ms: u64,
}

/// Where a batch stands among its producer's.
#[derive(Clone, Copy)]
pub(super) struct Sequenced {
    key: SequenceKey,
    sequence: i32,
}

pub(super) fn hash_topic(data: &TopicData) -> u64 {
    XxHash64::oneshot(XxHash64::oneshot(0, &data.topic_id.to_bytes()), data.name.as_bytes())
}

impl Sequenced {
    /// `None` unless the batch is from an idempotent producer.
    pub(super) fn of(topic: u64, index: i32, records: Option<&Records>) -> Option<Self> {
        let Records::Bytes(records) = records? else { return None };
        let stamp = BatchHeader::parse(records).ok()?.producer()?;
        let key = SequenceKey { producer: stamp.id(), epoch: stamp.epoch(), topic, index };
        Some(Self { key, sequence: stamp.first_sequence() })
    }
}

impl RefusedBatches {
    pub(crate) fn new() -> Self {
        let (origin, generations) = (Instant::now(), Mutex::default());
        Self { origin, remembers_until_ms: AtomicU64::new(0), generations }
    }

    /// The code that an earlier batch was refused with, if `batch` would overtake that one.
    pub(super) fn ahead_of(&self, batch: Sequenced, topic: &HostedTopic) -> Option<ErrorCode> {
        let (code, key) = (self.before(batch)?, batch.key);
        (!topic.partition(key.index).ok()?.remembers(key.producer)).then_some(code)
    }

    /// The code that an earlier batch of the same producer was lately refused with.
    pub(super) fn before(&self, Sequenced { key, sequence }: Sequenced) -> Option<ErrorCode> {
        let until_ms =
            Some(self.remembers_until_ms.load(Ordering::Relaxed)).filter(|&it| it > 0)?;
        let now_ms = Some(self.now_ms()).filter(|&it| it < until_ms)?;
        self.lock().get(&key, now_ms).filter(|it| it.sequence < sequence).map(|it| it.code)
    }

    pub(super) fn on_answer(&self, Sequenced { key, sequence }: Sequenced, code: ErrorCode) {
        if !RETRIABLE.contains(&code) {
            return;
        }
        let (mut generations, now_ms) = (self.lock(), self.now_ms());
        if now_ms >= generations.current_since_ms + REMEMBER_MS {
            generations.previous = std::mem::take(&mut generations.current);
            generations.current_since_ms = now_ms;
        }
        let is_earliest = generations.get(&key, now_ms).is_none_or(|it| sequence <= it.sequence);
        if is_earliest && generations.current.len() < MAX_REFUSALS {
            let until_ms = now_ms + REMEMBER_MS;
            generations.current.insert(key, Refused { sequence, code, until_ms });
            self.remembers_until_ms.store(until_ms, Ordering::Relaxed);
        }
    }

    fn now_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    fn lock(&self) -> MutexGuard<'_, Generations> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Generations {
    fn get(&self, key: &SequenceKey, now_ms: u64) -> Option<Refused> {
        let refused = self.current.get(key).or_else(|| self.previous.get(key));
        refused.copied().filter(|it| now_ms < it.until_ms)
    }
}
