//! Heartbeat: keeps a member in its classic group, and tells it of a rebalance.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api Heartbeat = 12, versions 0..=4, flexible 4..;
    HeartbeatRequest => HeartbeatResponse;

    /// Says that a member is alive.
    struct HeartbeatRequest {
        group_id: Str,
        generation_id: i32,
        member_id: Str,
        group_instance_id: Option<Str> [3..],
    }

    /// Whether the generation still stands.
    struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}
