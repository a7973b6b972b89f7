//! Logs that are trimmed, moved, lost or damaged.

use ottla_protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, MovedPartition, MovedTopic,
};
use ottla_storage::Folder;

use super::*;
use crate::cleaning::{assert_no_fetch_is_empty, contents, delete_before, keyed, set};

/// The directory of a node that is down.
fn data_dir(fleet: &Fleet, node: usize) -> Folder {
    Folder::open(&fleet.disk(node).disk(), "/a").unwrap()
}

#[test]
fn deleted_records_are_gone_from_every_replica_in_sync_before_the_answer() {
    simulate(&[("replica.fetch.wait.max.ms", "20000")], async |fleet| {
        let mut client = create(1, &[1, 2, 3], &[]).await;
        for value in ["a", "b", "c"] {
            client.produce("t", 0, batch(value)).await.unwrap();
        }
        hold(1, &[2]);
        let mut deletion = std::pin::pin!(delete_before(&mut client, "t", 2));
        assert!(timeout(Duration::from_secs(3), &mut deletion).await.is_err());
        release(1, &[2]);
        assert_eq!(timeout(Duration::from_secs(3), deletion).await, Ok(Ok(2)));
        fleet.cut_power(1).await;
        assert_eq!(led_by(2, &[2, 3]).await.offset_at("t", -2).await.0, 2);
    });
}

#[test]
fn a_follower_that_was_away_for_a_deletion_begins_again_at_the_start() {
    simulate(&[], async |fleet| {
        let mut client = create(1, &[1, 2, 3], &[]).await;
        client.produce("t", 0, batch("a")).await.unwrap();
        fleet.stop(2).await;
        for value in ["b", "c", "d"] {
            client.produce("t", 0, batch(value)).await.unwrap();
        }
        assert_eq!(delete_before(&mut client, "t", 3).await, Ok(3));
        fleet.start(2).await;
        led_by(1, &[1, 2, 3]).await;
        fleet.stop(1).await;
        let mut new = led_by(2, &[2, 3]).await;
        new.send(FETCH, &fetch_request("t", 0, 3, 10_000)).await.unwrap();
        let fetched = new.fetched().await.unwrap();
        assert_eq!((fetched.log_start_offset, records(&fetched)), (3, vec![(3, "d".to_owned())]));
    });
}

/// Stops both replicas cleanly, so that either may be elected, and starts node 2 after `harm`.
async fn return_first_after(fleet: &Fleet, harm: fn(&Fleet)) -> Client {
    create(1, &[1, 2], &[]).await.produce("t", 0, batch("a")).await.unwrap();
    fleet.stop(2).await;
    fleet.stop(1).await;
    harm(fleet);
    fleet.start(2).await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(partition(0).await.unwrap().leader_id, -1);
    fleet.start(1).await;
    connect(1).await
}

#[test]
fn a_replica_whose_directory_was_removed_is_not_elected_and_is_copied_anew() {
    simulate(&[], async |fleet| {
        let remove = |fleet: &Fleet| data_dir(fleet, 2).delete_log("t-0").unwrap();
        assert_reads(&mut return_first_after(fleet, remove).await, &["a"]).await;
        led_by(1, &[1, 2]).await;
    });
}

#[test]
fn a_replica_whose_log_could_be_another_topics_is_not_elected_and_is_shown_as_offline() {
    simulate(&[], async |fleet| {
        let damage = |fleet: &Fleet| {
            for file in ["/a/t-0/ottla.state", "/a/t-0/ottla.synced"] {
                fleet.disk(2).remove(file).unwrap();
            }
        };
        assert_reads(&mut return_first_after(fleet, damage).await, &["a"]).await;
        assert_eq!(partition(0).await.unwrap().offline_replicas, [2]);
    });
}

pub(super) async fn move_to(replicas: &[i32]) {
    let partitions = vec![MovedPartition { partition_index: 0, replicas: Some(replicas.to_vec()) }];
    let topics = vec![MovedTopic { name: "t".into(), partitions }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    connect(0).await.call(0, &request).await.unwrap();
}

#[test]
fn a_replica_that_was_moved_away_and_back_behind_its_nodes_back_keeps_no_deleted_key() {
    for is_up in [false, true] {
        simulate(&[("log.cleaner.backoff.ms", "100")], async move |fleet| {
            let settings = [
                ("min.insync.replicas", "1"),
                ("cleanup.policy", "compact"),
                ("max.compaction.lag.ms", "200"),
                ("delete.retention.ms", "200"),
            ];
            let mut client = create(1, &[1, 2], &settings).await;
            client.produce("t", 0, keyed(T, &["gone=1", "kept=1"])).await.unwrap();
            if is_up {
                hold(2, &[0, 1, 3]);
            } else {
                fleet.stop(2).await;
            }
            move_to(&[1]).await;
            let mut client = led_by(1, &[1]).await;
            client.produce("t", 0, keyed(T, &["gone"])).await.unwrap();
            eventually(async || contents(&mut client, "t").await == ["1:kept=1"]).await;

            move_to(&[1, 2]).await;
            if is_up {
                release(2, &[0, 1, 3]);
            } else {
                fleet.start(2).await;
            }
            led_by(1, &[1, 2]).await;
            fleet.stop(1).await;
            assert_eq!(contents(&mut led_by(2, &[2]).await, "t").await, ["1:kept=1"]);
        });
    }
}

#[test]
fn a_tombstone_stays_for_its_whole_time_after_a_compaction_that_took_longer_than_that() {
    simulate(&[("log.cleaner.backoff.ms", "100")], async |fleet| {
        let settings =
            [("cleanup.policy", "compact"), ("segment.ms", "100"), ("delete.retention.ms", "3000")];
        let mut client = create(1, &[1], &settings).await;
        fleet.host(1).hold_jobs("dir0-bg", true);
        for records in [&["k=1", "k"][..], &["x=1"]] {
            let batch = keyed(crate::sim::retention::now_ms(), records);
            client.produce("t", 0, batch).await.unwrap();
            sleep(Duration::from_millis(200)).await;
        }
        sleep(Duration::from_secs(4)).await;
        assert_eq!(contents(&mut client, "t").await, ["0:k=1", "1:k", "2:x=1"]);

        fleet.host(1).hold_jobs("dir0-bg", false);
        sleep(Duration::from_millis(2500)).await;
        assert_eq!(contents(&mut client, "t").await, ["1:k", "2:x=1"]);
        eventually(async || contents(&mut client, "t").await == ["2:x=1"]).await;
    });
}

#[test]
fn a_replica_that_copied_a_compacted_log_serves_no_fetch_of_empty_batches() {
    simulate(&[("log.cleaner.backoff.ms", "100")], async |fleet| {
        let settings = [
            ("min.insync.replicas", "1"),
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "200"),
            ("retention.ms", "-1"),
        ];
        let mut client = create(1, &[1], &settings).await;
        for record in ["a=1", "a=2", "b=1", "a=3", "a=4"] {
            client.produce("t", 0, keyed(T, &[record])).await.unwrap();
        }
        eventually(async || contents(&mut client, "t").await == ["2:b=1", "4:a=4"]).await;
        // So that the copy keeps the batches that stand for its gaps.
        set(&mut client, "t", "cleanup.policy", "delete").await;
        move_to(&[1, 2]).await;
        led_by(1, &[1, 2]).await;
        fleet.stop(1).await;
        let mut copy = led_by(2, &[2]).await;
        assert_eq!(contents(&mut copy, "t").await, ["2:b=1", "4:a=4"]);
        assert_no_fetch_is_empty(&mut copy, 0..5).await;
    });
}

#[test]
fn a_replica_that_moves_away_is_deleted_whether_or_not_its_node_is_up() {
    for is_up in [true, false] {
        simulate(&[], async move |fleet| {
            let one = [("min.insync.replicas", "1")];
            create(1, &[1, 2], &one).await.produce("t", 0, batch("a")).await.unwrap();
            if !is_up {
                fleet.stop(1).await;
            }
            move_to(&[3, 2]).await;
            eventually(async || partition(0).await.unwrap().replica_nodes == [3, 2]).await;
            if !is_up {
                fleet.start(1).await;
            }
            eventually(async || partition(1).await.unwrap().replica_nodes == [3, 2]).await;
            fleet.stop(1).await;
            assert_eq!(data_dir(fleet, 1).log_id("t-0").unwrap(), None);
            fleet.stop(2).await;
            assert_reads(&mut led_by(3, &[3]).await, &["a"]).await;
        });
    }
}
