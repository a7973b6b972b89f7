//! Ottla's group and transaction coordinators: their state machines, and the runtime under both.
//!
//! This crate is internal to Ottla and outside its API promise: any release may change its items.
//! Its records are stable, and every later release reads them.
//!
//! | Module | Holds |
//! |---|---|
//! | [`runtime`] | What all coordinators need: queues, writes, replay, replies and timers |
//! | [`group`] | The state machine of one group, in `__consumer_offsets` |
//! | [`transaction`] | The state machine of one transactional id, in `__transaction_state` |
//!
//! Nothing here does I/O, reads a clock or draws a random number. The caller passes those in as a
//! [`runtime::Environment`].

mod error;
pub mod group;
mod limits;
mod pattern;
pub mod runtime;
pub mod transaction;

pub use error::{CoordinatorError, LoadError, WriteError};
use ottla_record::ProducerId;
pub use pattern::Pattern;

/// A producer id and epoch. A greater epoch fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    /// What logs know the producer by.
    pub id: ProducerId,
    /// Rises when the producer is replaced, and under version 2 of the transaction protocol
    /// (KIP-890) with each transaction.
    pub epoch: i16,
}
