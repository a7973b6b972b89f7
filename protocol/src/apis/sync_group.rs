//! SyncGroup: the leader of a classic group hands in the assignment, and each member gets its part.

use bytes::Bytes;

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api SyncGroup = 14, versions 0..=5, flexible 4..;
    SyncGroupRequest => SyncGroupResponse;

    /// Asks for the member's share of a generation.
    struct SyncGroupRequest {
        group_id: Str,
        generation_id: i32,
        member_id: Str,
        group_instance_id: Option<Str> [3..],
        protocol_type: Option<Str> [5..],
        protocol_name: Option<Str> [5..],
        /// Empty from all but the leader.
        assignments: Vec<Assignment>,
    }

    /// One member's share.
    struct Assignment {
        member_id: Str,
        assignment: Bytes,
    }

    /// The member's share.
    struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        protocol_type: Option<Str> [5..],
        protocol_name: Option<Str> [5..],
        assignment: Bytes,
    }
}
