//! DescribeCluster: the cluster's id and its nodes.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeCluster = 60, versions 0..=2, flexible 0..;
    DescribeClusterRequest => DescribeClusterResponse;

    /// Asks about the cluster.
    struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        /// 1 for the brokers, 2 for the controllers.
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }

    /// The cluster.
    struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: Str,
        controller_id: i32 = -1,
        brokers: Vec<Broker>,
        /// A bit per operation. The default stands for "not asked".
        cluster_authorized_operations: i32 = i32::MIN,
    }

    /// Where a node listens.
    struct Broker {
        broker_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str>,
        is_fenced: bool [2..],
    }
}
