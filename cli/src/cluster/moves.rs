//! `ottla cluster rebalance`, `decommission` and `moves`.

use std::num::NonZeroUsize;

use indicatif::ProgressBar;
use ottla_client::admin::{Admin, LoadChange, PlannedMove, ReassignmentPlan, ReassignmentProgress};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::failure::{Exit, Failure, SEE_MOVES};
use crate::output::{Output, Table, counted, listed};

/// How many of the moves under way the progress bar names.
const NAMED_MOVES: usize = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct PlanArgs {
    /// Print the plan and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// How many partitions are copied at once, each at full speed. 128 of up to 1 MiB count as one
    #[arg(long, value_name = "N", default_value = "8")]
    parallel: NonZeroUsize,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn rebalance(admin: &Admin, args: &PlanArgs, out: Output) -> Result<(), Failure> {
    let plan = admin.plan_rebalance().await?;
    if args.dry_run {
        return show_plan(&plan, out);
    }
    apply(&plan, args, out).await?;
    let message = match plan.moves().len() {
        0 => "The cluster is balanced already.".to_owned(),
        count => format!("Moved {}. The cluster is balanced.", counted(count, "partition")),
    };
    out.done(json!({"moves": moves_json(&plan)}), message)
}

pub(super) async fn decommission(
    admin: &Admin,
    broker: i32,
    args: &PlanArgs,
    out: Output,
) -> Result<(), Failure> {
    let plan = admin.plan_decommission(broker).await?;
    if args.dry_run {
        return show_plan(&plan, out);
    }
    apply(&plan, args, out).await?;
    let is_live = plan.is_live(broker);
    let message = if is_live {
        format!("Broker {broker} keeps no replica now. Stop it, then run this again to remove it.")
    } else {
        let was_empty = plan.moves().is_empty();
        if was_empty {
            args.confirmation.ask(
                out,
                &format!("make the cluster forget broker {broker}"),
                None,
            )?;
        }
        if !admin.unregister_broker(broker).await? && was_empty {
            let message = format!("the cluster has no broker {broker}");
            return Err(Failure::new(Exit::NotFound, message));
        }
        format!("Broker {broker} is removed.")
    };
    out.done(json!({"moves": moves_json(&plan), "removed": !is_live}), message)
}

pub(super) async fn show(admin: &Admin, out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["TOPIC", "PARTITION", "REPLICAS", "ADDING", "REMOVING"]);
    let mut json = Vec::new();
    for it in admin.reassignments().await? {
        let (topic, index) = (it.topic_partition().topic(), it.topic_partition().partition());
        let [replicas, adding, removing] = [it.replicas(), it.adding(), it.removing()];
        table.row(&[&topic, &index, &listed(replicas), &listed(adding), &listed(removing)]);
        json.push(json!({
            "topic": topic, "partition": index, "replicas": replicas, "adding": adding,
            "removing": removing,
        }));
    }
    out.show(json!({"moves": json}), &[table])
}

pub(super) async fn cancel(admin: &Admin) -> Result<(), Failure> {
    let moves = admin.reassignments().await?;
    let outcomes = admin.cancel_reassignments(moves.iter().map(|it| it.topic_partition().clone()));
    Ok(outcomes.await.into_iter().collect::<Result<(), _>>()?)
}

pub(super) async fn wait(admin: &Admin, out: Output) -> Result<(), Failure> {
    let bar = out.progress().moves();
    Ok(admin.wait_for_reassignments(|progress| draw(&bar, progress)).await?)
}

async fn apply(plan: &ReassignmentPlan, args: &PlanArgs, out: Output) -> Result<(), Failure> {
    if plan.moves().is_empty() {
        return Ok(());
    }
    plan.check()?;
    let changed = counted(plan.moves().len(), "partition");
    let copied = counted(plan.replicas_to_copy(), "replica");
    let action = format!("change {changed}, and copy {copied}");
    args.confirmation.ask(out, &action, Some(loads_table(plan)))?;

    let bar = out.progress().moves();
    let applied = plan.apply(args.parallel, |progress| draw(&bar, progress)).await;
    bar.finish_and_clear();
    applied.map_err(|error| Failure::from(error).partly_written().advise(SEE_MOVES))?;
    if let Err(error) = plan.elect_preferred_leaders().await {
        out.note(format_args!("Not every preferred replica leads yet: {error}"));
    }
    Ok(())
}

fn draw(bar: &ProgressBar, ReassignmentProgress { running, queued, .. }: ReassignmentProgress<'_>) {
    let left = (running.len() + queued) as u64;
    // Somebody else may start moves meanwhile.
    let total = bar.length().unwrap_or(0).max(left);
    let names =
        Vec::from_iter(running.iter().take(NAMED_MOVES).map(|it| it.topic_partition().to_string()));
    bar.set_length(total);
    bar.set_position(total - left);
    bar.set_message(names.join(", "));
}

fn show_plan(plan: &ReassignmentPlan, out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["TOPIC", "PARTITION", "REPLICAS", "NEW-REPLICAS"]);
    for it in plan.moves() {
        let (topic, index) = (it.topic_partition().topic(), it.topic_partition().partition());
        table.row(&[&topic, &index, &listed(it.from()), &listed(it.to())]);
    }
    out.show(json!({"moves": moves_json(plan)}), &[table, loads_table(plan)])
}

fn loads_table(plan: &ReassignmentPlan) -> Table {
    let mut table = Table::new(&["BROKER", "REPLICAS", "NEW-REPLICAS", "LEADERS", "NEW-LEADERS"]);
    for (broker, LoadChange { before, after, .. }) in plan.loads() {
        table.row(&[broker, &before.replicas, &after.replicas, &before.leaders, &after.leaders]);
    }
    table
}

fn moves_json(plan: &ReassignmentPlan) -> Value {
    let one = |it: &PlannedMove| {
        let (topic, index) = (it.topic_partition().topic(), it.topic_partition().partition());
        json!({"topic": topic, "partition": index, "from": it.from(), "to": it.to()})
    };
    plan.moves().iter().map(one).collect()
}
