//! What a log remembers of idempotent producers, so as to recognise retries. Pure.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut, TryGetError};
use ottla_record::{BatchHeader, ProducerStamp};

use crate::{AppendError, Appended, Offset, ProducerId};

/// A client has at most this many batches in flight to a partition, so it can retry no older one.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Debug, Default)]
pub(crate) struct Producers(BTreeMap<ProducerId, Producer>);

#[derive(Clone, Debug)]
struct Producer {
    epoch: i16,
    last_seen_ms: i64,
    /// Oldest first.
    batches: VecDeque<Remembered>,
}

#[derive(Clone, Copy, Debug)]
struct Remembered {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    next_offset: Offset,
    max_timestamp: i64,
}

impl Producer {
    fn next_sequence(&self) -> i32 {
        // Sequences wrap from the greatest i32 to 0.
        self.batches.back().map_or(0, |last| last.last_sequence.checked_add(1).unwrap_or(0))
    }

    fn next_offset(&self) -> Option<Offset> {
        self.batches.back().map(|last| last.next_offset)
    }
}

impl Producers {
    /// Judges a batch offered to a log that ends at `end`. A retry yields its first outcome.
    pub(crate) fn check(
        &self,
        stamp: ProducerStamp,
        end: Offset,
    ) -> Result<Option<Appended>, AppendError> {
        let expected = match self.0.get(&stamp.id()) {
            // Its earlier batches may have been forgotten, unless there never were any.
            None if end > Offset::ZERO => return Ok(None),
            None => 0,
            Some(known) if stamp.epoch() < known.epoch => {
                let (producer, epoch, current) = (stamp.id(), stamp.epoch(), known.epoch);
                return Err(AppendError::StaleProducerEpoch { producer, epoch, current });
            }
            Some(known) if stamp.epoch() > known.epoch => 0,
            Some(known) => {
                let sequences = (stamp.first_sequence(), stamp.last_sequence());
                let mut batches = known.batches.iter();
                if let Some(first) =
                    batches.find(|b| (b.first_sequence, b.last_sequence) == sequences)
                {
                    let offsets = first.base_offset..first.next_offset;
                    return Ok(Some(Appended::duplicate(offsets, first.max_timestamp)));
                }
                known.next_sequence()
            }
        };
        if stamp.first_sequence() == expected {
            return Ok(None);
        }
        let (producer, sequence) = (stamp.id(), stamp.first_sequence());
        Err(AppendError::OutOfOrderSequence { producer, sequence, expected })
    }

    /// Notes a batch that is in the log, whether just appended or replayed.
    pub(crate) fn record(&mut self, header: &BatchHeader, now_ms: i64, max_producers: usize) {
        let Some(stamp) = header.producer() else { return };
        if self.0.len() >= max_producers && !self.0.contains_key(&stamp.id()) {
            self.evict(max_producers);
        }
        let producer = self.0.entry(stamp.id()).or_insert_with(|| Producer {
            epoch: stamp.epoch(),
            last_seen_ms: now_ms,
            batches: VecDeque::with_capacity(REMEMBERED_BATCHES),
        });
        // A replay meets a break in the sequence where the producer had been forgotten.
        if producer.epoch != stamp.epoch() || producer.next_sequence() != stamp.first_sequence() {
            producer.batches.clear();
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.epoch = stamp.epoch();
        producer.last_seen_ms = now_ms;
        producer.batches.push_back(Remembered {
            first_sequence: stamp.first_sequence(),
            last_sequence: stamp.last_sequence(),
            base_offset: header.base_offset(),
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp(),
        });
    }

    /// Forgets the eighth that wrote longest ago, so that the cost per newcomer is constant. Going
    /// by offset and not by time makes a replay forget the same ones.
    fn evict(&mut self, max_producers: usize) {
        let keep = max_producers - max_producers.div_ceil(8);
        let mut offsets: Vec<_> = self.0.values().map(Producer::next_offset).collect();
        let (_, &mut newest_evicted, _) = offsets.select_nth_unstable(self.0.len() - keep - 1);
        self.0.retain(|_, producer| producer.next_offset() > newest_evicted);
    }

    /// Forgets those last seen before `idle_since_ms`, and counts them.
    pub(crate) fn expire(&mut self, idle_since_ms: i64) -> usize {
        let before = self.0.len();
        self.0.retain(|_, producer| producer.last_seen_ms >= idle_since_ms);
        before - self.0.len()
    }

    /// Gives a replayed table the idle times of the `live` one, which the log does not hold. Those
    /// that `live` has forgotten stay forgotten.
    pub(crate) fn adopt_idle_times(&mut self, live: &Self) {
        self.0.retain(|id, producer| {
            live.0.get(id).map(|live| producer.last_seen_ms = live.last_seen_ms).is_some()
        });
    }

    /// The offset that follows each producer's last batch.
    pub(crate) fn batch_ends(&self) -> impl Iterator<Item = Offset> {
        self.0.values().filter_map(Producer::next_offset)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for (id, producer) in &self.0 {
            out.put_i64(id.get());
            out.put_i16(producer.epoch);
            out.put_i64(producer.last_seen_ms);
            out.put_u8(producer.batches.len() as u8);
            for batch in &producer.batches {
                out.put_i32(batch.first_sequence);
                out.put_i32(batch.last_sequence);
                out.put_i64(batch.base_offset.get());
                out.put_i64(batch.next_offset.get());
                out.put_i64(batch.max_timestamp);
            }
        }
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, TryGetError> {
        let mut producers = BTreeMap::new();
        for _ in 0..input.try_get_u32()? {
            let id = ProducerId::new(input.try_get_i64()?);
            let (epoch, last_seen_ms) = (input.try_get_i16()?, input.try_get_i64()?);
            let mut batches = VecDeque::with_capacity(REMEMBERED_BATCHES);
            for _ in 0..input.try_get_u8()? {
                batches.push_back(Remembered {
                    first_sequence: input.try_get_i32()?,
                    last_sequence: input.try_get_i32()?,
                    base_offset: Offset::new(input.try_get_i64()?),
                    next_offset: Offset::new(input.try_get_i64()?),
                    max_timestamp: input.try_get_i64()?,
                });
            }
            producers.insert(id, Producer { epoch, last_seen_ms, batches });
        }
        Ok(Self(producers))
    }
}
