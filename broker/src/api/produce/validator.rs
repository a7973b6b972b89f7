//! Where a batch is checked. Only decompressing it tells how much work that is, so each place tries
//! with a limit that suits it, and passes on what goes past that.

use bytes::Bytes;
use ottla_network::Pool;
use ottla_record::{BatchError, BatchErrorKind, Compression, ValidBatch};
use tokio::sync::Semaphore;

use crate::config::TopicConfig;

/// The most work that checking one batch may cost a processor, as bytes sent and as bytes
/// decompressed. Either takes a few hundred microseconds; anything larger goes to the pool.
const INLINE_BYTES: usize = 2 << 20;
const INLINE_DECOMPRESSED_BYTES: usize = 256 << 10;
/// A decoder can hold as much as it has put out, and every thread of the pool may be running one. So
/// they get the topic's limit over this.
const POOLED_SHARE: usize = 8;

pub(crate) struct Validator {
    pool: Pool,
    /// For the batches that expand further.
    one_at_a_time: Semaphore,
}

impl Validator {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool, one_at_a_time: Semaphore::new(1) }
    }

    pub(super) async fn validate(
        &self,
        records: Bytes,
        codec: Compression,
        config: &TopicConfig,
        now_ms: i64,
    ) -> Result<ValidBatch, BatchError> {
        let within = |limit: usize| {
            let rules =
                config.rules.max_decompressed_bytes(limit.min(config.max_decompressed_bytes));
            let records = records.clone();
            move || rules.validate(records, now_ms)
        };
        let is_final = |verdict: &Result<_, BatchError>| {
            !verdict
                .as_ref()
                .is_err_and(|error| error.kind() == BatchErrorKind::DecompressedTooLarge)
        };
        let is_recompressed = config.compression.is_some_and(|stored| stored != codec);
        let inline_bytes = match codec {
            Compression::None => INLINE_BYTES,
            _ => INLINE_DECOMPRESSED_BYTES / 2,
        };
        if !is_recompressed && records.len() <= inline_bytes {
            let verdict = within(INLINE_DECOMPRESSED_BYTES)();
            if is_final(&verdict) {
                return verdict;
            }
        }
        let verdict =
            self.pool.run(within(config.max_decompressed_bytes.div_ceil(POOLED_SHARE))).await;
        if is_final(&verdict) {
            return verdict;
        }
        let _turn = self.one_at_a_time.acquire().await;
        self.pool.run(within(usize::MAX)).await
    }
}
