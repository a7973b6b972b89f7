//! Nodes that start on an older copy of some of their files. All three are voters.

use ottla_protocol::alter_stray_logs::{AdoptedPartition, AlterStrayLogsRequest};
use ottla_protocol::describe_stray_logs::{DescribeStrayLogsRequest, StrayLog};

use super::*;
use crate::cleaning::{contents, delete_before, keyed};

const ALL: [usize; 3] = [0, 1, 2];
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

pub(super) fn simulate_voters(seed: u64, script: impl AsyncFnOnce(&Fleet) + 'static) {
    let config = |node| {
        let builder = builder(node, "0@n0:9093,1@n1:9093,2@n2:9093");
        builder.set("log.cleaner.backoff.ms", "100").build().unwrap()
    };
    simulate_nodes(seed, ALL.map(config).into(), script);
}

impl Fleet {
    /// Does not wait until it serves.
    pub(super) fn launch(&self, node: usize) {
        self.orders.borrow_mut().push((node, Order::Start));
    }

    pub(super) async fn start_all(&self, order: &[usize], pause: Duration) {
        for &node in order {
            self.launch(node);
            sleep(pause).await;
        }
        for &node in order {
            self.wait_until_up(node, true).await;
        }
    }

    async fn back_up_stopped(&self, node: usize) -> SimDisk {
        self.stop(node).await;
        let backup = self.disk(node).backup(0);
        self.start(node).await;
        backup
    }

    fn restore(&self, node: usize, backup: &SimDisk, path: &str) {
        self.disk(node).kill();
        self.disk(node).restore(backup, path).unwrap();
    }
}

/// Waits until partition 0 has these in sync, as `asked` sees it, and connects to its leader.
pub(super) async fn leader_with(asked: usize, in_sync: usize) -> Client {
    let mut leader = None;
    eventually(async || {
        let seen = partition(asked).await.filter(|it| it.isr_nodes.len() == in_sync);
        leader = seen.and_then(|it| usize::try_from(it.leader_id).ok());
        match leader {
            Some(node) => partition(node).await.is_some_and(|it| it.leader_id == node as i32),
            None => false,
        }
    })
    .await;
    connect(leader.unwrap()).await
}

pub(super) async fn write(client: &mut Client, values: &[&str]) {
    for value in values {
        client.produce("t", 0, batch(value)).await.unwrap();
    }
}

pub(super) async fn strays(node: usize) -> Vec<StrayLog> {
    connect(node).await.call(0, &DescribeStrayLogsRequest::default()).await.unwrap().logs
}

/// Node 0 is put back to when "t" held only "a". The nodes stop in `order`, and the last to stop is
/// the last to start.
fn restore_node_0(order: [usize; 3], path: &'static str, min_isr: &'static str, pause_s: u64) {
    simulate_voters(order[0] as u64 * 3 + order[1] as u64, async move |fleet| {
        write(&mut create(1, &[0, 1, 2], &[("min.insync.replicas", min_isr)]).await, &["a"]).await;
        let backup = fleet.back_up_stopped(0).await;
        write(&mut leader_with(0, 3).await, &["b", "c"]).await;
        assert_eq!(connect(1).await.create("later", 1, &[]).await.unwrap(), ErrorCode::NONE);
        for node in order {
            fleet.stop(node).await;
        }

        fleet.restore(0, &backup, path);
        fleet.start_all(&order, Duration::from_secs(pause_s)).await;

        let mut client = leader_with(0, 3).await;
        write(&mut client, &["d"]).await;
        assert_reads(&mut client, &["a", "b", "c", "d"]).await;
        for node in ALL {
            assert_eq!(connect(node).await.describe("later", false).await.partitions.len(), 1);
            assert_eq!(strays(node).await, []);
        }
    });
}

#[test]
fn the_whole_replicas_win_over_a_partition_directory_from_an_older_backup() {
    for (order, min_isr) in ORDERS.into_iter().flat_map(|it| [(it, "2"), (it, "1")]) {
        restore_node_0(order, "/a/t-0", min_isr, 0);
    }
}

#[test]
fn a_voter_from_an_older_backup_is_noticed_however_late_the_others_start() {
    for (order, pause_s) in ORDERS.into_iter().flat_map(|it| [(it, 0), (it, 8)]) {
        restore_node_0(order, "/a", "2", pause_s);
    }
}

#[test]
fn an_older_copy_is_not_elected_even_if_no_follower_knows_what_was_committed() {
    simulate(&[("replica.fetch.wait.max.ms", "20000")], async |fleet| {
        write(&mut create(1, &[1, 2], &[]).await, &["a"]).await;
        let backup = fleet.disk(1).backup(0);
        write(&mut connect(1).await, &["b"]).await;
        fleet.cut_power(2).await;
        fleet.stop(1).await;

        fleet.restore(1, &backup, "/a/t-0");
        fleet.start(1).await;
        fleet.start(2).await;

        assert_reads(&mut leader_with(0, 2).await, &["a", "b"]).await;
    });
}

/// Node 1 alone was in sync when it lost power, and so is elected on an older copy, which nothing
/// gives away. Node 2 is stopped, and holds "a" and "b" as committed.
async fn elect_an_older_copy(fleet: &Fleet) -> Client {
    let mut client = create(1, &[1, 2], &[("min.insync.replicas", "1")]).await;
    write(&mut client, &["a"]).await;
    let backup = fleet.disk(1).backup(0);
    write(&mut client, &["b"]).await;
    sleep(Duration::from_secs(1)).await;
    fleet.stop(2).await;
    fleet.cut_power(1).await;
    fleet.restore(1, &backup, "/a");
    fleet.start(1).await;
    led_by(1, &[1]).await
}

#[test]
fn a_follower_refuses_to_cut_committed_records_and_takes_over_from_its_short_leader() {
    simulate(&[], async |fleet| {
        elect_an_older_copy(fleet).await;
        fleet.start(2).await;
        assert_reads(&mut led_by(2, &[1, 2]).await, &["a", "b"]).await;
    });
}

#[test]
fn committed_records_that_the_leader_has_replaced_are_set_aside() {
    simulate(&[], async |fleet| {
        write(&mut elect_an_older_copy(fleet).await, &["x"]).await;
        fleet.start(2).await;
        assert_reads(&mut led_by(1, &[1, 2]).await, &["a", "x"]).await;

        let [stray] = &strays(2).await[..] else { panic!("one should be set aside") };
        assert_eq!((stray.is_whole, stray.start_offset, stray.end_offset), (false, 1, 2));
        let segment = fleet.disk(2).read(format!("{}/{:020}.log", stray.path, 0)).unwrap();
        assert_eq!(segment.len(), batch("a").len() + batch("b").len());
    });
}

#[test]
fn a_replica_from_before_an_unclean_election_is_cut_as_declared() {
    simulate(&[("unclean.leader.election.enable", "true")], async |fleet| {
        let mut client = create(1, &[1, 2, 3], &[("min.insync.replicas", "1")]).await;
        write(&mut client, &["a"]).await;
        fleet.stop(2).await;
        fleet.stop(3).await;
        write(&mut client, &["b"]).await;
        fleet.stop(1).await;
        fleet.start(2).await;
        fleet.start(3).await;
        write(&mut led_by(2, &[2, 3]).await, &["x"]).await;
        // A clean election follows the unclean one.
        fleet.stop(2).await;
        led_by(3, &[3]).await;

        fleet.start(1).await;

        assert_reads(&mut led_by(3, &[1, 3]).await, &["a", "x"]).await;
        assert_eq!(strays(1).await, []);
    });
}

#[test]
fn a_compacted_replica_from_an_older_backup_brings_no_deleted_key_back() {
    simulate(&[("log.cleaner.backoff.ms", "100")], async |fleet| {
        let settings = [
            ("min.insync.replicas", "1"),
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "200"),
            ("delete.retention.ms", "200"),
        ];
        let mut client = create(1, &[1, 2], &settings).await;
        client.produce("t", 0, keyed(T, &["gone=1", "kept=1"])).await.unwrap();
        let backup = fleet.back_up_stopped(2).await;
        led_by(1, &[1, 2]).await.produce("t", 0, keyed(T, &["gone"])).await.unwrap();
        eventually(async || contents(&mut client, "t").await == ["1:kept=1"]).await;
        fleet.stop(2).await;

        fleet.restore(2, &backup, "/a/t-0");
        fleet.start(2).await;

        led_by(1, &[1, 2]).await;
        fleet.stop(1).await;
        assert_eq!(contents(&mut led_by(2, &[2]).await, "t").await, ["1:kept=1"]);
    });
}

#[test]
fn a_cluster_on_older_metadata_keeps_every_log_and_adopts_the_longest() {
    simulate_voters(0, async |fleet| {
        let backups = ALL.map(|node| fleet.disk(node).snapshot(0));
        write(&mut create(1, &[2, 1, 0], &[]).await, &["a"]).await;
        fleet.stop(2).await;
        write(&mut leader_with(0, 2).await, &["b"]).await;
        for node in [0, 1] {
            fleet.cut_power(node).await;
        }
        for (node, backup) in backups.iter().enumerate() {
            fleet.restore(node, backup, "/a/__cluster_metadata");
            fleet.restore(node, backup, "/a/__cluster_metadata.state");
        }
        fleet.start_all(&ALL, Duration::ZERO).await;

        let (short, long) = (strays(2).await.remove(0), strays(1).await.remove(0));
        assert_eq!((short.end_offset, long.end_offset), (1, 2));
        let (broker_ids, last_epoch) = (vec![1, 0, 2], long.last_epoch);
        let adopt = vec![AdoptedPartition { partition_index: 0, broker_ids, last_epoch }];
        let (topic, topic_id) = (long.topic, long.topic_id);
        let request = AlterStrayLogsRequest { topic, topic_id, delete: false, adopt };
        let adopted = connect(0).await.call(0, &request).await.unwrap();
        assert_eq!(adopted.error_code, ErrorCode::NONE, "{adopted:?}");

        assert_reads(&mut leader_with(0, 3).await, &["a", "b"]).await;
        for node in ALL {
            assert_eq!(strays(node).await, []);
        }
    });
}

/// Node 0 died before the snapshot of node 1 was taken, so it cannot know that node 1 got further.
#[test]
fn a_voter_whose_metadata_the_others_have_overruled_copies_theirs_and_loses_no_record() {
    for seed in 0..4 {
        simulate_voters(seed, async |fleet| {
            write(&mut create(1, &[0, 1, 2], &[]).await, &["a"]).await;
            sleep(Duration::from_secs(2)).await;
            fleet.cut_power(0).await;
            let snapshot = fleet.disk(1).snapshot(0);
            write(&mut leader_with(2, 2).await, &["b"]).await;
            let topics = vec![NewTopic {
                assignments: vec![Assignment { partition_index: 0, broker_ids: vec![2] }],
                ..new_topic("later", -1, &[])
            }];
            let request = CreateTopicsRequest { topics, ..Default::default() };
            connect(2).await.call(7, &request).await.unwrap();
            fleet.cut_power(1).await;
            fleet.cut_power(2).await;

            fleet.restore(1, &snapshot, "/a");
            fleet.start_all(&[0, 1], Duration::ZERO).await;
            sleep(Duration::from_secs(5)).await;
            fleet.start(2).await;

            assert_reads(&mut leader_with(0, 3).await, &["a", "b"]).await;
            assert_eq!(&*strays(2).await[0].topic, "later");
        });
    }
}

#[test]
fn the_journal_is_not_replayed_into_an_older_copy_that_lacks_what_came_before() {
    simulate(&[], async |fleet| {
        let mut client = create(2, &[1, 2], &[]).await;
        let backup = fleet.disk(2).backup(0);
        // A log that waits alone is synced in its own segment, and two together in the journal.
        write(&mut client, &["a"]).await;
        for _ in 0..5 {
            let mut both = produce_request("t", 0, -1, batch("b"));
            let other = produce_request("t", 1, -1, batch("b")).topic_data.remove(0);
            both.topic_data[0].partition_data.extend(other.partition_data);
            client.call(PRODUCE, &both).await.unwrap();
        }
        fleet.cut_power(2).await;
        led_by(1, &[1]).await;

        fleet.restore(2, &backup, "/a/t-0");
        fleet.start(2).await;

        led_by(1, &[1, 2]).await;
    });
}

#[test]
fn a_replica_from_before_a_deletion_of_records_does_not_bring_them_back() {
    simulate(&[], async |fleet| {
        write(&mut create(1, &[1, 2], &[]).await, &["a", "b"]).await;
        let backup = fleet.disk(1).backup(0);
        assert_eq!(delete_before(&mut connect(1).await, "t", 1).await, Ok(1));
        fleet.stop(2).await;
        fleet.stop(1).await;

        fleet.restore(1, &backup, "/a/t-0");
        fleet.start(1).await;
        fleet.start(2).await;

        assert_eq!(leader_with(0, 2).await.offset_at("t", -2).await.0, 1);
    });
}

#[test]
fn records_that_a_restored_majority_writes_are_never_taken_for_those_that_it_lost() {
    for seed in 0..3 {
        simulate_voters(seed, async |fleet| {
            write(&mut create(1, &[1, 2, 0], &[]).await, &["a"]).await;
            for node in ALL {
                fleet.stop(node).await;
            }
            let backups = ALL.map(|node| fleet.disk(node).backup(0));
            fleet.start_all(&ALL, Duration::ZERO).await;
            write(&mut leader_with(0, 3).await, &["lost"]).await;
            sleep(Duration::from_secs(2)).await;
            for node in ALL {
                fleet.stop(node).await;
            }

            [1, 2].into_iter().for_each(|node| fleet.restore(node, &backups[node], "/a"));
            fleet.start_all(&[1, 2], Duration::ZERO).await;
            write(&mut leader_with(1, 2).await, &["anew", "more"]).await;
            fleet.start(0).await;

            leader_with(1, 3).await;
            let saved = strays(0).await;
            assert_eq!(
                Vec::from_iter(saved.iter().map(|it| it.start_offset..it.end_offset)),
                [(1..2); 1]
            );
        });
    }
}

#[test]
fn older_metadata_that_remembers_a_move_away_does_not_delete_the_log_that_has_moved_back() {
    simulate(&[], async |fleet| {
        write(&mut create(1, &[2], &[]).await, &["a"]).await;
        logs::move_to(&[1]).await;
        led_by(1, &[1]).await;
        sleep(Duration::from_secs(1)).await;
        let backups = [0, 1, 2, 3].map(|node| fleet.disk(node).snapshot(0));
        logs::move_to(&[2]).await;
        led_by(2, &[2]).await;
        sleep(Duration::from_secs(1)).await;
        for (node, backup) in backups.iter().enumerate() {
            fleet.cut_power(node).await;
            fleet.restore(node, backup, "/a/__cluster_metadata");
            fleet.restore(node, backup, "/a/__cluster_metadata.state");
        }

        fleet.start_all(&[0, 1, 2, 3], Duration::ZERO).await;

        let [stray] = &strays(2).await[..] else { panic!("the only copy should be set aside") };
        assert_eq!((stray.is_whole, stray.end_offset), (true, 1));
    });
}

#[test]
fn a_compacted_follower_that_only_crashed_keeps_its_log() {
    simulate(&[("log.cleaner.backoff.ms", "100")], async |fleet| {
        let settings = [
            ("min.insync.replicas", "1"),
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "200"),
        ];
        let mut client = create(1, &[1, 2], &settings).await;
        client.produce("t", 0, keyed(T, &["k=old"])).await.unwrap();
        fleet.cut_power(2).await;
        led_by(1, &[1]).await.produce("t", 0, keyed(T, &["k=new"])).await.unwrap();
        eventually(async || contents(&mut client, "t").await == ["1:k=new"]).await;
        // Or its own cleaner would drop the old value as soon as it has the new one.
        crate::cleaning::set(&mut client, "t", "min.cleanable.dirty.ratio", "1").await;
        crate::cleaning::set(&mut client, "t", "max.compaction.lag.ms", "9223372036854775807")
            .await;

        fleet.start(2).await;

        led_by(1, &[1, 2]).await;
        fleet.stop(1).await;
        assert_eq!(contents(&mut led_by(2, &[2]).await, "t").await, ["0:k=old", "1:k=new"]);
    });
}
