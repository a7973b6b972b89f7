//! `cargo xtask abuse`: one flood after another at a node that is to stay within 512 MiB, while a
//! good client goes on with its work.

mod sockets;
mod state;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use kafka_protocol::messages::GroupId;
use kafka_protocol::records::Compression;
use ottla_harness::console::{self, Progress};
use ottla_harness::wire::batch::{Batch, now_ms};
use ottla_harness::wire::{Connection, Topic, check, group, request};
use ottla_harness::{Broker, Program, target_dir};

const MEMORY_LIMIT: u64 = 512 << 20;
/// Well under the length of a flood, so that waiting one out does not pass for being served.
const SLOWEST_ROUND: Duration = Duration::from_secs(6);

/// Runs a flood, and returns a summary of what it sent and how the node answered.
type Flood = fn(&Target) -> Result<String>;

/// The floods that fill the node's memory come first, so that the others meet a full node.
const FLOODS: &[(&str, Flood)] = &[
    ("topics", state::topics),
    ("groups", state::groups),
    ("transactional-ids", state::transactional_ids),
    ("producer-ids", state::producer_ids),
    ("bombs", state::bombs),
    ("oversized-frames", sockets::oversized_frames),
    ("half-sent-frames", sockets::half_sent_frames),
    ("connections", sockets::connections),
    ("unread-replies", sockets::unread_replies),
    ("parked-fetches", sockets::parked_fetches),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run only the floods whose names contain one of these
    filters: Vec<String>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
}

/// The node that is flooded.
struct Target {
    address: SocketAddr,
    /// For the floods' own use.
    topic: Topic,
    /// No flood fills it.
    spared: Topic,
}

/// Writes, reads back and commits, over a connection that it keeps and over new ones.
struct GoodClient {
    address: SocketAddr,
    connection: Connection,
    topic: Topic,
    group: GroupId,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let chosen = |name: &str| {
        options.filters.is_empty() || options.filters.iter().any(|it| name.contains(it))
    };
    ensure!(
        FLOODS.iter().any(|(name, _)| chosen(name)),
        "no flood's name contains any of {:?}",
        options.filters
    );
    ensure!(rlimit::increase_nofile_limit(1 << 20)? >= 16_384, "the floods need 16,384 open files");
    let (program, limit) =
        (Program::ottla(options.ottla.as_deref())?, format!("memory.limit.bytes={MEMORY_LIMIT}"));
    // Without syncs the floods fill the node sooner.
    let mut broker =
        Broker::start(&program, &target_dir().join("abuse"), &[&limit, "log.ack.fsync=never"])?;
    let (address, mut connection) = (broker.address(), Connection::open(broker.address())?);
    let spared = connection.create_topic("spared", 1, &[])?;
    let target = Target { address, topic: connection.create_topic("flooded", 200, &[])?, spared };
    let (topic, group) = (connection.create_topic("good", 1, &[])?, GroupId(request::text("good")));
    connection.await_coordinator(&group)?;
    connection.txn_producer("good", 60_000)?;
    let mut good = GoodClient { address, connection, topic, group };
    good.round()?;

    let header = ["Flood", "What was done", "Good rounds", "Slowest", "Peak memory so far"];
    let mut table = console::Table::new(&header, 2..5);
    let floods = Vec::from_iter(FLOODS.iter().filter(|(name, _)| chosen(name)));
    let progress = Progress::new(floods.len());
    let outcome = floods.into_iter().try_for_each(|(name, flood)| {
        let is_over = AtomicBool::new(false);
        let (summary, served) = thread::scope(|scope| {
            let served = scope.spawn(|| good.work_until(&is_over));
            let summary = flood(&target);
            is_over.store(true, Ordering::Relaxed);
            (summary, served.join().expect("the good client does not panic"))
        });
        broker.check_alive()?;
        let (rounds, slowest) =
            served.with_context(|| format!("the good client was not served beside {name}"))?;
        let peak =
            broker.process()?.peak_memory().context("memory can be measured only on Linux")?;
        let summary = summary.with_context(|| format!("the flood of {name} failed"))?;
        progress.step(&format!("{name}: {summary}"));
        table.add_row([
            format!("`{name}`"),
            summary,
            rounds.to_string(),
            console::duration(slowest),
            ByteSize(peak).to_string(),
        ]);
        ensure!(peak < MEMORY_LIMIT, "the node went past {}", ByteSize(MEMORY_LIMIT));
        let limit = console::duration(SLOWEST_ROUND);
        ensure!(slowest < SLOWEST_ROUND, "the good client waited over {limit}");
        Ok(())
    });
    drop(progress);
    println!("{table}");
    outcome?;
    broker.discard().map(|()| ExitCode::SUCCESS)
}

impl GoodClient {
    /// Returns how many rounds it made, and the time of the slowest. It never tries anything twice.
    fn work_until(&mut self, is_over: &AtomicBool) -> Result<(usize, Duration)> {
        let (mut rounds, mut slowest) = (0, Duration::ZERO);
        while rounds == 0 || !is_over.load(Ordering::Relaxed) {
            let start = Instant::now();
            self.round()?;
            (rounds, slowest) = (rounds + 1, slowest.max(start.elapsed()));
            thread::sleep(Duration::from_millis(50));
        }
        Ok((rounds, slowest))
    }

    fn round(&mut self) -> Result<()> {
        let batch = Batch::new(Compression::None, [(now_ms(), "x".repeat(100_000))]);
        let written =
            self.connection.call(9, &request::produce(&self.topic, batch)).context("writing")?;
        let written = &written.responses[0].partition_responses[0];
        check(written.error_code)?;

        let fetch = request::fetch(&self.topic, written.base_offset);
        let read = Connection::open(self.address)?.call(12, &fetch).context("reading")?;
        let records = read.responses[0].partitions[0].records.as_ref();
        ensure!(records.is_some_and(|it| it.len() > 100_000), "the record was not there to read");

        let commit = group::commit(&self.group, &self.topic, &[(0, written.base_offset)]);
        check(
            self.connection.call(8, &commit).context("committing")?.topics[0].partitions[0]
                .error_code,
        )
    }
}
