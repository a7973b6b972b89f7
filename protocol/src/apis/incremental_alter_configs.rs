//! IncrementalAlterConfigs: changes some settings of resources, and keeps the rest.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api IncrementalAlterConfigs = 44, versions 0..=1, flexible 1..;
    IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse;

    /// Asks for changes.
    struct IncrementalAlterConfigsRequest {
        resources: Vec<Resource>,
        validate_only: bool,
    }

    /// A resource and its changes.
    struct Resource {
        /// 2 for a topic, 4 for a broker, 8 for its loggers, 16 for client metrics, 32 for a group.
        resource_type: i8,
        resource_name: Str,
        configs: Vec<Change>,
    }

    /// A change to one setting.
    struct Change {
        name: Str,
        /// 0 sets, 1 deletes, 2 appends to a list, 3 takes out of a list.
        config_operation: i8,
        value: Option<Str> = Some(Str::EMPTY),
    }

    /// An outcome per resource.
    struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<ResourceResult>,
    }

    /// The outcome for one resource.
    struct ResourceResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        resource_type: i8,
        resource_name: Str,
    }
}
