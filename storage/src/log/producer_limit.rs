//! The bound on the producers that a log remembers.
//!
//! Forgetting a producer that may still retry would store its batch twice. So at the bound it is
//! the newcomer that waits, until others have been idle for long enough. Copies and recovery are
//! never refused, so a copy of a log remembers all that the original does.

use super::Log;

/// A log may remember this many producers, however many the others of its data directory do.
const ASSURED_PRODUCERS: usize = 16;

impl Log {
    /// How many producers without an open transaction it remembers, and its
    /// [own limit](crate::LogOptions::max_producers).
    pub fn producers_and_limit(&self) -> (usize, usize) {
        (self.producers.idle_count(), self.options.max_producers)
    }

    /// If the log is within an eighth of its own limit or of its data directory's, forgets enough
    /// producers to be out of that, the longest idle first. Counts them.
    ///
    /// Only those go that were last seen before `idle_since_ms`, or that have no batch to retry.
    pub fn make_room_for_producers(&mut self, idle_since_ms: i64) -> usize {
        let over = |count: usize, limit: usize| count.saturating_sub(limit - limit.div_ceil(8));
        let count = self.producers.idle_count();
        let (in_data_dir, data_dir_limit) = self.shared.dir.data_dir().producers_and_limit();
        let for_data_dir = match over(in_data_dir, data_dir_limit) {
            0 => 0,
            surplus => surplus.min(over(count, self.share_of_producers())),
        };
        let surplus = over(count, self.options.max_producers).max(for_data_dir);
        let evicted = if surplus > 0 { self.producers.evict(surplus, idle_since_ms) } else { 0 };
        if evicted > 0 {
            self.checkpoints.note_change();
            self.recount_producers();
        }
        evicted
    }

    pub(super) fn has_room_for_producer(&self) -> bool {
        let count = self.producers.idle_count();
        let (in_data_dir, data_dir_limit) = self.shared.dir.data_dir().producers_and_limit();
        count < self.options.max_producers
            && (in_data_dir < data_dir_limit || count < self.share_of_producers())
    }

    fn share_of_producers(&self) -> usize {
        self.shared.dir.data_dir().share_of_producers().max(ASSURED_PRODUCERS)
    }
}
