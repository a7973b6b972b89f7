//! What can be told of a partition without its lock.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use ottla_replication::{Offset, Replica};

/// The offsets and size of a partition, as of its last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) log_start: Offset,
    pub(crate) stable: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) log_end: Offset,
    pub(crate) size_bytes: u64,
}

/// Written under the partition's lock. The offsets are read in the opposite order, so a reader
/// never sees a start past the high watermark, or that past the end, except as a log is cut.
#[derive(Default)]
pub(super) struct StatusBoard {
    log_start: AtomicI64,
    stable: AtomicI64,
    high_watermark: AtomicI64,
    log_end: AtomicI64,
    size_bytes: AtomicU64,
    is_leading: AtomicBool,
}

impl StatusBoard {
    pub(super) fn post(&self, replica: &Replica) {
        let log = replica.log();
        self.is_leading.store(replica.check_leading(None).is_ok(), Ordering::Relaxed);
        if log.is_lent() {
            return;
        }
        self.size_bytes.store(log.size_bytes(), Ordering::Relaxed);
        self.log_end.store(log.end_offset().get(), Ordering::Release);
        self.high_watermark.store(replica.high_watermark().get(), Ordering::Release);
        self.stable.store(log.stable_offset().get(), Ordering::Release);
        self.log_start.store(log.start_offset().get(), Ordering::Release);
    }

    pub(super) fn status(&self) -> Status {
        Status {
            log_start: Offset::new(self.log_start.load(Ordering::Acquire)),
            stable: Offset::new(self.stable.load(Ordering::Acquire)),
            high_watermark: Offset::new(self.high_watermark.load(Ordering::Acquire)),
            log_end: Offset::new(self.log_end.load(Ordering::Acquire)),
            size_bytes: self.size_bytes.load(Ordering::Relaxed),
        }
    }

    pub(super) fn is_leading(&self) -> bool {
        self.is_leading.load(Ordering::Relaxed)
    }
}
