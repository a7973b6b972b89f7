//! The processes that a table is measured on: one node or three, of Ottla or of Kafka.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use ottla_client::Client;
use ottla_client::admin::Admin;
use ottla_harness::wire::request::text;
use ottla_harness::wire::{Connection, TIMEOUT, check, request};
use ottla_harness::{
    Broker, BrokerKind, Cluster, Process, Program, Repl, empty_directory, target_dir, wait_for,
};

use crate::disk;
use crate::figure::Sample;
use crate::row::Table;
use crate::topic::LedTopic;
use crate::workloads::{self, Durability, SMALL, Workload, Writes};

/// Creating 10,000 partitions takes Kafka minutes.
const CREATION: Duration = Duration::from_secs(300);

/// What is measured: a broker with its settings.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub(crate) name: &'static str,
    pub(crate) program: Program,
    pub(crate) settings: Vec<String>,
}

/// Its processes end, and their data is deleted, on drop.
pub(crate) struct Testbed {
    pub(crate) cluster: Cluster,
    pub(crate) kind: BrokerKind,
    pub(crate) directory: PathBuf,
    /// Its resident memory before any load, if a row asks for that.
    pub(crate) idle_bytes: Option<u64>,
    /// A JVM for Kafka's tools, once a row has needed it.
    pub(crate) tools: Option<Repl>,
    names: usize,
    /// By their number of partitions.
    kept: BTreeMap<i32, (Rc<LedTopic>, Durability)>,
}

/// Where results and data go.
pub(crate) fn bench_dir() -> PathBuf {
    target_dir().join("bench")
}

impl Testbed {
    pub(crate) fn start(subject: &Subject, table: &Table) -> Result<Self> {
        let (kind, directory) = (subject.program.kind(), bench_dir().join(subject.name));
        let own = match kind {
            BrokerKind::Kafka => &table.kafka_settings,
            BrokerKind::Ottla => &table.ottla_settings,
        };
        let settings = own.iter().copied().chain(subject.settings.iter().map(String::as_str));
        empty_directory(&directory)?;
        let cluster = Cluster::start_in(
            &subject.program,
            &directory,
            table.nodes,
            &Vec::from_iter(settings),
        )?;
        let mut idle_bytes = None;
        if table.rows.iter().any(|row| matches!(row.workload, Workload::Memory)) {
            // Start-up goes on in the background for a moment after the first answer.
            thread::sleep(Duration::from_secs(2));
            idle_bytes = cluster.nodes[0].process()?.resident_memory();
        }
        Ok(Self {
            cluster,
            kind,
            directory,
            idle_bytes,
            tools: None,
            names: 0,
            kept: BTreeMap::new(),
        })
    }

    pub(crate) fn nodes(&self) -> &[Broker] {
        &self.cluster.nodes
    }

    /// The first node, or the only one.
    pub(crate) fn node(&self) -> &Broker {
        &self.cluster.nodes[0]
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.node().address()
    }

    /// A name for a topic, a group or the like, that no earlier run has used.
    pub(crate) fn new_name(&mut self) -> String {
        self.names += 1;
        format!("bench-{}", self.names)
    }

    /// On three nodes each partition gets a record. Once that is acknowledged, every follower is
    /// fetching.
    pub(crate) fn create_topic(&mut self, writes: &Writes) -> Result<LedTopic> {
        let (name, settings) = (self.new_name(), writes.durability.settings(self.kind));
        let topic = self.cluster.create_topic(&name, writes.partitions, settings)?;
        let led = LedTopic::locate(self.nodes(), topic)?;
        if self.nodes().len() > 1 {
            for (index, &leader) in (0..).zip(&led.leaders) {
                workloads::write_one(&mut Connection::open(leader)?, &led, index, &SMALL)?;
            }
        }
        Ok(led)
    }

    /// Runs `work` on a new topic, then deletes it and waits until the disk is quiet. On three
    /// nodes its leaders must stay put.
    pub(crate) fn on_topic<T>(
        &mut self,
        writes: &Writes,
        work: impl FnOnce(&mut Self, &LedTopic) -> Result<T>,
    ) -> Result<T> {
        let before = disk::segment_bytes(&self.directory)?;
        let led = self.create_topic(writes)?;
        let outcome = work(self, &led);
        if self.nodes().len() > 1 {
            // A leader that moved would explain a failure of `work`, so that is reported first.
            led.check_unmoved(self.nodes())?;
        }
        let outcome = outcome?;
        let deleted = Connection::open(self.address())?.delete_topic(&led.topic);
        deleted.with_context(|| format!("cannot delete {}", led.topic.name))?;
        disk::await_quiet(&self.directory, before)?;
        Ok(outcome)
    }

    /// The topic with this many partitions that all rows share, since Kafka takes minutes to create
    /// and delete a large one.
    pub(crate) fn kept_topic(
        &mut self,
        partitions: i32,
        durability: Durability,
    ) -> Result<Rc<LedTopic>> {
        let (led, had) = match self.kept.remove(&partitions) {
            Some(known) => known,
            None => (Rc::new(self.create_large(partitions, durability)?), durability),
        };
        if had != durability {
            self.change_durability(&led.topic.name, had, durability)?;
        }
        self.kept.insert(partitions, (led.clone(), durability));
        Ok(led)
    }

    fn create_large(&mut self, partitions: i32, durability: Durability) -> Result<LedTopic> {
        let (name, address) = (self.new_name(), self.address());
        // Kafka takes at most 10,000 records of metadata in one go, and the topic itself is one.
        Connection::open(address)?.create_topic(&name, 1, durability.settings(self.kind))?;
        self.administer(async |admin| admin.create_partitions(&name, partitions).await)?;
        let topic = wait_for(&format!("{partitions} partitions"), CREATION, || {
            let served = Connection::open(address)?.await_topic(&name).ok();
            Ok(served.filter(|topic| topic.partitions == partitions))
        })?;
        Ok(LedTopic::at(address, topic))
    }

    pub(crate) fn change_durability(
        &self,
        topic: &str,
        from: Durability,
        to: Durability,
    ) -> Result<()> {
        let pairs =
            |it: Durability| it.settings(self.kind).iter().filter_map(|s| s.split_once('='));
        if pairs(from).eq(pairs(to)) {
            return Ok(());
        }
        self.administer(async |admin| {
            let change = pairs(from).fold(admin.alter_topic(topic), |it, (key, _)| it.unset(key));
            pairs(to).fold(change, |it, (key, value)| it.set(key, value)).await
        })?;
        // Kafka applies it in the background.
        thread::sleep(Duration::from_secs(1));
        Ok(())
    }

    pub(crate) fn administer(
        &self,
        change: impl AsyncFnOnce(Admin) -> ottla_client::Result<()>,
    ) -> Result<()> {
        administer(self.address(), change)
    }

    /// Leaves a running Kafka one network thread and one I/O thread. Its compiled code stays warm.
    pub(crate) fn shrink_thread_pools(&self) -> Result<()> {
        const ALL_BROKERS: i8 = 4;
        // Kafka lets a pool shrink by half at most, and refuses a step until it has made the last.
        let steps = [("network", "1"), ("io", "4"), ("io", "2"), ("io", "1")];
        for (pool, threads) in steps {
            let setting = AlterableConfig::default()
                .with_name(text(&format!("num.{pool}.threads")))
                .with_value(Some(text(threads)));
            let resource = AlterConfigsResource::default().with_resource_type(ALL_BROKERS);
            let change = IncrementalAlterConfigsRequest::default()
                .with_resources(vec![resource.with_configs(vec![setting])]);
            // A network thread that ends takes its connections with it.
            wait_for("Kafka to shrink a pool of threads", TIMEOUT, || {
                let answer =
                    Connection::open(self.address()).and_then(|mut it| it.call(1, &change));
                let results = answer.map(|answer| answer.responses).unwrap_or_default();
                Ok(results.first().and_then(|result| check(result.error_code).ok()))
            })?;
        }
        // It answers before it acts.
        thread::sleep(Duration::from_secs(2));
        Connection::open(self.address())?.call(12, &request::metadata(&[])).map(drop)
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        // Dropping a node ends its process.
        for data in Vec::from_iter(self.cluster.nodes.drain(..).map(|node| node.data())) {
            if let Err(error) = disk::clear(&data) {
                eprintln!("warning: cannot empty {}: {error:#}", data.display());
            }
        }
    }
}

/// Makes a change through Ottla's client.
pub(crate) fn administer(
    address: SocketAddr,
    change: impl AsyncFnOnce(Admin) -> ottla_client::Result<()>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async {
        let client = Client::connect(address.to_string()).await?;
        change(client.admin().timeout(CREATION)).await
    })?)
}

/// Runs `work`, and fills in how long it took and what it cost the `nodes` together.
pub(crate) fn timed(nodes: &[Broker], work: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    timed_on(&nodes.iter().map(Broker::process).collect::<Result<Vec<_>>>()?, work)
}

/// Runs `work`, and fills in how long it took and what it cost the `processes` together.
pub(crate) fn timed_on(
    processes: &[&Process],
    work: impl FnOnce() -> Result<Sample>,
) -> Result<Sample> {
    let cpu_time = || processes.iter().map(|process| process.cpu_time()).sum::<Option<Duration>>();
    let (cpu, start) = (cpu_time(), Instant::now());
    let sample = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let used = cpu_time().zip(cpu).map(|(after, before)| (after - before).as_secs_f64());
    Ok(Sample { seconds, cpu_seconds: used, ..sample })
}
