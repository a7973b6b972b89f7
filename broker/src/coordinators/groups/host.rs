//! Gives a shard of groups its clocks, its topics and the way back to those who ask.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ottla_coordinator::{
    Answer, Command, Context, Effect, GroupSummary, LoadError, Loader, Refusal, Settings, Shard,
    Ticket, WriteError,
};
use ottla_network::Host;
use ottla_protocol::list_groups::ListedGroup;
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Batch, LeaderEpoch, Offset, ValidBatch};
use tokio::sync::oneshot;

use super::topics::TopicVersions;
use crate::config::{Config, OFFSETS_TOPIC};
use crate::coordinators::Machine;
use crate::coordinators::transactions::Marking;
use crate::partitions::Partitions;

#[expect(clippy::large_enum_variant, reason = "nearly every request is a command")]
pub(super) enum Request {
    Command(Str, Command, oneshot::Sender<Result<Answer, Refusal>>),
    Mark(Marking, oneshot::Sender<Result<(), ErrorCode>>),
    List(oneshot::Sender<Vec<ListedGroup>>),
    Summarize(oneshot::Sender<Vec<GroupSummary>>),
}

pub(super) struct Shared {
    pub(super) write_timeout: Duration,
    host: Host,
    partitions: Arc<Partitions>,
    settings: Settings,
    max_groups: usize,
    max_held_bytes: usize,
    /// Over all shards.
    group_count: AtomicUsize,
    held_bytes: AtomicUsize,
    topics: TopicVersions,
}

pub(super) struct GroupShard {
    shard: Shard,
    shared: Arc<Shared>,
    /// Who waits for an answer, by ticket.
    askers: BTreeMap<usize, oneshot::Sender<Result<Answer, Refusal>>>,
    markers: BTreeMap<usize, oneshot::Sender<Result<(), ErrorCode>>>,
    next_ticket: usize,
    epoch: LeaderEpoch,
    /// For each marker that has yet to be polled.
    decided_at: VecDeque<Option<Offset>>,
    /// Its part of the node's counts.
    counted_groups: usize,
    counted_bytes: usize,
}

impl Shared {
    pub(super) fn new(host: Host, partitions: Arc<Partitions>, config: &Config) -> Self {
        let groups = &config.groups;
        let settings = Settings {
            initial_rebalance_delay: groups.initial_rebalance_delay,
            min_session_timeout: groups.min_session_timeout,
            max_session_timeout: groups.max_session_timeout,
            max_classic_members: groups.max_classic_members,
            consumer_session_timeout: groups.consumer_session_timeout,
            consumer_heartbeat_interval: groups.consumer_heartbeat_interval,
            max_consumer_members: groups.max_consumer_members,
            offsets_retention: groups.offsets_retention,
            retention_check_interval: groups.retention_check_interval,
            max_offset_metadata_bytes: groups.max_offset_metadata_bytes,
        };
        Self {
            write_timeout: groups.commit_timeout,
            host,
            partitions,
            settings,
            max_groups: groups.max_groups,
            max_held_bytes: groups.max_group_bytes,
            group_count: 0.into(),
            held_bytes: 0.into(),
            topics: TopicVersions::default(),
        }
    }

    pub(super) fn group_usage(&self) -> f64 {
        self.group_count.load(Ordering::Relaxed) as f64 / self.max_groups.max(1) as f64
    }

    pub(super) fn memory_usage(&self) -> f64 {
        self.held_bytes.load(Ordering::Relaxed) as f64 / self.max_held_bytes.max(1) as f64
    }

    fn in_context<T>(&self, action: impl FnOnce(Context<'_>) -> T) -> T {
        let time = self.partitions.time();
        action(Context {
            now: tokio::time::Instant::now().into_std(),
            wall_ms: time.stamp_ms,
            expiry_ms: time.expiry_ms,
            topics: &self.topics.of(self.partitions.image()),
            timing: &|group| {
                self.partitions
                    .with_image(|image| crate::config::consumer_timing(image.group_settings(group)))
            },
            random: &|| self.host.random_bytes(),
            has_room_for_group: self.group_count.load(Ordering::Relaxed) < self.max_groups,
            has_room_to_grow: self.held_bytes.load(Ordering::Relaxed) < self.max_held_bytes,
        })
    }
}

impl GroupShard {
    fn act(&mut self, action: impl FnOnce(&mut Shard, Context<'_>)) {
        self.shared.in_context(|context| action(&mut self.shard, context));
        self.count(self.shard.group_count(), self.shard.held_bytes());
    }

    fn ticket(&mut self) -> Ticket {
        self.next_ticket = self.next_ticket.wrapping_add(1);
        Ticket(self.next_ticket)
    }

    fn mark(&mut self, marking: Marking, ticket: Ticket) -> Result<(), ErrorCode> {
        if marking.leader_epoch.is_some_and(|epoch| epoch != self.epoch) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        self.shard.mark(marking.producer, marking.marker, ticket).map_err(|it| it.code)?;
        self.decided_at.push_back(marking.decided_at);
        Ok(())
    }

    fn count(&mut self, groups: usize, bytes: usize) {
        for (total, counted, now) in [
            (&self.shared.group_count, &mut self.counted_groups, groups),
            (&self.shared.held_bytes, &mut self.counted_bytes, bytes),
        ] {
            if now != *counted {
                total.fetch_add(now.wrapping_sub(*counted), Ordering::Relaxed);
                *counted = now;
            }
        }
    }
}

impl Machine for GroupShard {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    type Shared = Shared;
    type Loader = Loader;
    type Request = Request;

    fn replay(loader: &mut Loader, batch: &Batch<'_>) -> Result<(), LoadError> {
        loader.replay(batch)
    }

    fn start(loader: Loader, epoch: LeaderEpoch, shared: Arc<Shared>) -> Self {
        let shard = shared.in_context(|context| loader.finish(shared.settings.clone(), context));
        let mut this = Self {
            shard,
            shared,
            askers: BTreeMap::new(),
            markers: BTreeMap::new(),
            next_ticket: 0,
            epoch,
            decided_at: VecDeque::new(),
            counted_groups: 0,
            counted_bytes: 0,
        };
        this.count(this.shard.group_count(), this.shard.held_bytes());
        this
    }

    fn handle(&mut self, request: Request) {
        // A send fails if the asker has stopped waiting, and then nobody needs the answer.
        match request {
            Request::Command(group, command, asker) => {
                let ticket = self.ticket();
                self.askers.insert(ticket.0, asker);
                self.act(|shard, context| shard.handle(&group, command, ticket, context));
            }
            Request::Mark(marking, asker) => {
                let Ticket(ticket) = self.ticket();
                match self.mark(marking, Ticket(ticket)) {
                    Ok(()) => drop(self.markers.insert(ticket, asker)),
                    Err(code) => drop(asker.send(Err(code))),
                }
            }
            Request::List(asker) => drop(asker.send(self.shard.list().collect())),
            Request::Summarize(asker) => {
                self.act(|shard, context| {
                    drop(asker.send(shard.summaries(context.topics).collect()))
                });
            }
        }
    }

    fn wake(&mut self, group: &str) {
        self.act(|shard, context| shard.wake(group, context));
    }

    fn forget_deleted_topics(&mut self) {
        self.act(Shard::forget_deleted_topics);
    }

    fn poll_batch(&mut self) -> Option<(ValidBatch, Option<Offset>)> {
        let batch = self.shard.poll_batch(self.shared.partitions.now_ms())?;
        let decided_at = self.decided_at.pop_front_if(|_| batch.header().is_control()).flatten();
        Some((batch, decided_at))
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
                Effect::Alarm(group, deadline) => set_alarm(group, deadline),
                Effect::Marked(ticket, outcome) => {
                    let asker = self.markers.remove(&ticket.0).expect("a ticket comes back once");
                    let _nobody_may_be_waiting = asker.send(outcome.map_err(|it| it.code));
                }
                Effect::Answer(ticket, answer) => {
                    let asker = self.askers.remove(&ticket.0).expect("a ticket comes back once");
                    drop(asker.send(answer));
                }
            }
        }
    }
}

impl Drop for GroupShard {
    fn drop(&mut self) {
        self.count(0, 0);
    }
}
