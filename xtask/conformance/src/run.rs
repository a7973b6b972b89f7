//! What a scenario is given: a broker to talk to, and a list for what it observes.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::Request;
use kafka_protocol::records::Compression;
use ottla_harness::wire::batch::{Batch, now_ms};
use ottla_harness::wire::{Connection, TIMEOUT, Topic, check, request};
use ottla_harness::{Broker, BrokerKind, Cluster, Kafka, wait_for};
use uuid::Uuid;

use crate::compare::{Expected, Observation, contains_words};
use crate::embedded::EmbeddedNode;
use crate::show::{Names, Show};

/// The broker under test.
#[derive(Debug)]
pub(crate) enum Target<'a> {
    /// A process that this scenario has to itself.
    Started(&'a mut Broker),
    /// Three nodes, of which the first is talked to.
    Cluster(&'a mut Cluster),
    /// A process that is shared, or somebody else's, and can only be talked to.
    Running(SocketAddr),
    /// A node in this process, under `cargo test`.
    Embedded(&'a mut (dyn EmbeddedNode + 'static)),
}

/// One scenario on one broker.
#[derive(Debug)]
pub(crate) struct Run<'a> {
    kind: BrokerKind,
    target: Target<'a>,
    kafka: Option<&'a Kafka>,
    pub(crate) names: Names,
    observations: Vec<Observation>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(kind: BrokerKind, target: Target<'a>, kafka: Option<&'a Kafka>) -> Self {
        let address = match &target {
            Target::Started(broker) => broker.address(),
            Target::Cluster(cluster) => cluster.nodes[0].address(),
            Target::Running(address) => *address,
            Target::Embedded(node) => node.addresses()[0],
        };
        let names = Names {
            prefix: format!("s{:08x}-", rand::random::<u32>()),
            ids: Vec::new(),
            members: Vec::new(),
            node: -1,
            address,
            // Recent enough to escape retention, and too old to be taken for the broker's clock.
            base_time: now_ms() - 3_600_000,
        };
        Self { kind, target, kafka, names, observations: Vec::new() }
    }

    /// Learns the broker's node id.
    pub(crate) fn learn_node_id(&mut self) -> Result<()> {
        let metadata = self.call(12, &request::metadata(&[]))?;
        self.names.node = metadata.brokers.first().context("no broker is listed")?.node_id.0;
        Ok(())
    }

    pub(crate) fn finish(self) -> Vec<Observation> {
        self.observations
    }

    /// Records an observation. A wrong one fails the scenario but does not stop it.
    pub(crate) fn see(&mut self, label: &str, seen: impl Display, expected: impl Into<Expected>) {
        let seen = seen.to_string().replace(&self.names.prefix, "");
        self.observations.push(Observation {
            label: label.into(),
            seen,
            expected: expected.into(),
        });
    }

    /// Sends `request` on a new connection and observes the whole response, or `closed`.
    pub(crate) fn ask<R: Request<Response: Show>>(
        &mut self,
        label: &str,
        version: i16,
        request: &R,
        expected: impl Into<Expected>,
    ) -> Result<()> {
        let mut connection = self.connect()?;
        connection.send(version, request).with_context(|| label.to_owned())?;
        let response = connection.receive::<R>(version).with_context(|| label.to_owned())?;
        self.see(&format!("{label} (v{version})"), response.show(&self.names), expected);
        Ok(())
    }

    /// Observes what `probe` finds once that is as `expected`, or else after [`TIMEOUT`].
    pub(crate) fn see_soon(
        &mut self,
        label: &str,
        mut probe: impl FnMut(&Self) -> Result<String>,
        expected: &str,
    ) -> Result<()> {
        let start = Instant::now();
        let seen = wait_for(label, 2 * TIMEOUT, || {
            let seen = probe(self)?.replace(&self.names.prefix, "");
            Ok((contains_words(&seen, expected) || start.elapsed() > TIMEOUT).then_some(seen))
        })?;
        self.see(label, seen, expected);
        Ok(())
    }

    /// Like [`Self::ask`], for a read of something that changes in the background.
    pub(crate) fn ask_soon<R: Request<Response: Show>>(
        &mut self,
        label: &str,
        version: i16,
        request: &R,
        expected: &str,
    ) -> Result<()> {
        let mut connection = self.connect()?;
        let probe = |run: &Self| Ok(connection.call(version, request)?.show(&run.names));
        self.see_soon(&format!("{label} (v{version})"), probe, expected)
    }

    /// Observes what `probe` finds on Ottla, and says `why` Kafka is not asked.
    pub(crate) fn see_on_ottla(
        &mut self,
        label: &str,
        probe: impl FnOnce(&mut Self) -> Result<String>,
        expected: &str,
        why: &'static str,
    ) -> Result<()> {
        let seen =
            if self.kind == BrokerKind::Ottla { probe(self)? } else { "not asked".to_owned() };
        self.see(label, seen, Expected::different("not asked", expected, why));
        Ok(())
    }

    /// Sends `request` on a new connection without observing the response.
    pub(crate) fn call<R: Request>(&self, version: i16, request: &R) -> Result<R::Response> {
        self.connect()?.call(version, request)
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        Connection::open(self.names.address)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.names.address
    }

    pub(crate) fn kind(&self) -> BrokerKind {
        self.kind
    }

    /// Kafka's jars, for its tools and its Java client.
    pub(crate) fn kafka(&self) -> Result<&'a Kafka> {
        self.kafka.context("this scenario needs a JVM, so it cannot be a raw one")
    }

    /// Whether an answer may be failed for coming late. Under `cargo test` the machine may be busy.
    pub(crate) fn is_timed(&self) -> bool {
        !matches!(self.target, Target::Embedded(_))
    }

    /// The directory that holds a directory per partition.
    pub(crate) fn data_dir(&mut self) -> Result<PathBuf> {
        match &self.target {
            Target::Embedded(node) => Ok(node.data_dir()),
            _ => Ok(self.broker()?.data()),
        }
    }

    /// The listener that `{index}` stands for in the scenario's settings.
    pub(crate) fn spare_address(&mut self, index: usize) -> Result<SocketAddr> {
        match &self.target {
            Target::Embedded(node) => {
                node.addresses().get(1 + index).copied().context("no such listener")
            }
            _ => Ok(self.broker()?.spare_address(index)),
        }
    }

    /// The broker's process.
    pub(crate) fn broker(&mut self) -> Result<&mut Broker> {
        match &mut self.target {
            Target::Started(broker) => Ok(broker),
            _ => bail!("this scenario needs a broker process of its own; drop --running"),
        }
    }

    /// The processes of a scenario on three nodes.
    pub(crate) fn cluster(&mut self) -> Result<&mut Cluster> {
        match &mut self.target {
            Target::Cluster(cluster) => Ok(cluster),
            _ => bail!("this scenario needs its own cluster; drop --running"),
        }
    }

    /// A topic name that no other run uses. Observations show it as `short`.
    pub(crate) fn name(&self, short: &str) -> String {
        format!("{}{short}", self.names.prefix)
    }

    /// Creates a topic and waits until it is served.
    pub(crate) fn topic(
        &mut self,
        short: &str,
        partitions: i32,
        settings: &[&str],
    ) -> Result<Topic> {
        let topic = self.connect()?.create_topic(&self.name(short), partitions, settings)?;
        self.names.ids.push((topic.id, short.to_owned()));
        Ok(topic)
    }

    /// Waits for a topic that was created in some other way.
    pub(crate) fn await_topic(&mut self, short: &str) -> Result<Topic> {
        let topic = self.connect()?.await_topic(&self.name(short))?;
        self.names.ids.push((topic.id, short.to_owned()));
        Ok(topic)
    }

    /// A group id that no other run uses, once its coordinator is ready.
    pub(crate) fn group(&self, short: &str) -> Result<GroupId> {
        let group = GroupId(request::text(&self.name(short)));
        self.connect()?.await_coordinator(&group)?;
        Ok(group)
    }

    /// `kill -9`, and a start.
    pub(crate) fn crash_broker(&mut self) -> Result<()> {
        if let Target::Embedded(node) = &mut self.target {
            node.crash()?;
            self.names.address = node.addresses()[0];
            return Ok(());
        }
        self.broker()?.kill()?;
        self.broker()?.ensure_running()
    }

    /// A name and an id that belong to no topic.
    pub(crate) fn missing_topic(&mut self) -> Topic {
        let id = Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);
        self.names.ids.push((id, "missing".to_owned()));
        Topic { name: self.name("missing"), id, partitions: 1 }
    }

    /// The time that observations show as `t+{ms}`.
    pub(crate) fn time(&self, ms: i64) -> i64 {
        self.names.base_time + ms
    }

    /// An uncompressed batch of `values`, all stamped `t+0`.
    pub(crate) fn batch(&self, values: &[&str]) -> Batch {
        self.compressed(Compression::None, values)
    }

    pub(crate) fn compressed(&self, codec: Compression, values: &[&str]) -> Batch {
        Batch::new(codec, values.iter().map(|value| (self.time(0), value)))
    }

    /// Writes a batch that the scenario takes for granted.
    pub(crate) fn append(&self, topic: &Topic, partition: i32, batch: Batch) -> Result<()> {
        let response =
            self.call(9, &request::produce_to(topic, [(partition, Some(batch.into()))]))?;
        let mut partitions = response.responses.iter().flat_map(|t| &t.partition_responses);
        check(partitions.next().context("Produce named no partition")?.error_code)
    }

    /// Observes the end offset of each partition.
    pub(crate) fn see_ends(&mut self, label: &str, topic: &Topic, expected: &[i64]) -> Result<()> {
        let ends = self.connect()?.end_offsets(topic)?;
        self.see(label, format!("ends={ends:?}"), format!("ends={expected:?}"));
        Ok(())
    }
}
