//! One coordinator on this node: its threads, and the way from a key to the shard that holds it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use ottla_coordinator::runtime::{Environment, Shard, Usage, partition_of};
use ottla_ids::NodeId;
use ottla_network::{Host, Thread, WaitList};
use ottla_protocol::ErrorCode;
use ottla_quorum::Quorum;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, oneshot};
use tokio::time::timeout;

use super::handle::{ShardHandle, ShardSlot};
use super::host::{Coordinator, NodeUsage};
use super::metadata::{DeletedTopics, KnownTopics};
use super::supervisor::Supervisor;
use crate::config::Config;
use crate::partitions::Partitions;

/// How long a request waits for the supervisor to act on metadata that the node has already.
const METADATA_WAIT: Duration = Duration::from_millis(500);
/// A shard that falls further behind than this many deletions searches all its keys instead.
const QUEUED_DELETIONS: usize = 16;

/// One for each partition of the topic, or none while it does not exist. `None` if led elsewhere.
pub(super) type Slots<M> = Vec<Option<Arc<ShardSlot<M>>>>;

/// What the shards of one coordinator have in common. For use from any thread.
pub(super) struct CoordinatorRuntime<C: Coordinator> {
    pub(super) coordinator: C,
    pub(super) node: NodeId,
    pub(super) partitions: Arc<Partitions>,
    pub(super) usage: NodeUsage,
    host: Host,
    quorum: Quorum,
    thread_count: usize,

    // Only the supervisor changes these.
    pub(super) slots: ArcSwap<Slots<C::Machine>>,
    /// The position in the metadata log that `slots` stands for.
    pub(super) applied_position: WaitList,
    /// See [`Topics::version`](ottla_coordinator::runtime::Topics::version).
    pub(super) topics_version: AtomicU64,
    pub(super) deletions: broadcast::Sender<DeletedTopics>,
}

impl<C: Coordinator> CoordinatorRuntime<C> {
    pub(super) fn new(
        coordinator: C,
        limits: Usage,
        host: Host,
        partitions: Arc<Partitions>,
        quorum: Quorum,
        config: &Config,
    ) -> Arc<Self> {
        Arc::new(Self {
            coordinator,
            node: config.node_id,
            partitions,
            usage: NodeUsage::new(limits),
            host,
            quorum,
            thread_count: C::KIND.threads(config),
            slots: ArcSwap::default(),
            applied_position: WaitList::new(-1),
            topics_version: AtomicU64::new(0),
            deletions: broadcast::Sender::new(QUEUED_DELETIONS),
        })
    }

    /// Starts the coordinator's threads, and adds them to `threads`, also if one fails to start.
    /// The first runs the supervisor and `background` too, and has to be stopped first.
    pub(super) async fn start(
        self: &Arc<Self>,
        background: impl Future<Output = ()> + Send + 'static,
        threads: &mut Vec<Thread>,
    ) -> io::Result<()> {
        let (first, name) = (threads.len(), |number| format!("{}-{number}", C::KIND.name));
        let mut others = Vec::new();
        for number in 1..self.thread_count {
            let (started, executor) = oneshot::channel();
            threads.push(self.host.spawn(&name(number), async move {
                if started.send(Handle::current()).is_ok() {
                    std::future::pending().await
                }
            })?);
            others.push(executor.await.map_err(io::Error::other)?);
        }
        let runtime = self.clone();
        let thread = self.host.spawn(&name(0), async move {
            others.insert(0, Handle::current());
            tokio::join!(Supervisor::new(runtime, others).run(), background);
        })?;
        threads.insert(first, thread);
        Ok(())
    }

    /// The shard that holds `key`.
    pub(super) async fn shard_of(&self, key: &str) -> Result<ShardHandle<C::Machine>, ErrorCode> {
        self.shard_at(|count| partition_of(key, count)).await
    }

    /// The shard of the partition that `choose` picks, given how many there are.
    pub(super) async fn shard_at(
        &self,
        choose: impl Fn(usize) -> usize,
    ) -> Result<ShardHandle<C::Machine>, ErrorCode> {
        // It would go on answering heartbeats for a group that has moved.
        if self.partitions.health.is_withdrawn() {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let find = |slots: &Slots<C::Machine>| match slots.len() {
            0 => None,
            count => slots.get(choose(count))?.clone(),
        };
        let known = find(&self.slots.load());
        let slot = match known {
            Some(slot) => slot,
            None => find(&*self.current_slots().await).ok_or(ErrorCode::NOT_COORDINATOR)?,
        };
        slot.loaded().await
    }

    /// Gives what `read` makes of each shard that this node leads.
    pub(super) async fn read_all<T: Send + 'static>(
        &self,
        read: fn(&Shard<C::Machine>, Environment<'_>) -> T,
    ) -> Vec<Result<T, ErrorCode>> {
        let slots = self.current_slots().await;
        let read_one =
            async |slot: Arc<ShardSlot<C::Machine>>| slot.loaded().await?.read(read).await;
        join_all(Vec::from_iter(slots.iter().flatten().cloned().map(read_one))).await
    }

    /// Returns once this node has given up every shard that had another leader before the call. A
    /// write finds that out by itself, but a node that is cut off would go on answering reads.
    pub(super) async fn confirm_leaderships(&self) -> Result<(), ErrorCode> {
        let position = self.quorum.newest_position().await;
        let position = position.map_err(|_no_controller| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let applied = self.applied_position.watch(position as i64);
        applied.await.map_err(|_closed| ErrorCode::NOT_COORDINATOR)
    }

    /// Calls `action` with the clocks, metadata and limits as they are now.
    pub(super) fn with_environment<T>(&self, action: impl FnOnce(Environment<'_>) -> T) -> T {
        // The version comes first. With an older image, a group would take itself to be up to date
        // with a version whose topics it has never seen.
        let version = self.topics_version.load(Ordering::Acquire);
        let topics = KnownTopics { version, image: self.partitions.image() };
        let (time, used, limits) = (self.partitions.time(), self.usage.total(), self.usage.limits);
        action(Environment {
            now: tokio::time::Instant::now().into_std(),
            wall_ms: time.stamp_ms,
            expiry_ms: time.expiry_ms,
            topics: &topics,
            random: &|| self.host.random_bytes(),
            has_room_for_key: used.keys < limits.keys,
            has_room_to_grow: used.size < limits.size,
        })
    }

    /// A client that has just been told of its coordinator must not be turned away by it.
    async fn current_slots(&self) -> Arc<Slots<C::Machine>> {
        let applied = self.applied_position.watch(self.partitions.position() as i64);
        let _otherwise_the_client_retries = timeout(METADATA_WAIT, applied).await;
        self.slots.load_full()
    }
}
