//! Rescanning the logs that opened with damage in the range that recovery reads, once it is healed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_storage::{Error, ErrorKind};
use tokio::time::{Instant, sleep};

use super::DirectoryUpkeep;
use crate::milestone;
use crate::partitions::{IoClass, Partition};

/// How often such damage is looked at again.
const CHECK_PAUSE: Duration = Duration::from_millis(250);
/// A rescan keeps its partition from serving, so one that did not help is not repeated at once.
const RETRY_PAUSE: Duration = Duration::from_secs(60);

impl DirectoryUpkeep {
    pub(super) async fn rescan_healed_logs(&self) -> Infallible {
        let (signal, mut due) = (&self.data_dir.signals.rescans, BTreeMap::new());
        loop {
            if due.is_empty() {
                signal.grown().await;
            }
            sleep(CHECK_PAUSE).await;
            due.extend(signal.take().into_iter().map(|id| (id, Instant::now())));
            for (id, at) in std::mem::take(&mut due) {
                let Some(partition) = self.data_dir.partition(id).filter(|it| !it.is_lost()) else {
                    continue;
                };
                let next =
                    if at > Instant::now() { Some(at) } else { self.try_rescan(partition).await };
                due.extend(next.map(|at| (id, at)));
            }
        }
    }

    /// Returns when to try again, if there is need.
    async fn try_rescan(&self, partition: Arc<Partition>) -> Option<Instant> {
        let (is_lent, unread, check) = partition.inspect(|state| {
            let log = state.replica.log();
            (log.is_lent(), log.unread_offsets(), log.check_unread())
        });
        if unread.is_empty() {
            return is_lent.then(Instant::now);
        }
        let (now_ms, shared) = (self.partitions.now_ms(), partition.clone());
        let work = move || {
            let is_due = !shared.data_dir().is_too_full_to_rewrite() && check.run()?;
            is_due.then(|| rescan(&shared, now_ms)).transpose()
        };
        let outcome = self.data_dir.run(IoClass::Background, work).await;
        let left = partition.inspect(|state| state.replica.log().unread_offsets());
        let is_fruitless = match outcome {
            Ok(None) => false,
            Ok(Some(())) => {
                left.iter().for_each(|offsets| partition.suspect(offsets.start));
                left == unread
            }
            Err(error) => {
                partition.report(&error);
                self.partitions.to_report.add(partition.id());
                error.damaged_offset().is_none() && error.kind() != ErrorKind::Deleted
            }
        };
        Some(Instant::now() + if is_fruitless { RETRY_PAUSE } else { Duration::ZERO })
    }
}

/// Blocks. The log is out of its replica only within this call, so no cancelled task can keep it.
fn rescan(partition: &Partition, now_ms: i64) -> Result<(), Error> {
    let Some(mut rescan) = partition.mutate(|state| state.replica.begin_rescan()) else {
        return Ok(());
    };
    rescan.run(now_ms);
    partition.mutate(|state| {
        let outcome = state.replica.end_rescan(rescan);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Failed) {
            partition.mark_broken();
        }
        outcome
    })?;
    tracing::info!(path = ?partition.path(), "read a log again after its damage was healed");
    tracing::debug!(milestone = milestone::LOGS_RESCANNED);
    Ok(())
}
