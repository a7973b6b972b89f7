//! Makes the partitions' roles, and the logs on disk, match the committed metadata.
//!
//! Roles are taken and the image is published at once, with no disk in between, so that a failover
//! never waits for a large topic or a hung directory. Logs are opened and disposed of behind that,
//! by the [`LogQueue`]. A change costs what its delta names.
//!
//! Logs are told apart by topic id, never by name alone, and one is deleted only when committed
//! metadata says that its topic was deleted or its replica moved away. Any other is set aside.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use std::{iter, mem};

use futures_util::future::join_all;
use ottla_controller::{Delta, Image, Topic, TopicDelta};
use ottla_ids::{NodeId, TopicId};
use ottla_replication::Assignment;
use ottla_storage::LogOptions;
use tokio::time::{Instant, sleep_until};

use super::logs::{self, LogQueue, OpenReason, Opened};
use super::partition::State;
use super::topic::Slot;
use super::{HostedTopic, Partition, PartitionId, Partitions, leadership_log};
use crate::config::{Config, TopicConfig};
use ottla_quorum::{MetadataChange, Quorum, QuorumError};

/// How often a log is tried again that did not open for want of space or descriptors.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// How often a partition is tried again whose lock is stuck.
const STUCK_RETRY_EVERY: Duration = Duration::from_millis(10);

pub(crate) struct Reconciler {
    partitions: Arc<Partitions>,
    config: Arc<Config>,
    node: NodeId,
    quorum: Quorum,
    logs: LogQueue,
    /// Why the log of a replica that is new to the registry is opened.
    reason: OpenReason,
    /// The logs that are worth trying again.
    failed: BTreeSet<PartitionId>,
    /// A deadline and not a pause, so that a stream of metadata changes cannot put the retry off.
    retry_at: Instant,
    /// What waits for partitions whose lock is stuck, so that no other partition waits for them.
    stuck: Vec<(Arc<Partition>, Update)>,
    stuck_retry_at: Instant,
}

/// What the metadata asks of an open replica.
#[derive(Default)]
struct Update {
    /// `None` takes its role away.
    assignment: Option<Assignment>,
    options: Option<LogOptions>,
    may_be_older_copy: bool,
}

impl Reconciler {
    pub(crate) fn new(partitions: Arc<Partitions>, config: Arc<Config>, quorum: Quorum) -> Self {
        Self {
            logs: LogQueue::new(partitions.clone(), config.node_id, config.io_threads),
            node: config.node_id,
            partitions,
            config,
            quorum,
            reason: OpenReason::Recovery,
            failed: BTreeSet::new(),
            retry_at: Instant::now(),
            stuck: Vec::new(),
            stuck_retry_at: Instant::now(),
        }
    }

    /// Finishes the deletions that the last run did not, and opens every log.
    pub(crate) async fn recover(&mut self) -> Result<(), QuorumError> {
        let change = next_change(&self.quorum).await?;
        let data_dirs = self.partitions.data_dirs.iter();
        join_all(data_dirs.map(|data_dir| logs::sweep(data_dir, &change.image, self.node))).await;
        self.apply(change);
        self.partitions.opening.begin(self.logs.len());
        while let Some(opened) = self.logs.next_finished().await {
            self.install(opened);
        }
        self.reason = OpenReason::Assigned;
        self.retry_at = Instant::now();
        Ok(())
    }

    /// Follows the metadata until the quorum stops, and says why it did.
    ///
    /// Call it only once the controller knows which logs did not open. A missing log is created
    /// here, and until then a crash would hide that its records are lost.
    pub(crate) async fn run(mut self) -> QuorumError {
        loop {
            tokio::select! {
                biased;
                change = next_change(&self.quorum) => match change {
                    Ok(change) => self.apply(change),
                    Err(error) => return error,
                },
                Some(opened) = self.logs.next_finished() => self.install(opened),
                () = sleep_until(self.retry_at), if !self.failed.is_empty() => {}
                () = sleep_until(self.stuck_retry_at), if !self.stuck.is_empty() => {}
            }
            if self.stuck_retry_at <= Instant::now() {
                self.retry_stuck();
            }
            if self.retry_at <= Instant::now() {
                self.retry_failed();
            }
        }
    }

    fn apply(&mut self, MetadataChange { image, delta, position }: MetadataChange) {
        // Removals come first, since a new topic may take the name of an old one.
        for (id, _) in delta.topics().filter(|&(id, _)| image.topic_by_id(id).is_none()) {
            self.remove_topic(&image, id);
        }
        let config = self.config.clone();
        let levels = LazyCell::new(|| config.levels(&image));
        for (id, change) in delta.topics() {
            let Some(metadata) = image.topic_by_id(id) else { continue };
            let before = self.partitions.by_id(id);
            let before = before.as_deref();
            match (change, before) {
                (TopicDelta::Partitions(indexes), Some(known)) => {
                    let topic = HostedTopic { metadata: metadata.clone(), ..known.clone() };
                    self.update_topic(&image, before, topic, indexes.iter().copied(), false);
                }
                _ => {
                    let topic = reconfigure(before, metadata, levels.of(metadata));
                    self.update_topic(&image, before, topic, 0..metadata.partitions().len(), true);
                }
            }
        }
        self.partitions.publish(image.clone(), position, delta);
    }

    fn remove_topic(&mut self, image: &Arc<Image>, id: TopicId) {
        self.partitions.data_dirs.iter().for_each(|data_dir| data_dir.on_topic_deleted(id));
        if let Some(topic) = self.partitions.remove(id) {
            (0..topic.slots.len()).for_each(|index| self.retire(image, &topic, index));
        }
    }

    /// Reconciles the partitions of `topic` that have these `indexes`, and puts it in the registry.
    fn update_topic(
        &mut self,
        image: &Arc<Image>,
        before: Option<&HostedTopic>,
        mut topic: HostedTopic,
        indexes: impl Iterator<Item = usize> + Clone,
        has_new_settings: bool,
    ) {
        let min_isr = image.min_isr(&topic.metadata);
        for index in indexes.clone() {
            let was = before.and_then(|topic| topic.metadata.partitions().get(index));
            self.update_partition(image, &mut topic, index, was, min_isr, has_new_settings);
            if let Some(was) = was {
                let now = &topic.metadata.partitions()[index];
                self.partitions.leadership_changes.compare(self.node, was, now);
                leadership_log::record(self.node, topic.name(), index, was, now);
            }
        }
        self.register(topic, indexes);
    }

    /// `was` is the partition's metadata as of which its slot was decided.
    fn update_partition(
        &mut self,
        image: &Arc<Image>,
        topic: &mut HostedTopic,
        index: usize,
        was: Option<&ottla_controller::Partition>,
        min_isr: usize,
        has_new_settings: bool,
    ) {
        let (now, node) = (&topic.metadata.partitions()[index], self.node);
        let reason = match &topic.slots[index] {
            Slot::Elsewhere if !now.replicas().contains(&node) => return,
            _ if !now.replicas().contains(&node) => {
                self.retire(image, topic, index);
                return topic.set_slot(index, Slot::Elsewhere);
            }
            Slot::Open(partition) => {
                // Leaving raises the epoch. This node may have missed that it left and came back,
                // and meanwhile the leader held no tombstone back for its log.
                let may_be_older_copy = now.is_newcomer(node)
                    && was.is_some_and(|it| it.leader_epoch() != now.leader_epoch());
                let update = Update {
                    assignment: Some(assignment(now, min_isr, &topic.config)),
                    options: has_new_settings.then(|| logs::options(&topic.config)),
                    may_be_older_copy,
                };
                return self.update_replica(partition, update);
            }
            Slot::Opening => return,
            Slot::Elsewhere => self.reason,
            &Slot::AheadOfMetadata { last_epoch } if last_epoch <= now.leader_epoch() => {
                OpenReason::Retry
            }
            _ if was.is_some_and(|it| it.directory(node) != now.directory(node)) => {
                OpenReason::Retry
            }
            Slot::Offline { .. } | Slot::AheadOfMetadata { .. } => return,
        };
        self.logs.open(topic, index, reason);
        topic.set_slot(index, Slot::Opening);
    }

    /// Applies `update` after any that waits for the partition: at once, unless its lock is stuck.
    fn update_replica(&mut self, partition: &Arc<Partition>, mut update: Update) {
        if let Some(place) = self.stuck.iter().position(|it| Arc::ptr_eq(&it.0, partition)) {
            let (_, earlier) = self.stuck.swap_remove(place);
            update.options = update.options.or(earlier.options);
            update.may_be_older_copy |= earlier.may_be_older_copy;
        }
        if !update.try_apply(partition) {
            self.stuck.push((partition.clone(), update));
        }
    }

    /// Those who follow the metadata hear of these partitions again, now that they have their roles.
    fn retry_stuck(&mut self) {
        self.stuck_retry_at = Instant::now() + STUCK_RETRY_EVERY;
        let mut by_topic = BTreeMap::<_, BTreeSet<_>>::new();
        for (partition, _) in self.stuck.extract_if(.., |(it, update)| update.try_apply(it)) {
            by_topic.entry(partition.id().topic).or_default().insert(partition.id().index as usize);
        }
        by_topic.retain(|&id, _| self.partitions.by_id(id).is_some());
        if !by_topic.is_empty() {
            let mut delta = Delta::default();
            by_topic.into_iter().for_each(|(id, it)| delta.add(id, TopicDelta::Partitions(it)));
            self.partitions.publish(self.partitions.image(), self.partitions.position(), delta);
        }
    }

    /// Takes a replica out of service, and has its log deleted or set aside.
    fn retire(&mut self, image: &Arc<Image>, topic: &HostedTopic, index: usize) {
        if let Slot::Open(partition) = &topic.slots[index] {
            self.update_replica(partition, Update::default());
            partition.data_dir.remove_partition(partition.id());
        }
        self.logs.dispose(topic, index, image);
    }

    /// Puts the outcomes of opening into their slots, and catches up with the metadata that has
    /// come meanwhile.
    fn install(&mut self, opened: Vec<Opened>) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        opened.into_iter().for_each(|it| by_topic.entry(it.metadata.id()).or_default().push(it));
        let (image, mut delta) = (self.partitions.image(), Delta::default());
        for (id, opened) in by_topic {
            let topic = self.partitions.by_id(id).expect("a deleted topic's logs are not given");
            let (mut topic, min_isr) = (HostedTopic::clone(&topic), image.min_isr(&topic.metadata));
            let indexes: BTreeSet<_> = opened.iter().map(|it| it.index).collect();
            for Opened { metadata, index, slot } in opened {
                match &slot {
                    Slot::Open(partition) => {
                        // First, since a change may ask upkeep for a checkpoint of the partition.
                        partition.data_dir.add_partition(partition);
                        report_damage(partition);
                    }
                    Slot::Offline { may_recover: true } => self.retry_later(id, index),
                    _ => {}
                }
                topic.set_slot(index, slot);
                let was = metadata.partitions().get(index);
                self.update_partition(&image, &mut topic, index, was, min_isr, true);
            }
            self.register(topic, indexes.iter().copied());
            delta.add(id, TopicDelta::Partitions(indexes));
        }
        self.logs.acknowledge();
        self.partitions.publish(image, self.partitions.position(), delta);
    }

    /// Puts `topic` in the registry, and notes of which `changed` logs the controller must hear.
    fn register(&self, topic: HostedTopic, changed: impl Iterator<Item = usize>) {
        let is_to_report = |&index: &usize| {
            topic.is_offline(index as i32)
                || topic.metadata.partitions()[index].awaits_log_from(self.node)
        };
        let (id, to_report) = (topic.id(), Vec::from_iter(changed.filter(is_to_report)));
        self.partitions.insert(topic);
        for index in to_report {
            self.partitions.to_report.add(PartitionId { topic: id, index: index as i32 });
        }
    }

    fn retry_later(&mut self, topic: TopicId, index: usize) {
        if self.failed.is_empty() {
            self.retry_at = Instant::now() + RETRY_EVERY;
        }
        self.failed.insert(PartitionId { topic, index: index as i32 });
    }

    /// Their slots stay offline meanwhile, so that the node's health does not flap.
    fn retry_failed(&mut self) {
        for PartitionId { topic, index } in mem::take(&mut self.failed) {
            if let Some(topic) = self.partitions.by_id(topic)
                && let Slot::Offline { may_recover: true } = topic.slots[index as usize]
            {
                self.logs.open(&topic, index as usize, OpenReason::Retry);
            }
        }
    }
}

impl Update {
    /// Returns false, and is unchanged, if the partition's lock is stuck.
    fn try_apply(&mut self, partition: &Partition) -> bool {
        let apply = |state: &mut State| {
            let replica = &mut state.replica;
            if let Some(options) = self.options.take() {
                let applied = replica.set_options(options);
                applied.expect("the table of settings allows only what a log takes");
            }
            if self.may_be_older_copy {
                replica.resign();
                replica.suspect_older_copy();
            }
            match self.assignment.take().filter(|_| !partition.is_lost()) {
                Some(assignment) => replica.assign(assignment),
                None => replica.resign(),
            }
        };
        partition.try_mutate(apply).is_some()
    }
}

async fn next_change(quorum: &Quorum) -> Result<MetadataChange, QuorumError> {
    match quorum.next_change().await {
        Some(change) => Ok(change),
        None => Err(quorum.failed().await),
    }
}

/// The topic with new settings, and a slot for each partition.
fn reconfigure(
    before: Option<&HostedTopic>,
    metadata: &Arc<Topic>,
    config: TopicConfig,
) -> HostedTopic {
    let known = before.map_or(&[][..], |topic| &topic.slots).iter().cloned();
    let slots = known.chain(iter::repeat(Slot::Elsewhere)).take(metadata.partitions().len());
    let traffic = before.map(|topic| topic.traffic.clone()).unwrap_or_default();
    HostedTopic { metadata: metadata.clone(), config, slots: slots.collect(), traffic }
}

/// Has the damage that opening its log has found healed.
fn report_damage(partition: &Partition) {
    let (damaged, has_unread) = partition.inspect(|state| {
        let log = state.replica.log();
        (log.recovery().damaged_offsets().to_vec(), !log.unread_offsets().is_empty())
    });
    damaged.into_iter().for_each(|offset| partition.suspect(offset));
    if has_unread {
        partition.data_dir.signals.rescans.add(partition.id());
    }
}

fn assignment(
    partition: &ottla_controller::Partition,
    min_isr: usize,
    config: &TopicConfig,
) -> Assignment {
    Assignment {
        leader: partition.leader(),
        leader_epoch: partition.leader_epoch(),
        partition_epoch: partition.partition_epoch(),
        replicas: partition.replicas().to_vec(),
        in_sync: partition.isr().to_vec(),
        min_in_sync: partition.effective_min_isr(min_isr),
        fsync: config.ack_fsync,
    }
}
