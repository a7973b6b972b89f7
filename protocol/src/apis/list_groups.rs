//! ListGroups: the groups that a broker coordinates.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ListGroups = 16, versions 0..=5, flexible 3..;
    ListGroupsRequest => ListGroupsResponse;

    /// Asks for groups. An empty filter lets all of them through.
    struct ListGroupsRequest {
        states_filter: Vec<Str> [4..],
        types_filter: Vec<Str> [5..],
    }

    /// The groups that passed the filters.
    struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    /// One group.
    struct ListedGroup {
        group_id: Str,
        /// What its members do, such as `consumer` or `connect`.
        protocol_type: Str,
        group_state: Str [4..],
        /// How it rebalances, such as `classic` or `consumer`.
        group_type: Str [5..],
    }
}
