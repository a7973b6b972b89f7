//! The keys of one partition, and the calls by which a driver runs them.

use std::collections::BTreeMap;
use std::time::Instant;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::Offset;

use super::open_transactions::OpenTransactions;
use super::processor::{Continuation, EventProcessor};
use super::queue::{Input, KeyQueue};
use super::writes::{Write, WriteKind};
use super::{
    Access, Environment, Event, PendingBatch, RawRecord, RecordOrigin, ReplyToken, Request,
    StateMachine, TxnMarker, Usage,
};
use crate::{CoordinatorError, WriteError};

/// The keys of one partition of a coordinator's topic, for one leader epoch.
///
/// Each [`ReplyToken`] comes back in exactly one [`Effect`], unless the shard is dropped first.
/// Drop it and load it afresh whenever it is unknown whether a batch is in the log.
#[derive(Debug)]
#[doc(alias = "CoordinatorShard")]
pub struct Shard<M: StateMachine> {
    entries: BTreeMap<Str, Entry<M>>,
    processor: EventProcessor<M>,
    open_transactions: OpenTransactions,
    /// The sum over all entries.
    usage: Usage,
}

/// Something that a shard's driver has to do.
#[derive(Debug)]
pub enum Effect<M: StateMachine> {
    /// Reply to a command.
    Reply(ReplyToken, Result<M::Reply, CoordinatorError>),
    /// Reply to a call of [`Shard::write_marker`].
    MarkerWritten(ReplyToken, Result<(), CoordinatorError>),
    /// Call [`Shard::on_timer`] for this key at this time or soon after, or with `None` not at all.
    /// Replaces the key's last timer.
    Timer(Str, Option<Instant>),
    /// Do what the state machine of this key asks.
    Action(Str, M::Action),
}

/// A key's state machine, and what the runtime keeps about it.
#[derive(Debug, Default)]
pub(super) struct Entry<M: StateMachine> {
    pub(super) key: Str,
    pub(super) machine: M,
    pub(super) queue: KeyQueue<M>,
    /// When the state machine wants its timer to fire.
    pub(super) deadline: Option<Instant>,
    /// The deadline that the driver was last told of.
    driver_deadline: Option<Instant>,
    /// Its part of the shard's usage.
    usage: Usage,
}

/// The memory that a shard spends on a key, without what the key and its state machine point to.
pub(crate) const fn entry_bytes<M: StateMachine>() -> usize {
    size_of::<Entry<M>>()
}

impl<M: StateMachine> Shard<M> {
    pub(super) fn new(
        machines: BTreeMap<Str, M>,
        open_transactions: OpenTransactions,
        settings: M::Settings,
        env: Environment<'_>,
    ) -> Self {
        let mut shard = Self {
            entries: BTreeMap::new(),
            processor: EventProcessor::new(settings),
            open_transactions,
            usage: Usage::default(),
        };
        for (key, machine) in machines {
            shard.insert(&key, machine);
            shard.submit(&key, Input::Event(Event::Loaded), env);
        }
        shard
    }

    /// Carries out `command`, or queues it behind the uncommitted writes of `key`.
    pub fn handle(
        &mut self,
        key: &Str,
        command: M::Command,
        token: ReplyToken,
        env: Environment<'_>,
    ) {
        let queued = self.entries.get(key).map(|entry| entry.queue.len());
        if let Err(error) = M::admit(&command, queued, env) {
            return self.processor.reply(token, Err(error));
        }
        if command.access() != Access::Read && self.processor.is_overloaded() {
            return self.processor.reply(token, Err(CoordinatorError::overloaded()));
        }
        if queued.is_none() {
            self.insert(key, M::default());
        }
        self.submit(key, Input::Command(command, token), env);
    }

    /// Runs or queues `task`, if the shard holds `key`.
    pub fn run_task(&mut self, key: &str, task: M::Task, env: Environment<'_>) {
        self.submit(key, Input::Event(Event::Task(task)), env);
    }

    /// Ends a transaction for every key that it has written to. The marker follows all earlier
    /// writes into the log.
    pub fn write_marker(&mut self, marker: TxnMarker, token: ReplyToken) {
        if self.processor.is_overloaded() {
            let refused = Effect::MarkerWritten(token, Err(CoordinatorError::overloaded()));
            return self.processor.effects.push_back(refused);
        }
        self.processor.push_write(Write {
            kind: WriteKind::Marker(marker),
            records: Vec::new(),
            bytes: 0,
            continuation: Continuation::Marker(token),
        });
    }

    /// The timer of `key` has fired.
    pub fn on_timer(&mut self, key: &str, env: Environment<'_>) {
        if let Some(entry) = self.entries.get_mut(key) {
            (entry.deadline, entry.driver_deadline) = (None, None);
        }
        self.submit(key, Input::Event(Event::Timer(env.now)), env);
    }

    /// The next thing to do, in order.
    pub fn poll_effect(&mut self) -> Option<Effect<M>> {
        self.processor.effects.pop_front()
    }

    /// The next batch for the log. There is none until the last has been
    /// [appended](Self::on_appended), but that need not be committed.
    pub fn poll_batch(&mut self, wall_ms: i64) -> Option<PendingBatch> {
        self.processor.writes.next_batch(wall_ms)
    }

    /// Takes the offset at which the last batch ends, or why it is certainly not in the log.
    pub fn on_appended(&mut self, outcome: Result<Offset, WriteError>, env: Environment<'_>) {
        match outcome {
            Ok(end) => self.processor.writes.on_appended(end),
            Err(error) => {
                for write in self.processor.writes.take_refused() {
                    self.complete(write, Err(error), env);
                }
            }
        }
    }

    /// Replays the batches below `high_watermark`, and releases the replies that wait for them.
    pub fn on_committed(&mut self, high_watermark: Offset, env: Environment<'_>) {
        while let Some((end, write)) = self.processor.writes.pop_committed(high_watermark) {
            self.complete(write, Ok(end), env);
        }
    }

    /// What its keys count for, including those whose first records are not yet committed.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The state machine of `key`, if that exists.
    pub fn get(&self, key: &str) -> Option<&M> {
        self.entries.get(key).map(|entry| &entry.machine).filter(|machine| machine.exists())
    }

    /// Every key that exists, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&Str, &M)> {
        let all = self.entries.iter().map(|(key, entry)| (key, &entry.machine));
        all.filter(|(_, machine)| machine.exists())
    }

    /// Every key that the shard holds, and whether it has neither queued work nor pending writes.
    pub(crate) fn iter_with_idleness(&self) -> impl Iterator<Item = (&Str, &M, bool)> {
        self.entries.iter().map(|(key, entry)| (key, &entry.machine, entry.queue.is_idle()))
    }

    fn insert(&mut self, key: &Str, machine: M) {
        self.entries.insert(key.clone(), Entry { key: key.clone(), machine, ..Entry::default() });
    }

    fn submit(&mut self, key: &str, input: Input<M>, env: Environment<'_>) {
        self.update(key, env, |processor, entry| processor.submit(entry, input, env));
    }

    /// Ends a write, which is either committed up to an offset or certainly not in the log.
    fn complete(
        &mut self,
        write: Write<Continuation<M>>,
        outcome: Result<Offset, WriteError>,
        env: Environment<'_>,
    ) {
        self.processor.release(&write);
        let Write { kind, records, continuation, .. } = write;
        match continuation {
            Continuation::Key(key, deferred) => {
                let transaction = match kind {
                    WriteKind::Transactional(producer) => Some(producer.id),
                    WriteKind::Plain | WriteKind::Marker(_) => None,
                };
                if let (Ok(_), Some(producer)) = (outcome, transaction) {
                    self.open_transactions.add(producer, &key);
                }
                self.update(&key, env, |processor, entry| {
                    let written = outcome.map(|batch_end| {
                        replay(&mut entry.machine, records, RecordOrigin { transaction, batch_end })
                    });
                    processor.complete(entry, deferred, written, env);
                });
            }
            Continuation::Marker(token) => {
                if let (Ok(_), WriteKind::Marker(marker)) = (outcome, kind) {
                    self.replay_marker(marker, env);
                }
                let explain =
                    |error| CoordinatorError::of_write(error, ErrorCode::UNKNOWN_SERVER_ERROR);
                let written = outcome.map(drop).map_err(explain);
                self.processor.effects.push_back(Effect::MarkerWritten(token, written));
            }
        }
    }

    fn replay_marker(
        &mut self,
        TxnMarker { producer, marker, .. }: TxnMarker,
        env: Environment<'_>,
    ) {
        for key in self.open_transactions.end(producer.id) {
            self.update(&key, env, |_, entry| {
                entry.machine.replay_marker(producer.id, marker.decision());
            });
        }
    }

    /// The one way to run a key's state machine. After `change` it runs whatever may run now,
    /// brings the timer and the usage up to date, and drops the key if nothing is left of it.
    fn update(
        &mut self,
        key: &str,
        env: Environment<'_>,
        change: impl FnOnce(&mut EventProcessor<M>, &mut Entry<M>),
    ) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        change(&mut self.processor, entry);
        self.processor.run_queued(entry, env);

        let is_needed = entry.machine.exists() || !entry.queue.is_idle();
        let deadline = entry.deadline.filter(|_| is_needed);
        if deadline != entry.driver_deadline {
            entry.driver_deadline = deadline;
            self.processor.effects.push_back(Effect::Timer(entry.key.clone(), deadline));
        }
        let usage = if is_needed { entry.machine.usage(key) } else { Usage::default() };
        self.usage.keys = self.usage.keys - entry.usage.keys + usage.keys;
        self.usage.size = self.usage.size - entry.usage.size + usage.size;
        entry.usage = usage;
        if !is_needed {
            self.entries.remove(key);
        }
    }
}

/// Decodes the very bytes that a loader will read, so that live state cannot differ from theirs.
fn replay<M: StateMachine>(machine: &mut M, records: Vec<RawRecord>, origin: RecordOrigin) {
    for record in records {
        let decoded = M::decode(record).ok().flatten();
        let (_key, record) = decoded.expect("a record that was just encoded can be decoded");
        machine.replay(record, origin);
    }
}
