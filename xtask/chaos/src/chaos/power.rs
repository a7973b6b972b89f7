//! `--power-cut`: every node loses its page cache at once, again and again, under load.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use ottla_client::{Client, Start, Stop, TopicPartition};
use ottla_harness::console::{self, Progress};
use ottla_harness::disk::{Disk, FileSystem};
use ottla_harness::{Broker, Cluster, Program, empty_directory, wait_for};
use ottla_simulation::Value;
use rand::RngExt;
use tokio::runtime::Runtime;

use super::nemesis::{Nemesis, RECOVERY};
use super::transactions::Transactions;
use super::workload::Workload;
use super::{MIN_ACKNOWLEDGED_PER_FAULT, MIN_COMMITS_PER_FAULT, Options, PARTITIONS};

/// Fewer logs to open. All else is as it is shipped.
const SETTINGS: [&str; 2] =
    ["offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3"];
const TOPIC: &str = "chaos";

type Offsets = BTreeMap<TopicPartition, i64>;

struct PowerCuts {
    nemesis: Nemesis,
    transactions: Transactions,
    disks: Vec<Disk>,
    runtime: Runtime,
}

pub(super) fn run(
    options: &Options,
    file_system: FileSystem,
    program: &Program,
    seed: u64,
    directory: &Path,
) -> Result<()> {
    empty_directory(directory)?;
    // A file system for each, or one node's sync would commit the others' directories too.
    let disk = |id| Disk::create(file_system, &directory.join(format!("node-{id}/data")));
    let disks = (1..=options.nodes).map(disk).collect::<Result<Vec<_>>>()?;
    let settings = Vec::from_iter(SETTINGS.into_iter().chain(options.set.iter().map(|s| &**s)));
    let mut cluster = Cluster::start_in(program, directory, disks.len(), &settings)?;
    let python = ottla_harness::python()?;
    let transactions = Transactions::start(&python, &mut cluster, directory)?;
    let topic = cluster.create_topic(TOPIC, PARTITIONS, &["segment.bytes=1048576"])?;
    let workload =
        Workload::start(&python, &cluster.bootstrap(), &topic, directory.join("clients.log"))?;
    let nemesis = Nemesis::new(cluster, workload, topic, seed);
    let (mut run, start) =
        (PowerCuts { nemesis, transactions, disks, runtime: Runtime::new()? }, Instant::now());

    let progress = Progress::new(options.cuts.try_into()?);
    for number in 1..=options.cuts {
        run.cut(&format!("before-cut-{number}")).with_context(|| format!("power cut {number}"))?;
        let acknowledged = run.nemesis.workload.acknowledged.len();
        progress.step(&format!("power cut {number}: 0 of {acknowledged} are lost"));
    }
    drop(progress);
    run.await_load()?;
    run.nemesis.workload.stop_writing();
    let commits = run.transactions.finish()?;
    let records = super::check_history(&mut run.nemesis)?;
    println!(
        "Seed {seed} passed: {} power cuts of {} node(s) on {file_system:?} in {}, {records} \
         records acknowledged and none lost, {commits} transactions committed and copied once.",
        options.cuts,
        options.nodes,
        console::duration(start.elapsed()),
    );
    Ok(())
}

impl PowerCuts {
    /// Cuts the power just after `group` has committed, and looks for all that was acknowledged.
    fn cut(&mut self, group: &str) -> Result<()> {
        self.await_load()?;
        thread::sleep(Duration::from_millis(self.nemesis.random.random_range(0..3000)));
        let addresses = self.nemesis.cluster.bootstrap();
        let committed = self.runtime.block_on(commit(&addresses, group))?;

        let nodes = &mut self.nemesis.cluster.nodes;
        nodes.iter_mut().try_for_each(|node| node.signal(Signal::SIGSTOP))?;
        nodes.iter().try_for_each(await_frozen)?;
        self.disks.iter().try_for_each(Disk::snapshot)?;
        self.nemesis.workload.poll()?;
        nodes.iter_mut().try_for_each(Broker::kill)?;
        self.disks.iter().try_for_each(Disk::restore)?;
        self.nemesis.cluster.ensure_running()?;
        self.nemesis.await_in_sync()?;

        // The workload is not polled here: a loss may have ended the clients, and that error would
        // hide the count of what was lost.
        let (values, offsets) = self.runtime.block_on(read_back(&addresses, group))?;
        let acknowledged = &self.nemesis.workload.acknowledged;
        let lost = acknowledged.iter().filter(|value| !values.contains(value)).count();
        let lost_offsets =
            committed.iter().filter(|&(at, offset)| offsets.get(at) != Some(offset)).count();
        ensure!(
            lost + lost_offsets == 0,
            "{lost} of {} acknowledged records are lost, and {lost_offsets} of {} committed offsets",
            acknowledged.len(),
            committed.len(),
        );
        Ok(())
    }

    /// Waits until all clients are at work, so that a cut has something of each to lose.
    fn await_load(&mut self) -> Result<()> {
        self.nemesis.await_writes()?;
        let records = self.nemesis.workload.acknowledged.len() + MIN_ACKNOWLEDGED_PER_FAULT;
        self.nemesis.await_clients("more records", |it| it.acknowledged.len() >= records)?;
        let commits = self.transactions.commits()? + MIN_COMMITS_PER_FAULT;
        wait_for("more transactions to commit", RECOVERY, || {
            self.nemesis.workload.poll()?;
            Ok((self.transactions.commits()? >= commits).then_some(()))
        })
    }
}

/// A signal takes effect a thread at a time, and one that still ran could acknowledge a write that
/// the copy lacks.
fn await_frozen(node: &Broker) -> Result<()> {
    let threads = format!("/proc/{}/task", node.process()?.id());
    wait_for("a node to freeze", RECOVERY, || {
        // A thread that has just ended has no status, and the next look will not list it.
        let is_stopped = |thread: &fs::DirEntry| {
            fs::read_to_string(thread.path().join("status"))
                .is_ok_and(|it| it.contains("State:\tT"))
        };
        let threads = fs::read_dir(&threads)?.collect::<Result<Vec<_>, _>>()?;
        Ok(threads.iter().all(is_stopped).then_some(()))
    })
}

async fn connect(addresses: &str) -> Result<Client> {
    Ok(Client::builder(addresses).call_timeout(RECOVERY).connect().await?)
}

/// Commits the end of each partition, and gives those partitions and offsets.
async fn commit(addresses: &str, group: &str) -> Result<Offsets> {
    let admin = connect(addresses).await?.admin();
    let reset = admin.plan_offset_reset(group, TOPIC, Start::Latest).await?;
    let offsets = reset.changes().iter().map(|it| (it.topic_partition().clone(), it.to()));
    let offsets = offsets.collect();
    reset.apply().await?;
    Ok(offsets)
}

/// Every value of the topic, and the group's offsets.
async fn read_back(addresses: &str, group: &str) -> Result<(BTreeSet<Value>, Offsets)> {
    let client = connect(addresses).await?;
    let (mut reader, mut values) =
        (client.reader(TOPIC).stop(Stop::End).build().await?, BTreeSet::new());
    while let Some(record) = reader.recv().await? {
        values.insert(str::from_utf8(record.value().unwrap_or_default())?.parse()?);
    }
    Ok((values, client.admin().committed_offsets(group).await?))
}
