//! Forgetting idempotent producers: after their time, or sooner to make room for new ones.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ottla_record::ProducerId;
use tokio::time::sleep;

use super::{Partition, PartitionError, Partitions};
use crate::config::Config;

/// No replica forgets a producer sooner than this to make room. It is three times as long as
/// librdkafka retries by default, and Java gives up sooner.
const RETRY_HORIZON_MS: i64 = 15 * 60_000;
const ROOM_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn expire(partitions: &Partitions, config: &Config) -> Infallible {
    let expiration_ms = config.producer_id_expiration.as_millis() as i64;
    loop {
        sleep(config.producer_id_expiration_check_interval).await;
        let Some(expiry_ms) = partitions.time().expiry_ms else { continue };
        for partition in partitions.all() {
            partition.lock().replica.expire_producers(expiry_ms - expiration_ms);
        }
    }
}

/// Starts before a limit is reached, so that under steady churn no newcomer has to wait.
pub(super) async fn make_room(partitions: &Partitions) -> Infallible {
    loop {
        sleep(ROOM_CHECK_INTERVAL).await;
        let expiry_ms = partitions.time().expiry_ms;
        let idle_since_ms = expiry_ms.map_or(i64::MIN, |now_ms| now_ms - RETRY_HORIZON_MS);
        let mut fullest = 0.0_f64;
        for partition in partitions.all() {
            let (evicted, (count, limit)) = {
                let replica = &mut partition.lock().replica;
                let evicted = replica.make_room_for_producers(idle_since_ms);
                (evicted, replica.log().producers_and_limit())
            };
            if evicted > 0 {
                tracing::debug!(milestone = "evictions of producers", evicted);
            }
            fullest = fullest.max(count as f64 / limit as f64);
            tokio::task::coop::consume_budget().await;
        }
        partitions.fullest_producer_table.store(fullest.to_bits(), Ordering::Relaxed);
    }
}

impl Partitions {
    /// The greatest share of its own limit on producers that any partition was lately seen to use.
    pub(crate) fn fullest_producer_table(&self) -> f64 {
        f64::from_bits(self.fullest_producer_table.load(Ordering::Relaxed))
    }
}

impl Partition {
    pub(crate) fn remembers(&self, producer: ProducerId) -> bool {
        self.lock().replica.log().producer(producer).is_some()
    }

    pub(super) fn refuse_producer(&self) -> PartitionError {
        let (path, (count, _)) = {
            let state = self.lock();
            (state.replica.log().path().to_owned(), state.replica.log().producers_and_limit())
        };
        self.data_dir.complain(format_args!(
            "new producers of {path:?} must wait: it remembers {count}, which is its own limit or its \
             share of max.producers.per.node; reuse producers, or raise that setting"
        ));
        PartitionError::TooManyProducers
    }
}
