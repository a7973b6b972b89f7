//! `ottla cluster health`, which names the replica behind each trouble.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_client::ErrorKind::{Authorization, Unsupported};
use ottla_client::TopicPartition;
use ottla_client::admin::{Admin, BrokerInfo, ClusterInfo, PartitionInfo, StrayLog};
use serde_json::json;

use super::nodes::Nodes;
use super::{PAUSE, named, ping_all};
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted};
use crate::remote::Remote;

struct Health {
    brokers: usize,
    partitions: usize,
    offline: usize,
    under_replicated: usize,
    problems: Vec<String>,
}

/// Why a replica is out of sync.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Down,
    Unusable,
    Behind,
}

pub(super) async fn run(remote: &Remote, wait: Duration, out: Output) -> Result<(), Failure> {
    let (started, admin) = (Instant::now(), remote.builder(&[])?.connect_lazy()?.admin());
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
    let nodes = Nodes::read(admin).await?;
    let (mut problems, mut moves) = (nodes.quorum_problems(admin).await?, Vec::new());
    let has_quorum = problems.is_empty() || nodes.quorum.is_ok();
    let Nodes { cluster, fenced, .. } = nodes;
    problems.extend(cluster.controller().is_none().then(|| "there is no controller".to_owned()));
    for (broker, ping) in ping_all(admin, &cluster).await {
        if ping.is_ok() {
            problems.extend(strays(admin, broker.id()).await);
        }
        match ping {
            Err(error) => problems.push(error.to_string()),
            // It takes a working quorum to answer this.
            Ok(_) if has_quorum && cluster.controller() == Some(broker.id()) => {
                match admin.reassignments().await {
                    Ok(found) => moves = found,
                    Err(error) if [Authorization, Unsupported].contains(&error.kind()) => {}
                    Err(error) => problems.push(format!("the controller does not answer: {error}")),
                }
            }
            Ok(_) => {}
        }
    }
    let adding: BTreeMap<_, _> =
        moves.iter().map(|it| (it.topic_partition(), it.adding())).collect();

    let (mut partitions, mut under_replicated, mut offline) = (0, 0, Vec::new());
    let mut troubles = BTreeMap::<_, Vec<_>>::new();
    for topic in admin.list_topics().await? {
        partitions += topic.partitions().len();
        for partition in topic.partitions() {
            let name = TopicPartition::new(topic.name(), partition.partition());
            let adding = adding.get(&name).copied().unwrap_or_default();
            let owed = || partition.replicas().iter().filter(|it| !adding.contains(it));
            under_replicated += usize::from(owed().any(|it| !partition.in_sync().contains(it)));
            for &broker in partition.replicas() {
                let is_excused = |it: &Trouble| *it == Trouble::Behind && adding.contains(&broker);
                if let Some(trouble) =
                    trouble(&cluster, partition, broker).filter(|it| !is_excused(it))
                {
                    troubles.entry((broker, trouble)).or_default().push(name.clone());
                }
            }
            offline.extend(partition.leader().is_none().then_some(name));
        }
    }
    if !offline.is_empty() {
        let count = counted(offline.len(), "partition");
        problems.push(format!("{count} with no leader: {}", named(offline.iter())));
    }
    for broker in fenced.iter().map(BrokerInfo::id) {
        if !troubles.contains_key(&(broker, Trouble::Down)) {
            problems.push(format!(
                "broker {broker} is down or still starting; if it is gone for good, run \
                 `ottla cluster decommission {broker}`"
            ));
        }
    }
    for ((broker, trouble), names) in troubles {
        let (count, names) = (counted(names.len(), "replica"), named(names.iter()));
        problems.push(match trouble {
            Trouble::Down => format!("broker {broker} is down, with {count}: {names}"),
            Trouble::Unusable => format!("broker {broker} cannot use the log of {count}: {names}"),
            Trouble::Behind => format!("broker {broker} is out of sync in {count}: {names}"),
        });
    }
    let (brokers, offline) = (cluster.brokers().len(), offline.len());
    Ok(Health { brokers, partitions, offline, under_replicated, problems })
}

/// What the broker has set aside, as far as this user may know.
async fn strays(admin: &Admin, broker: i32) -> Option<String> {
    let mut names: Vec<_> = match admin.stray_logs(broker).await {
        Ok(strays) => strays.iter().map(StrayLog::topic_partition).collect(),
        Err(error) if [Authorization, Unsupported].contains(&error.kind()) => return None,
        Err(error) => return Some(error.to_string()),
    };
    names.sort();
    let (count, listed) = (counted(names.len(), "log"), named(names.iter()));
    (!names.is_empty()).then(|| {
        format!("broker {broker} has {count} set aside: {listed}; see `ottla cluster strays`")
    })
}

/// With no leader, a replica that is up and sound has nobody to catch up with, and is not to blame.
fn trouble(cluster: &ClusterInfo, partition: PartitionInfo<'_>, broker: i32) -> Option<Trouble> {
    if cluster.brokers().iter().all(|live| live.id() != broker) {
        Some(Trouble::Down)
    } else if partition.offline().contains(&broker) {
        Some(Trouble::Unusable)
    } else {
        let is_behind = partition.leader().is_some() && !partition.in_sync().contains(&broker);
        is_behind.then_some(Trouble::Behind)
    }
}
