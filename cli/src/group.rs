//! `ottla group`.

use ottla_client::Start;
use ottla_client::admin::{Admin, GroupInfo, PartitionLag};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connection::ConnectionArgs;
use crate::failure::{Exit, Failure};
use crate::offset_changes;
use crate::output::{Output, Table, counted, or_dash};
use crate::position::position;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the groups
    List,
    /// Show a group's members, and its lag in records and in seconds
    Describe {
        group: String,
        /// Exit with 6 if it has more than N records to read, in all its partitions together
        #[arg(long, value_name = "N")]
        max_lag: Option<u64>,
    },
    /// Move the offsets of a group that has no members
    Reset(Reset),
    /// Delete a group that has no members, with its offsets
    Delete {
        group: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Reset {
    group: String,

    /// The topic in which they move
    #[arg(long)]
    topic: String,

    /// The next record to read: start, end, an offset, end-10, 15m-ago or 2026-01-31T09:00:00Z
    #[arg(long, value_name = "POS", value_parser = position)]
    to: Start,

    /// Only these partitions
    #[arg(short, long, value_name = "N,..", value_delimiter = ',')]
    partition: Vec<i32>,

    #[command(flatten)]
    confirmation: Confirmation,
}

pub(crate) async fn run(
    command: Command,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    let admin = &connection.connect().await?.admin();
    match command {
        Command::List => list(admin, out).await,
        Command::Describe { group, max_lag } => describe(admin, &group, max_lag, out).await,
        Command::Reset(args) => reset(admin, args, out).await,
        Command::Delete { group, confirmation } => delete(admin, &group, confirmation, out).await,
    }
}

async fn list(admin: &Admin, out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["GROUP", "STATE", "PROTOCOL"]);
    let mut json = Vec::new();
    for group in admin.list_groups().await? {
        table.row(&[&group.id(), &or_dash(group.state()), &or_dash(group.protocol())]);
        json.push(
            json!({"group": group.id(), "state": group.state(), "protocol": group.protocol()}),
        );
    }
    out.show(json!({"groups": json}), &[table])
}

async fn describe(
    admin: &Admin,
    id: &str,
    max_lag: Option<u64>,
    out: Output,
) -> Result<(), Failure> {
    let (group, lags) = tokio::try_join!(admin.describe_group(id), admin.group_lag(id))?;
    let total = PartitionLag::total(&lags);
    let summary = Table::key_values(&[
        ("Group", &id),
        ("State", &group.state()),
        ("Protocol", &group.protocol()),
        ("Assignor", &or_dash(group.assignor())),
        ("Lag", &or_dash(total)),
    ]);
    let (members, members_json) = members(&group);
    let (partitions, partitions_json) = partitions(&lags);
    let json = json!({
        "group": id, "state": group.state(), "protocol": group.protocol(),
        "assignor": group.assignor(), "lag": total, "members": members_json,
        "partitions": partitions_json,
    });
    out.show(json, &[summary, partitions, members])?;

    let past_the_end = lags.iter().find(|lag| lag.is_past_the_end()).map(|lag| {
        format!(
            "has committed past the end of {}, as after a restore, and would skip new records; run \
             `ottla group reset`",
            lag.topic_partition()
        )
    });
    let problem = match (max_lag, total) {
        (None, _) => {
            past_the_end.inspect(|problem| out.note(format_args!("group {id:?} {problem}")));
            return Ok(());
        }
        _ if let Some(problem) = past_the_end => problem,
        (Some(_), None) => "has a partition with no leader, so its lag is unknown".to_owned(),
        (Some(most), Some(total)) if total.unsigned_abs() > most => {
            format!("is {} behind, and --max-lag is {most}", counted(total, "record"))
        }
        _ => return Ok(()),
    };
    Err(Failure::new(Exit::CheckFailed, format!("group {id:?} {problem}")))
}

fn partitions(lags: &[PartitionLag]) -> (Table, Vec<Value>) {
    let mut table =
        Table::new(&["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAG-SECONDS", "MEMBER"]);
    let mut json = Vec::new();
    for lag in lags {
        let seconds = lag.time_lag().map(|time| time.as_millis() as f64 / 1000.0);
        table.row(&[
            &lag.topic(),
            &lag.partition(),
            &or_dash(lag.committed()),
            &or_dash(lag.end()),
            &or_dash(lag.lag()),
            &or_dash(seconds.map(|seconds| format!("{seconds:.1}"))),
            &or_dash(lag.member()),
        ]);
        json.push(json!({
            "topic": lag.topic(), "partition": lag.partition(), "committed": lag.committed(),
            "start": lag.start(), "end": lag.end(), "lag": lag.lag(), "lag_seconds": seconds,
            "member": lag.member(),
        }));
    }
    (table, json)
}

fn members(group: &GroupInfo) -> (Table, Vec<Value>) {
    let mut table = Table::new(&["MEMBER", "CLIENT", "HOST", "INSTANCE", "PARTITIONS"]);
    let mut json = Vec::new();
    for member in group.members() {
        let id = member.id();
        let client = member.client_id();
        let host = member.host();
        let instance = member.instance_id();
        table.row(&[&id, &client, &host, &or_dash(instance), &member.partitions().len()]);
        let owned = member
            .partitions()
            .iter()
            .map(|it| json!({"topic": it.topic(), "partition": it.partition()}));
        json.push(json!({
            "member": id, "client_id": client, "host": host, "instance_id": instance,
            "partitions": owned.collect::<Value>(),
        }));
    }
    (table, json)
}

async fn reset(admin: &Admin, args: Reset, out: Output) -> Result<(), Failure> {
    let Reset { group, topic, to, partition, confirmation } = args;
    let mut reset = admin.plan_offset_reset(&group, &topic, to).await?;
    if !partition.is_empty() {
        reset = reset.only(&partition)?;
    }
    let action = format!("move the offsets of group {group:?} in topic {topic:?}");
    confirmation.ask(out, &action, Some(offset_changes::table("OFFSET", reset.changes())))?;
    reset.apply().await?;
    let partitions = offset_changes::json(reset.changes());
    let json = json!({"group": group, "topic": topic, "partitions": partitions});
    out.done(json, format_args!("reset group {group:?}"))
}

async fn delete(
    admin: &Admin,
    id: &str,
    confirmation: Confirmation,
    out: Output,
) -> Result<(), Failure> {
    let (group, offsets) = tokio::try_join!(admin.describe_group(id), admin.committed_offsets(id))?;
    if !group.members().is_empty() {
        let members = counted(group.members().len(), "member");
        return Err(Failure::failed(format!(
            "group {id:?} has {members}: stop its consumers first"
        )));
    }
    let action =
        format!("delete group {id:?}, with its offsets in {}", counted(offsets.len(), "partition"));
    confirmation.ask(out, &action, None)?;
    admin.delete_group(id).await?;
    out.done(json!({"group": id, "deleted": true}), format_args!("deleted group {id:?}"))
}
