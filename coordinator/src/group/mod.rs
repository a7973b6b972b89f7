//! The group coordinator's state machine: one group's offsets and its members.
//!
//! Heartbeats, deadlines and the joins of a classic rebalance live only in memory. All else changes
//! by replay.

mod classic;
pub mod command;
mod commits;
mod consumer;
mod context;
mod membership;
mod offsets;
mod record;
mod removal;
#[cfg(feature = "replay-check")]
mod replay_check;
mod settings;
mod subscription;
mod views;

use std::convert::Infallible;
use std::time::Instant;

use command::{Command, Reply};
use context::GroupContext;
use membership::Membership;
use offsets::Offsets;
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, ProducerId};
use record::Record;
pub use settings::{ConsumerTiming, GroupOverrides, Settings};
pub use views::GroupSummary;

use crate::runtime::{
    AfterCommit, Environment, Event, RETRY_AFTER, RawRecord, RecordOrigin, Shard, StateMachine,
    Usage, entry_bytes,
};
use crate::{CoordinatorError, LoadError};

/// One group, of either protocol or of none.
#[derive(Debug, Default)]
pub struct Group {
    offsets: Offsets,
    membership: Membership,
    /// When its offsets are next checked against their retention. Set by its first event.
    next_expiration: Option<Instant>,
}

/// The upkeep of a group.
#[derive(Debug)]
pub enum Task {
    /// Removes the offsets that have outlived their retention, and the group if it is then empty.
    Expire,
    /// Removes the offsets of deleted topics, and gives a topic id to those that lack one.
    Prune,
}

impl Shard<Group> {
    /// Removes the offsets of deleted topics. Only groups that use a name for which
    /// `may_be_deleted` holds are searched for them.
    pub fn on_topics_deleted(
        &mut self,
        may_be_deleted: impl Fn(&str) -> bool,
        env: Environment<'_>,
    ) {
        // A group that is not idle may have an uncommitted offset of such a topic.
        let affected = self.iter_with_idleness().filter(|(_, group, is_idle)| {
            !is_idle || group.offsets.topics().any(|name| may_be_deleted(name))
        });
        for id in Vec::from_iter(affected.map(|(id, ..)| id.clone())) {
            self.run_task(&id, Task::Prune, env);
        }
    }
}

impl StateMachine for Group {
    type Settings = Settings;
    type Command = Command;
    type Reply = Reply;
    type Task = Task;
    type Action = Infallible;
    type Record = Record;

    fn decode(record: RawRecord) -> Result<Option<(Str, Record)>, LoadError> {
        Ok(Record::decode(record)?)
    }

    fn replay(&mut self, record: Record, origin: RecordOrigin) {
        match record {
            Record::Offset { topic, partition, value } => {
                self.offsets.replay(&topic, partition, value, origin.transaction);
            }
            Record::Classic(value) => self.membership.replay_classic(value),
            Record::Consumer(record) => self.membership.replay_consumer(record),
        }
    }

    fn replay_marker(&mut self, producer: ProducerId, decision: Decision) {
        self.offsets.end_transaction(producer, decision);
    }

    fn admit(
        command: &Command,
        queued: Option<usize>,
        env: Environment<'_>,
    ) -> Result<(), CoordinatorError> {
        if queued.is_some() || !command.may_create_group() {
            Ok(())
        } else if !env.has_room_for_key {
            let message = "This broker coordinates as many groups as its settings allow.";
            Err(CoordinatorError::new(ErrorCode::POLICY_VIOLATION, message))
        } else if !env.has_room_to_grow {
            Err(CoordinatorError::group_memory_full())
        } else {
            Ok(())
        }
    }

    fn handle_command(
        &mut self,
        command: &Command,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        let result = self.dispatch(command, cx);
        self.after_handling(cx);
        result
    }

    fn handle_event(&mut self, event: &Event<Task>, cx: &mut GroupContext<'_>) -> AfterCommit {
        let mut next = AfterCommit::Nothing;
        match event {
            Event::Loaded => {
                self.membership.on_loaded(cx);
                cx.enqueue(Task::Prune);
            }
            Event::Timer(fired_at) => {
                next = self.membership.on_timer(*fired_at, cx);
                if self.next_expiration.take_if(|due| *due <= cx.now()).is_some() {
                    cx.enqueue(Task::Expire);
                }
            }
            Event::Written(result) => {
                self.membership.on_written(result, cx);
                if result.is_err() {
                    cx.wake_by(cx.now() + RETRY_AFTER);
                }
            }
            Event::Task(Task::Expire) => next = self.expire(cx),
            Event::Task(Task::Prune) => next = self.prune(cx),
        }
        self.after_handling(cx);
        next
    }

    fn exists(&self) -> bool {
        !matches!(self.membership, Membership::Simple) || !self.offsets.is_empty()
    }

    /// Costs the same in a group of any size.
    fn usage(&self, id: &str) -> Usage {
        let held_bytes = self.offsets.held_bytes() + self.membership.held_bytes();
        Usage { keys: 1, size: entry_bytes::<Self>() + id.len() + held_bytes }
    }
}

impl Group {
    fn dispatch(
        &mut self,
        command: &Command,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        let reply = match command {
            Command::JoinGroup(join) => return self.membership.join(join, cx),
            Command::SyncGroup(sync) => return self.membership.sync(sync, cx),
            Command::DeleteOffsets(delete) => return self.delete_offsets(delete, cx),
            Command::DeleteGroup(_) => return self.delete(cx),
            Command::Heartbeat(beat) => {
                self.membership.heartbeat(beat, cx).map(Reply::Heartbeat)?
            }
            Command::LeaveGroup(leave) => Reply::LeaveGroup(self.membership.leave(leave, cx)),
            Command::ConsumerHeartbeat(beat) => {
                let response = self.membership.consumer_heartbeat(beat, cx)?;
                Reply::ConsumerHeartbeat(response.ok_or_else(|| self.not_found("consumer"))?)
            }
            Command::CommitOffsets(commit) => Reply::CommitOffsets(self.commit(commit, cx)?),
            Command::FetchOffsets(fetch) => Reply::FetchOffsets(self.fetch(fetch, cx)?),
            Command::DescribeClassic(_) => Reply::DescribeClassic(self.describe_classic(cx)?),
            Command::DescribeConsumer(_) => Reply::DescribeConsumer(self.describe_consumer(cx)?),
        };
        Ok(AfterCommit::Reply(reply))
    }

    fn after_handling(&mut self, cx: &mut GroupContext<'_>) {
        self.membership.drop_vacant_classic();
        let interval = cx.settings.retention_check_interval;
        cx.wake_by(*self.next_expiration.get_or_insert(cx.now() + interval));
    }

    fn member_count(&self) -> usize {
        self.membership.member_count()
    }

    /// For a request that needs a group of this `kind`.
    fn not_found(&self, kind: &str) -> CoordinatorError {
        let code = ErrorCode::GROUP_ID_NOT_FOUND;
        match self.exists() {
            true => CoordinatorError::new(code, format_args!("The group is not a {kind} group.")),
            false => CoordinatorError::new(code, "The group does not exist."),
        }
    }
}
