//! The partitions of a cluster whose quorum is recovered from node 0.

use ottla_broker::Recovery;
use ottla_protocol::alter_configs::{self, AlterConfigsRequest};

use super::restores::{leader_with, simulate_voters, strays, write};
use super::*;
use crate::cleaning::{contents, keyed, set};
use crate::sim::retention::now_ms;

const VOTERS: &str = "0@n0:9093,1@n1:9093,2@n2:9093";

/// Gives the partitions at risk.
async fn recover(fleet: &Fleet) -> usize {
    let config = builder(0, VOTERS).build().unwrap();
    let recovery = Recovery::plan_simulated(config, &[1, 2], fleet.disk(0), 7).await.unwrap();
    let at_risk = recovery.outline().partitions.len();
    recovery.carry_out().await.map(|()| at_risk).unwrap()
}

async fn lose_disks(fleet: &Fleet) {
    for node in [1, 2] {
        fleet.cut_power(node).await;
        fleet.disk(node).remove("/a").unwrap();
    }
}

#[test]
fn the_survivor_serves_all_records_after_two_of_three_voters_lose_their_disks() {
    for (seed, order) in (0..).zip([[0, 1, 2], [2, 1, 0]]) {
        simulate_voters(seed, async move |fleet| {
            let replicas = order.map(|node| node as i32);
            write(&mut create(1, &replicas, &[]).await, &["a", "b"]).await;
            lose_disks(fleet).await;
            fleet.cut_power(0).await;

            assert_eq!(recover(fleet).await, 0);
            fleet.start_all(&order, Duration::from_secs(1)).await;

            write(&mut leader_with(0, 3).await, &["c"]).await;
            assert_eq!(strays(0).await, []);
            fleet.stop(0).await;
            assert_reads(&mut leader_with(1, 2).await, &["a", "b", "c"]).await;
        });
    }
}

#[test]
fn a_survivor_that_was_out_of_sync_leads_and_empty_replicas_cut_nothing_from_it() {
    simulate_voters(0, async |fleet| {
        write(&mut create(1, &[1, 2, 0], &[]).await, &["a"]).await;
        fleet.stop(0).await;
        write(&mut leader_with(1, 2).await, &["b"]).await;
        lose_disks(fleet).await;

        assert_eq!(recover(fleet).await, 1);
        fleet.start_all(&[1, 2, 0], Duration::ZERO).await;

        write(&mut leader_with(0, 3).await, &["c"]).await;
        assert_reads(&mut leader_with(0, 3).await, &["a", "c"]).await;
    });
}

#[test]
fn what_only_a_voter_that_was_given_up_holds_is_set_aside_when_it_returns() {
    simulate_voters(0, async |fleet| {
        write(&mut create(1, &[1, 2, 0], &[]).await, &["a"]).await;
        fleet.stop(0).await;
        write(&mut leader_with(1, 2).await, &["b"]).await;
        let assignments = vec![Assignment { partition_index: 0, broker_ids: vec![1] }];
        let topics = vec![NewTopic { assignments, ..new_topic("later", -1, &[]) }];
        let mut client = connect(1).await;
        client.call(7, &CreateTopicsRequest { topics, ..Default::default() }).await.unwrap();
        client.produce("later", 0, batch("l")).await.unwrap();
        fleet.cut_power(1).await;
        fleet.cut_power(2).await;
        recover(fleet).await;
        fleet.start(0).await;
        led_by(0, &[0]).await;

        fleet.start_all(&[1, 2], Duration::ZERO).await;

        assert_reads(&mut leader_with(0, 3).await, &["a"]).await;
        let mut kept =
            Vec::from_iter(strays(1).await.iter().map(|it| (it.is_whole, it.end_offset)));
        kept.sort_unstable();
        assert_eq!(kept, [(false, 2), (true, 1)]);
    });
}

/// For the cluster, with AlterConfigs, which deletes the settings that it leaves out.
async fn replace_settings(key: &'static str, value: &'static str) -> ErrorCode {
    let configs = vec![alter_configs::Config { name: key.into(), value: Some(value.into()) }];
    let resources =
        vec![alter_configs::Resource { resource_type: 4, resource_name: "".into(), configs }];
    let request = AlterConfigsRequest { resources, validate_only: false };
    connect(0).await.call(2, &request).await.unwrap().responses[0].error_code
}

#[test]
fn settings_that_only_the_lost_voters_had_changed_delete_nothing_until_cleanup_is_resumed() {
    for (key, older, newer) in [
        ("retention.ms", "1", "-1"),
        ("retention.bytes", "0", "-1"),
        ("cleanup.policy", "compact", "delete"),
    ] {
        let config = |node| {
            let builder = builder(node, VOTERS).set("log.cleaner.backoff.ms", "100");
            builder.set("log.retention.check.interval.ms", "100").build().unwrap()
        };
        simulate_nodes(0, [0, 1, 2].map(config).into(), async move |fleet| {
            create(1, &[0, 1, 2], &[(key, older), ("segment.ms", "100")]).await;
            fleet.stop(0).await;
            let backup = fleet.disk(0).backup(0);
            fleet.start(0).await;
            set(&mut leader_with(0, 3).await, "t", key, newer).await;
            for record in ["k=1", "k=2", "k=3"] {
                sleep(Duration::from_millis(200)).await;
                let mut client = leader_with(0, 3).await;
                client.produce("t", 0, keyed(now_ms(), &[record])).await.unwrap();
            }
            lose_disks(fleet).await;
            fleet.cut_power(0).await;
            // As if its metadata had lagged, while its replica kept up.
            for name in ["", ".state", ".voters"] {
                fleet.disk(0).restore(&backup, format!("/a/__cluster_metadata{name}")).unwrap();
            }
            recover(fleet).await;
            fleet.start_all(&[0, 1, 2], Duration::ZERO).await;
            leader_with(0, 3).await;

            assert_eq!(replace_settings("num.replica.fetchers", "2").await, ErrorCode::NONE);
            sleep(Duration::from_secs(3)).await;
            let read = async || contents(&mut leader_with(0, 3).await, "t").await;
            let is_paused = async || problems(0).await.iter().any(|it| it.0 == "cleanup_paused");
            assert_eq!(read().await, ["0:k=1", "1:k=2", "2:k=3"], "{key}");
            assert!(is_paused().await);

            assert_eq!(replace_settings("log.cleanup.paused", "false").await, ErrorCode::NONE);
            sleep(Duration::from_secs(3)).await;
            assert!(read().await.len() < 3 && !is_paused().await, "{key}");
        });
    }
}
