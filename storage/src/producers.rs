//! Idempotence: the producer state of one log, as in Kafka's `ProducerStateManager`. Pure.
//!
//! For each producer it keeps the epoch, the sequence numbers of the last five batches, by which a
//! retry is recognised, and where an open transaction begins.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::{Buf, BufMut, TryGetError};
use ottla_record::{BatchHeader, Decision, Marker, ProducerStamp};

use crate::{AbortedTxn, AppendError, Appended, Offset, ProducerId};

/// A client has at most this many batches in flight to a partition, so it can retry no older one.
const REMEMBERED_BATCHES: usize = 5;
/// A replay for aborts needs only the producers with an open transaction, which are never forgotten.
const REPLAYED_IDLE_PRODUCERS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct ProducerTable {
    all: BTreeMap<ProducerId, Producer>,
    /// Where each open transaction begins.
    open: BTreeSet<Offset>,
    /// No producer that has been forgotten since the table was made had written past this.
    forgotten_end: Option<Offset>,
}

#[derive(Clone, Debug)]
struct Producer {
    epoch: i16,
    last_seen_ms: i64,
    /// Oldest first.
    batches: VecDeque<BatchMetadata>,
    /// The offset that follows its last batch or marker.
    end: Offset,
    /// Where its open transaction begins.
    open_since: Option<Offset>,
    /// Of its last marker, or -1.
    coordinator_epoch: i32,
}

/// What a log remembers of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerState {
    /// Its id.
    pub id: ProducerId,
    /// The newest epoch that it has written in.
    pub epoch: i16,
    /// Of the last record of that epoch.
    pub last_sequence: Option<i32>,
    /// When it last wrote, on the clock that appends are given.
    pub last_seen_ms: i64,
    /// Where its open transaction begins.
    pub open_since: Option<Offset>,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
}

/// A transaction that a marker has just ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompletedTxn {
    pub(crate) first: Offset,
    pub(crate) abort: Option<AbortedTxn>,
}

#[derive(Clone, Copy, Debug)]
struct BatchMetadata {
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

    fn state(&self, id: ProducerId) -> ProducerState {
        let &Self { epoch, last_seen_ms, open_since, coordinator_epoch, .. } = self;
        let last_sequence = self.batches.back().map(|last| last.last_sequence);
        ProducerState { id, epoch, last_sequence, last_seen_ms, open_since, coordinator_epoch }
    }

    fn remember(&mut self, header: &BatchHeader, stamp: ProducerStamp) {
        // A replay meets a break in the sequence where the producer had been forgotten.
        if self.next_sequence() != stamp.first_sequence() {
            self.batches.clear();
        }
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.pop_front();
        }
        self.batches.push_back(BatchMetadata {
            first_sequence: stamp.first_sequence(),
            last_sequence: stamp.last_sequence(),
            base_offset: header.base_offset(),
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp(),
        });
    }
}

impl ProducerTable {
    /// Judges a batch that is offered to the log. A retry yields its first outcome.
    pub(crate) fn check(
        &self,
        header: &BatchHeader,
        marker: Option<Marker>,
    ) -> Result<Option<Appended>, AppendError> {
        let Some(stamp) = header.producer() else { return Ok(None) };
        let (producer, known) = (stamp.id(), self.all.get(&stamp.id()));
        if let Some(known) = known {
            if stamp.epoch() < known.epoch {
                let (epoch, current) = (stamp.epoch(), known.epoch);
                return Err(AppendError::StaleProducerEpoch { producer, epoch, current });
            }
            if marker.is_some_and(|it| it.coordinator_epoch() < known.coordinator_epoch) {
                return Err(AppendError::StaleCoordinator { producer });
            }
            if known.open_since.is_some() && !header.is_transactional() {
                return Err(AppendError::InTransaction { producer });
            }
        }
        let expected = match known {
            // A batch that a broker made, such as a marker, has no sequence number.
            _ if stamp.first_sequence() < 0 => return Ok(None),
            // An unknown producer may start at any sequence: its earlier batches may have been
            // forgotten, or gone to an earlier log of this name.
            None => return Ok(None),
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
        let sequence = stamp.first_sequence();
        Err(AppendError::OutOfOrderSequence { producer, sequence, expected })
    }

    /// Whether the batch is a client's, and would add a producer to the table.
    pub(crate) fn is_new_producer(&self, header: &BatchHeader) -> bool {
        header.producer().is_some_and(|it| it.first_sequence() >= 0 && self.get(it.id()).is_none())
    }

    /// Notes a batch that is in the log, whether just appended or replayed.
    pub(crate) fn record(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> Option<CompletedTxn> {
        let stamp = header.producer()?;
        let (base, end) = (header.base_offset(), header.next_offset());
        let producer = self.all.entry(stamp.id()).or_insert_with(|| Producer {
            epoch: stamp.epoch(),
            last_seen_ms: now_ms,
            batches: VecDeque::with_capacity(REMEMBERED_BATCHES),
            end,
            open_since: None,
            coordinator_epoch: -1,
        });
        if producer.epoch != stamp.epoch() {
            producer.batches.clear();
        }
        (producer.epoch, producer.last_seen_ms, producer.end) = (stamp.epoch(), now_ms, end);
        if stamp.first_sequence() >= 0 {
            producer.remember(header, stamp);
        }
        if header.is_transactional() && !header.is_control() && producer.open_since.is_none() {
            producer.open_since = Some(base);
            self.open.insert(base);
        }

        let marker = marker?;
        producer.coordinator_epoch = marker.coordinator_epoch();
        let first = producer.open_since.take()?;
        self.open.remove(&first);
        let stable = self.first_open().unwrap_or(end);
        let abort = AbortedTxn { producer: stamp.id(), first, marker: base, stable };
        Some(CompletedTxn { first, abort: (marker.decision() == Decision::Abort).then_some(abort) })
    }

    /// Replays a batch only to learn which transaction it aborts.
    pub(crate) fn replay_abort(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
    ) -> Option<AbortedTxn> {
        let completed = header.is_transactional().then(|| self.record(header, marker, 0))?;
        if self.idle_count() > REPLAYED_IDLE_PRODUCERS {
            self.expire(i64::MAX);
        }
        completed?.abort
    }

    /// Each producer that has a batch, with the offsets and the first sequence of its last.
    pub(crate) fn last_batches(&self) -> impl Iterator<Item = (ProducerState, Range<Offset>, i32)> {
        self.all.iter().filter_map(|(&id, producer)| {
            let last = producer.batches.back()?;
            Some((producer.state(id), last.base_offset..last.next_offset, last.first_sequence))
        })
    }

    /// Forgets up to `count` of those that can send no retry, the longest idle first: they were
    /// last seen before `idle_since_ms`, or have no batch in their epoch. Gives how many went.
    pub(crate) fn evict(&mut self, count: usize, idle_since_ms: i64) -> usize {
        let may_go = |it: &Producer| {
            it.open_since.is_none() && (it.last_seen_ms < idle_since_ms || it.batches.is_empty())
        };
        let mut ends = Vec::from_iter(self.all.values().filter(|it| may_go(it)).map(|it| it.end));
        let count = count.min(ends.len());
        if let Some(last) = count.checked_sub(1) {
            let (_, &mut newest, _) = ends.select_nth_unstable(last);
            self.forget(|_, producer| producer.end <= newest && may_go(producer));
        }
        count
    }

    /// Forgets those last seen before `idle_since_ms`, and counts them.
    pub(crate) fn expire(&mut self, idle_since_ms: i64) -> usize {
        let before = self.all.len();
        self.forget(|_, producer| producer.last_seen_ms < idle_since_ms);
        before - self.all.len()
    }

    /// Gives a replayed table the idle times of the `live` one, which the log does not hold. Those
    /// that `live` has forgotten stay forgotten.
    pub(crate) fn adopt_idle_times(&mut self, live: &Self) {
        for (id, producer) in &mut self.all {
            producer.last_seen_ms = live.all.get(id).map_or(0, |live| live.last_seen_ms);
        }
        self.forget(|id, _| !live.all.contains_key(id));
    }

    /// What a replay from `start` on cannot tell: the batches that end by then, and the
    /// transactions that are open from before it.
    pub(crate) fn before(&self, start: Offset) -> Self {
        let mut table = Self::default();
        for (&id, producer) in &self.all {
            let earlier = producer.batches.iter().filter(|batch| batch.next_offset <= start);
            let batches = VecDeque::from_iter(earlier.copied());
            let open_since = producer.open_since.filter(|&since| since < start);
            let own_end = Some(producer.end).filter(|&end| end <= start);
            let last_batch_end = batches.back().map(|last| last.next_offset);
            if let Some(end) = own_end.or(last_batch_end).or(open_since.map(|_| start)) {
                table.all.insert(id, Producer { batches, end, open_since, ..*producer });
                table.open.extend(open_since);
            }
        }
        table
    }

    /// Spares those with an open transaction.
    fn forget(&mut self, is_chosen: impl Fn(&ProducerId, &Producer) -> bool) {
        let gone = self.all.extract_if(.., |id, it| it.open_since.is_none() && is_chosen(id, it));
        self.forgotten_end = gone.map(|(_, producer)| producer.end).max().max(self.forgotten_end);
    }

    pub(crate) fn get(&self, id: ProducerId) -> Option<ProducerState> {
        self.all.get(&id).map(|producer| producer.state(id))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ProducerState> {
        self.all.iter().map(|(&id, producer)| producer.state(id))
    }

    /// Where the oldest open transaction begins.
    pub(crate) fn first_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    /// False only if the producer has certainly had no batch or marker from `offset` on.
    pub(crate) fn may_have_written(&self, id: ProducerId, offset: Offset) -> bool {
        self.all.get(&id).map(|producer| producer.end).or(self.forgotten_end) > Some(offset)
    }

    /// The offsets that follow each producer's last batch, and its last marker if that came later.
    pub(crate) fn batch_ends(&self) -> impl Iterator<Item = Offset> {
        let ends = |it: &Producer| [it.batches.back().map(|last| last.next_offset), Some(it.end)];
        self.all.values().flat_map(ends).flatten()
    }

    /// Those without an open transaction, which can be forgotten.
    pub(crate) fn idle_count(&self) -> usize {
        self.all.len() - self.open.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.all.len() as u32);
        for (id, producer) in &self.all {
            out.put_i64(id.get());
            out.put_i16(producer.epoch);
            out.put_i64(producer.last_seen_ms);
            out.put_i64(producer.end.get());
            out.put_i64(producer.open_since.map_or(-1, Offset::get));
            out.put_i32(producer.coordinator_epoch);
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
        let mut table = Self::default();
        for _ in 0..input.try_get_u32()? {
            let id = ProducerId::new(input.try_get_i64()?);
            let (epoch, last_seen_ms) = (input.try_get_i16()?, input.try_get_i64()?);
            let end = Offset::new(input.try_get_i64()?);
            let open_since = Some(Offset::new(input.try_get_i64()?)).filter(|it| it.get() >= 0);
            let coordinator_epoch = input.try_get_i32()?;
            let mut batches = VecDeque::with_capacity(REMEMBERED_BATCHES);
            for _ in 0..input.try_get_u8()? {
                batches.push_back(BatchMetadata {
                    first_sequence: input.try_get_i32()?,
                    last_sequence: input.try_get_i32()?,
                    base_offset: Offset::new(input.try_get_i64()?),
                    next_offset: Offset::new(input.try_get_i64()?),
                    max_timestamp: input.try_get_i64()?,
                });
            }
            let producer =
                Producer { epoch, last_seen_ms, batches, end, open_since, coordinator_epoch };
            table.all.insert(id, producer);
            table.open.extend(open_since);
        }
        Ok(table)
    }
}
