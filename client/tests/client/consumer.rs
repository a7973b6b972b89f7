//! One member of a group: what it commits, and when.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use ottla_client::{Client, ConsumerBuilder, ErrorKind, Event, Order, Start, TopicPartition};
use tokio::sync::{Barrier, Notify};

use crate::harness::{Broker, at_every_await_point, eventually, fill, number, soon, unique};

/// A topic that holds some numbers, and a group that has read none.
struct Scene {
    _broker: Broker,
    client: Client,
    topic: String,
    group: String,
}

impl Scene {
    async fn new(partitions: i32, records: i32) -> Self {
        let broker = Broker::start().await;
        let (client, topic) = (broker.client().await, broker.topic(partitions).await);
        fill(&client, &topic, partitions, 0..records).await;
        Self { _broker: broker, client, topic, group: unique("group") }
    }

    fn consumer(&self) -> ConsumerBuilder {
        self.client
            .consumer(&self.group)
            .topics([&self.topic])
            .fetch_max_wait(Duration::from_millis(20))
    }

    async fn committed(&self) -> Vec<i64> {
        self.client.admin().committed_offsets(&self.group).await.unwrap().into_values().collect()
    }
}

#[tokio::test]
async fn only_the_acknowledged_prefix_is_committed_and_the_rest_comes_again() {
    let scene = Scene::new(1, 5).await;
    let mut consumer = scene.consumer().build().await.unwrap();
    let mut messages: Vec<_> = soon(consumer.stream().take(5).try_collect()).await.unwrap();
    let open = messages.remove(2);
    messages.into_iter().rev().for_each(|message| message.ack());
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed().await, [2]);
    consumer.close().await.unwrap();
    open.ack();

    let mut next =
        scene.consumer().commit_interval(Duration::from_millis(20)).build().await.unwrap();
    let message = soon(next.recv()).await.unwrap();
    assert_eq!(number(&message), 2);
    tokio::spawn(async move { message.ack() });
    eventually("the timer commits", async || scene.committed().await == [3]).await;
}

#[tokio::test]
async fn a_dropped_message_is_named_and_delivered_again() {
    let scene = Scene::new(1, 3).await;
    let mut consumer = scene.consumer().build().await.unwrap();
    soon(consumer.recv()).await.unwrap().ack();
    drop(soon(consumer.recv()).await.unwrap());

    let error = soon(consumer.recv()).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("the message at offset 1 of {}-0 was dropped without ack()", scene.topic)
    );
    assert_eq!(number(&soon(consumer.recv()).await.unwrap()), 1);
}

#[tokio::test]
async fn delivery_waits_at_the_bound_on_open_messages() {
    let scene = Scene::new(1, 5).await;
    let mut consumer = scene.consumer().max_unacked(2).build().await.unwrap();
    let oldest = soon(consumer.recv()).await.unwrap();
    let batch = soon(consumer.recv_batch(9)).await.unwrap();
    assert_eq!(batch.len(), 1);

    let (third, ()) = tokio::join!(soon(consumer.recv()), async { oldest.ack() });
    assert_eq!(number(&third.unwrap()), 2);
}

#[tokio::test]
async fn an_application_chooses_where_to_start_and_can_seek() {
    let scene = Scene::new(1, 5).await;
    let mut consumer = scene.consumer().build().await.unwrap();
    let Event::Assigned(assigned) = soon(consumer.next_event()).await.unwrap() else { panic!() };
    assigned.seek(&assigned.partitions()[0], 3).unwrap();
    drop(assigned);
    let void = soon(consumer.recv()).await.unwrap();
    assert_eq!(number(&void), 3);

    consumer.seek(&TopicPartition::new(&scene.topic, 0), Start::Earliest).unwrap();
    drop(void);
    soon(consumer.recv()).await.unwrap().ack();
    consumer.close().await.unwrap();
    assert_eq!(scene.committed().await, [1]);
}

#[tokio::test]
async fn a_seek_back_is_committed_even_if_the_last_commit_went_unanswered() {
    let scene = Scene::new(1, 2).await;
    let mut consumer = scene.consumer().build().await.unwrap();
    soon(consumer.recv()).await.unwrap().ack();
    consumer.commit().await.unwrap();
    soon(consumer.recv()).await.unwrap().ack();
    assert!(consumer.commit().now_or_never().is_none());
    eventually("the broker has it", async || scene.committed().await == [2]).await;

    consumer.seek(&TopicPartition::new(&scene.topic, 0), 1).unwrap();
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed().await, [1]);
}

#[tokio::test]
async fn a_group_that_starts_at_the_end_remembers_that_end() {
    let scene = Scene::new(1, 5).await;
    let builder = scene.consumer().start(Start::Latest).commit_interval(Duration::from_millis(20));
    let mut consumer = builder.build().await.unwrap();
    tokio::select! {
        message = consumer.recv() => panic!("{message:?}"),
        () = eventually("the end is committed", async || scene.committed().await == [5]) => {}
    }
}

#[tokio::test]
async fn at_most_once_commits_before_it_shows() {
    let scene = Scene::new(1, 3).await;
    let mut consumer = scene.consumer().build_at_most_once().await.unwrap();
    let record = soon(consumer.recv()).await.unwrap();
    assert!(scene.committed().await[0] > record.offset());
}

#[tokio::test]
async fn a_handler_keeps_each_partition_in_order_while_they_overlap() {
    let scene = Scene::new(3, 30).await;
    let mut consumer = scene.consumer().build().await.unwrap();
    let (seen, together, done) = (&Mutex::new(Vec::new()), &Barrier::new(3), &Notify::new());
    let handler = consumer.handle(|record| async move {
        together.wait().await;
        let mut seen = seen.lock().unwrap();
        seen.push(number(&record));
        if seen.len() == 30 {
            done.notify_one();
        }
        anyhow::Ok(())
    });
    soon(handler.concurrency(8).until(done.notified()).run()).await.unwrap();

    assert!(seen.lock().unwrap().iter().map(|value| value / 3).eq((0..30).map(|value| value / 3)));
    assert_eq!(scene.committed().await, [10, 10, 10]);
}

#[tokio::test]
async fn a_handlers_error_commits_what_came_before_it_and_leaves_the_consumer_there() {
    let scene = Scene::new(1, 20).await;
    let mut consumer = scene.consumer().build().await.unwrap();
    let handler = consumer.handle(|record| async move {
        if number(&record) == 7 { Err(anyhow!("seven")) } else { Ok(()) }
    });
    assert_eq!(
        soon(handler.concurrency(4).order(Order::Any).run()).await.unwrap_err().to_string(),
        "seven"
    );
    assert_eq!(scene.committed().await, [7]);
    assert_eq!(number(&soon(consumer.recv()).await.unwrap()), 7);
}

#[tokio::test]
async fn a_stuck_application_is_evicted_told_so_and_taken_back() {
    let scene = Scene::new(1, 2).await;
    let mut consumer =
        scene.consumer().max_poll_interval(Duration::from_secs(1)).build().await.unwrap();
    soon(consumer.recv()).await.unwrap().ack();
    let admin = scene.client.admin();
    eventually("it has left", async || {
        admin.describe_group(&scene.group).await.unwrap().members().is_empty()
    })
    .await;

    assert!(matches!(soon(consumer.next_event()).await, Ok(Event::Lost(lost)) if lost.len() == 1));
    assert_eq!(soon(consumer.recv()).await.unwrap_err().kind(), ErrorKind::Evicted);
    assert_eq!(number(&soon(consumer.recv()).await.unwrap()), 1);
}

#[tokio::test]
async fn a_group_that_cannot_be_joined_is_a_fatal_error() {
    let scene = Scene::new(1, 0).await;
    let mut consumer =
        scene.consumer().session_timeout(Duration::from_secs(86_400)).build().await.unwrap();
    for _ in 0..2 {
        let error = soon(consumer.recv()).await.unwrap_err();
        assert!(
            error.is_fatal() && error.to_string().contains("INVALID_SESSION_TIMEOUT"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn each_call_can_be_dropped_anywhere_without_losing_a_record_or_a_commit() {
    let mut scene = Scene::new(1, 1).await;
    for call in ["build", "recv", "at most once", "commit", "close"] {
        let drops = at_every_await_point(async |cut| {
            scene.group = unique("group");
            if call == "build" {
                return drop(cut.run(scene.consumer().build()).await.map(Result::unwrap));
            }
            if call == "at most once" {
                let mut consumer = scene.consumer().build_at_most_once().await.unwrap();
                if cut.run(consumer.recv()).await.map(Result::unwrap).is_none() {
                    assert_eq!(number(&soon(consumer.recv()).await.unwrap()), 0);
                }
                return assert_eq!(scene.committed().await, [1]);
            }
            let mut consumer = scene.consumer().build().await.unwrap();
            let early = if call == "recv" { cut.run(consumer.recv()).await } else { None };
            match early {
                Some(message) => message.unwrap().ack(),
                None => soon(consumer.recv()).await.unwrap().ack(),
            }
            match call {
                "commit" => drop((cut.run(consumer.commit()).await.map(Result::unwrap), consumer)),
                "close" => drop(cut.run(consumer.close()).await.map(Result::unwrap)),
                _ => drop(consumer),
            }
            eventually("it is committed", async || scene.committed().await == [1]).await;
        });
        assert!(drops.await >= 3, "{call}");
    }
}
