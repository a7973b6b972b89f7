//! FindCoordinator: which broker looks after a group or a transactional id.
//!
//! Up to version 3 a request has one key, answered at the top level. Later ones have a list.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api FindCoordinator = 10, versions 0..=6, flexible 3..;
    FindCoordinatorRequest => FindCoordinatorResponse;

    /// Asks for the coordinators of keys of one kind.
    struct FindCoordinatorRequest {
        key: Str [0..=3],
        /// 0 for groups, 1 for transactional ids, 2 for the partitions of share groups.
        key_type: i8 [1..],
        coordinator_keys: Vec<Str> [4..],
    }

    /// The coordinators found.
    struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode [0..=3],
        error_message: Option<Str> [1..=3] = Some(Str::EMPTY),
        node_id: i32 [0..=3],
        host: Str [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<Coordinator> [4..],
    }

    /// The coordinator of one key.
    struct Coordinator {
        key: Str,
        node_id: i32,
        host: Str,
        port: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
