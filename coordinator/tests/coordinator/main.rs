//! A shard, driven as the broker drives it, over a log in memory and a clock that is moved by hand.

mod bounds;
mod classic;
mod consumer;
mod conversion;
mod formats;
mod histories;
mod offsets;
mod requests;
mod rig;
mod runtime;
mod transactions;
