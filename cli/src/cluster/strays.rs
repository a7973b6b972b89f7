//! `ottla cluster strays`.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ottla_client::admin::{Admin, StrayListing, StrayLog};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted};
use crate::units::show_size;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Action {
    /// Show them, which is the default
    List,
    /// Put a topic's stray logs back into service, creating or growing the topic as needed
    Adopt(TopicArgs),
    /// Delete a topic's stray logs for good
    Delete(TopicArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct TopicArgs {
    /// The topic's name
    topic: String,
    /// The topic's id, if several topics of that name have left logs
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn run(admin: &Admin, action: Action, out: Output) -> Result<(), Failure> {
    let listing = admin.list_stray_logs().await?;
    match action {
        Action::Adopt(args) => adopt(admin, &listing, &args, out).await,
        Action::Delete(args) => delete(admin, &args.pick(listing.logs())?, &args, out).await,
        Action::List => {
            for broker in listing.brokers_down() {
                out.note(format_args!("broker {broker} is down, and was not asked"));
            }
            out.show(json!({"strays": json(listing.logs())}), &[table(listing.logs())])
        }
    }
}

async fn adopt(
    admin: &Admin,
    listing: &StrayListing,
    args: &TopicArgs,
    out: Output,
) -> Result<(), Failure> {
    // First, or logs that only a stopped broker has would be reported as not found.
    listing.check_complete()?;
    let adoption = admin.plan_adoption(listing, args.pick(listing.logs())?[0].topic_id()).await?;
    let (topic, logs) = (&args.topic, adoption.logs());
    let mut action = format!("put {} of {topic} back into service", counted(logs.len(), "log"));
    if let empty @ 1.. = adoption.empty_partitions() {
        action += &format!(", and start {} empty", counted(empty, "other partition"));
    }
    args.confirmation.ask(out, &action, Some(table(logs)))?;
    adoption.apply().await?;
    if adoption.creates_topic() && !topic.starts_with("__") {
        out.note("its settings were not known, so it keeps all records: see `ottla topic alter`");
    }
    out.done(json!({"adopted": json(logs)}), format_args!("adopted {topic}"))
}

async fn delete(
    admin: &Admin,
    strays: &[StrayLog],
    TopicArgs { topic, confirmation, .. }: &TopicArgs,
    out: Output,
) -> Result<(), Failure> {
    let logs = counted(strays.len(), "stray log");
    confirmation.ask(out, &format!("delete {logs} of {topic} for good"), Some(table(strays)))?;
    admin.delete_stray_logs(strays).await?;
    out.done(json!({"deleted": json(strays)}), format_args!("deleted {logs}"))
}

impl TopicArgs {
    /// The stray logs of exactly one topic id. There is at least one.
    fn pick(&self, all: &[StrayLog]) -> Result<Vec<StrayLog>, Failure> {
        let mut strays = all.to_vec();
        strays.retain(|stray| {
            stray.topic_partition().topic() == self.topic
                && self.id.as_ref().is_none_or(|wanted| *wanted == id(stray))
        });
        let ids = Vec::from_iter(strays.iter().map(id).collect::<BTreeSet<_>>());
        let failure = match ids.len() {
            1 => return Ok(strays),
            0 => Failure::new(
                Exit::NotFound,
                format!("no broker has such stray logs of {}", self.topic),
            )
            .advise("`ottla cluster strays` lists them"),
            _ => Failure::bad_input(format!("several topics called {} have left logs", self.topic))
                .advise(format!("choose one with --id: {}", ids.join(", "))),
        };
        Err(failure)
    }
}

fn id(stray: &StrayLog) -> String {
    URL_SAFE_NO_PAD.encode(stray.topic_id())
}

fn reason(stray: &StrayLog) -> &'static str {
    if stray.is_whole() { "unknown" } else { "diverged" }
}

fn table(strays: &[StrayLog]) -> Table {
    let mut table =
        Table::new(&["PARTITION", "TOPIC-ID", "BROKER", "REASON", "START", "END", "SIZE", "PATH"]);
    for it in strays {
        let (partition, broker, offsets) = (it.topic_partition(), it.broker(), it.offsets());
        let (start, end, size) = (offsets.start, offsets.end, show_size(it.size_bytes()));
        table.row(&[&partition, &id(it), &broker, &reason(it), &start, &end, &size, &it.path()]);
    }
    table
}

fn json(strays: &[StrayLog]) -> Value {
    let one = |it: &StrayLog| {
        let partition = it.topic_partition();
        json!({
            "topic": partition.topic(), "partition": partition.partition(), "topic_id": id(it),
            "broker": it.broker(), "reason": reason(it), "start": it.offsets().start,
            "end": it.offsets().end, "bytes": it.size_bytes(), "path": it.path(),
        })
    };
    strays.iter().map(one).collect()
}
