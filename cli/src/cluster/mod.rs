//! `ottla cluster`.

mod balance;
mod health;
mod moves;
mod nodes;
mod strays;

use std::time::Duration;

use futures_util::future::join_all;
use ottla_client::TopicPartition;
use ottla_client::admin::{Admin, BrokerInfo, ClusterInfo, VoterInfo};
use serde_json::json;

use self::nodes::{Nodes, is_silent};
use crate::failure::Failure;
use crate::output::{Output, Table, listed, or_dash};
use crate::position::duration;
use crate::remote::Remote;

const PAUSE: Duration = Duration::from_millis(250);
/// How many partitions a problem names. It counts them all.
const MAX_NAMED: usize = 5;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show the controller and every node, and which brokers can be reached from here
    Describe,
    /// Check that every node is up, and every partition has a leader and all replicas in sync
    Health {
        /// Keep checking for this long, until it is healthy
        #[arg(long, value_name = "TIME", value_parser = duration)]
        wait: Option<Duration>,
    },
    /// Spread replicas and leaders evenly over the brokers and racks, as after adding a node
    Rebalance(moves::Pace),
    /// Move every replica off a broker, and remove the broker if it is down
    Decommission {
        /// Its node id
        broker: i32,
        #[command(flatten)]
        pace: moves::Pace,
    },
    /// Show the partitions whose replicas are being moved
    Moves {
        /// First give them back the replicas that they had
        #[arg(long)]
        cancel: bool,
        /// First wait until there are none
        #[arg(long)]
        wait: bool,
    },
    /// Show, adopt or delete the logs that brokers have set aside
    Strays {
        #[command(subcommand)]
        action: Option<strays::Action>,
    },
}

pub(crate) async fn run(command: Command, remote: &Remote, out: Output) -> Result<(), Failure> {
    let admin = async || remote.connect().await.map(|client| client.admin());
    match command {
        Command::Describe => describe(&admin().await?, out).await,
        Command::Health { wait } => health::run(remote, wait.unwrap_or_default(), out).await,
        Command::Rebalance(pace) => moves::rebalance(&admin().await?, &pace, out).await,
        Command::Decommission { broker, pace } => {
            moves::decommission(&admin().await?, broker, &pace, out).await
        }
        Command::Strays { action } => {
            strays::run(&admin().await?, action.unwrap_or(strays::Action::List), out).await
        }
        Command::Moves { cancel, wait } => {
            let admin = admin().await?;
            if cancel {
                moves::cancel(&admin).await?;
            }
            if wait {
                moves::wait(&admin, out).await?;
            }
            moves::show(&admin, out).await
        }
    }
}

async fn describe(admin: &Admin, out: Output) -> Result<(), Failure> {
    let nodes = Nodes::read(admin).await?;
    let (mut table, mut brokers) =
        (Table::new(&["BROKER", "ADDRESS", "RACK", "REACHABLE"]), Vec::new());
    for (broker, ping) in ping_all(admin, &nodes.cluster).await {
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
    let mut down = Vec::new();
    for broker in &nodes.fenced {
        let (id, endpoint, rack) = (broker.id(), broker.endpoint(), broker.rack());
        table.row(&[&id, endpoint, &or_dash(rack), &"no: it is down, or still starting"]);
        down.push(
            json!({"id": id, "host": endpoint.host(), "port": endpoint.port(), "rack": rack}),
        );
    }
    for voter in nodes.other_voters() {
        let id = voter.id();
        if is_silent(voter) {
            table.row(&[&id, &"-", &"-", &"no: it is a voter that is down"]);
            down.push(json!({"id": id, "host": null, "port": null, "rack": null}));
        } else {
            table.row(&[&id, &"-", &"-", &"it is a voter, and not registered as a broker"]);
        }
    }
    let (id, controller) = (nodes.cluster.id(), nodes.controller());
    if let (Err(error), None) = (&nodes.quorum, controller) {
        out.note(format_args!("The controller is not known: {error}"));
    }
    let voters = Vec::from_iter(nodes.voters().iter().map(VoterInfo::id));
    let voters = nodes.quorum.is_ok().then_some(voters);
    let facts = Table::of_facts(&[
        ("Cluster", &or_dash(id)),
        ("Controller", &or_dash(controller)),
        ("Voters", &or_dash(voters.as_deref().map(listed))),
    ]);
    let json = json!({
        "id": id, "controller": controller, "voters": voters, "brokers": brokers, "down": down,
    });
    out.show(json, &[facts, table])
}

async fn ping_all<'a>(
    admin: &Admin,
    cluster: &'a ClusterInfo,
) -> Vec<(&'a BrokerInfo, ottla_client::Result<Duration>)> {
    join_all(cluster.brokers().iter().map(async |broker| (broker, admin.ping(broker.id()).await)))
        .await
}

fn named<'a>(partitions: impl ExactSizeIterator<Item = &'a TopicPartition>) -> String {
    let more = if partitions.len() > MAX_NAMED { ", ..." } else { "" };
    let names: Vec<_> = partitions.take(MAX_NAMED).map(TopicPartition::to_string).collect();
    names.join(", ") + more
}
