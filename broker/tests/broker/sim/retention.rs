//! The start of a log: retention, DeleteRecords, and the lookups that must follow them.

use std::time::Duration;

use ottla_protocol::ErrorCode;
use ottla_protocol::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, RequestedPartition, RequestedTopic,
};
use tokio::time::sleep;

use super::{End, Machine, connect};
use crate::cleaning::{GREATEST, contents, delete_before, keyed, offsets, set};
use crate::client::{Client, T, sequenced};

const DAY_MS: i64 = 86_400_000;

/// A machine that looks for work every 100 ms.
pub(super) fn brisk(seed: u64) -> Machine {
    Machine::new(seed)
        .set("log.retention.check.interval.ms", "100")
        .set("log.cleaner.backoff.ms", "100")
}

pub(super) fn now_ms() -> i64 {
    turmoil::since_epoch().unwrap().as_millis() as i64
}

pub(super) async fn pass(ms: u64) {
    sleep(Duration::from_millis(ms)).await;
}

pub(super) async fn with_topic(settings: &[(&'static str, &'static str)]) -> Client {
    let mut client = connect().await;
    assert_eq!(client.create("t", 1, settings).await.unwrap(), ErrorCode::NONE);
    client
}

pub(super) async fn put(client: &mut Client, records: &[&str]) -> i64 {
    client.produce("t", 0, keyed(now_ms(), records)).await.unwrap()
}

#[test]
fn segments_roll_by_age_and_expire_one_by_one() {
    brisk(0).run(End::Kill, async {
        let client = &mut with_topic(&[("segment.ms", "1000"), ("retention.ms", "3000")]).await;
        for record in ["a=1", "b=1", "c=1", "d=1"] {
            put(client, &[record]).await;
            pass(600).await;
        }
        // The first is now past its time, but shares its segment with the second.
        pass(900).await;
        assert_eq!(offsets(client, "t").await, (0, 4));
        pass(600).await;
        assert_eq!(contents(client, "t").await, ["2:c=1", "3:d=1"]);
        assert_eq!(client.read_all("t", 0).await, Err(ErrorCode::OFFSET_OUT_OF_RANGE));
        pass(1200).await;
        assert_eq!(offsets(client, "t").await, (4, 4));
    });
}

#[test]
fn records_last_seven_days_unless_their_topic_says_otherwise() {
    brisk(0).run(End::Kill, async {
        let client = &mut connect().await;
        let (young, old) = (7 * DAY_MS - 60_000, 7 * DAY_MS + 1);
        for (topic, settings, age_ms, start) in [
            ("young", &[][..], young, 0),
            ("old", &[], old, 1),
            ("for-ever", &[("retention.ms", "-1")], old, 0),
            ("compacted", &[("cleanup.policy", "compact"), ("retention.bytes", "0")], old, 0),
            ("no-policy", &[("cleanup.policy", "")], old, 0),
        ] {
            client.create(topic, 1, settings).await.unwrap();
            client.produce(topic, 0, keyed(now_ms() - age_ms, &["k=v"])).await.unwrap();
            pass(300).await;
            assert_eq!(offsets(client, topic).await, (start, 1), "{topic}");
        }
    });
}

#[test]
fn offsets_and_producers_outlast_expiry_and_a_power_cut() {
    for seed in 0..5 {
        let machine = brisk(seed);
        let producer = machine.run(End::PowerCut, async {
            let client = &mut with_topic(&[]).await;
            let producer = client.producer_id().await.unwrap().unwrap();
            assert_eq!(client.produce("t", 0, sequenced(producer, 0, "old")).await, Ok(0));
            pass(300).await;
            producer
        });
        machine.run(End::Kill, async move {
            let client = &mut connect().await;
            assert_eq!(offsets(client, "t").await, (1, 1));
            for time in [0, GREATEST] {
                assert_eq!(client.offset_at("t", time).await, (-1, -1));
            }
            assert_eq!(client.produce("t", 0, sequenced(producer, 0, "old")).await, Ok(0));
            assert_eq!(client.produce("t", 0, sequenced(producer, 1, "next")).await, Ok(1));
        });
    }
}

#[test]
fn retention_by_size_keeps_at_least_its_limit_and_frees_the_rest() {
    let machine = brisk(0);
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let settings = [("segment.bytes", "1048576"), ("retention.bytes", "1500000")];
        let client = &mut with_topic(&settings).await;
        let two_to_a_segment = format!("k={}", "x".repeat(400_000));
        for _ in 0..9 {
            put(client, &[&two_to_a_segment]).await;
        }
        pass(300).await;
        assert_eq!(offsets(client, "t").await, (4, 9));
        assert_eq!(disk.used_bytes() / 400_000, 5);
    });
}

#[test]
fn a_change_of_retention_applies_to_a_running_topic() {
    brisk(0).run(End::Kill, async {
        let client = &mut with_topic(&[]).await;
        set(client, "t", "segment.ms", "100").await;
        put(client, &["a=1"]).await;
        pass(2000).await;
        put(client, &["b=1"]).await;
        set(client, "t", "retention.ms", "1000").await;
        pass(300).await;
        set(client, "t", "retention.ms", "-1").await;
        pass(2000).await;
        assert_eq!(contents(client, "t").await, ["1:b=1"]);
    });
}

#[test]
fn deleted_records_stay_deleted_after_a_power_cut() {
    for (seed, (asked, start)) in (0..).zip([(1, 1), (3, 3), (-1, 4)]) {
        let machine = Machine::new(seed).set("log.ack.fsync", "never");
        machine.run(End::PowerCut, async move {
            let client = &mut with_topic(&[("segment.ms", "1")]).await;
            put(client, &["a=1", "b=1"]).await;
            pass(10).await;
            put(client, &["c=1", "d=1"]).await;
            assert_eq!(delete_before(client, "t", 5).await, Err(ErrorCode::OFFSET_OUT_OF_RANGE));
            assert_eq!(delete_before(client, "t", asked).await, Ok(start));
        });
        machine.run(End::Kill, async move {
            let client = &mut connect().await;
            assert_eq!(offsets(client, "t").await, (start, 4));
            assert_eq!(delete_before(client, "t", 0).await, Ok(start));
            assert_eq!(contents(client, "t").await.len() as i64, 4 - start);
        });
    }
}

#[test]
fn the_greatest_time_is_that_of_the_first_such_record_that_is_left() {
    Machine::new(0).run(End::Kill, async {
        let client = &mut with_topic(&[]).await;
        for time in [10, 40, 30, 30, 20] {
            client.produce("t", 0, keyed(T + time, &["k=v"])).await.unwrap();
        }
        for (start, found) in [(0, (1, T + 40)), (2, (2, T + 30)), (4, (4, T + 20)), (5, (-1, -1))]
        {
            delete_before(client, "t", start).await.unwrap();
            assert_eq!(client.offset_at("t", GREATEST).await, found);
        }
    });
}

async fn end_of_epoch(client: &mut Client, current: i32, epoch: i32) -> (ErrorCode, i32, i64) {
    let asked =
        RequestedPartition { partition: 0, current_leader_epoch: current, leader_epoch: epoch };
    let topics = vec![RequestedTopic { topic: "t".into(), partitions: vec![asked] }];
    let request = OffsetForLeaderEpochRequest { replica_id: -1, topics };
    let end = client.call(4, &request).await.unwrap().topics.remove(0).partitions.remove(0);
    (end.error_code, end.leader_epoch, end.end_offset)
}

#[test]
fn each_leader_epoch_ends_where_the_next_began() {
    let machine = Machine::new(0);
    machine.run(End::PowerCut, async { put(&mut with_topic(&[]).await, &["a=1", "b=1"]).await });
    machine.run(End::Stop, async { put(&mut connect().await, &["c=1"]).await });
    machine.run(End::Kill, async {
        let (client, ok) = (&mut connect().await, ErrorCode::NONE);
        put(client, &["d=1"]).await;
        for (epoch, end) in [(0, 2), (2, 3), (4, 4)] {
            assert_eq!(end_of_epoch(client, 4, epoch).await, (ok, epoch, end));
        }
        assert_eq!(end_of_epoch(client, -1, 5).await, (ok, -1, -1));
        assert_eq!(end_of_epoch(client, 3, 0).await, (ErrorCode::FENCED_LEADER_EPOCH, -1, -1));
        assert_eq!(end_of_epoch(client, 5, 0).await, (ErrorCode::UNKNOWN_LEADER_EPOCH, -1, -1));
        delete_before(client, "t", 3).await.unwrap();
        assert_eq!(end_of_epoch(client, 4, 0).await, (ok, 0, 3));
    });
}
