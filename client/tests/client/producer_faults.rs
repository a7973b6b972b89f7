//! A producer whose requests, replies and broker get lost.

use std::time::Duration;

use futures_util::future::join_all;
use ottla_client::{Client, ErrorKind, Record};
use ottla_protocol::Request;
use ottla_protocol::produce::ProduceRequest;

use crate::harness::{Broker, Fault, Proxy, soon};

#[tokio::test]
async fn lost_requests_and_replies_neither_lose_double_nor_reorder() {
    let broker = Broker::ottla(&[]).await;
    let (proxy, topic) = (Proxy::start(&broker).await, broker.topic(2).await);
    let mut produces = 0;
    proxy.set(move |key| {
        produces += i32::from(key == ProduceRequest::KEY);
        [(3, Fault::LoseReply), (9, Fault::LoseRequest)].into_iter().find_map(|(turn, fault)| {
            (key == ProduceRequest::KEY && produces % 13 == turn).then_some(fault)
        })
    });
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let producer = client.producer().batch_bytes(200).build().await.unwrap();
    let mut deliveries = Vec::new();
    for value in 0..2000 {
        let record = Record::new(&topic).partition(value % 2).value((value / 2).to_string());
        deliveries.push(producer.enqueue(record).await.unwrap());
    }

    for (value, receipt) in (0..).zip(soon(join_all(deliveries)).await) {
        assert_eq!(receipt.unwrap().offset(), Some(value / 2));
    }
    for partition in 0..2 {
        assert!(
            broker
                .values(&topic, partition)
                .await
                .into_iter()
                .eq((0..1000).map(|value| value.to_string()))
        );
    }
}

#[tokio::test]
async fn records_outlast_a_crash_of_the_broker() {
    let broker = Broker::ottla(&[]).await;
    let topic = broker.topic(1).await;
    let producer = broker.client().await.producer().batch_bytes(200).build().await.unwrap();
    for value in 0..3000 {
        producer.enqueue(Record::new(&topic).value(value.to_string())).await.unwrap();
        match value % 1000 {
            400 => broker.cluster().kill(1).await.unwrap(),
            600 => broker.cluster().restart(1).await.unwrap(),
            _ => {}
        }
    }
    soon(producer.flush()).await.unwrap();
    assert!(
        broker.values(&topic, 0).await.into_iter().eq((0..3000).map(|value| value.to_string()))
    );
}

#[tokio::test]
async fn a_record_that_timed_out_says_why_and_does_not_block_the_next() {
    let broker = Broker::ottla(&[]).await;
    let (proxy, topic) = (Proxy::start(&broker).await, broker.topic(1).await);
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let producer =
        client.producer().delivery_timeout(Duration::from_secs(3)).build().await.unwrap();
    let send = async |value: &str| soon(producer.send(Record::new(&topic).value(value))).await;
    send("before").await.unwrap();

    proxy.set(|key| (key == ProduceRequest::KEY).then_some(Fault::LoseRequest));
    let error = send("lost").await.unwrap_err();
    assert_eq!((error.kind(), error.maybe_written()), (ErrorKind::Timeout, true));
    assert_eq!(error.endpoint().unwrap().to_string(), proxy.bootstrap());

    proxy.set(|_| None);
    assert_eq!(send("after").await.unwrap().offset(), Some(1));
    let epochs =
        broker.stored(&topic, 0).await.into_iter().map(|one| one.batch.producer().unwrap().epoch());
    assert!(epochs.eq([0, 1]));
}

#[tokio::test]
async fn close_gives_up_at_its_deadline_and_counts_the_losses() {
    let broker = Broker::ottla(&[]).await;
    let topic = broker.topic(1).await;
    let client = Client::builder(broker.bootstrap())
        .call_timeout(Duration::from_secs(2))
        .connect()
        .await
        .unwrap();
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::new(&topic)).await.unwrap();
    broker.cluster().kill(1).await.unwrap();
    for _ in 0..3 {
        producer.enqueue(Record::new(&topic)).await.unwrap();
    }

    let (clone, error) = (producer.clone(), soon(producer.close()).await.unwrap_err());
    assert!(error.to_string().starts_with("3 records failed"), "{error}");
    assert_eq!(clone.send(Record::new(&topic)).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_topic_that_is_made_anew_is_written_from_its_start() {
    let broker = Broker::ottla(&[]).await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::new(&topic)).await.unwrap();
    client.admin().delete_topic(&topic).await.unwrap();
    assert_eq!(soon(producer.send(Record::new(&topic))).await.unwrap().offset(), Some(0));
}

#[tokio::test]
async fn a_topic_that_fell_out_of_use_is_neither_revived_nor_taken_for_a_repeat() {
    let broker = Broker::ottla(&[]).await;
    let client = Client::builder(broker.bootstrap())
        .metadata_max_age(Duration::from_millis(1))
        .connect()
        .await
        .unwrap();
    let producer = client.producer().build().await.unwrap();
    let send = async |topic: &str| soon(producer.send(Record::new(topic))).await.unwrap().offset();
    for round in 0..3 {
        assert_eq!((send("kept").await, send("deleted").await), (Some(round), Some(0)));
        client.admin().delete_topic("deleted").await.unwrap();
        for _ in 0..20 {
            producer.enqueue(Record::new("busy")).await.unwrap().await.unwrap();
        }
        assert!(client.admin().describe_topic("deleted").await.is_err());
    }
}

#[tokio::test]
async fn max_request_size_bounds_batches_and_requests() {
    const LIMIT: usize = 10_000;
    const REQUEST_HEADERS: usize = 200;
    let broker = Broker::start().await;
    let (proxy, topic) = (Proxy::start(&broker).await, broker.topic(4).await);
    let producer = Client::connect(proxy.bootstrap()).await.unwrap().producer();
    let producer = producer.set("max.request.size", &LIMIT.to_string()).build().await.unwrap();

    for number in 0..200 {
        let record = Record::new(&topic).partition(number % 4).value(vec![b'x'; 1000]);
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();

    let largest = proxy.largest_request();
    assert!((LIMIT / 2..LIMIT + REQUEST_HEADERS).contains(&largest), "{largest}");
    assert_eq!(broker.stored(&topic, 3).await.len(), 50);
}
