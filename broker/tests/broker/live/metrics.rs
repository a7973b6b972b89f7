//! `/metrics`, as another project's parser reads it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use ottla_protocol::ErrorCode;
use ottla_protocol::offset_commit::{self, OffsetCommitRequest};
use prometheus_parse::{Sample, Scrape, Value};
use tempfile::TempDir;

use super::connect;
use super::health::{get, observed};
use crate::cleaning::until;
use crate::client::{FETCH, batch, fetch_request};

const BYTES_IN: &str = "kafka_server_brokertopicmetrics_bytesin_total";
const BYTES_OUT: &str = "kafka_server_brokertopicmetrics_bytesout_total";
const ERRORS: &str = "kafka_network_requestmetrics_errors_total";
const LEADERS: &str = "kafka_server_replicamanager_leadercount";
const OFFLINE: &str = "kafka_controller_kafkacontroller_offlinepartitionscount";
const TIMES: &str = "kafka_network_requestmetrics_totaltimems";

pub(super) struct Scraped(Vec<Sample>);

pub(super) async fn scrape(http: SocketAddr) -> Scraped {
    let (status, text) = get(http, "/metrics").await;
    assert_eq!(status, 200);
    Scraped(Scrape::parse(text.lines().map(|line| Ok(line.to_owned()))).unwrap().samples)
}

impl Scraped {
    /// The one series that has these labels, among others.
    fn find(&self, name: &str, labels: &[(&str, &str)]) -> Option<&Value> {
        let mut found = self.0.iter().filter(|sample| {
            sample.metric == name && labels.iter().all(|&(k, v)| sample.labels.get(k) == Some(v))
        });
        let first = found.next()?;
        assert!(found.next().is_none(), "{name} is there twice");
        Some(&first.value)
    }

    pub(super) fn value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        match self.find(name, labels) {
            Some(Value::Counter(value)) if name.ends_with("_total") => *value,
            Some(Value::Gauge(value)) if !name.ends_with("_total") => *value,
            other => panic!("{name} {labels:?} is {other:?}"),
        }
    }

    fn syncs(&self) -> f64 {
        match self.find("ottla_journal_fsync_seconds", &[]) {
            Some(Value::Histogram(buckets)) => buckets.last().unwrap().count,
            other => panic!("the histogram is {other:?}"),
        }
    }
}

#[tokio::test]
async fn counts_of_trouble_are_zero_from_the_start() {
    let data_dir = TempDir::new().unwrap();
    let (_node, http) = observed(data_dir.path(), &[]).await;
    let page = scrape(http).await;
    for name in [
        OFFLINE,
        "kafka_controller_controllerstats_uncleanleaderelections_total",
        "kafka_log_logmanager_offlinelogdirectorycount",
        "kafka_server_replicamanager_isrshrinks_total",
        "kafka_server_replicamanager_underminisrpartitioncount",
        "kafka_server_replicamanager_underreplicatedpartitions",
    ] {
        assert_eq!(page.value(name, &[]), 0.0, "{name}");
    }
    let disk_errors = [("request", "Produce"), ("error", "KAFKA_STORAGE_ERROR")];
    assert_eq!((page.value(ERRORS, &disk_errors), page.syncs()), (0.0, 0.0));
    assert_eq!(page.value("kafka_controller_kafkacontroller_activecontrollercount", &[]), 1.0);
    assert!(page.value("ottla_data_dir_free_bytes", &[]) > 0.0);
    assert_eq!(page.value("ottla_clock_trusted", &[]), 1.0);
    for limit in ["producers_per_node", "producers_per_partition", "transactional_ids"] {
        assert_eq!(page.value("ottla_limit_usage_ratio", &[("limit", limit)]), 0.0, "{limit}");
    }
    let idle = page.value("kafka_network_socketserver_networkprocessoravgidle_percent", &[]);
    assert!((0.0..=1.0).contains(&idle), "{idle}");
    assert!(page.value("ottla_processor_stall_seconds_total", &[]) >= 0.0);
}

#[tokio::test]
async fn the_series_of_a_topic_follow_its_records_and_go_with_it() {
    let data_dir = TempDir::new().unwrap();
    let (node, http) = observed(data_dir.path(), &[]).await;
    let mut client = connect(&node).await;
    client.create("t", 2, &[]).await.unwrap();
    for _ in 0..3 {
        client.produce("t", 1, batch("value")).await.unwrap();
    }
    for _ in 0..2 {
        client.read_all("t", 1).await.unwrap();
    }
    let (page, bytes) = (scrape(http).await, 3.0 * batch("value").len() as f64);
    let (topic, partition) = ([("topic", "t")], [("topic", "t"), ("partition", "1")]);
    assert_eq!([page.value(BYTES_IN, &topic), page.value(BYTES_OUT, &topic)], [bytes, 2.0 * bytes]);
    assert_eq!(page.value("kafka_log_log_size", &partition), bytes);
    assert_eq!(page.value("kafka_topic_partition_current_offset", &partition), 3.0);
    assert_eq!(page.value("kafka_cluster_partition_replicascount", &partition), 1.0);
    assert_eq!((page.value(LEADERS, &[]), page.syncs()), (2.0, 3.0));

    client.delete("t").await.unwrap();
    assert!(scrape(http).await.0.iter().all(|sample| sample.labels.get("topic").is_none()));
}

#[tokio::test]
async fn errors_are_counted_and_a_fetch_is_timed_with_its_long_poll() {
    let data_dir = TempDir::new().unwrap();
    let (node, http) = observed(data_dir.path(), &[]).await;
    let mut client = connect(&node).await;
    client.create("t", 1, &[]).await.unwrap();
    for _ in 0..2 {
        let refused = client.produce("t", 7, batch("a")).await;
        assert_eq!(refused, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    }
    client.call(FETCH, &fetch_request("t", 0, 0, 100)).await.unwrap();

    let page = scrape(http).await;
    let unknown = [("request", "Produce"), ("error", "UNKNOWN_TOPIC_OR_PARTITION")];
    assert_eq!((page.value(ERRORS, &unknown), page.value(BYTES_IN, &[])), (2.0, 0.0));
    assert!(page.value(TIMES, &[("request", "Fetch"), ("quantile", "0.50")]) > 90.0);
    assert!(page.value(TIMES, &[("request", "Produce"), ("quantile", "0.99")]) > 0.0);
}

#[tokio::test]
async fn a_partition_that_does_not_open_is_offline_and_leaves_the_node_ready() {
    let root = TempDir::new().unwrap();
    let [a, b] = ["a", "b"].map(|name| root.path().join(name));
    let node = super::start(&[&a, &b]).await.unwrap();
    connect(&node).await.create("t", 2, &[]).await.unwrap();
    node.stop().await.unwrap();

    let (_node, http) = observed(&a, &[]).await;
    let page = scrape(http).await;
    assert_eq!([page.value(OFFLINE, &[]), page.value(LEADERS, &[])], [1.0, 1.0]);
    assert_eq!(get(http, "/readyz").await.0, 200);
}

#[tokio::test]
async fn series_per_partition_can_be_switched_off() {
    let data_dir = TempDir::new().unwrap();
    let (node, http) =
        observed(data_dir.path(), &[("metrics.per.partition.enable", "false")]).await;
    connect(&node).await.create("t", 2, &[]).await.unwrap();
    let page = scrape(http).await;
    assert!(page.0.iter().all(|sample| sample.labels.get("partition").is_none()));
    assert_eq!([page.value(LEADERS, &[]), page.value(BYTES_IN, &[("topic", "t")])], [2.0, 0.0]);
}

#[tokio::test]
async fn every_series_of_0_1_0_keeps_its_name_and_its_labels() {
    let data_dir = TempDir::new().unwrap();
    let (node, http) = observed(data_dir.path(), &[("offsets.topic.num.partitions", "1")]).await;
    let mut client = connect(&node).await;
    client.create("t", 1, &[]).await.unwrap();
    client.produce("t", 0, batch("a")).await.unwrap();
    client.describe("__consumer_offsets", true).await;
    let partitions = vec![offset_commit::CommitPartition::default()];
    let topics =
        vec![offset_commit::CommitTopic { name: "t".into(), partitions, ..Default::default() }];
    let commit = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
    let committed = async {
        while client.call(8, &commit).await.unwrap().topics[0].partitions[0].error_code
            != ErrorCode::NONE
        {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), committed).await.unwrap();

    let page = scrape(http).await;
    for line in include_str!("metrics-0.1.0.txt").lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split(' ');
        let name = words.next().unwrap();
        let series = page.0.iter().find(|sample| sample.metric == name);
        let series = series.unwrap_or_else(|| panic!("{name} is gone"));
        let labels = BTreeSet::from_iter(series.labels.keys().map(String::as_str));
        assert_eq!(labels, words.collect(), "{name}");
    }
}

#[tokio::test]
async fn what_a_node_heals_is_counted() {
    let builder = ottla_broker::Cluster::builder().nodes(3).set("http.listener", "127.0.0.1:0");
    let cluster = builder.set("default.replication.factor", "3").start().await.unwrap();
    let connect = async |node| {
        let socket = tokio::net::TcpStream::connect(cluster.address(node).unwrap());
        crate::client::Client::new(socket.await.unwrap())
    };
    connect(cluster.controller().await.unwrap()).await.create("t", 1, &[]).await.unwrap();
    cluster.wait_in_sync().await.unwrap();
    let leader = cluster.leader("t", 0).await.unwrap();
    let mut client = connect(leader).await;
    until("it takes writes", async || client.produce("t", 0, batch("a")).await.is_ok()).await;
    cluster.corrupt(leader, "t", 0, 0).await.unwrap();
    let http = cluster.http_address(leader).await.unwrap();
    until("the range is counted", async || {
        let _met_or_healed = client.read_all("t", 0).await;
        scrape(http).await.value("ottla_healed_ranges_total", &[]) == 1.0
    })
    .await;
    let bytes = scrape(http).await.value("ottla_healed_bytes_total", &[]);
    assert_eq!(bytes, batch("a").len() as f64);
}
