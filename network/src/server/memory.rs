//! How a server's memory is shared out.

use super::budget::Budget;

/// Frames up to each of these sizes have a reserve for when the budget has run out: one for
/// heartbeats and fetches, and one for the writes of a usual producer.
pub(super) const RESERVED_FRAME_BYTES: [usize; 2] = [64 << 10, 2 << 20];

pub(super) struct Memory {
    pub(super) budget: Budget,
    pub(super) reserves: [Budget; 2],
    /// Counts, a second time, what `budget` holds for replies. Those are charged whether or not
    /// they fit, so only closing connections bounds them.
    pub(super) backlog: Budget,
}

impl Memory {
    pub(super) fn new(bytes: usize) -> Self {
        let reserve_bytes = bytes / 8;
        Self {
            budget: Budget::new(bytes - 2 * reserve_bytes),
            reserves: [(); 2].map(|()| Budget::new(reserve_bytes)),
            backlog: Budget::new(bytes),
        }
    }

    pub(super) fn is_short(&self) -> bool {
        self.budget.is_short() || self.reserves.iter().any(Budget::is_short)
    }
}
