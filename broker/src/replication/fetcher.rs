//! The follower's side of one connection to one leader.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, mem, panic};

use futures_util::future::OptionFuture;
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_network::WatchSet;
use ottla_peer::{Connection, Lane, Peers};
use ottla_replication::fetch::{FetchLimits, FetchResponse, FetcherId, FollowerSession};
use ottla_replication::{Position, Truncation};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::calls::{Fetch, UpdatePositions};
use super::follow::{self, NextStep};
use crate::config::Config;
use crate::partitions::{CopySyncs, IoClass, Partition, PartitionId, Partitions, Space};

/// Truncations and removals wait for several syncs each, so some overlap, but do not fill a pool.
const MAX_DISK_JOBS: usize = 4;

/// What all of a node's fetchers share.
pub(super) struct FetcherContext {
    pub(super) partitions: Arc<Partitions>,
    pub(super) config: Arc<Config>,
    peers: Peers,
    broker_epoch: BrokerEpoch,
    /// For each data directory, in the order of `log.dirs`.
    disk_jobs: Vec<DiskJobs>,
}

/// Apart, since writes with acks=all wait for a truncation, and nothing waits for a removal.
struct DiskJobs {
    truncations: Semaphore,
    removals: Semaphore,
}

/// How the manager steers a fetcher.
#[derive(Default)]
pub(super) struct FetcherControl {
    /// The partitions that have been added, or with `None` removed, since the fetcher last looked.
    changes: Mutex<BTreeMap<PartitionId, Option<Followed>>>,
    changed: Notify,
    reconnect: Notify,
}

pub(super) struct Followed {
    pub(super) partition: Arc<Partition>,
    pub(super) space: Space,
}

#[doc(alias = "ReplicaFetcherThread")]
pub(super) struct ReplicaFetcher {
    context: Arc<FetcherContext>,
    control: Arc<FetcherControl>,
    leader: NodeId,
    session: FollowerSession,
    positions: Positions,
    /// Work on the disk that the other partitions should not wait for: one job for each in `busy`.
    jobs: JoinSet<PartitionId>,
    busy: BTreeSet<PartitionId>,
    /// Whether the loss of the connection has been logged, and no response has come since.
    is_known_broken: bool,
}

#[derive(Default)]
struct Positions {
    followed: BTreeMap<PartitionId, Followed>,
    /// For each position that has been reported, the wait for it to change.
    reported: WatchSet<PartitionId>,
}

impl FetcherContext {
    pub(super) fn new(
        partitions: Arc<Partitions>,
        config: Arc<Config>,
        peers: Peers,
        broker_epoch: BrokerEpoch,
    ) -> Self {
        let disk_jobs = partitions.data_dirs().iter().map(|_| DiskJobs {
            truncations: Semaphore::new(MAX_DISK_JOBS),
            removals: Semaphore::new(MAX_DISK_JOBS),
        });
        Self { disk_jobs: disk_jobs.collect(), partitions, config, peers, broker_epoch }
    }

    /// The place in `log.dirs` of the partition's data directory.
    pub(super) fn directory_of(&self, partition: &Partition) -> usize {
        let mut all = self.partitions.data_dirs().iter();
        let own = all.position(|data_dir| Arc::ptr_eq(data_dir, partition.data_dir()));
        own.expect("a partition is in one of the node's directories")
    }
}

impl FetcherControl {
    /// Adds a partition to the fetcher's, or with `None` removes it.
    pub(super) fn set(&self, id: PartitionId, followed: Option<Followed>) {
        self.changes().insert(id, followed);
        self.changed.notify_one();
    }

    /// Has the fetcher give up its connection and open another at once.
    pub(super) fn reconnect(&self) {
        self.reconnect.notify_one();
    }

    fn changes(&self) -> MutexGuard<'_, BTreeMap<PartitionId, Option<Followed>>> {
        self.changes.lock().expect("no panic while the changes are held")
    }
}

impl ReplicaFetcher {
    /// `number` tells it from this node's other fetchers for `leader`.
    pub(super) fn new(
        context: Arc<FetcherContext>,
        control: Arc<FetcherControl>,
        leader: NodeId,
        number: u32,
    ) -> Self {
        let config = &context.config;
        let id = FetcherId { node: config.node_id, broker_epoch: context.broker_epoch, number };
        let limits = FetchLimits {
            max_wait_ms: config.replica_fetch_wait_max.as_millis() as u32,
            max_bytes: config.replica_fetch_response_max_bytes as u32,
            partition_max_bytes: config.replica_fetch_max_bytes as u32,
        };
        Self {
            context,
            control,
            leader,
            session: FollowerSession::new(id, limits),
            positions: Positions::default(),
            jobs: JoinSet::new(),
            busy: BTreeSet::new(),
            is_known_broken: false,
        }
    }

    pub(super) async fn run(mut self) -> Infallible {
        let control = self.control.clone();
        loop {
            tokio::select! {
                biased;
                () = control.reconnect.notified() => {}
                () = self.fetch_then_back_off() => {}
            }
        }
    }

    async fn fetch_then_back_off(&mut self) {
        let Err(error) = self.fetch_until_broken().await;
        if !mem::replace(&mut self.is_known_broken, true) {
            tracing::info!(leader = self.leader.get(), "cannot fetch, and will retry: {error}");
        }
        sleep(self.context.config.replica_fetch_backoff).await;
    }

    async fn fetch_until_broken(&mut self) -> io::Result<Infallible> {
        let FetcherContext { peers, config, .. } = &*self.context;
        let connection = Connection::open(peers, self.leader, Lane::Data);
        let timeout = config.replica_fetch_wait_max + config.replica_socket_timeout;
        self.session.on_connected();
        loop {
            self.note_changes();
            let fetch = Fetch(self.session.fetch(now(), |id| self.positions.report(id)));
            let mut response = pin!(connection.send(&fetch, timeout).await?);
            let (response, payload) = loop {
                let retry =
                    OptionFuture::from(self.session.retry_at().map(|at| sleep_until(at.into())));
                tokio::select! {
                    biased;
                    response = &mut response => break response?,
                    () = self.positions.reported.wait() => {}
                    () = self.control.changed.notified() => {}
                    Some(()) = retry => {}
                }
                self.note_changes();
                if let Some(update) = self.session.update(now(), |id| self.positions.report(id)) {
                    connection.notify(&UpdatePositions(update)).await?;
                }
            };
            self.take_in(response, &payload).await?;
            self.is_known_broken = false;
        }
    }

    /// Tells the session which partitions have come or gone, and whose positions have changed.
    fn note_changes(&mut self) {
        let Positions { followed, reported } = &mut self.positions;
        for (id, change) in mem::take(&mut *self.control.changes()) {
            if let Some(added) = change {
                followed.insert(id, added);
                self.session.follow(id);
            } else {
                followed.remove(&id);
                reported.remove(&id);
                self.session.unfollow(id);
            }
        }
        reported.take_fired().into_iter().for_each(|id| self.session.on_changed(id));
    }

    async fn take_in(&mut self, response: FetchResponse, payload: &[u8]) -> io::Result<()> {
        let (now_ms, mut syncs) = (self.context.partitions.now_ms(), CopySyncs::default());
        for (id, answer) in response.with_payload(payload).map_err(io::Error::other)? {
            let Some(Followed { partition, space }) = self.positions.followed.get(&id) else {
                continue;
            };
            match follow::copy(partition, answer, *space, now_ms, &mut syncs).await {
                NextStep::Nothing => {}
                NextStep::Report => self.session.on_changed(id),
                NextStep::Retry => self.retry_later(id),
                NextStep::RemoveSegments => self.begin_job(partition.clone(), None),
                NextStep::RemoveSegmentsAndRetry => {
                    self.begin_job(partition.clone(), None);
                    self.retry_later(id);
                }
                NextStep::Truncate(truncation) => {
                    match follow::approve(partition, truncation, &self.context.partitions) {
                        Some(truncation) => self.begin_job(partition.clone(), Some(truncation)),
                        None => self.retry_later(id),
                    }
                }
            }
        }
        syncs.run();
        Ok(())
    }

    fn retry_later(&mut self, id: PartitionId) {
        self.session.on_failed(id, now() + self.context.config.replica_fetch_backoff);
    }

    /// Carries out the truncation, or else removes what lies below the log start offset.
    fn begin_job(&mut self, partition: Arc<Partition>, truncation: Option<Truncation>) {
        while let Some(ended) = self.jobs.try_join_next() {
            self.busy.remove(&ended.unwrap_or_else(|it| panic::resume_unwind(it.into_panic())));
        }
        if self.busy.insert(partition.id()) {
            self.jobs.spawn(run_job(self.context.clone(), partition, truncation));
        } else if truncation.is_some() {
            self.retry_later(partition.id());
        }
    }
}

impl Positions {
    /// The partition's position, which is watched from now on.
    fn report(&mut self, id: PartitionId) -> Option<Position> {
        let partition = &self.followed.get(&id)?.partition;
        let (position, changed) =
            partition.inspect(|state| (state.replica.position(), partition.next_change(state)));
        self.reported.insert(id, changed);
        position
    }
}

async fn run_job(
    context: Arc<FetcherContext>,
    partition: Arc<Partition>,
    truncation: Option<Truncation>,
) -> PartitionId {
    let jobs = &context.disk_jobs[context.directory_of(&partition)];
    let turns = if truncation.is_some() { &jobs.truncations } else { &jobs.removals };
    let (id, turn) = (partition.id(), turns.acquire().await);
    let outcome = match truncation {
        Some(truncation) => truncate(&context, &partition, truncation).await,
        None => partition.finish_removal(IoClass::Background).await,
    };
    drop(turn);
    if let Err(error) = outcome {
        partition.report(&error);
        sleep(context.config.replica_fetch_backoff).await;
    }
    id
}

/// Waits for room if it must. Giving up would change nothing in the partition, and the leader is
/// asked again only after a change.
async fn truncate(
    context: &FetcherContext,
    partition: &Arc<Partition>,
    mut truncation: Truncation,
) -> Result<(), ottla_storage::Error> {
    loop {
        let (truncated, partitions) = (partition.clone(), context.partitions.clone());
        // The report is part of the job, since this task may be cancelled while the job runs.
        let job = move || {
            if truncated.data_dir().is_too_full_to_rewrite() {
                return ControlFlow::Continue(truncation);
            }
            let outcome = follow::truncate(&truncated, truncation);
            ControlFlow::Break(outcome.inspect_err(|_| partitions.to_report.add(truncated.id())))
        };
        match partition.data_dir().run(IoClass::Foreground, job).await {
            ControlFlow::Break(outcome) => return outcome,
            ControlFlow::Continue(waiting) => truncation = waiting,
        }
        sleep(context.config.replica_fetch_backoff).await;
    }
}

/// By tokio's clock, which a simulation controls.
fn now() -> std::time::Instant {
    Instant::now().into_std()
}
