//! A shard of transactions, with one id.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_coordinator::Ticket;
use ottla_coordinator::transaction::{
    Command, Context, Effect, Ending, Loader, MAX_EPOCH, Phase, Producer, Settings, Shard,
};
use ottla_protocol::ErrorCode;
use ottla_record::Decision::{self, Abort, Commit};
use ottla_record::{Batch, Offset, ProducerId};

const ID: &str = "id";
const TIMEOUT: Duration = Duration::from_secs(10);
const SETTINGS: Settings =
    Settings { max_timeout: TIMEOUT, id_expiration: Duration::from_secs(3600) };

type Answer = Result<Producer, ErrorCode>;

struct Desk {
    shard: Shard,
    context: Context,
    log: Vec<Bytes>,
    committed: usize,
    alarm: Option<Instant>,
    answers: VecDeque<Answer>,
    /// The markers that are out.
    ending: Option<Ending>,
}

fn first(epoch: i16) -> Producer {
    Producer { id: ProducerId::new(1), epoch }
}

fn init(claim: Option<Producer>, spare: i64) -> Command {
    Command::Init { timeout_ms: TIMEOUT.as_millis() as i32, claim, spare: ProducerId::new(spare) }
}

fn add(producer: Producer) -> Command {
    Command::Add(producer, vec![("t".into(), 0), ("t".into(), 1)])
}

fn end(producer: Producer, decision: Decision, bumps: bool) -> Command {
    Command::End { producer, decision, bumps, spare: Some(ProducerId::new(99)) }
}

impl Desk {
    /// With a transaction of `first(0)` open.
    fn open() -> Self {
        let context = Context {
            now: Instant::now(),
            wall_ms: 1_000_000,
            expiry_ms: Some(1_000_000),
            has_room_for_id: true,
            has_room_for_partitions: true,
        };
        let (log, committed, alarm, answers, ending) = Default::default();
        let shard = Loader::default().finish(SETTINGS, context);
        let mut desk = Self { shard, context, log, committed, alarm, answers, ending };
        assert_eq!(desk.call(init(None, 1)), Ok(first(0)));
        desk.call(add(first(0))).unwrap();
        desk
    }

    fn send(&mut self, command: Command) {
        self.drive(|shard, now| shard.handle(&ID.into(), command, Ticket(0), now));
    }

    fn commit(&mut self) {
        while self.committed < self.log.len() {
            self.committed += 1;
            let end = Offset::new(self.committed as i64);
            self.drive(|shard, now| shard.committed(end, now));
        }
    }

    /// Commits and marks until there is nothing left to do. Gives the last markers.
    fn settle(&mut self) -> Option<(Producer, Decision)> {
        self.commit();
        let ending = self.ending.take()?;
        self.drive(|shard, now| shard.marked(ID, now));
        self.settle().or(Some((ending.producer, ending.decision)))
    }

    fn call(&mut self, command: Command) -> Answer {
        self.send(command);
        self.settle();
        self.answers.pop_front().expect("no answer")
    }

    fn pass(&mut self, time: Duration) {
        self.context.now += time;
        self.context.wall_ms += time.as_millis() as i64;
        self.context.expiry_ms = Some(self.context.wall_ms);
        if self.alarm.take_if(|at| *at <= self.context.now).is_some() {
            self.drive(|shard, now| shard.wake(ID, now));
        }
    }

    fn fail_over(&mut self) {
        self.log.truncate(self.committed);
        let mut loader = Loader::default();
        self.log.iter().for_each(|batch| loader.replay(&Batch::parse(batch).unwrap()).unwrap());
        (self.shard, self.alarm, self.ending) = (loader.finish(SETTINGS, self.context), None, None);
        self.drive(|_, _| ());
    }

    fn phase(&self) -> Option<Phase> {
        self.shard.get(ID).map(|it| it.phase)
    }

    fn drive(&mut self, call: impl FnOnce(&mut Shard, Context)) {
        call(&mut self.shard, self.context);
        while let Some(batch) = self.shard.poll_batch(self.context.wall_ms) {
            self.log.push(batch.to_bytes());
            self.shard.appended(Ok(Offset::new(self.log.len() as i64)), self.context);
        }
        while let Some(effect) = self.shard.poll_effect() {
            match effect {
                Effect::Answer(_, answer) => self.answers.push_back(answer.map(|it| it.producer)),
                Effect::Alarm(_, at) => self.alarm = at,
                Effect::Mark(_, ending) => assert_eq!(self.ending.replace(ending), None),
            }
        }
    }
}

#[test]
fn a_decision_is_committed_before_it_is_told_to_anyone() {
    let mut desk = Desk::open();
    desk.send(end(first(0), Commit, false));
    assert!(desk.answers.is_empty() && desk.ending.is_none());
    desk.commit();
    assert_eq!(desk.answers.pop_front(), Some(Ok(first(0))));
    assert_eq!(desk.ending.as_ref().map(|it| it.partitions.len()), Some(2));

    desk.send(add(first(0)));
    desk.commit();
    assert!(desk.answers.is_empty(), "the next began before the markers were written");
    desk.settle();
    assert_eq!((desk.phase(), desk.answers.len()), (Some(Phase::Open), 1));
}

#[test]
fn a_new_coordinator_finishes_what_was_decided() {
    for bumps in [false, true] {
        let (mut desk, next) = (Desk::open(), first(bumps.into()));
        desk.send(end(first(0), Commit, bumps));
        desk.commit();
        desk.answers.clear();
        desk.fail_over();

        assert_eq!(desk.settle(), Some((next, Commit)));
        assert_eq!(desk.call(end(first(0), Commit, bumps)), Ok(next));
        assert_eq!(desk.call(end(first(0), Abort, bumps)), Err(ErrorCode::INVALID_TXN_STATE));
    }
}

#[test]
fn a_late_end_cannot_end_the_next_transaction() {
    let mut desk = Desk::open();
    assert_eq!(desk.call(end(first(0), Commit, true)), Ok(first(1)));
    desk.call(add(first(1))).unwrap();
    assert_eq!(desk.call(end(first(0), Commit, true)), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(desk.phase(), Some(Phase::Open));
}

#[test]
fn a_successor_waits_for_the_abort_and_the_zombie_cannot_return() {
    let mut desk = Desk::open();
    desk.send(init(None, 2));
    desk.commit();
    assert!(desk.answers.is_empty());
    assert_eq!(desk.settle(), Some((first(1), Abort)));
    assert_eq!(desk.answers.pop_front(), Some(Ok(first(2))));
    for command in [add(first(0)), end(first(0), Commit, true), init(Some(first(0)), 3)] {
        assert_eq!(desk.call(command), Err(ErrorCode::PRODUCER_FENCED));
    }
}

#[test]
fn a_timeout_runs_from_the_start_also_across_a_failover() {
    let mut desk = Desk::open();
    desk.pass(TIMEOUT / 2);
    desk.call(Command::Add(first(0), vec![("u".into(), 0)])).unwrap();
    desk.fail_over();
    desk.pass(TIMEOUT / 2);
    assert_eq!(desk.settle(), Some((first(1), Abort)));
    assert_eq!(desk.call(init(Some(first(0)), 2)), Ok(first(1)));
}

#[test]
fn without_room_a_transaction_gets_only_a_few_partitions() {
    let mut desk = Desk::open();
    let up_to = |count| Command::Add(first(0), (0..count).map(|it| ("t".into(), it)).collect());
    desk.context.has_room_for_partitions = false;
    desk.call(up_to(8)).unwrap();
    assert_eq!(desk.call(up_to(9)), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));

    desk.fail_over();
    assert_eq!(desk.shard.partition_count(), 8);
    desk.call(end(first(0), Commit, false)).unwrap();
    desk.settle();
    assert_eq!(desk.shard.partition_count(), 0);
}

#[test]
fn an_idle_id_expires_for_good() {
    let mut desk = Desk::open();
    desk.call(end(first(0), Commit, false)).unwrap();
    desk.pass(SETTINGS.id_expiration);
    desk.settle();
    desk.fail_over();
    assert_eq!(desk.shard.id_count(), 0);
    assert_eq!(desk.call(add(first(0))), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));

    desk.context.has_room_for_id = false;
    assert_eq!(desk.call(init(None, 2)), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));

    desk.context.has_room_for_id = true;
    let renewed = desk.call(init(Some(first(0)), 2));
    assert_eq!(renewed.map(|it| it.id), Ok(ProducerId::new(2)));
    assert_eq!(desk.call(init(Some(first(0)), 3)), renewed, "a repeat was not recognised");
}

#[test]
fn the_last_epoch_is_followed_by_a_new_id() {
    let mut desk = Desk::open();
    for epoch in 0..MAX_EPOCH {
        assert_eq!(desk.call(end(first(epoch), Abort, true)), Ok(first(epoch + 1)));
    }
    desk.call(add(first(MAX_EPOCH))).unwrap();
    desk.send(end(first(MAX_EPOCH), Commit, true));
    assert_eq!(desk.settle(), Some((first(i16::MAX), Commit)));

    let renewed = Ok(Producer { id: ProducerId::new(99), epoch: 0 });
    assert_eq!(desk.answers.pop_front(), Some(renewed));
    assert_eq!(desk.call(end(first(MAX_EPOCH), Commit, true)), renewed);
}
