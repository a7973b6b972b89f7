//! The order in which logs are opened and disposed of, behind the reconciler.
//!
//! Jobs that could touch the same directory name run one after another. Otherwise the deletion of
//! an old topic's log could remove the log that a new topic has just created under its name. All
//! other jobs run side by side, in batches that each wait only for the disks that they touch.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, Stream, StreamExt};
use ottla_controller::{Image, Topic};
use ottla_ids::{DirectoryId, NodeId, TopicId};

use super::LogDirectory;
use super::dispose::DisposeLog;
use super::open::{OpenLog, OpenReason, create_in_bulk};
use crate::partitions::topic::Slot;
use crate::partitions::{DataDir, HostedTopic, IoClass, Partitions};

/// The reconciler copies a topic's slots for each group of outcomes, so they come in large ones.
/// All jobs of a group wait for the same disks.
const OUTCOMES_AT_ONCE: usize = 256;

/// Holds one job for each replica that has come or gone and whose log has yet to follow.
pub(in crate::partitions) struct LogQueue {
    partitions: Arc<Partitions>,
    node: NodeId,
    io_threads: usize,
    /// Never empty. The first job of each is running, or its name is in `ready`.
    by_name: BTreeMap<Name, VecDeque<Job>>,
    ready: Vec<Name>,
    running: SelectAll<BoxStream<'static, Vec<Finished>>>,
    /// The topics of the jobs that have ended, until the reconciler has acted on their outcomes.
    unacknowledged: Vec<Arc<str>>,
}

/// The outcome of opening a log whose replica is still on this node.
pub(in crate::partitions) struct Opened {
    /// The metadata that it was opened by, which may have changed since.
    pub(in crate::partitions) metadata: Arc<Topic>,
    pub(in crate::partitions) index: usize,
    pub(in crate::partitions) slot: Slot,
}

/// The name of a partition's directory, as a file system that ignores case sees it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    lowercase_topic: String,
    index: usize,
}

struct Job {
    topic: TopicId,
    topic_name: Arc<str>,
    work: Work,
}

enum Work {
    Open(OpenReason),
    /// `None` once it is running.
    Dispose(Option<DisposeLog>),
}

struct Finished {
    name: Name,
    opened: Option<Opened>,
}

/// The logs that are opened together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenBatch {
    reason: OpenReason,
    placed: Option<DirectoryId>,
    others: Vec<DirectoryId>,
}

impl LogQueue {
    pub(in crate::partitions) fn new(
        partitions: Arc<Partitions>,
        node: NodeId,
        io_threads: usize,
    ) -> Self {
        Self {
            partitions,
            node,
            io_threads,
            by_name: BTreeMap::new(),
            ready: Vec::new(),
            running: SelectAll::new(),
            unacknowledged: Vec::new(),
        }
    }

    /// How many logs have a job.
    pub(in crate::partitions) fn len(&self) -> usize {
        self.by_name.len()
    }

    /// Has the log opened, unless that is under way. The job goes by the registry as it starts.
    pub(in crate::partitions) fn open(
        &mut self,
        topic: &HostedTopic,
        index: usize,
        reason: OpenReason,
    ) {
        let name = Name::new(topic, index);
        let last =
            self.by_name.get(&name).and_then(|it| it.iter().rfind(|it| it.topic == topic.id()));
        if !last.is_some_and(|job| matches!(job.work, Work::Open(_))) {
            self.push(name, topic, Work::Open(reason));
        }
    }

    /// Has whatever log the partition's slot may stand for deleted or set aside, as `image` says.
    pub(in crate::partitions) fn dispose(
        &mut self,
        topic: &HostedTopic,
        index: usize,
        image: &Arc<Image>,
    ) {
        let directory = LogDirectory::new(topic, index, self.node);
        if !matches!(topic.slots[index], Slot::Elsewhere) || !self.holders(&directory).is_empty() {
            let partition = topic.partition(index as i32).ok().cloned();
            let log = DisposeLog { directory, image: image.clone(), _partition: partition };
            self.push(Name::new(topic, index), topic, Work::Dispose(Some(log)));
        }
    }

    /// Runs jobs until some have ended, and gives the logs that they opened. `None` if there are no
    /// jobs. Cancelling it loses nothing.
    pub(in crate::partitions) async fn next_finished(&mut self) -> Option<Vec<Opened>> {
        self.start_ready();
        let finished = self.running.next().await?;
        Some(finished.into_iter().filter_map(|it| self.finish(it)).collect())
    }

    /// Says that the registry has all outcomes so far, so that requests may stop waiting for them.
    pub(in crate::partitions) fn acknowledge(&mut self) {
        for topic in self.unacknowledged.drain(..) {
            self.partitions.log_jobs.remove_if_mut(&topic, |_, jobs| {
                *jobs -= 1;
                *jobs == 0
            });
        }
    }

    fn push(&mut self, name: Name, topic: &HostedTopic, work: Work) {
        *self.partitions.log_jobs.entry(topic.name().clone()).or_default() += 1;
        if !self.by_name.contains_key(&name) {
            self.ready.push(name.clone());
        }
        let job = Job { topic: topic.id(), topic_name: topic.name().clone(), work };
        self.by_name.entry(name).or_default().push_back(job);
    }

    fn start_ready(&mut self) {
        let mut opens = BTreeMap::<_, Vec<_>>::new();
        let mut disposals = BTreeMap::<_, Vec<_>>::new();
        let mut skipped = Vec::new();
        for name in mem::take(&mut self.ready) {
            let jobs = self.by_name.get_mut(&name).expect("a ready name has a job");
            let topic = self.partitions.by_id(jobs[0].topic).filter(|_| !is_superseded(jobs));
            match (&mut jobs[0].work, topic) {
                (&mut Work::Open(reason), Some(topic)) => {
                    let log = OpenLog::new(&self.partitions, &topic, name.index, self.node, reason);
                    let (placed, others) = (log.placed.as_ref().map(|it| it.id), ids(&log.others));
                    let batch = opens.entry(OpenBatch { reason, placed, others }).or_default();
                    batch.push((name, Arc::new(log)));
                }
                (Work::Open(_), None) => skipped.push(Finished { name, opened: None }),
                (Work::Dispose(log), _) => {
                    let log = log.take().expect("a job starts once");
                    // Only now, since an opening that came before may have created the log.
                    let holders = self.holders(&log.directory);
                    disposals.entry(ids(&holders)).or_default().push((name, log, holders));
                }
            }
        }
        if !skipped.is_empty() {
            self.running.push(stream::iter([skipped]).boxed());
        }
        opens.into_iter().for_each(|(batch, logs)| self.start_opening(&batch, logs));
        for logs in disposals.into_values() {
            let dispose = |(name, log, holders): (Name, DisposeLog, _)| {
                log.run(holders).map(|()| Finished { name, opened: None })
            };
            self.start(stream::iter(logs).map(dispose), self.io_threads.div_ceil(2));
        }
    }

    fn holders(&self, log: &LogDirectory) -> Vec<Arc<DataDir>> {
        self.partitions.data_dirs.iter().filter(|it| log.may_be_in(it)).cloned().collect()
    }

    fn start_opening(&mut self, batch: &OpenBatch, logs: Vec<(Name, Arc<OpenLog>)>) {
        let is_recovery = batch.reason == OpenReason::Recovery;
        let is_bulk =
            batch.reason == OpenReason::Assigned && batch.others.is_empty() && logs.len() > 1;
        let bulk_in = logs[0].1.placed.clone().filter(|_| is_bulk);
        let prepare = async move {
            if let Some(data_dir) = bulk_in {
                let (home, all) =
                    (data_dir.clone(), Vec::from_iter(logs.iter().map(|it| it.1.clone())));
                data_dir.run(IoClass::Background, move || create_in_bulk(&home, &all)).await;
            }
            stream::iter(logs)
        };
        let partitions = self.partitions.clone();
        let open = move |(name, log): (Name, Arc<OpenLog>)| {
            let (partitions, metadata, index) =
                (partitions.clone(), log.metadata.clone(), log.index());
            log.run().map(move |slot| {
                if is_recovery {
                    partitions.opening.advance();
                }
                Finished { name, opened: Some(Opened { metadata, index, slot }) }
            })
        };
        // Once the node serves, half of the pool is left to upkeep and to other batches.
        let at_once = if is_recovery { self.io_threads } else { self.io_threads.div_ceil(2) };
        self.start(prepare.flatten_stream().map(open), at_once);
    }

    fn start(
        &mut self,
        jobs: impl Stream<Item: Future<Output = Finished> + Send> + Send + 'static,
        at_once: usize,
    ) {
        self.running.push(jobs.buffer_unordered(at_once).chunks(OUTCOMES_AT_ONCE).boxed());
    }

    /// Lets the name's next job start. A log that has been taken away meanwhile is closed first.
    fn finish(&mut self, Finished { name, opened }: Finished) -> Option<Opened> {
        let Entry::Occupied(mut jobs) = self.by_name.entry(name) else { return None };
        let opened = opened.filter(|_| !is_superseded(jobs.get()));
        self.unacknowledged.extend(jobs.get_mut().pop_front().map(|job| job.topic_name));
        if jobs.get().is_empty() {
            jobs.remove();
        } else {
            self.ready.push(jobs.key().clone());
        }
        opened
    }
}

impl Name {
    fn new(topic: &HostedTopic, index: usize) -> Self {
        Self { lowercase_topic: topic.name().to_ascii_lowercase(), index }
    }
}

/// Whether the replica of the first job has left this node since that was queued.
fn is_superseded(jobs: &VecDeque<Job>) -> bool {
    jobs.iter().skip(1).any(|later| later.topic == jobs[0].topic)
}

fn ids(data_dirs: &[Arc<DataDir>]) -> Vec<DirectoryId> {
    data_dirs.iter().map(|data_dir| data_dir.id).collect()
}
