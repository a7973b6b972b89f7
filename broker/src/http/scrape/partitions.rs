//! The series about topics and partitions.

use std::sync::Arc;

use ottla_controller::Topic;

use crate::http::Vitals;
use crate::http::page::{Family, Page};
use crate::partitions::{HostedTopic, Partition};

/// One partition, as the metadata has it and as this node holds it.
struct Row<'a> {
    topic: &'a HostedTopic,
    index: i32,
    assigned: &'a ottla_controller::Partition,
    open: Option<&'a Arc<Partition>>,
}

pub(super) fn write(page: &mut Page, vitals: &Vitals) {
    let mut topics = Vec::new();
    if let Some(partitions) = vitals.partitions() {
        let hosted = |topic: &Arc<Topic>| Some((topic.clone(), partitions.by_id(topic.id())?));
        topics.extend(partitions.image().topics().filter_map(hosted));
    }
    let rows: Vec<_> = topics.iter().flat_map(|(metadata, topic)| rows(metadata, topic)).collect();
    write_controller(page, vitals, &rows);
    write_leader(page, vitals, &rows);
    write_traffic(page, &topics);
    if vitals.config.partition_metrics {
        write_each(page, &rows);
    }
}

fn rows<'a>(metadata: &'a Topic, topic: &'a HostedTopic) -> impl Iterator<Item = Row<'a>> {
    let row = |(index, assigned)| Row { topic, index, assigned, open: topic.partition(index).ok() };
    (0..).zip(metadata.partitions()).map(row)
}

fn write_controller(page: &mut Page, vitals: &Vitals, rows: &[Row<'_>]) {
    let is_controller = vitals.is_controller();
    page.gauge(
        "kafka_controller_kafkacontroller_activecontrollercount",
        "1 if this node is the controller.",
    )
    .add(&[], is_controller.into());

    let is_offline = |row: &&Row<'_>| match row.assigned.leader() {
        None => is_controller,
        Some(leader) => leader == vitals.config.node_id && row.topic.is_offline(row.index),
    };
    page.gauge(
        "kafka_controller_kafkacontroller_offlinepartitionscount",
        "Partitions that can be neither read nor written.",
    )
    .add(&[], rows.iter().filter(is_offline).count() as f64);

    let changes = vitals.partitions().map(|partitions| &partitions.leadership_changes);
    page.counter(
        "kafka_controller_controllerstats_uncleanleaderelections_total",
        "Times that this node was made leader while out of sync.",
    )
    .add(&[], changes.map_or(0, |changes| changes.unclean_elections()) as f64);
}

fn write_leader(page: &mut Page, vitals: &Vitals, rows: &[Row<'_>]) {
    let led = |is: fn(&Row<'_>) -> bool| {
        rows.iter().filter(|row| row.leading().is_some() && is(row)).count() as f64
    };
    page.gauge("kafka_server_replicamanager_leadercount", "Partitions that this node leads.")
        .add(&[], led(|_| true));
    page.gauge(
        "kafka_server_replicamanager_underreplicatedpartitions",
        "Partitions led here that have a replica out of sync.",
    )
    .add(&[], led(|row| row.assigned.isr().len() < row.assigned.replicas().len()));
    page.gauge(
        "kafka_server_replicamanager_underminisrpartitioncount",
        "Partitions led here that have fewer replicas in sync than min.insync.replicas.",
    )
    .add(&[], led(|row| row.is_under_min_isr()));

    let changes = vitals.partitions().map(|partitions| &partitions.leadership_changes);
    page.counter(
        "kafka_server_replicamanager_isrshrinks_total",
        "Times that a partition led here lost an in-sync replica.",
    )
    .add(&[], changes.map_or(0, |changes| changes.isr_shrinks()) as f64);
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
    add_all(page.gauge("kafka_topic_partition_current_offset", "The high watermark."), |row| {
        Some(row.leading()?.status().high_watermark.get() as f64)
    });
    add_all(page.gauge("kafka_log_log_size", "Bytes in this node's replica."), |row| {
        Some(row.open?.status().size_bytes as f64)
    });
}

impl Row<'_> {
    fn leading(&self) -> Option<&Arc<Partition>> {
        self.open.filter(|partition| partition.is_leading())
    }

    /// A topic that asks for more than its replicas is held to all of them.
    fn is_under_min_isr(&self) -> bool {
        let min_isr = self.topic.config().min_insync_replicas.min(self.assigned.replicas().len());
        self.assigned.isr().len() < min_isr
    }
}
