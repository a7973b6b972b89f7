//! One transactional id on the runtime: its commands, its markers and its deadline.

use std::time::{Duration, Instant};

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, Offset};

use super::decide::{Transition, decide};
use super::metadata::{from_record, to_record};
use super::{
    Command, IdleId, PreparedTransaction, Reply, Settings, Task, TransactionMetadata,
    TransactionState,
};
use crate::runtime::{
    AfterCommit, Environment, Event, EventContext, RETRY_AFTER, RawRecord, RecordOrigin,
    ReplyToken, Shard, StateMachine, Usage, millis,
};
use crate::{CoordinatorError, LoadError, limits};

type TransactionContext<'a> = EventContext<'a, Transaction>;

/// The state of one transactional id.
#[derive(Debug)]
pub struct Transaction {
    /// Changed only by replay.
    metadata: Option<TransactionMetadata>,
    /// Where the batch that holds `metadata` ends.
    batch_end: Offset,
    /// When it times out, completes or expires, whichever its state calls for. `None` while its
    /// markers are being written.
    deadline: Option<Instant>,
    /// The reply to the command whose record is uncommitted. It lacks the record's offset.
    deferred: Option<(ReplyToken, Reply)>,
}

impl Shard<Transaction> {
    /// The ids with no transaction or command under way.
    pub fn idle_ids(&self) -> impl Iterator<Item = IdleId> {
        let idle = self.iter_with_idleness().filter(|(.., is_idle)| *is_idle);
        idle.filter_map(|(id, transaction, _)| transaction.as_idle(id))
    }
}

impl Default for Transaction {
    fn default() -> Self {
        Self { metadata: None, batch_end: Offset::ZERO, deadline: None, deferred: None }
    }
}

impl StateMachine for Transaction {
    type Settings = Settings;
    type Command = Command;
    type Reply = Reply;
    type Task = Task;
    type Action = PreparedTransaction;
    type Record = Option<TransactionMetadata>;

    fn decode(record: RawRecord) -> Result<Option<(Str, Self::Record)>, LoadError> {
        from_record(record)
    }

    fn replay(&mut self, metadata: Self::Record, origin: RecordOrigin) {
        let before = self.state();
        (self.metadata, self.batch_end) = (metadata, origin.batch_end);
        // Adding a partition must not restart the transaction's timeout.
        if [before, self.state()] != [Some(TransactionState::Ongoing); 2] {
            self.deadline = None;
        }
    }

    fn admit(
        command: &Command,
        queued: Option<usize>,
        env: Environment<'_>,
    ) -> Result<(), CoordinatorError> {
        match queued {
            Some(limits::WAITING_PER_ID..) => Err(ErrorCode::CONCURRENT_TRANSACTIONS.into()),
            // Clients retry this, and there is room again once idle ids are evicted.
            None if matches!(command, Command::InitProducerId { .. }) && !env.has_room_for_key => {
                Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.into())
            }
            _ => Ok(()),
        }
    }

    fn handle_command(
        &mut self,
        command: &Command,
        cx: &mut TransactionContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        // The timer may be late, and a transaction that has timed out must not commit.
        self.act_on_deadline(cx);
        if cx.has_records() {
            return Ok(AfterCommit::Repeat);
        }
        Ok(match decide(self.metadata(), command, cx.settings, cx.env)? {
            Transition::None => {
                let metadata = self.metadata().expect("no command succeeds for an unknown id");
                AfterCommit::Reply(self.reply_to(command, metadata))
            }
            Transition::Final(next) => {
                self.deferred = Some((cx.defer_reply(), self.reply_to(command, &next)));
                write(Some(next), cx);
                AfterCommit::Nothing
            }
            Transition::Intermediate(next) => {
                write(Some(next), cx);
                AfterCommit::Repeat
            }
        })
    }

    fn handle_event(
        &mut self,
        event: &Event<Task>,
        cx: &mut TransactionContext<'_>,
    ) -> AfterCommit {
        match event {
            Event::Loaded => self.enter_state(cx),
            Event::Written(result) => self.on_written(result, cx),
            Event::Timer(_) => {}
            Event::Task(Task::Complete) => self.deadline = Some(cx.now()),
            Event::Task(Task::Evict(listed)) => {
                if self.as_idle(cx.key).as_ref() == Some(listed) {
                    self.deadline = Some(cx.now());
                }
            }
        }
        self.act_on_deadline(cx);
        AfterCommit::Nothing
    }

    fn is_paused(&self) -> bool {
        matches!(self.state(), Some(TransactionState::Prepare(_)))
    }

    fn exists(&self) -> bool {
        self.metadata.is_some()
    }

    /// A long id counts for several.
    fn usage(&self, id: &str) -> Usage {
        Usage {
            keys: id.len().div_ceil(limits::SHORT_ID_BYTES).max(1),
            size: self.metadata().map_or(0, TransactionMetadata::partition_count),
        }
    }
}

impl Transaction {
    /// What is committed for the id.
    pub fn metadata(&self) -> Option<&TransactionMetadata> {
        self.metadata.as_ref()
    }

    fn state(&self) -> Option<TransactionState> {
        self.metadata().map(|metadata| metadata.state)
    }

    fn as_idle(&self, id: &Str) -> Option<IdleId> {
        let metadata = self.metadata()?;
        let commit_began_ms = match metadata.state {
            TransactionState::Complete(Decision::Commit) => Some(metadata.started_ms),
            TransactionState::Complete(Decision::Abort) | TransactionState::Empty => None,
            TransactionState::Ongoing | TransactionState::Prepare(_) => return None,
        };
        Some(IdleId { id: id.clone(), commit_began_ms, updated_ms: metadata.updated_ms })
    }

    fn reply_to(&self, command: &Command, metadata: &TransactionMetadata) -> Reply {
        let includes = |(topic, index): &(Str, i32)| metadata.includes(topic, *index);
        Reply {
            producer: metadata.producer,
            as_of: self.batch_end,
            includes: command.partitions().iter().map(includes).collect(),
            is_recorded: false,
        }
    }

    fn on_written(
        &mut self,
        result: &Result<(), CoordinatorError>,
        cx: &mut TransactionContext<'_>,
    ) {
        if result.is_ok() {
            self.enter_state(cx);
        } else if self.is_due(cx.now()) {
            self.deadline = Some(cx.now() + RETRY_AFTER);
        }
        if let Some((token, reply)) = self.deferred.take() {
            let reply = Reply { as_of: self.batch_end, is_recorded: true, ..reply };
            cx.reply(token, result.clone().map(|()| reply));
        }
    }

    /// Sets the deadline of the state that replay has left, or has its markers written.
    fn enter_state(&mut self, cx: &mut TransactionContext<'_>) {
        let Some(metadata) = &self.metadata else { return };
        let (since_ms, timeout) = match metadata.state {
            TransactionState::Ongoing => (metadata.started_ms, millis(metadata.timeout_ms)),
            TransactionState::Empty | TransactionState::Complete(_) => {
                (metadata.updated_ms, cx.settings.id_expiration)
            }
            TransactionState::Prepare(decision) => {
                let partitions = metadata.partitions.iter().flat_map(|(topic, indexes)| {
                    indexes.iter().map(|&index| (topic.clone(), index))
                });
                return cx.emit(PreparedTransaction {
                    producer: metadata.producer,
                    decision,
                    decided_at: self.batch_end,
                    partitions: partitions.collect(),
                });
            }
        };
        // Another node's clock may have set `since_ms`, so it may shorten the wait but not prolong
        // it. While this node distrusts its own clock, the whole timeout begins anew.
        let spent_ms = cx.env.expiry_ms.map_or(0, |now_ms| now_ms.saturating_sub(since_ms));
        let spent = Duration::from_millis(spent_ms.try_into().unwrap_or(0));
        self.deadline.get_or_insert(cx.now() + timeout.saturating_sub(spent));
    }

    /// Times out, completes or expires if the deadline has come, and otherwise sets the timer.
    fn act_on_deadline(&self, cx: &mut TransactionContext<'_>) {
        let (Some(metadata), Some(deadline)) = (&self.metadata, self.deadline) else { return };
        if !self.is_due(cx.now()) {
            return cx.wake_by(deadline);
        }
        let next = match metadata.state {
            TransactionState::Ongoing => Some(metadata.timed_out()),
            TransactionState::Prepare(decision) => Some(metadata.completed(decision)),
            TransactionState::Empty | TransactionState::Complete(_) => None,
        };
        write(next, cx);
    }

    fn is_due(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// With no `metadata`, writes the id's tombstone.
fn write(metadata: Option<TransactionMetadata>, cx: &mut TransactionContext<'_>) {
    let metadata = metadata.map(|it| TransactionMetadata { updated_ms: cx.env.wall_ms, ..it });
    cx.append(|id| to_record(id, metadata.as_ref()));
}
