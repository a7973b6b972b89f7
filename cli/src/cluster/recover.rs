//! The flags and the words of `ottla cluster recover`. The binary carries it out, since it works on
//! a node's own files. `ottla cluster resume-cleanup` is a recovery's last step.

use std::fmt::Display;

use chrono::{DateTime, SecondsFormat};
use ottla_client::admin::Admin;
use ottla_controller::RecoveryPlan;
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::failure::Failure;
use crate::output::{Output, Table};
use crate::{NodeArgs, Options};

/// Further partitions are only counted. The JSON has them all.
const MAX_NAMED: usize = 20;

/// Names a stopped node, by the flags that `ottla serve` was given.
#[derive(Debug, clap::Args)]
pub struct RecoverArgs {
    /// The surviving node.
    #[command(flatten)]
    pub node: NodeArgs,

    /// The voters that do not answer because they are gone for good
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    pub lost: Vec<i32>,

    /// Show what may be lost, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    #[command(flatten)]
    confirmation: Confirmation,
}

impl RecoverArgs {
    /// Shows `plan`, asks, and only then awaits `carry_out`.
    pub async fn run(
        &self,
        options: &Options,
        plan: &RecoveryPlan,
        carry_out: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let (out, node) = (Output::new(options.json, options.quiet), plan.node);
        if self.dry_run {
            return out.show(to_json(plan, false), &[table(plan)]);
        }
        if !plan.is_done {
            let action = format!(
                "make node {node} the only voter, and discard all that only the lost voters held"
            );
            self.confirmation.ask(out, &action, Some(table(plan)))?;
        }
        carry_out.await?;
        let state = if plan.is_done { "was recovered already" } else { "is now the only voter" };
        let message = format!(
            "node {node} {state}; start it, and the other nodes join it; then check the topics' \
             settings, and run `ottla cluster resume-cleanup`"
        );
        out.done(to_json(plan, !plan.is_done), message)
    }
}

pub(super) async fn resume_cleanup(
    admin: &Admin,
    confirmation: &Confirmation,
    out: Output,
) -> Result<(), Failure> {
    let action =
        "let retention and compaction delete records, by the settings that each topic has now";
    confirmation.ask(out, action, None)?;
    admin.resume_cleanup().await?;
    out.done(json!({"cleanup_paused": false}), "retention and compaction are resumed")
}

fn table(plan: &RecoveryPlan) -> Table {
    let mut facts = vec![("Cluster", plan.cluster.to_string())];
    if plan.is_done {
        facts.push(("Left to do", format!("nothing, as node {} was recovered already", plan.node)));
    } else {
        let until = changed_at(plan)
            .unwrap_or_else(|| "its last whole entry, whose time is unknown".to_owned());
        facts.push(("Lost voters", some_of(plan.lost_voters.iter().map(ToString::to_string))));
        facts.push(("Metadata kept", format!("as of {until}")));
        facts.push(("Topics kept", plan.topics.to_string()));
        facts.extend(plan.damage.iter().map(|damage| ("Damage", damage.clone())));
        let later = "later changes to topics, settings, users, ACLs and quotas, and records that \
                     only the lost voters had";
        facts.push(("May be lost", later.to_owned()));
        for (name, has_replica) in [("Not in sync here", true), ("No replica left", false)] {
            let all =
                plan.partitions.iter().filter(|it| it.replicas_left.is_empty() != has_replica);
            facts.push((name, some_of(all.map(|it| format!("{}-{}", it.topic, it.index)))));
        }
    }
    Table::key_values(&Vec::from_iter(facts.iter().map(|(name, it)| (*name, it as &dyn Display))))
}

fn to_json(plan: &RecoveryPlan, has_changed: bool) -> Value {
    let partitions = plan.partitions.iter().map(|it| {
        let left = Vec::from_iter(it.replicas_left.iter().map(|node| node.get()));
        json!({"topic": it.topic, "partition": it.index, "replicas_left": left})
    });
    json!({
        "cluster_id": plan.cluster.to_string(),
        "node": plan.node.get(),
        "changed": has_changed,
        "already_recovered": plan.is_done,
        "position": plan.position,
        "topics": plan.topics,
        "last_change": changed_at(plan),
        "damage": plan.damage,
        "lost_voters": Vec::from_iter(plan.lost_voters.iter().map(|node| node.get())),
        "partitions_at_risk": Vec::from_iter(partitions),
    })
}

fn changed_at(plan: &RecoveryPlan) -> Option<String> {
    let time = DateTime::from_timestamp_millis(plan.changed_at_ms?)?;
    Some(time.to_rfc3339_opts(SecondsFormat::Secs, true))
}

fn some_of(mut items: impl Iterator<Item = String>) -> String {
    let named = Vec::from_iter(items.by_ref().take(MAX_NAMED)).join(", ");
    match items.count() {
        0 if named.is_empty() => "none".to_owned(),
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
