//! The responses about transactions.

use kafka_protocol::messages::{
    AddOffsetsToTxnResponse, AddPartitionsToTxnResponse, DescribeProducersResponse,
    DescribeTransactionsResponse, EndTxnResponse, ListTransactionsResponse,
    TxnOffsetCommitResponse, WriteTxnMarkersResponse,
};

use super::{Line, Names, Show, line, throttle};

fn result(topic: &str, partition: i32, code: i16) -> Line {
    line().word(format_args!("{topic}/{partition}")).error(code)
}

fn some(id: i64) -> &'static str {
    if id < 0 { "-1" } else { "some" }
}

impl Show for AddPartitionsToTxnResponse {
    fn show(&self, names: &Names) -> String {
        let results = self.results_by_topic_v3_and_below.iter().flat_map(|topic| {
            let all = topic.results_by_partition.iter();
            all.map(|it| {
                result(&names.named(&topic.name), it.partition_index, it.partition_error_code)
            })
        });
        throttle(self.throttle_time_ms).sorted(results).end()
    }
}

impl Show for AddOffsetsToTxnResponse {
    fn show(&self, _: &Names) -> String {
        throttle(self.throttle_time_ms).error(self.error_code).end()
    }
}

impl Show for EndTxnResponse {
    fn show(&self, _: &Names) -> String {
        let start = throttle(self.throttle_time_ms).error(self.error_code);
        start.field("id", some(self.producer_id.0)).field("epoch", self.producer_epoch).end()
    }
}

impl Show for TxnOffsetCommitResponse {
    fn show(&self, names: &Names) -> String {
        let results = self.topics.iter().flat_map(|topic| {
            let all = topic.partitions.iter();
            all.map(|it| result(&names.named(&topic.name), it.partition_index, it.error_code))
        });
        throttle(self.throttle_time_ms).sorted(results).end()
    }
}

impl Show for WriteTxnMarkersResponse {
    fn show(&self, names: &Names) -> String {
        let results = self.markers.iter().flat_map(|marker| &marker.topics).flat_map(|topic| {
            let all = topic.partitions.iter();
            all.map(|it| result(&names.named(&topic.name), it.partition_index, it.error_code))
        });
        line().sorted(results).end()
    }
}

impl Show for DescribeProducersResponse {
    fn show(&self, names: &Names) -> String {
        let results = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let producers = it.active_producers.iter().map(|producer| {
                    line()
                        .field("epoch", producer.producer_epoch)
                        .field("sequence", producer.last_sequence)
                        .field("coordinator_epoch", some(producer.coordinator_epoch.into()))
                        .field("open_since", producer.current_txn_start_offset)
                });
                result(&names.named(&topic.name), it.partition_index, it.error_code)
                    .sorted(producers)
            })
        });
        throttle(self.throttle_time_ms).sorted(results).end()
    }
}

impl Show for DescribeTransactionsResponse {
    fn show(&self, names: &Names) -> String {
        let all = self.transaction_states.iter().map(|it| {
            let partitions = it.topics.iter().flat_map(|topic| {
                // A group's partition follows from its id, which differs from run to run.
                let (name, is_own) =
                    (names.named(&topic.topic), topic.topic.starts_with(&names.prefix));
                topic.partitions.iter().map(move |index| {
                    line().word(if is_own { format!("{name}/{index}") } else { name.clone() })
                })
            });
            line()
                .word(&*it.transactional_id.0)
                .error(it.error_code)
                .field("state", &*it.transaction_state)
                .field("timeout", it.transaction_timeout_ms)
                .field("started", names.time(it.transaction_start_time_ms))
                .field("epoch", it.producer_epoch)
                .sorted(partitions)
        });
        throttle(self.throttle_time_ms).sorted(all).end()
    }
}

/// Only this run's own.
impl Show for ListTransactionsResponse {
    fn show(&self, names: &Names) -> String {
        let own = self
            .transaction_states
            .iter()
            .filter(|it| it.transactional_id.starts_with(&names.prefix));
        let listed =
            own.clone().map(|it| line().word(&*it.transactional_id.0).word(&*it.transaction_state));
        let unknown = self.unknown_state_filters.iter().map(|it| line().field("unknown", &**it));
        let start = throttle(self.throttle_time_ms).error(self.error_code);
        start.field("listed", own.count()).sorted(listed).sorted(unknown).end()
    }
}
