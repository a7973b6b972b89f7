//! A shard of transactions, with one id.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_coordinator::runtime::{Effect, Environment, Loader, PendingBatch, ReplyToken, Shard};
use ottla_coordinator::transaction::{
    Command, MAX_EPOCH, PreparedTransaction, Settings, Task, Transaction, TransactionState,
};
use ottla_coordinator::{Producer, WriteError};
use ottla_protocol::ErrorCode;
use ottla_record::Decision::{self, Abort, Commit};
use ottla_record::{Batch, Offset, ProducerId};

use crate::rig::World;

const ID: &str = "id";
const TIMEOUT: Duration = Duration::from_secs(10);
const SETTINGS: Settings =
    Settings { max_timeout: TIMEOUT, id_expiration: Duration::from_secs(3600) };

type Reply = Result<Producer, ErrorCode>;

struct Rig {
    shard: Shard<Transaction>,
    world: World,
    log: Vec<Bytes>,
    committed: usize,
    is_disk_full: bool,
    timer: Option<Instant>,
    replies: VecDeque<Reply>,
    /// The transaction whose markers are being written.
    prepared: Option<PreparedTransaction>,
}

fn first(epoch: i16) -> Producer {
    Producer { id: ProducerId::new(1), epoch }
}

fn init(expected: Option<Producer>, new_producer_id: i64) -> Command {
    Command::InitProducerId {
        timeout_ms: TIMEOUT.as_millis() as i32,
        expected,
        new_producer_id: ProducerId::new(new_producer_id),
    }
}

fn add(producer: Producer) -> Command {
    Command::AddPartitions(producer, vec![("t".into(), 0), ("t".into(), 1)])
}

fn end(producer: Producer, decision: Decision, bumps_epoch: bool) -> Command {
    Command::EndTxn { producer, decision, bumps_epoch, new_producer_id: Some(ProducerId::new(99)) }
}

impl Rig {
    /// With a transaction of `first(0)` open.
    fn open() -> Self {
        let world = World::new();
        let mut rig = Self {
            shard: world.with(|env| Loader::default().finish(SETTINGS, env)),
            world,
            log: Vec::new(),
            committed: 0,
            is_disk_full: false,
            timer: None,
            replies: VecDeque::new(),
            prepared: None,
        };
        assert_eq!(rig.call(init(None, 1)), Ok(first(0)));
        rig.call(add(first(0))).unwrap();
        rig
    }

    fn send(&mut self, command: Command) {
        self.drive(|shard, env| shard.handle(&ID.into(), command, ReplyToken(0), env));
    }

    fn run(&mut self, task: Task) {
        self.drive(|shard, env| shard.run_task(ID, task, env));
    }

    fn commit(&mut self) {
        while self.committed < self.log.len() {
            self.committed += 1;
            let end = Offset::new(self.committed as i64);
            self.drive(|shard, env| shard.on_committed(end, env));
        }
    }

    /// Commits and writes markers until there is nothing left to do. Gives the last markers.
    fn settle(&mut self) -> Option<(Producer, Decision)> {
        self.commit();
        let prepared = self.prepared.take()?;
        self.run(Task::Complete);
        self.settle().or(Some((prepared.producer, prepared.decision)))
    }

    fn call(&mut self, command: Command) -> Reply {
        self.send(command);
        self.settle();
        self.replies.pop_front().expect("no reply")
    }

    fn pass(&mut self, time: Duration) {
        self.world.elapsed += time;
        if self.timer.take_if(|at| *at <= self.world.now()).is_some() {
            self.drive(|shard, env| shard.on_timer(ID, env));
        }
    }

    fn fail_over(&mut self) {
        self.log.truncate(self.committed);
        let mut loader = Loader::default();
        self.log.iter().for_each(|batch| loader.replay(&Batch::parse(batch).unwrap()).unwrap());
        self.shard = self.world.with(|env| loader.finish(SETTINGS, env));
        (self.timer, self.prepared) = (None, None);
        self.drive(|_, _| ());
    }

    fn state(&self) -> Option<TransactionState> {
        Some(self.shard.get(ID)?.metadata()?.state)
    }

    fn drive(&mut self, call: impl FnOnce(&mut Shard<Transaction>, Environment<'_>)) {
        self.world.with(|env| {
            call(&mut self.shard, env);
            while let Some(PendingBatch { batch, .. }) = self.shard.poll_batch(env.wall_ms) {
                let mut outcome = Err(WriteError::Unavailable);
                if !self.is_disk_full {
                    self.log.push(batch.to_bytes());
                    outcome = Ok(Offset::new(self.log.len() as i64));
                }
                self.shard.on_appended(outcome, env);
            }
        });
        while let Some(effect) = self.shard.poll_effect() {
            match effect {
                Effect::Reply(_, reply) => {
                    self.replies.push_back(reply.map(|it| it.producer).map_err(|it| it.code));
                }
                Effect::Timer(_, at) => self.timer = at,
                Effect::Action(_, prepared) => assert_eq!(self.prepared.replace(prepared), None),
                Effect::MarkerWritten(..) => panic!("no marker was sent to this shard"),
            }
        }
    }
}

#[test]
fn a_decision_is_committed_before_it_is_told_to_anyone() {
    let mut rig = Rig::open();
    rig.send(end(first(0), Commit, false));
    assert!(rig.replies.is_empty() && rig.prepared.is_none());
    rig.commit();
    assert_eq!(rig.replies.pop_front(), Some(Ok(first(0))));
    assert_eq!(rig.prepared.as_ref().map(|it| it.partitions.len()), Some(2));

    rig.send(add(first(0)));
    rig.commit();
    assert!(rig.replies.is_empty(), "the next began before the markers were written");
    rig.settle();
    assert_eq!((rig.state(), rig.replies.len()), (Some(TransactionState::Ongoing), 1));
}

#[test]
fn a_new_coordinator_finishes_what_was_decided() {
    for bumps_epoch in [false, true] {
        let (mut rig, next) = (Rig::open(), first(bumps_epoch.into()));
        rig.send(end(first(0), Commit, bumps_epoch));
        rig.commit();
        rig.replies.clear();
        rig.fail_over();

        assert_eq!(rig.settle(), Some((next, Commit)));
        assert_eq!(rig.call(end(first(0), Commit, bumps_epoch)), Ok(next));
        assert_eq!(rig.call(end(first(0), Abort, bumps_epoch)), Err(ErrorCode::INVALID_TXN_STATE));
    }
}

#[test]
fn a_late_end_cannot_end_the_next_transaction() {
    let mut rig = Rig::open();
    assert_eq!(rig.call(end(first(0), Commit, true)), Ok(first(1)));
    rig.call(add(first(1))).unwrap();
    assert_eq!(rig.call(end(first(0), Commit, true)), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(rig.state(), Some(TransactionState::Ongoing));
}

#[test]
fn a_successor_waits_for_the_abort_and_the_zombie_cannot_return() {
    let mut rig = Rig::open();
    rig.send(init(None, 2));
    rig.commit();
    assert!(rig.replies.is_empty());
    assert_eq!(rig.settle(), Some((first(1), Abort)));
    assert_eq!(rig.replies.pop_front(), Some(Ok(first(2))));
    for command in [add(first(0)), end(first(0), Commit, true), init(Some(first(0)), 3)] {
        assert_eq!(rig.call(command), Err(ErrorCode::PRODUCER_FENCED));
    }
}

#[test]
fn a_timeout_runs_from_the_start_also_across_a_failover() {
    let mut rig = Rig::open();
    rig.pass(TIMEOUT / 2);
    rig.call(Command::AddPartitions(first(0), vec![("u".into(), 0)])).unwrap();
    rig.fail_over();
    rig.pass(TIMEOUT / 2);
    assert_eq!(rig.settle(), Some((first(1), Abort)));
    assert_eq!(rig.call(init(Some(first(0)), 2)), Ok(first(1)));
}

#[test]
fn a_transaction_that_has_timed_out_cannot_commit_though_its_timer_is_late() {
    let mut rig = Rig::open();
    rig.world.elapsed += TIMEOUT;
    rig.send(end(first(0), Commit, false));
    assert_eq!(rig.settle(), Some((first(1), Abort)));
    assert_eq!(rig.replies.pop_front(), Some(Err(ErrorCode::PRODUCER_FENCED)));
}

#[test]
fn adding_a_partition_does_not_restart_the_timeout_while_the_clock_is_distrusted() {
    let mut rig = Rig::open();
    rig.pass(TIMEOUT / 2);
    let command = Command::AddPartitions(first(0), vec![("u".into(), 0)]);
    rig.send(command);
    let end = Offset::new(rig.log.len() as i64);
    rig.drive(|shard, env| shard.on_committed(end, Environment { expiry_ms: None, ..env }));
    rig.pass(TIMEOUT / 2);
    assert_eq!(rig.settle(), Some((first(1), Abort)));
}

#[test]
fn a_completion_that_the_log_refuses_is_tried_again_while_commands_wait() {
    let mut rig = Rig::open();
    rig.send(end(first(0), Commit, false));
    rig.commit();
    rig.replies.clear();
    rig.send(add(first(0)));
    (rig.is_disk_full, rig.prepared) = (true, None);
    rig.run(Task::Complete);
    assert_eq!((rig.state(), rig.replies.len()), (Some(TransactionState::Prepare(Commit)), 0));

    rig.is_disk_full = false;
    rig.pass(Duration::from_secs(1));
    rig.commit();
    assert_eq!(rig.replies.pop_front(), Some(Ok(first(0))));
    assert_eq!(rig.state(), Some(TransactionState::Ongoing));
}

#[test]
fn only_so_many_commands_wait_for_one_id() {
    let mut rig = Rig::open();
    rig.send(end(first(0), Commit, false));
    (0..65).for_each(|_| rig.send(add(first(0))));
    assert_eq!(rig.replies, [Err(ErrorCode::CONCURRENT_TRANSACTIONS)]);
    rig.settle();
    assert_eq!(rig.replies.iter().filter(|reply| reply.is_ok()).count(), 65);
}

#[test]
fn an_idle_id_is_evicted_unless_it_was_used_after_it_was_listed() {
    let mut rig = Rig::open();
    assert_eq!(rig.shard.idle_ids().count(), 0);
    rig.call(end(first(0), Commit, false)).unwrap();
    let listed = rig.shard.idle_ids().next().unwrap();
    rig.pass(Duration::from_secs(1));
    rig.send(init(None, 2));
    rig.run(Task::Evict(listed));
    rig.commit();
    assert_eq!(rig.state(), Some(TransactionState::Empty));

    let listed = rig.shard.idle_ids().next().unwrap();
    rig.run(Task::Evict(listed));
    rig.commit();
    assert_eq!((rig.state(), rig.shard.usage().keys), (None, 0));
}

#[test]
fn without_room_a_transaction_gets_only_a_few_partitions() {
    let mut rig = Rig::open();
    let up_to =
        |count| Command::AddPartitions(first(0), (0..count).map(|it| ("t".into(), it)).collect());
    rig.world.has_room_to_grow = false;
    rig.call(up_to(8)).unwrap();
    assert_eq!(rig.call(up_to(9)), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));

    rig.fail_over();
    assert_eq!(rig.shard.usage().size, 8);
    rig.call(end(first(0), Commit, false)).unwrap();
    rig.settle();
    assert_eq!(rig.shard.usage().size, 0);
}

#[test]
fn an_idle_id_expires_for_good() {
    let mut rig = Rig::open();
    rig.call(end(first(0), Commit, false)).unwrap();
    rig.pass(SETTINGS.id_expiration);
    rig.settle();
    rig.fail_over();
    assert_eq!(rig.shard.usage().keys, 0);
    assert_eq!(rig.call(add(first(0))), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));

    rig.world.has_room_for_key = false;
    assert_eq!(rig.call(init(None, 2)), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));

    rig.world.has_room_for_key = true;
    let renewed = rig.call(init(Some(first(0)), 2));
    assert_eq!(renewed.map(|it| it.id), Ok(ProducerId::new(2)));
    assert_eq!(rig.call(init(Some(first(0)), 3)), renewed, "a repeat was not recognised");
}

#[test]
fn the_last_epoch_is_followed_by_a_new_id() {
    let mut rig = Rig::open();
    for epoch in 0..MAX_EPOCH {
        assert_eq!(rig.call(end(first(epoch), Abort, true)), Ok(first(epoch + 1)));
    }
    rig.call(add(first(MAX_EPOCH))).unwrap();
    rig.send(end(first(MAX_EPOCH), Commit, true));
    assert_eq!(rig.settle(), Some((first(i16::MAX), Commit)));

    let renewed = Ok(Producer { id: ProducerId::new(99), epoch: 0 });
    assert_eq!(rig.replies.pop_front(), Some(renewed));
    assert_eq!(rig.call(end(first(MAX_EPOCH), Commit, true)), renewed);
}
