//! InitProducerId: gives a producer the id and epoch under which its batches are numbered.
//!
//! Kafka 4.4 defines version 6 but calls it unstable, and advertises 0 to 5.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api InitProducerId = 22, versions 0..=6, flexible 2..;
    InitProducerIdRequest => InitProducerIdResponse;

    /// Asks for a new id, or for the next epoch of one.
    struct InitProducerIdRequest {
        /// Null for a producer that is only idempotent, which is not the default.
        transactional_id: Option<Str> = Some(Str::EMPTY),
        transaction_timeout_ms: i32,
        /// With `producer_epoch`, what the producer has used so far.
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
        enable_2_pc: bool [6..],
        keep_prepared_txn: bool [6..],
    }

    /// The id and epoch to use.
    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
        ongoing_txn_producer_id: i64 [6..] = -1,
        ongoing_txn_producer_epoch: i16 [6..] = -1,
    }
}
