//! What nodes forget and what they keep, on voters whose wall clocks can be set.

mod clocks;
mod producers;
mod transactional_ids;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use ottla_broker::{Config, Node};
use ottla_network::SimClock;
use ottla_protocol::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddedTopic};
use ottla_protocol::create_topics::{Assignment, CreateTopicsRequest, NewTopic};
use ottla_protocol::end_txn::EndTxnRequest;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::{ErrorCode, Str};
use ottla_storage::SimDisk;

use super::retention::{now_ms, pass, put};
use crate::cleaning::{offsets, until};
use crate::client::*;

const HOUR_MS: i64 = 3_600_000;
/// Longer than anything is kept by default.
const EIGHT_DAYS_MS: i64 = 8 * 24 * HOUR_MS;

/// Everything that expires is looked for several times in each [`let_checks_run`].
const SETTINGS: [(&str, &str); 8] = [
    ("log.retention.check.interval.ms", "200"),
    ("log.cleaner.backoff.ms", "200"),
    ("producer.id.expiration.check.interval.ms", "200"),
    ("offsets.retention.check.interval.ms", "200"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("auto.leader.rebalance.enable", "false"),
    ("num.network.threads", "1"),
];

/// For tests that let many minutes pass.
fn unhurried() -> impl Iterator<Item = (&'static str, &'static str)> {
    SETTINGS.iter().filter(|(_, value)| *value == "200").map(|&(key, _)| (key, "60000"))
}

struct Machine {
    disk: SimDisk,
    clock: SimClock,
    is_up: Cell<bool>,
}

struct Machines {
    all: Vec<Machine>,
    /// Whether to have each node up. Hosts can be changed only between two steps of the simulation.
    orders: RefCell<Vec<(usize, bool)>>,
}

fn simulate(
    nodes: usize,
    settings: &[(&str, &str)],
    script: impl AsyncFnOnce(&Machines) + 'static,
) {
    let mut sim = turmoil::Builder::new()
        .rng_seed(0)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .simulation_duration(Duration::from_secs(3 * 3600))
        // A lone node has no peer to time out, so it can take the long steps that an hour needs.
        .tick_duration(Duration::from_millis(if nodes == 1 { 50 } else { 1 }))
        .max_message_latency(Duration::from_millis(3))
        .tcp_capacity(1024)
        .build();
    let machine = |seed| Machine {
        disk: SimDisk::new(seed),
        clock: SimClock::default(),
        is_up: false.into(),
    };
    let all = (0..nodes as u64).map(machine).collect();
    let machines = Rc::new(Machines { all, orders: RefCell::default() });
    for node in 0..nodes {
        let (machines, config) = (machines.clone(), config(node, nodes, settings));
        sim.host(format!("n{node}"), move || {
            let (machines, config) = (machines.clone(), config.clone());
            async move {
                let Machine { disk, clock, is_up } = &machines.all[node];
                let seed = disk.operations() + node as u64;
                let node = Node::start_as(
                    ottla_broker::Build::current(),
                    config,
                    disk,
                    ottla_network::Host::with_clock(seed, clock),
                )
                .await?;
                is_up.set(true);
                node.failed().await;
                Ok(node.stop().await?)
            }
        });
    }
    let shared = machines.clone();
    sim.client("client", async move {
        until("all are up", async || shared.all.iter().all(|it| it.is_up.get())).await;
        script(&shared).await;
        Ok(())
    });
    while !sim.step().unwrap() {
        for (node, is_up) in machines.orders.take() {
            if is_up {
                sim.bounce(format!("n{node}"));
            } else {
                machines.all[node].disk.kill();
                sim.crash(format!("n{node}"));
                machines.all[node].is_up.set(false);
            }
        }
    }
}

fn config(node: usize, nodes: usize, settings: &[(&str, &str)]) -> Config {
    let mut builder = (Config::builder().node_id(node as i32).data_dir("/a"))
        .listen("0.0.0.0:9092")
        .advertise(&format!("n{node}:9092"));
    if nodes > 1 {
        let voters = Vec::from_iter((0..nodes).map(|voter| format!("{voter}@n{voter}:9093")));
        builder = (builder.peers(&voters.join(",")))
            .cluster_listen("0.0.0.0:9093")
            .cluster_advertise(&format!("n{node}:9093"));
    }
    SETTINGS.iter().chain(settings).fold(builder, |b, (k, v)| b.set(k, v)).build().unwrap()
}

impl Machines {
    fn set_clock(&self, node: usize, ahead_ms: i64) {
        self.all[node].clock.set_skew_ms(ahead_ms);
    }

    async fn kill(&self, node: usize) {
        self.orders.borrow_mut().push((node, false));
        until("it is down", async || !self.all[node].is_up.get()).await;
    }

    async fn start(&self, node: usize) {
        self.orders.borrow_mut().push((node, true));
        until("it is up", async || self.all[node].is_up.get()).await;
    }
}

async fn let_checks_run() {
    pass(1500).await;
}

async fn connect(node: usize) -> Client {
    Client::new(turmoil::net::TcpStream::connect((format!("n{node}"), 9092)).await.unwrap())
}

/// Creates a topic with one partition on `replicas`, and connects to their leader, the first.
async fn create(name: &str, replicas: &[i32], settings: &[(&'static str, &'static str)]) -> Client {
    let assignments = vec![Assignment { partition_index: 0, broker_ids: replicas.to_vec() }];
    let topic = NewTopic { assignments, ..new_topic(name, -1, settings) };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let created = connect(0).await.call(7, &request).await.unwrap().topics.remove(0);
    assert_eq!(created.error_code, ErrorCode::NONE);
    led_by(name, replicas[0] as usize, replicas.len()).await
}

/// Waits until `node` leads the topic with so many replicas in sync, and connects to it.
async fn led_by(topic: &str, node: usize, in_sync: usize) -> Client {
    let mut client = connect(node).await;
    until("it leads", async || {
        let partitions = client.describe(topic, false).await.partitions;
        partitions.iter().any(|it| it.leader_id == node as i32 && it.isr_nodes.len() == in_sync)
    })
    .await;
    // Its followers tell it how much is committed.
    pass(700).await;
    client
}

/// Gives the coordinator of a group (0) or of a transactional id (1).
async fn find_coordinator(client: &mut Client, key_type: i8) -> usize {
    let request = FindCoordinatorRequest { key: "g".into(), key_type, ..Default::default() };
    let found = client.call(3, &request).await.unwrap();
    assert_eq!(found.error_code, ErrorCode::NONE);
    found.node_id as usize
}

/// Takes the id and opens a transaction on "t". Gives the request that commits it.
async fn begin(client: &mut Client, id: &str) -> Result<EndTxnRequest, ErrorCode> {
    let id = Str::copy_of(id);
    let init = InitProducerIdRequest {
        transactional_id: Some(id.clone()),
        transaction_timeout_ms: 900_000,
        ..Default::default()
    };
    let producer = client.call(4, &init).await.unwrap();
    if producer.error_code != ErrorCode::NONE {
        return Err(producer.error_code);
    }
    let (producer_id, producer_epoch) = (producer.producer_id, producer.producer_epoch);
    let add = AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: id.clone(),
        v3_and_below_producer_id: producer_id,
        v3_and_below_producer_epoch: producer_epoch,
        v3_and_below_topics: vec![AddedTopic { name: "t".into(), partitions: vec![0] }],
        ..Default::default()
    };
    let added = client.call(3, &add).await.unwrap().results_by_topic_v3_and_below;
    assert_eq!(added[0].results_by_partition[0].partition_error_code, ErrorCode::NONE);
    Ok(EndTxnRequest { transactional_id: id, producer_id, producer_epoch, committed: true })
}

async fn end(client: &mut Client, request: &EndTxnRequest) -> ErrorCode {
    client.call(3, request).await.unwrap().error_code
}
