//! Whole nodes under turmoil, on disks that lose power.
//!
//! The load is the allocation of producer ids. Each block follows from all before it, so one that
//! is handed out twice proves that a commit was lost, or that two leaders both committed.

mod copies;
mod damage;
mod disks;
mod faults;
mod leaving;
mod members;
mod reads;
mod recovery;
mod stuck_lock;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use ottla_controller::{Decision, Image, Layout, NewTopic};
use ottla_ids::{NodeId, TopicId};
use ottla_network::Host;
use ottla_quorum::{Build, Quorum, QuorumError};
use ottla_storage::{Folder, SimDisk};

use crate::{Config, Node};

const PATH: &str = "/data";
const VOTERS: [i32; 3] = [1, 2, 3];
const DEADLINE: Duration = Duration::from_secs(60);

struct World {
    sim: turmoil::Sim<'static>,
    seed: u64,
    /// For the nodes that start from now on. With none, a node is alone.
    voters: &'static [i32],
    /// Whether voters reach each other by way of the hosts `gate1` and so on.
    is_gated: bool,
    shared: Rc<RefCell<Shared>>,
}

#[derive(Default)]
struct Shared {
    disks: BTreeMap<i32, SimDisk>,
    configs: BTreeMap<i32, Config>,
    serving: BTreeMap<i32, Serving>,
    /// Why nodes did not start, or failed.
    errors: Vec<String>,
    /// The node that got each block, by its first id.
    blocks: BTreeMap<i64, i32>,
    is_loaded: bool,
    runs: u64,
}

struct Serving {
    quorum: Quorum,
    host: Host,
    orders: UnboundedSender<Order>,
}

enum Order {
    Run(Pin<Box<dyn Future<Output = ()>>>),
    Stop,
    Kill,
}

fn new_topic(number: u8) -> (TopicId, NewTopic) {
    let layout = Layout::Counts { partitions: 2, replication_factor: 1 };
    let topic = NewTopic { name: format!("t{number}"), layout, settings: BTreeMap::new() };
    (TopicId::from_bytes([number; 16]), topic)
}

async fn create(quorum: &Quorum, number: u8) -> Result<(), QuorumError> {
    quorum.create_topics(vec![new_topic(number)], false).await?.remove(0).unwrap();
    Ok(())
}

fn name(node: i32) -> String {
    format!("n{node}")
}

impl World {
    /// No node runs yet.
    fn new(seed: u64) -> Self {
        let sim = turmoil::Builder::new()
            .rng_seed(seed)
            .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
            .simulation_duration(Duration::from_secs(3600))
            .max_message_latency(Duration::from_millis(10))
            .tick_duration(Duration::from_millis(5))
            .tcp_capacity(1024)
            .build();
        let mut world = Self { sim, seed, voters: &VOTERS, is_gated: false, shared: Rc::default() };
        // Every name resolves from the start, as in a cluster with DNS.
        (1..=5).for_each(|node| _ = world.sim.lookup(name(node)));
        world.sim.client("bystander", std::future::pending());
        world
    }

    fn founded(seed: u64) -> Self {
        let mut world = Self::new(seed);
        world.start_serving(&VOTERS);
        world
    }

    fn start(&mut self, node: i32) {
        let mut builder = (Config::builder().node_id(node).data_dir(PATH))
            .listen("0.0.0.0:9092")
            .advertise(&format!("n{node}:9092"))
            .set("num.network.threads", "1")
            .set("leader.imbalance.check.interval.seconds", "2");
        if !self.voters.is_empty() {
            let host = if self.is_gated { "gate" } else { "n" };
            let voters =
                Vec::from_iter(self.voters.iter().map(|id| format!("{id}@{host}{id}:9093")));
            builder = builder.peers(&voters.join(",")).cluster_listen("0.0.0.0:9093");
            builder = builder.cluster_advertise(&format!("n{node}:9093"));
        }
        if self.shared.borrow_mut().configs.insert(node, builder.build().unwrap()).is_some() {
            return self.sim.bounce(name(node));
        }
        self.shared.borrow_mut().disks.insert(node, SimDisk::new(self.seed * 100 + node as u64));
        let (shared, seed) = (self.shared.clone(), self.seed);
        self.sim.host(name(node), move || {
            let shared = shared.clone();
            async move {
                let outcome = serve(node, seed, shared.clone()).await;
                shared.borrow_mut().errors.extend(outcome.err().map(|error| error.to_string()));
                shared.borrow_mut().serving.remove(&node);
                // The machine outlives the process, and refuses connections.
                std::future::pending().await
            }
        });
    }

    #[track_caller]
    fn start_serving(&mut self, nodes: &[i32]) {
        nodes.iter().for_each(|&node| self.start(node));
        self.until("the nodes serve", |world| nodes.iter().all(|&node| world.serves(node)));
    }

    /// The machine goes silent, and its disk loses what was not synced.
    fn cut_power(&mut self, node: i32) {
        self.shared.borrow().disks[&node].power_cut();
        self.shared.borrow_mut().serving.remove(&node);
        self.sim.crash(name(node));
    }

    fn wipe(&mut self, node: i32) {
        self.cut_power(node);
        self.shared.borrow_mut().disks.insert(node, SimDisk::new(self.seed));
    }

    /// Ends the process, and waits until it has ended.
    fn end(&mut self, node: i32, order: Order) {
        self.order(node, order);
        self.until("the node ends", |world| !world.serves(node));
        self.shared.borrow().disks[&node].kill();
    }

    fn order(&self, node: i32, order: Order) {
        assert!(self.shared.borrow().serving[&node].orders.send(order).is_ok());
    }

    fn isolate(&mut self, node: i32) {
        self.others(node).into_iter().for_each(|other| self.sim.partition(name(node), name(other)));
    }

    fn heal(&mut self, node: i32) {
        self.others(node).into_iter().for_each(|other| self.sim.repair(name(node), name(other)));
    }

    fn others(&self, node: i32) -> Vec<i32> {
        self.shared.borrow().disks.keys().copied().filter(|&other| other != node).collect()
    }

    fn serves(&self, node: i32) -> bool {
        self.shared.borrow().serving.contains_key(&node)
    }

    fn quorum(&self, node: i32) -> Quorum {
        self.shared.borrow().serving[&node].quorum.clone()
    }

    fn disk(&self, node: i32) -> SimDisk {
        self.shared.borrow().disks[&node].clone()
    }

    fn host(&self, node: i32) -> Host {
        self.shared.borrow().serving[&node].host.clone()
    }

    /// The controller, and the two other voters.
    fn roles(&self) -> [i32; 3] {
        let leader = self.controller(1);
        [leader, self.others(leader)[0], self.others(leader)[1]]
    }

    fn controller(&self, asked: i32) -> i32 {
        self.quorum(asked).leader().unwrap().get()
    }

    fn leads(&self, node: i32) -> bool {
        self.quorum(node).leader() == Some(NodeId::new(node))
    }

    fn is_fenced(&self, asked: i32, node: i32) -> bool {
        self.quorum(asked).image().broker(NodeId::new(node)).unwrap().is_fenced()
    }

    /// Starts `job` on the node's machine. Its output arrives in the receiver.
    fn begin<T: 'static>(
        &self,
        node: i32,
        job: impl AsyncFnOnce(Quorum) -> T + 'static,
    ) -> std::sync::mpsc::Receiver<T> {
        let (quorum, (done, output)) = (self.quorum(node), std::sync::mpsc::channel());
        self.order(node, Order::Run(Box::pin(async move { _ = done.send(job(quorum).await) })));
        output
    }

    #[track_caller]
    fn finish<T>(&mut self, job: std::sync::mpsc::Receiver<T>) -> T {
        let mut output = None;
        self.until("the job is done", |_| {
            output = job.try_recv().ok();
            output.is_some()
        });
        output.unwrap()
    }

    #[track_caller]
    fn ask<T: 'static>(&mut self, node: i32, job: impl AsyncFnOnce(Quorum) -> T + 'static) -> T {
        self.finish(self.begin(node, job))
    }

    /// The ids of the voters and of the learners.
    fn members(&mut self, asked: i32) -> [Vec<i32>; 2] {
        let members = self.ask(asked, async |quorum| quorum.describe().await).unwrap().members;
        [true, false].map(|votes| {
            members.iter().filter(|it| it.is_voter == votes).map(|it| it.node.get()).collect()
        })
    }

    /// Has `node` create ten topics, so large that a snapshot replaces the start of the log.
    fn outgrow_log(&mut self, node: i32) {
        self.ask(node, async |quorum| {
            for number in 0..10 {
                let (id, mut topic) = new_topic(number);
                let setting = ("leader.replication.throttled.replicas".into(), "0:1,".repeat(8000));
                topic.settings = [setting].into();
                quorum.create_topics(vec![(id, topic)], false).await.unwrap().remove(0).unwrap();
                // Entries before the snapshot are dropped only beyond the number that is kept.
                for _ in 0..8 {
                    quorum.allocate_producer_ids().await.unwrap();
                }
            }
        });
        let leader = self.quorum(self.controller(node));
        self.until("the log is purged", |_| leader.has_purged());
    }

    fn set_load(&self, is_loaded: bool) {
        self.shared.borrow_mut().is_loaded = is_loaded;
    }

    fn blocks_of(&self, node: i32) -> usize {
        self.shared.borrow().blocks.values().filter(|&&owner| owner == node).count()
    }

    /// Runs under load until each of `nodes` has got `count` more blocks.
    #[track_caller]
    fn work(&mut self, nodes: &[i32], count: usize) {
        self.set_load(true);
        let goals: Vec<_> = nodes.iter().map(|&it| (it, self.blocks_of(it) + count)).collect();
        self.until("blocks are handed out", |world| {
            goals.iter().all(|&(node, goal)| world.blocks_of(node) >= goal)
        });
    }

    /// Ends the load, and waits until `nodes` hold one image, in which they are all unfenced.
    #[track_caller]
    fn converge(&mut self, nodes: &[i32]) {
        self.set_load(false);
        self.until("the nodes agree", |world| {
            let first = || world.quorum(nodes[0]).image();
            nodes.iter().all(|&node| {
                world.serves(node)
                    && world.quorum(node).image() == first()
                    && !world.is_fenced(node, node)
            })
        });
    }

    /// Returns the simulated time that it took.
    #[track_caller]
    fn until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Duration {
        let began = self.sim.elapsed();
        while !is_done(self) {
            let (seed, errors) = (self.seed, self.shared.borrow().errors.clone());
            assert!(errors.is_empty(), "seed {seed}: {errors:?}");
            assert!(self.sim.elapsed() - began < DEADLINE, "seed {seed}: waited until {what}");
            self.sim.step().unwrap();
        }
        self.sim.elapsed() - began
    }

    #[track_caller]
    fn pass(&mut self, ms: u64) {
        let end = self.sim.elapsed() + Duration::from_millis(ms);
        self.until("the time is up", |world| world.sim.elapsed() >= end);
    }
}

async fn serve(id: i32, seed: u64, shared: Rc<RefCell<Shared>>) -> Result<(), crate::NodeError> {
    let config = shared.borrow().configs[&id].clone();
    shared.borrow_mut().runs += 1;
    let (disk, run) = (shared.borrow().disks[&id].clone(), shared.borrow().runs);
    let host = Host::simulated(seed << 16 | run);
    let node = Node::start_as(Build::current(), config, &disk, host.clone()).await?;
    let (quorum, (orders, mut given)) = (node.quorum(), unbounded_channel());
    shared.borrow_mut().serving.insert(id, Serving { quorum: quorum.clone(), host, orders });
    tokio::task::spawn_local(allocate(id, quorum, shared));
    loop {
        let order = tokio::select! {
            biased;
            () = node.failed() => Order::Stop,
            Some(order) = given.recv() => order,
        };
        match order {
            Order::Run(job) => drop(tokio::task::spawn_local(job)),
            Order::Stop => return node.stop().await,
            Order::Kill => return node.kill().await,
        }
    }
}

async fn allocate(node: i32, quorum: Quorum, shared: Rc<RefCell<Shared>>) {
    while quorum.failed().now_or_never().is_none() {
        if !shared.borrow().is_loaded {
            sleep(Duration::from_millis(10)).await;
        } else if let Ok(block) = quorum.allocate_producer_ids().await {
            let shared = &mut *shared.borrow_mut();
            let twice = shared.blocks.insert(block.start, node);
            shared.errors.extend(twice.map(|other| format!("{other} and {node} got {block:?}")));
        }
    }
}
