//! Rare branches, which are marked in the log with the field `milestone` for the simulator. Outside
//! the API promise.

/// A replay extended a segment with batches that only the ring had.
pub const RING_RESTORES: &str = "batches restored from the ring";
