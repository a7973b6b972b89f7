//! The series about the data folders.

use std::time::Duration;

use ottla_network::Pool;
use tokio::time::{Instant, timeout_at};

use crate::http::Vitals;
use crate::http::page::Page;
use crate::partitions::Partitions;

/// A folder that has not been measured by then is left out, and the other series still arrive.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn write(page: &mut Page, vitals: &Vitals, pool: &Pool) {
    let folders = vitals.partitions().map_or(&[][..], Partitions::folders);
    page.gauge("kafka_log_logmanager_offlinelogdirectorycount", "Data folders that have failed.")
        .add(&[], folders.iter().filter(|folder| folder.is_failed()).count() as f64);

    page.gauge("ottla_stray_logs", "Logs that have been set aside, and wait for an operator.")
        .add(&[], folders.iter().map(|folder| folder.stray_count()).sum::<usize>() as f64);

    let mut family = page.histogram(
        "ottla_journal_fsync_seconds",
        "The time that a data folder took to sync all the logs that were waiting.",
    );
    for folder in folders {
        let path = folder.storage.path().to_string_lossy();
        family.add_histogram(&[("dir", &path)], &folder.sync_times);
    }
    drop(family);

    let mut family = page.gauge("ottla_data_dir_free_bytes", "Free space for a data folder.");
    let deadline = Instant::now() + MEASURE_TIMEOUT;
    for folder in folders {
        let (storage, path) = (folder.storage.clone(), folder.storage.path().to_string_lossy());
        match timeout_at(deadline, pool.run(move || storage.free_bytes())).await {
            Ok(Ok(free)) => family.add(&[("dir", &path)], free as f64),
            Ok(Err(error)) => tracing::debug!("{error}"),
            Err(_) => tracing::debug!(%path, "the disk is too slow to tell its free space"),
        }
    }
}
