//! The partitions that live on this node, and the work that keeps them in step with the metadata.
//!
//! Each partition has one mutex. It is never held across an await, an fsync, a decompression or a
//! cold read, and never together with another. Waiters are woken after it is released.

mod chronicle;
mod cleaner;
mod data_dir;
mod error;
mod gate;
mod liaison;
mod log_ends;
mod logs;
mod partition;
mod producers;
mod read;
mod reconcile;
mod replicate;
mod retention;
mod status;
mod strays;
mod topic;
mod upkeep;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use arc_swap::ArcSwap;
use dashmap::DashMap;
pub(crate) use data_dir::{DataDir, Space};
pub(crate) use error::PartitionError;
pub(crate) use gate::Permit;
use liaison::Agenda;
pub(crate) use liaison::Liaison;
pub(crate) use log_ends::{LastRun, StoredLogEnd};
use ottla_controller::Image;
use ottla_ids::{BrokerEpoch, NodeId, TopicId};
use ottla_network::{Pool, WaitList, Watch};
pub(crate) use partition::Partition;
pub(crate) use read::{Batches, Fetched, Found, Isolation, Landmark, Located, Position};
pub(crate) use reconcile::Reconciler;
pub(crate) use replicate::{Fetchers, FollowerSession, Seats};
pub(crate) use status::Status;
pub(crate) use topic::HostedTopic;
pub(crate) use upkeep::{Bells, Upkeep};
pub(crate) use write::{Commit, Writer, Written};

use crate::clock::{Clock, Time};
use crate::metrics::{LeadershipChanges, Progress};

/// A partition, by its topic and its index.
type Key = (TopicId, i32);

/// The registry. Only the [`Reconciler`] changes it.
pub(crate) struct Partitions {
    clock: Clock,
    pool: Pool,
    data_dirs: Vec<Arc<DataDir>>,
    by_id: DashMap<TopicId, Arc<HostedTopic>>,
    by_name: DashMap<Arc<str>, Arc<HostedTopic>>,
    image: ArcSwap<Image>,
    /// The position in the metadata log that `image` stands for.
    position: WaitList,
    position_reached: AtomicU64,
    /// Counts the times that logs and roles were brought in line with the metadata.
    settlings: WaitList,
    settling_count: AtomicI64,
    agenda: Agenda,
    /// The bits of an `f64`. See [`Self::fullest_producer_table`].
    fullest_producer_table: AtomicU64,
    /// Of the logs that are being opened.
    pub(crate) opening: Progress,
    pub(crate) leadership_changes: LeadershipChanges,
}

impl Partitions {
    pub(crate) fn new(clock: Clock, pool: Pool, data_dirs: Vec<Arc<DataDir>>) -> Self {
        Self {
            clock,
            pool,
            data_dirs,
            by_id: DashMap::new(),
            by_name: DashMap::new(),
            image: ArcSwap::default(),
            position: WaitList::new(-1),
            position_reached: AtomicU64::new(0),
            settlings: WaitList::new(0),
            settling_count: AtomicI64::new(0),
            agenda: Agenda::default(),
            fullest_producer_table: AtomicU64::new(0),
            opening: Progress::default(),
            leadership_changes: LeadershipChanges::default(),
        }
    }

    /// The newest metadata that this node has acted on. A client that is told of a partition from
    /// here finds it ready.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.load_full()
    }

    /// Like [`Self::image`], and cheap enough for every request. `read` must be quick.
    pub(crate) fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        read(&self.image.load())
    }

    /// A position in the metadata log that [`Self::image`] covers. To follow the image, take this
    /// first and the image next, and then wait until the position after it is reconciled.
    pub(crate) fn position(&self) -> u64 {
        self.position_reached.load(Ordering::Acquire)
    }

    /// Resolves once [`Self::image`] covers `position` of the metadata log.
    pub(crate) fn reconciled(&self, position: u64) -> Watch {
        self.position.watch(position as i64)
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

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn time(&self) -> Time {
        self.clock.read()
    }

    /// What to stamp on things. Nothing may expire by it: see [`Time::expiry_ms`].
    pub(crate) fn now_ms(&self) -> i64 {
        self.time().stamp_ms
    }

    fn get(&self, (topic, index): Key) -> Option<Arc<Partition>> {
        self.by_id.get(&topic)?.partition(index).ok().cloned()
    }

    /// Whether the controller would let that run of `node` into the partition's in-sync set. Takes
    /// no lock.
    fn may_join(&self, (topic, index): Key, node: NodeId, run: BrokerEpoch) -> bool {
        let image = self.image.load();
        let partition = image.topic_by_id(topic).and_then(|it| it.partitions().get(index as usize));
        image.may_join_isr(node, run)
            && partition.is_some_and(|partition| !partition.offline().contains(&node))
    }

    /// Resolves once a log may have been opened or closed, or a role changed, after this call.
    fn next_settling(&self) -> Watch {
        self.settlings.watch(self.settling_count.load(Ordering::Acquire) + 1)
    }

    fn on_settled(&self) {
        self.settlings.advance(self.settling_count.fetch_add(1, Ordering::AcqRel) + 1);
    }

    /// Every open partition, in an order that does not depend on hashing.
    fn all(&self) -> Vec<Arc<Partition>> {
        self.topics().iter().flat_map(|topic| topic.open_partitions().cloned()).collect()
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

    fn publish(&self, image: Arc<Image>, position: u64) {
        self.image.store(image);
        self.position_reached.store(position, Ordering::Release);
        self.position.advance(position as i64);
        self.on_settled();
    }
}
