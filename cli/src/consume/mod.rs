//! `ottla consume`.

mod member;
mod printer;

use futures_util::FutureExt;
use ottla_client::{Client, ConsumerBuilder, Reader, ReaderBuilder, Start, Stop};
use tokio::task::unconstrained;

use self::printer::Printer;
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::output::{Output, RecordFormat};
use crate::position::position;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,

    /// Read as a member of this group, and commit what has been printed
    #[arg(short, long, conflicts_with = "partition")]
    group: Option<String>,

    /// Only these partitions
    #[arg(short, long, value_name = "N,..", value_delimiter = ',')]
    partition: Vec<i32>,

    /// The first record: start, end, an offset, end-10, 15m-ago or 2026-01-31T09:00:00Z. A group
    /// uses it only where it has committed nothing [default: start]
    #[arg(long, value_name = "POS", value_parser = position)]
    from: Option<Start>,

    /// Stop before this position
    #[arg(long, value_name = "POS", value_parser = position, default_value = "end")]
    to: Start,

    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,

    /// Keep waiting for new records
    #[arg(long, conflicts_with = "to")]
    follow: bool,

    /// How to print the records [default: lines, or envelope with --json]
    #[arg(long, value_name = "FORM")]
    output: Option<RecordFormat>,

    /// Include the records of transactions that are open or were aborted
    #[arg(long)]
    uncommitted: bool,
}

pub(crate) async fn run(
    args: Args,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    let format = match (args.output, out.is_json()) {
        (None | Some(RecordFormat::Envelope), true) => RecordFormat::Envelope,
        (Some(_), true) => return Err(Failure::bad_input("--json means --output envelope")),
        (format, false) => format.unwrap_or(RecordFormat::Lines),
    };
    let mut printer = Printer::new(format, args.count, out);
    let keys = if args.group.is_some() { ConsumerBuilder::KEYS } else { ReaderBuilder::KEYS };
    let client = connection.connect_for(keys).await?;
    let isolation = args.uncommitted.then_some(("isolation.level", "read_uncommitted"));
    let settings: Vec<_> = connection.settings(keys).chain(isolation).collect();
    if let Some(group) = &args.group {
        return member::run(&client, group, &args, &settings, printer, connection).await;
    }
    let outcome = read(reader(&client, &args, &settings).await?, &mut printer).await;
    printer.flush().and(outcome)
}

async fn reader(
    client: &Client,
    args: &Args,
    settings: &[(&str, &str)],
) -> ottla_client::Result<Reader> {
    let builder = args.topics.iter().fold(client.reader(&args.topics[0]), ReaderBuilder::topic);
    let builder = settings.iter().fold(builder, |builder, (key, value)| builder.set(key, value));
    let mut builder = args.from.into_iter().fold(builder, ReaderBuilder::start);
    if !args.partition.is_empty() {
        builder = builder.partitions(args.partition.iter().copied());
    }
    builder.stop(if args.follow { Stop::Never } else { Stop::Before(args.to) }).build().await
}

async fn read(mut reader: Reader, printer: &mut Printer) -> Result<(), Failure> {
    while printer.wants_more() {
        let record = match if_ready(reader.recv()) {
            Some(record) => record,
            None => {
                printer.flush()?;
                reader.recv().await
            }
        };
        let Some(record) = record? else { break };
        printer.print(&record, None)?;
    }
    Ok(())
}

/// Polls `call` once, which must be safe to cancel, and gives its output if it is ready.
fn if_ready<T>(call: impl Future<Output = T>) -> Option<T> {
    unconstrained(call).now_or_never()
}
