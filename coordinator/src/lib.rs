//! Ottla's consumer groups and transactions: their state machines and their records.
//!
//! This crate is internal to Ottla and outside its API promise: any release may change its items.
//! Its records are stable, and every later release reads them.
//!
//! A [`Shard`] holds the groups of one partition of `__consumer_offsets`. A [`Command`] yields
//! records and an answer. Only replaying records changes what is durable, and the answer waits until
//! they are committed, which is when they are replayed. A [`Loader`] builds a shard by the same
//! replay. Heartbeats, deadlines and the gathering of a rebalance stay outside the log.
//! [`transaction`] does the same for one partition of `__transaction_state`.
//!
//! Nothing here does I/O, reads a clock or draws a random number: a [`Context`] brings those in. One
//! thread drives a shard, and after each call takes out what it has to do, with
//! [`Shard::poll_effect`] and [`Shard::poll_batch`].

// `shard` decides when a group's work runs, `group` what it means, and the two protocols the rest.
mod classic;
pub mod command;
mod consumer;
mod context;
mod group;
mod limits;
mod offsets;
mod pattern;
mod record;
mod shard;
mod subscription;
pub mod transaction;
mod turn;
mod writes;

#[doc(no_inline)]
pub use command::{Answer, Command, Refusal, Ticket};
pub use context::{ConsumerTiming, Context, Settings, Topic, Topics};
pub use group::GroupSummary;
pub use pattern::Pattern;
pub use record::LoadError;
pub use shard::{Effect, Loader, Shard, partition_of};
pub use writes::WriteError;
