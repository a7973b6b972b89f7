//! DescribeHealth, which is Ottla's own: what one broker knows to be wrong with the cluster, beyond
//! what Metadata and DescribeQuorum show.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeHealth = 20003, versions 0..=0, flexible 0..;
    DescribeHealthRequest => DescribeHealthResponse;

    /// Asks the broker that it is sent to.
    struct DescribeHealthRequest {}

    /// The likelier causes of other problems come first.
    struct DescribeHealthResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        problems: Vec<Problem>,
    }

    /// One problem. Its node is -1 if no one node is at fault, and its topic is empty unless it is
    /// about that node's replica of one partition.
    struct Problem {
        node_id: i32,
        topic: Str,
        partition: i32,
        cause: Str,
        message: Str,
        advice: Str,
    }
}
