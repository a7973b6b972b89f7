//! `ottla topic`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ottla_client::Start;
use ottla_client::admin::{Admin, Creation, PartitionOffsets, Setting, SettingSource, TopicInfo};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connection::{ConnectionArgs, pair};
use crate::failure::Failure;
use crate::offset_changes;
use crate::output::{Output, Table, counted, listed, or_dash};
use crate::position::position;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the topics
    List {
        /// Include the cluster's own topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe {
        topic: String,
        /// Include the settings that it takes from the broker
        #[arg(long)]
        all: bool,
    },
    /// Create a topic
    Create(Create),
    /// Change a topic's settings, or add partitions
    Alter(Alter),
    /// Delete a topic's oldest records
    Trim(Trim),
    /// Discard the damaged records of a partition that no replica has whole
    DiscardDamaged(DiscardDamaged),
    /// Delete a topic with all its records
    Delete {
        topic: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Create {
    topic: String,

    /// How many partitions it has [default: the broker's num.partitions]
    #[arg(long, value_name = "N")]
    partitions: Option<i32>,

    /// How many brokers hold each [default: the broker's default.replication.factor]
    #[arg(long, value_name = "N")]
    replicas: Option<i16>,

    /// A setting, such as retention.ms=86400000; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,

    /// If it exists already, leave it as it is and succeed
    #[arg(long)]
    if_missing: bool,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Alter {
    topic: String,

    /// Add partitions until there are N. Most keys then go to another partition
    #[arg(long, value_name = "N", group = "change")]
    partitions: Option<i32>,

    /// Give it a setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, group = "change")]
    set: Vec<(String, String)>,

    /// Return a setting to the broker's value; may be repeated
    #[arg(long, value_name = "KEY", group = "change")]
    unset: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Trim {
    topic: String,

    /// The first record to keep: an offset, end, end-10, 15m-ago or 2026-01-31T09:00:00Z
    #[arg(long, value_name = "POS", value_parser = position)]
    before: Start,

    /// Only these partitions
    #[arg(short, long, value_name = "N,..", value_delimiter = ',')]
    partition: Vec<i32>,

    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Debug, clap::Args)]
pub(crate) struct DiscardDamaged {
    topic: String,

    /// The partition that `ottla cluster health` names
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: i32,

    /// Go ahead even though a replica that may have the records whole is down
    #[arg(long)]
    ignore_unavailable_replicas: bool,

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
        Command::List { all } => list(admin, all, out).await,
        Command::Describe { topic, all } => describe(admin, &topic, all, out).await,
        Command::Create(args) => create(admin, args, out).await,
        Command::Alter(args) => alter(admin, args, out).await,
        Command::Trim(args) => trim(admin, args, out).await,
        Command::DiscardDamaged(args) => discard_damaged(admin, args, out).await,
        Command::Delete { topic, confirmation } => delete(admin, &topic, confirmation, out).await,
    }
}

async fn list(admin: &Admin, all: bool, out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["TOPIC", "PARTITIONS", "REPLICAS"]);
    let mut json = Vec::new();
    for topic in admin.list_topics().await?.iter().filter(|topic| all || !topic.is_internal()) {
        let name = topic.name();
        let partitions = topic.partitions().len();
        let replicas = replicas(topic);
        table.row(&[&name, &partitions, &replicas]);
        json.push(json!({
            "topic": name, "partitions": partitions, "replicas": replicas,
            "internal": topic.is_internal(),
        }));
    }
    out.show(json!({"topics": json}), &[table])
}

async fn describe(admin: &Admin, name: &str, all: bool, out: Output) -> Result<(), Failure> {
    let topic = admin.describe_topic(name).await?;
    let (offsets, settings) =
        tokio::try_join!(admin.topic_offsets(name), admin.topic_settings(name))?;
    // As Kafka's tools print it.
    let id = topic.id().map(|id| URL_SAFE_NO_PAD.encode(id));
    let summary = Table::key_values(&[
        ("Topic", &name),
        ("Id", &or_dash(id.as_ref())),
        ("Partitions", &topic.partitions().len()),
        ("Replicas", &replicas(&topic)),
    ]);
    let (partitions, partitions_json) = partitions(&topic, &offsets);

    let mut shown = Table::new(&["SETTING", "VALUE", "SOURCE"]);
    let mut settings_json = Vec::new();
    for setting in &settings {
        if all || setting.source() == SettingSource::Topic {
            shown.row(&[&setting.key(), &or_dash(setting.value()), &or_dash(source(setting))]);
        }
        settings_json.push(
            json!({"key": setting.key(), "value": setting.value(), "source": source(setting)}),
        );
    }
    let json = json!({
        "topic": name, "id": id, "internal": topic.is_internal(),
        "partitions": partitions_json, "settings": settings_json,
    });
    out.show(json, &[summary, partitions, shown])
}

fn partitions(topic: &TopicInfo, offsets: &[PartitionOffsets]) -> (Table, Vec<Value>) {
    let offsets: BTreeMap<_, _> =
        offsets.iter().map(|range| (range.topic_partition().partition(), range)).collect();
    let mut table = Table::new(&["PARTITION", "LEADER", "REPLICAS", "ISR", "START", "END"]);
    let mut json = Vec::new();
    for partition in topic.partitions() {
        let (index, leader) = (partition.partition(), partition.leader());
        let (replicas, isr) = (partition.replicas(), partition.isr());
        let (start, end) = offsets.get(&index).map(|range| (range.start(), range.end())).unzip();
        table.row(&[
            &index,
            &or_dash(leader),
            &listed(replicas),
            &listed(isr),
            &or_dash(start),
            &or_dash(end),
        ]);
        json.push(json!({
            "partition": index, "leader": leader, "replicas": replicas, "in_sync": isr,
            "offline": partition.offline(), "start": start, "end": end,
        }));
    }
    (table, json)
}

async fn create(admin: &Admin, args: Create, out: Output) -> Result<(), Failure> {
    let mut request = admin.create_topic(&args.topic);
    if let Some(count) = args.partitions {
        request = request.partitions(count);
    }
    if let Some(count) = args.replicas {
        request = request.replicas(count);
    }
    if args.if_missing {
        request = request.if_missing();
    }
    let request =
        args.set.into_iter().fold(request, |request, (key, value)| request.config(key, value));
    let (topic, created) = (args.topic, request.await? == Creation::Created);
    let message = if created {
        format!("created topic {topic:?}")
    } else {
        format!("topic {topic:?} exists already")
    };
    out.done(json!({"topic": topic, "created": created}), message)
}

async fn alter(admin: &Admin, args: Alter, out: Output) -> Result<(), Failure> {
    let Alter { topic, partitions, set, unset } = args;
    if let Some((key, _)) = set.iter().find(|(key, _)| unset.contains(key)) {
        return Err(Failure::bad_input(format!("{key:?} is both set and unset")));
    }
    // Check the count first, so that a refusal does not come after the settings have changed.
    let count = admin.describe_topic(&topic).await?.partitions().len() as i32;
    if partitions.is_some_and(|wanted| wanted < count) {
        let has = counted(count, "partition");
        return Err(Failure::bad_input(format!(
            "topic {topic:?} has {has}, and none can be taken away"
        )));
    }
    let has_settings = !(set.is_empty() && unset.is_empty());
    if has_settings {
        let request =
            unset.into_iter().fold(admin.alter_topic(&topic), |request, key| request.unset(key));
        set.into_iter().fold(request, |request, (key, value)| request.set(key, value)).await?;
    }
    let total = partitions.unwrap_or(count);
    if total > count {
        admin.create_partitions(&topic, total).await.map_err(|error| {
            match Failure::from(error) {
                failure if has_settings => {
                    failure.partly_written().advise("The settings were changed.")
                }
                failure => failure,
            }
        })?;
    }
    out.done(json!({"topic": topic, "partitions": total}), format_args!("altered topic {topic:?}"))
}

async fn trim(admin: &Admin, args: Trim, out: Output) -> Result<(), Failure> {
    let topic = args.topic;
    let mut trim = admin.plan_trim(&topic, args.before).await?;
    if !args.partition.is_empty() {
        trim = trim.only(&args.partition)?;
    }
    let changes = trim.changes();
    let most: i64 = changes.iter().filter_map(|change| Some(change.to() - change.from()?)).sum();
    let action = format!(
        "delete up to {} of topic {topic:?}, and free the segments that lie wholly before the new start",
        counted(most, "record")
    );
    args.confirmation.ask(out, &action, Some(offset_changes::table("START", changes)))?;
    trim.apply().await?;
    out.done(
        json!({"topic": topic, "partitions": offset_changes::json(changes)}),
        format_args!("trimmed topic {topic:?}"),
    )
}

async fn discard_damaged(admin: &Admin, args: DiscardDamaged, out: Output) -> Result<(), Failure> {
    let DiscardDamaged { topic, partition, ignore_unavailable_replicas, confirmation } = args;
    let mut plan = admin.plan_discard(&topic, partition).await?;
    let name = format!("partition {partition} of topic {topic:?}");
    let (mut table, mut discarded, mut most) = (Table::new(&["FIRST", "LAST"]), Vec::new(), 0);
    for offsets in plan.offsets() {
        table.row(&[&offsets.start, &(offsets.end - 1)]);
        discarded.push(json!({"first": offsets.start, "last": offsets.end - 1}));
        most += offsets.end - offsets.start;
    }
    let json = json!({"topic": topic, "partition": partition, "discarded": discarded, "may_abort_transactions": plan.may_abort_transactions()});
    if plan.offsets().is_empty() {
        return out.done(json, format_args!("{name} has no known damage that cannot be healed"));
    }
    let mut action = format!("discard {} of {name}, for good", counted(most, "damaged offset"));
    if !plan.unavailable_replicas().is_empty() {
        let brokers = Vec::from_iter(plan.unavailable_replicas().iter().map(i32::to_string));
        let brokers = format!("broker {}", brokers.join(" and broker "));
        if !ignore_unavailable_replicas {
            return Err(Failure::failed(format!(
                "nothing was changed: {brokers} may have the damaged records whole, and cannot be \
                 asked; they heal once it is back, and if it is gone for good, add \
                 --ignore-unavailable-replicas"
            )));
        }
        action += &format!(", though {brokers} may have them whole");
        plan = plan.ignoring_unavailable_replicas();
    }
    if plan.may_abort_transactions() {
        action += ", and abort any transaction that is open there, which may have been committed";
    }
    confirmation.ask(out, &action, Some(table))?;
    plan.apply().await?;
    out.done(json, format_args!("discarded the damaged records of {name}"))
}

async fn delete(
    admin: &Admin,
    topic: &str,
    confirmation: Confirmation,
    out: Output,
) -> Result<(), Failure> {
    let count = admin.describe_topic(topic).await?.partitions().len();
    let offsets = admin.topic_offsets(topic).await?;
    let records = match offsets.len() == count {
        true => format!(
            "up to {}",
            counted(offsets.iter().map(|it| it.end() - it.start()).sum::<i64>(), "record")
        ),
        false => "all its records".to_owned(),
    };
    confirmation.ask(
        out,
        &format!("delete topic {topic:?}, with {records} in {}", counted(count, "partition")),
        None,
    )?;
    admin.delete_topic(topic).await?;
    out.done(json!({"topic": topic, "deleted": true}), format_args!("deleted topic {topic:?}"))
}

fn replicas(topic: &TopicInfo) -> usize {
    topic.partitions().map(|partition| partition.replicas().len()).min().unwrap_or(0)
}

fn source(setting: &Setting) -> Option<&'static str> {
    Some(match setting.source() {
        SettingSource::Topic => "topic",
        SettingSource::Broker => "broker",
        SettingSource::Cluster => "cluster",
        SettingSource::StartUp => "start-up",
        SettingSource::Default => "default",
        _ => return None,
    })
}
