//! The transactions of one partition of `__transaction_state`.
//!
//! A transaction ends in three steps, each of which is durable before the next begins: the decision
//! is recorded, a marker is written to each of its partitions, and it is recorded as complete. The
//! producer is answered after the first. A shard that is loaded in between sends the markers again.
//!
//! Commands for one id run one at a time, against what is committed. While a transaction is ending
//! they wait, where Kafka would tell the client to back off and ask again.

// `state` is what is stored, `decide` how commands change it, and `shard` when.
mod decide;
mod eviction;
mod shard;
mod state;

use std::time::{Duration, Instant};

pub use eviction::{Finished, choose_evictions};
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, Offset, ProducerId};
pub use shard::{Loader, Shard};
pub use state::{Phase, Transaction};

use crate::Ticket;

/// The greatest epoch that a client is given. The one above it is kept for a last marker.
pub const MAX_EPOCH: i16 = i16::MAX - 1;

/// One incarnation of a producer. A greater epoch fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    /// What logs know it by.
    pub id: ProducerId,
    /// Rises when it is replaced, and under version 2 of the protocol with each transaction.
    pub epoch: i16,
}

/// What a transactional id can be asked. Its strings must be copies, as for a group's commands.
#[derive(Clone, Debug)]
pub enum Command {
    /// Aborts what is open, fences whoever held the id, and gives it to the sender.
    Init {
        /// How long each of its transactions may stay open.
        timeout_ms: i32,
        /// What the sender held it as. If given, it fails where someone else has taken over.
        claim: Option<Producer>,
        /// An id that nobody has had, in case one is needed.
        spare: ProducerId,
    },
    /// Adds partitions to the open transaction, or opens one with them.
    Add(Producer, Vec<(Str, i32)>),
    /// Asks which of these partitions are in the open transaction.
    Verify(Producer, Vec<(Str, i32)>),
    /// Commits or aborts.
    End {
        /// Who asks.
        producer: Producer,
        /// For what.
        decision: Decision,
        /// Whether it speaks version 2 of the protocol, and so goes on under the next epoch.
        bumps: bool,
        /// As for `Init`. Needed if it `bumps` from [`MAX_EPOCH`].
        spare: Option<ProducerId>,
    },
}

/// What a [`Command`] gives if it succeeds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What the sender goes on as.
    pub producer: Producer,
    /// A place in the shard's log. The decision that ends the open transaction will lie beyond it,
    /// and no earlier decision does.
    pub as_of: Offset,
    /// For each partition that was named, whether it is in the open transaction.
    pub includes: Vec<bool>,
    /// Whether a record was committed for it. If not, it is only as current as the shard.
    pub is_recorded: bool,
}

/// Something that a shard's driver has to do.
#[derive(Debug)]
pub enum Effect {
    /// Answer a command.
    Answer(Ticket, Result<Grant, ErrorCode>),
    /// Call [`Shard::wake`] for this id at this time or soon after, or with `None` not at all.
    /// Replaces its last alarm.
    Alarm(Str, Option<Instant>),
    /// Write these markers, however long that takes, and then call [`Shard::marked`] for this id.
    Mark(Str, Ending),
}

/// A decision that is committed, and has yet to reach its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    /// What the markers are stamped with.
    pub producer: Producer,
    /// What they say.
    pub decision: Decision,
    /// See [`Grant::as_of`].
    pub decided_at: Offset,
    /// Where they go.
    pub partitions: Vec<(Str, i32)>,
}

/// What the operator has chosen.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The longest timeout that a producer may ask for.
    pub max_timeout: Duration,
    /// How long an id without an open transaction is remembered.
    pub id_expiration: Duration,
}

/// The moment of a call.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// Never goes back.
    pub now: Instant,
    /// Milliseconds since 1970. Records are stamped with it.
    pub wall_ms: i64,
    /// A time that has certainly come, if one is known. It tells a new shard how much of each
    /// timeout is spent. Without it they all begin anew.
    pub expiry_ms: Option<i64>,
    /// Whether the node may take on one more id.
    pub has_room_for_id: bool,
    /// Whether its transactions may take on more partitions than the few that each is assured of.
    pub has_room_for_partitions: bool,
}

impl Command {
    /// Roughly the memory that it holds.
    fn weight(&self) -> usize {
        let (Self::Add(_, partitions) | Self::Verify(_, partitions)) = self else {
            return size_of::<Self>();
        };
        let names = partitions.iter().map(|(topic, _)| topic.len()).sum::<usize>();
        size_of::<Self>() + size_of_val(&**partitions) + names
    }
}
