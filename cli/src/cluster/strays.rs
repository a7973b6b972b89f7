//! `ottla cluster strays`.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use ottla_client::admin::{Admin, StrayLog};
use serde_json::{Value, json};

use super::nodes::Nodes;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted};
use crate::plan::Consent;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Action {
    /// Show them, which is the default
    List,
    /// Put a topic's stray logs back into service, creating or growing the topic as needed
    Adopt(Choice),
    /// Delete a topic's stray logs for good
    Delete(Choice),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Choice {
    /// The topic's name
    topic: String,
    /// The topic's id, if several topics of that name have left logs
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(admin: &Admin, action: Action, out: Output) -> Result<(), Failure> {
    let Nodes { cluster, fenced, .. } = Nodes::read(admin).await?;
    let asked = cluster.brokers().iter().map(|broker| admin.stray_logs(broker.id()));
    let mut strays = try_join_all(asked).await?.concat();
    strays.sort_by_key(|stray| (stray.topic_partition(), stray.broker()));
    let down = fenced.first().map(|broker| format!("broker {} is down", broker.id()));
    match action {
        Action::Adopt(choice) => match down {
            Some(down) => Err(Failure::failed(format!("{down}, and may hold the longest logs"))
                .advise("start it, or run `ottla cluster decommission` if it is gone for good")),
            None => adopt(admin, choice.pick(strays)?, &choice, out).await,
        },
        Action::Delete(choice) => delete(admin, &choice.pick(strays)?, &choice, out).await,
        Action::List => {
            down.inspect(|down| out.note(format_args!("{down}, and was not asked")));
            out.show(json!({"strays": json(&strays)}), &[table(&strays)])
        }
    }
}

async fn adopt(
    admin: &Admin,
    mut strays: Vec<StrayLog>,
    Choice { topic, consent, .. }: &Choice,
    out: Output,
) -> Result<(), Failure> {
    strays.retain(StrayLog::is_whole);
    let Some(first) = strays.first() else {
        let message = format!("{topic} has committed other records at the offsets of its strays");
        return Err(Failure::failed(message).advise(
            "read those from START on with `ottla log dump --records PATH` on the broker, and then delete them",
        ));
    };
    let topics = admin.list_topics().await?;
    let existing = topics.iter().find(|it| it.name() == topic);
    if existing.is_some_and(|it| it.id() != Some(first.topic_id())) {
        return Err(Failure::failed(format!("another topic is called {topic} now"))
            .advise("copy out what you need of that one, delete it, and run this again"));
    }
    let held: BTreeSet<_> = strays.iter().map(|it| it.topic_partition().partition()).collect();
    let known = existing.map_or(0, |it| it.partitions().len() as i32);
    let empty = (known..*held.last().unwrap_or(&0)).filter(|it| !held.contains(it)).count();
    let mut action = format!("put {} of {topic} back into service", counted(strays.len(), "log"));
    if empty > 0 {
        action += &format!(", and start {} empty", counted(empty, "other partition"));
    }
    consent.obtain(out, &action, Some(table(&strays)))?;
    admin.adopt_stray_logs(&strays).await?;
    if existing.is_none() && !topic.starts_with("__") {
        out.note("its settings were not known, so it keeps all records: see `ottla topic alter`");
    }
    out.done(json!({"adopted": json(&strays)}), format_args!("adopted {topic}"))
}

async fn delete(
    admin: &Admin,
    strays: &[StrayLog],
    Choice { topic, consent, .. }: &Choice,
    out: Output,
) -> Result<(), Failure> {
    let logs = counted(strays.len(), "stray log");
    consent.obtain(out, &format!("delete {logs} of {topic} for good"), Some(table(strays)))?;
    admin.delete_stray_logs(strays).await?;
    out.done(json!({"deleted": json(strays)}), format_args!("deleted {logs}"))
}

impl Choice {
    fn pick(&self, mut strays: Vec<StrayLog>) -> Result<Vec<StrayLog>, Failure> {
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
        Table::new(&["PARTITION", "TOPIC-ID", "BROKER", "REASON", "START", "END", "BYTES", "PATH"]);
    for it in strays {
        let (partition, broker, offsets) = (it.topic_partition(), it.broker(), it.offsets());
        let (start, end, bytes) = (offsets.start, offsets.end, it.size_bytes());
        table.row(&[&partition, &id(it), &broker, &reason(it), &start, &end, &bytes, &it.path()]);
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
