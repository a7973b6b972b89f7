//! Three voters that know each other by name, and a DNS that is slow or names a silent address.

use std::net::IpAddr;

use ottla_network::Host;
use ottla_protocol::describe_quorum::{self, DescribeQuorumRequest};
use tokio::time::Instant;

use super::*;

const SLOW: Duration = Duration::from_secs(5);

fn three_voters(dns: Dns, script: impl AsyncFnOnce(&Fleet) + 'static) {
    let config = |node| builder(node, "0@n0:9093,1@n1:9093,2@n2:9093").build().unwrap();
    simulate_with_dns(0, (0..3).map(config).collect(), Some(dns), script);
}

async fn controller() -> usize {
    let partitions = vec![describe_quorum::RequestedPartition::default()];
    let topics = vec![describe_quorum::RequestedTopic {
        topic_name: "__cluster_metadata".into(),
        partitions,
    }];
    let reply = connect(0).await.call(0, &DescribeQuorumRequest { topics }).await.unwrap();
    reply.topics[0].partitions[0].leader_id as usize
}

#[test]
fn the_controller_restarts_while_name_look_ups_take_five_seconds() {
    let dns: Dns = |name| (SLOW, vec![turmoil::lookup(name)]);
    three_voters(dns, async |fleet| {
        let old = controller().await;
        let replicas = [old, (old + 1) % 3, (old + 2) % 3].map(|node| node as i32);
        create(1, &replicas, &[]).await.produce("t", 0, batch("a")).await.unwrap();

        fleet.cut_power(old).await;
        let (cut_at, heir) = (Instant::now(), replicas[1] as usize);
        eventually(async || connect(heir).await.produce("t", 0, batch("b")).await.is_ok()).await;
        assert!(cut_at.elapsed() < SLOW, "the failover waited for DNS");

        fleet.start(old).await;
        eventually(async || partition(heir).await.unwrap().isr_nodes.len() == 3).await;
    });
}

#[test]
fn a_cluster_forms_though_the_first_address_of_each_name_is_silent() {
    let dns: Dns = |name| (Duration::ZERO, vec![turmoil::lookup(SILENT), turmoil::lookup(name)]);
    three_voters(dns, async |_| {
        assert_eq!(create(1, &[0, 1, 2], &[]).await.produce("t", 0, batch("a")).await, Ok(0));
    });
}

/// Runs `script` on a host whose look-ups give `answers` in turn. Only `up` listens.
fn on_host(answers: &'static [(u64, &'static str)], script: impl AsyncFnOnce(Host) + 'static) {
    let mut sim = turmoil::Builder::new()
        .simulation_duration(Duration::from_secs(60))
        .tick_duration(Duration::from_millis(20))
        .build();
    sim.host("up", async || {
        let listener = turmoil::net::TcpListener::bind("0.0.0.0:1").await?;
        loop {
            listener.accept().await?;
        }
    });
    sim.host(SILENT, std::future::pending);
    sim.client("client", async move {
        turmoil::hold("client", SILENT);
        let answers = std::sync::Mutex::new(answers.iter());
        let dns = move |_: &str| {
            let (seconds, hosts) = answers.lock().unwrap().next().unwrap();
            let found: Vec<IpAddr> = hosts.split_whitespace().map(turmoil::lookup).collect();
            (Duration::from_secs(*seconds), found)
        };
        script(Host::simulated(0).with_dns(dns)).await;
        Ok(())
    });
    sim.run().unwrap();
}

#[test]
fn a_name_that_has_moved_is_reached_as_soon_as_a_slow_dns_says_so() {
    on_host(&[(5, SILENT), (5, "up")], async |host| {
        assert!(timeout(Duration::from_secs(2), host.connect("name", 1)).await.is_err());
        assert!(host.is_resolving("name"));
        sleep(SLOW).await;
        assert!(!host.is_resolving("name"));
        host.connect("name", 1).await.unwrap();
    });
}

#[test]
fn an_address_outlasts_an_outage_of_dns_but_not_the_removal_of_its_name() {
    on_host(&[(0, "up"), (5, ""), (0, ""), (0, "")], async |host| {
        for _ in 0..3 {
            host.connect("name", 1).await.unwrap();
            sleep(SLOW * 2).await;
        }
        let error = host.connect("name", 1).await.unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    });
}
