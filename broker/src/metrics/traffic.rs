//! The bytes of batches that went into and out of one topic.

use std::sync::Arc;

use super::Counter;

/// Clones share the counts.
#[derive(Clone, Default)]
pub(crate) struct Traffic(Arc<Counts>);

#[derive(Default)]
struct Counts {
    bytes_in: Counter,
    bytes_out: Counter,
}

impl Traffic {
    pub(crate) fn count_in(&self, bytes: usize) {
        self.0.bytes_in.add(bytes as u64);
    }

    pub(crate) fn count_out(&self, bytes: usize) {
        self.0.bytes_out.add(bytes as u64);
    }

    pub(crate) fn bytes_in(&self) -> u64 {
        self.0.bytes_in.get()
    }

    pub(crate) fn bytes_out(&self) -> u64 {
        self.0.bytes_out.get()
    }
}
