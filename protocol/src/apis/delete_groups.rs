//! DeleteGroups: removes groups that have no members, with their offsets.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DeleteGroups = 42, versions 0..=3, flexible 2..;
    DeleteGroupsRequest => DeleteGroupsResponse;

    /// Names the groups.
    struct DeleteGroupsRequest {
        groups_names: Vec<Str>,
    }

    /// An outcome per group.
    struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<GroupResult>,
    }

    /// The outcome for one group.
    struct GroupResult {
        group_id: Str,
        error_code: ErrorCode,
        error_message: Option<Str> [3..],
    }
}
