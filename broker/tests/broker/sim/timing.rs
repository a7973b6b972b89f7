//! Waits and timeouts, which simulated time makes exact and quick.

use std::time::Duration;

use ottla_protocol::ErrorCode;
use ottla_protocol::metadata::MetadataRequest;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use super::{End, Machine, connect};
use crate::client::{
    Client, FETCH, PRODUCE, batch, fetch_request, frame, produce_request, records, sequenced,
};

async fn with_topic() -> Client {
    let mut client = connect().await;
    assert_eq!(client.create("t", 1, &[]).await.unwrap(), ErrorCode::NONE);
    client
}

/// Allows for the simulated network and disk.
fn assert_took(start: Instant, ms: u128) {
    let took = start.elapsed().as_millis();
    assert!((ms..ms + 50).contains(&took), "took {took} ms, not {ms}");
}

#[test]
fn a_long_poll_waits_its_time_and_a_write_ends_the_wait() {
    Machine::new(0).run(End::Kill, async {
        let (mut consumer, mut producer) = (with_topic().await, connect().await);
        let start = Instant::now();
        consumer.send(FETCH, &fetch_request("t", 0, 0, 500)).await.unwrap();
        assert_eq!(records(&consumer.fetched().await.unwrap()), []);
        assert_took(start, 500);

        let start = Instant::now();
        consumer.send(FETCH, &fetch_request("t", 0, 0, 5000)).await.unwrap();
        sleep(Duration::from_millis(100)).await;
        producer.produce("t", 0, batch("a")).await.unwrap();
        assert_eq!(records(&consumer.fetched().await.unwrap()), [(0, "a".into())]);
        assert_took(start, 100);
    });
}

#[test]
fn a_long_poll_waits_on_until_it_has_its_minimum() {
    Machine::new(0).run(End::Kill, async {
        let (mut consumer, mut producer) = (with_topic().await, connect().await);
        let request = ottla_protocol::fetch::FetchRequest {
            min_bytes: 1000,
            ..fetch_request("t", 0, 0, 5000)
        };
        consumer.send(FETCH, &request).await.unwrap();
        for value in ["small", &"large".repeat(200)] {
            sleep(Duration::from_millis(100)).await;
            producer.produce("t", 0, batch(value)).await.unwrap();
        }
        let start = Instant::now();
        assert_eq!(records(&consumer.fetched().await.unwrap()).len(), 2);
        assert_took(start, 0);
    });
}

#[test]
fn deleting_a_topic_answers_its_long_polls() {
    Machine::new(0).run(End::Kill, async {
        let mut consumer = with_topic().await;
        let start = Instant::now();
        consumer.send(FETCH, &fetch_request("t", 0, 0, 5000)).await.unwrap();
        sleep(Duration::from_millis(100)).await;
        connect().await.delete("t").await.unwrap();
        let fetched = consumer.fetched().await.unwrap();
        assert_eq!(fetched.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        assert_took(start, 100);
    });
}

#[test]
fn effects_and_replies_keep_request_order() {
    Machine::new(0).run(End::Kill, async {
        let mut client = with_topic().await;
        let requests = [
            frame(FETCH, &fetch_request("t", 0, 0, 500)),
            frame(PRODUCE, &produce_request("t", 0, 0, batch("a"))),
            frame(12, &MetadataRequest::default()),
            frame(PRODUCE, &produce_request("t", 0, 1, batch("b"))),
        ];
        client.socket.write_all(&requests.concat()).await.unwrap();
        assert_eq!(records(&client.fetched().await.unwrap()), []);
        client.receive::<MetadataRequest>(12).await.unwrap();
        assert_eq!(client.acknowledgement().await.unwrap().base_offset, 1);
        assert_eq!(client.read_all("t", 0).await.unwrap(), ["a", "b"]);
    });
}

#[test]
fn what_was_acknowledged_before_its_sync_can_be_read_at_once() {
    Machine::new(0).run(End::Kill, async {
        let mut client = with_topic().await;
        client.produce("t", 0, batch("first")).await.unwrap();
        let requests = [
            frame(PRODUCE, &produce_request("t", 0, 1, batch("a"))),
            frame(FETCH, &fetch_request("t", 0, 0, 0)),
        ];
        client.socket.write_all(&requests.concat()).await.unwrap();
        client.acknowledgement().await.unwrap();
        assert_eq!(records(&client.fetched().await.unwrap()).len(), 2);
    });
}

#[test]
fn a_small_batch_does_not_overtake_a_large_one_that_went_to_the_pool() {
    use ottla_record::{BatchBuilder, Compression};
    Machine::new(0).run(End::Kill, async {
        let mut client = with_topic().await;
        let large =
            crate::client::finish(BatchBuilder::new(Compression::Zstd), &"x".repeat(1 << 20));
        let requests =
            [large, batch("small")].map(|b| frame(PRODUCE, &produce_request("t", 0, -1, b)));
        client.socket.write_all(&requests.concat().repeat(5)).await.unwrap();
        for offset in 0..10 {
            assert_eq!(client.acknowledgement().await.unwrap().base_offset, offset);
        }
    });
}

#[test]
fn a_silent_connection_is_closed_but_a_parked_fetch_is_answered() {
    Machine::new(0).set("connections.max.idle.ms", "2000").run(End::Kill, async {
        let (mut parked, start) = (with_topic().await, Instant::now());
        parked.send(FETCH, &fetch_request("t", 0, 0, 5000)).await.unwrap();
        assert!(connect().await.fetched().await.is_err());
        assert_took(start, 2000);
        assert_eq!(parked.fetched().await.unwrap().error_code, ErrorCode::NONE);
        assert_took(start, 5000);
    });
}

#[test]
fn a_producer_whose_state_has_expired_carries_on() {
    let machine = Machine::new(0)
        .set("producer.id.expiration.ms", "1000")
        .set("producer.id.expiration.check.interval.ms", "1000");
    machine.run(End::Kill, async {
        let mut client = with_topic().await;
        let producer = client.producer_id().await.unwrap().unwrap();
        assert_eq!(client.produce("t", 0, sequenced(producer, 0, "a")).await, Ok(0));
        let gap = client.produce("t", 0, sequenced(producer, 7, "b")).await;
        assert_eq!(gap, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
        sleep(Duration::from_secs(5)).await;
        // Only a producer that has been forgotten may go on from just anywhere.
        assert_eq!(client.produce("t", 0, sequenced(producer, 7, "b")).await, Ok(1));
    });
}
