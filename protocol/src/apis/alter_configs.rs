//! AlterConfigs: replaces all the settings of resources.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api AlterConfigs = 33, versions 0..=2, flexible 2..;
    AlterConfigsRequest => AlterConfigsResponse;

    /// Asks for new settings. Those left out go back to their defaults.
    struct AlterConfigsRequest {
        resources: Vec<Resource>,
        validate_only: bool,
    }

    /// A resource and all that is to be set on it.
    struct Resource {
        /// 2 for a topic, 4 for a broker, 8 for its loggers, 16 for client metrics, 32 for a group.
        resource_type: i8,
        resource_name: Str,
        configs: Vec<Config>,
    }

    /// One setting.
    struct Config {
        name: Str,
        value: Option<Str> = Some(Str::EMPTY),
    }

    /// An outcome per resource.
    struct AlterConfigsResponse {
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
