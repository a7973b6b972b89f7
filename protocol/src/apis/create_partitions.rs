//! CreatePartitions: adds partitions to topics, or checks that they could be added.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api CreatePartitions = 37, versions 0..=3, flexible 2..;
    CreatePartitionsRequest => CreatePartitionsResponse;

    /// Asks for more partitions.
    struct CreatePartitionsRequest {
        topics: Vec<GrownTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }

    /// A topic to grow.
    struct GrownTopic {
        name: Str,
        /// How many partitions it is to have in all.
        count: i32,
        /// One per added partition. Null leaves the choice to the broker.
        assignments: Option<Vec<Assignment>> = Some(Vec::new()),
    }

    /// The replicas that the client chose for a partition.
    struct Assignment {
        broker_ids: Vec<i32>,
    }

    /// An outcome per topic.
    struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        results: Vec<TopicResult>,
    }

    /// The outcome for one topic.
    struct TopicResult {
        name: Str,
        error_code: ErrorCode,
        error_message: Option<Str>,
    }
}
