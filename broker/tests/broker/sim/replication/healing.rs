//! Rot in open logs: it is healed from other replicas, or kept until an operator discards it.

use std::collections::BTreeMap;

use ottla_protocol::Records;
use ottla_protocol::describe_health::DescribeHealthRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_record::Batch;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::cleaning::{contents, delete_before, discard, keyed};

const OFFSETS: &str = "__consumer_offsets";
const TRANSACTIONS: &str = "__transaction_state";
const REPLICAS: [usize; 3] = [1, 2, 3];
/// Places in a batch.
const LENGTH: u64 = 10;
const RECORDS: u64 = 66;

/// A batch as a node's disk holds it.
struct Stored {
    path: String,
    position: u64,
    offset: i64,
    bytes: Vec<u8>,
}

/// Those of partition 0, up to any damage to a length.
fn stored(fleet: &Fleet, node: usize, topic: &str) -> Vec<Stored> {
    let (disk, directory, mut all) = (fleet.disk(node), format!("/a/{topic}-0"), Vec::new());
    for name in disk.list(&directory).unwrap_or_default().iter().filter(|it| it.ends_with(".log")) {
        let path = format!("{directory}/{name}");
        let (file, mut position) = (disk.read(&path).unwrap(), 0);
        while let Ok(batch) = Batch::parse(&file[position..]) {
            let (offset, end) =
                (batch.header().base_offset().get(), position + batch.header().size());
            let bytes = file[position..end].to_vec();
            all.push(Stored { path: path.clone(), position: position as u64, offset, bytes });
            position = end;
        }
    }
    all
}

fn bytes_of(fleet: &Fleet, node: usize, topic: &str) -> Vec<u8> {
    stored(fleet, node, topic).into_iter().flat_map(|it| it.bytes).collect()
}

/// Flips a bit at each place of the batch at each offset.
fn rot(fleet: &Fleet, node: usize, topic: &str, places: &[(i64, u64)]) {
    let batches = stored(fleet, node, topic);
    for &(offset, place) in places {
        let batch = batches.iter().find(|it| it.offset == offset).unwrap();
        fleet.disk(node).flip_byte(&batch.path, batch.position + place).unwrap();
    }
    fleet.disk(node).drop_caches();
}

async fn problems() -> Vec<(String, i32, String)> {
    let reply = connect(0).await.call(0, &DescribeHealthRequest {}).await.unwrap();
    let each = reply.problems.iter();
    each.map(|it| (it.cause.to_string(), it.node_id, it.message.to_string())).collect()
}

async fn has_problem(cause: &str, node: i32) -> bool {
    problems().await.iter().any(|it| it.0 == cause && it.1 == node)
}

async fn leader_of(topic: &str) -> Client {
    loop {
        let leader = connect(0).await.describe(topic, false).await.partitions[0].leader_id;
        match usize::try_from(leader) {
            Ok(leader) => return connect(leader).await,
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Reads as a consumer does, following the leader, and gives each record by its offset. An error
/// that a consumer would not retry ends it.
async fn consume(topic: &str) -> Result<BTreeMap<i64, String>, ErrorCode> {
    let (mut all, mut offset) = (BTreeMap::new(), 0);
    for _ in 0..3000 {
        let mut leader = leader_of(topic).await;
        leader.send(FETCH, &fetch_request(topic, 0, offset, 0)).await.unwrap();
        let fetched = leader.fetched().await.unwrap();
        match fetched.error_code {
            ErrorCode::NONE if offset >= fetched.high_watermark => return Ok(all),
            ErrorCode::NONE => {}
            ErrorCode::KAFKA_STORAGE_ERROR | ErrorCode::NOT_LEADER_OR_FOLLOWER => {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            code => return Err(code),
        }
        all.extend(records(&fetched));
        let Some(Records::Bytes(bytes)) = &fetched.records else { panic!("null records") };
        let mut rest = &bytes[..];
        while let Ok(batch) = Batch::parse(rest) {
            (offset, rest) = (batch.header().next_offset().get(), &rest[batch.header().size()..]);
        }
    }
    panic!("the reader is stuck at offset {offset} of {topic}")
}

/// "t" on nodes 1, 2 and 3, with ten records that all three have.
async fn with_records(fleet: &Fleet) -> (Client, BTreeMap<i64, String>) {
    let (mut client, mut written) = (create(1, &[1, 2, 3], &[]).await, BTreeMap::new());
    for value in (0..10).map(|it| format!("v{it}")) {
        written.insert(client.produce("t", 0, batch(&value)).await.unwrap(), value);
    }
    assert_same(fleet, "t").await;
    (client, written)
}

async fn assert_same(fleet: &Fleet, topic: &str) {
    // Until then, the segments may all lack the same last batches.
    sleep(TAILS_WRITTEN_AFTER).await;
    let is_same = |node| bytes_of(fleet, node, topic) == bytes_of(fleet, 1, topic);
    eventually(async || REPLICAS.into_iter().all(is_same)).await;
}

async fn create_on_all(name: &str, settings: &[(&'static str, &'static str)]) {
    let assignments = vec![Assignment { partition_index: 0, broker_ids: vec![1, 2, 3] }];
    let topics = vec![NewTopic { assignments, ..new_topic(name, -1, settings) }];
    let request = CreateTopicsRequest { topics, ..Default::default() };
    assert_eq!(
        connect(1).await.call(7, &request).await.unwrap().topics[0].error_code,
        ErrorCode::NONE
    );
}

async fn commit(group: &str, committed_offset: i64) {
    let partitions = vec![CommitPartition { committed_offset, ..Default::default() }];
    let request = OffsetCommitRequest {
        group_id: group.to_owned().into(),
        topics: vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }],
        ..Default::default()
    };
    eventually(async || {
        let reply = leader_of(OFFSETS).await.call(6, &request).await.unwrap();
        reply.topics[0].partitions[0].error_code == ErrorCode::NONE
    })
    .await;
}

/// Waits for the coordinator.
async fn committed(group: &str) -> Option<i64> {
    let group_id = group.to_owned().into();
    let (request, mut found) =
        (OffsetFetchRequest { group_id, topics: None, ..Default::default() }, None);
    eventually(async || {
        let reply = leader_of(OFFSETS).await.call(7, &request).await.unwrap();
        found = reply.topics.first().map(|topic| topic.partitions[0].committed_offset);
        reply.error_code == ErrorCode::NONE
    })
    .await;
    found
}

/// Waits for the coordinator, and gives the producer's id and its new epoch.
async fn init(id: &str) -> (i64, i16) {
    let request = InitProducerIdRequest {
        transactional_id: Some(id.to_owned().into()),
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    let mut producer = (-1, -1);
    eventually(async || {
        let reply = leader_of(TRANSACTIONS).await.call(4, &request).await.unwrap();
        producer = (reply.producer_id, reply.producer_epoch);
        reply.error_code == ErrorCode::NONE
    })
    .await;
    producer
}

#[test]
fn each_replica_is_damaged_elsewhere_in_the_active_segment_and_all_heal_with_no_new_leader() {
    simulate(&[], async |fleet| {
        let (_, written) = with_records(fleet).await;
        let sound = bytes_of(fleet, 1, "t");
        rot(fleet, 1, "t", &[(2, LENGTH), (3, RECORDS), (4, RECORDS)]);
        rot(fleet, 2, "t", &[(2, RECORDS), (4, LENGTH), (9, RECORDS)]);
        rot(fleet, 3, "t", &[(1, LENGTH), (3, RECORDS)]);
        assert_eq!(consume("t").await, Ok(written));
        eventually(async || REPLICAS.iter().all(|&node| bytes_of(fleet, node, "t") == sound)).await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!((partition(0).await.unwrap().leader_epoch, problems().await), (0, Vec::new()));
    });
}

#[test]
fn a_coordinator_whose_log_has_a_flipped_bit_loads_once_it_is_healed() {
    simulate(&[], async |fleet| {
        create(1, &[2], &[]).await;
        create_on_all(OFFSETS, &[]).await;
        create_on_all(TRANSACTIONS, &[]).await;
        commit("g", 7).await;
        let (id, epoch) = init("billing").await;
        for topic in [OFFSETS, TRANSACTIONS] {
            assert_same(fleet, topic).await;
            rot(fleet, 2, topic, &[(0, RECORDS)]);
        }
        fleet.stop(1).await;
        assert_eq!((committed("g").await, init("billing").await), (Some(7), (id, epoch + 1)));
        for topic in [OFFSETS, TRANSACTIONS] {
            assert!(bytes_of(fleet, 2, topic) == bytes_of(fleet, 3, topic));
        }
    });
}

#[test]
fn a_follower_with_a_new_disk_syncs_from_a_leader_that_has_rot() {
    simulate(&[], async |fleet| {
        with_records(fleet).await;
        let sound = bytes_of(fleet, 1, "t");
        rot(fleet, 1, "t", &[(4, RECORDS)]);
        fleet.stop(3).await;
        fleet.disk(3).remove("/a").unwrap();
        fleet.start(3).await;
        led_by(1, &[1, 2, 3]).await;
        assert_same(fleet, "t").await;
        assert!(bytes_of(fleet, 1, "t") == sound);
        assert_eq!(problems().await, []);
    });
}

#[test]
fn a_leader_that_cannot_heal_hands_its_readers_to_a_whole_replica() {
    simulate(&[], async |fleet| {
        let (_, written) = with_records(fleet).await;
        // It can scan the segment, but then not write to it in time.
        fleet.set_job_time(1, "dir0-bg", Duration::from_secs(3));
        rot(fleet, 1, "t", &[(4, RECORDS)]);
        assert_eq!(consume("t").await, Ok(written));
        assert_ne!(partition(0).await.unwrap().leader_id, 1);
        assert_same(fleet, "t").await;
        eventually(async || problems().await.is_empty()).await;
    });
}

#[test]
fn records_that_no_replica_has_are_kept_and_named_until_they_are_discarded_on_all() {
    simulate(&[], async |fleet| {
        let (_, mut written) = with_records(fleet).await;
        rot(fleet, 1, "t", &[(3, RECORDS), (4, RECORDS)]);
        rot(fleet, 2, "t", &[(4, LENGTH), (5, RECORDS)]);
        rot(fleet, 3, "t", &[(4, RECORDS)]);
        assert_eq!(consume("t").await, Err(ErrorCode::CORRUPT_MESSAGE));
        for node in [1, 2, 3] {
            let is_named = |it: &(String, i32, String)| {
                it.0 == "records_lost" && it.1 == node && it.2.contains("at offset 4,")
            };
            eventually(async || problems().await.iter().any(is_named)).await;
        }
        sleep(Duration::from_secs(20)).await;
        let leader = &mut leader_of("t").await;
        written.insert(leader.produce("t", 0, batch("later")).await.unwrap(), "later".to_owned());
        leader.send(FETCH, &fetch_request("t", 0, 5, 0)).await.unwrap();
        assert_eq!(records(&leader.fetched().await.unwrap()).len(), 6);

        assert_eq!(discard(leader, "t", &[], false).await, Ok(vec![(4, 5)]));
        assert_eq!(discard(leader, "t", &[(4, 5)], false).await, Ok(vec![(4, 5)]));
        written.remove(&4);
        assert_eq!(consume("t").await, Ok(written));
        assert_same(fleet, "t").await;
        eventually(async || problems().await.is_empty()).await;
    });
}

#[test]
fn compaction_goes_on_as_soon_as_damage_of_long_standing_is_discarded() {
    simulate(&[("log.cleaner.backoff.ms", "300")], async |fleet| {
        let settings = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1500")];
        let mut leader = create(1, &[1], &settings).await;
        for record in ["a=1", "b=1", "a=2"] {
            leader.produce("t", 0, keyed(1_700_000_000_000, &[record])).await.unwrap();
        }
        sleep(TAILS_WRITTEN_AFTER).await;
        rot(fleet, 1, "t", &[(1, RECORDS)]);
        // The cleaner's pause has by then grown to 32 seconds.
        sleep(Duration::from_secs(40)).await;
        assert_eq!(discard(&mut leader, "t", &[(1, 2)], false).await, Ok(vec![(1, 2)]));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(Vec::from_iter(consume("t").await.unwrap().into_keys()), [2]);
    });
}

#[test]
fn a_discard_waits_for_a_replica_that_is_down_and_whose_return_heals_the_others() {
    simulate(&[], async |fleet| {
        let (mut leader, written) = with_records(fleet).await;
        fleet.stop(3).await;
        [1, 2].into_iter().for_each(|node| rot(fleet, node, "t", &[(4, RECORDS)]));
        assert_eq!(leader.read_all("t", 0).await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
        eventually(async || has_problem("records_damaged", 2).await).await;
        sleep(Duration::from_secs(5)).await;
        let refused = discard(&mut leader_of("t").await, "t", &[(4, 5)], false).await;
        assert_eq!(refused, Err(ErrorCode::POLICY_VIOLATION));
        assert!(problems().await.iter().all(|it| it.0 != "records_lost"));
        fleet.start(3).await;
        assert_eq!(consume("t").await, Ok(written));
        assert_same(fleet, "t").await;
    });
}

#[test]
fn a_discard_that_ignores_a_lost_replica_lets_the_coordinator_load_and_a_new_disk_sync() {
    simulate(&[], async |fleet| {
        create(1, &[2], &[]).await;
        create_on_all(OFFSETS, &[]).await;
        for group in ["a", "b", "c"] {
            commit(group, 7).await;
        }
        assert_same(fleet, OFFSETS).await;
        [2, 3].into_iter().for_each(|node| rot(fleet, node, OFFSETS, &[(1, RECORDS)]));
        fleet.cut_power(1).await;
        eventually(async || has_problem("records_damaged", 3).await).await;
        sleep(Duration::from_secs(5)).await;
        let discarded = discard(&mut leader_of(OFFSETS).await, OFFSETS, &[(1, 2)], true).await;
        assert_eq!(discarded, Ok(vec![(1, 2)]));
        let offsets = [committed("a").await, committed("b").await, committed("c").await];
        assert_eq!(offsets, [Some(7), None, Some(7)]);
        fleet.disk(1).remove("/a").unwrap();
        fleet.start(1).await;
        assert_same(fleet, OFFSETS).await;
        eventually(async || problems().await.is_empty()).await;
    });
}

#[test]
fn a_damaged_batch_that_only_the_leader_has_goes_with_its_leadership_and_needs_no_operator() {
    simulate(&[], async |fleet| {
        let (mut leader, written) = with_records(fleet).await;
        // The fetches that wait would carry the batch out before it rots.
        hold(1, &[2, 3]);
        sleep(Duration::from_millis(700)).await;
        send(&mut leader, -1, "never acknowledged").await;
        eventually(async || stored(fleet, 1, "t").len() == 11).await;
        rot(fleet, 1, "t", &[(10, RECORDS)]);
        release(1, &[2, 3]);
        eventually(async || partition(0).await.unwrap().leader_id > 1).await;
        assert_same(fleet, "t").await;
        assert_eq!(consume("t").await, Ok(written));
        eventually(async || problems().await.is_empty()).await;
    });
}

#[test]
fn a_follower_heals_damage_that_keeps_it_from_truncating() {
    simulate(&[], async |fleet| {
        let (mut old, mut written) = with_records(fleet).await;
        hold(1, &[2, 3]);
        sleep(Duration::from_millis(700)).await;
        send(&mut old, -1, "diverges").await;
        eventually(async || stored(fleet, 1, "t").len() == 11).await;
        rot(fleet, 1, "t", &[(4, RECORDS)]);
        hold(1, &[0]);
        let offset = led_by(2, &[2, 3]).await.produce("t", 0, batch("new")).await.unwrap();
        written.insert(offset, "new".to_owned());
        release(1, &[0, 2, 3]);
        assert_same(fleet, "t").await;
        assert_eq!(consume("t").await, Ok(written));
    });
}

#[test]
fn damage_in_records_that_the_leader_has_deleted_is_not_called_lost() {
    simulate(&[("log.scrub.interval.ms", "1000")], async |fleet| {
        let (mut leader, _) = with_records(fleet).await;
        fleet.stop(3).await;
        leader.produce("t", 0, batch("later")).await.unwrap();
        assert_eq!(delete_before(&mut leader, "t", 6).await, Ok(6));
        // Until the leader can serve offset 10 again, node 3 does not hear of the new start.
        fleet.set_job_time(1, "dir0-bg", Duration::from_secs(10));
        sleep(Duration::from_secs(1)).await;
        rot(fleet, 1, "t", &[(10, RECORDS)]);
        rot(fleet, 3, "t", &[(4, RECORDS)]);
        fleet.start(3).await;
        eventually(async || {
            problems().await.iter().any(|it| it.1 == 3 && it.0.starts_with("records"))
        })
        .await;
        assert!(!has_problem("records_lost", 3).await);
        fleet.set_job_time(1, "dir0-bg", Duration::ZERO);
        eventually(async || problems().await.is_empty()).await;
    });
}

#[test]
fn a_replaced_leader_does_not_call_records_lost_that_its_successor_has_deleted() {
    simulate(&[("log.scrub.interval.ms", "1000")], async |fleet| {
        with_records(fleet).await;
        hold(1, &[0]);
        assert_eq!(delete_before(&mut led_by(2, &[2, 3]).await, "t", 6).await, Ok(6));
        rot(fleet, 1, "t", &[(4, RECORDS)]);
        let has = async |cause: &str| super::problems(1).await.contains(&(cause.to_owned(), 1));
        eventually(async || has("records_damaged").await || has("records_lost").await).await;
        sleep(Duration::from_secs(5)).await;
        assert!(!has("records_lost").await);
        release(1, &[0]);
        led_by(2, &[1, 2, 3]).await;
        eventually(async || problems().await.is_empty()).await;
    });
}

/// What the clients have been told.
#[derive(Default)]
struct Load {
    plain: BTreeMap<i64, String>,
    compacted: BTreeMap<i64, String>,
    latest_by_key: BTreeMap<usize, i64>,
    offsets: BTreeMap<String, i64>,
    producers: BTreeMap<String, (i64, i16)>,
}

impl Load {
    async fn run(&mut self, rounds: usize, random: &mut StdRng) {
        for _ in 0..rounds {
            let (round, key) = (self.plain.len(), random.random_range(0..60));
            let value = format!("{round}{}", "x".repeat(random.random_range(0..300)));
            self.plain.insert(write("t", batch(&value)).await, value.clone());
            let offset = write("c", keyed(1_700_000_000_000, &[&format!("{key}={value}")])).await;
            self.compacted.insert(offset, value);
            self.latest_by_key.insert(key, offset);
            let name = format!("n{}", key % 20);
            commit(&name, round as i64).await;
            self.offsets.insert(name.clone(), round as i64);
            let producer = init(&name).await;
            let before = self.producers.insert(name, producer);
            assert!(before.is_none_or(|before| before.0 == producer.0 && before.1 < producer.1));
        }
    }

    async fn assert_is_read(&self) {
        assert_eq!(consume("t").await.as_ref(), Ok(&self.plain));
        let read = consume("c").await.unwrap();
        assert!(read.iter().all(|(offset, value)| self.compacted.get(offset) == Some(value)));
        assert!(self.latest_by_key.values().all(|offset| read.contains_key(offset)));
        for (group, &offset) in &self.offsets {
            assert_eq!(committed(group).await, Some(offset));
        }
    }
}

async fn write(topic: &str, batch: bytes::Bytes) -> i64 {
    let mut written = Err(ErrorCode::NONE);
    eventually(async || {
        written = leader_of(topic).await.produce(topic, 0, batch.clone()).await;
        written.is_ok()
    })
    .await;
    written.unwrap()
}

/// Each batch of each topic has one bit flipped, on one of the three replicas.
fn assert_one_replicas_worth_of_rot_heals(seed: u64) {
    let config = |node| {
        let builder = builder(node, "0@n0:9093").set("min.insync.replicas", "2");
        let builder =
            builder.set("log.scrub.interval.ms", "8000").set("log.cleaner.backoff.ms", "300");
        builder.build().unwrap()
    };
    simulate_nodes(seed, (0..NODES).map(config).collect(), async move |fleet| {
        const COMPACTED: &[(&str, &str)] =
            &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1500")];
        let (random, mut load) = (&mut StdRng::seed_from_u64(seed), Load::default());
        create_on_all("t", &[("retention.ms", "-1")]).await;
        for topic in ["c", OFFSETS, TRANSACTIONS] {
            create_on_all(topic, COMPACTED).await;
        }
        load.run(150, random).await;
        let (topics, mut flips) = (["t", "c", OFFSETS, TRANSACTIONS], 0);
        let victims = Vec::from_iter((0..1000).map(|_| random.random_range(1..=3)));
        for (node, topic) in REPLICAS.into_iter().flat_map(|node| topics.map(|it| (node, it))) {
            for batch in
                stored(fleet, node, topic).iter().filter(|it| victims[it.offset as usize] == node)
            {
                let position = batch.position + random.random_range(0..batch.bytes.len() as u64);
                fleet
                    .disk(node)
                    .flip_bit(&batch.path, position, random.random_range(0..8))
                    .unwrap();
                flips += 1;
            }
            fleet.disk(node).drop_caches();
        }
        assert!(flips > 200, "only {flips} bits were flipped");
        assert!(stored(fleet, 1, "c").len() < 150, "nothing was compacted");
        load.assert_is_read().await;
        load.run(20, random).await;

        // Every replica serves it all, and has the coordinators' state.
        sleep(Duration::from_secs(10)).await;
        for node in REPLICAS {
            fleet.stop(node).await;
            load.run(3, random).await;
            load.assert_is_read().await;
            fleet.start(node).await;
            let is_in_sync = async |topic| {
                connect(0).await.describe(topic, false).await.partitions[0].isr_nodes.len() == 3
            };
            for topic in topics {
                eventually(async || is_in_sync(topic).await).await;
            }
        }
        assert_same(fleet, "t").await;
        for topic in ["c", OFFSETS, TRANSACTIONS] {
            let is_same = |node| records_of(fleet, node, topic) == records_of(fleet, 1, topic);
            eventually(async || REPLICAS.into_iter().all(is_same)).await;
        }
        assert_eq!(contents(&mut leader_of("c").await, "c").await.len(), load.latest_by_key.len());
        eventually(async || problems().await.is_empty()).await;
    });
}

/// Replicas compact at different times, and so keep different empty batches.
fn records_of(fleet: &Fleet, node: usize, topic: &str) -> Vec<(i64, Vec<u8>)> {
    let mut all = Vec::new();
    for stored in stored(fleet, node, topic) {
        let batch = Batch::parse(&stored.bytes).unwrap();
        batch.verify_checksum().unwrap();
        for record in batch.records(usize::MAX).unwrap().iter().map(Result::unwrap) {
            all.push((record.offset().get(), record.value().unwrap_or_default().to_vec()));
        }
    }
    all
}

#[test]
fn with_one_replicas_worth_of_bits_flipped_all_over_every_record_is_read_and_the_replicas_agree() {
    (0..3).for_each(assert_one_replicas_worth_of_rot_heals);
}
