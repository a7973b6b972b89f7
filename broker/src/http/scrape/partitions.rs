//! The series about topics and partitions.

use std::sync::Arc;
use std::time::Duration;

use ottla_controller::Topic;

use crate::http::Vitals;
use crate::http::page::{Family, Page};
use crate::metrics::LeadershipChanges;
use crate::partitions::{HostedTopic, Partition, Partitions};

/// A transaction is late this long after the longest timeout has run out, as in Kafka.
const LATE_AFTER: Duration = Duration::from_mins(5);

/// One partition, as the metadata has it and as this node holds it.
struct Row<'a> {
    topic: &'a HostedTopic,
    index: i32,
    assigned: &'a ottla_controller::Partition,
    effective_min_isr: usize,
    open: Option<&'a Arc<Partition>>,
}

pub(super) fn write(page: &mut Page, vitals: &Vitals) {
    let (mut topics, mut image) = (Vec::new(), Arc::default());
    if let Some(partitions) = vitals.partitions() {
        let hosted = |topic: &Arc<Topic>| Some((topic.clone(), partitions.by_id(topic.id())?));
        image = partitions.image();
        topics.extend(image.topics().filter_map(hosted));
    }
    let rows: Vec<_> = (topics.iter())
        .flat_map(|(metadata, topic)| rows(metadata, topic, image.min_isr(metadata)))
        .collect();
    write_controller(page, vitals, &rows);
    write_replicas(page, vitals, &rows);
    write_changes(page, vitals);
    write_traffic(page, &topics);
    if vitals.config.partition_metrics {
        write_each(page, &rows);
    }
}

fn rows<'a>(
    metadata: &'a Topic,
    topic: &'a HostedTopic,
    min_isr: usize,
) -> impl Iterator<Item = Row<'a>> {
    (0..).zip(metadata.partitions()).map(move |(index, assigned)| Row {
        topic,
        index,
        assigned,
        effective_min_isr: assigned.effective_min_isr(min_isr),
        open: topic.partition(index).ok(),
    })
}

/// Only the controller gives the figures of the whole cluster. The other nodes give 0.
fn write_controller(page: &mut Page, vitals: &Vitals, rows: &[Row<'_>]) {
    let is_controller = vitals.controller() == Some(vitals.config.node_id);
    let mut gauge = |name: &str, help, count: usize| {
        let name = format!("kafka_controller_kafkacontroller_{name}");
        page.gauge(&name, help).add(&[], count as f64);
    };
    gauge("activecontrollercount", "1 if this node is the controller.", is_controller.into());

    let is_offline = |row: &&Row<'_>| match row.assigned.leader() {
        None => is_controller,
        Some(leader) => leader == vitals.config.node_id && row.topic.is_offline(row.index),
    };
    let help = "Partitions that can be neither read nor written.";
    gauge("offlinepartitionscount", help, rows.iter().filter(is_offline).count());

    let displaced =
        rows.iter().filter(|it| it.assigned.leader() != Some(it.assigned.replicas()[0]));
    let help = "Partitions that their preferred replica does not lead.";
    gauge("preferredreplicaimbalancecount", help, displaced.filter(|_| is_controller).count());

    let image = vitals.partitions().filter(|_| is_controller).map(Partitions::image);
    let brokers = || image.iter().flat_map(|image| image.brokers());
    let fenced = brokers().filter(|broker| broker.is_fenced()).count();
    gauge("activebrokercount", "Nodes that serve clients.", brokers().count() - fenced);
    gauge("fencedbrokercount", "Nodes that are down, cut off or starting.", fenced);
}

fn write_replicas(page: &mut Page, vitals: &Vitals, rows: &[Row<'_>]) {
    let mut gauge = |name: &str, help, is: &dyn Fn(&Row<'_>) -> bool| {
        let name = format!("kafka_server_replicamanager_{name}");
        page.gauge(&name, help).add(&[], rows.iter().filter(|row| is(row)).count() as f64);
    };
    let is_kept = |row: &Row<'_>| row.assigned.replicas().contains(&vitals.config.node_id);
    gauge("partitioncount", "Replicas that this node keeps.", &is_kept);
    gauge("offlinereplicacount", "Replicas that this node cannot use.", &|row| {
        is_kept(row) && row.topic.is_offline(row.index)
    });
    let late_ms = (vitals.config.max_transaction_timeout + LATE_AFTER).as_millis() as i64;
    let late_before_ms = vitals.partitions().map_or(0, Partitions::now_ms) - late_ms;
    let help = "Partitions led here with a transaction that should have timed out long ago.";
    gauge("partitionswithlatetransactionscount", help, &|row| {
        row.leading().is_some_and(|partition| partition.has_transaction_idle_since(late_before_ms))
    });

    let mut led = |name, help, is: fn(&Row<'_>) -> bool| {
        gauge(name, help, &|row| row.leading().is_some() && is(row));
    };
    led("leadercount", "Partitions that this node leads.", |_| true);
    led(
        "underreplicatedpartitions",
        "Partitions led here that have a replica out of sync.",
        |row| row.assigned.isr().len() < row.assigned.replication_factor(),
    );
    led(
        "underminisrpartitioncount",
        "Partitions led here that have fewer replicas in sync than min.insync.replicas.",
        |row| row.assigned.isr().len() < row.effective_min_isr,
    );
    led("atminisrpartitioncount", "Partitions led here that have no replica to spare.", |row| {
        row.assigned.isr().len() == row.effective_min_isr
    });
    led("reassigningpartitions", "Partitions led here whose replicas are being moved.", |row| {
        row.assigned.is_reassigning()
    });
}

fn write_changes(page: &mut Page, vitals: &Vitals) {
    let none = LeadershipChanges::default();
    let changes = vitals.partitions().map_or(&none, |partitions| &partitions.leadership_changes);
    page.counter(
        "kafka_controller_controllerstats_uncleanleaderelections_total",
        "Times that this node was made leader though it may lack committed records.",
    )
    .add(&[], changes.unclean_elections.get() as f64);
    page.counter(
        "kafka_controller_controllerstats_electionfromeligibleleaderreplicas_total",
        "Times that this node was made leader as an eligible replica, for want of one in sync.",
    )
    .add(&[], changes.eligible_elections.get() as f64);
    page.counter(
        "kafka_server_replicamanager_isrshrinks_total",
        "Times that a partition led here lost an in-sync replica.",
    )
    .add(&[], changes.isr_shrinks.get() as f64);
    page.counter(
        "kafka_server_replicamanager_isrexpands_total",
        "Times that a partition led here gained an in-sync replica.",
    )
    .add(&[], changes.isr_expansions.get() as f64);
}

fn write_traffic(page: &mut Page, topics: &[(Arc<Topic>, Arc<HostedTopic>)]) {
    let add_all = |mut family: Family<'_>, bytes: fn(&HostedTopic) -> u64| {
        for (_, topic) in topics {
            family.add(&[("topic", topic.name())], bytes(topic) as f64);
        }
    };
    let name = "kafka_server_brokertopicmetrics_bytesin_total";
    add_all(page.counter(name, "Bytes of batches produced."), |topic| topic.traffic.bytes_in());
    let name = "kafka_server_brokertopicmetrics_bytesout_total";
    add_all(page.counter(name, "Bytes of batches fetched."), |topic| topic.traffic.bytes_out());
}

fn write_each(page: &mut Page, rows: &[Row<'_>]) {
    let add_all = |mut family: Family<'_>, value: fn(&Row<'_>) -> Option<f64>| {
        for (row, value) in rows.iter().filter_map(|row| Some((row, value(row)?))) {
            let index = row.index.to_string();
            family.add(&[("topic", row.topic.name()), ("partition", &index)], value);
        }
    };
    add_all(page.gauge("kafka_cluster_partition_replicascount", "Replicas assigned."), |row| {
        row.leading().map(|_| row.assigned.replicas().len() as f64)
    });
    let name = "kafka_cluster_partition_insyncreplicascount";
    add_all(page.gauge(name, "Replicas in sync."), |row| {
        row.leading().map(|_| row.assigned.isr().len() as f64)
    });
    add_all(page.gauge("kafka_topic_partition_current_offset", "The high watermark."), |row| {
        Some(row.leading()?.status().high_watermark.get() as f64)
    });
    let name = "kafka_cluster_partition_laststableoffsetlag";
    add_all(page.gauge(name, "Offsets that open transactions keep from readers."), |row| {
        let status = row.leading()?.status();
        Some((status.high_watermark.get() - status.last_stable_offset.get()) as f64)
    });
    add_all(page.gauge("kafka_log_log_size", "Bytes in this node's replica."), |row| {
        Some(row.open?.status().size_bytes as f64)
    });
}

impl Row<'_> {
    fn leading(&self) -> Option<&Arc<Partition>> {
        self.open.filter(|partition| partition.is_leading())
    }
}
