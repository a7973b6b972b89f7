//! What a producer writes, and what it refuses.

use std::time::Duration;

use futures_util::future::join_all;
use ottla_client::{Acks, Compression, ErrorKind, Partitioner, Record};

use crate::harness::{Broker, at_every_await_point, eventually, soon, unique};

fn texts(count: usize) -> Vec<String> {
    (0..count).map(|value| value.to_string()).collect()
}

#[tokio::test]
async fn every_part_of_a_record_arrives_in_every_codec() {
    use Compression::*;
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    for (offset, codec) in (0..).step_by(2).zip([None, Gzip, Snappy, Lz4, Zstd]) {
        let producer = client.producer().compression(codec).build().await.unwrap();
        let full = Record::new(&topic).key("").value(vec![0, 255]).timestamp_ms(1234);
        producer.enqueue(full.header("h", "1").null_header("n").header("h", "")).await.unwrap();
        let receipt = producer.send(Record::new(&topic)).await.unwrap();
        assert_eq!((receipt.partition(), receipt.offset()), (0, Some(offset + 1)));

        let stored = broker.stored(&topic, 0).await;
        let [.., full, bare] = &stored[..] else { panic!("{stored:?}") };
        assert_eq!(
            (&full.key, &full.value, full.timestamp),
            (&Some(vec![]), &Some(vec![0, 255]), 1234)
        );
        let headers = [("h", Some(b"1".to_vec())), ("n", Option::None), ("h", Some(vec![]))];
        assert_eq!(full.headers, headers.map(|(key, value)| (key.to_owned(), value)));
        assert!(bare.key.is_none() && bare.value.is_none());
        assert_eq!(bare.timestamp, receipt.timestamp_ms());
        assert_eq!(format!("{:?}", full.batch.compression()), format!("{codec:?}"));
    }
}

#[tokio::test]
async fn records_that_wait_for_room_keep_their_order_under_every_acks() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    for (acks, is_idempotent) in
        [(Acks::All, true), (Acks::Leader, true), (Acks::Leader, false), (Acks::None, false)]
    {
        let (topic, values) = (broker.topic(1).await, texts(500));
        let builder = client
            .producer()
            .acks(acks)
            .idempotence(is_idempotent)
            .linger(Duration::from_secs(100));
        let producer = builder.buffer_bytes(2000).batch_bytes(300).build().await.unwrap();
        let all = values.iter().map(|value| producer.enqueue(Record::new(&topic).value(value)));
        assert!(soon(join_all(all)).await.iter().all(Result::is_ok));
        soon(producer.close()).await.unwrap();
        eventually("all have arrived", async || broker.values(&topic, 0).await.len() >= 500).await;
        assert_eq!(broker.values(&topic, 0).await, values);
        assert_eq!(broker.stored(&topic, 0).await[0].batch.producer().is_some(), is_idempotent);
    }
}

#[tokio::test]
async fn sends_that_are_awaited_together_keep_their_order() {
    let broker = Broker::start().await;
    let (producer, topic) =
        (broker.client().await.producer().build().await.unwrap(), broker.topic(1).await);
    producer.send(Record::new(&topic)).await.unwrap();
    let receipts = soon(join_all((0..1000).map(|_| producer.send(Record::new(&topic))))).await;
    assert!(receipts.into_iter().map(|receipt| receipt.unwrap().offset().unwrap()).eq(1..=1000));
}

#[tokio::test]
async fn records_without_keys_fill_a_batch_for_each_partition_in_turn() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(3).await);
    let builder = client.producer().batch_bytes(1000).linger(Duration::from_secs(100));
    let producer = builder.build().await.unwrap();
    for _ in 0..300 {
        producer.enqueue(Record::new(&topic).value(&[0; 80])).await.unwrap();
    }
    producer.flush().await.unwrap();
    for partition in 0..3 {
        let stored = broker.stored(&topic, partition).await;
        assert!(
            (90..=110).contains(&stored.len()) && stored[0].batch.record_count() >= 9,
            "{}",
            stored.len()
        );
    }
}

#[tokio::test]
async fn a_custom_partitioner_decides_and_a_partition_that_is_not_there_is_refused() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(3).await);
    let by_length = Partitioner::custom(|_, key, count| Some(count - key?.len() as i32));
    let producer = client.producer().partitioner(by_length).build().await.unwrap();
    assert_eq!(producer.send(Record::new(&topic).key("a")).await.unwrap().partition(), 2);
    for record in [Record::new(&topic).key("long"), Record::new(&topic).partition(3)] {
        assert_eq!(soon(producer.send(record)).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    }
}

#[tokio::test]
async fn a_record_that_the_broker_refuses_fails_alone() {
    let broker = Broker::start().await;
    let topic =
        broker.topic_with(1, &[("max.message.bytes", "1000"), ("cleanup.policy", "compact")]).await;
    let producer =
        broker.client().await.producer().linger(Duration::from_secs(100)).build().await.unwrap();
    let mut deliveries = Vec::new();
    for value in 0..9 {
        let record = match value {
            3 => Record::new(&topic).key("large").value(vec![0; 2000]),
            6 => Record::new(&topic).value("no key"),
            _ => Record::new(&topic).key(value.to_string()).value(value.to_string()),
        };
        deliveries.push(producer.enqueue(record).await.unwrap());
    }
    assert!(soon(producer.flush()).await.unwrap_err().to_string().starts_with("2 records failed"));

    let outcomes = join_all(deliveries).await.into_iter();
    let outcomes = outcomes.map(|outcome| {
        outcome.map(|at| at.offset().unwrap()).map_err(|e| (e.kind(), e.maybe_written()))
    });
    let (large, keyless) =
        (Err((ErrorKind::RecordTooLarge, false)), Err((ErrorKind::InvalidRecord, false)));
    assert_eq!(
        Vec::from_iter(outcomes),
        [Ok(0), Ok(1), Ok(2), large, Ok(3), Ok(4), keyless, Ok(5), Ok(6)]
    );
    assert_eq!(broker.values(&topic, 0).await, ["0", "1", "2", "4", "5", "7", "8"]);
}

#[tokio::test]
async fn a_failure_is_reported_once_to_the_clone_that_queued_it() {
    let broker = Broker::start().await;
    let topic = broker.topic_with(1, &[("cleanup.policy", "compact")]).await;
    let producer = broker.client().await.producer().build().await.unwrap();
    let (other, keyless) = (producer.clone(), || Record::new(&topic).value("no key"));

    assert!(producer.send(keyless()).await.is_err());
    other.enqueue(keyless()).await.unwrap();
    assert!(producer.flush().await.is_ok());
    assert!(other.flush().await.is_err() && other.flush().await.is_ok());

    other.enqueue(keyless()).await.unwrap();
    drop(other);
    assert!(producer.flush().await.is_err());
}

#[tokio::test]
async fn a_record_over_a_limit_of_the_clients_comes_back_with_the_settings_name() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    for key in ["max.request.size", "buffer.memory"] {
        let producer = client.producer().set(key, "100").build().await.unwrap();
        let record = Record::new(&topic).value(vec![0; 100]);
        let refused = producer.enqueue(record.clone()).await.unwrap_err();
        assert_eq!(
            refused.to_string(),
            format!("the record takes 136 bytes, and this producer's {key} is 100")
        );
        assert_eq!(refused.into_record(), record);
    }
    let mistake = client.producer().set("linger", "5").build().await.unwrap_err();
    assert!(mistake.to_string().ends_with("did you mean linger.ms?"));
}

#[tokio::test]
async fn try_enqueue_never_waits_and_learns_of_a_missing_topic() {
    let broker = Broker::start().await;
    let (topic, missing) = (broker.topic(1).await, unique("missing"));
    let producer = broker
        .client()
        .await
        .producer()
        .create_topics(false)
        .buffer_bytes(50)
        .build()
        .await
        .unwrap();
    let attempt = |topic: &str| {
        producer.try_enqueue(Record::new(topic)).map_err(|refused| refused.error().kind())
    };

    let beyond =
        || producer.try_enqueue(Record::new(&topic).partition(1)).unwrap_err().error().kind();
    assert_eq!(
        std::thread::scope(|scope| scope.spawn(beyond).join().unwrap()),
        ErrorKind::BufferFull
    );
    eventually("the partition is missed", async || beyond() == ErrorKind::UnknownTopic).await;
    eventually("the topic is known", async || attempt(&topic).is_ok()).await;
    assert_eq!(attempt(&topic).unwrap_err(), ErrorKind::BufferFull);
    eventually("it is missed", async || attempt(&missing).unwrap_err() == ErrorKind::UnknownTopic)
        .await;
}

#[tokio::test]
async fn dropping_the_producer_still_sends_what_is_queued() {
    let broker = Broker::start().await;
    let topic = broker.topic(1).await;
    let producer =
        broker.client().await.producer().linger(Duration::from_secs(100)).build().await.unwrap();
    let delivery = producer.enqueue(Record::new(&topic).value("a")).await.unwrap();
    drop(producer);
    assert_eq!(soon(delivery).await.unwrap().offset(), Some(0));
}

#[tokio::test]
async fn a_cancelled_enqueue_queued_nothing_and_holds_up_nobody() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    for is_buffer_full in [false, true] {
        let drops = at_every_await_point(async |cut| {
            let producer = client.producer().buffer_bytes(50).build().await.unwrap();
            if is_buffer_full {
                producer.enqueue(Record::new(&topic).value("first")).await.unwrap();
            }
            let was_queued =
                cut.run(producer.enqueue(Record::new(&topic).value("cut"))).await.is_some();
            soon(producer.send(Record::new(&topic).value("last"))).await.unwrap();
            let values = broker.values(&topic, 0).await;
            assert_eq!(values.iter().rev().nth(1).is_some_and(|value| value == "cut"), was_queued);
        });
        assert!(drops.await >= 3);
    }
}

#[tokio::test]
async fn send_flush_and_close_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    for call in ["send", "flush", "close"] {
        let drops = at_every_await_point(async |cut| {
            let producer = client.producer().build().await.unwrap();
            let delivery = producer.enqueue(Record::new(&topic).value("a")).await.unwrap();
            let outcome = match call {
                "send" => cut
                    .run(producer.send(Record::new(&topic).value("b")))
                    .await
                    .map(|sent| sent.map(drop)),
                "flush" => cut.run(producer.flush()).await,
                _ => cut.run(producer.clone().close()).await,
            };
            assert!(outcome.is_none_or(|outcome| outcome.is_ok()));
            soon(delivery).await.unwrap();
            soon(producer.close()).await.unwrap();
        });
        assert!(drops.await >= 3);
    }
}
