//! DescribeGroups: the state and the members of classic groups.

use bytes::Bytes;

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeGroups = 15, versions 0..=6, flexible 5..;
    DescribeGroupsRequest => DescribeGroupsResponse;

    /// Names the groups.
    struct DescribeGroupsRequest {
        groups: Vec<Str>,
        include_authorized_operations: bool [3..],
    }

    /// A description per group.
    struct DescribeGroupsResponse {
        throttle_time_ms: i32 [1..],
        groups: Vec<DescribedGroup>,
    }

    /// A group, or the reason why it cannot be described.
    struct DescribedGroup {
        error_code: ErrorCode,
        error_message: Option<Str> [6..],
        group_id: Str,
        group_state: Str,
        protocol_type: Str,
        /// The name of the chosen protocol, such as `range`.
        protocol_data: Str,
        members: Vec<Member>,
        /// A bit per operation. The default stands for "not asked".
        authorized_operations: i32 [3..] = i32::MIN,
    }

    /// A member, with the bytes that it joined with and those that it was assigned.
    struct Member {
        member_id: Str,
        group_instance_id: Option<Str> [4..],
        client_id: Str,
        client_host: Str,
        member_metadata: Bytes,
        member_assignment: Bytes,
    }
}
