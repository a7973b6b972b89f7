//! Takes a single node through its rows: warm-up, runs, and the housekeeping that keeps one run out
//! of the next.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, slice, thread};

use anyhow::Result;
use ottla_harness::wire::{Connection, Topic};
use ottla_harness::{Broker, BrokerKind, target_dir, wait_for};

use crate::delivery::Delivery;
use crate::results::{Results, Subject};
use crate::rows::{BACKLOG, Durability, Row, SMALL, Sample, Workload, Writes};
use crate::{transactions, workloads};

pub(crate) const RUN_TIME: Duration = Duration::from_secs(2);
/// Enough for Ottla to grow its buffers and start its threads.
pub(crate) const NATIVE_WARM_UP: Duration = Duration::from_millis(200);
/// A time limit that is never reached, for writes that end at their byte limit.
pub(crate) const AMPLE_TIME: Duration = Duration::from_secs(120);

pub(crate) fn measure(subject: &Subject, rows: &[&Row], runs: u8) -> Result<Results> {
    let mut node = SingleNode::start(subject)?;
    if rows.iter().any(|row| matches!(row.workload, Workload::Memory)) {
        // Start-up goes on in the background for a moment after the first answer.
        thread::sleep(Duration::from_secs(2));
        node.idle_bytes = node.broker.process()?.resident_memory();
    }
    let mut results = Results::of(subject);
    for row in rows {
        let start = Instant::now();
        let samples = node.row(row, runs);
        node.broker.check_alive()?;
        results.add(row, samples, start)?;
    }
    node.broker.discard()?;
    Ok(results)
}

pub(crate) struct SingleNode {
    pub(crate) broker: Broker,
    kind: BrokerKind,
    directory: PathBuf,
    topics: usize,
    idle_bytes: Option<u64>,
}

impl SingleNode {
    pub(crate) fn start(subject: &Subject) -> Result<Self> {
        let directory = target_dir().join("bench").join(subject.name);
        let settings: Vec<_> = subject.settings.iter().map(String::as_str).collect();
        let broker = Broker::start(&subject.program, &directory, &settings)?;
        Ok(Self { broker, kind: subject.program.kind(), directory, topics: 0, idle_bytes: None })
    }

    fn row(&mut self, row: &Row, runs: u8) -> Result<Vec<Sample>> {
        let warm_up = warm_up(self.kind, row.warm_up_seconds);
        match &row.workload {
            Workload::Write(writes) => {
                let mut left = warm_up;
                while !left.is_zero() {
                    let spent = self.on_topic(writes, |node, topic| {
                        Ok(workloads::write(&node.broker, topic, writes, left)?.0.seconds)
                    })?;
                    left = left.saturating_sub(Duration::from_secs_f64(spent));
                }
                (0..runs).map(|_| self.write(writes)).collect()
            }
            Workload::WriteToLarge(writes) => self.write_to_large(writes, runs),
            Workload::CatchUp => self.on_topic(&BACKLOG, |node, topic| {
                let broker = &node.broker;
                let (_, records) = workloads::write(broker, topic, &BACKLOG, AMPLE_TIME)?;
                workloads::read_back(broker, topic, records)?;
                nix::unistd::sync();
                workloads::catch_up(broker, topic, warm_up)?;
                (0..runs).map(|_| workloads::catch_up(broker, topic, RUN_TIME)).collect()
            }),
            Workload::Delivery => {
                // Back to back for the most repetitions, then paced so that every fetch parks.
                self.deliver(Duration::ZERO, warm_up / 2)?;
                self.deliver(Duration::from_micros(500), warm_up / 2)?;
                (0..runs).map(|_| self.deliver(Duration::from_millis(1), RUN_TIME)).collect()
            }
            Workload::Memory => {
                let peak_bytes = self.broker.process()?.peak_memory();
                Ok(vec![Sample { idle_bytes: self.idle_bytes, peak_bytes, ..Sample::default() }])
            }
            Workload::Transactions => transactions::measure(&self.broker, self.kind, warm_up, runs),
            Workload::Restart => (0..runs).map(|_| self.restart()).collect(),
        }
    }

    fn write(&mut self, writes: &Writes) -> Result<Sample> {
        self.on_topic(writes, |node, topic| {
            node.touch_page_cache(2 * writes.max_bytes)?;
            let (sample, records) = workloads::write(&node.broker, topic, writes, RUN_TIME)?;
            workloads::read_back(&node.broker, topic, records)?;
            Ok(sample)
        })
    }

    fn write_to_large(&mut self, writes: &Writes, runs: u8) -> Result<Vec<Sample>> {
        self.on_topic(writes, |node, topic| {
            let tenfold = Writes { max_bytes: 10 * writes.max_bytes, ..*writes };
            let (_, mut records) = workloads::write(&node.broker, topic, &tenfold, AMPLE_TIME)?;
            let run = |_| {
                nix::unistd::sync();
                node.touch_page_cache(2 * writes.max_bytes)?;
                let (sample, more) = workloads::write(&node.broker, topic, writes, RUN_TIME)?;
                records += more;
                Ok(sample)
            };
            let samples = (0..runs).map(run).collect::<Result<_>>()?;
            workloads::read_back(&node.broker, topic, records).map(|()| samples)
        })
    }

    fn deliver(&mut self, interval: Duration, time: Duration) -> Result<Sample> {
        self.on_topic(&Writes { partitions: 1, ..SMALL }, |node, topic| {
            let broker = &node.broker;
            Delivery::at(broker.address(), topic)?
                .every(interval)
                .run(slice::from_ref(broker), time)
        })
    }

    fn restart(&mut self) -> Result<Sample> {
        self.on_topic(&BACKLOG, |node, topic| {
            let (written, records) = workloads::write(&node.broker, topic, &BACKLOG, AMPLE_TIME)?;
            let sample = workloads::restart(&mut node.broker, topic)?;
            Connection::open(node.broker.address())?.await_topic(&topic.name)?;
            workloads::read_back(&node.broker, topic, records + 1)?;
            Ok(Sample { bytes: written.bytes, ..sample })
        })
    }

    /// Runs `work` on a new topic, then deletes it and waits until the disk is quiet.
    pub(crate) fn on_topic<T>(
        &mut self,
        writes: &Writes,
        work: impl FnOnce(&mut Self, &Topic) -> Result<T>,
    ) -> Result<T> {
        let settings = topic_settings(writes.durability, self.kind);
        self.topics += 1;
        let (name, address) = (format!("bench-{}", self.topics), self.broker.address());
        let data = self.broker.data();
        let before = segment_bytes(&data)?;
        let topic = Connection::open(address)?.create_topic(&name, writes.partitions, settings)?;
        let outcome = work(self, &topic)?;
        Connection::open(address)?.delete_topic(&topic)?;
        await_quiet_disk(&data, before)?;
        Ok(outcome)
    }

    pub(crate) fn touch_page_cache(&self, bytes: usize) -> io::Result<()> {
        touch_page_cache(&self.directory, bytes)
    }
}

pub(crate) fn warm_up(kind: BrokerKind, jvm_seconds: u64) -> Duration {
    match kind {
        // An unoptimised run only tests the benchmark, so it need not wait for the JIT.
        BrokerKind::Kafka if !cfg!(debug_assertions) => Duration::from_secs(jvm_seconds),
        _ => NATIVE_WARM_UP,
    }
}

pub(crate) fn topic_settings(durability: Durability, kind: BrokerKind) -> &'static [&'static str] {
    match (durability, kind) {
        (Durability::Synced, _) => &["flush.messages=1"],
        (Durability::Unsynced, BrokerKind::Ottla) => &["ack.fsync=never"],
        (Durability::Replicated, BrokerKind::Ottla) => &["ack.fsync=auto"],
        (Durability::Unsynced | Durability::Replicated, BrokerKind::Kafka)
        | (Durability::Shipped, _) => &[],
    }
}

/// Writes and deletes a file. A virtual machine hands free memory back to its host within seconds,
/// and a run that had to take it again would measure that.
pub(crate) fn touch_page_cache(directory: &Path, bytes: usize) -> io::Result<()> {
    let chunk = vec![1; 1 << 20];
    let mut file = tempfile::tempfile_in(directory)?;
    (0..bytes / chunk.len()).try_for_each(|_| file.write_all(&chunk))
}

/// Waits until the segments under `path` are back to `bytes`, and nothing is left to write.
pub(crate) fn await_quiet_disk(path: &Path, bytes: u64) -> Result<()> {
    // The slack is for the logs of the metadata and of the brokers, which have grown meanwhile.
    wait_for("the topic's files to go", Duration::from_secs(90), || {
        Ok((segment_bytes(path)? <= bytes + (512 << 10)).then_some(()))
    })?;
    nix::unistd::sync();
    Ok(())
}

/// The size of all `.log` files under `path`, which the broker may be deleting meanwhile.
pub(crate) fn segment_bytes(path: &Path) -> io::Result<u64> {
    let size = if path.is_dir() {
        fs::read_dir(path).and_then(|entries| entries.map(|e| segment_bytes(&e?.path())).sum())
    } else if path.extension().is_some_and(|extension| extension == "log") {
        path.metadata().map(|metadata| metadata.len())
    } else {
        Ok(0)
    };
    size.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(0) } else { Err(error) })
}
