//! Gives a shard of transactions its clocks, its courier and the way back to those who ask.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use futures_util::future::BoxFuture;
use ottla_coordinator::transaction::{
    Command, Context, Effect, Ending, Finished, Grant, Loader, Phase, Settings, Shard, Transaction,
};
use ottla_coordinator::{LoadError, Ticket, WriteError};
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Batch, LeaderEpoch, Offset, ProducerId, ValidBatch};
use tokio::sync::{Notify, oneshot};

use super::Courier;
use crate::config::{Config, CoordinatorKind};
use crate::coordinators::Machine;
use crate::partitions::Partitions;

type Asker = oneshot::Sender<Result<Granted, ErrorCode>>;

/// The open transactions of a node may have this many partitions for each id that it may hold.
const PARTITIONS_PER_ID: usize = 4;

pub(super) enum Request {
    Command(Str, Command, Asker),
    Describe(Str, oneshot::Sender<Option<Transaction>>),
    List(oneshot::Sender<Vec<Listed>>),
    ListFinished(oneshot::Sender<Vec<Finished>>),
    Evict(Finished),
    /// From the courier.
    Marked(Str),
}

pub(super) struct Granted {
    pub(super) grant: Grant,
    pub(super) coordinator_epoch: i32,
}

pub(crate) struct Listed {
    pub(crate) id: Str,
    pub(crate) producer: ProducerId,
    pub(crate) phase: Phase,
    pub(crate) started_ms: i64,
}

pub(super) struct Shared {
    partitions: Arc<Partitions>,
    courier: Courier,
    pub(super) settings: Settings,
    pub(super) max_ids: usize,
    /// A producer has asked for an id while the node is nearly full.
    pub(super) room_wanted: Notify,
    /// Over all shards.
    id_count: AtomicUsize,
    partition_count: AtomicUsize,
}

pub(super) struct TransactionShard {
    shard: Shard,
    shared: Arc<Shared>,
    epoch: LeaderEpoch,
    /// Who waits for an answer, by ticket.
    askers: BTreeMap<usize, Asker>,
    next_ticket: usize,
    /// What the courier has yet to be given.
    endings: Vec<(Str, Ending)>,
    /// Its parts of the node's counts: of ids, and of partitions.
    counted: [usize; 2],
}

impl Shared {
    pub(super) fn new(partitions: Arc<Partitions>, courier: Courier, config: &Config) -> Self {
        let settings = Settings {
            max_timeout: config.max_transaction_timeout,
            id_expiration: config.transactional_id_expiration,
        };
        let (max_ids, (id_count, partition_count)) =
            (config.max_transactional_ids, Default::default());
        Self {
            partitions,
            courier,
            settings,
            max_ids,
            room_wanted: Notify::new(),
            id_count,
            partition_count,
        }
    }

    pub(super) fn id_count(&self) -> usize {
        self.id_count.load(Ordering::Relaxed)
    }

    /// The share of their limit that the partitions of open transactions use.
    pub(super) fn partition_usage(&self) -> f64 {
        let limit = self.max_ids as f64 * PARTITIONS_PER_ID as f64;
        self.partition_count.load(Ordering::Relaxed) as f64 / limit
    }

    fn context(&self) -> Context {
        let time = self.partitions.time();
        Context {
            now: tokio::time::Instant::now().into_std(),
            wall_ms: time.stamp_ms,
            expiry_ms: time.expiry_ms,
            has_room_for_id: self.id_count() < self.max_ids,
            has_room_for_partitions: self.partition_count.load(Ordering::Relaxed)
                / PARTITIONS_PER_ID
                < self.max_ids,
        }
    }
}

impl TransactionShard {
    fn act(&mut self, action: impl FnOnce(&mut Shard, Context)) {
        action(&mut self.shard, self.shared.context());
        self.count([self.shard.id_count(), self.shard.partition_count()]);
    }

    fn count(&mut self, now: [usize; 2]) {
        let totals = [&self.shared.id_count, &self.shared.partition_count];
        for ((total, before), now) in totals.into_iter().zip(self.counted).zip(now) {
            if now != before {
                total.fetch_add(now.wrapping_sub(before), Ordering::Relaxed);
            }
        }
        self.counted = now;
    }
}

impl Machine for TransactionShard {
    const TOPIC: &'static str = CoordinatorKind::TRANSACTION.topic;

    type Shared = Shared;
    type Loader = Loader;
    type Request = Request;

    fn replay(loader: &mut Loader, batch: &Batch<'_>) -> Result<(), LoadError> {
        loader.replay(batch)
    }

    fn start(loader: Loader, epoch: LeaderEpoch, shared: Arc<Shared>) -> Self {
        let shard = loader.finish(shared.settings, shared.context());
        for (id, _) in shard.iter().filter(|(_, it)| matches!(it.phase, Phase::Ending(_))) {
            let milestone = crate::milestone::INHERITED_TRANSACTIONS;
            tracing::debug!(milestone, ?id, "sending a transaction's markers again");
        }
        let (askers, next_ticket, endings, counted) = Default::default();
        let mut this = Self { shard, shared, epoch, askers, next_ticket, endings, counted };
        this.count([this.shard.id_count(), this.shard.partition_count()]);
        this
    }

    fn handle(&mut self, request: Request) {
        // A send fails if the asker has stopped waiting, and then nobody needs the answer.
        match request {
            Request::Command(id, command, asker) => {
                if matches!(command, Command::Init { .. }) && self.shared.is_nearly_full() {
                    self.shared.room_wanted.notify_one();
                }
                let ticket = Ticket(self.next_ticket);
                self.next_ticket = self.next_ticket.wrapping_add(1);
                self.askers.insert(ticket.0, asker);
                self.act(|shard, context| shard.handle(&id, command, ticket, context));
            }
            Request::Describe(id, asker) => drop(asker.send(self.shard.get(&id).cloned())),
            Request::List(asker) => {
                let all = self.shard.iter().map(|(id, it)| Listed {
                    id: id.clone(),
                    producer: it.producer.id,
                    phase: it.phase,
                    started_ms: it.started_ms,
                });
                drop(asker.send(all.collect()));
            }
            Request::ListFinished(asker) => drop(asker.send(self.shard.finished().collect())),
            Request::Evict(it) => self.act(|shard, context| shard.evict(&it, context)),
            Request::Marked(id) => self.act(|shard, context| shard.marked(&id, context)),
        }
    }

    fn wake(&mut self, id: &str) {
        self.act(|shard, context| shard.wake(id, context));
    }

    /// The courier finds out for itself.
    fn forget_deleted_topics(&mut self) {}

    fn poll_batch(&mut self) -> Option<(ValidBatch, Option<Offset>)> {
        Some((self.shard.poll_batch(self.shared.partitions.now_ms())?, None))
    }

    fn appended(&mut self, outcome: Result<Offset, WriteError>) {
        self.act(|shard, context| shard.appended(outcome, context));
    }

    fn committed(&mut self, end: Offset) {
        self.act(|shard, context| shard.committed(end, context));
    }

    fn flush(&mut self, mut set_alarm: impl FnMut(Str, Option<Instant>)) {
        while let Some(effect) = self.shard.poll_effect() {
            match effect {
                Effect::Alarm(id, deadline) => set_alarm(id, deadline),
                Effect::Mark(id, ending) => self.endings.push((id, ending)),
                Effect::Answer(ticket, answer) => {
                    let asker = self.askers.remove(&ticket.0).expect("a ticket comes back once");
                    let coordinator_epoch = self.epoch.get();
                    drop(asker.send(answer.map(|grant| Granted { grant, coordinator_epoch })));
                }
            }
        }
    }

    fn poll_errand(&mut self) -> Option<BoxFuture<'static, Request>> {
        let ((id, ending), shared, epoch) = (self.endings.pop()?, self.shared.clone(), self.epoch);
        Some(Box::pin(async move {
            shared.courier.deliver(ending, epoch.get()).await;
            Request::Marked(id)
        }))
    }
}

impl Drop for TransactionShard {
    fn drop(&mut self) {
        self.count([0; 2]);
    }
}
