//! `ottla cluster upgrade`.

use ottla_client::admin::{Admin, NodeRelease, UpgradeStatus};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::failure::Failure;
use crate::output::{Output, Table, listed};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Action {
    /// Show each node's version, and what is left to do, which is the default
    Status,
    /// Raise the cluster's format level once every node is upgraded. No node can go back afterwards
    Finalize(Confirmation),
}

pub(super) async fn run(admin: &Admin, action: Action, out: Output) -> Result<(), Failure> {
    let status = admin.upgrade_status().await?;
    match action {
        Action::Status => show(&status, out),
        Action::Finalize(confirmation) => finalize(admin, &status, &confirmation, out).await,
    }
}

fn show(status: &UpgradeStatus, out: Output) -> Result<(), Failure> {
    let (state, next_step) = progress(status);
    let summary =
        Table::key_values(&[("Format level", &status.format_level()), ("Next step", &next_step)]);
    let json = json!({
        "format_level": status.format_level(), "newest_level": status.newest_level(),
        "state": state, "nodes": Vec::from_iter(status.nodes().iter().map(node_json)),
    });
    out.show(json, &[summary, table(status)])
}

/// The state for scripts, and the next step for people.
fn progress(status: &UpgradeStatus) -> (&'static str, String) {
    let behind = Vec::from_iter(status.nodes_to_upgrade().map(NodeRelease::id));
    let down = Vec::from_iter(status.nodes().iter().filter(|it| !it.is_up()).map(NodeRelease::id));
    if !behind.is_empty() {
        ("upgrading", format!("upgrade these nodes: {}", listed(&behind)))
    } else if status.newest_level() == status.format_level() {
        ("finalized", "none, as there is no newer format level to finalize".to_owned())
    } else if !down.is_empty() {
        ("upgrading", format!("start these nodes: {}", listed(&down)))
    } else {
        ("ready", "ottla cluster upgrade finalize".to_owned())
    }
}

async fn finalize(
    admin: &Admin,
    status: &UpgradeStatus,
    confirmation: &Confirmation,
    out: Output,
) -> Result<(), Failure> {
    let (from, to) = (status.format_level(), status.newest_level());
    let json = json!({"format_level": to, "previous_level": from});
    if from == to {
        return out.done(json, format_args!("nothing to finalize: no node has a level above {to}"));
    }
    admin.check_upgrade(to).await?;
    let action = format!(
        "raise the format level from {from} to {to} for good, so that no node can go back to its \
         earlier release"
    );
    confirmation.ask(out, &action, Some(table(status)))?;
    admin.finalize_upgrade(to).await?;
    out.done(json, format_args!("the format level is now {to}"))
}

fn table(status: &UpgradeStatus) -> Table {
    let mut table = Table::new(&["NODE", "VERSION", "MIN-LEVEL", "MAX-LEVEL", "UP"]);
    for node in status.nodes() {
        let (levels, up) = (node.format_levels(), if node.is_up() { "yes" } else { "no" });
        table.row(&[&node.id(), &node.version(), levels.start(), levels.end(), &up]);
    }
    table
}

fn node_json(node: &NodeRelease) -> Value {
    let levels = node.format_levels();
    json!({
        "id": node.id(), "version": node.version(), "min_level": levels.start(),
        "max_level": levels.end(), "up": node.is_up(),
    })
}
