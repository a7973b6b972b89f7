//! Whether writes to a directory keep failing, as on a file system that has turned read-only.

use std::time::Duration;

use ottla_storage::{Error, ErrorKind};
use tokio::time::Instant;

use super::{DataDir, lock};
use crate::partitions::PartitionError;

/// Errors are a fault once there have been this many, over this long.
const MIN_ERRORS: u32 = 3;
const MIN_SPAN: Duration = Duration::from_secs(2);

/// Longer than the pause between two probes or two retries of a follower.
const OVER_AFTER: Duration = Duration::from_secs(6);

/// A series of errors. Writes that succeed in between do not end it, so they cost nothing.
#[derive(Clone, Copy)]
pub(super) struct WriteErrors {
    first: Instant,
    last: Instant,
    count: u32,
}

impl DataDir {
    /// Does as [`Self::report`], for the error of an append, a roll or a probe.
    pub(crate) fn report_write(&self, error: &Error) -> PartitionError {
        if error.kind() == ErrorKind::Io {
            let (mut series, last) = (lock(&self.write_errors), Instant::now());
            let earlier = series.filter(|it| last - it.last < OVER_AFTER);
            let (first, count) = earlier.map_or((last, 0), |it| (it.first, it.count));
            *series = Some(WriteErrors { first, last, count: count.saturating_add(1) });
        }
        self.report(error)
    }

    pub(crate) fn has_write_errors(&self) -> bool {
        lock(&self.write_errors).is_some_and(|WriteErrors { first, last, count }| {
            count >= MIN_ERRORS && last - first >= MIN_SPAN && last.elapsed() < OVER_AFTER
        })
    }
}
