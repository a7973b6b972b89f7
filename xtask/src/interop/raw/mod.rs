//! Scenarios that speak the protocol directly, to pin error codes and field values.

pub(super) mod batches;
pub(super) mod classic_groups;
pub(super) mod cluster;
pub(super) mod commits;
pub(super) mod configs;
pub(super) mod connections;
pub(super) mod consumer_groups;
pub(super) mod fetch;
pub(super) mod group_admin;
pub(super) mod idempotence;
pub(super) mod lifecycle;
mod member;
pub(super) mod metadata;
pub(super) mod offsets;
pub(super) mod produce;
pub(super) mod sessions;
pub(super) mod topics;
pub(super) mod transactions;
pub(super) mod versions;
