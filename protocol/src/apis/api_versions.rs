//! ApiVersions: the handshake, in which a client learns what a broker speaks.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ApiVersions = 18, versions 0..=5, flexible 3..;
    ApiVersionsRequest => ApiVersionsResponse;

    /// Asks for the broker's APIs and features.
    struct ApiVersionsRequest {
        client_software_name: Str [3..],
        client_software_version: Str [3..],
        /// With `node_id`, whom the client believes it has reached.
        cluster_id: Option<Str> [5..],
        node_id: i32 [5..] = -1,
    }

    /// The broker's APIs and features.
    struct ApiVersionsResponse {
        error_code: ErrorCode,
        api_keys: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
        supported_features: Vec<SupportedFeature> [3.., tag 0],
        /// `finalized_features` counts only if this is not negative.
        finalized_features_epoch: i64 [3.., tag 1] = -1,
        finalized_features: Vec<FinalizedFeature> [3.., tag 2],
        zk_migration_ready: bool [3.., tag 3],
    }

    /// The versions served of one API, both ends included.
    struct ApiVersion {
        api_key: i16,
        min_version: i16,
        max_version: i16,
    }

    /// The levels of a feature that this broker could run.
    struct SupportedFeature {
        name: Str,
        min_version: i16,
        max_version: i16,
    }

    /// The level of a feature that the cluster runs.
    struct FinalizedFeature {
        name: Str,
        max_version_level: i16,
        min_version_level: i16,
    }
}
