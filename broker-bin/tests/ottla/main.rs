//! The `ottla` binary, run as a user would run it.

mod cluster;
mod consume;
mod deployment;
mod group;
mod harness;
mod log;
mod moves;
mod produce;
mod readme;
mod recover;
mod released;
mod security;
mod serve;
mod strays;
mod three_nodes;
mod topic;
mod txn;
mod usage;
