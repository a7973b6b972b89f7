//! The series about the data directories.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ottla_network::Pool;
use tokio::time::{Instant, timeout_at};

use crate::http::Vitals;
use crate::http::page::Page;
use crate::partitions::Partitions;

/// A directory that has not been measured by then is left out, and the other series still arrive.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn write(page: &mut Page, vitals: &Vitals, pool: &Pool) {
    let data_dirs = vitals.partitions().map_or(&[][..], Partitions::data_dirs);
    page.gauge(
        "kafka_log_logmanager_offlinelogdirectorycount",
        "Data directories that have failed.",
    )
    .add(&[], data_dirs.iter().filter(|data_dir| data_dir.is_failed()).count() as f64);

    page.gauge("ottla_stray_logs", "Logs that have been set aside, and wait for an operator.")
        .add(&[], data_dirs.iter().map(|data_dir| data_dir.stray_count()).sum::<usize>() as f64);

    let mut family = page.histogram(
        "ottla_journal_fsync_seconds",
        "The time that a data directory took to sync all the logs that were waiting.",
    );
    for data_dir in data_dirs {
        let path = data_dir.storage.path().to_string_lossy();
        family.add_histogram(&[("dir", &path)], &data_dir.sync_times);
    }
    drop(family);

    let mut family =
        page.counter("ottla_scrubbed_bytes_total", "Bytes that the scrubber has found sound.");
    for data_dir in data_dirs {
        let bytes = data_dir.scrubbing.bytes.load(Ordering::Relaxed);
        family.add(&[("dir", &data_dir.storage.path().to_string_lossy())], bytes as f64);
    }
    drop(family);

    let healed =
        data_dirs.iter().map(|it| (it.storage.path().to_string_lossy(), it.damaged_logs.healed()));
    let mut family = page.counter(
        "ottla_healed_ranges_total",
        "Damaged ranges of segments that were put back from other replicas.",
    );
    healed.clone().for_each(|(dir, (ranges, _))| family.add(&[("dir", &dir)], ranges as f64));
    drop(family);

    let mut family =
        page.counter("ottla_healed_bytes_total", "Bytes that were copied to heal them.");
    healed.for_each(|(dir, (_, bytes))| family.add(&[("dir", &dir)], bytes as f64));
    drop(family);

    let mut family = page.gauge(
        "ottla_scrub_last_pass_timestamp_seconds",
        "When the scrubber last ended a pass over a data directory, or 0 if it never has.",
    );
    for data_dir in data_dirs {
        let ended_ms = data_dir.scrubbing.last_pass_ended_ms.load(Ordering::Relaxed);
        family.add(&[("dir", &data_dir.storage.path().to_string_lossy())], ended_ms as f64 / 1e3);
    }
    drop(family);

    let mut family = page.gauge("ottla_data_dir_free_bytes", "Free space for a data directory.");
    let deadline = Instant::now() + MEASURE_TIMEOUT;
    for data_dir in data_dirs {
        let (storage, path) = (data_dir.storage.clone(), data_dir.storage.path().to_string_lossy());
        match timeout_at(deadline, pool.run(move || storage.free_bytes())).await {
            Ok(Ok(free)) => family.add(&[("dir", &path)], free as f64),
            Ok(Err(error)) => tracing::debug!("{error}"),
            Err(_) => tracing::debug!(%path, "the disk is too slow to tell its free space"),
        }
    }
}
