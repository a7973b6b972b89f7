//! Partitions on several nodes. Node 0 is the only voter and keeps none of topic "t", so the links
//! between replicas can be held up, and any of them stopped, with the controller still at work.

mod failover;
mod groups;
mod healing;
mod in_sync;
mod logs;
mod names;
mod power_cut;
mod recovery;
mod restores;
mod sick_nodes;
mod slow_disks;
mod start_up_damage;
mod transactions;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use ottla_broker::{Config, ConfigBuilder, Node};
use ottla_protocol::create_topics::{Assignment, CreateTopicsRequest, NewTopic};
use ottla_protocol::describe_health::DescribeHealthRequest;
use ottla_protocol::{ErrorCode, metadata};
use ottla_storage::SimDisk;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::client::*;

/// By then a record is in its segment, and no longer only in memory and the journal.
const TAILS_WRITTEN_AFTER: Duration = Duration::from_millis(1100);
const NODES: usize = 4;
/// Records are acknowledged once the replicas have them, whether or not they have synced them.
const UNSYNCED: &[(&str, &str)] = &[("log.ack.fsync", "auto")];
/// A host that answers no connection.
const SILENT: &str = "silent";

/// Gives the time that a look-up takes, and its addresses.
type Dns = fn(&str) -> (Duration, Vec<std::net::IpAddr>);

#[derive(Default)]
struct Fleet {
    dns: Option<Dns>,
    machines: Vec<Machine>,
    /// Hosts can be crashed and started only between two steps of the simulation.
    orders: RefCell<Vec<(usize, Order)>>,
}

struct Machine {
    disk: SimDisk,
    /// That of the node's present run.
    host: RefCell<Option<ottla_network::Host>>,
    stop: Notify,
    is_up: Cell<bool>,
}

enum Order {
    CutPower,
    Start,
}

fn simulate(settings: &[(&str, &str)], script: impl AsyncFnOnce(&Fleet) + 'static) {
    let configs = (0..NODES).map(|node| {
        let builder = builder(node, "0@n0:9093")
            .set("min.insync.replicas", "2")
            .set("auto.leader.rebalance.enable", "false");
        settings.iter().fold(builder, |b, (k, v)| b.set(k, v)).build().unwrap()
    });
    simulate_nodes(0, configs.collect(), script);
}

fn builder(node: usize, voters: &str) -> ConfigBuilder {
    (Config::builder().node_id(node as i32).set("log.dirs", "/a").peers(voters))
        .listen("0.0.0.0:9092")
        .advertise(&format!("n{node}:9092"))
        .cluster_listen("0.0.0.0:9093")
        .cluster_advertise(&format!("n{node}:9093"))
}

fn simulate_nodes(seed: u64, configs: Vec<Config>, script: impl AsyncFnOnce(&Fleet) + 'static) {
    simulate_with_dns(seed, configs, None, script);
}

fn simulate_with_dns(
    seed: u64,
    configs: Vec<Config>,
    dns: Option<Dns>,
    script: impl AsyncFnOnce(&Fleet) + 'static,
) {
    let nodes = configs.len();
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .simulation_duration(Duration::from_secs(300))
        .max_message_latency(Duration::from_millis(3))
        .tcp_capacity(1024)
        .build();
    let machine = |seed| Machine {
        disk: SimDisk::new(seed),
        host: None.into(),
        stop: Notify::new(),
        is_up: false.into(),
    };
    let machines = (0..nodes).map(|node| machine(seed * nodes as u64 + node as u64)).collect();
    let fleet = Rc::new(Fleet { dns, machines, ..Fleet::default() });
    for (node, config) in configs.into_iter().enumerate() {
        let fleet = fleet.clone();
        sim.host(host(node), move || serve(fleet.clone(), node, config.clone()));
    }
    if dns.is_some() {
        sim.host(SILENT, std::future::pending);
        (0..nodes).for_each(|node| sim.hold(host(node), SILENT));
    }
    let shared = fleet.clone();
    sim.client("client", async move {
        for node in 0..nodes {
            shared.wait_until_up(node, true).await;
        }
        script(&shared).await;
        Ok(())
    });
    while !sim.step().unwrap() {
        for (node, order) in fleet.orders.take() {
            match order {
                Order::CutPower => {
                    fleet.machines[node].disk.power_cut();
                    sim.crash(host(node));
                    fleet.machines[node].is_up.set(false);
                }
                Order::Start => sim.bounce(host(node)),
            }
        }
    }
}

async fn serve(fleet: Rc<Fleet>, id: usize, config: Config) -> turmoil::Result {
    let machine = &fleet.machines[id];
    let host = ottla_network::Host::simulated(machine.disk.operations() + id as u64);
    let host = fleet.dns.into_iter().fold(host, ottla_network::Host::with_dns);
    machine.host.replace(Some(host.clone()));
    let node = Node::start_as(ottla_broker::Build::current(), config, &machine.disk, host).await?;
    machine.is_up.set(true);
    tokio::select! {
        biased;
        () = node.failed() => {}
        () = machine.stop.notified() => {}
    }
    node.stop().await?;
    machine.is_up.set(false);
    std::future::pending().await
}

impl Fleet {
    async fn cut_power(&self, node: usize) {
        self.orders.borrow_mut().push((node, Order::CutPower));
        self.wait_until_up(node, false).await;
    }

    async fn stop(&self, node: usize) {
        self.machines[node].stop.notify_one();
        self.wait_until_up(node, false).await;
    }

    async fn start(&self, node: usize) {
        self.orders.borrow_mut().push((node, Order::Start));
        self.wait_until_up(node, true).await;
    }

    /// Makes each job of one of the node's pools take that long, until the node restarts.
    fn set_job_time(&self, node: usize, pool: &str, time: Duration) {
        self.host(node).set_job_time(pool, time);
    }

    fn host(&self, node: usize) -> ottla_network::Host {
        self.machines[node].host.borrow().clone().unwrap()
    }

    fn disk(&self, node: usize) -> &SimDisk {
        &self.machines[node].disk
    }

    async fn wait_until_up(&self, node: usize, is_up: bool) {
        eventually(async || self.machines[node].is_up.get() == is_up).await;
    }
}

fn host(node: usize) -> String {
    format!("n{node}")
}

async fn connect(node: usize) -> Client {
    Client::new(turmoil::net::TcpStream::connect((host(node), 9092)).await.unwrap())
}

/// Holds up all that passes between `node` and each of `others`.
fn hold(node: usize, others: &[usize]) {
    others.iter().for_each(|&other| turmoil::hold(host(node), host(other)));
}

fn release(node: usize, others: &[usize]) {
    others.iter().for_each(|&other| turmoil::release(host(node), host(other)));
}

#[track_caller]
fn eventually(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let wait = async {
            while !condition().await {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(DEADLINE, wait).await.unwrap_or_else(|_| panic!("it never came true, at {caller}"));
    }
}

/// Creates "t" with each partition on `replicas`, and connects to their leader, the first.
async fn create(
    partitions: i32,
    replicas: &[i32],
    settings: &[(&'static str, &'static str)],
) -> Client {
    let place = |partition_index| Assignment { partition_index, broker_ids: replicas.to_vec() };
    let topic = NewTopic {
        assignments: (0..partitions).map(place).collect(),
        ..new_topic("t", -1, settings)
    };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let created = connect(0).await.call(7, &request).await.unwrap().topics.remove(0);
    assert_eq!(created.error_code, ErrorCode::NONE);
    led_by(replicas[0] as usize, replicas).await
}

/// Partition 0, as `node` knows it.
async fn partition(node: usize) -> Option<metadata::Partition> {
    connect(node).await.describe("t", false).await.partitions.into_iter().next()
}

/// What `node` knows to be wrong, as causes and nodes.
async fn problems(node: usize) -> Vec<(String, i32)> {
    let reply = connect(node).await.call(0, &DescribeHealthRequest {}).await.unwrap();
    reply.problems.iter().map(|it| (it.cause.to_string(), it.node_id)).collect()
}

/// Waits until `node` knows that it leads partition 0 with these in sync, and connects to it.
async fn led_by(node: usize, in_sync: &[i32]) -> Client {
    let mut seen = None;
    for _ in 0..1200 {
        seen = partition(node).await.map(|it| (it.leader_id, it.isr_nodes));
        if seen == Some((node as i32, in_sync.to_vec())) {
            return connect(node).await;
        }
        sleep(Duration::from_millis(50)).await;
    }
    panic!("node {node} should lead with {in_sync:?} in sync, but has {seen:?}")
}

/// Sends a write to partition 0, and leaves its acknowledgement to be read.
async fn send(client: &mut Client, acks: i16, value: &str) {
    client.send(PRODUCE, &produce_request("t", 0, acks, batch(value))).await.unwrap();
}

/// Waits until partition 0 shows as many values as `expected`, and compares them.
async fn assert_reads(client: &mut Client, expected: &[&str]) {
    eventually(async || client.read_all("t", 0).await.unwrap().len() >= expected.len()).await;
    assert_eq!(client.read_all("t", 0).await.unwrap(), expected);
}
