//! `ottla cluster`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ottla_client::admin::{Admin, BrokerInfo, ClusterInfo};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted, or_dash};
use crate::position::duration;
use crate::remote::Remote;

const PAUSE: Duration = Duration::from_millis(250);
/// How many partitions a problem names. It counts them all.
const MAX_NAMED: usize = 5;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show the brokers, and which can be reached from here
    Describe,
    /// Check that every broker answers, and every partition has a leader and all replicas in sync
    Health {
        /// Keep checking for this long, until it is healthy
        #[arg(long, value_name = "TIME", value_parser = duration)]
        wait: Option<Duration>,
    },
}

struct Health {
    brokers: usize,
    partitions: usize,
    offline: usize,
    under_replicated: usize,
    problems: Vec<String>,
}

pub(crate) async fn run(command: Command, remote: &Remote, out: Output) -> Result<(), Failure> {
    match command {
        Command::Describe => describe(&remote.connect().await?.admin(), out).await,
        Command::Health { wait } => health(remote, wait.unwrap_or_default(), out).await,
    }
}

async fn describe(admin: &Admin, out: Output) -> Result<(), Failure> {
    let cluster = admin.describe_cluster().await?;
    let (mut table, mut brokers) =
        (Table::new(&["BROKER", "ADDRESS", "RACK", "REACHABLE"]), Vec::new());
    for (broker, ping) in ping_all(admin, &cluster).await {
        let (id, endpoint, rack) = (broker.id(), broker.endpoint(), broker.rack());
        let ms = ping.as_ref().ok().map(|time| time.as_micros() as f64 / 1000.0);
        let error = ping.err().map(|error| error.to_string());
        let verdict = ms.map_or_else(
            || format!("no: {}", or_dash(error.as_ref())),
            |ms| format!("yes, in {ms:.1} ms"),
        );
        table.row(&[&id, endpoint, &or_dash(rack), &verdict]);
        brokers.push(json!({
            "id": id, "host": endpoint.host(), "port": endpoint.port(), "rack": rack,
            "reachable": error.is_none(), "ping_ms": ms, "error": error,
        }));
    }
    let (id, controller) = (cluster.id(), cluster.controller());
    let facts = Table::of_facts(&[("Cluster", &or_dash(id)), ("Controller", &or_dash(controller))]);
    out.show(json!({"id": id, "controller": controller, "brokers": brokers}), &[facts, table])
}

async fn health(remote: &Remote, wait: Duration, out: Output) -> Result<(), Failure> {
    let (started, admin) = (Instant::now(), remote.builder(&[]).connect_lazy()?.admin());
    let mut progress = out.progress();
    let health = loop {
        let outcome = check(&admin).await;
        let may_pass_later = match &outcome {
            Ok(health) => !health.problems.is_empty(),
            Err(error) => error.is_retriable(),
        };
        if !may_pass_later || started.elapsed() >= wait {
            break outcome?;
        }
        progress.update(format_args!("waiting: {} s", started.elapsed().as_secs()));
        tokio::time::sleep(PAUSE).await;
    };
    drop(progress);

    let Health { brokers, partitions, offline, under_replicated, problems } = health;
    let facts = Table::of_facts(&[
        ("Healthy", &if problems.is_empty() { "yes" } else { "no" }),
        ("Brokers", &brokers),
        ("Partitions", &partitions),
        ("Offline", &offline),
        ("Under-replicated", &under_replicated),
    ]);
    let json = json!({
        "healthy": problems.is_empty(), "brokers": brokers, "partitions": partitions,
        "offline": offline, "under_replicated": under_replicated, "problems": problems,
    });
    out.show(json, &[facts])?;
    if problems.is_empty() {
        return Ok(());
    }
    Err(problems
        .into_iter()
        .fold(Failure::new(Exit::CheckFailed, "the cluster is not healthy"), Failure::advise))
}

async fn check(admin: &Admin) -> ottla_client::Result<Health> {
    let cluster = admin.describe_cluster().await?;
    let pings = ping_all(admin, &cluster).await.into_iter();
    let mut problems: Vec<_> =
        pings.filter_map(|(_, ping)| Some(ping.err()?.to_string())).collect();
    problems.extend(cluster.controller().is_none().then(|| "there is no controller".to_owned()));

    let (mut partitions, mut offline, mut lagging) = (0, Vec::new(), Vec::new());
    for topic in admin.list_topics().await? {
        partitions += topic.partitions().len();
        for partition in topic.partitions() {
            let name = || format!("{}-{}", topic.name(), partition.partition());
            offline.extend(partition.leader().is_none().then(name));
            lagging.extend((partition.in_sync().len() < partition.replicas().len()).then(name));
        }
    }
    for (names, trouble) in [(&offline, "no leader"), (&lagging, "a replica out of sync")] {
        if !names.is_empty() {
            let (count, named) =
                (counted(names.len(), "partition"), names[..names.len().min(MAX_NAMED)].join(", "));
            problems.push(format!(
                "{count} with {trouble}: {named}{}",
                if names.len() > MAX_NAMED { ", ..." } else { "" }
            ));
        }
    }
    let (brokers, offline, under_replicated) =
        (cluster.brokers().len(), offline.len(), lagging.len());
    Ok(Health { brokers, partitions, offline, under_replicated, problems })
}

async fn ping_all<'a>(
    admin: &Admin,
    cluster: &'a ClusterInfo,
) -> Vec<(&'a BrokerInfo, ottla_client::Result<Duration>)> {
    join_all(cluster.brokers().iter().map(async |broker| (broker, admin.ping(broker.id()).await)))
        .await
}
