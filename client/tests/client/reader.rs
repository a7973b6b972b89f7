//! Reading without a group.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::TryStreamExt;
use ottla_client::{
    Client, Compression, ErrorKind, ReaderBuilder, Record, Start, Stop, TopicPartition,
};

use crate::harness::{Broker, at_every_await_point, eventually, fill, number, soon, unique};

async fn read(builder: ReaderBuilder) -> Vec<i32> {
    let mut reader = builder.build().await.unwrap();
    soon(reader.stream().map_ok(|record| number(&record)).try_collect()).await.unwrap()
}

#[tokio::test]
async fn every_part_of_a_record_is_read_from_every_codec() {
    use Compression::*;
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    let mut reader = client.reader(&topic).build().await.unwrap();
    for (offset, codec) in (0..).zip([None, Gzip, Snappy, Lz4, Zstd]) {
        let record = Record::new(&topic).key("").timestamp_ms(7).header("h", "1").null_header("h");
        client.producer().compression(codec).build().await.unwrap().send(record).await.unwrap();

        let read = soon(reader.recv()).await.unwrap().unwrap();
        assert_eq!((read.topic(), read.offset(), read.timestamp_ms()), (&*topic, offset, Some(7)));
        assert_eq!((read.key(), read.value_bytes()), (Some(&[][..]), Option::None));
        assert!(read.headers().eq([("h".into(), Some(&b"1"[..])), ("h".into(), Option::None)]));
    }
}

#[tokio::test]
async fn it_starts_and_stops_inside_a_batch() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    let producer = client.producer().linger(Duration::from_secs(100)).build().await.unwrap();
    let hour_ago = UNIX_EPOCH.elapsed().unwrap().as_secs() - 3600;
    for value in 0..6 {
        let record = Record::new(&topic)
            .value(value.to_string())
            .timestamp_ms((hour_ago + value) as i64 * 1000);
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();

    let at = |second| Start::Time(UNIX_EPOCH + Duration::from_secs(hour_ago + second));
    for (start, stop, expected) in [
        (Start::Offset(2), Stop::Before(Start::Offset(4)), 2..4),
        (Start::BeforeEnd(2), Stop::Before(Start::Offset(99)), 4..6),
        (Start::BeforeEnd(99), Stop::Before(at(1)), 0..1),
        (at(3), Stop::End, 3..6),
        (at(9), Stop::End, 0..0),
        (Start::Latest, Stop::End, 0..0),
    ] {
        assert_eq!(
            read(client.reader(&topic).start(start).stop(stop)).await,
            Vec::from_iter(expected)
        );
    }
}

#[tokio::test]
async fn a_budget_smaller_than_any_batch_still_reads_every_partition_in_order() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(4).await);
    for round in 0..5 {
        fill(&client, &topic, 3, round * 60..round * 60 + 60).await;
    }
    let mut values = read(client.reader(&topic).prefetch_bytes(1).stop(Stop::End)).await;
    values.sort_by_key(|value| value % 3);
    assert!(values.into_iter().eq((0..3).flat_map(|first| (first..300).step_by(3))));
}

#[tokio::test]
async fn seek_pause_and_resume_take_effect_in_the_middle_of_what_is_fetched() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(2).await);
    let mut reader =
        client.reader(&topic).fetch_max_wait(Duration::from_millis(20)).build().await.unwrap();
    let first = TopicPartition::new(&topic, 0);
    fill(&client, &topic, 1, 0..5).await;
    assert_eq!(
        soon(reader.recv_batch(2)).await.unwrap().last().unwrap().offset() + 1,
        reader.position(&first).unwrap()
    );

    reader.seek(&first, Start::BeforeEnd(2)).unwrap();
    assert_eq!(number(&soon(reader.recv()).await.unwrap().unwrap()), 3);
    reader.pause(&first).unwrap();
    fill(&client, &topic, 2, 11..12).await;
    assert_eq!(number(&soon(reader.recv()).await.unwrap().unwrap()), 11);
    reader.resume(&first).unwrap();
    assert_eq!(number(&soon(reader.recv()).await.unwrap().unwrap()), 4);
    assert_eq!(
        reader.pause(&TopicPartition::new(&topic, 2)).unwrap_err().kind(),
        ErrorKind::Config
    );
}

#[tokio::test]
async fn an_offset_that_is_gone_is_an_error_unless_a_reset_was_asked_for() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    fill(&client, &topic, 1, 0..5).await;
    client.admin().plan_trim(&topic, Start::Offset(3)).await.unwrap().apply().await.unwrap();
    let from_one = || client.reader(&topic).start(Start::Offset(1)).stop(Stop::End);

    let mut reader = from_one().build().await.unwrap();
    for _ in 0..2 {
        assert_eq!(soon(reader.recv()).await.unwrap_err().kind(), ErrorKind::OffsetOutOfRange);
    }
    assert_eq!(read(from_one().reset_out_of_range(Start::Earliest)).await, [3, 4]);
    let missing = client.reader(unique("missing")).build().await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::UnknownTopic);
}

#[tokio::test]
async fn it_follows_new_partitions_and_notices_a_topic_made_anew() {
    let broker = Broker::start().await;
    let client = Client::builder(broker.bootstrap()).metadata_max_age(Duration::from_millis(50));
    let (client, topic) = (client.connect().await.unwrap(), broker.topic(1).await);
    let mut reader = client.reader(&topic).build().await.unwrap();
    client.admin().create_partitions(&topic, 2).await.unwrap();
    fill(&client, &topic, 2, 1..2).await;
    assert_eq!(soon(reader.recv()).await.unwrap().unwrap().partition(), 1);

    client.admin().delete_topic(&topic).await.unwrap();
    client.admin().create_topic(&topic).partitions(2).await.unwrap();
    fill(&client, &topic, 2, 0..10).await;
    assert!(soon(reader.recv()).await.is_err());
}

#[tokio::test]
async fn it_gets_over_the_gaps_of_a_compacted_log() {
    let broker = Broker::ottla(&[("log.cleaner.backoff.ms", "20")]).await;
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let (client, topic) = (broker.client().await, broker.topic_with(1, &settings).await);
    let producer = client.producer().build().await.unwrap();
    for (value, key) in ["kept", "a", "b", "a", "b", "last"].into_iter().enumerate() {
        producer.send(Record::new(&topic).key(key).value(value.to_string())).await.unwrap();
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    eventually("it is compacted", async || {
        read(client.reader(&topic).stop(Stop::End)).await == [0, 3, 4, 5]
    })
    .await;
    assert_eq!(read(client.reader(&topic).stop(Stop::Before(Start::Offset(2)))).await, [0]);
}

#[tokio::test]
async fn a_short_outage_stays_inside_and_a_long_one_comes_out_with_its_address() {
    let broker = Broker::ottla(&[]).await;
    let client = Client::builder(broker.bootstrap()).call_timeout(Duration::from_secs(3));
    let (client, topic) = (client.connect().await.unwrap(), broker.topic(1).await);
    let mut reader = client.reader(&topic).build().await.unwrap();
    broker.cluster().kill(1).await.unwrap();
    let error = soon(reader.recv()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.endpoint().unwrap().to_string()),
        (ErrorKind::Timeout, broker.bootstrap().into())
    );

    for value in 0..2 {
        broker.cluster().restart(1).await.unwrap();
        fill(&client, &topic, 1, value..value + 1).await;
        assert_eq!(number(&soon(reader.recv()).await.unwrap().unwrap()), value);
    }
}

#[tokio::test]
async fn build_and_recv_can_be_dropped_anywhere_without_losing_a_record() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    fill(&client, &topic, 1, 0..2).await;
    let builder = || client.reader(&topic).stop(Stop::End);
    assert!(
        at_every_await_point(async |cut| drop(
            cut.run(builder().build()).await.map(Result::unwrap)
        ))
        .await
            > 2
    );

    for max in [1, 2] {
        let drops = at_every_await_point(async |cut| {
            let mut reader = builder().build().await.unwrap();
            let mut records =
                cut.run(reader.recv_batch(max)).await.map_or(Vec::new(), Result::unwrap);
            records.extend(soon(reader.stream().try_collect::<Vec<_>>()).await.unwrap());
            assert!(records.iter().map(number).eq(0..2));
        });
        assert!(drops.await > 2);
    }
}
