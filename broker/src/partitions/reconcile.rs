//! Makes the logs on disk, and their roles, match the committed metadata.
//!
//! Logs are told apart by topic id, never by name alone, and one is deleted only when metadata that
//! is committed and complete lacks its id.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ottla_controller::{Image, Topic, TopicId};
use ottla_replication::Leadership;

use super::logs::{self, Wanted};
use super::topic::Slot;
use super::{HostedTopic, Partitions};
use crate::config::{Config, Levels};
use crate::quorum::{Change, Quorum, QuorumError};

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
        for folder in self.partitions.folders.clone() {
            let (swept, image) = (folder.clone(), change.image.clone());
            if let Err(error) = self.partitions.pool.run(move || logs::sweep(&swept, &image)).await
            {
                folder.report(&error);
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
                }
            }
        }
    }

    async fn next_change(&self) -> Result<Change, QuorumError> {
        match self.quorum.next_change().await {
            Some(change) => Ok(change),
            None => Err(self.quorum.failed().await),
        }
    }

    async fn apply(&mut self, change: Change) {
        self.settle(&change.image, change.delta.topics().collect()).await;
        self.partitions.publish(change.image, change.position);
    }

    async fn settle(&mut self, image: &Image, topics: BTreeSet<TopicId>) {
        // Removals come first, since a new topic may take the name of an old one.
        let removed = topics.iter().filter(|&&id| image.topic_by_id(id).is_none());
        let removed: Vec<_> = removed.filter_map(|&id| self.partitions.remove(id)).collect();
        self.delete(&removed).await;

        let present = topics.iter().filter_map(|&id| image.topic_by_id(id));
        let levels = self.config.levels(image);
        let mut planned: Vec<_> = present.map(|topic| self.plan(&levels, topic)).collect();
        self.open(&mut planned).await;
        for topic in planned {
            topic.open_partitions().for_each(|partition| partition.configure(&topic.config));
            self.assign_roles(&topic);
            if let Some(before) = self.partitions.by_id(topic.id()) {
                let changes = &self.partitions.leadership_changes;
                changes.compare(self.config.node_id, &before.metadata, &topic.metadata);
            }
            if topic.slots.iter().any(Slot::is_worth_opening) {
                self.unfinished.insert(topic.id());
            }
            self.partitions.insert(topic);
        }
    }

    /// The topic with the partitions that it has open already. The others are still to be opened.
    fn plan(&self, levels: &Levels<'_>, metadata: &Arc<Topic>) -> HostedTopic {
        let config = levels.of(metadata);
        if let Err(error) = &config {
            tracing::error!(
                topic = &**metadata.name(),
                "stays offline, for one of its settings: {error}"
            );
        }
        let before = self.partitions.by_id(metadata.id());
        let slots = metadata.partitions().iter().enumerate().map(|(index, partition)| match before
            .as_ref()
            .and_then(|topic| topic.slots.get(index))
        {
            _ if !partition.replicas().contains(&self.config.node_id) => Slot::Elsewhere,
            None | Some(Slot::Elsewhere) => Slot::Offline { may_recover: config.is_ok() },
            Some(slot) => slot.clone(),
        });
        let slots = slots.collect();
        let config = config.or_else(|_| match &before {
            // The defaults would set retention on the logs that are open.
            Some(before) => Ok(before.config.clone()),
            None => levels.topic(&Default::default()),
        });
        HostedTopic {
            metadata: metadata.clone(),
            config: config.expect("the defaults are valid"),
            slots,
            traffic: before.map(|topic| topic.traffic.clone()).unwrap_or_default(),
        }
    }

    async fn open(&self, topics: &mut [HostedTopic]) {
        let mut jobs = Vec::new();
        for (place, topic) in topics.iter().enumerate() {
            for index in
                (0..topic.slots.len()).filter(|&index| topic.slots[index].is_worth_opening())
            {
                let wanted = Wanted::new(topic, index, self.config.node_id, self.is_recovering);
                let (partitions, now_ms) = (self.partitions.clone(), self.partitions.now_ms());
                jobs.push(move || {
                    let slot = wanted.open(&partitions.folders, now_ms);
                    partitions.opening.advance();
                    (place, index, slot)
                });
            }
        }
        self.partitions.opening.begin(jobs.len());
        for (place, index, slot) in self.run_all(jobs).await {
            topics[place].slots[index] = slot;
        }
    }

    async fn delete(&self, topics: &[Arc<HostedTopic>]) {
        let mut jobs = Vec::new();
        for topic in topics {
            topic.open_partitions().for_each(|partition| partition.resign());
            // By name in every folder, since a partition that is offline may have a directory too.
            for index in 0..topic.slots.len() {
                let (name, folders) =
                    (logs::name(topic.name(), index), self.partitions.folders.clone());
                jobs.push(move || logs::delete(&folders, &name));
            }
        }
        self.run_all(jobs).await;
    }

    fn assign_roles(&self, topic: &HostedTopic) {
        for (slot, assigned) in topic.slots.iter().zip(topic.metadata.partitions()) {
            let Slot::Open(partition) = slot else { continue };
            if assigned.leader() != Some(self.config.node_id) || partition.folder.is_failed() {
                partition.resign();
                continue;
            }
            partition.lead(Leadership::new(
                assigned.leader_epoch(),
                assigned.replicas().len(),
                assigned.isr(),
                topic.config.min_insync_replicas,
                topic.config.ack_fsync,
            ));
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
