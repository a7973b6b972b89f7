//! LeaveGroup: takes members out of a group without waiting for their sessions to end.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api LeaveGroup = 13, versions 0..=5, flexible 4..;
    LeaveGroupRequest => LeaveGroupResponse;

    /// Names one member up to version 2, and a list from then on.
    struct LeaveGroupRequest {
        group_id: Str,
        member_id: Str [0..=2],
        members: Vec<Member> [3..],
    }

    /// A member, by its id, its instance id or both.
    struct Member {
        member_id: Str,
        group_instance_id: Option<Str>,
        reason: Option<Str> [5..],
    }

    /// The outcome for the group, and for each member.
    struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        members: Vec<MemberResult> [3..],
    }

    /// The outcome for one member.
    struct MemberResult {
        member_id: Str,
        group_instance_id: Option<Str> = Some(Str::EMPTY),
        error_code: ErrorCode,
    }
}
