//! CreateTopics: makes topics, or checks that they could be made.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api CreateTopics = 19, versions 2..=7, flexible 5..;
    CreateTopicsRequest => CreateTopicsResponse;

    /// Asks for new topics.
    struct CreateTopicsRequest {
        topics: Vec<NewTopic>,
        timeout_ms: i32 = 60_000,
        validate_only: bool,
    }

    /// A topic to make. Each count is -1 to take the broker's default, or to follow `assignments`.
    struct NewTopic {
        name: Str,
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<Assignment>,
        configs: Vec<Config>,
    }

    /// The replicas that the client chose for a partition.
    struct Assignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    /// A setting to give the topic.
    struct Config {
        name: Str,
        value: Option<Str> = Some(Str::EMPTY),
    }

    /// An outcome per topic.
    struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResult>,
    }

    /// The topic as it was made, or why it was not.
    struct TopicResult {
        name: Str,
        topic_id: TopicId [7..],
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        /// Why `configs` is withheld from a topic that was made.
        topic_config_error_code: ErrorCode [5.., tag 0],
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<ConfigResult>> [5..] = Some(Vec::new()),
    }

    /// A setting in force on the new topic.
    struct ConfigResult {
        name: Str,
        value: Option<Str> = Some(Str::EMPTY),
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}
