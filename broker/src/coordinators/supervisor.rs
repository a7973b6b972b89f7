//! Keeps a shard running for each partition of a coordinator's topic that this node leads.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ottla_controller::Image;
use ottla_quorum::MetadataChange;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};

use super::driver::{Driver, Leadership};
use super::handle::ShardSlot;
use super::host::Coordinator;
use super::metadata::TopicChanges;
use super::runtime::CoordinatorRuntime;

/// Dropping it unloads every shard.
pub(super) struct Supervisor<C: Coordinator> {
    runtime: Arc<CoordinatorRuntime<C>>,
    /// One for each of the coordinator's threads.
    executors: Vec<Handle>,
    tasks: JoinSet<()>,
    /// By partition.
    shards: Vec<Option<RunningShard<C>>>,
    /// The metadata that it last acted on.
    image: Arc<Image>,
}

/// Dropping it unloads the shard.
struct RunningShard<C: Coordinator> {
    leadership: Leadership,
    slot: Arc<ShardSlot<C::Machine>>,
    /// An index into the executors.
    thread: usize,
    task: AbortHandle,
}

impl<C: Coordinator> Supervisor<C> {
    pub(super) fn new(runtime: Arc<CoordinatorRuntime<C>>, executors: Vec<Handle>) -> Self {
        Self {
            runtime,
            executors,
            tasks: JoinSet::new(),
            shards: Vec::new(),
            image: Arc::default(),
        }
    }

    /// Never returns.
    pub(super) async fn run(mut self) {
        let mut changes = self.runtime.partitions.subscribe();
        loop {
            tokio::select! {
                biased;
                Some(Err(ended)) = self.tasks.join_next() => {
                    if let Ok(panic) = ended.try_into_panic() {
                        std::panic::resume_unwind(panic);
                    }
                }
                change = changes.next() => self.apply(change),
            }
        }
    }

    /// A change of a leader or an ISR in any other topic wakes no shard.
    fn apply(&mut self, MetadataChange { image, position, delta }: MetadataChange) {
        let changes = TopicChanges::of(&delta, &self.image, &image, C::KIND.topic);
        self.image = image;
        if changes.affects_subscriptions {
            self.runtime.topics_version.fetch_add(1, Ordering::Release);
        }
        if let Some(deleted) = changes.deleted {
            // A shard that is not listening yet looks for deleted topics when it has loaded.
            let _no_shard_is_loaded = self.runtime.deletions.send(deleted);
        }
        if changes.affects_own_topic {
            self.follow_leaders();
        }
        self.runtime.applied_position.advance(position as i64);
    }

    fn follow_leaders(&mut self) {
        let wanted = self.leaderships();
        self.shards.resize_with(wanted.len(), || None);
        for (shard, &leadership) in self.shards.iter_mut().zip(&wanted) {
            shard.take_if(|shard| Some(shard.leadership) != leadership);
        }
        for (index, leadership) in wanted.into_iter().enumerate() {
            if let (None, Some(leadership)) = (&self.shards[index], leadership) {
                self.shards[index] = Some(self.start_shard(leadership));
            }
        }
        let slots = self.shards.iter().map(|shard| Some(shard.as_ref()?.slot.clone()));
        self.runtime.slots.store(Arc::new(slots.collect()));
    }

    /// For each partition of the coordinator's topic, this node's leadership of it.
    fn leaderships(&self) -> Vec<Option<Leadership>> {
        let Some(topic) = self.image.topic(C::KIND.topic) else { return Vec::new() };
        let leaderships = topic.partitions().iter().zip(0..).map(|(partition, index)| {
            let leadership =
                Leadership { topic: topic.id(), index, epoch: partition.leader_epoch() };
            (partition.leader() == Some(self.runtime.node)).then_some(leadership)
        });
        leaderships.collect()
    }

    fn start_shard(&mut self, leadership: Leadership) -> RunningShard<C> {
        let thread = self.least_loaded_thread();
        let slot = Arc::new(ShardSlot::new());
        let driver = Driver { leadership, runtime: self.runtime.clone(), slot: slot.clone() };
        let task = self.tasks.spawn_on(driver.run(), &self.executors[thread]);
        RunningShard { leadership, slot, thread, task }
    }

    /// Not by the partition's index: one of three nodes leads every third partition, and with three
    /// threads they would all land on the same.
    fn least_loaded_thread(&self) -> usize {
        let mut shard_counts = vec![0_usize; self.executors.len()];
        self.shards.iter().flatten().for_each(|shard| shard_counts[shard.thread] += 1);
        (0..shard_counts.len()).min_by_key(|&thread| shard_counts[thread]).unwrap_or(0)
    }
}

impl<C: Coordinator> Drop for RunningShard<C> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
