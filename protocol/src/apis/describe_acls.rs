//! DescribeAcls: the ACLs that match a filter.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeAcls = 29, versions 1..=3, flexible 2..;
    DescribeAclsRequest => DescribeAclsResponse;

    /// A filter. Null matches any text, and 1 any code.
    struct DescribeAclsRequest {
        resource_type_filter: i8,
        resource_name_filter: Option<Str> = Some(Str::EMPTY),
        /// 2 for all that apply to the name, 3 for whole names, 4 for prefixes.
        pattern_type_filter: i8 = 3,
        principal_filter: Option<Str> = Some(Str::EMPTY),
        host_filter: Option<Str> = Some(Str::EMPTY),
        operation: i8,
        permission_type: i8,
    }

    /// The rules found, by resource.
    struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        resources: Vec<Resource>,
    }

    /// A name or a prefix, and its rules.
    struct Resource {
        resource_type: i8,
        resource_name: Str,
        pattern_type: i8 = 3,
        acls: Vec<Acl>,
    }

    /// Allows or denies an operation to a principal on a host.
    struct Acl {
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }
}
