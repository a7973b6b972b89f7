//! The cleaner, as producers, consumers and groups meet it.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use ottla_protocol::ErrorCode;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_record::{BatchBuilder, Compression, ProducerId};

use super::retention::{brisk, now_ms, pass, put, with_topic};
use super::{End, connect};
use crate::cleaning::{
    assert_no_fetch_is_empty, contents, delete_before, keyed, offsets, set, until,
};
use crate::client::{PRODUCE, batch, produce_request};

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
/// Compacts all of a log that has rested for that long, its last segment too.
const SOON: (&str, &str) = ("max.compaction.lag.ms", "200");

#[test]
fn a_key_keeps_its_latest_record_and_a_tombstone_goes_after_its_time() {
    let machine = brisk(0);
    machine.run(End::PowerCut, async {
        let client = &mut with_topic(&[COMPACT, SOON, ("delete.retention.ms", "3000")]).await;
        put(client, &["a=1", "b=1", "c=1"]).await;
        put(client, &["a=2", "b"]).await;
        pass(2500).await;
        assert_eq!(contents(client, "t").await, ["2:c=1", "3:a=2", "4:b"]);
        pass(1500).await;
        assert_eq!(contents(client, "t").await, ["2:c=1", "3:a=2"]);
    });
    machine.run(End::Kill, async {
        let client = &mut connect().await;
        assert_eq!(offsets(client, "t").await, (0, 5));
        assert_eq!(contents(client, "t").await, ["2:c=1", "3:a=2"]);
    });
}

#[test]
fn a_compacted_topic_refuses_a_record_without_a_key_and_a_deletion() {
    brisk(0).run(End::Kill, async {
        let client = &mut with_topic(&[COMPACT]).await;
        assert_eq!(client.produce("t", 0, batch("a")).await, Err(ErrorCode::INVALID_RECORD));
        assert_eq!(put(client, &["a=1"]).await, 0);
        assert_eq!(delete_before(client, "t", 1).await, Err(ErrorCode::POLICY_VIOLATION));
    });
}

#[test]
fn only_a_topic_that_asks_for_it_is_compacted_and_only_by_a_node_that_may() {
    for (policy, is_enabled) in [("delete", "true"), ("compact", "false")] {
        brisk(0).set("log.cleaner.enable", is_enabled).run(End::Kill, async move {
            let client = &mut with_topic(&[("cleanup.policy", policy), SOON]).await;
            put(client, &["a=1", "a=2"]).await;
            pass(1000).await;
            assert_eq!(contents(client, "t").await, ["0:a=1", "1:a=2"]);
        });
    }
}

#[test]
fn with_retention_too_a_keys_last_record_expires_while_other_keys_are_written() {
    brisk(0).run(End::Kill, async {
        let settings = [("cleanup.policy", "compact,delete"), SOON, ("retention.ms", "2000")];
        let client = &mut with_topic(&settings).await;
        put(client, &["old=1", "old=2"]).await;
        pass(1000).await;
        assert_eq!(contents(client, "t").await, ["1:old=2"]);
        for _ in 0..16 {
            put(client, &["new=1"]).await;
            pass(300).await;
        }
        pass(500).await;
        assert_eq!(contents(client, "t").await, ["17:new=1"]);
    });
}

#[test]
fn compaction_starts_and_stops_with_a_change_of_policy() {
    brisk(0).run(End::Kill, async {
        let client = &mut with_topic(&[SOON]).await;
        put(client, &["a=1", "a=2"]).await;
        set(client, "t", "cleanup.policy", "compact").await;
        pass(1000).await;
        assert_eq!(contents(client, "t").await, ["1:a=2"]);
        assert_eq!(client.produce("t", 0, batch("a")).await, Err(ErrorCode::INVALID_RECORD));

        set(client, "t", "cleanup.policy", "delete").await;
        put(client, &["a=3"]).await;
        pass(1000).await;
        assert_eq!(contents(client, "t").await, ["1:a=2", "2:a=3"]);
    });
}

#[test]
fn a_consumer_that_races_the_cleaner_gets_no_error_and_every_key() {
    const KEYS: usize = 5;
    for seed in 0..4 {
        let machine = brisk(seed).set("log.cleaner.backoff.ms", "1");
        let disk = machine.disk.clone();
        machine.run(End::Kill, async move {
            let settings = [COMPACT, ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
            let mut producer = with_topic(&settings).await;
            put(&mut producer, &["0=0", "1=0", "2=0", "3=0", "4=0"]).await;
            let writes = tokio::task::spawn_local(async move {
                for n in 0..150 {
                    put(&mut producer, &[&format!("{}={n}", n % KEYS)]).await;
                }
            });
            let read = async || {
                let (consumer, mut seen) = (&mut connect().await, Vec::new());
                while !writes.is_finished() {
                    // A cold read leaves the cleaner time to take its segment away.
                    disk.drop_caches();
                    seen = contents(consumer, "t").await;
                    let keys = seen.iter().map(|record| record.split([':', '=']).nth(1).unwrap());
                    assert_eq!(keys.collect::<BTreeSet<_>>().len(), KEYS, "{seen:?}");
                }
                seen.len()
            };
            // The window is a millisecond or two, which one consumer seldom meets.
            let last_counts = join_all((0..12).map(|_| read())).await;
            writes.await.unwrap();
            assert!(last_counts.iter().all(|&count| count < 50), "the cleaner never ran");
        });
    }
}

#[test]
fn a_round_that_found_no_room_is_tried_again() {
    let machine = brisk(0).set("log.disk.reserve.bytes", "0");
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let client = &mut with_topic(&[COMPACT, SOON]).await;
        client.produce("t", 0, keyed(now_ms(), &["a=1", "a=2"])).await.unwrap();
        disk.set_capacity(0);
        pass(2000).await;
        assert_eq!(contents(client, "t").await, ["0:a=1", "1:a=2"]);
        disk.set_capacity(4 << 20);
        until("it is compacted", async || contents(client, "t").await == ["1:a=2"]).await;
    });
}

#[test]
fn committed_offsets_are_compacted_and_load_again() {
    let machine = brisk(0)
        .set("offsets.topic.num.partitions", "1")
        .set("log.cleaner.max.compaction.lag.ms", "200");
    machine.run(End::PowerCut, async {
        let client = &mut with_topic(&[]).await;
        let find = FindCoordinatorRequest { key: "g".into(), ..Default::default() };
        assert_eq!(client.call(3, &find).await.unwrap().error_code, ErrorCode::NONE);
        for committed_offset in 0..20 {
            let partitions = vec![CommitPartition { committed_offset, ..Default::default() }];
            let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
            let commit = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
            until("the commit is taken", async || {
                let response = client.call(8, &commit).await.unwrap();
                response.topics[0].partitions[0].error_code == ErrorCode::NONE
            })
            .await;
        }
        pass(1000).await;
        assert!(contents(client, "__consumer_offsets").await.len() <= 2);
    });
    machine.run(End::Kill, async {
        let fetch = OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
        let client = &mut connect().await;
        until("the group is loaded", async || {
            client.call(7, &fetch).await.unwrap().error_code == ErrorCode::NONE
        })
        .await;
        let fetched = client.call(7, &fetch).await.unwrap();
        assert_eq!(fetched.topics[0].partitions[0].committed_offset, 19);
    });
}

#[test]
fn no_fetch_of_several_compacted_segments_is_empty_while_records_follow() {
    // The last batch of each idempotent producer stays, as a header.
    for is_idempotent in [false, true] {
        brisk(0).run(End::Kill, async move {
            let client = &mut with_topic(&[("segment.bytes", "1048576"), SOON]).await;
            for n in 0..12 {
                let mut builder = BatchBuilder::new(Compression::None);
                if is_idempotent {
                    builder = builder.producer(ProducerId::new(n), 0, 0);
                }
                let key: &[u8] = if n == 4 { b"once" } else { b"often" };
                builder.push(now_ms(), Some(key), Some(&vec![b'v'; 300_000]), &[]);
                client.produce("t", 0, builder.finish().unwrap().to_bytes()).await.unwrap();
            }
            set(client, "t", "cleanup.policy", "compact").await;
            pass(2000).await;
            assert_eq!(contents(client, "t").await.len(), 2);
            assert_no_fetch_is_empty(client, 0..12).await;
        });
    }
}

#[test]
fn a_refusal_names_every_record_at_fault() {
    const TOO_LATE_MS: i64 = 7_200_000;
    brisk(0).run(End::Kill, async {
        let client = &mut with_topic(&[COMPACT]).await;
        let mut refusal = async |codec, records: &[(Option<&[u8]>, i64)]| {
            let mut builder = BatchBuilder::new(codec);
            for &(key, ahead_ms) in records {
                builder.push(now_ms() + ahead_ms, key, Some(b"v"), &[]);
            }
            let request = produce_request("t", 0, -1, builder.finish().unwrap().to_bytes());
            client.send(PRODUCE, &request).await.unwrap();
            let answer = client.acknowledgement().await.unwrap();
            (
                answer.error_code,
                Vec::from_iter(answer.record_errors.iter().map(|it| it.batch_index)),
            )
        };
        let (sound, keyless) = ((Some(&b"k"[..]), 0), (None, 0));
        let (late, both) = ((sound.0, TOO_LATE_MS), (None, TOO_LATE_MS));
        let (invalid, untimely) = (ErrorCode::INVALID_RECORD, ErrorCode::INVALID_TIMESTAMP);
        for codec in [Compression::None, Compression::Zstd] {
            let named = refusal(codec, &[keyless, sound, keyless, keyless]).await;
            assert_eq!(named, (invalid, vec![0, 2, 3]));
            assert_eq!(refusal(codec, &[late, sound, late]).await, (untimely, vec![0, 2]));
            assert_eq!(refusal(codec, &[keyless, sound, late]).await, (untimely, vec![0, 2]));
            assert_eq!(refusal(codec, &[sound, both]).await, (invalid, vec![1]));
        }
        assert_eq!(refusal(Compression::Zstd, &vec![keyless; 10_001]).await.1.len(), 10_000);
    });
}

/// Java's producer answers that code by splitting the batch, and any other by failing its records.
#[test]
fn a_batch_that_expands_past_the_limit_is_too_large() {
    brisk(0).run(End::Kill, async {
        let client = &mut with_topic(&[("max.decompressed.message.bytes", "100000")]).await;
        let zeros = |records| {
            let mut builder = BatchBuilder::new(Compression::Zstd);
            (0..records).for_each(|_| builder.push(now_ms(), None, Some(&[0; 40_000]), &[]));
            builder.finish().unwrap().to_bytes()
        };
        assert_eq!(client.produce("t", 0, zeros(4)).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
        assert_eq!(client.produce("t", 0, zeros(2)).await, Ok(0));
    });
}
