//! Starts the parts of a node in order, and stops them in the reverse.

mod error;
mod identity;
mod lifecycle;
mod limits;
mod recovery;
mod secure;
mod start;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use error::NodeError;
use futures_util::future::BoxFuture;
pub(crate) use identity::scrub_identity;
use ottla_controller::Image;
use ottla_ids::NodeId;
use ottla_network::{Host, Pool, Server, Thread};
use ottla_storage::Disk;
pub use recovery::Recovery;
use tokio::sync::SetOnce;

use self::error::Cause;
use self::lifecycle::Lifecycle;
use crate::Config;
use crate::http::Vitals;
use crate::partitions::{DataDir, Partitions};
use crate::replication::ReplicaFetchers;
use crate::upkeep::Upkeep;
use ottla_quorum::{Build, Quorum, QuorumError};

/// How long a node goes on answering after a hand-over, so that its clients are told of the new
/// leaders instead of losing requests in a broken connection.
const LINGER: Duration = Duration::from_millis(200);

/// A running node, on threads of its own.
///
/// Dropping it stops it without waiting and without a checkpoint, much as a crash would: nothing
/// acknowledged is lost, but the next start has to recover. [`Self::stop`] is the orderly way.
pub struct Node {
    addresses: Vec<SocketAddr>,
    running: Running,
}

/// What has been started so far, in that order.
#[derive(Default)]
struct Running {
    pools: Vec<Pool>,
    http: Option<(SocketAddr, Thread)>,
    vitals: Option<Arc<Vitals>>,
    /// Reloads certificates.
    reloader: Option<Thread>,
    /// Closes the connections of deleted users.
    revoker: Option<Thread>,
    /// Accepts the other nodes.
    peer_acceptor: Option<Thread>,
    quorum_thread: Option<Thread>,
    quorum: Option<Quorum>,
    /// Compares the wall clock with the voters'.
    clock: Option<Thread>,
    syncers: Vec<(Arc<DataDir>, Thread)>,
    upkeep: Option<Upkeep>,
    /// Follows the metadata, and tells the controller of ISR changes.
    reconciler: Option<Thread>,
    partitions: Option<Arc<Partitions>>,
    /// Serves the followers.
    data_lane: Option<Server>,
    fetchers: Option<ReplicaFetchers>,
    coordinators: Vec<Thread>,
    /// Serves the other nodes' coordinators and leaders.
    transactions_lane: Option<Server>,
    server: Option<Server>,
    /// Probes the disks, threads and links, and reports to the controller.
    health: Option<Thread>,
    /// Unless the node is alone. The thread keeps it unfenced.
    lifecycle: Option<(Lifecycle, Thread)>,
    /// The first thing that went wrong for good.
    failure: Arc<SetOnce<NodeError>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    Orderly,
    /// Leaves the disk as a crash would.
    Abrupt,
}

impl Node {
    /// Binds the listeners, formats or recovers the data directories, and returns once the node
    /// serves.
    ///
    /// With peers, that waits for a majority of the voters, and for all of them the first time. It
    /// also waits while a disk is too full for recovery. It has no deadline. If cancelled, what had
    /// been started ends as on a drop, and the ports and directories may stay taken for a moment.
    ///
    /// # Errors
    /// When a port is taken, or a directory is locked, belongs to another node or cluster, has a
    /// format that this release does not read, or has lost its metadata. A damaged partition is no
    /// error: it is healed, or the node's health says what it lacks.
    pub async fn start(config: Config) -> Result<Self, NodeError> {
        Self::start_on(config, Host::real(), Disk::real(), Build::current()).await
    }

    /// Like [`Self::start`], inside a turmoil host and on a simulated disk. A run is then decided
    /// by `seed` and the seeds of the simulation and the disk. Outside the API promise.
    #[cfg(feature = "sim")]
    #[doc(hidden)]
    pub async fn start_simulated(
        config: Config,
        disk: &ottla_storage::SimDisk,
        seed: u64,
    ) -> Result<Self, NodeError> {
        Self::start_on(config, Host::simulated(seed), disk.disk(), Build::current()).await
    }

    /// Like [`Self::start_simulated`], as a node of the given release on a simulated host of the
    /// caller's making. Outside the API promise.
    #[cfg(feature = "sim")]
    #[doc(hidden)]
    pub async fn start_as(
        build: Build,
        config: Config,
        disk: &ottla_storage::SimDisk,
        host: Host,
    ) -> Result<Self, NodeError> {
        Self::start_on(config, host, disk.disk(), build).await
    }

    /// Stores a topic's setting without checking it, as a node of a newer release could. Outside
    /// the API promise.
    #[cfg(feature = "sim")]
    #[doc(hidden)]
    pub async fn store_unchecked_setting(&self, topic: &str, name: &str, value: &str) {
        use ottla_controller::{Scope, Settings, TopicError};

        let changes = [(Scope::Topic(topic.to_owned()), (name.to_owned(), value.to_owned()))];
        let insert = |_: &Scope, (name, value): &(String, String), settings: &mut Settings| {
            settings.insert(name.clone(), value.clone());
            Ok::<_, TopicError>(())
        };
        let quorum = self.running.quorum.as_ref().expect("a node that has started has its quorum");
        let outcomes = quorum.submit(move |image| image.alter_settings(&changes, insert)).await;
        outcomes.expect("the quorum runs").remove(0).expect("the topic exists");
    }

    /// Boxed, or every crate that awaits it would compile the whole node again.
    #[inline(never)]
    pub(crate) fn start_on(
        config: Config,
        host: Host,
        disk: Disk,
        build: Build,
    ) -> BoxFuture<'static, Result<Self, NodeError>> {
        Box::pin(Self::start_unboxed(Arc::new(config), host, disk, build))
    }

    async fn start_unboxed(
        config: Arc<Config>,
        host: Host,
        disk: Disk,
        build: Build,
    ) -> Result<Self, NodeError> {
        loop {
            let mut running = Running::default();
            let cause =
                match running.start(config.clone(), host.clone(), disk.clone(), &build).await {
                    Ok(addresses) => return Ok(Self { addresses, running }),
                    Err(cause) => cause,
                };
            let starts_again = matches!(&cause, Cause::Quorum(it) if it.calls_for_restart());
            running.fail(NodeError::new(cause));
            let error =
                running.stop(Shutdown::Orderly).await.expect_err("a failure was just noted");
            if !starts_again {
                return Err(error);
            }
            tracing::warn!("{error}");
        }
    }

    /// Where each listener for clients is bound, in the order of the settings. There is at least
    /// one.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The address of `/livez`, `/readyz` and `/metrics`, if the node was given one.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.running.http.as_ref().map(|(address, _)| *address)
    }

    /// Resolves if the node can no longer work, as when the disk with its metadata has failed.
    /// Call [`Self::stop`] then, which gives the reason. Cancelling this does nothing.
    pub async fn failed(&self) {
        self.running.failure.wait().await;
    }

    /// Hands the node's leaderships to its peers, if it has any. Then closes all connections, syncs
    /// and checkpoints every log, and frees the ports and directories. If cancelled, the rest
    /// happens as on a drop.
    ///
    /// # Errors
    /// When the node had failed, or a log could not be synced. It has stopped all the same.
    pub async fn stop(self) -> Result<(), NodeError> {
        self.running.stop(Shutdown::Orderly).await?;
        tracing::info!("stopped");
        Ok(())
    }

    /// The metadata that the node has acted on, and who it takes to be the controller.
    pub(crate) fn outlook(&self) -> Option<(Arc<Image>, Option<NodeId>)> {
        let Running { partitions, quorum, .. } = &self.running;
        Some((partitions.as_ref()?.image(), quorum.as_ref()?.leader()))
    }

    /// Has every synced record written to its segment, so that the journal holds none. Blocks.
    pub(crate) fn empty_journals(&self) -> Result<(), ottla_storage::Error> {
        let mut data_dirs = self.running.partitions.iter().flat_map(|it| it.data_dirs());
        data_dirs.try_for_each(|data_dir| data_dir.storage.empty_journal())
    }

    /// Has all records checked again before they are served, as if they had left the page cache.
    pub(crate) fn expire_checks(&self) {
        let data_dirs = self.running.partitions.iter().flat_map(|it| it.data_dirs());
        data_dirs.for_each(|data_dir| data_dir.expire_checks());
    }

    #[cfg(test)]
    pub(crate) fn quorum(&self) -> Quorum {
        self.running.quorum.clone().expect("a node that has started has its quorum")
    }

    /// Like a drop, but returns once the ports and directories are free.
    pub(crate) async fn kill(self) -> Result<(), NodeError> {
        self.running.stop(Shutdown::Abrupt).await
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

impl Running {
    fn fail(&self, error: NodeError) {
        let _only_the_first_counts = self.failure.set(error);
    }

    async fn stop(mut self, shutdown: Shutdown) -> Result<(), NodeError> {
        if let Some(vitals) = self.vitals.take() {
            vitals.on_stopping();
        }
        if let Some(thread) = self.health.take() {
            thread.stop().await;
        }
        let (mut lifecycle, mut has_handed_over) = (None, false);
        if let (Some(partitions), Some((own, thread))) =
            (self.partitions.take(), self.lifecycle.take())
        {
            thread.stop().await;
            has_handed_over =
                shutdown == Shutdown::Orderly && own.controlled_shutdown(&partitions).await;
            lifecycle = Some((own, partitions));
        }
        if has_handed_over {
            tokio::time::sleep(LINGER).await;
        }
        let servers = [self.server.take(), self.transactions_lane.take(), self.data_lane.take()];
        for server in servers.into_iter().flatten() {
            server.stop().await;
        }
        if let Some((lifecycle, _)) = lifecycle.as_ref().filter(|_| has_handed_over) {
            lifecycle.leave().await;
        }
        for thread in std::mem::take(&mut self.coordinators) {
            thread.stop().await;
        }
        if let Some(fetchers) = self.fetchers.take() {
            fetchers.stop().await;
        }
        for thread in [self.clock.take(), self.reconciler.take()].into_iter().flatten() {
            thread.stop().await;
        }
        let mut upkeep = self.upkeep.take();
        if let Some(upkeep) = &mut upkeep {
            upkeep.stop().await;
        }
        for (data_dir, thread) in std::mem::take(&mut self.syncers) {
            data_dir.stop_syncing();
            thread.join().await;
        }
        self.drain_pools().await;
        if let Some(upkeep) = upkeep
            && shutdown == Shutdown::Orderly
        {
            let synced = async {
                upkeep.checkpoint_for_shutdown().await?;
                match lifecycle.take().filter(|_| self.failure.get().is_none()) {
                    Some((lifecycle, partitions)) => {
                        lifecycle.mark_clean(partitions.log_ends()).await
                    }
                    None => Ok(()),
                }
            };
            if let Err(error) = synced.await {
                self.fail(NodeError::new(error));
            }
        }
        if let Some(quorum) = self.quorum.take() {
            quorum.shutdown().await;
            match quorum.failed().await {
                QuorumError::Stopped => {}
                error => self.fail(NodeError::new(error)),
            }
        }
        if let Some(thread) = self.quorum_thread.take() {
            thread.stop().await;
        }
        for thread in [self.peer_acceptor.take(), self.reloader.take(), self.revoker.take()]
            .into_iter()
            .flatten()
        {
            thread.stop().await;
        }
        if let Some((_, thread)) = self.http.take() {
            thread.stop().await;
        }
        self.drain_pools().await;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Jobs outlive the requests that queued them, and hold the directories' locks while they do.
    async fn drain_pools(&self) {
        for pool in &self.pools {
            pool.drain().await;
        }
    }
}

/// Queued logs refer to their directory, so a queue that nobody drives would keep both alive.
impl Drop for Running {
    fn drop(&mut self) {
        for (data_dir, thread) in self.syncers.drain(..) {
            data_dir.stop_syncing();
            thread.detach();
        }
    }
}
