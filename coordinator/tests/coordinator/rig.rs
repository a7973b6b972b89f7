//! A shard with its log, clock and topics.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_coordinator::Producer;
use ottla_coordinator::WriteError;
use ottla_coordinator::group::command::{Reply, TypedCommand};
use ottla_coordinator::group::{Group, GroupOverrides, Settings};
use ottla_coordinator::runtime::{
    Effect, Environment, Loader, PendingBatch, ReplyToken, Shard, Topic, Topics, TxnMarker,
};
use ottla_protocol::{ErrorCode, Str, TopicId};
use ottla_record::{Batch, BatchBuilder, Compression, Decision, Marker, Offset};

pub(crate) const SESSION: Duration = Duration::from_secs(10);
pub(crate) const RETENTION: Duration = Duration::from_secs(3600);
pub(crate) const PARTITIONS: i32 = 6;

pub(crate) struct Rig {
    shard: Shard<Group>,
    pub(crate) world: World,
    /// Where commands go.
    pub(crate) group: Str,
    log: Vec<Bytes>,
    /// How many of the log's batches are committed.
    committed: usize,
    timers: BTreeMap<Str, Instant>,
    /// By token, whether the command is still to be answered.
    is_open: Vec<bool>,
    /// In the order in which they were given.
    pub(crate) replies: VecDeque<(usize, Result<Reply, ErrorCode>)>,
    pub(crate) is_disk_full: bool,
}

pub(crate) struct World {
    start: Instant,
    pub(crate) elapsed: Duration,
    draws: Cell<u128>,
    /// The id of the one topic, `t`.
    pub(crate) topic: Option<TopicId>,
    /// Whether a topic that is missing is only unknown to this node, and not deleted.
    pub(crate) is_behind: bool,
    /// How many partitions `t` has.
    pub(crate) partitions: i32,
    /// Topics without partitions, which only a pattern finds.
    pub(crate) nameless_topics: u32,
    pub(crate) has_room_for_key: bool,
    pub(crate) has_room_to_grow: bool,
    /// For the next shard that is loaded.
    pub(crate) settings: Settings,
}

pub(crate) fn topic_id(number: u8) -> TopicId {
    TopicId::from_bytes([number; 16])
}

fn settings() -> Settings {
    Settings {
        initial_rebalance_delay: Duration::ZERO,
        min_session_timeout: SESSION,
        max_session_timeout: SESSION,
        max_classic_members: 5,
        consumer_session_timeout: SESSION,
        consumer_heartbeat_interval: Duration::from_secs(1),
        max_consumer_members: 5,
        offsets_retention: RETENTION,
        retention_check_interval: Duration::from_secs(60),
        max_offset_metadata_bytes: 10,
        overrides: GroupOverrides(Arc::new(|_| Default::default())),
    }
}

impl World {
    pub(crate) fn new() -> Self {
        Self {
            start: Instant::now(),
            elapsed: Duration::ZERO,
            draws: Cell::new(1),
            topic: Some(topic_id(1)),
            is_behind: false,
            partitions: PARTITIONS,
            nameless_topics: 0,
            has_room_for_key: true,
            has_room_to_grow: true,
            settings: settings(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.start + self.elapsed
    }

    pub(crate) fn with<T>(&self, call: impl FnOnce(Environment<'_>) -> T) -> T {
        call(Environment {
            now: self.now(),
            wall_ms: 1_000_000 + self.elapsed.as_millis() as i64,
            expiry_ms: Some(1_000_000 + self.elapsed.as_millis() as i64),
            topics: self,
            random: &|| self.draws.replace(self.draws.get() + 1).to_be_bytes(),
            has_room_for_key: self.has_room_for_key,
            has_room_to_grow: self.has_room_to_grow,
        })
    }

    fn load(&self, log: &[Bytes]) -> Shard<Group> {
        let mut loader = Loader::default();
        log.iter().for_each(|batch| loader.replay(&Batch::parse(batch).unwrap()).unwrap());
        self.with(|env| loader.finish(self.settings.clone(), env))
    }
}

impl Topics for World {
    fn version(&self) -> u64 {
        self.topic.map_or(0, |id| id.to_bytes()[0].into())
    }

    fn by_name(&self, name: &str) -> Option<Topic<'_>> {
        self.all().find(|topic| topic.name == name)
    }

    fn by_id(&self, id: TopicId) -> Option<Topic<'_>> {
        let is_nameless = u128::from_be_bytes(id.to_bytes()) <= self.nameless_topics.into();
        let nameless = is_nameless.then_some(Topic { id, name: "", partitions: 0 });
        nameless.or_else(|| self.all().find(|topic| topic.id == id))
    }

    fn is_deleted(&self, id: TopicId) -> bool {
        !self.is_behind && self.by_id(id).is_none()
    }

    fn all(&self) -> Box<dyn Iterator<Item = Topic<'_>> + '_> {
        let named = self.topic.map(|id| Topic { id, name: "t", partitions: self.partitions });
        let id = |number| TopicId::from_bytes(u128::from(number).to_be_bytes());
        let nameless =
            (1..=self.nameless_topics).map(move |n| Topic { id: id(n), name: "", partitions: 0 });
        Box::new(named.into_iter().chain(nameless))
    }
}

impl Rig {
    pub(crate) fn new() -> Self {
        let world = World::new();
        Self {
            shard: world.load(&[]),
            world,
            group: "g".into(),
            log: Vec::new(),
            committed: 0,
            timers: BTreeMap::new(),
            is_open: Vec::new(),
            replies: VecDeque::new(),
            is_disk_full: false,
        }
    }

    /// Sends `command` to the group. What it writes is appended, but not committed.
    pub(crate) fn send(&mut self, command: impl TypedCommand) -> usize {
        let token = self.is_open.len();
        self.is_open.push(true);
        let group = self.group.clone();
        self.drive(|shard, now| shard.handle(&group, command.into(), ReplyToken(token), now));
        token
    }

    /// Ends a transaction, and commits everything.
    pub(crate) fn mark(&mut self, producer: Producer, decision: Decision) {
        let token = ReplyToken(self.is_open.len());
        self.is_open.push(true);
        let marker = TxnMarker { producer, marker: Marker::new(decision, 0), decided_at: None };
        self.drive(|shard, _| shard.write_marker(marker, token));
        self.commit_all();
    }

    /// `None` if the command has not been answered yet.
    pub(crate) fn reply<A: TypedCommand>(
        &mut self,
        token: usize,
    ) -> Option<Result<A::Reply, ErrorCode>> {
        let place = self.replies.iter().position(|(answered, _)| *answered == token)?;
        Some(self.replies.remove(place)?.1.map(A::unwrap_reply))
    }

    /// Sends `command`, commits everything, and expects an answer.
    pub(crate) fn call<A: TypedCommand>(&mut self, command: A) -> Result<A::Reply, ErrorCode> {
        let token = self.send(command);
        self.commit_all();
        self.reply::<A>(token).expect("no answer")
    }

    /// Tells whether there was a batch to commit.
    pub(crate) fn commit_one(&mut self) -> bool {
        let is_any = self.committed < self.log.len();
        self.committed += usize::from(is_any);
        let end = Offset::new(self.committed as i64);
        self.drive(|shard, now| shard.on_committed(end, now));
        is_any
    }

    pub(crate) fn commit_all(&mut self) {
        while self.commit_one() {}
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        self.world.elapsed += time;
        let now = self.world.now();
        while let Some((group, _)) = self.timers.extract_if(.., |_, at| *at <= now).next() {
            self.drive(|shard, now| shard.on_timer(&group, now));
        }
    }

    /// Lets `time` pass and commits what comes of it.
    pub(crate) fn wait(&mut self, time: Duration) {
        self.pass(time);
        self.commit_all();
    }

    pub(crate) fn on_topics_deleted(&mut self) {
        self.drive(|shard, now| shard.on_topics_deleted(|name| name == "t", now));
    }

    /// Hands the log to a new coordinator, with up to `kept` of its uncommitted batches.
    pub(crate) fn fail_over(&mut self, kept: usize) {
        self.log.truncate(self.committed + kept);
        self.committed = self.log.len();
        for (token, is_open) in self.is_open.iter_mut().enumerate().filter(|(_, open)| **open) {
            *is_open = false;
            self.replies.push_back((token, Err(ErrorCode::NOT_COORDINATOR)));
        }
        self.timers.clear();
        self.shard = self.world.load(&self.log);
        self.drive(|_, _| ());
    }

    /// Hands the log to a new coordinator, with one more record that an earlier release wrote.
    pub(crate) fn upgrade_with(&mut self, key: &[u8], value: &[u8]) {
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(0, Some(key), Some(value), &[]);
        self.log.push(batch.finish().unwrap().to_bytes());
        self.fail_over(self.log.len());
    }

    /// `classic` or `consumer`.
    pub(crate) fn group_type(&self) -> Option<Str> {
        self.shard.iter().next().map(|(id, group)| group.listed(id).group_type)
    }

    pub(crate) fn has_group(&self) -> bool {
        self.shard.iter().next().is_some()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.shard.usage().size
    }

    pub(crate) fn logged_bytes(&self) -> usize {
        self.log.iter().map(Bytes::len).sum()
    }

    pub(crate) fn unanswered(&self) -> usize {
        self.is_open.iter().filter(|is_open| **is_open).count()
    }

    /// Checks that the committed log rebuilds the shard, also once its first `compacted` batches
    /// have lost the records that later ones replace.
    pub(crate) fn check_replay(&self, compacted: usize) {
        let (old, new) = self.log[..self.committed].split_at(compacted.min(self.committed));
        let mut records: Vec<(Vec<u8>, Bytes)> = Vec::new();
        for batch in old {
            for record in Batch::parse(batch).unwrap().records(usize::MAX).unwrap().iter() {
                let record = record.unwrap();
                let key = record.key().unwrap().to_vec();
                records.retain(|(other, _)| *other != key);
                let Some(value) = record.value() else { continue };
                let headers =
                    record.headers().map(|(name, it)| (str::from_utf8(name).unwrap(), it));
                let mut alone = BatchBuilder::new(Compression::None);
                alone.push(0, Some(&key), Some(value), &Vec::from_iter(headers));
                records.push((key, alone.finish().unwrap().to_bytes()));
            }
        }
        let batches = records.into_iter().map(|(_, batch)| batch);
        let log: Vec<_> = batches.chain(new.iter().cloned()).collect();
        let loaded = self.world.load(&log);
        let [live, loaded] = [&self.shard, &loaded].map(|shard| {
            shard.iter().filter_map(|(id, group)| Some((id, group.replayed_state()?)))
        });
        assert!(live.eq(loaded), "replay differs");
    }

    fn drive(&mut self, call: impl FnOnce(&mut Shard<Group>, Environment<'_>)) {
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
                Effect::Reply(ReplyToken(token), reply) => {
                    assert!(std::mem::take(&mut self.is_open[token]), "answered twice");
                    self.replies.push_back((token, reply.map_err(|error| error.code)));
                }
                Effect::MarkerWritten(ReplyToken(token), outcome) => {
                    assert!(std::mem::take(&mut self.is_open[token]), "answered twice");
                    outcome.unwrap();
                }
                Effect::Timer(group, Some(at)) => drop(self.timers.insert(group, at)),
                Effect::Timer(group, None) => drop(self.timers.remove(&group)),
            }
        }
    }
}
