//! A node that is up, and cannot do its job. Three voters, with the default settings but for
//! a more frequent check for preferred leaders.

use ottla_network::PacketLoss;
use ottla_protocol::describe_quorum::{DescribeQuorumRequest, RequestedPartition, RequestedTopic};
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_protocol::produce::ProduceRequest;
use tokio::time::Instant;

use super::*;
use crate::cleaning::{delete_before, set};

const SECOND: Duration = Duration::from_secs(1);
const DISK_POOLS: [&str; 3] = ["dir", "quorum-io", "node-io"];

/// Writes as Kafka's clients do: it waits for an answer for as long as its connection is open, and
/// asks the node that it is connected to who leads.
struct Producer {
    node: usize,
    client: Client,
    sequence: i32,
}

impl Producer {
    async fn write(&mut self) {
        loop {
            let batch = sequenced(7, self.sequence, &self.sequence.to_string());
            let request =
                ProduceRequest { timeout_ms: 30_000, ..produce_request("t", 0, -1, batch) };
            let next = match self.client.call(PRODUCE, &request).await {
                Ok(reply)
                    if reply.responses[0].partition_responses[0].error_code == ErrorCode::NONE =>
                {
                    break;
                }
                Ok(_) => self.ask_who_leads().await,
                Err(_) => (self.node + 1) % 3,
            };
            sleep(Duration::from_millis(100)).await;
            (self.node, self.client) = (next, connect(next).await);
        }
        self.sequence += 1;
    }

    async fn ask_who_leads(&mut self) -> usize {
        let Ok(metadata) = self
            .client
            .call(12, &metadata::MetadataRequest { topics: None, ..Default::default() })
            .await
        else {
            return (self.node + 1) % 3;
        };
        let is_listed = metadata.brokers.iter().any(|it| it.node_id == self.node as i32);
        let leader = usize::try_from(metadata.topics[0].partitions[0].leader_id);
        leader.unwrap_or(if is_listed { self.node } else { metadata.brokers[0].node_id as usize })
    }

    /// Writes ten records a second for `span`, and gives the longest that one took.
    async fn longest_wait(&mut self, span: Duration) -> Duration {
        let (end, mut longest) = (Instant::now() + span, Duration::ZERO);
        while Instant::now() < end {
            let began = Instant::now();
            timeout(DEADLINE, self.write()).await.expect("the partition takes no writes");
            longest = longest.max(began.elapsed());
            sleep(SECOND / 10).await;
        }
        longest
    }
}

/// The nodes by their roles as the fault begins.
#[derive(Clone, Copy)]
struct Roles {
    sick: usize,
    others: [usize; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Sick {
    Leader,
    Follower,
    LeaderAndController,
}

async fn controller(asked: usize) -> usize {
    let partitions = vec![RequestedPartition::default()];
    let topics = vec![RequestedTopic { topic_name: "__cluster_metadata".into(), partitions }];
    let reply = connect(asked).await.call(1, &DescribeQuorumRequest { topics }).await.unwrap();
    reply.topics[0].partitions[0].leader_id as usize
}

fn with_three_voters(script: impl AsyncFnOnce(&Fleet) + 'static) {
    let config = |node| {
        let builder = builder(node, "0@n0:9093,1@n1:9093,2@n2:9093");
        builder.set("leader.imbalance.check.interval.seconds", "3").build().unwrap()
    };
    simulate_nodes(0, (0..3).map(config).collect(), script);
}

/// Writes resume within `limit` of the fault, health names it, and all is as before once it ends.
fn assert_survives(
    who: Sick,
    cause: &'static str,
    limit: Duration,
    set_fault: fn(&Fleet, Roles, bool),
) {
    with_three_voters(async move |fleet| {
        let first = controller(0).await + usize::from(who != Sick::LeaderAndController);
        let [sick, a, b] = [0, 1, 2].map(|step| (first + step) % 3);
        let replicas = if who == Sick::Follower { [a, sick, b] } else { [sick, a, b] };
        let ids = replicas.map(|node| node as i32);
        let client = create(1, &ids, &[("min.insync.replicas", "2"), ("retention.ms", "-1")]).await;
        let mut producer = Producer { node: replicas[0], client, sequence: 0 };
        assert!(producer.longest_wait(6 * SECOND).await < SECOND / 10);

        let roles = Roles { sick, others: [a, b] };
        set_fault(fleet, roles, true);
        let longest = producer.longest_wait(15 * SECOND).await;
        assert!(longest <= limit, "no write was taken for {longest:?}");
        let during = partition(a).await.unwrap();
        assert_eq!((during.leader_id, &during.isr_nodes), (a as i32, &vec![a as i32, b as i32]));
        assert!(
            problems(a).await.contains(&(cause.to_owned(), sick as i32)),
            "{:?}",
            problems(a).await
        );
        // Past the time for which a fault is held, and some checks, nothing has moved back.
        assert!(producer.longest_wait(12 * SECOND).await < SECOND / 10);
        assert_eq!(partition(a).await.unwrap(), during);

        set_fault(fleet, roles, false);
        assert!(producer.longest_wait(20 * SECOND).await < SECOND);
        let mut leader = led_by(replicas[0], &ids).await;
        for node in 0..3 {
            assert_eq!(problems(node).await, []);
        }
        let written = Vec::from_iter((0..producer.sequence).map(|it| it.to_string()));
        assert_eq!(leader.read_all("t", 0).await.unwrap(), written);
    });
}

fn fill(fleet: &Fleet, roles: Roles, is_on: bool) {
    let disk = fleet.disk(roles.sick);
    disk.set_capacity(if is_on { disk.used_bytes() } else { u64::MAX });
}

fn hang(fleet: &Fleet, roles: Roles, is_on: bool) {
    DISK_POOLS.iter().for_each(|pool| fleet.host(roles.sick).hold_jobs(pool, is_on));
}

fn slow_down(fleet: &Fleet, node: usize, is_on: bool) {
    let time = if is_on { SECOND / 5 } else { Duration::ZERO };
    DISK_POOLS.iter().for_each(|pool| fleet.set_job_time(node, pool, time));
}

fn lose(fleet: &Fleet, from: usize, to: usize, loss: PacketLoss, is_on: bool) {
    let loss = if is_on { loss } else { PacketLoss::None };
    fleet.host(from).set_packet_loss(turmoil::lookup(host(to)), loss);
}

const EVERY_ROLE: [Sick; 3] = [Sick::Leader, Sick::Follower, Sick::LeaderAndController];

#[test]
fn writes_resume_within_a_second_of_a_full_disk() {
    EVERY_ROLE.into_iter().for_each(|who| assert_survives(who, "disk_full", SECOND, fill));
}

#[test]
fn writes_resume_within_ten_seconds_of_a_hung_disk() {
    EVERY_ROLE.into_iter().for_each(|who| assert_survives(who, "disk_hung", 10 * SECOND, hang));
}

#[test]
fn a_disk_that_is_far_slower_than_its_peers_stops_delaying_writes() {
    for who in EVERY_ROLE {
        assert_survives(who, "disk_slow", 2 * SECOND, |fleet, it, is_on| {
            slow_down(fleet, it.sick, is_on)
        });
    }
}

#[test]
fn a_node_that_sends_heartbeats_but_cannot_be_connected_to_is_replaced() {
    assert_survives(Sick::Leader, "unreachable", 10 * SECOND, |fleet, it, is_on| {
        it.others.iter().for_each(|&other| lose(fleet, other, it.sick, PacketLoss::All, is_on));
    });
}

#[test]
fn it_is_replaced_even_if_its_followers_lag_sooner_than_that_is_found() {
    simulate(&[("replica.lag.time.max.ms", "1000")], async |fleet| {
        let client = create(1, &[1, 2, 3], &[]).await;
        let mut producer = Producer { node: 1, client, sequence: 0 };
        producer.write().await;
        [2, 3].into_iter().for_each(|other| lose(fleet, other, 1, PacketLoss::All, true));
        assert!(producer.longest_wait(SECOND).await <= 10 * SECOND);
    });
}

#[test]
fn a_node_whose_large_packets_are_dropped_is_replaced() {
    for who in EVERY_ROLE {
        assert_survives(who, "unreachable", 10 * SECOND, |fleet, it, is_on| {
            for other in it.others {
                lose(fleet, it.sick, other, PacketLoss::LargeSent, is_on);
                lose(fleet, other, it.sick, PacketLoss::LargeReceived, is_on);
            }
        });
    }
}

#[test]
fn a_follower_that_cannot_connect_to_its_leader_leaves_the_isr() {
    assert_survives(Sick::Follower, "broken_link", 10 * SECOND, |fleet, it, is_on| {
        lose(fleet, it.sick, it.others[0], PacketLoss::All, is_on);
    });
}

#[test]
fn a_leader_that_is_cut_off_sends_its_producers_to_its_successor() {
    for is_controller in [false, true] {
        with_three_voters(async move |_| {
            let first = controller(0).await + usize::from(!is_controller);
            let [sick, a, b] = [0, 1, 2].map(|step| (first + step) % 3);
            let client = create(1, &[sick, a, b].map(|it| it as i32), &[]).await;
            let mut producer = Producer { node: sick, client, sequence: 0 };
            producer.write().await;
            hold(sick, &[a, b]);
            assert!(producer.longest_wait(SECOND).await <= 10 * SECOND);
            assert!(problems(sick).await.contains(&("no_controller".to_owned(), sick as i32)));

            (producer.node, producer.client) = (sick, connect(sick).await);
            assert!(producer.longest_wait(SECOND).await <= 2 * SECOND);
        });
    }
}

#[test]
fn nothing_moves_while_all_disks_are_equally_slow_or_all_pause() {
    with_three_voters(async |fleet| {
        let client = create(1, &[0, 1, 2], &[]).await;
        let (mut producer, before) =
            (Producer { node: 0, client, sequence: 0 }, partition(0).await);
        (0..3).for_each(|node| slow_down(fleet, node, true));
        producer.longest_wait(30 * SECOND).await;
        (0..3).for_each(|node| slow_down(fleet, node, false));
        producer.longest_wait(10 * SECOND).await;

        let pause = |is_on| (0..3).for_each(|node| fleet.host(node).hold_jobs("dir", is_on));
        pause(true);
        sleep(12 * SECOND).await;
        assert_eq!(problems(1).await, [("disk_hung".to_owned(), 1)]);
        pause(false);
        producer.longest_wait(10 * SECOND).await;
        assert_eq!(partition(0).await, before);
    });
}

#[test]
fn a_hung_node_keeps_the_partition_that_nobody_else_has() {
    with_three_voters(async |fleet| {
        create(1, &[1], &[]).await.produce("t", 0, batch("a")).await.unwrap();
        let roles = Roles { sick: 1, others: [0, 2] };
        hang(fleet, roles, true);
        sleep(10 * SECOND).await;
        assert_eq!(partition(0).await.unwrap().leader_id, 1);
        let refused = connect(1).await.produce("t", 0, batch("b")).await;
        assert_eq!(refused, Err(ErrorCode::KAFKA_STORAGE_ERROR));
        hang(fleet, roles, false);
        sleep(SECOND).await;
        assert_eq!(connect(1).await.produce("t", 0, batch("b")).await, Ok(1));
    });
}

#[test]
fn a_voter_that_syncs_slowly_while_the_metadata_changes_delays_no_offset_fetch() {
    // The slow node and the coordinator, each counted from the controller.
    for (slow, coordinator) in [(1, 1), (1, 2), (0, 0), (0, 1)] {
        with_three_voters(async move |fleet| {
            let first = controller(0).await;
            let [slow, coordinator] = [slow, coordinator].map(|step| (first + step) % 3);
            let broker_ids = vec![coordinator as i32];
            let assignments = vec![Assignment { partition_index: 0, broker_ids }];
            let topics = vec![NewTopic { assignments, ..new_topic("__consumer_offsets", -1, &[]) }];
            let mut admin = connect((first + 2) % 3).await;
            admin.call(7, &CreateTopicsRequest { topics, ..Default::default() }).await.unwrap();
            let mut client = create(1, &[coordinator as i32], &[]).await;
            let partitions = vec![CommitPartition { committed_offset: 7, ..Default::default() }];
            let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
            let commit = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
            client.call(2, &commit).await.unwrap();

            // Only the metadata's disk work, so that the node is not relieved of its roles.
            fleet.set_job_time(slow, "quorum-io", SECOND / 5);
            let change = async {
                for number in 0..50 {
                    let name = format!("c{number}");
                    let (created, ()) =
                        tokio::join!(admin.create(&name, 1, &[]), sleep(SECOND / 10));
                    assert_eq!(created.unwrap(), ErrorCode::NONE);
                }
            };
            let fetch = async {
                let request =
                    OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
                for _ in 0..200 {
                    let began = Instant::now();
                    let fetched = client.call(7, &request).await.unwrap();
                    assert_eq!(fetched.topics[0].partitions[0].committed_offset, 7);
                    assert!(began.elapsed() < Duration::from_millis(40), "{:?}", began.elapsed());
                    sleep(Duration::from_millis(13)).await;
                }
            };
            let began = Instant::now();
            tokio::join!(change, fetch);
            assert!(began.elapsed() < 8 * SECOND, "the changes took {:?}", began.elapsed());
        });
    }
}

const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

/// A follower that is too full to copy rejoins the ISR, once `delete` has been given its leader.
fn assert_frees_space_on_a_follower(delete: impl AsyncFnOnce(&mut Client) + 'static) {
    simulate(&[("log.disk.reserve.bytes", "4000000")], async |fleet| {
        // Past the first check of retention. The next is minutes away.
        sleep(31 * SECOND).await;
        let mut client = create(1, &[1, 2, 3], &[SMALL_SEGMENTS, ("retention.ms", "-1")]).await;
        let large = batch(&"x".repeat(600_000));
        for _ in 0..6 {
            client.produce("t", 0, large.clone()).await.unwrap();
        }
        fleet.disk(3).set_capacity(fleet.disk(3).used_bytes() + 3_900_000);
        led_by(1, &[1, 2]).await;
        client.produce("t", 0, large).await.unwrap();

        delete(&mut client).await;
        led_by(1, &[1, 2, 3]).await;
    });
}

#[test]
fn a_trim_frees_space_on_a_follower_that_is_too_full_to_copy() {
    assert_frees_space_on_a_follower(async |it| assert_eq!(delete_before(it, "t", 5).await, Ok(5)));
}

#[test]
fn a_lower_retention_frees_space_at_once_on_a_follower_that_is_too_full_to_copy() {
    assert_frees_space_on_a_follower(async |it| set(it, "t", "retention.bytes", "1000000").await);
}

#[test]
fn a_leader_whose_writes_keep_failing_is_replaced() {
    simulate(&[], async |fleet| {
        let mut client = create(1, &[1, 2, 3], &[SMALL_SEGMENTS]).await;
        let large = batch(&"x".repeat(600_000));
        client.produce("t", 0, large.clone()).await.unwrap();
        fleet.disk(1).remove("/a/t-0").unwrap();
        eventually(async || {
            sleep(SECOND / 2).await;
            let refusal = client.produce("t", 0, large.clone()).await.unwrap_err();
            refusal != ErrorCode::KAFKA_STORAGE_ERROR
        })
        .await;
        assert_eq!(led_by(2, &[2, 3]).await.produce("t", 0, large).await, Ok(1));
        assert_eq!(problems(0).await, [("disk_errors".to_owned(), 1)]);
    });
}

#[test]
fn links_that_are_all_broken_move_nothing_and_are_named() {
    simulate(&[], async |fleet| {
        create(1, &[1, 2, 3], &[]).await;
        let before = partition(0).await;
        for is_on in [true, false] {
            for (from, to) in (0..NODES).flat_map(|from| (0..NODES).map(move |to| (from, to))) {
                lose(fleet, from, to, PacketLoss::LargeSent, is_on && from != to);
            }
            sleep(8 * SECOND).await;
            assert_eq!(problems(1).await.contains(&("broken_link".to_owned(), 1)), is_on);
            assert_eq!(partition(0).await, before);
        }
    });
}
