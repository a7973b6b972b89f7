//! DescribeReleases, which is Ottla's own: what each node runs, and the cluster's format level.

use crate::table::table;
use crate::{ErrorCode, Str};

/// The name under which ApiVersions and UpdateFeatures know the format level.
pub const FORMAT_FEATURE: &str = "ottla.format.level";

table! {
    api DescribeReleases = 20002, versions 0..=0, flexible 0..;
    DescribeReleasesRequest => DescribeReleasesResponse;

    /// Asks about every registered node.
    struct DescribeReleasesRequest {}

    /// What the metadata says.
    struct DescribeReleasesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        format_level: i16,
        nodes: Vec<NodeRelease>,
    }

    /// What one node ran when it last started.
    struct NodeRelease {
        node_id: i32,
        version: Str,
        min_format_level: i16,
        max_format_level: i16,
        is_up: bool,
    }
}
