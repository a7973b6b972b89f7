//! What coordinators and leaders say to each other. Between nodes it is postcard, one frame each.

use serde::{Deserialize, Serialize};

/// The most partitions that one call names, so that it fits a frame.
pub(super) const MAX_PARTITIONS: usize = 1024;
pub(super) const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Answered by a [`Verdict`].
    Enlist(Enlistment),
    /// Answered by one of Kafka's error codes for each target.
    Mark(Markers),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Enlistment {
    pub(super) id: String,
    pub(super) producer: (i64, i16),
    /// Otherwise it only asks.
    pub(super) adds: bool,
    pub(super) partitions: Vec<(String, i32)>,
}

/// The error is one of Kafka's codes.
pub(super) type Verdict = Result<Vouched, i16>;

#[derive(Serialize, Deserialize)]
pub(super) struct Vouched {
    pub(super) as_of: i64,
    pub(super) coordinator_epoch: i32,
    pub(super) includes: Vec<bool>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Markers {
    pub(super) producer: (i64, i16),
    pub(super) commits: bool,
    pub(super) coordinator_epoch: i32,
    pub(super) decided_at: i64,
    pub(super) targets: Vec<Target>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) topic: String,
    pub(super) index: i32,
    /// A later leader would not know that a delayed marker is late.
    pub(super) leader_epoch: i32,
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(message, Vec::new()).expect("plain values always encode")
}
