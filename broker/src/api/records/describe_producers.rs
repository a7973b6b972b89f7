//! DescribeProducers.

use std::collections::HashSet;

use ottla_network::Outcome;
use ottla_protocol::describe_producers::{
    ActiveProducer, DescribeProducersRequest, DescribeProducersResponse, PartitionProducers,
    TopicProducers,
};
use ottla_record::Offset;
use ottla_storage::ProducerState;

use crate::api::Call;
use crate::partitions::Partitions;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeProducersRequest>,
    request: DescribeProducersRequest,
    partitions: &Partitions,
) -> Outcome {
    // Each partition is answered once, so that a short request cannot ask for a huge reply.
    let mut seen = HashSet::new();
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in &request.topics {
        let topic = call.topic(partitions, Operation::Read, &asked.name, None);
        let answer = |&partition_index: &i32| {
            let blank = PartitionProducers { partition_index, ..Default::default() };
            let topic = topic.as_ref().map_err(|&code| code);
            match topic.and_then(|topic| Ok(topic.partition(partition_index)?.producers()?)) {
                Ok(all) => PartitionProducers {
                    active_producers: all.iter().map(describe).collect(),
                    ..blank
                },
                Err(error_code) => PartitionProducers { error_code, ..blank },
            }
        };
        let indexes = asked.partition_indexes.iter().filter(|&&it| seen.insert((&asked.name, it)));
        let partitions = indexes.map(answer).collect();
        topics.push(TopicProducers { name: asked.name.clone(), partitions });
    }
    call.reply(&DescribeProducersResponse { topics, ..Default::default() })
}

fn describe(producer: &ProducerState) -> ActiveProducer {
    ActiveProducer {
        producer_id: producer.id.get(),
        producer_epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence.unwrap_or(-1),
        last_timestamp: producer.last_seen_ms,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.open_since.map_or(-1, Offset::get),
    }
}
