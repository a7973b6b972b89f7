//! Turning requests away from partitions on which they would only wait, before any lock is taken.

use std::sync::atomic::{AtomicU8, Ordering};

use ottla_replication::NotLeading;

use super::{DataDir, Partition, PartitionError};

/// Which of a directory's partitions serve reads and writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    All,
    /// The node's metadata is out of date, and any other replica may have taken over.
    SoleReplicas,
    /// The disk is hung. Each further write would take a network thread with it.
    Nothing,
}

#[derive(Default)]
pub(super) struct AdmissionCell(AtomicU8);

impl DataDir {
    pub(crate) fn set_admission(&self, admission: Admission) {
        self.admission.0.store(admission as u8, Ordering::Relaxed);
    }
}

impl Partition {
    pub(super) fn check_admission(&self) -> Result<(), PartitionError> {
        match self.data_dir.admission.0.load(Ordering::Relaxed) {
            it if it == Admission::Nothing as u8 => Err(PartitionError::Storage),
            it if it == Admission::SoleReplicas as u8 && self.status.is_replicated() => {
                Err(NotLeading::NotLeader.into())
            }
            _ => Ok(()),
        }
    }
}
