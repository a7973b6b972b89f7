//! `ottla cluster rebalance`, `decommission` and `moves`: plan, move a few at a time, and wait.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use ottla_client::TopicPartition;
use ottla_client::admin::{Admin, Election, Reassignment, TopicInfo};
use serde_json::{Value, json};

use super::balance::{Layout, Replicas};
use super::{PAUSE, named};
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted, listed};
use crate::plan::Consent;

const UNDER_WAY: &str =
    "`ottla cluster moves` shows those under way, and takes --wait or --cancel.";

#[derive(Debug, clap::Args)]
pub(crate) struct Pace {
    /// Print the plan and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// How many partitions are copied at once, each at full speed
    #[arg(long, value_name = "N", default_value = "8")]
    parallel: NonZeroUsize,
    #[command(flatten)]
    consent: Consent,
}

/// The cluster as it is, and as it is to be.
struct Plan {
    topics: Vec<TopicInfo>,
    layout: Layout,
}

struct Step {
    partition: TopicPartition,
    from: Replicas,
    to: Replicas,
    has_leader: bool,
}

pub(super) async fn rebalance(admin: &Admin, pace: &Pace, out: Output) -> Result<(), Failure> {
    let mut plan = Plan::read(admin).await?;
    let mut kept = plan.layout.topics.iter().flatten().flatten();
    if let Some(down) = kept.find(|broker| !plan.layout.racks.contains_key(broker)) {
        let advice = format!("Start it, or run `ottla cluster decommission {down}`.");
        return Err(Failure::failed(format!("broker {down} is down")).advise(advice));
    }
    plan.layout.rebalance();
    let Some(steps) = plan.carry_out(admin, pace, out).await? else { return Ok(()) };
    let words = match steps.len() {
        0 => "The cluster is balanced already.".to_owned(),
        count => format!("Moved {}. The cluster is balanced.", counted(count, "partition")),
    };
    out.done(json!({"moves": describe(&steps)}), words)
}

pub(super) async fn decommission(
    admin: &Admin,
    broker: i32,
    pace: &Pace,
    out: Output,
) -> Result<(), Failure> {
    let mut plan = Plan::read(admin).await?;
    let is_up = plan.layout.racks.contains_key(&broker);
    plan.layout.evacuate(broker).map_err(|(topic, index)| {
        let partition = format_args!("{}-{index}", plan.topics[topic].name());
        Failure::failed(format!("no broker that is up can take its replica of {partition}"))
            .advise("Add a node first: the replication factor is never lowered.")
    })?;
    let Some(steps) = plan.carry_out(admin, pace, out).await? else { return Ok(()) };
    let words = if is_up {
        format!("Broker {broker} keeps no replica now. Stop it, then run this again to remove it.")
    } else {
        if steps.is_empty() {
            pace.consent.obtain(out, &format!("make the cluster forget broker {broker}"), None)?;
        }
        if !admin.unregister_broker(broker).await? && steps.is_empty() {
            return Err(Failure::new(
                Exit::NotFound,
                format!("the cluster has no broker {broker}"),
            ));
        }
        format!("Broker {broker} is removed.")
    };
    out.done(json!({"moves": describe(&steps), "removed": !is_up}), words)
}

pub(super) async fn show(admin: &Admin, out: Output) -> Result<(), Failure> {
    let (mut table, mut all) =
        (Table::new(&["TOPIC", "PARTITION", "REPLICAS", "ADDING", "REMOVING"]), Vec::new());
    for it in admin.reassignments().await? {
        let (topic, index) = (it.topic_partition().topic(), it.topic_partition().partition());
        let [replicas, adding, removing] = [it.replicas(), it.adding(), it.removing()];
        table.row(&[&topic, &index, &listed(replicas), &listed(adding), &listed(removing)]);
        all.push(json!({
            "topic": topic, "partition": index, "replicas": replicas, "adding": adding,
            "removing": removing,
        }));
    }
    out.show(json!({"moves": all}), &[table])
}

pub(super) async fn cancel(admin: &Admin) -> Result<(), Failure> {
    let moves = admin.reassignments().await?;
    let outcomes = admin.cancel_reassignments(moves.iter().map(|it| it.topic_partition().clone()));
    Ok(outcomes.await.into_iter().collect::<Result<(), _>>()?)
}

/// Starts `steps` in turn, with at most `parallel` moves under way, until none is.
async fn drive(admin: &Admin, steps: &[Step], parallel: usize, out: Output) -> Result<(), Failure> {
    let (mut waiting, mut progress) = (steps, out.progress());
    loop {
        let moving = admin.reassignments().await?;
        if moving.is_empty() && waiting.is_empty() {
            return Ok(());
        }
        let left = counted(moving.len() + waiting.len(), "partition");
        let names = named(moving.iter().map(Reassignment::topic_partition));
        progress.update(format_args!("{left} to go; copying {names}"));

        let next;
        (next, waiting) =
            waiting.split_at(parallel.saturating_sub(moving.len()).min(waiting.len()));
        if next.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        let outcomes = admin.relocate(next.iter().map(|it| (it.partition.clone(), it.to.clone())));
        outcomes.await.into_iter().collect::<Result<(), _>>()?;
    }
}

pub(super) async fn wait(admin: &Admin, out: Output) -> Result<(), Failure> {
    drive(admin, &[], 0, out).await
}

impl Plan {
    async fn read(admin: &Admin) -> Result<Self, Failure> {
        // A partition in motion lists its old and its new replicas, and would get them all.
        if let count @ 1.. = admin.reassignments().await?.len() {
            let message = format!("the cluster is still moving {}", counted(count, "partition"));
            return Err(Failure::failed(message).advise(UNDER_WAY));
        }
        let (cluster, topics) = (admin.describe_cluster().await?, admin.list_topics().await?);
        let replicas =
            |topic: &TopicInfo| topic.partitions().map(|it| it.replicas().into()).collect();
        let racks = cluster.brokers().iter().map(|it| (it.id(), it.rack().map(str::to_owned)));
        let layout =
            Layout { topics: topics.iter().map(replicas).collect(), racks: racks.collect() };
        Ok(Self { topics, layout })
    }

    /// Gives the steps that it took, or `None` after a dry run.
    async fn carry_out(
        &self,
        admin: &Admin,
        pace: &Pace,
        out: Output,
    ) -> Result<Option<Vec<Step>>, Failure> {
        let steps = self.steps();
        if pace.dry_run {
            let mut table = Table::new(&["TOPIC", "PARTITION", "REPLICAS", "NEW-REPLICAS"]);
            for Step { partition, from, to, .. } in &steps {
                table.row(&[
                    &partition.topic(),
                    &partition.partition(),
                    &listed(from),
                    &listed(to),
                ]);
            }
            return out
                .show(json!({"moves": describe(&steps)}), &[table, self.summary()])
                .map(|()| None);
        }
        if steps.is_empty() {
            return Ok(Some(steps));
        }
        let stuck =
            Vec::from_iter(steps.iter().filter(|it| !it.has_leader).map(|it| &it.partition));
        if !stuck.is_empty() {
            let message =
                format!("there is no leader to copy from for {}", named(stuck.into_iter()));
            let advice = "Start the broker that has the records, or elect a leader uncleanly, or delete the topic.";
            return Err(Failure::failed(message).advise(advice));
        }
        let added = |step: &Step| step.to.iter().filter(|it| !step.from.contains(it)).count();
        let (changed, copied) = (
            counted(steps.len(), "partition"),
            counted(steps.iter().map(added).sum::<usize>(), "replica"),
        );
        pace.consent.obtain(
            out,
            &format!("change {changed}, and copy {copied}"),
            Some(self.summary()),
        )?;

        let moved = drive(admin, &steps, pace.parallel.get(), out).await;
        moved.map_err(|failure| failure.partly_written().advise(UNDER_WAY))?;
        let partitions = steps.iter().map(|step| step.partition.clone());
        let outcomes = admin.elect_leaders(Election::Preferred, partitions).await;
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            out.note(format_args!("Not every preferred replica leads yet: {error}"));
        }
        Ok(Some(steps))
    }

    fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (topic, planned) in self.topics.iter().zip(&self.layout.topics) {
            let changed = topic.partitions().zip(planned).filter(|(now, to)| now.replicas() != *to);
            steps.extend(changed.map(|(now, to)| Step {
                partition: TopicPartition::new(topic.name(), now.partition()),
                from: now.replicas().into(),
                to: to.clone(),
                has_leader: now.leader().is_some(),
            }));
        }
        steps
    }

    fn summary(&self) -> Table {
        let now = self.topics.iter().flat_map(TopicInfo::partitions).map(|it| (0, it.replicas()));
        let planned = self.layout.topics.iter().flatten().map(|replicas| (1, &replicas[..]));
        let mut counts: BTreeMap<_, _> = self.layout.racks.keys().map(|&it| (it, [0; 4])).collect();
        for (column, replicas) in now.chain(planned) {
            for (at, &broker) in replicas.iter().enumerate() {
                let counts = counts.entry(broker).or_default();
                counts[column] += 1;
                counts[column + 2] += usize::from(at == 0);
            }
        }
        let mut table =
            Table::new(&["BROKER", "REPLICAS", "NEW-REPLICAS", "LEADERS", "NEW-LEADERS"]);
        for (broker, [replicas, new_replicas, leaders, new_leaders]) in &counts {
            table.row(&[broker, replicas, new_replicas, leaders, new_leaders]);
        }
        table
    }
}

fn describe(steps: &[Step]) -> Value {
    let one = |Step { partition, from, to, .. }: &Step| {
        let (topic, index) = (partition.topic(), partition.partition());
        json!({"topic": topic, "partition": index, "from": from, "to": to})
    };
    steps.iter().map(one).collect()
}
