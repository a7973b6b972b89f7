//! JoinGroup: enters a classic group, and waits for the rebalance to gather its members.

use bytes::Bytes;

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api JoinGroup = 11, versions 0..=9, flexible 6..;
    JoinGroupRequest => JoinGroupResponse;

    /// Asks to be in the group's next generation.
    struct JoinGroupRequest {
        group_id: Str,
        session_timeout_ms: i32,
        /// Version 0 has none, and the session timeout serves for both.
        rebalance_timeout_ms: i32 [1..] = -1,
        /// Empty from a member that has not been given one.
        member_id: Str,
        /// Set by a static member, which keeps its place across restarts.
        group_instance_id: Option<Str> [5..],
        protocol_type: Str,
        /// The one that the member likes best comes first.
        protocols: Vec<Protocol>,
        reason: Option<Str> [8..],
    }

    /// A way of assigning that the member knows, and what its leader needs for it.
    struct Protocol {
        name: Str,
        metadata: Bytes,
    }

    /// The new generation.
    struct JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error_code: ErrorCode,
        generation_id: i32 = -1,
        protocol_type: Option<Str> [7..],
        protocol_name: Option<Str> [0.., null 7..] = Some(Str::EMPTY),
        leader: Str,
        /// Tells a static leader that came back to keep the assignment in force.
        skip_assignment: bool [9..],
        member_id: Str,
        /// Empty for all but the leader.
        members: Vec<Member>,
    }

    /// A member, with its metadata for the chosen protocol.
    struct Member {
        member_id: Str,
        group_instance_id: Option<Str> [5..],
        metadata: Bytes,
    }
}
