//! `ottla cluster describe`.

use ottla_client::ErrorKind::{Authorization, Unsupported};
use ottla_client::admin::{Admin, BrokerInfo, NodeRelease, VoterInfo};
use serde_json::json;

use crate::failure::Failure;
use crate::output::{Output, Table, listed, or_dash};

pub(super) async fn run(admin: &Admin, out: Output) -> Result<(), Failure> {
    let nodes = admin.describe_nodes().await?;
    let cluster = nodes.cluster();
    let releases = match admin.upgrade_status().await {
        Ok(status) => status.nodes().to_vec(),
        // Apache Kafka does not say, and Ottla only to those who may describe the cluster.
        Err(error) if matches!(error.kind(), Unsupported | Authorization) => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let version = |id| releases.iter().find(|node| node.id() == id).map(NodeRelease::version);
    let broker_json = |broker: &BrokerInfo| {
        let (id, endpoint) = (broker.id(), broker.endpoint());
        json!({
            "id": id, "host": endpoint.host(), "port": endpoint.port(), "rack": broker.rack(),
            "version": version(id),
        })
    };
    let mut table = Table::new(&["BROKER", "ADDRESS", "RACK", "VERSION", "REACHABLE"]);
    let mut add_row = |broker: &BrokerInfo, reachable: &str| {
        table.row(&[
            &broker.id(),
            broker.endpoint(),
            &or_dash(broker.rack()),
            &or_dash(version(broker.id())),
            &reachable,
        ]);
    };

    let mut live = Vec::new();
    for (broker, ping) in cluster.brokers().iter().zip(admin.ping_all(cluster).await) {
        let ping_ms = ping.map(|time| time.as_micros() as f64 / 1000.0);
        match &ping_ms {
            Ok(ms) => add_row(broker, &format!("yes, in {ms:.1} ms")),
            Err(error) => add_row(broker, &format!("no: {error}")),
        }
        let mut json = broker_json(broker);
        json["reachable"] = json!(ping_ms.is_ok());
        json["ping_ms"] = json!(ping_ms.as_ref().ok());
        json["error"] = json!(ping_ms.err().map(|error| error.to_string()));
        live.push(json);
    }

    let mut down = Vec::new();
    for broker in nodes.fenced() {
        add_row(broker, "no: it is down, or still starting");
        down.push(broker_json(broker));
    }
    for voter in nodes.unregistered_voters() {
        let id = voter.id();
        if voter.is_down() {
            table.row(&[&id, &"-", &"-", &"-", &"no: it is a voter that is down"]);
            down.push(json!({"id": id, "host": null, "port": null, "rack": null, "version": null}));
        } else {
            table.row(&[&id, &"-", &"-", &"-", &"it is a voter, and not registered as a broker"]);
        }
    }

    let controller = nodes.controller();
    if let (Err(error), None) = (nodes.quorum(), controller) {
        out.note(format_args!("The controller is not known: {error}"));
    }
    let quorum = nodes.quorum().ok();
    let voters = quorum.map(|it| Vec::from_iter(it.voters().iter().map(VoterInfo::id)));
    let summary = Table::key_values(&[
        ("Cluster", &or_dash(cluster.id())),
        ("Controller", &or_dash(controller)),
        ("Voters", &or_dash(voters.as_deref().map(listed))),
    ]);
    let json = json!({
        "id": cluster.id(), "controller": controller, "voters": voters, "brokers": live,
        "down": down,
    });
    out.show(json, &[summary, table])
}
