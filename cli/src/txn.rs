//! `ottla txn`.

use std::time::{Duration, UNIX_EPOCH};

use ottla_client::admin::{Admin, OpenTransaction};
use serde_json::json;

use crate::confirm::Confirmation;
use crate::connection::ConnectionArgs;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted, or_dash};
use crate::units::show_duration;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the transactional ids
    List {
        /// List instead what is open in this topic, and what of that holds its readers back
        #[arg(long)]
        topic: Option<String>,
    },
    /// Show a transactional id's producer and its latest transaction
    Describe { id: String },
    /// Abort a transaction and fence its producer
    Abort {
        /// Its transactional id
        #[arg(required_unless_present = "hanging_in")]
        id: Option<String>,
        /// Abort instead those in this topic that no coordinator is going to end
        #[arg(long, value_name = "TOPIC", conflicts_with = "id")]
        hanging_in: Option<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

pub(crate) async fn run(
    command: Command,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    let admin = &connection.connect().await?.admin();
    match command {
        Command::List { topic: None } => list(admin, out).await,
        Command::List { topic: Some(topic) } => list_open(admin, &topic, out).await,
        Command::Describe { id } => describe(admin, &id, out).await,
        Command::Abort { hanging_in: Some(topic), confirmation, .. } => {
            abort_hanging(admin, &topic, confirmation, out).await
        }
        Command::Abort { id, confirmation, .. } => {
            abort(admin, &id.expect("clap asks for one of the two"), confirmation, out).await
        }
    }
}

async fn list(admin: &Admin, out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["ID", "STATE", "PRODUCER"]);
    let mut json = Vec::new();
    for it in admin.list_transactions().await? {
        table.row(&[&it.id(), &it.state(), &it.producer_id()]);
        json.push(json!({"id": it.id(), "state": it.state(), "producer_id": it.producer_id()}));
    }
    out.show(json!({"transactions": json}), &[table])
}

async fn list_open(admin: &Admin, topic: &str, out: Output) -> Result<(), Failure> {
    let heading = ["PARTITION", "FIRST-OFFSET", "ID", "PRODUCER", "IDLE-SECONDS", "NOTE"];
    let mut table = Table::new(&heading);
    let mut json = Vec::new();
    for it in admin.open_transactions(topic).await? {
        let partition = it.topic_partition().partition();
        let idle = seconds_since(it.last_write_ms());
        let (holds_back, hangs) = (it.holds_readers_back(), it.is_hanging());
        let note = match (holds_back, hangs) {
            (true, true) => "hangs, and holds readers back",
            (true, false) => "holds readers back",
            (false, true) => "hangs",
            (false, false) => "-",
        };
        table.row(&[
            &partition,
            &it.first_offset(),
            &or_dash(it.id()),
            &it.producer_id(),
            &idle,
            &note,
        ]);
        json.push(json!({
            "partition": partition, "first_offset": it.first_offset(), "id": it.id(),
            "producer_id": it.producer_id(), "idle_seconds": idle,
            "holds_readers_back": holds_back, "hangs": hangs,
        }));
    }
    out.show(json!({"topic": topic, "open": json}), &[table])
}

async fn describe(admin: &Admin, id: &str, out: Output) -> Result<(), Failure> {
    let it = admin.describe_transaction(id).await?;
    let open_for = it.started_ms().filter(|_| !it.partitions().is_empty()).map(seconds_since);
    let summary = Table::key_values(&[
        ("Id", &id),
        ("State", &it.state()),
        ("Producer", &format_args!("{}, epoch {}", it.producer_id(), it.producer_epoch())),
        ("Open for", &or_dash(open_for.map(|it| show_duration(Duration::from_secs(it))))),
        ("Timeout", &show_duration(it.timeout())),
    ]);
    let mut table = Table::new(&["TOPIC", "PARTITION"]);
    let mut partitions = Vec::new();
    for partition in it.partitions() {
        table.row(&[&partition.topic(), &partition.partition()]);
        partitions.push(json!({"topic": partition.topic(), "partition": partition.partition()}));
    }
    let json = json!({
        "id": id, "state": it.state(), "producer_id": it.producer_id(),
        "producer_epoch": it.producer_epoch(), "open_seconds": open_for,
        "timeout_seconds": it.timeout().as_secs_f64(), "partitions": partitions,
    });
    out.show(json, &[summary, table])
}

async fn abort(
    admin: &Admin,
    id: &str,
    confirmation: Confirmation,
    out: Output,
) -> Result<(), Failure> {
    let it = admin.describe_transaction(id).await?;
    if it.state() != "Ongoing" {
        return Err(Failure::failed(format!("{id:?} has nothing to abort: it is {}", it.state())));
    }
    let partitions = counted(it.partitions().len(), "partition");
    let action = format!("abort what {id:?} has written to {partitions}, and fence its producer");
    confirmation.ask(out, &action, None)?;
    admin.abort_transaction(id).await?;
    out.done(
        json!({"id": id, "fenced": true}),
        format_args!("fenced {id:?}, with nothing left open"),
    )
}

async fn abort_hanging(
    admin: &Admin,
    topic: &str,
    confirmation: Confirmation,
    out: Output,
) -> Result<(), Failure> {
    let mut hanging = admin.open_transactions(topic).await?;
    hanging.retain(OpenTransaction::is_hanging);
    if hanging.is_empty() {
        return Err(Failure::new(
            Exit::NotFound,
            format!("no transaction hangs in topic {topic:?}"),
        ));
    }
    let mut table = Table::new(&["PARTITION", "FIRST-OFFSET", "PRODUCER"]);
    let mut json = Vec::new();
    for it in &hanging {
        let partition = it.topic_partition().partition();
        let first = it.first_offset();
        let by = it.producer_id();
        table.row(&[&partition, &first, &by]);
        json.push(json!({"partition": partition, "first_offset": first, "producer_id": by}));
    }
    let count = counted(hanging.len(), "hanging transaction");
    confirmation.ask(out, &format!("abort {count} in topic {topic:?}"), Some(table))?;
    for (done, it) in hanging.iter().enumerate() {
        let aborted = admin.abort_hanging(it).await.map_err(Failure::from);
        aborted.map_err(|failure| if done > 0 { failure.partly_written() } else { failure })?;
    }
    out.done(json!({"topic": topic, "aborted": json}), format_args!("aborted {count}"))
}

/// 0 if that is yet to come by this machine's clock.
fn seconds_since(time_ms: i64) -> u64 {
    let now_ms = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
    now_ms.saturating_sub(time_ms.max(0).unsigned_abs()) / 1000
}
