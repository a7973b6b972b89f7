//! UnregisterBroker: makes the cluster forget a broker.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api UnregisterBroker = 64, versions 0..=0, flexible 0..;
    UnregisterBrokerRequest => UnregisterBrokerResponse;

    /// Names the broker.
    struct UnregisterBrokerRequest {
        broker_id: i32,
    }

    /// Whether it is gone.
    struct UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
