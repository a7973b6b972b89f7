//! WriteTxnMarkers: ends a transaction in some partitions, whatever its coordinator thinks.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api WriteTxnMarkers = 27, versions 1..=2, flexible 1..;
    WriteTxnMarkersRequest => WriteTxnMarkersResponse;

    /// The markers to write.
    struct WriteTxnMarkersRequest {
        markers: Vec<WritableMarker>,
    }

    /// Those of one transaction.
    struct WritableMarker {
        producer_id: i64,
        producer_epoch: i16,
        /// True for a commit.
        transaction_result: bool,
        topics: Vec<MarkedTopic>,
        coordinator_epoch: i32,
        /// From 2 on, the epoch is one more than the transaction's.
        transaction_version: i8 [2..],
    }

    /// Those of one topic.
    struct MarkedTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// An outcome per marker.
    struct WriteTxnMarkersResponse {
        markers: Vec<MarkerResult>,
    }

    /// The outcomes of one transaction.
    struct MarkerResult {
        producer_id: i64,
        topics: Vec<TopicResult>,
    }

    /// The outcomes of one topic.
    struct TopicResult {
        name: Str,
        partitions: Vec<PartitionResult>,
    }

    /// The outcome for one partition.
    struct PartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
