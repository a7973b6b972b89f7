//! Taking a log out from under its lock, for blocking work that needs all of it.

use std::mem;
use std::sync::Arc;

use super::Log;
use crate::segment::Span;

impl Log {
    /// Gives the log away, for instance to be truncated on another thread, and leaves a placeholder
    /// until [`Self::take_back`].
    ///
    /// The placeholder is empty, refuses appends, resets and deletions, begins no work and ignores
    /// work that ends. If the log is dropped instead of given back, the placeholder is out of use
    /// for good.
    #[must_use = "give it to `Log::take_back`"]
    pub fn lend(&mut self) -> Self {
        let placeholder = Self {
            shared: Arc::clone(&self.shared),
            is_placeholder: true,
            options: self.options.clone(),
            recovery: self.recovery.clone(),
            generation: self.generation,
            spans: vec![Span::empty(self.new_segment(self.start))],
            sealed_bytes: 0,
            obsolete: Vec::new(),
            start: self.start,
            stored_start: self.start,
            committed: self.start,
            cleaned: self.start,
            recompact_from: None,
            tombstones_held_from: None,
            longest_compaction_ms: 0,
            compaction_guard: Arc::default(),
            jitter_seed: self.jitter_seed,
            epochs: Default::default(),
            producers: Default::default(),
            unreplicated_txns: Default::default(),
            unread: Vec::new(),
            recent: Default::default(),
            reader: Default::default(),
            roll_is_due: false,
            durable: self.start,
            durable_tail: None,
            // The syncer's queue holds the log's owner, and so will find the placeholder.
            sync_is_requested: self.sync_is_requested,
            counted_producers: 0,
            written_behind_until: self.start,
            checkpoints: Default::default(),
        };
        mem::replace(self, placeholder)
    }

    /// Ends a loan. Options that were set meanwhile stay in effect.
    ///
    /// # Panics
    /// If this is not the placeholder of `log`.
    pub fn take_back(&mut self, mut log: Self) {
        assert!(self.is_placeholder && Arc::ptr_eq(&self.shared, &log.shared), "it is another log");
        log.sync_is_requested = self.sync_is_requested;
        log.options = self.options.clone();
        *self = log;
    }

    /// Whether this only stands in for a log that has been [lent](Self::lend).
    pub fn is_lent(&self) -> bool {
        self.is_placeholder
    }
}
