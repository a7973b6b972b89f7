//! Wall clocks that are wrong by days.

use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;

use super::*;
use crate::cleaning::{GREATEST, contents, keyed, set};

async fn commit_offset(client: &mut Client) {
    let partitions = vec![CommitPartition { committed_offset: 1, ..Default::default() }];
    let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
    let response = client.call(8, &request).await.unwrap();
    assert_eq!(response.topics[0].partitions[0].error_code, ErrorCode::NONE);
}

async fn has_offset(client: &mut Client) -> bool {
    let request = OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
    let response = client.call(7, &request).await.unwrap();
    assert_eq!(response.error_code, ErrorCode::NONE);
    !response.topics.is_empty()
}

#[test]
fn a_follower_whose_clock_was_days_ahead_expires_nothing_and_leads_with_every_record() {
    simulate(3, &[], async |machines| {
        put(&mut create("t", &[0, 1, 2], &[]).await, &["a=1"]).await;
        pass(1000).await;
        machines.set_clock(1, EIGHT_DAYS_MS);
        let_checks_run().await;
        machines.set_clock(1, 0);
        machines.kill(0).await;
        assert_eq!(contents(&mut led_by("t", 1, 2).await, "t").await, ["0:a=1"]);
    });
}

#[test]
fn a_leader_whose_clock_is_days_ahead_expires_nothing_until_it_is_right() {
    for nodes in [2, 3] {
        simulate(nodes, &[], async move |machines| {
            let replicas = &[0, 1, 2][..nodes];
            let mut client = create("t", replicas, &[]).await;
            let mut brief = create("brief", replicas, &[("retention.ms", "1")]).await;
            machines.set_clock(0, EIGHT_DAYS_MS);
            put(&mut client, &["a=1"]).await;
            brief.produce("brief", 0, batch("a")).await.unwrap();
            let_checks_run().await;
            assert_eq!(offsets(&mut brief, "brief").await, (0, 1));
            machines.set_clock(0, 0);
            let_checks_run().await;
            assert_eq!(offsets(&mut client, "t").await, (0, 1));
            assert_eq!(offsets(&mut brief, "brief").await, (1, 1));
        });
    }
}

#[test]
fn a_node_that_boots_days_ahead_expires_nothing() {
    for nodes in [1, 3] {
        simulate(nodes, &[], async |machines| {
            put(&mut create("t", &[0], &[]).await, &["a=1"]).await;
            machines.kill(0).await;
            machines.set_clock(0, EIGHT_DAYS_MS);
            machines.start(0).await;
            let_checks_run().await;
            assert_eq!(offsets(&mut led_by("t", 0, 1).await, "t").await, (0, 1));
        });
    }
}

#[test]
fn a_lone_node_expires_by_a_new_time_once_that_has_held_for_an_hour() {
    simulate(1, &Vec::from_iter(unhurried()), async |machines| {
        put(&mut create("t", &[0], &[]).await, &["a=1"]).await;
        machines.set_clock(0, EIGHT_DAYS_MS);
        pass(59 * 60_000).await;
        assert_eq!(offsets(&mut connect(0).await, "t").await, (0, 1));
        pass(3 * 60_000).await;
        assert_eq!(offsets(&mut connect(0).await, "t").await, (1, 1));
    });
}

#[test]
fn a_jump_ahead_expires_no_producer_offset_or_tombstone() {
    simulate(1, &[], async |machines| {
        let mut client = create("t", &[0], &[("retention.ms", "-1")]).await;
        let compacts = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "200")];
        create("c", &[0], &compacts).await;
        client.produce("c", 0, keyed(now_ms(), &["k=v", "k"])).await.unwrap();
        until("it is compacted", async || contents(&mut client, "c").await == ["1:k"]).await;
        client.produce("t", 0, sequenced(7, 0, "once")).await.unwrap();
        find_coordinator(&mut client, 0).await;
        commit_offset(&mut client).await;

        machines.set_clock(0, EIGHT_DAYS_MS);
        let_checks_run().await;
        let retry = client.produce("t", 0, sequenced(7, 0, "once")).await;
        let left = (retry, has_offset(&mut client).await, contents(&mut client, "c").await);
        assert_eq!(left, (Ok(0), true, vec!["1:k".to_owned()]));
    });
}

#[test]
fn a_coordinator_that_boots_days_ahead_aborts_no_transaction_and_forgets_no_id() {
    simulate(1, &[], async |machines| {
        let mut client = create("t", &[0], &[]).await;
        find_coordinator(&mut client, 1).await;
        let open = begin(&mut client, "open").await.unwrap();
        let done = begin(&mut client, "done").await.unwrap();
        assert_eq!(end(&mut client, &done).await, ErrorCode::NONE);
        let_checks_run().await;
        machines.kill(0).await;
        machines.set_clock(0, EIGHT_DAYS_MS);
        machines.start(0).await;
        let_checks_run().await;
        let client = &mut connect(0).await;
        assert_eq!([end(client, &open).await, end(client, &done).await], [ErrorCode::NONE; 2]);
    });
}

#[test]
fn what_is_written_under_a_clock_that_is_days_behind_outlives_its_correction() {
    for (nodes, reboots) in [(1, false), (1, true), (3, false), (3, true)] {
        simulate(nodes, &[("offsets.topic.replication.factor", "1")], async move |machines| {
            let node = find_coordinator(&mut connect(0).await, 0).await;
            create("t", &[node as i32], &[("message.timestamp.type", "LogAppendTime")]).await;
            machines.set_clock(node, -EIGHT_DAYS_MS);
            if reboots {
                machines.kill(node).await;
                machines.start(node).await;
            }
            let mut client = led_by("t", node, 1).await;
            client.produce("t", 0, sequenced(7, 0, "once")).await.unwrap();
            commit_offset(&mut client).await;

            machines.set_clock(node, 0);
            let_checks_run().await;
            let age_ms = now_ms() - client.offset_at("t", GREATEST).await.1;
            let retry = client.produce("t", 0, sequenced(7, 0, "once")).await;
            let left = (age_ms < 60_000, retry, has_offset(&mut client).await);
            assert_eq!(left, (true, Ok(0), true), "{nodes} nodes, reboots: {reboots}");
        });
    }
}

#[test]
fn old_records_are_deleted_though_new_ones_follow_them_at_once() {
    simulate(1, &[], async |_| {
        // Retention is off at first, so that no check comes between the two writes.
        let mut client =
            create("t", &[0], &[("retention.ms", "-1"), ("segment.ms", "3600000")]).await;
        client.produce("t", 0, keyed(now_ms() - 100 * HOUR_MS, &["old=1"])).await.unwrap();
        put(&mut client, &["new=1"]).await;
        set(&mut client, "t", "retention.ms", "86400000").await;
        let_checks_run().await;
        assert_eq!(contents(&mut client, "t").await, ["1:new=1"]);
    });
}
