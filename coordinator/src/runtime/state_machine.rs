//! What a coordinator implements to run on the runtime.

use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Instant;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, Offset, ProducerId};

use super::{Environment, EventContext, RawRecord};
use crate::{CoordinatorError, LoadError};

/// The state of one key, such as a group or a transactional id. The default is a key that has no
/// records.
///
/// A handler may change what lives only in memory, such as a deadline. It changes the rest by
/// writing records, which come back through [`Self::replay`] once they are committed.
pub trait StateMachine: Debug + Default + Send + 'static {
    /// What the operator has chosen.
    type Settings: Clone + Debug + Send + Sync;
    /// What a client asks of a key.
    type Command: Request;
    /// What a command gives if it succeeds.
    type Reply: Debug + Send;
    /// Work that no client waits for. A key queues at most one of each variant.
    type Task: Debug + Send;
    /// What the shard's driver has to do outside the log.
    type Action: Debug + Send;
    /// A decoded record.
    type Record;

    /// Gives a record and its key, or `None` for a type of record that this release does not know.
    ///
    /// # Errors
    /// If the record is damaged, or only a later release can read its value.
    fn decode(record: RawRecord) -> Result<Option<(Str, Self::Record)>, LoadError>;

    /// Applies a committed record. Compaction may have removed any that a later one replaces.
    fn replay(&mut self, record: Self::Record, origin: RecordOrigin);

    /// Applies the marker of a transaction that has written records for this key.
    fn replay_marker(&mut self, _producer: ProducerId, _decision: Decision) {}

    /// Decides whether `command` may join its key's queue. `queued` is the length of that queue,
    /// or `None` if the shard does not hold the key.
    ///
    /// # Errors
    /// What the client is told, if the command would take the node past a limit.
    fn admit(
        command: &Self::Command,
        queued: Option<usize>,
        env: Environment<'_>,
    ) -> Result<(), CoordinatorError>;

    /// Carries out a client's command.
    ///
    /// # Errors
    /// What the client is told. The records that were written to `cx` are discarded.
    fn handle_command(
        &mut self,
        command: &Self::Command,
        cx: &mut EventContext<'_, Self>,
    ) -> Result<AfterCommit<Self::Reply>, CoordinatorError>;

    /// Reacts to anything but a command.
    fn handle_event(
        &mut self,
        event: &Event<Self::Task>,
        cx: &mut EventContext<'_, Self>,
    ) -> AfterCommit;

    /// Whether commands that are not reads have to stay in the queue for now. Events pass them.
    fn is_paused(&self) -> bool {
        false
    }

    /// Whether there is anything to remember. If not, the key is dropped once its queue is idle.
    fn exists(&self) -> bool;

    /// What `key` counts for against the node's limits. Called after every event.
    fn usage(&self, key: &str) -> Usage;
}

/// What the runtime has to know of a command in order to queue it.
pub trait Request: Debug + Send {
    /// Which writes it waits for.
    fn access(&self) -> Access;

    /// Roughly the memory that it holds while it waits.
    fn held_bytes(&self) -> usize;

    /// What its client is told if its records do not fit in a batch.
    fn too_large_code(&self) -> ErrorCode {
        ErrorCode::UNKNOWN_SERVER_ERROR
    }
}

/// Which uncommitted writes of its key a command waits for. It sees committed state only, so it
/// must wait for each write that could change its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Writes nothing and waits for nothing, not even for the queue.
    Read,
    /// Waits for serial and exclusive writes. Only exclusive work depends on its own write, so any
    /// number of these can be uncommitted at once.
    Pipelined,
    /// Waits for serial and exclusive writes, and everything but reads waits for its own.
    Serial,
    /// Like [`Self::Serial`], but waits for pipelined writes too.
    Exclusive,
}

/// What happens to a key besides its commands.
#[derive(Debug)]
pub enum Event<T> {
    /// The whole log has been replayed.
    Loaded,
    /// The key's timer fired at this time. Deadlines after it have not been missed, even if they
    /// have passed by now: the heartbeats that would move them may still be in the queue.
    Timer(Instant),
    /// The key's serial or exclusive write has been replayed, or is certainly not in the log.
    /// Comes before anything in the queue.
    Written(Result<(), CoordinatorError>),
    /// Runs with [`Access::Exclusive`].
    Task(T),
}

/// What the runtime does once a handler's records are committed, or at once if there are none.
#[derive(Debug)]
pub enum AfterCommit<R = Infallible> {
    /// Sends this reply.
    Reply(R),
    /// Calls the handler again, ahead of the queue. The handler must have written a record.
    Repeat,
    /// Nothing. A command's handler must have [deferred](EventContext::defer_reply) its reply.
    Nothing,
}

/// The batch that a record comes from.
#[derive(Clone, Copy, Debug)]
pub struct RecordOrigin {
    /// Set if the record counts only once this producer's transaction commits.
    pub transaction: Option<ProducerId>,
    /// The offset after the batch.
    pub batch_end: Offset,
}

/// Use of the two limits that a node has for each coordinator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Counts towards [`Environment::has_room_for_key`].
    pub keys: usize,
    /// Counts towards [`Environment::has_room_to_grow`]: bytes for groups, and partitions for
    /// transactions.
    pub size: usize,
}
