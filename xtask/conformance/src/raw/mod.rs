//! Scenarios that speak the protocol directly, to pin error codes and field values.

pub(crate) mod batches;
pub(crate) mod classic_groups;
pub(crate) mod cluster;
pub(crate) mod commits;
pub(crate) mod configs;
pub(crate) mod connections;
pub(crate) mod consumer_groups;
pub(crate) mod features;
pub(crate) mod fetch;
pub(crate) mod group_admin;
pub(crate) mod idempotence;
pub(crate) mod lifecycle;
mod member;
pub(crate) mod metadata;
pub(crate) mod offsets;
pub(crate) mod produce;
pub(crate) mod sessions;
pub(crate) mod topics;
pub(crate) mod transactions;
pub(crate) mod versions;
