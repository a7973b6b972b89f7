//! Makes room for new transactional ids, by evicting finished ones from all of the node's shards.

use std::time::Duration;

use ottla_coordinator::transaction::{Finished, choose_evictions};
use tokio::time::sleep;

use super::host::{Request, Shared, TransactionShard};
use crate::coordinators::Shards;

/// Lets the tombstones commit, and so count, before the next round.
const PAUSE: Duration = Duration::from_secs(1);
/// After a round that found nothing. Each round lists every id.
const FRUITLESS_PAUSE: Duration = Duration::from_secs(5);

impl Shared {
    /// Eviction starts a sixteenth below the limit, so that under steady churn nobody is refused.
    pub(super) fn is_nearly_full(&self) -> bool {
        self.id_count() >= self.max_ids - self.max_ids / 16
    }
}

/// Never returns.
pub(super) async fn run(shards: &Shards<TransactionShard>) {
    let (shared, mut has_warned) = (&*shards.shared, false);
    loop {
        shared.room_wanted.notified().await;
        if !shared.is_nearly_full() {
            continue;
        }
        let (ids, limit) = (shared.id_count(), shared.max_ids);
        let evicted = evict(shards, ids.saturating_sub(limit - limit.div_ceil(8))).await;
        if evicted > 0 {
            tracing::info!(ids, limit, evicted, "evicting finished transactional ids to make room");
            tracing::debug!(milestone = "evictions of transactional ids");
            has_warned = false;
        } else if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                ids,
                limit,
                "no transactional id can be evicted yet, and at the limit new ones must wait; reuse \
                 ids, or raise max.transactional.ids.per.node"
            );
        }
        sleep(if evicted > 0 { PAUSE } else { FRUITLESS_PAUSE }).await;
    }
}

/// Gives how many ids their shards were told to evict.
async fn evict(shards: &Shards<TransactionShard>, count: usize) -> usize {
    // A shard that is loading or leaving gives no list, which only spares ids.
    let lists = shards.ask_all(Request::ListFinished).await;
    let finished: Vec<Finished> = lists.into_iter().flatten().flatten().collect();
    let idle_ms = shards.shared.settings.max_timeout.as_millis() as i64;
    let Some(now_ms) = shards.partitions.time().expiry_ms else { return 0 };
    let mut evicted = 0;
    for chosen in choose_evictions(&finished, now_ms, idle_ms, count) {
        if let Ok(mailbox) = shards.mailbox_of(&chosen.id).await {
            evicted += usize::from(mailbox.send(Request::Evict(chosen.clone())).await.is_ok());
        }
    }
    evicted
}
