//! CreateAcls: adds ACLs.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api CreateAcls = 30, versions 1..=3, flexible 2..;
    CreateAclsRequest => CreateAclsResponse;

    /// Asks for rules. One that exists already is no error.
    struct CreateAclsRequest {
        creations: Vec<Creation>,
    }

    /// One rule.
    struct Creation {
        resource_type: i8,
        resource_name: Str,
        resource_pattern_type: i8 = 3,
        principal: Str,
        host: Str,
        operation: i8,
        permission_type: i8,
    }

    /// An outcome per rule, in order.
    struct CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<CreationResult>,
    }

    /// The outcome for one rule.
    struct CreationResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
