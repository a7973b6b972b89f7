//! What consumers put in the opaque bytes of JoinGroup and SyncGroup.
//!
//! Only groups of the protocol type `consumer` use these. Others have formats of their own.

use bytes::Bytes;

use crate::Str;
use crate::table::embedded;

embedded! {
    ConsumerProtocolSubscription, versions 0..=3;

    /// The metadata with which a consumer joins.
    struct ConsumerProtocolSubscription {
        topics: Vec<Str>,
        /// The assignor's own.
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartitions> [1..],
        /// The generation in which it was given `owned_partitions`.
        generation_id: i32 [2..] = -1,
        rack_id: Option<Str> [3..],
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic: Str,
        partitions: Vec<i32>,
    }
}

embedded! {
    ConsumerProtocolAssignment, versions 0..=3;

    /// The share that the leader gives a consumer.
    struct ConsumerProtocolAssignment {
        assigned_partitions: Vec<TopicPartitions>,
        /// The assignor's own.
        user_data: Option<Bytes>,
    }
}
