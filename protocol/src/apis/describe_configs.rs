//! DescribeConfigs: the settings of topics, brokers and groups.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeConfigs = 32, versions 1..=4, flexible 4..;
    DescribeConfigsRequest => DescribeConfigsResponse;

    /// Asks for settings.
    struct DescribeConfigsRequest {
        resources: Vec<Resource>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }

    /// Something that has settings.
    struct Resource {
        /// 2 for a topic, 4 for a broker, 8 for its loggers, 16 for client metrics, 32 for a group.
        resource_type: i8,
        resource_name: Str,
        /// Null means every key.
        configuration_keys: Option<Vec<Str>> = Some(Vec::new()),
    }

    /// A result per resource.
    struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        results: Vec<ResourceResult>,
    }

    /// The settings of one resource, or the reason why they are withheld.
    struct ResourceResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        resource_type: i8,
        resource_name: Str,
        configs: Vec<ConfigResult>,
    }

    /// A setting in force.
    struct ConfigResult {
        name: Str,
        value: Option<Str> = Some(Str::EMPTY),
        read_only: bool,
        /// Among others: 1 for the topic, 4 for the broker's start-up settings, 5 for the default.
        config_source: i8 = -1,
        is_sensitive: bool,
        /// Every value that could apply, with the one in force first.
        synonyms: Vec<Synonym>,
        /// From 1 to 9: boolean, string, int, short, long, double, list, class, password.
        config_type: i8 [3..],
        documentation: Option<Str> [3..] = Some(Str::EMPTY),
    }

    /// A value that a setting has at one source, under the name that it has there.
    struct Synonym {
        name: Str,
        value: Option<Str> = Some(Str::EMPTY),
        source: i8,
    }
}
