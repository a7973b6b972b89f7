//! A set of partitions that wait for a loop's attention.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Mutex, MutexGuard};

use tokio::sync::Notify;

use super::PartitionId;

/// Any thread adds to it, and one loop empties it. It holds each partition once.
#[derive(Default)]
pub(crate) struct PendingPartitions {
    ids: Mutex<BTreeSet<PartitionId>>,
    grown: Notify,
}

impl PendingPartitions {
    pub(crate) fn add(&self, id: PartitionId) {
        if self.lock().insert(id) {
            self.grown.notify_one();
        }
    }

    /// Resolves if a partition has been added since it last did.
    pub(crate) async fn grown(&self) {
        self.grown.notified().await;
    }

    pub(crate) fn take(&self) -> BTreeSet<PartitionId> {
        mem::take(&mut self.lock())
    }

    /// Returns what the loop has not finished with, and does not wake it.
    pub(crate) fn put_back(&self, mut ids: BTreeSet<PartitionId>) {
        self.lock().append(&mut ids);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<PartitionId>> {
        self.ids.lock().expect("no panic while the set is held")
    }
}
