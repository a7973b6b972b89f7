//! `ottla produce`.

mod envelope;
mod lines;
mod report;

use std::ffi::OsString;
use std::io::IsTerminal;

use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use ottla_client::{Producer, ProducerBuilder, Record};

use self::report::DeliveryReport;
use crate::connection::{ConnectionArgs, pair};
use crate::failure::Failure;
use crate::interrupt::Interruption;
use crate::output::{Output, RecordFormat};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    topic: String,

    /// The key of every record
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<OsString>,

    /// Split each line into key and value at the first S; \t is a tab
    #[arg(long, value_name = "S", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,

    /// The partition of every record
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// How stdin holds the records
    #[arg(long, value_name = "FORM", default_value = "lines")]
    input: RecordFormat,

    /// With -k, write one tombstone and read nothing; with --key-separator, an empty value is one
    #[arg(long)]
    tombstone: bool,

    /// Send empty lines too
    #[arg(long, conflicts_with_all = ["key_separator", "tombstone"])]
    keep_empty: bool,

    /// Send each envelope to the partition that it names
    #[arg(long, conflicts_with = "partition")]
    keep_partition: bool,

    /// Take every envelope's timestamp as milliseconds, even one that looks like another unit
    #[arg(long)]
    any_timestamp: bool,

    /// How many replicas must acknowledge a record [default: all]
    #[arg(long, value_parser = ["all", "1", "0"])]
    acks: Option<String>,

    /// How to compress batches [default: none]
    #[arg(short = 'z', long, value_name = "CODEC")]
    #[arg(value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression: Option<String>,

    /// How keys are placed: as by Java, or as by librdkafka and kcat [default: murmur2]
    #[arg(long, value_parser = ["murmur2", "crc32"])]
    partitioner: Option<String>,
}

struct Session<'a> {
    args: &'a Args,
    producer: Producer,
    report: DeliveryReport,
    /// The number of the next line.
    line: u64,
}

pub(crate) async fn run(
    args: Args,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    args.check()?;
    let client = connection.connect_for(ProducerBuilder::KEYS).await?;
    let flags = [
        ("acks", &args.acks),
        ("compression.type", &args.compression),
        ("partitioner", &args.partitioner),
    ];
    let flags = flags.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
    let settings: Vec<_> = connection.settings(ProducerBuilder::KEYS).chain(flags).collect();
    let builder = client.producer().delivery_timeout(connection.timeout());
    let producer = settings
        .iter()
        .fold(builder, |builder, (key, value)| builder.set(key, value))
        .build()
        .await?;

    let mut run = Session { args: &args, producer, report: DeliveryReport::default(), line: 1 };
    let is_one_tombstone = args.tombstone && args.key.is_some();
    // Held to the end, so that a signal leaves time for the records in flight.
    let mut interruption = connection.interruption();
    let outcome = if is_one_tombstone {
        run.send(b"").await
    } else {
        run.send_stdin(&mut interruption, out).await
    };
    let Session { producer, mut report, line, .. } = run;
    if let Err(failure) = outcome {
        report.fail(line, failure);
    }
    let _each_delivery_tells_its_own = producer.flush().await;
    while !report.is_settled() {
        report.settle().await;
    }
    let is_unacknowledged = settings
        .iter()
        .rfind(|(key, _)| *key == "acks")
        .is_some_and(|(_, acks)| acks.trim() == "0");
    report.finish(
        if is_unacknowledged { "sent" } else { "written" },
        args.input != RecordFormat::Raw && !is_one_tombstone,
        out,
    )
}

impl Session<'_> {
    async fn send_stdin(
        &mut self,
        interruption: &mut Interruption,
        out: Output,
    ) -> Result<(), Failure> {
        let is_typed = std::io::stdin().is_terminal();
        if is_typed {
            out.note("reading from the terminal; end with Ctrl-D");
        }
        let progress = out.progress().only_if(!is_typed).records("written");
        tokio::select! {
            biased;
            failure = interruption.wait() => Err(failure),
            outcome = self.send_chunks(progress) => outcome,
        }
    }

    async fn send_chunks(&mut self, progress: ProgressBar) -> Result<(), Failure> {
        let mut chunks = lines::read_stdin(self.args.input == RecordFormat::Raw)?;
        while !self.report.has_failed() {
            tokio::select! {
                biased;
                () = self.report.settle(), if !self.report.is_settled() => {
                    progress.set_position(self.report.written);
                }
                chunk = chunks.recv() => match chunk.transpose()? {
                    Some(chunk) => self.send_chunk(&chunk).await?,
                    None => break,
                },
            }
        }
        Ok(())
    }

    async fn send_chunk(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        if self.args.input == RecordFormat::Raw {
            return self.send(chunk).await;
        }
        for line in lines::split(chunk) {
            // A line of spaces is a value only where the whole line is one.
            let is_parsed =
                self.args.input == RecordFormat::Envelope || self.args.key_separator.is_some();
            let is_empty = if is_parsed { line.trim_ascii() } else { line }.is_empty();
            if is_empty && !self.args.keep_empty {
                self.report.skipped += 1;
                self.line += 1;
            } else {
                self.send(line).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, line: &[u8]) -> Result<(), Failure> {
        let delivery = self
            .producer
            .enqueue(self.args.record(line)?)
            .await
            .map_err(ottla_client::Error::from)?;
        self.line += 1;
        self.report.push(self.line - 1, delivery).await;
        Ok(())
    }
}

impl Args {
    fn check(&self) -> Result<(), Failure> {
        let is_for_lines = self.key_separator.is_some() || self.keep_empty || self.tombstone;
        let conflict = match self.input {
            RecordFormat::Raw | RecordFormat::Envelope if is_for_lines => {
                "--key-separator, --keep-empty and --tombstone need --input lines"
            }
            RecordFormat::Lines | RecordFormat::Raw if self.keep_partition => {
                "--keep-partition needs --input envelope"
            }
            RecordFormat::Lines | RecordFormat::Raw if self.any_timestamp => {
                "--any-timestamp needs --input envelope"
            }
            RecordFormat::Envelope if self.key.is_some() => {
                "-k cannot be used with envelopes, which have their own keys"
            }
            _ if self.tombstone && self.key.is_none() && self.key_separator.is_none() => {
                "a tombstone needs a key: add -k or --key-separator"
            }
            _ => return Ok(()),
        };
        Err(Failure::bad_input(conflict))
    }

    fn record<'a>(&'a self, line: &'a [u8]) -> Result<Record<'a>, Failure> {
        let mut record = match self.input {
            RecordFormat::Envelope => envelope::parse(line, self)?,
            RecordFormat::Lines | RecordFormat::Raw => {
                let (key, value) = self.key_and_value(line)?;
                let record = key.into_iter().fold(Record::new(&self.topic), Record::key);
                if self.tombstone && value.is_empty() { record } else { record.value(value) }
            }
        };
        if let Some(partition) = self.partition {
            record = record.partition(partition);
        }
        Ok(self.header.iter().fold(record, |record, (key, value)| record.header(key, value)))
    }

    fn key_and_value<'a>(
        &'a self,
        line: &'a [u8],
    ) -> Result<(Option<&'a [u8]>, &'a [u8]), Failure> {
        let separator = match self.key_separator.as_deref() {
            None => return Ok((self.key.as_ref().map(|key| key.as_encoded_bytes()), line)),
            Some(r"\t") => "\t",
            Some(separator) => separator,
        };
        let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
        let at =
            at.ok_or_else(|| Failure::bad_input(format!("it has no key separator {separator:?}")))?;
        Ok((Some(&line[..at]), &line[at + separator.len()..]))
    }
}
