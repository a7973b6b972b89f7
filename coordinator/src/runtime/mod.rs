//! The coordinator runtime: all that is the same for groups and for transactions.
//!
//! A [`Shard`] holds the keys of one partition of a coordinator's topic, with a [`StateMachine`]
//! for each. A command takes this way through it:
//!
//! 1. It waits in its key's queue until no uncommitted write could change its outcome.
//! 2. The state machine handles it, which yields records and a reply.
//! 3. The records join those of other keys in a batch, which the caller appends to the log.
//! 4. Once the batch is committed, the records are replayed into the state machine. Only replay
//!    changes what is durable, so live state equals what a [`Loader`] builds from the log.
//! 5. The reply is released.
//!
//! One task drives a shard. After each call it takes out what it has to do, with
//! [`Shard::poll_batch`] and [`Shard::poll_effect`].

mod context;
mod environment;
mod loader;
mod open_transactions;
mod processor;
mod queue;
mod record;
mod shard;
mod state_machine;
mod writes;

use std::time::Duration;

pub use context::{EventContext, ReplyToken};
pub use environment::{Environment, Topic, Topics};
pub use loader::Loader;
pub use record::RawRecord;
pub(crate) use shard::entry_bytes;
pub use shard::{Effect, Shard};
pub use state_machine::{Access, AfterCommit, Event, RecordOrigin, Request, StateMachine, Usage};
pub use writes::{PendingBatch, TxnMarker};

/// How soon a state machine tries a write of its own again, after the log has refused it.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The partition that holds `key` out of `partitions`. As in Kafka, it is
/// decided by Java's hash of the key. Stored records are found by it, so it never changes.
///
/// # Panics
/// If `partitions` is 0.
pub fn partition_of(key: &str, partitions: usize) -> usize {
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

/// A client's timeout, which counts as zero if it is negative.
pub(crate) fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}
