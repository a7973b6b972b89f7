//! Handlers that write, read and delete the records of partitions.

pub(super) mod delete_records;
pub(super) mod describe_producers;
pub(super) mod discard_damaged_records;
pub(super) mod fetch;
pub(super) mod leaders;
pub(super) mod list_offsets;
pub(super) mod offset_for_leader_epoch;
pub(super) mod produce;
