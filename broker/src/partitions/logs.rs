//! Finding, creating and deleting the directories of partitions. Everything here blocks.

use std::sync::Arc;

use ottla_controller::{DirectoryId, Image, Partition as Assigned, TopicId};
use ottla_replication::{AckFsync, LeaderEpoch, NodeId, Replica};
use ottla_storage::{Error, ErrorKind, Log, LogOptions};

use super::data_folder::DAMAGE_ADVICE;
use super::topic::Slot;
use super::{DataFolder, HostedTopic, Partition};
use crate::config::TopicConfig;
use crate::quorum::METADATA_LOG;

/// The name of a partition's directory, as in Kafka.
pub(super) fn name(topic: &str, index: usize) -> String {
    format!("{topic}-{index}")
}

/// A topic's settings, as its logs take them.
pub(super) fn options(config: &TopicConfig) -> LogOptions {
    Log::options()
        .segment_bytes(config.segment_bytes)
        .index_bytes(config.segment_index_bytes)
        .index_interval_bytes(config.index_interval_bytes)
        .segment_age(config.segment_ms, config.segment_jitter_ms)
        .retention_ms(config.retention_ms)
        .retention_bytes(config.retention_bytes)
        .sync_on_open(config.ack_fsync != AckFsync::Never)
        .compaction(config.compacts.then_some(config.compaction))
}

/// Whether a log that is found here may date from before the replica was last moved away. No
/// tombstone was held back for it meanwhile, so it could keep deleted keys for good.
pub(super) fn must_start_empty(config: &TopicConfig, assigned: &Assigned, node: NodeId) -> bool {
    config.compacts && assigned.is_newcomer(node)
}

/// A log that this node should have open.
pub(super) struct Wanted {
    name: String,
    topic: TopicId,
    node: NodeId,
    epoch: LeaderEpoch,
    /// Where the controller placed it.
    directory: Option<DirectoryId>,
    options: LogOptions,
    /// Whether an earlier run should have created it.
    should_exist: bool,
    /// Whether other replicas could be cut to match it, on the strength of what it once held.
    is_trusted: bool,
    /// See [`must_start_empty`].
    must_start_empty: bool,
}

impl Wanted {
    pub(super) fn new(topic: &HostedTopic, index: usize, node: NodeId, should_exist: bool) -> Self {
        let assigned = &topic.metadata.partitions()[index];
        let (epoch, directory) = (assigned.leader_epoch(), assigned.directory(node));
        Self {
            name: name(topic.name(), index),
            topic: topic.id(),
            node,
            epoch,
            directory,
            options: options(&topic.config),
            should_exist,
            is_trusted: assigned.replicas().len() > 1
                && (assigned.isr().contains(&node) || assigned.eligible().contains(&node)),
            must_start_empty: must_start_empty(&topic.config, assigned, node),
        }
    }

    /// Opens the log in whichever folder has it, so that an operator may move directories between
    /// the folders of a stopped node. Creates it only in the folder where it was placed: if that
    /// one is gone, so may be the records, and starting empty would hide it.
    pub(super) fn open(self, folders: &[Arc<DataFolder>], now_ms: i64) -> Slot {
        let mut holders = Vec::new();
        for folder in folders.iter().filter(|folder| !folder.is_failed()) {
            match self.is_in(folder) {
                Ok(is_there) => holders.extend(is_there.then_some(folder)),
                Err(error) => return self.failed(folder, &error),
            }
        }
        let placed = folders.iter().find(|folder| Some(folder.id) == self.directory);
        let (folder, log) = match (&holders[..], placed) {
            (&[folder], _) => (folder, self.options.open_in(&folder.storage, &self.name, now_ms)),
            ([], Some(_)) if self.should_exist && self.is_trusted => {
                tracing::warn!(partition = self.name, "has no directory, and will be copied anew");
                // It is created once the controller knows, so that no crash can hide the loss.
                return Slot::Offline { may_recover: true };
            }
            ([], Some(folder)) => {
                if self.should_exist {
                    tracing::warn!(partition = self.name, "has no directory, and starts empty");
                }
                (folder, self.options.create_in(&folder.storage, &self.name, self.topic.to_bytes()))
            }
            ([], None) => {
                return self.give_up("its folder is missing from log.dirs, or was emptied");
            }
            _ => return self.give_up("several of log.dirs hold it; remove all copies but one"),
        };
        match log {
            Ok(log) if log.last_epoch() > Some(self.epoch) => self
                .give_up("its log is newer than the metadata; restore both from the same backup"),
            Ok(log) => {
                let bytes = log.recovery().truncated_bytes();
                if bytes > 0 {
                    let end = log.end_offset().get();
                    tracing::warn!(
                        partition = self.name,
                        bytes,
                        end,
                        "cut off a torn, unsynced tail"
                    );
                }
                Slot::Open(Arc::new(Partition::new(folder.clone(), Replica::new(self.node, log))))
            }
            Err(error) => self.failed(folder, &error),
        }
    }

    /// Clears away a deleted topic's log of the same name, and one that must start empty.
    fn is_in(&self, folder: &DataFolder) -> Result<bool, Error> {
        match folder.storage.log_id(&self.name)? {
            Some(id) if id == self.topic.to_bytes() && !self.must_start_empty => Ok(true),
            Some(_) => folder.storage.delete_log(&self.name).map(|()| false),
            None => Ok(false),
        }
    }

    fn failed(&self, folder: &DataFolder, error: &Error) -> Slot {
        let may_recover = matches!(error.kind(), ErrorKind::Full | ErrorKind::Io);
        if may_recover || folder.is_failed() {
            folder.report(error);
            return Slot::Offline { may_recover };
        }
        match error.kind() {
            ErrorKind::Damaged => self.give_up(format_args!("{error}; {DAMAGE_ADVICE}")),
            _ => self.give_up(error),
        }
    }

    fn give_up(&self, why: impl std::fmt::Display) -> Slot {
        tracing::error!(partition = self.name, "stays offline: {why}");
        Slot::Offline { may_recover: false }
    }
}

/// Gets ahead with the logs that [`Wanted::open`] would create one by one.
pub(super) fn create_in_bulk(folders: &[Arc<DataFolder>], wanted: &[Wanted]) {
    let is_new = |it: &&Wanted| {
        let is_absent =
            |folder: &Arc<DataFolder>| matches!(folder.storage.has_file(&it.name), Ok(false));
        !it.should_exist && !it.must_start_empty && folders.iter().all(is_absent)
    };
    for folder in folders {
        let placed = wanted.iter().filter(|it| it.directory == Some(folder.id)).filter(is_new);
        let logs = Vec::from_iter(placed.map(|it| (it.name.clone(), it.topic.to_bytes())));
        if let Err(error) = folder.storage.create_in_bulk(&logs) {
            folder.report(&error);
        }
    }
}

/// What this leaves behind after an error, the next start sweeps up.
pub(super) fn delete(folders: &[Arc<DataFolder>], name: &str) {
    for folder in folders {
        match folder.storage.detach_log(name) {
            Ok(debris) => debris.into_iter().for_each(|debris| folder.discard(debris)),
            Err(error) => drop(folder.report(&error)),
        }
    }
}

/// Deletes the logs of topics that `image` lacks and of replicas that have left `node`, and points
/// out directories that are no log of ours.
pub(super) fn sweep(folder: &DataFolder, image: &Image, node: NodeId) -> Result<(), Error> {
    for name in folder.storage.logs()?.into_iter().filter(|name| name != METADATA_LOG) {
        let parts =
            name.rsplit_once('-').and_then(|(topic, n)| Some((topic, n.parse::<usize>().ok()?)));
        let assigned = parts.and_then(|(topic, index)| image.topic(topic)?.partitions().get(index));
        if assigned.is_some_and(|assigned| assigned.replicas().contains(&node)) {
            continue;
        }
        let is_obsolete = |id| match image.topic_by_id(TopicId::from_bytes(id)) {
            Some(topic) => {
                assigned.is_some() && parts.is_some_and(|(name, _)| name == &**topic.name())
            }
            None => parts.is_some(),
        };
        match folder.storage.log_id(&name) {
            Ok(Some(id)) if is_obsolete(id) => {
                folder.storage.delete_log(&name)?;
                tracing::info!(partition = name, "finished deleting");
            }
            _ => {
                tracing::warn!(path = ?folder.storage.path().join(&name), "is no partition; left alone")
            }
        }
    }
    Ok(())
}
