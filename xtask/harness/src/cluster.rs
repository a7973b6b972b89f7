//! Three broker processes on loopback that form one cluster: all Ottla, or all Apache Kafka.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::messages::MetadataResponse;

use crate::ports::NodePorts;
use crate::wire::{Connection, TIMEOUT, Topic, check, request};
use crate::{Broker, Program, empty_directory, wait_for};

const NODES: usize = 3;

/// Nodes 1 to 3, all voters. A topic has 3 replicas and a minimum ISR of 2 unless it says
/// otherwise.
#[derive(Debug)]
pub struct Cluster {
    /// In the order of their ids.
    pub nodes: Vec<Broker>,
}

impl Cluster {
    /// Empties `directory` and starts a cluster in it, with `settings` of the form `key=value`.
    pub fn start(program: &Program, directory: &Path, settings: &[&str]) -> Result<Self> {
        empty_directory(directory)?;
        Self::start_in(program, directory, NODES, settings)
    }

    /// Starts up to three `nodes` on whatever `directory` holds. Each has a replica of every topic.
    pub fn start_in(
        program: &Program,
        directory: &Path,
        nodes: usize,
        settings: &[&str],
    ) -> Result<Self> {
        Self::prepare(program, directory, nodes, settings)?.launch()
    }

    /// Like [`Self::start_in`], but leaves the nodes to [`Self::ensure_running`].
    pub fn prepare(
        program: &Program,
        directory: &Path,
        nodes: usize,
        settings: &[&str],
    ) -> Result<Self> {
        Self::on_ports(program, directory, NodePorts::anywhere(nodes)?, settings)
    }

    /// Starts a cluster on whatever `directory` holds, and on six ports from `port` up.
    pub fn resume(
        program: &Program,
        directory: &Path,
        port: u16,
        settings: &[&str],
    ) -> Result<Self> {
        Self::on_ports(program, directory, NodePorts::from_port(NODES, port)?, settings)?.launch()
    }

    fn on_ports(
        program: &Program,
        directory: &Path,
        all: Vec<NodePorts>,
        settings: &[&str],
    ) -> Result<Self> {
        let nodes = all.into_iter().map(|ports| {
            Broker::prepare(program, &directory.join(format!("node-{}", ports.id)), ports, settings)
        });
        Ok(Self { nodes: nodes.collect::<Result<_>>()? })
    }

    fn launch(mut self) -> Result<Self> {
        self.ensure_running().map(|()| self)
    }

    /// Starts the nodes that were stopped, and waits until every node lists them all.
    pub fn ensure_running(&mut self) -> Result<()> {
        self.nodes.iter_mut().filter(|node| !node.is_running()).try_for_each(Broker::launch)?;
        let nodes = self.nodes.len();
        self.wait_until("the nodes to list each other", Duration::from_secs(180), |metadata| {
            metadata.brokers.len() == nodes
        })
    }

    /// Creates a topic with a replica on each node, and waits until every node knows it.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[&str],
    ) -> Result<Topic> {
        let replicas = self.nodes.len().try_into()?;
        let topic =
            request::new_topic(name, partitions, settings).with_replication_factor(replicas);
        let mut connection = Connection::open(self.nodes[0].address())?;
        let response = connection.call(7, &request::create_topics([topic]))?;
        let created = response.topics.first().context("CreateTopics named no topic")?;
        check(created.error_code).with_context(|| format!("cannot create {name}"))?;
        self.wait_until(&format!("topic {name}"), TIMEOUT, |metadata| {
            metadata.topics.iter().any(|topic| topic.topic_id == created.topic_id)
        })?;
        Ok(Topic { name: name.to_owned(), id: created.topic_id, partitions })
    }

    /// Waits until all nodes are listed, and every partition has a leader and a full ISR.
    pub fn wait_in_sync(&mut self, limit: Duration) -> Result<()> {
        let nodes = self.nodes.len();
        self.wait_until("all replicas to be in sync", limit, |metadata| {
            let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
            metadata.brokers.len() == nodes
                && partitions
                    .all(|p| p.leader_id.0 >= 0 && p.isr_nodes.len() == p.replica_nodes.len())
        })
    }

    /// Waits until each partition of `topic` is led by its first replica, so that all nodes lead.
    pub fn wait_for_preferred_leaders(&mut self, topic: &Topic, limit: Duration) -> Result<()> {
        self.wait_until("the preferred replicas to lead", limit, |metadata| {
            let found = metadata.topics.iter().filter(|it| it.topic_id == topic.id);
            let mut partitions = found.flat_map(|it| &it.partitions);
            partitions.all(|it| it.replica_nodes.first() == Some(&it.leader_id))
        })
    }

    /// Waits until the Metadata of every running node, for all topics, is `wanted`.
    pub fn wait_until(
        &mut self,
        what: &str,
        limit: Duration,
        wanted: impl Fn(&MetadataResponse) -> bool,
    ) -> Result<()> {
        let everything = request::metadata(&[]).with_topics(None);
        let mut last = None;
        let waited = wait_for(what, limit, || {
            self.check_alive()?;
            last = self.nodes.iter().filter(|node| node.is_running()).find_map(|node| {
                // A node that is starting refuses the connection.
                match Connection::open(node.address()).and_then(|mut c| c.call(12, &everything)) {
                    Ok(metadata) if wanted(&metadata) => None,
                    Ok(metadata) => {
                        Some(format!("node {} has {}", node.id(), summarize(&metadata)))
                    }
                    Err(error) => Some(format!("node {}: {error:#}", node.id())),
                }
            });
            Ok(last.is_none().then_some(()))
        });
        waited.with_context(|| last.unwrap_or_else(|| format!("while waiting for {what}")))
    }

    /// Fails, with the end of its log, if a node has ended without being told to.
    pub fn check_alive(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Broker::check_alive)
    }

    /// The addresses of all nodes, as a client's `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.address().to_string())).join(",")
    }
}

/// The brokers, and each partition's leader and ISR.
fn summarize(metadata: &MetadataResponse) -> String {
    let brokers = Vec::from_iter(metadata.brokers.iter().map(|broker| broker.node_id.0));
    let mut text = format!("brokers {brokers:?}");
    for topic in &metadata.topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        for partition in &topic.partitions {
            let (index, leader) = (partition.partition_index, partition.leader_id.0);
            let in_sync = Vec::from_iter(partition.isr_nodes.iter().map(|node| node.0));
            text += &format!(", {name}-{index} led by {leader} of {in_sync:?}");
        }
    }
    text
}
