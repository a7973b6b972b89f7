//! DeleteAcls: removes the ACLs that match filters.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DeleteAcls = 31, versions 1..=3, flexible 2..;
    DeleteAclsRequest => DeleteAclsResponse;

    /// Asks for the removal of whatever any filter matches.
    struct DeleteAclsRequest {
        filters: Vec<Filter>,
    }

    /// As in DescribeAcls.
    struct Filter {
        resource_type_filter: i8,
        resource_name_filter: Option<Str> = Some(Str::EMPTY),
        pattern_type_filter: i8 = 3,
        principal_filter: Option<Str> = Some(Str::EMPTY),
        host_filter: Option<Str> = Some(Str::EMPTY),
        operation: i8,
        permission_type: i8,
    }

    /// An outcome per filter, in order.
    struct DeleteAclsResponse {
        throttle_time_ms: i32,
        filter_results: Vec<FilterResult>,
    }

    /// What one filter removed.
    struct FilterResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        matching_acls: Vec<MatchingAcl>,
    }

    /// A rule that was removed.
    struct MatchingAcl {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        resource_type: i8,
        resource_name: Str,
        pattern_type: i8 = 3,
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }
}
