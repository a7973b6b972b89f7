//! The transaction coordinator's state machine: one transactional id and its latest transaction.
//!
//! A transaction ends in three steps, each of which is durable before the next begins: the decision
//! is recorded, a marker is written to each of its partitions, and it is recorded as complete. The
//! producer gets its reply after the first. A shard that is loaded in between sends the markers
//! again.
//!
//! Commands for one id run one at a time. Between the first step and the last they wait, where
//! Kafka would answer CONCURRENT_TRANSACTIONS and have the client back off.

// `metadata` is what is stored, `decide` how commands change it, and `machine` when.
mod decide;
mod eviction;
mod machine;
mod metadata;

use std::time::Duration;

pub use eviction::{IdleId, choose_evictions};
pub use machine::Transaction;
pub use metadata::{TransactionMetadata, TransactionState};
use ottla_protocol::Str;
use ottla_record::{Decision, Offset, ProducerId};

use crate::Producer;
use crate::runtime::{Access, Request};

/// The greatest epoch that a client is given. The one above it is kept for a last marker.
pub const MAX_EPOCH: i16 = i16::MAX - 1;

/// What a transactional id can be asked. It keeps the strings, so they must be copies, and not
/// slices of a request's frame.
#[derive(Clone, Debug)]
pub enum Command {
    /// Aborts an ongoing transaction, fences whoever held the id, and gives it to the sender.
    InitProducerId {
        /// How long each of the sender's transactions may stay open.
        timeout_ms: i32,
        /// The producer id and epoch that the sender had (KIP-360). If given, the command fails
        /// where another producer has taken over since.
        expected: Option<Producer>,
        /// An id that no producer has had, in case one is needed.
        new_producer_id: ProducerId,
    },
    /// Adds partitions to the ongoing transaction, or begins one with them.
    AddPartitions(Producer, Vec<(Str, i32)>),
    /// Asks which of these partitions are in the ongoing transaction (KIP-890).
    VerifyPartitions(Producer, Vec<(Str, i32)>),
    /// Commits or aborts.
    EndTxn {
        /// Whose transaction ends.
        producer: Producer,
        /// How it ends.
        decision: Decision,
        /// Whether the producer speaks version 2 of the protocol, and so goes on under the next
        /// epoch.
        bumps_epoch: bool,
        /// An id that no producer has had. Needed to bump from [`MAX_EPOCH`].
        new_producer_id: Option<ProducerId>,
    },
}

/// What a [`Command`] gives if it succeeds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The id and epoch that the producer goes on with.
    pub producer: Producer,
    /// An offset in the shard's log. The decision that ends the ongoing transaction will lie beyond
    /// it, and no earlier decision does.
    pub as_of: Offset,
    /// For each partition that was named, whether it is in the ongoing transaction.
    pub includes: Vec<bool>,
    /// Whether a record was committed for the command. If not, a coordinator that has been replaced
    /// without knowing it could have given this reply.
    pub is_recorded: bool,
}

/// What the shard's driver tells a transactional id.
#[derive(Debug)]
pub enum Task {
    /// Every marker of its [`PreparedTransaction`] is committed.
    Complete,
    /// It expires now, unless it has been used since it was listed as idle.
    Evict(IdleId),
}

/// A decision that is committed. The shard's driver has to write its markers, however long that
/// takes, and then run [`Task::Complete`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreparedTransaction {
    /// What the markers are stamped with.
    pub producer: Producer,
    /// What the markers say.
    pub decision: Decision,
    /// Where the decision ends in the shard's log. See [`Reply::as_of`].
    pub decided_at: Offset,
    /// Where the markers go.
    pub partitions: Vec<(Str, i32)>,
}

/// The settings of all transactions of a node.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The longest timeout that a producer may ask for.
    pub max_timeout: Duration,
    /// How long an id without an ongoing transaction is remembered.
    pub id_expiration: Duration,
}

impl Command {
    fn partitions(&self) -> &[(Str, i32)] {
        match self {
            Self::AddPartitions(_, named) | Self::VerifyPartitions(_, named) => named,
            Self::InitProducerId { .. } | Self::EndTxn { .. } => &[],
        }
    }
}

impl Request for Command {
    /// Even a verification waits for uncommitted writes: one of them may end the transaction.
    fn access(&self) -> Access {
        Access::Serial
    }

    fn held_bytes(&self) -> usize {
        let names = self.partitions().iter().map(|(topic, _)| topic.len()).sum::<usize>();
        size_of::<Self>() + size_of_val(self.partitions()) + names
    }
}
