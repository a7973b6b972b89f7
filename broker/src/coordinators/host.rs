//! Connects a shard to its node: the clocks and limits, and those who wait for its replies.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::runtime::{
    Effect, Environment, Loader, PendingBatch, ReplyToken, Shard, StateMachine, Usage,
};
use ottla_ids::LeaderEpoch;
use ottla_protocol::Str;

use super::handle::{ReplySender, ShardRequest};
use super::metadata::DeletedTopics;
use super::runtime::CoordinatorRuntime;
use super::timers::Timers;
use crate::config::CoordinatorKind;

/// What a node has to supply in order to run a [`StateMachine`].
pub(super) trait Coordinator: Send + Sync + 'static {
    const KIND: &'static CoordinatorKind;

    type Machine: StateMachine;

    fn settings(&self) -> <Self::Machine as StateMachine>::Settings;

    /// Does what the state machine of `key` has asked for, and gives the task that tells it so.
    /// Runs beside the shard, whose partition is in `epoch`, and is cancelled if that is unloaded.
    fn perform(
        &self,
        key: &Str,
        action: <Self::Machine as StateMachine>::Action,
        epoch: LeaderEpoch,
    ) -> impl Future<Output = <Self::Machine as StateMachine>::Task> + Send;

    /// Called before the shard takes its first request.
    fn on_loaded(_shard: &Shard<Self::Machine>) {}

    /// Called for the topics that are deleted after the shard was loaded.
    fn on_topics_deleted(
        _shard: &mut Shard<Self::Machine>,
        _deleted: &DeletedTopics,
        _env: Environment<'_>,
    ) {
    }
}

/// A loaded shard. No method blocks.
pub(super) struct ShardHost<'a, C: Coordinator> {
    shard: Shard<C::Machine>,
    runtime: &'a CoordinatorRuntime<C>,
    commands: Waiters<<C::Machine as StateMachine>::Reply>,
    markers: Waiters<()>,
    /// Its part of the node's usage.
    counted: Usage,
}

/// Those who wait for a reply, by token.
struct Waiters<T> {
    senders: BTreeMap<usize, ReplySender<T>>,
    next_token: usize,
}

/// The sum of the usage of a coordinator's shards on this node.
///
/// Shards on different threads may each take the last room, so a limit can be passed by one
/// command for each thread.
pub(super) struct NodeUsage {
    pub(super) limits: Usage,
    keys: AtomicUsize,
    size: AtomicUsize,
}

impl<'a, C: Coordinator> ShardHost<'a, C> {
    pub(super) fn new(loader: Loader<C::Machine>, runtime: &'a CoordinatorRuntime<C>) -> Self {
        let settings = runtime.coordinator.settings();
        let shard = runtime.with_environment(|env| loader.finish(settings, env));
        C::on_loaded(&shard);
        let counted = shard.usage();
        runtime.usage.replace(Usage::default(), counted);
        Self { shard, runtime, commands: Waiters::new(), markers: Waiters::new(), counted }
    }

    pub(super) fn handle(&mut self, request: ShardRequest<C::Machine>) {
        match request {
            ShardRequest::Command(key, command, sender) => {
                let token = self.commands.add(sender);
                self.update(|shard, env| shard.handle(&key, command, token, env));
            }
            ShardRequest::Task(key, task) => {
                self.update(|shard, env| shard.run_task(&key, task, env))
            }
            ShardRequest::Marker(marker, sender) => {
                self.shard.write_marker(marker, self.markers.add(sender));
            }
            ShardRequest::Read(read) => self.runtime.with_environment(|env| read(&self.shard, env)),
        }
    }

    /// Lets `change` work on the shard, and then brings the node's usage up to date.
    pub(super) fn update(&mut self, change: impl FnOnce(&mut Shard<C::Machine>, Environment<'_>)) {
        self.runtime.with_environment(|env| change(&mut self.shard, env));
        self.runtime.usage.replace(self.counted, self.shard.usage());
        self.counted = self.shard.usage();
    }

    pub(super) fn poll_batch(&mut self) -> Option<PendingBatch> {
        self.shard.poll_batch(self.runtime.partitions.now_ms())
    }

    /// Sends the replies that are ready, sets `timers`, and hands each action to `start_action`.
    pub(super) fn flush(
        &mut self,
        timers: &mut Timers,
        mut start_action: impl FnMut(Str, <C::Machine as StateMachine>::Action),
    ) {
        while let Some(effect) = self.shard.poll_effect() {
            match effect {
                Effect::Reply(token, reply) => self.commands.reply(token, reply),
                Effect::MarkerWritten(token, written) => self.markers.reply(token, written),
                Effect::Timer(key, deadline) => timers.set(key, deadline),
                Effect::Action(key, action) => start_action(key, action),
            }
        }
    }
}

impl<C: Coordinator> Drop for ShardHost<'_, C> {
    fn drop(&mut self) {
        self.runtime.usage.replace(self.counted, Usage::default());
    }
}

impl<T> Waiters<T> {
    fn new() -> Self {
        Self { senders: BTreeMap::new(), next_token: 0 }
    }

    fn add(&mut self, sender: ReplySender<T>) -> ReplyToken {
        self.next_token = self.next_token.wrapping_add(1);
        self.senders.insert(self.next_token, sender);
        ReplyToken(self.next_token)
    }

    fn reply(&mut self, ReplyToken(token): ReplyToken, reply: Result<T, CoordinatorError>) {
        let sender = self.senders.remove(&token).expect("a token comes back once");
        let _nobody_may_be_waiting = sender.send(reply);
    }
}

impl NodeUsage {
    pub(super) fn new(limits: Usage) -> Self {
        Self { limits, keys: AtomicUsize::new(0), size: AtomicUsize::new(0) }
    }

    pub(super) fn total(&self) -> Usage {
        Usage { keys: self.keys.load(Ordering::Relaxed), size: self.size.load(Ordering::Relaxed) }
    }

    /// The share of the limit on keys that is in use.
    pub(super) fn key_ratio(&self) -> f64 {
        self.total().keys as f64 / self.limits.keys.max(1) as f64
    }

    /// The share of the limit on size that is in use.
    pub(super) fn size_ratio(&self) -> f64 {
        self.total().size as f64 / self.limits.size.max(1) as f64
    }

    /// Changes one shard's part of the sum.
    fn replace(&self, old: Usage, new: Usage) {
        for (total, old, new) in
            [(&self.keys, old.keys, new.keys), (&self.size, old.size, new.size)]
        {
            if old != new {
                total.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
            }
        }
    }
}
