//! Removing the oldest segments, by each topic's `retention.ms` and `retention.bytes`.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::DirectoryUpkeep;
use crate::partitions::IoClass;

/// So that a node which restarts more often than it checks still deletes.
const FIRST_CHECK_WITHIN: Duration = Duration::from_secs(30);

impl DirectoryUpkeep {
    pub(super) async fn enforce_retention(&self) -> Infallible {
        let interval = self.config.retention_check_interval;
        sleep(interval.min(FIRST_CHECK_WITHIN)).await;
        loop {
            self.apply_retention().await;
            sleep(interval).await;
        }
    }

    /// One partition at a time.
    pub(super) async fn apply_retention(&self) {
        for partition in self.data_dir.partitions() {
            let expiry_ms = self.partitions.time().expiry_ms;
            partition.mutate(|state| state.replica.apply_retention(expiry_ms));
            // This also finishes a removal that failed, or whose requester went away.
            self.report(partition.finish_removal(IoClass::Background).await);
        }
    }
}
