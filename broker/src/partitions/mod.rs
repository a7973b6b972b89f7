//! The partitions that live on this node, and the reconciler that keeps them in step with the
//! metadata. This is the part of Kafka's ReplicaManager that serves produce and fetch.
//!
//! Each partition has one mutex. It is never held across an await, an fsync, a decompression or a
//! cold read, and never together with another. All changes go through [`Partition::mutate`], which
//! wakes waiters after the mutex is released.

mod admission;
mod data_dir;
mod delete_records;
mod error;
mod leadership_log;
mod lock;
mod log_ends;
mod logs;
mod partition;
mod pending;
mod read;
mod reconcile;
mod status;
mod subscription;
mod topic;
mod verification;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

pub(crate) use admission::Admission;
use arc_swap::ArcSwap;
use dashmap::DashMap;
pub(crate) use data_dir::{
    CopySyncs, Damage, DataDir, DiscardError, DiscardRequest, Discarded, IoClass, IoPools, Space,
    SyncerThread, Syncs,
};
pub(crate) use error::PartitionError;
pub(crate) use log_ends::{LastRun, StoredLogEnd};
use ottla_controller::{Delta, Image};
use ottla_ids::TopicId;
use ottla_network::{Pool, WaitList, Watch};
use ottla_quorum::MetadataChange;
pub(crate) use ottla_replication::fetch::PartitionId;
pub(crate) use partition::Partition;
use pending::PendingPartitions;
pub(crate) use read::{Batches, FetchPosition, Fetched, Found, Isolation, Located, OffsetQuery};
pub(crate) use reconcile::Reconciler;
pub(crate) use status::Status;
pub(crate) use subscription::Subscription;
use subscription::{Subscribers, whole_image};
pub(crate) use topic::HostedTopic;
pub(crate) use verification::Verified;
pub(crate) use write::{Acks, AppendOrigin, Commit, Written};

use crate::clock::{Clock, Time};
use crate::health::NodeHealth;
use crate::metrics::{LeadershipChanges, Progress};

/// The registry of topics and partitions. Only the [`Reconciler`] changes it.
#[doc(alias = "ReplicaManager")]
pub(crate) struct Partitions {
    clock: Clock,
    cpu_pool: Pool,
    data_dirs: Vec<Arc<DataDir>>,
    by_id: DashMap<TopicId, Arc<HostedTopic>>,
    by_name: DashMap<Arc<str>, Arc<HostedTopic>>,
    /// By topic name, how many of its logs have yet to be opened or disposed of. Never 0.
    log_jobs: DashMap<Arc<str>, usize>,
    image: ArcSwap<Image>,
    /// The position in the metadata log that `image` stands for.
    position: AtomicU64,
    position_waiters: WaitList,
    /// Counts the times that roles or logs have changed.
    version: AtomicI64,
    version_waiters: WaitList,
    subscribers: Subscribers,
    /// The partitions about which the controller may have to be told something.
    pub(crate) to_report: PendingPartitions,
    /// Of the logs that are opened as the node starts.
    pub(crate) opening: Progress,
    pub(crate) leadership_changes: LeadershipChanges,
    pub(crate) health: NodeHealth,
}

impl Partitions {
    pub(crate) fn new(clock: Clock, cpu_pool: Pool, data_dirs: Vec<Arc<DataDir>>) -> Self {
        Self {
            clock,
            cpu_pool,
            data_dirs,
            by_id: DashMap::new(),
            by_name: DashMap::new(),
            log_jobs: DashMap::new(),
            image: ArcSwap::default(),
            position: AtomicU64::new(0),
            position_waiters: WaitList::new(-1),
            version: AtomicI64::new(0),
            version_waiters: WaitList::new(0),
            subscribers: Subscribers::default(),
            to_report: PendingPartitions::default(),
            opening: Progress::default(),
            leadership_changes: LeadershipChanges::default(),
            health: NodeHealth::default(),
        }
    }

    /// The newest metadata whose roles this node has taken. Logs that it adds may still be opening.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.load_full()
    }

    /// Like [`Self::image`], and cheap enough for every request. `read` must be quick.
    pub(crate) fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        read(&self.image.load())
    }

    /// A position in the metadata log that [`Self::image`] covers, if this is read first.
    pub(crate) fn position(&self) -> u64 {
        self.position.load(Ordering::Acquire)
    }

    /// Resolves once [`Self::image`] covers `position` of the metadata log. That waits for no disk.
    pub(crate) fn reconciled(&self, position: u64) -> Watch {
        self.position_waiters.watch(position as i64)
    }

    /// Follows the changes of [`Self::image`], and the opening of logs. The first change is ready
    /// at once, and has every topic.
    pub(crate) fn subscribe(&self) -> Subscription {
        self.subscribers.add(|| {
            // First, or it could be the position of a later image.
            let position = self.position();
            whole_image(self.image(), position)
        })
    }

    /// Resolves once a role may have changed, or a log been opened or closed, after this call.
    pub(crate) fn next_change(&self) -> Watch {
        self.version_waiters.watch(self.version.load(Ordering::Acquire) + 1)
    }

    /// Waits until this node has tried to open every log that [`Self::image`] gives the topic, and
    /// has disposed of those that it takes away.
    pub(crate) async fn logs_settled(&self, topic: &str) {
        self.wait_for(|| (!self.log_jobs.contains_key(topic)).then_some(())).await;
    }

    /// Like [`HostedTopic::partition`], but waits while the log is opening.
    pub(crate) async fn opened(
        &self,
        topic: TopicId,
        index: i32,
    ) -> Result<Arc<Partition>, PartitionError> {
        let get = || self.by_id(topic).ok_or(PartitionError::Unknown)?.partition(index).cloned();
        self.wait_for(|| Some(get()).filter(|it| !matches!(it, Err(PartitionError::Opening)))).await
    }

    /// The partition, if its log is open here.
    pub(crate) fn get(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.by_id.get(&id.topic)?.partition(id.index).ok().cloned()
    }

    pub(crate) fn by_id(&self, id: TopicId) -> Option<Arc<HostedTopic>> {
        self.by_id.get(&id).as_deref().cloned()
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<Arc<HostedTopic>> {
        self.by_name.get(name).as_deref().cloned()
    }

    /// Every topic, sorted by name.
    pub(crate) fn topics(&self) -> Vec<Arc<HostedTopic>> {
        let mut topics: Vec<_> = self.by_id.iter().map(|topic| topic.clone()).collect();
        topics.sort_by(|a, b| a.name().cmp(b.name()));
        topics
    }

    /// In the order of `log.dirs`.
    pub(crate) fn data_dirs(&self) -> &[Arc<DataDir>] {
        &self.data_dirs
    }

    /// If not, no partition [is lost](Partition::is_lost), and nobody need ask each of them.
    pub(crate) fn may_have_lost_logs(&self) -> bool {
        self.data_dirs.iter().any(|it| it.is_failed() || it.has_broken_log.load(Ordering::Relaxed))
    }

    /// For work that takes long without waiting for a disk.
    pub(crate) fn cpu_pool(&self) -> &Pool {
        &self.cpu_pool
    }

    pub(crate) fn time(&self) -> Time {
        self.clock.read()
    }

    /// What to stamp on things. Nothing may expire by it: see [`Time::expiry_ms`].
    pub(crate) fn now_ms(&self) -> i64 {
        self.time().stamp_ms
    }

    async fn wait_for<T>(&self, check: impl Fn() -> Option<T>) -> T {
        loop {
            let changed = self.next_change();
            match check() {
                Some(value) => return value,
                None => changed.await.expect("the list is never closed"),
            }
        }
    }

    fn insert(&self, topic: HostedTopic) {
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id(), topic.clone());
        self.by_name.insert(topic.name().clone(), topic);
    }

    fn remove(&self, id: TopicId) -> Option<Arc<HostedTopic>> {
        let (_, topic) = self.by_id.remove(&id)?;
        self.by_name.remove(topic.name());
        Some(topic)
    }

    /// Call it once the registry is as `image` says.
    fn publish(&self, image: Arc<Image>, position: u64, delta: Delta) {
        self.image.store(image.clone());
        self.position.store(position, Ordering::Release);
        self.subscribers.publish(&MetadataChange { image, position, delta });
        self.position_waiters.advance(position as i64);
        self.version_waiters.advance(self.version.fetch_add(1, Ordering::AcqRel) + 1);
    }
}
