//! Forgetting idempotent producers: after `producer.id.expiration.ms`, or sooner to make room.

use std::convert::Infallible;
use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::DirectoryUpkeep;
use crate::milestone;

/// No replica forgets a producer sooner than this to make room. It is three times as long as
/// librdkafka retries by default, and Java gives up sooner.
const RETRY_HORIZON_MS: i64 = 15 * 60_000;
const MEASURE_INTERVAL: Duration = Duration::from_secs(10);

impl DirectoryUpkeep {
    pub(super) async fn expire_producers(&self) -> Infallible {
        let expiration_ms = self.config.producer_id_expiration.as_millis() as i64;
        loop {
            sleep(self.config.producer_id_expiration_check_interval).await;
            let Some(expiry_ms) = self.partitions.time().expiry_ms else { continue };
            for partition in self.data_dir.partitions() {
                partition.mutate(|state| state.replica.expire_producers(expiry_ms - expiration_ms));
            }
        }
    }

    /// Makes room before a limit is reached, so that under steady churn no newcomer has to wait.
    /// Also publishes what the metrics say about producers.
    pub(super) async fn measure_producers(&self) -> Infallible {
        loop {
            sleep(MEASURE_INTERVAL).await;
            let expiry_ms = self.partitions.time().expiry_ms;
            let idle_since_ms = expiry_ms.map_or(i64::MIN, |now_ms| now_ms - RETRY_HORIZON_MS);
            let mut fullest = 0.0_f64;
            for partition in self.data_dir.partitions() {
                let (evicted, (count, limit)) = partition.mutate(|state| {
                    let evicted = state.replica.make_room_for_producers(idle_since_ms);
                    (evicted, state.replica.log().producers_and_limit())
                });
                if evicted > 0 {
                    tracing::debug!(milestone = milestone::PRODUCER_EVICTIONS, evicted);
                }
                fullest = fullest.max(count as f64 / limit as f64);
                partition.measure_transactions();
                consume_budget().await;
            }
            self.data_dir.set_fullest_producer_table(fullest);
        }
    }
}
