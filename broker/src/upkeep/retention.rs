//! Removing the oldest segments, by each topic's `retention.ms` and `retention.bytes`.

use std::convert::Infallible;
use std::time::Duration;

use ottla_controller::DirectoryFault;
use tokio::time::sleep;

use super::{DirectoryUpkeep, ROOM_CHECK_PAUSE};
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

    /// A full node hands over its leaderships, and then frees only what the new leaders delete.
    pub(super) async fn make_room_for_followers(&self) -> Infallible {
        loop {
            let position = self.partitions.position();
            if self.is_another_node_full() {
                sleep(ROOM_CHECK_PAUSE).await;
                self.apply_retention().await;
            } else if self.partitions.reconciled(position + 1).await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn is_another_node_full(&self) -> bool {
        let image = self.partitions.image();
        let mut others = image.brokers().filter(|it| it.id() != self.config.node_id);
        others.any(|it| !it.is_fenced() && image.has_directory_fault(it.id(), DirectoryFault::Full))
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
