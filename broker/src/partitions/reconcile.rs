//! Makes the logs on disk, and their roles, match the committed metadata.
//!
//! Logs are told apart by topic id, never by name alone, and one is deleted only when committed
//! metadata says that its topic was deleted or its replica moved away. Any other is set aside.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ottla_controller::{Image, Topic};
use ottla_ids::TopicId;
use ottla_replication::Assignment;

use super::logs::{self, Directory, Wanted};
use super::topic::Slot;
use super::{HostedTopic, Key, Partitions};
use crate::config::{Config, Levels};
use ottla_quorum::{MetadataChange, Quorum, QuorumError};

/// How often a log is tried again that did not open for want of space or descriptors.
const RETRY_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Reconciler {
    partitions: Arc<Partitions>,
    config: Arc<Config>,
    quorum: Quorum,
    /// Topics with a log that is worth trying again.
    unfinished: BTreeSet<TopicId>,
    is_recovering: bool,
}

impl Reconciler {
    pub(crate) fn new(partitions: Arc<Partitions>, config: Arc<Config>, quorum: Quorum) -> Self {
        Self { partitions, config, quorum, unfinished: BTreeSet::new(), is_recovering: true }
    }

    /// Finishes the deletions that the last run did not, and opens every log.
    pub(crate) async fn recover(&mut self) -> Result<(), QuorumError> {
        let change = self.next_change().await?;
        for data_dir in self.partitions.data_dirs.clone() {
            let (swept, image) = (data_dir.clone(), change.image.clone());
            let node = self.config.node_id;
            if let Err(error) =
                self.partitions.pool.run(move || logs::sweep(&swept, &image, node)).await
            {
                data_dir.report(&error);
            }
        }
        self.apply(change).await;
        self.is_recovering = false;
        Ok(())
    }

    /// Follows the metadata until the quorum stops, and says why it did.
    pub(crate) async fn run(mut self) -> QuorumError {
        loop {
            tokio::select! {
                biased;
                change = self.next_change() => match change {
                    Ok(change) => self.apply(change).await,
                    Err(error) => return error,
                },
                () = tokio::time::sleep(RETRY_EVERY), if !self.unfinished.is_empty() => {
                    let topics = std::mem::take(&mut self.unfinished);
                    self.settle(&self.partitions.image(), topics).await;
                    self.partitions.on_settled();
                }
            }
        }
    }

    async fn next_change(&self) -> Result<MetadataChange, QuorumError> {
        match self.quorum.next_change().await {
            Some(change) => Ok(change),
            None => Err(self.quorum.failed().await),
        }
    }

    async fn apply(&mut self, change: MetadataChange) {
        self.settle(&change.image, change.delta.topics().map(|(id, _)| id).collect()).await;
        self.partitions.publish(change.image, change.position);
    }

    async fn settle(&mut self, image: &Arc<Image>, topics: BTreeSet<TopicId>) {
        // Removals come first, since a new topic may take the name of an old one.
        let removed = topics.iter().filter(|&&id| image.topic_by_id(id).is_none());
        let removed: Vec<_> = removed.filter_map(|&id| self.partitions.remove(id)).collect();
        let mut doomed = Vec::new();
        for topic in removed {
            doomed.extend((0..topic.slots.len()).map(|index| (topic.clone(), index)));
        }
        self.dispose(image, doomed).await;

        let present = topics.iter().filter_map(|&id| image.topic_by_id(id));
        let levels = self.config.levels(image);
        let mut planned: Vec<_> = present.map(|topic| self.plan(&levels, topic)).collect();
        // A failover must not wait for other logs to open.
        planned.iter().for_each(|topic| self.assign_roles(image, topic));
        self.open(image, &mut planned).await;
        let mut moved_away = Vec::new();
        for topic in planned {
            self.assign_roles(image, &topic);
            if let Some(before) = self.partitions.by_id(topic.id()) {
                let is_here =
                    |topic: &HostedTopic, i: usize| !matches!(topic.slots[i], Slot::Elsewhere);
                let gone =
                    (0..before.slots.len()).filter(|&i| is_here(&before, i) && !is_here(&topic, i));
                moved_away.extend(gone.map(|index| (before.clone(), index)));
                let changes = &self.partitions.leadership_changes;
                changes.compare(self.config.node_id, &before.metadata, &topic.metadata);
                super::chronicle::record(self.config.node_id, &before.metadata, &topic.metadata);
            }
            if topic.slots.iter().any(Slot::is_worth_opening) {
                self.unfinished.insert(topic.id());
            }
            let troubled = self.troubled(&topic);
            self.partitions.insert(topic);
            self.partitions.agenda.add(troubled);
        }
        self.dispose(image, moved_away).await;
    }

    /// The partitions about whose logs the controller may have to be told.
    fn troubled(&self, topic: &HostedTopic) -> Vec<Key> {
        let all = (0..).zip(topic.metadata.partitions());
        all.filter(|(index, it)| {
            topic.is_offline(*index) || it.awaits_log_from(self.config.node_id)
        })
        .map(|(index, _)| (topic.id(), index))
        .collect()
    }

    /// The topic with the partitions that it has open already. The others are still to be opened.
    fn plan(&self, levels: &Levels<'_>, metadata: &Arc<Topic>) -> HostedTopic {
        let before = self.partitions.by_id(metadata.id());
        let node = self.config.node_id;
        let slots = metadata.partitions().iter().enumerate().map(|(index, partition)| {
            let had = before.as_ref().and_then(|topic| {
                Some((topic.slots.get(index)?, &topic.metadata.partitions()[index]))
            });
            match had {
                _ if !partition.replicas().contains(&node) => {
                    if let Some((Slot::Open(open), _)) = had {
                        open.resign();
                    }
                    Slot::Elsewhere
                }
                // Leaving raises the epoch, and this node may have missed that it left.
                Some((slot @ Slot::Open(open), was))
                    if partition.is_newcomer(node)
                        && was.leader_epoch() != partition.leader_epoch() =>
                {
                    open.resign();
                    open.lock().replica.suspect_older_copy();
                    slot.clone()
                }
                Some((slot @ Slot::Open(_), _)) => slot.clone(),
                Some((&Slot::AheadOfMetadata { last_epoch }, _))
                    if last_epoch <= partition.leader_epoch() =>
                {
                    Slot::Offline { may_recover: true }
                }
                Some((slot, was)) if was.directory(node) == partition.directory(node) => {
                    slot.clone()
                }
                _ => Slot::Offline { may_recover: true },
            }
        });
        let slots = slots.collect();
        HostedTopic {
            metadata: metadata.clone(),
            config: levels.of(metadata),
            slots,
            traffic: before.map(|topic| topic.traffic.clone()).unwrap_or_default(),
        }
    }

    async fn open(&self, image: &Arc<Image>, topics: &mut [HostedTopic]) {
        let (mut places, mut wanted) = (Vec::new(), Vec::new());
        for (place, topic) in topics.iter().enumerate() {
            for index in
                (0..topic.slots.len()).filter(|&index| topic.slots[index].is_worth_opening())
            {
                places.push((place, index));
                wanted.push(Wanted::new(topic, index, self.config.node_id, self.is_recovering));
            }
        }
        self.partitions.opening.begin(wanted.len());
        if wanted.len() > 1 && !self.is_recovering {
            let data_dirs = self.partitions.data_dirs.clone();
            let create = move || {
                logs::create_in_bulk(&data_dirs, &wanted);
                wanted
            };
            wanted = self.partitions.pool.run(create).await;
        }
        let jobs = places.into_iter().zip(wanted).map(|(at, wanted)| {
            let (partitions, now_ms) = (self.partitions.clone(), self.partitions.now_ms());
            let image = image.clone();
            move || {
                let slot = wanted.open(&partitions.data_dirs, &image, now_ms);
                partitions.opening.advance();
                (at, slot)
            }
        });
        for ((place, index), slot) in self.run_all(jobs.collect()).await {
            topics[place].slots[index] = slot;
        }
    }

    async fn dispose(&self, image: &Arc<Image>, partitions: Vec<(Arc<HostedTopic>, usize)>) {
        let mut jobs = Vec::new();
        for (topic, index) in partitions {
            if let Slot::Open(partition) = &topic.slots[index] {
                partition.resign();
            }
            // In every directory, since a partition that is offline may have a directory too.
            let directory = Directory::new(&topic, index, self.config.node_id);
            let (data_dirs, image) = (self.partitions.data_dirs.clone(), image.clone());
            jobs.push(move || directory.dispose(&data_dirs, &image));
        }
        self.run_all(jobs).await;
    }

    fn assign_roles(&self, image: &Image, topic: &HostedTopic) {
        let min_in_sync = image.min_in_sync(&topic.metadata);
        for (slot, assigned) in topic.slots.iter().zip(topic.metadata.partitions()) {
            let Slot::Open(partition) = slot else { continue };
            partition.configure(&topic.config);
            partition.assign(Assignment {
                leader: assigned.leader(),
                leader_epoch: assigned.leader_epoch(),
                partition_epoch: assigned.partition_epoch(),
                replicas: assigned.replicas().to_vec(),
                in_sync: assigned.isr().to_vec(),
                min_in_sync: assigned.required_in_sync(min_in_sync),
                fsync: topic.config.ack_fsync,
            });
        }
    }

    /// Once the node serves, half of the pool is left to requests.
    async fn run_all<T: Send + 'static>(
        &self,
        jobs: Vec<impl FnOnce() -> T + Send + 'static>,
    ) -> Vec<T> {
        let threads = self.config.io_threads;
        let at_once = if self.is_recovering { threads } else { threads.div_ceil(2) };
        let pool = self.partitions.pool.clone();
        let run = move |job| {
            let pool = pool.clone();
            async move { pool.run(job).await }
        };
        stream::iter(jobs).map(run).buffer_unordered(at_once).collect().await
    }
}
