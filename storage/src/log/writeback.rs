//! Sending unsynced bytes on their way to the disk.
//!
//! Left alone, the kernel lets gigabytes pile up. Then it throttles whoever appends, and the next
//! sync of any file waits behind them all.

use std::sync::Arc;

use super::job::JobKind;
use super::{IoJob, Log};

/// Less than this is not worth a write of its own.
const WRITEBACK_BYTES: u64 = 1 << 20;

impl Log {
    /// A job that has the system begin to write the active segment, if 1 MiB has been appended
    /// since the last such job or sync. It makes nothing durable.
    pub fn begin_writeback(&mut self) -> Option<IoJob> {
        (self.unwritten_bytes >= WRITEBACK_BYTES).then(|| {
            self.unwritten_bytes = 0;
            self.job(JobKind::Writeback(Arc::clone(&self.active().segment)))
        })
    }
}
