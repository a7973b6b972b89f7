//! What holds when another replica comes to lead.

use ottla_protocol::Str;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::list_offsets::{ListOffsetsRequest, PartitionQuery, TopicQuery};
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;

use super::*;

#[test]
fn a_deposed_leader_fails_the_write_that_waited_names_its_successor_and_cuts_its_log() {
    simulate(&[], async |fleet| {
        let mut old = create(1, &[1, 2, 3], &[]).await;
        assert_eq!(old.produce("t", 0, batch("a")).await, Ok(0));
        hold(1, &[0, 2, 3]);
        send(&mut old, -1, "lost").await;
        let mut new = led_by(2, &[2, 3]).await;
        assert_eq!(new.produce("t", 0, batch("b")).await, Ok(1));

        release(1, &[0, 2, 3]);
        assert_eq!(
            old.acknowledgement().await.unwrap().error_code,
            ErrorCode::NOT_LEADER_OR_FOLLOWER
        );
        led_by(2, &[1, 2, 3]).await;
        send(&mut old, -1, "astray").await;
        let mut reply =
            old.receive::<ottla_protocol::produce::ProduceRequest>(PRODUCE).await.unwrap();
        assert_eq!(reply.responses[0].partition_responses[0].current_leader.leader_id, 2);
        assert_eq!(&*reply.node_endpoints.remove(0).host, "n2");
        fleet.stop(2).await;
        assert_reads(&mut led_by(1, &[1, 3]).await, &["a", "b"]).await;
    });
}

#[test]
fn a_retry_at_the_new_leader_is_not_written_twice() {
    simulate(UNSYNCED, async |fleet| {
        let mut old = create(1, &[1, 2, 3], &[]).await;
        let producer = old.producer_id().await.unwrap().unwrap();
        assert_eq!(old.produce("t", 0, sequenced(producer, 0, "a")).await, Ok(0));
        fleet.cut_power(1).await;
        let mut new = led_by(2, &[2, 3]).await;
        assert_eq!(new.produce("t", 0, sequenced(producer, 0, "a")).await, Ok(0));
        assert_eq!(new.produce("t", 0, sequenced(producer, 1, "b")).await, Ok(1));
        assert_reads(&mut new, &["a", "b"]).await;
    });
}

#[test]
fn a_new_leader_names_no_end_until_it_knows_how_much_is_committed() {
    simulate(&[("replica.fetch.wait.max.ms", "20000")], async |fleet| {
        let mut old = create(1, &[1, 2, 3], &[]).await;
        assert_eq!(old.produce("t", 0, batch("a")).await, Ok(0));
        hold(2, &[3]);
        fleet.cut_power(1).await;
        let mut new = led_by(2, &[2, 3]).await;
        for (version, timestamp, code) in [
            (7, -1, ErrorCode::OFFSET_NOT_AVAILABLE),
            (7, T, ErrorCode::OFFSET_NOT_AVAILABLE),
            (4, -1, ErrorCode::LEADER_NOT_AVAILABLE),
            (7, -2, ErrorCode::NONE),
        ] {
            let partitions = vec![PartitionQuery { timestamp, ..Default::default() }];
            let topics = vec![TopicQuery { name: "t".into(), partitions }];
            let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
            assert_eq!(
                new.call(version, &request).await.unwrap().topics[0].partitions[0].error_code,
                code
            );
        }
        new.send(FETCH, &fetch_request("t", 0, 1, 0)).await.unwrap();
        assert_eq!(new.fetched().await.unwrap().error_code, ErrorCode::NONE);
        release(2, &[3]);
        assert_reads(&mut new, &["a"]).await;
        assert_eq!(new.offset_at("t", -1).await.0, 1);
    });
}

#[test]
fn replicas_that_sync_and_all_lose_power_come_back_with_every_acknowledged_record() {
    simulate(&[], async |fleet| {
        let mut producer = create(1, &[1, 2, 3], &[("ack.fsync", "always")]).await;
        for value in ["a", "b", "c"] {
            producer.produce("t", 0, batch(value)).await.unwrap();
        }
        tokio::join!(biased; fleet.cut_power(1), fleet.cut_power(2), fleet.cut_power(3));
        tokio::join!(biased; fleet.start(1), fleet.start(2), fleet.start(3));
        eventually(async || partition(0).await.unwrap().isr_nodes.len() == 3).await;
        let leader = partition(0).await.unwrap().leader_id as usize;
        assert_reads(&mut led_by(leader, &[1, 2, 3]).await, &["a", "b", "c"]).await;
    });
}

/// A group of which node 0 is neither the coordinator nor the next one, and those two nodes.
async fn group_away_from_the_voter() -> (Str, usize, usize) {
    let mut client = connect(0).await;
    for name in 0.. {
        let request =
            FindCoordinatorRequest { key: format!("g{name}").into(), ..Default::default() };
        let node = client.call(3, &request).await.unwrap().node_id;
        let shards = client.describe("__consumer_offsets", false).await.partitions;
        if let Some(shard) = shards.iter().find(|shard| shard.leader_id == node)
            && let [first @ 1..=3, second @ 1..=3, ..] = shard.replica_nodes[..]
        {
            return (request.key, first as usize, second as usize);
        }
    }
    unreachable!()
}

async fn commit_at(node: usize, group: &Str, committed_offset: i64) {
    let partitions = vec![CommitPartition { committed_offset, ..Default::default() }];
    let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
    let commit = OffsetCommitRequest { group_id: group.clone(), topics, ..Default::default() };
    let mut client = connect(node).await;
    eventually(async || {
        client.call(8, &commit).await.unwrap().topics[0].partitions[0].error_code == ErrorCode::NONE
    })
    .await;
}

#[test]
fn a_coordinator_that_was_replaced_without_knowing_it_shows_no_offsets() {
    let settings =
        [("offsets.topic.num.partitions", "4"), ("offsets.topic.replication.factor", "4")];
    simulate(&settings, async |_| {
        create(1, &[1, 2, 3], &[]).await;
        let (group_id, first, second) = group_away_from_the_voter().await;
        commit_at(first, &group_id, 7).await;
        hold(first, &Vec::from_iter((0..NODES).filter(|&node| node != first)));
        commit_at(second, &group_id, 8).await;

        let fetch = OffsetFetchRequest { group_id, topics: None, ..Default::default() };
        // It closes its connections once, as it finds itself cut off.
        let stale = match connect(first).await.call(7, &fetch).await {
            Ok(reply) => reply,
            Err(_) => connect(first).await.call(7, &fetch).await.unwrap(),
        };
        assert_eq!(stale.error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    });
}

#[test]
fn a_replica_that_cannot_load_its_coordinator_hands_it_on_and_is_named() {
    let settings =
        [("offsets.topic.num.partitions", "4"), ("offsets.topic.replication.factor", "4")];
    simulate(&settings, async |fleet| {
        create(1, &[1, 2, 3], &[]).await;
        let (group_id, first, second) = group_away_from_the_voter().await;
        commit_at(first, &group_id, 7).await;
        let shards = connect(0).await.describe("__consumer_offsets", false).await.partitions;
        let index = shards.iter().position(|it| it.leader_id == first as i32).unwrap();
        fleet.stop(second).await;
        // Adding CRC-32C's own polynomial garbles the first record and leaves its checksum right.
        let segment = format!("/a/__consumer_offsets-{index}/00000000000000000000.log");
        for bit in (0..40).filter(|bit| 0x1_05EC_76F1_u64 >> bit & 1 == 1) {
            fleet.disk(second).flip_bit(&segment, 61 + bit / 8, bit as u8 % 8).unwrap();
        }
        fleet.disk(second).drop_caches();
        fleet.start(second).await;
        let shard = async || {
            connect(0).await.describe("__consumer_offsets", false).await.partitions.remove(index)
        };
        eventually(async || shard().await.isr_nodes.len() == NODES).await;

        fleet.stop(first).await;
        let find = FindCoordinatorRequest { key: group_id.clone(), ..Default::default() };
        let fetch = OffsetFetchRequest { group_id, topics: None, ..Default::default() };
        eventually(async || {
            let node = connect(0).await.call(3, &find).await.unwrap().node_id;
            let Some(node) = usize::try_from(node).ok().filter(|&it| it != first) else {
                return false;
            };
            let reply = connect(node).await.call(7, &fetch).await.unwrap();
            reply.topics.first().is_some_and(|it| it.partitions[0].committed_offset == 7)
        })
        .await;
        sleep(Duration::from_secs(20)).await;
        assert_eq!(problems(0).await, [("coordinator_failed".to_owned(), second as i32)]);
    });
}

#[test]
fn a_committed_offset_follows_its_group_to_the_next_coordinator() {
    let settings = [
        ("offsets.topic.num.partitions", "4"),
        ("offsets.topic.replication.factor", "4"),
        ("replica.fetch.wait.max.ms", "20000"),
    ];
    simulate(&settings, async |fleet| {
        create(1, &[1, 2, 3], &[]).await;
        let (group_id, first, second) = group_away_from_the_voter().await;
        let third = 1 + 2 + 3 - first - second;
        commit_at(first, &group_id, 7).await;

        hold(second, &[third]);
        fleet.cut_power(first).await;
        let mut new = connect(second).await;
        let fetch = OffsetFetchRequest { group_id, topics: None, ..Default::default() };
        let mut code = async || new.call(7, &fetch).await.unwrap().error_code;
        eventually(async || code().await != ErrorCode::NOT_COORDINATOR).await;
        assert_eq!(code().await, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        release(second, &[third]);
        eventually(async || code().await == ErrorCode::NONE).await;
        assert_eq!(new.call(7, &fetch).await.unwrap().topics[0].partitions[0].committed_offset, 7);
    });
}

#[test]
fn a_deposed_leader_whose_disk_is_full_truncates_once_it_has_room_and_needs_no_restart() {
    simulate(&[], async |fleet| {
        // A full node has retention checked at once, and the records are dated 1970.
        let mut old = create(1, &[1, 2, 3], &[("retention.ms", "-1")]).await;
        assert_eq!(old.produce("t", 0, batch("a")).await, Ok(0));
        hold(1, &[0, 2, 3]);
        send(&mut old, -1, "lost").await;
        assert_eq!(led_by(2, &[2, 3]).await.produce("t", 0, batch("b")).await, Ok(1));

        let disk = fleet.disk(1);
        disk.set_capacity(disk.used_bytes());
        release(1, &[0, 2, 3]);
        sleep(Duration::from_secs(5)).await;
        disk.set_capacity(u64::MAX);
        eventually(async || partition(2).await.unwrap().isr_nodes.len() == 3).await;
        fleet.stop(2).await;
        assert_reads(&mut led_by(1, &[1, 3]).await, &["a", "b"]).await;
    });
}
