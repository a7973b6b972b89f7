//! Chooses the thread on which a batch is validated: the processor, the I/O pool, or the pool with
//! one batch at a time. Only decompressing a batch tells how much work that is, so each place tries
//! with a limit that suits it, and hands on a batch that goes past the limit.

use bytes::Bytes;
use ottla_network::Pool;
use ottla_record::{BatchError, BatchErrorKind, Compression, ValidBatch};
use tokio::sync::Semaphore;

use crate::api::codes::ApiError;
use crate::config::TopicConfig;

/// The most work that checking one batch may cost a processor, as bytes sent and as bytes
/// decompressed. Either takes a few hundred microseconds; anything larger goes to the pool.
const INLINE_BYTES: usize = 2 << 20;
const INLINE_DECOMPRESSED_BYTES: usize = 256 << 10;
/// A decoder can hold as much as it has put out, and every thread of the pool may be running one.
/// So they get the topic's limit over this.
const POOLED_SHARE: usize = 8;

/// A refusal comes with the faults of single records.
type Validation = Result<ValidBatch, (BatchError, Vec<BatchError>)>;

pub(crate) struct Validator {
    pool: Pool,
    /// For the batches that expand further.
    one_at_a_time: Semaphore,
}

impl Validator {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool, one_at_a_time: Semaphore::new(1) }
    }

    /// A refusal names up to `max_listed` records, and at least one if any is at fault.
    pub(super) async fn validate(
        &self,
        records: Bytes,
        codec: Compression,
        config: &TopicConfig,
        now_ms: i64,
        max_listed: usize,
    ) -> Result<ValidBatch, ApiError> {
        let validation =
            self.validate_where_affordable(records, codec, config, now_ms, max_listed).await;
        validation.map_err(|(error, listed)| match ApiError::from(error) {
            refusal if listed.is_empty() => refusal,
            refusal => ApiError { records: listed, ..refusal },
        })
    }

    async fn validate_where_affordable(
        &self,
        records: Bytes,
        codec: Compression,
        config: &TopicConfig,
        now_ms: i64,
        max_listed: usize,
    ) -> Validation {
        let within = |limit: usize| {
            let rules =
                config.rules.max_decompressed_bytes(limit.min(config.max_decompressed_bytes));
            let records = records.clone();
            move || {
                let mut listed = Vec::new();
                let validation = rules.validate_and_list(records, now_ms, max_listed, &mut listed);
                validation.map_err(|error| (error, listed))
            }
        };
        let is_final = |validation: &Validation| {
            !validation
                .as_ref()
                .is_err_and(|(error, _)| error.kind() == BatchErrorKind::DecompressedTooLarge)
        };
        let is_recompressed = config.compression.is_some_and(|stored| stored != codec);
        let inline_bytes = match codec {
            Compression::None => INLINE_BYTES,
            _ => INLINE_DECOMPRESSED_BYTES / 2,
        };
        if !is_recompressed && records.len() <= inline_bytes {
            let validation = within(INLINE_DECOMPRESSED_BYTES)();
            if is_final(&validation) {
                return validation;
            }
        }
        let validation =
            self.pool.run(within(config.max_decompressed_bytes.div_ceil(POOLED_SHARE))).await;
        if is_final(&validation) {
            return validation;
        }
        let _permit = self.one_at_a_time.acquire().await;
        self.pool.run(within(usize::MAX)).await
    }
}
