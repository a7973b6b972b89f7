//! The transactional ids of one partition, and the way of their records into its log.

mod seat;

use std::collections::{BTreeMap, VecDeque};

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Batch, Offset, ValidBatch};
use seat::{Job, Seat};

use super::state::from_record;
use super::{Command, Context, Effect, Finished, Settings, Transaction};
use crate::record::Encoded;
use crate::writes::{Write, Writes};
use crate::{LoadError, Ticket, WriteError, limits};

/// The transactions of one partition of `__transaction_state`, for one leadership of it.
///
/// Each [`Ticket`] comes back in exactly one [`Effect::Answer`], unless the shard is dropped first.
/// Drop it and load it afresh whenever the fate of a batch is unknown.
#[derive(Debug)]
pub struct Shard {
    seats: BTreeMap<Str, Seat>,
    desk: Desk,
    id_count: usize,
    partition_count: usize,
}

/// What the seats share.
#[derive(Debug)]
struct Desk {
    settings: Settings,
    effects: VecDeque<Effect>,
    /// Each has one record, of this id.
    writes: Writes<Str>,
    /// The weight of the commands that are not yet answered, and of the unsettled writes.
    backlog_bytes: usize,
}

/// A shard that is being read from its log, which may have been compacted up to any point.
#[derive(Debug, Default)]
pub struct Loader {
    /// With the offsets at which their batches end.
    stored: BTreeMap<Str, (Transaction, Offset)>,
}

impl Loader {
    /// Applies the next batch of the log. Records of an unknown type are skipped.
    ///
    /// # Errors
    /// If the batch is damaged, or holds a value that only a later release can read. The loader is
    /// then of no use.
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        Encoded::read_all(batch, |record| {
            match from_record(record)? {
                Some((id, Some(it))) => self.stored.insert(id, (it, batch.header().next_offset())),
                Some((id, None)) => self.stored.remove(&id),
                None => None,
            };
            Ok(())
        })
    }

    /// Puts the shard to work, once the whole log is replayed.
    pub fn finish(self, settings: Settings, context: Context) -> Shard {
        let (effects, writes) = (VecDeque::new(), Writes::new());
        let desk = Desk { settings, effects, writes, backlog_bytes: 0 };
        let mut shard = Shard { seats: BTreeMap::new(), desk, id_count: 0, partition_count: 0 };
        for (id, (stored, end)) in self.stored {
            shard.seat(&id);
            shard.with_seat(&id, context, |seat, desk| {
                seat.replay(Some(stored), end, desk, context)
            });
        }
        shard
    }
}

impl Shard {
    /// Carries out `command`, or queues it behind what `id` is waiting for.
    pub fn handle(&mut self, id: &Str, command: Command, ticket: Ticket, context: Context) {
        let refusal = match self.seats.get(id) {
            _ if self.desk.backlog_bytes >= limits::BACKLOG_BYTES => {
                Some(ErrorCode::COORDINATOR_NOT_AVAILABLE)
            }
            Some(seat) if seat.is_crowded() => Some(ErrorCode::CONCURRENT_TRANSACTIONS),
            Some(_) => None,
            None if matches!(command, Command::Init { .. }) && !context.has_room_for_id => {
                // Clients retry this, and there is room again once finished ids are evicted.
                Some(ErrorCode::COORDINATOR_NOT_AVAILABLE)
            }
            None => {
                self.seat(id);
                None
            }
        };
        if let Some(code) = refusal {
            return self.desk.effects.push_back(Effect::Answer(ticket, Err(code)));
        }
        self.desk.backlog_bytes += command.weight();
        self.with_seat(id, context, |seat, _| seat.enqueue(Job { command, ticket }));
    }

    /// The alarm of `id` has rung.
    pub fn wake(&mut self, id: &str, context: Context) {
        self.with_seat(id, context, |seat, _| seat.on_alarm());
    }

    /// Every marker of the last [`Effect::Mark`] for `id` is committed.
    pub fn marked(&mut self, id: &str, context: Context) {
        self.with_seat(id, context, |seat, _| seat.on_marked());
    }

    /// The ids with no transaction or command under way.
    pub fn finished(&self) -> impl Iterator<Item = Finished> {
        self.seats.values().filter_map(Seat::finished)
    }

    /// Lets an id expire now, unless it has been used since it was [listed](Self::finished).
    pub fn evict(&mut self, finished: &Finished, context: Context) {
        self.with_seat(&finished.id, context, |seat, _| seat.evict(finished, context));
    }

    /// The next thing to do, in order.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.desk.effects.pop_front()
    }

    /// The next batch for the log. There is none until the last has been [appended](Self::appended),
    /// but it need not be committed.
    pub fn poll_batch(&mut self, wall_ms: i64) -> Option<ValidBatch> {
        self.desk.writes.next_batch(wall_ms)
    }

    /// Takes the offset at which the last batch ends, or why it is certainly not in the log.
    pub fn appended(&mut self, outcome: Result<Offset, WriteError>, context: Context) {
        match outcome {
            Ok(end) => self.desk.writes.place_batch(end),
            Err(error) => {
                for write in self.desk.writes.withdraw_batch() {
                    self.settle(write, Err(error), context);
                }
            }
        }
    }

    /// Replays the batches that end at or before `end`, and answers those who wait for them.
    pub fn committed(&mut self, end: Offset, context: Context) {
        while let Some((end, write)) = self.desk.writes.pop_committed(end) {
            self.settle(write, Ok(end), context);
        }
    }

    /// How many ids it holds. A long one counts for several.
    pub fn id_count(&self) -> usize {
        self.id_count
    }

    /// How many partitions its transactions have, taken together.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// What is committed for `id`.
    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.seats.get(id)?.stored()
    }

    /// What is committed for each id.
    pub fn iter(&self) -> impl Iterator<Item = (&Str, &Transaction)> {
        self.seats.iter().filter_map(|(id, seat)| Some((id, seat.stored()?)))
    }

    fn seat(&mut self, id: &Str) {
        self.id_count += count_of(id);
        self.seats.insert(id.clone(), Seat::new(id.clone()));
    }

    fn settle(&mut self, write: Write<Str>, outcome: Result<Offset, WriteError>, context: Context) {
        self.desk.backlog_bytes -= write.weight();
        let Write { mut records, purpose: id, .. } = write;
        // From the very bytes that a loader will read.
        let decoded = records.pop().and_then(|record| from_record(record).ok().flatten());
        let (_, stored) = decoded.expect("a record that was just encoded can be decoded");
        self.with_seat(&id, context, |seat, desk| {
            seat.settle(outcome.map(|end| (stored, end)), desk, context);
        });
    }

    /// After `action`, does whatever can be done now, and lets the seat go if nothing is left of it.
    fn with_seat(&mut self, id: &str, context: Context, action: impl FnOnce(&mut Seat, &mut Desk)) {
        let Some(seat) = self.seats.get_mut(id) else { return };
        let partitions = |seat: &Seat| seat.stored().map_or(0, Transaction::partition_count);
        self.partition_count -= partitions(seat);
        action(seat, &mut self.desk);
        seat.advance(&mut self.desk, context);
        self.partition_count += partitions(seat);
        if seat.is_vacant() {
            self.id_count -= count_of(id);
            self.seats.remove(id);
        }
    }
}

fn count_of(id: &str) -> usize {
    id.len().div_ceil(limits::SHORT_ID_BYTES).max(1)
}
