//! DeleteTopics: removes topics and their records.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api DeleteTopics = 20, versions 1..=6, flexible 4..;
    DeleteTopicsRequest => DeleteTopicsResponse;

    /// Asks for topics to be removed.
    struct DeleteTopicsRequest {
        topics: Vec<RequestedTopic> [6..],
        topic_names: Vec<Str> [0..=5],
        timeout_ms: i32,
    }

    /// A topic, by name or by id but not both.
    struct RequestedTopic {
        name: Option<Str>,
        topic_id: TopicId,
    }

    /// An outcome per topic.
    struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<TopicResult>,
    }

    /// Whether a topic was removed.
    struct TopicResult {
        name: Option<Str> [0.., null 6..] = Some(Str::EMPTY),
        topic_id: TopicId [6..],
        error_code: ErrorCode,
        error_message: Option<Str> [5..],
    }
}
