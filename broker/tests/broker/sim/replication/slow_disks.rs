//! Slow work on a node's disks holds up neither its roles, nor its metadata, nor other writes.

use std::io::ErrorKind;

use futures_util::future::join_all;
use ottla_protocol::fetch::FetchRequest;
use tokio::time::Instant;

use super::logs::move_to;
use super::*;

const HUNG: Duration = Duration::from_secs(200);
const SECOND: Duration = Duration::from_secs(1);

/// Asks `node` to create a topic with each partition on `replicas`.
async fn create_on(node: usize, name: &str, partitions: i32, replicas: &[i32]) {
    let place = |partition_index| Assignment { partition_index, broker_ids: replicas.to_vec() };
    let topic =
        NewTopic { assignments: (0..partitions).map(place).collect(), ..new_topic(name, -1, &[]) };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let created = connect(node).await.call(7, &request).await.unwrap().topics.remove(0);
    assert_eq!(created.error_code, ErrorCode::NONE);
}

/// Waits until `node` has heard of the topic, and gives each partition's leader as it tells them.
async fn leaders(node: usize, topic: &str) -> Vec<i32> {
    let mut client = connect(node).await;
    eventually(async || !client.describe(topic, false).await.partitions.is_empty()).await;
    client.describe(topic, false).await.partitions.iter().map(|it| it.leader_id).collect()
}

#[track_caller]
fn within<T>(limit: Duration, work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move { timeout(limit, work).await.unwrap_or_else(|_| panic!("too slow, at {caller}")) }
}

#[test]
fn a_hung_directory_delays_neither_a_failover_nor_the_logs_of_another_directory() {
    simulate(&[("log.dirs", "/a,/b")], async |fleet| {
        create(1, &[1, 2, 3], &[]).await.produce("t", 0, batch("a")).await.unwrap();
        for pool in ["dir1-write", "dir1-read", "dir1-bg"] {
            fleet.set_job_time(2, pool, HUNG);
        }
        create_on(0, "new", 4, &[2]).await;
        let count =
            async |leader| leaders(2, "new").await.iter().filter(|&&it| it == leader).count();
        within(SECOND, eventually(async || count(2).await == 2)).await;
        let (mut client, leaders) = (connect(2).await, leaders(2, "new").await);
        for (index, leader) in (0..).zip(leaders) {
            let expected = if leader == 2 { Ok(0) } else { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) };
            assert_eq!(client.produce("new", index, batch("a")).await, expected);
        }

        fleet.stop(1).await;
        let mut leader = within(SECOND, led_by(2, &[2, 3])).await;
        assert_eq!(within(SECOND, leader.produce("t", 0, batch("b"))).await, Ok(1));
        fleet.start(1).await;
        within(5 * SECOND, eventually(async || partition(2).await.unwrap().isr_nodes.len() == 3))
            .await;
    });
}

#[test]
fn a_log_is_opened_again_and_disposed_of_while_another_directory_hangs() {
    simulate(&[("log.dirs", "/a,/b")], async |fleet| {
        let host = fleet.machines[1].host.borrow().clone().unwrap();
        fleet.set_job_time(1, "dir1-bg", HUNG);
        host.hold_jobs("dir0-bg", true);
        // It is deleted before its log is open, and its successor's log fails to open once.
        create_on(0, "t", 1, &[1]).await;
        assert_eq!(leaders(1, "t").await, [-1]);
        assert_eq!(connect(0).await.delete("t").await.unwrap(), ErrorCode::NONE);
        create_on(0, "t", 1, &[1]).await;
        sleep(SECOND).await;
        fleet.disk(1).set_capacity(fleet.disk(1).used_bytes());
        host.hold_jobs("dir0-bg", false);
        within(SECOND, eventually(async || partition(1).await.unwrap().offline_replicas == [1]))
            .await;
        fleet.disk(1).set_capacity(1 << 40);
        within(3 * SECOND, led_by(1, &[1])).await;
    });
}

#[test]
fn a_deletion_leaves_the_tail_of_its_log_to_the_pool_of_a_hung_directory() {
    simulate(&[], async |fleet| {
        let mut client = create(1, &[1], &[]).await;
        client.produce("t", 0, batch("a")).await.unwrap();
        fleet.host(1).hold_jobs("dir0-bg", true);
        let segment = || fleet.disk(1).read("/a/t-0/00000000000000000000.log").ok();
        let before = segment().unwrap();
        client.produce("t", 0, batch("b")).await.unwrap();

        assert_eq!(connect(0).await.delete("t").await.unwrap(), ErrorCode::NONE);
        sleep(3 * SECOND).await;

        // On a real disk, any other thread that wrote there would hang with it.
        assert_eq!(segment(), Some(before));
        fleet.host(1).hold_jobs("dir0-bg", false);
        eventually(async || segment().is_none()).await;
    });
}

/// How long "t" takes no writes when its leader dies while a topic of that size is being created.
fn pause_of_a_failover_beside(new_partitions: i32) -> Duration {
    let pause = Rc::new(Cell::new(Duration::ZERO));
    let result = pause.clone();
    simulate(&[], async move |fleet| {
        create(1, &[1, 2, 3], &[]).await.produce("t", 0, batch("a")).await.unwrap();
        (1..NODES).for_each(|node| fleet.set_job_time(node, "dir0-bg", SECOND / 10));
        create_on(0, "large", new_partitions, &[1, 2]).await;
        let began = Instant::now();
        fleet.cut_power(1).await;
        assert_eq!(led_by(2, &[2, 3]).await.produce("t", 0, batch("b")).await, Ok(1));
        result.set(began.elapsed());
        let is_opening = leaders(2, "large").await.contains(&-1);
        assert_eq!(is_opening, new_partitions > 1);
    });
    pause.get()
}

#[test]
fn a_failover_takes_no_longer_while_ten_thousand_partitions_are_being_created() {
    let (ordinary, beside) = (pause_of_a_failover_beside(1), pause_of_a_failover_beside(10_000));
    assert!(beside <= ordinary + SECOND / 10, "{beside:?} against {ordinary:?}");
}

#[test]
fn a_follower_with_one_hung_directory_goes_on_copying_to_the_other() {
    simulate(&[("log.dirs", "/a,/b"), ("log.segment.bytes", "1048576")], async |fleet| {
        create_on(1, "t", 2, &[1, 2]).await;
        let mut client = led_by(1, &[1, 2]).await;
        for index in 0..2 {
            client.produce("t", index, batch(&"x".repeat(600_000))).await.unwrap();
        }
        fleet.set_job_time(2, "dir1-write", HUNG);

        // The follower's second partition has to roll, and its directory never does that.
        let mut other = connect(1).await;
        assert!(timeout(SECOND, other.produce("t", 1, batch(&"x".repeat(600_000)))).await.is_err());

        assert_eq!(within(SECOND / 2, client.produce("t", 0, batch("a"))).await, Ok(1));
    });
}

#[test]
fn a_large_topic_holds_up_no_other_and_is_usable_once_its_creation_returns() {
    simulate(&[], async |fleet| {
        create(1, &[1, 2, 3], &[]).await.produce("t", 0, batch("a")).await.unwrap();
        fleet.set_job_time(2, "dir0-bg", Duration::from_millis(200));
        let is_created = Cell::new(false);
        let large = async {
            create_on(2, "large", 120, &[2]).await;
            is_created.set(true);
            assert_eq!(leaders(2, "large").await, [2; 120]);
            assert_eq!(connect(2).await.produce("large", 119, batch("a")).await, Ok(0));
        };
        let others = async {
            assert_eq!(leaders(2, "large").await, [-1; 120]);
            fleet.stop(1).await;
            assert_eq!(led_by(2, &[2, 3]).await.produce("t", 0, batch("b")).await, Ok(1));
            create_on(2, "small", 1, &[2]).await;
            assert_eq!(connect(2).await.produce("small", 0, batch("a")).await, Ok(0));
            assert!(!is_created.get());
        };
        tokio::join!(biased; large, others);
    });
}

#[test]
fn a_topic_that_is_deleted_and_created_again_while_its_log_opens_keeps_its_new_records() {
    simulate(&[], async |fleet| {
        fleet.set_job_time(1, "dir0-bg", SECOND);
        create_on(0, "t", 1, &[1]).await;
        assert_eq!(leaders(1, "t").await, [-1]);
        assert_eq!(connect(0).await.delete("t").await.unwrap(), ErrorCode::NONE);
        create(1, &[1], &[]).await.produce("t", 0, batch("new")).await.unwrap();
        fleet.set_job_time(1, "dir0-bg", Duration::ZERO);
        sleep(3 * SECOND).await;
        fleet.stop(1).await;
        fleet.start(1).await;
        assert_reads(&mut led_by(1, &[1]).await, &["new"]).await;
    });
}

#[test]
fn a_log_that_failed_to_open_is_tried_again_however_often_the_metadata_changes() {
    simulate(&[], async |fleet| {
        fleet.host(1).hold_jobs("dir0-bg", true);
        create_on(0, "t", 1, &[1]).await;
        assert_eq!(leaders(1, "t").await, [-1]);
        // Until the quorum has finished its writes, so that the next operation is the log's.
        sleep(5 * SECOND / 2).await;
        fleet.host(1).hold_jobs("dir0-bg", false);
        fleet.disk(1).fail_at(fleet.disk(1).operations(), ErrorKind::Other);
        eventually(async || partition(1).await.unwrap().offline_replicas == [1]).await;

        let change_metadata = async {
            for number in 0..50 {
                create_on(0, &format!("other-{number}"), 1, &[2]).await;
                sleep(SECOND / 10).await;
            }
        };
        tokio::select! {
            biased;
            () = change_metadata => panic!("the log was not tried again"),
            mut client = led_by(1, &[1]) => assert_eq!(client.produce("t", 0, batch("a")).await, Ok(0)),
        }
    });
}

#[test]
fn segments_roll_while_cold_readers_fill_their_pool() {
    simulate(&[("log.segment.bytes", "1048576")], async |fleet| {
        let mut client = create(1, &[1], &[]).await;
        client.produce("t", 0, batch("old")).await.unwrap();
        create_on(1, "hot", 1, &[1]).await;
        sleep(TAILS_WRITTEN_AFTER).await;
        fleet.disk(1).drop_caches();
        fleet.set_job_time(1, "dir0-read", 2 * SECOND);

        let read = async |_| {
            let (mut reader, began) = (connect(1).await, Instant::now());
            reader.send(FETCH, &fetch_request("t", 0, 0, 10_000)).await.unwrap();
            assert_eq!(records(&reader.fetched().await.unwrap()), [(0, "old".to_owned())]);
            assert!(began.elapsed() >= 2 * SECOND, "the read should have been cold");
        };
        let write = async {
            sleep(SECOND / 10).await;
            for _ in 0..3 {
                let large = batch(&"x".repeat(600_000));
                within(SECOND / 2, client.produce("hot", 0, large)).await.unwrap();
            }
        };
        tokio::join!(biased; join_all((0..32).map(read)), write);
    });
}

#[test]
fn no_write_to_another_topic_waits_for_32_cold_readers() {
    const READ_TIME: Duration = Duration::from_millis(200);
    simulate(&[], async |fleet| {
        let mut client = create(1, &[1], &[]).await;
        client.produce("t", 0, batch("old")).await.unwrap();
        create_on(1, "hot", 1, &[1]).await;
        client.produce("hot", 0, batch("first")).await.unwrap();
        sleep(TAILS_WRITTEN_AFTER).await;
        fleet.set_job_time(1, "dir0-read", READ_TIME);

        let longest_read = std::cell::Cell::new(Duration::ZERO);
        let read = async |_| {
            let mut reader = connect(1).await;
            loop {
                let began = Instant::now();
                fleet.disk(1).drop_caches();
                reader.send(FETCH, &fetch_request("t", 0, 0, 10_000)).await.unwrap();
                assert_eq!(records(&reader.fetched().await.unwrap()), [(0, "old".to_owned())]);
                longest_read.set(longest_read.get().max(began.elapsed()));
            }
        };
        // The free space is measured, and write-back begins, after 32 MiB.
        let write = async {
            let megabyte = batch(&"x".repeat(1_000_000));
            for _ in 0..40 {
                sleep(READ_TIME / 4).await;
                within(READ_TIME / 2, client.produce("hot", 0, megabyte.clone())).await.unwrap();
            }
        };
        tokio::select! {
            biased;
            () = write => {}
            _ = join_all((0..32).map(read)) => unreachable!("they never end"),
        }
        assert!(longest_read.get() >= 2 * READ_TIME, "the readers should have filled their pool");
    });
}

/// A consumer of the first `partitions` of `t`, which always names them all.
struct Follower {
    client: Client,
    request: FetchRequest,
    received: Vec<usize>,
}

impl Follower {
    async fn new(partitions: i32, session_epoch: i32) -> Self {
        let mut request = FetchRequest { session_epoch, ..fetch_request("t", 0, 0, 500) };
        let asked = |index| fetch_request("t", index, 0, 0).topics.remove(0).partitions.remove(0);
        request.topics[0].partitions = (0..partitions).map(asked).collect();
        Self { client: connect(1).await, request, received: vec![0; partitions as usize] }
    }

    async fn fetch(&mut self) {
        let response = self.client.call(FETCH, &self.request).await.unwrap();
        assert_eq!(response.error_code, ErrorCode::NONE);
        if response.session_id != 0 {
            self.request.session_id = response.session_id;
            self.request.session_epoch += 1;
        }
        for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(partition.error_code, ErrorCode::NONE);
            let index = partition.partition_index as usize;
            self.received[index] += records(partition).len();
            self.request.topics[0].partitions[index].fetch_offset = self.received[index] as i64;
        }
    }
}

/// Creates `t` with one record on the disk only in each of its first `cold` partitions, and one more
/// partition that is empty.
async fn cold_partitions(fleet: &Fleet, cold: i32, read_time: Duration) -> Client {
    create_on(1, "t", cold + 1, &[1]).await;
    let is_led = async || leaders(1, "t").await.iter().all(|&it| it == 1);
    eventually(is_led).await;
    let mut client = connect(1).await;
    for index in 0..cold {
        client.produce("t", index, batch("old")).await.unwrap();
    }
    fleet.stop(1).await;
    fleet.start(1).await;
    eventually(is_led).await;
    fleet.disk(1).drop_caches();
    fleet.set_job_time(1, "dir0-read", read_time);
    connect(1).await
}

#[test]
fn cold_partitions_neither_hold_up_a_warm_one_nor_starve() {
    const COLD: i32 = 20;
    for session_epoch in [-1, 0] {
        simulate(&[], async move |fleet| {
            let mut producer = cold_partitions(fleet, COLD, SECOND).await;
            let (mut consumer, began) =
                (Follower::new(COLD + 1, session_epoch).await, Instant::now());
            let mut written = 0;
            while consumer.received.contains(&0) {
                assert!(began.elapsed() < 5 * SECOND, "starved: {:?}", consumer.received);
                producer.produce("t", COLD, batch("new")).await.unwrap();
                written += 1;
                within(SECOND / 5, consumer.fetch()).await;
                assert_eq!(consumer.received[COLD as usize], written);
                sleep(SECOND / 20).await;
            }
            assert!(began.elapsed() >= SECOND, "the reads should have been cold");
        });
    }
}

#[test]
fn a_fetch_that_waits_for_the_disk_is_answered_when_another_partition_gets_a_record() {
    simulate(&[], async |fleet| {
        let mut producer = cold_partitions(fleet, 1, HUNG).await;
        let mut consumer = Follower::new(2, -1).await;
        let write = async {
            sleep(2 * SECOND).await;
            producer.produce("t", 1, batch("new")).await.unwrap();
        };
        tokio::join!(biased; within(2 * SECOND + SECOND / 5, consumer.fetch()), write);
        assert_eq!(consumer.received, [0, 1]);
    });
}

#[test]
fn a_partition_that_does_not_stay_in_the_cache_is_still_delivered() {
    simulate(&[], async |fleet| {
        let mut producer = cold_partitions(fleet, 1, SECOND).await;
        let (mut consumer, began) = (Follower::new(2, -1).await, Instant::now());
        while consumer.received[0] == 0 {
            assert!(began.elapsed() < 10 * SECOND, "it starved");
            fleet.disk(1).drop_caches();
            producer.produce("t", 1, batch("new")).await.unwrap();
            consumer.fetch().await;
            sleep(2 * SECOND).await;
        }
    });
}

#[test]
fn producers_go_on_while_the_free_space_is_measured() {
    simulate(&[("log.ack.fsync", "never")], async |fleet| {
        let mut client = create(1, &[1], &[]).await;
        client.produce("t", 0, batch("first")).await.unwrap();
        fleet.set_job_time(1, "dir0-write", HUNG);
        let megabyte = batch(&"x".repeat(1_000_000));
        // A measurement is due after 32 MiB.
        for _ in 0..36 {
            within(SECOND, client.produce("t", 0, megabyte.clone())).await.unwrap();
        }
    });
}

#[test]
fn a_replica_that_catches_up_from_a_slow_disk_delays_no_write_to_another_partition() {
    simulate(&[("num.replica.fetchers", "1")], async |fleet| {
        let mut client = create(1, &[1], &[]).await;
        client.produce("t", 0, batch("old")).await.unwrap();
        create_on(1, "hot", 1, &[1, 2]).await;
        client.produce("hot", 0, batch("first")).await.unwrap();
        sleep(TAILS_WRITTEN_AFTER).await;
        fleet.disk(1).drop_caches();
        fleet.set_job_time(1, "dir0-read", 5 * SECOND);

        move_to(&[1, 2]).await;
        for _ in 0..10 {
            sleep(SECOND / 5).await;
            within(SECOND, client.produce("hot", 0, batch("more"))).await.unwrap();
        }
        assert_eq!(partition(1).await.unwrap().isr_nodes, [1], "its read should have been cold");
        led_by(1, &[1, 2]).await;
    });
}

#[test]
fn several_fetcher_threads_copy_every_partition_before_and_after_a_failover() {
    simulate(&[("num.replica.fetchers", "3")], async |fleet| {
        create_on(1, "t", 12, &[1, 2, 3]).await;
        for (leader, isr, offset) in [(1, &[1, 2, 3][..], 0), (2, &[2, 3], 1)] {
            let mut client = led_by(leader, isr).await;
            for index in 0..12 {
                let written = within(SECOND, client.produce("t", index, batch("a"))).await;
                assert_eq!(written, Ok(offset));
            }
            fleet.stop(leader).await;
        }
    });
}

#[test]
fn large_deletions_take_turns_at_the_disk_and_small_ones_do_not_wait() {
    use ottla_protocol::delete_records::{
        DeleteRecordsRequest, RequestedPartition, RequestedTopic,
    };

    simulate(&[], async |fleet| {
        create_on(0, "t", 6, &[0]).await;
        let (mut client, record) = (connect(0).await, batch(&"x".repeat(1_000_000)));
        for (index, records) in (0..).zip([9, 9, 9, 1, 1, 1]) {
            for _ in 0..records {
                client.produce("t", index, record.clone()).await.unwrap();
            }
        }
        fleet.set_job_time(0, "dir0-write", SECOND);
        let mut jobs_in_a_row = async |indexes: [i32; 3]| {
            let all = |partition_index| RequestedPartition { partition_index, offset: -1 };
            let topic = RequestedTopic { name: "t".into(), partitions: indexes.map(all).into() };
            let request = DeleteRecordsRequest { topics: vec![topic], timeout_ms: 60_000 };
            let began = Instant::now();
            let results = client.call(2, &request).await.unwrap().topics.remove(0).partitions;
            assert!(results.iter().all(|it| it.low_watermark > 0), "{results:?}");
            began.elapsed().as_secs()
        };
        // Each log rolls, and then removes its old segment.
        assert_eq!(jobs_in_a_row([0, 1, 2]).await, 1 + 3);
        assert_eq!(jobs_in_a_row([3, 4, 5]).await, 1 + 1);
    });
}
