//! Answers that other brokers have got wrong. `cargo xtask conformance` checks far more against
//! Kafka.

use bytes::Bytes;
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::create_topics::CreateTopicsRequest;
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::metadata::MetadataRequest;
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::{ErrorCode, Request};
use ottla_record::{BatchBuilder, Compression};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{connect, with_topic};
use crate::client::{
    DEADLINE, FETCH, PRODUCE, T, batch, fetch_request, frame, new_topic, produce_request, records,
};

/// Overwrites the version in a request's header.
fn as_version(mut frame: Vec<u8>, version: i16) -> Vec<u8> {
    frame[6..8].copy_from_slice(&version.to_be_bytes());
    frame
}

#[tokio::test]
async fn records_come_back_across_segments_and_restarts() {
    let (node, mut client, data_dir) = with_topic(&[("segment.bytes", "1048576")]).await;
    let values: Vec<String> = (0..40).map(|n| n.to_string().repeat(50_000)).collect();
    for (offset, value) in (0..).zip(&values) {
        assert_eq!(client.produce("t", 0, batch(value)).await, Ok(offset));
    }
    assert!(client.read_all("t", 0).await.unwrap() == values);
    node.stop().await.unwrap();
    let files = std::fs::read_dir(data_dir.path().join("t-0")).unwrap().map(|f| f.unwrap().path());
    assert_eq!(files.filter(|path| path.extension().is_some_and(|e| e == "log")).count(), 4);
    let node = super::start(&[data_dir.path()]).await.unwrap();
    assert!(connect(&node).await.read_all("t", 0).await.unwrap() == values);
}

#[tokio::test]
async fn lookups_see_records_and_nothing_has_its_own_value() {
    let (_node, mut client, _data_dir) = with_topic(&[]).await;
    assert_eq!(client.offset_at("t", T).await, (-1, -1));
    let mut builder = BatchBuilder::new(Compression::Gzip);
    for time in [T + 10, T + 20, T + 30] {
        builder.push(time, None, Some(b"v"), &[]);
    }
    client.produce("t", 0, builder.finish().unwrap().to_bytes()).await.unwrap();
    assert_eq!(client.offset_at("t", T + 20).await, (1, T + 20));
    assert_eq!(client.offset_at("t", T + 25).await, (2, T + 30));
    assert_eq!(client.offset_at("t", T + 31).await, (-1, -1));
    assert_eq!(client.offset_at("t", -3).await, (2, T + 30));
}

#[tokio::test]
async fn produce_is_advertised_from_version_0_but_the_old_versions_write_nothing() {
    let (node, mut client, _data_dir) = with_topic(&[]).await;
    let apis = client.call(0, &ApiVersionsRequest::default()).await.unwrap().api_keys;
    assert!(apis.iter().any(|api| api.api_key == ProduceRequest::KEY.0 && api.min_version == 0));
    for version in 0..3 {
        let mut old = connect(&node).await;
        let request = as_version(frame(3, &produce_request("t", 0, 1, batch("a"))), version);
        old.socket.write_all(&request).await.unwrap();
        assert!(old.acknowledgement().await.is_err());
    }
    assert_eq!(client.offset_at("t", -1).await.0, 0);
}

#[tokio::test]
async fn a_handshake_from_the_future_is_told_what_to_try() {
    let (_node, mut client, _data_dir) = with_topic(&[]).await;
    client
        .socket
        .write_all(&as_version(frame(0, &ApiVersionsRequest::default()), 99))
        .await
        .unwrap();
    let refusal = client.receive::<ApiVersionsRequest>(0).await.unwrap();
    assert_eq!(
        (refusal.error_code, refusal.api_keys[0].max_version),
        (ErrorCode::UNSUPPORTED_VERSION, 5)
    );
    assert_eq!(client.describe("t", false).await.error_code, ErrorCode::NONE);
}

#[tokio::test]
async fn a_dry_run_makes_the_same_checks_and_no_topic() {
    let (_node, mut client, _data_dir) = with_topic(&[]).await;
    let topics =
        vec![new_topic("t", 1, &[]), new_topic("u", 1, &[]), new_topic("v", 1, &[("no", "1")])];
    let request = CreateTopicsRequest { topics, validate_only: true, ..Default::default() };
    let results = client.call(7, &request).await.unwrap().topics;
    let codes: Vec<_> = results.iter().map(|topic| topic.error_code).collect();
    assert_eq!(
        codes,
        [ErrorCode::TOPIC_ALREADY_EXISTS, ErrorCode::NONE, ErrorCode::INVALID_CONFIG]
    );
    assert_eq!(client.describe("u", false).await.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}

#[tokio::test]
async fn a_bad_batch_writes_nothing_and_with_acks_0_closes_the_connection() {
    let (node, mut client, _data_dir) = with_topic(&[]).await;
    let mut damaged = batch("value").to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    let damaged = Bytes::from(damaged);
    assert_eq!(client.produce("t", 0, damaged.clone()).await, Err(ErrorCode::CORRUPT_MESSAGE));
    client.send(PRODUCE, &produce_request("t", 0, 0, damaged)).await.unwrap();
    assert!(client.acknowledgement().await.is_err());
    assert_eq!(connect(&node).await.produce("t", 0, batch("good")).await, Ok(0));
}

#[tokio::test]
async fn the_first_batch_comes_whole_whatever_the_limits() {
    let (_node, mut client, _data_dir) = with_topic(&[]).await;
    for value in ["first", "second"] {
        client.produce("t", 0, batch(value)).await.unwrap();
    }
    client
        .send(FETCH, &FetchRequest { max_bytes: 1, ..fetch_request("t", 0, 0, 0) })
        .await
        .unwrap();
    assert_eq!(records(&client.fetched().await.unwrap()), [(0, "first".into())]);
}

#[tokio::test]
async fn a_count_is_only_a_claim() {
    let (node, mut bystander, _data_dir) = with_topic(&[]).await;
    let mut request = frame(1, &MetadataRequest::default());
    let count = request.len() - 4;
    request[count..].copy_from_slice(&i32::MAX.to_be_bytes());
    let mut client = connect(&node).await;
    client.socket.write_all(&request).await.unwrap();
    assert!(client.receive::<MetadataRequest>(1).await.is_err());
    assert_eq!(bystander.produce("t", 0, batch("a")).await, Ok(0));
}

#[tokio::test]
async fn mutated_requests_harm_nobody_else() {
    let (node, mut bystander, _data_dir) = with_topic(&[]).await;
    bystander.create("victim", 2, &[("ack.fsync", "never")]).await.unwrap();
    let topics = vec![new_topic("new", 1, &[("segment.bytes", "2000000")])];
    let samples = [
        frame(PRODUCE, &produce_request("victim", 0, -1, batch("a"))),
        frame(3, &produce_request("victim", 1, 1, batch("a"))),
        frame(FETCH, &FetchRequest { min_bytes: 0, ..fetch_request("victim", 0, 0, 0) }),
        frame(9, &MetadataRequest { allow_auto_topic_creation: false, ..Default::default() }),
        frame(7, &CreateTopicsRequest { topics, validate_only: true, ..Default::default() }),
    ];
    let mut rng = StdRng::seed_from_u64(0);
    for round in 0..1500 {
        let mut request = samples[round % samples.len()].clone();
        let place = rng.random_range(4..request.len());
        request[place] = [0, 1, 0x7f, 0x80, 0xff, rng.random()][rng.random_range(0..6)];
        let mut client = connect(&node).await;
        client.socket.write_all(&request).await.unwrap();
        client.socket.shutdown().await.unwrap();
        let mut reply = Vec::new();
        let ended = tokio::time::timeout(DEADLINE, client.socket.read_to_end(&mut reply)).await;
        assert!(ended.is_ok(), "round {round} hangs");
    }
    // One connection for each processor, since a panic would have ended one of them.
    for offset in 0..8 {
        assert_eq!(connect(&node).await.produce("t", 0, batch("a")).await, Ok(offset));
    }
    bystander.read_all("victim", 0).await.unwrap();
}

/// On a real clock, since a simulated handler takes no time.
#[tokio::test]
async fn a_client_past_its_quota_of_request_time_is_held_back() {
    let (_node, mut client, _data_dir) = super::with_topic(&[]).await;
    let quota = [("request_percentage", 0.000_001)];
    crate::sim::management::set_quotas(&mut client, ("user", None), &quota).await;
    let began = std::time::Instant::now();
    for _ in 0..3 {
        client.describe("t", false).await;
    }
    // Each of the first two is followed by a second's pause, which a busy machine only lengthens.
    assert!(began.elapsed().as_millis() >= 1990);
}
