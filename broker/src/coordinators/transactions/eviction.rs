//! Makes room for new transactional ids, by evicting idle ones from all of the node's shards.

use std::time::Duration;

use ottla_coordinator::transaction::{IdleId, Task, choose_evictions};
use tokio::time::sleep;

use super::TransactionCoordinator;

/// Lets the tombstones commit, and so count, before the next round.
const BACKOFF: Duration = Duration::from_secs(1);
/// After a round that found nothing. Each round lists every id.
const EMPTY_ROUND_BACKOFF: Duration = Duration::from_secs(5);

impl TransactionCoordinator {
    /// Eviction starts a sixteenth below the limit, so that under steady churn nobody is refused.
    pub(super) fn is_nearly_full(&self) -> bool {
        let limit = self.0.usage.limits.keys;
        self.0.usage.total().keys >= limit - limit / 16
    }

    /// Never returns.
    pub(super) async fn run_eviction(self) {
        let mut has_warned = false;
        loop {
            self.0.coordinator.eviction_wanted.notified().await;
            if !self.is_nearly_full() {
                continue;
            }
            let (ids, limit) = (self.0.usage.total().keys, self.0.usage.limits.keys);
            let evicted = self.evict(ids.saturating_sub(limit - limit.div_ceil(8))).await;
            if evicted > 0 {
                tracing::info!(ids, limit, evicted, "evicting idle transactional ids to make room");
                tracing::debug!(milestone = crate::milestone::EVICTED_TRANSACTIONAL_IDS);
                has_warned = false;
            } else if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    ids,
                    limit,
                    "no transactional id can be evicted yet, and at the limit new ones must wait; \
                     reuse ids, or raise max.transactional.ids.per.node"
                );
            }
            sleep(if evicted > 0 { BACKOFF } else { EMPTY_ROUND_BACKOFF }).await;
        }
    }

    /// Gives how many ids their shards were told to evict.
    async fn evict(&self, count: usize) -> usize {
        // A shard that is loading or leaving gives no list, which only spares ids.
        let lists = self.0.read_all(|shard, _| Vec::from_iter(shard.idle_ids())).await;
        let idle: Vec<IdleId> = lists.into_iter().flatten().flatten().collect();
        let idle_ms = self.0.coordinator.settings.max_timeout.as_millis() as i64;
        let Some(now_ms) = self.0.partitions.time().expiry_ms else { return 0 };
        let mut evicted = 0;
        for chosen in choose_evictions(&idle, now_ms, idle_ms, count) {
            if let Ok(shard) = self.0.shard_of(&chosen.id).await {
                let queued =
                    shard.submit_task(chosen.id.clone(), Task::Evict(chosen.clone())).await;
                evicted += usize::from(queued.is_ok());
            }
        }
        evicted
    }
}
