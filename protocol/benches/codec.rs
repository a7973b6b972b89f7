//! The codec's share of a produce and of a fetch, for one partition and for many.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use ottla_protocol::fetch::{self, FetchRequest, FetchResponse};
use ottla_protocol::produce::{self, ProduceRequest, ProduceResponse};
use ottla_protocol::{Records, Request, TopicId, decode_request, encode_request, encode_response};

const PARTITION_COUNTS: [i32; 3] = [1, 100, 10_000];
const TOPIC_ID: TopicId = TopicId::from_bytes([7; 16]);

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    decode(&mut criterion, "decode_produce", produce_request);
    decode(&mut criterion, "decode_fetch", fetch_request);
    encode::<ProduceRequest>(&mut criterion, "encode_produce_response", produce_response);
    encode::<FetchRequest>(&mut criterion, "encode_fetch_response_detached", |partitions| {
        fetch_response(partitions, &Records::Detached(1 << 16))
    });
    encode::<FetchRequest>(&mut criterion, "encode_fetch_response_inline", |partitions| {
        fetch_response(partitions, &small_batch())
    });
    criterion.final_summary();
}

fn decode<R: Request>(criterion: &mut Criterion, name: &str, request: impl Fn(i32) -> R) {
    let mut group = criterion.benchmark_group(name);
    for partitions in PARTITION_COUNTS {
        let version = *R::VERSIONS.end();
        let frame = encode_request(1, version, Some("bench"), &request(partitions)).unwrap();
        group.throughput(Throughput::Elements(partitions as u64));
        group.bench_function(BenchmarkId::from_parameter(partitions), |bencher| {
            bencher.iter(|| decode_request::<R>(black_box(frame.clone())).unwrap());
        });
    }
}

fn encode<R: Request>(
    criterion: &mut Criterion,
    name: &str,
    response: impl Fn(i32) -> R::Response,
) {
    let mut group = criterion.benchmark_group(name);
    for partitions in PARTITION_COUNTS {
        let (version, response) = (*R::VERSIONS.end(), response(partitions));
        group.throughput(Throughput::Elements(partitions as u64));
        group.bench_function(BenchmarkId::from_parameter(partitions), |bencher| {
            bencher.iter(|| encode_response::<R>(1, version, black_box(&response)).unwrap());
        });
    }
}

fn small_batch() -> Records {
    Records::Bytes(Bytes::from_static(&[0; 170]))
}

fn produce_request(partitions: i32) -> ProduceRequest {
    let partition = |index| produce::PartitionData { index, records: Some(small_batch()) };
    let partition_data = (0..partitions).map(partition).collect();
    let topic = produce::TopicData { topic_id: TOPIC_ID, partition_data, ..Default::default() };
    ProduceRequest { acks: -1, topic_data: vec![topic], ..Default::default() }
}

fn produce_response(partitions: i32) -> ProduceResponse {
    let partition = |index| produce::PartitionResponse { index, ..Default::default() };
    let partition_responses = (0..partitions).map(partition).collect();
    let topic =
        produce::TopicResponse { topic_id: TOPIC_ID, partition_responses, ..Default::default() };
    ProduceResponse { responses: vec![topic], ..Default::default() }
}

fn fetch_request(partitions: i32) -> FetchRequest {
    let partition = |partition| fetch::FetchPartition { partition, ..Default::default() };
    let partitions = (0..partitions).map(partition).collect();
    let topic = fetch::FetchTopic { topic_id: TOPIC_ID, partitions, ..Default::default() };
    FetchRequest { topics: vec![topic], ..Default::default() }
}

fn fetch_response(partitions: i32, records: &Records) -> FetchResponse {
    let partition = |partition_index| fetch::PartitionResponse {
        partition_index,
        records: Some(records.clone()),
        ..Default::default()
    };
    let partitions = (0..partitions).map(partition).collect();
    let topic = fetch::TopicResponse { topic_id: TOPIC_ID, partitions, ..Default::default() };
    FetchResponse { responses: vec![topic], ..Default::default() }
}
