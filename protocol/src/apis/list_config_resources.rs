//! ListConfigResources: the things that have settings.
//!
//! Version 0 lists the subscriptions to client metrics alone.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ListConfigResources = 74, versions 0..=1, flexible 0..;
    ListConfigResourcesRequest => ListConfigResourcesResponse;

    /// Asks for resources of some types. An empty list means every type.
    struct ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    /// The resources found.
    struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<Resource>,
    }

    /// Something that has settings.
    struct Resource {
        resource_name: Str,
        /// 2 for a topic, 4 for a broker, 8 for its loggers, 16 for client metrics, 32 for a group.
        resource_type: i8 [1..] = 16,
    }
}
