//! Finding, creating and deleting the directories of partitions. Everything here blocks.
//!
//! A directory is known by the topic id in it, never by its name alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_controller::{Image, LogFate};
use ottla_ids::{DirectoryId, NodeId, TopicId};
use ottla_replication::{AckFsync, LeaderEpoch, Replica};
use ottla_storage::{Error, ErrorKind, Log, LogOptions};

use super::data_dir::DAMAGE_ADVICE;
use super::topic::Slot;
use super::{DataDir, HostedTopic, Partition};
use crate::config::TopicConfig;
use ottla_quorum::METADATA_LOG;

/// In the directory of a log that a move has brought: the partition epoch at that time. Older
/// metadata may remember an earlier move away from this node, which is no reason to delete the log.
const ARRIVAL_FILE: &str = "ottla.arrival";
const ARRIVAL_MAGIC: [u8; 4] = *b"OTAR";

/// The directory of one partition on this node.
pub(super) struct Directory {
    topic: TopicId,
    index: usize,
    node: NodeId,
    /// Kafka's name for it, and the one that it gets if another topic's log has that. On a file
    /// system that ignores case, `Orders-0` is taken by `orders-0`.
    names: [String; 2],
}

impl Directory {
    pub(super) fn new(topic: &HostedTopic, index: usize, node: NodeId) -> Self {
        let (name, id) = (topic.name(), topic.id());
        let hex = u128::from_be_bytes(id.to_bytes());
        let names = [format!("{name}-{index}"), format!("{name:.200}+{hex:032x}-{index}")];
        Self { topic: id, index, node, names }
    }

    fn name(&self) -> &str {
        &self.names[0]
    }

    /// Deletes the partition's log or sets it aside, as `image` says, in whichever directory has it.
    /// What this leaves behind after an error, the next start sweeps up.
    pub(super) fn dispose(&self, data_dirs: &[Arc<DataDir>], image: &Image) {
        let Self { topic, index, node, .. } = *self;
        for (data_dir, name) in
            data_dirs.iter().flat_map(|it| self.names.iter().map(move |n| (it, n)))
        {
            let disposed = match data_dir.storage.log_id(name) {
                Ok(Some(id)) if id == topic.to_bytes() => {
                    dispose(data_dir, name, image, node, (topic, index))
                }
                // Only its name tells whose it is, so no other topic may answer to that.
                Err(error) if error.kind() == ErrorKind::Damaged && !is_shared(name, image) => {
                    dispose(data_dir, name, image, node, (topic, index))
                }
                outcome => outcome.map(drop),
            };
            if let Err(error) = disposed {
                data_dir.report(&error);
            }
        }
    }
}

/// The topic and the index in a [`Directory`]'s name.
pub(super) fn parse_name(name: &str) -> Option<(&str, usize)> {
    let (topic, index) = name.rsplit_once('-')?;
    let index = usize::try_from(index.parse::<i32>().ok()?).ok()?;
    Some((topic.split_once('+').map_or(topic, |(topic, _id)| topic), index))
}

/// Whether a file system that ignores case would take `name` for a directory of another topic.
fn is_shared(name: &str, image: &Image) -> bool {
    let Some((own, _)) = parse_name(name) else { return false };
    image.topics().any(|it| **it.name() != *own && it.name().eq_ignore_ascii_case(own))
}

/// Does with the log `name`, which is of that partition, what `image` says.
fn dispose(
    data_dir: &DataDir,
    name: &str,
    image: &Image,
    node: NodeId,
    (topic, index): (TopicId, usize),
) -> Result<(), Error> {
    let arrival = match data_dir.storage.read_log_state(name, ARRIVAL_FILE, ARRIVAL_MAGIC, 1) {
        // No move away is then known to be later.
        Err(error) if error.kind() == ErrorKind::Damaged => Some(i32::MAX),
        stored => stored?.map(|bytes| bytes.try_into().map_or(i32::MAX, i32::from_be_bytes)),
    };
    match image.fate_of_log(node, topic, index, arrival) {
        LogFate::Keep => {}
        LogFate::Delete => data_dir.storage.detach_log(name)?.into_iter().for_each(|detached| {
            data_dir.discard(detached);
        }),
        LogFate::SetAside => data_dir.set_aside(name)?,
    }
    Ok(())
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

/// A log that this node should have open.
pub(super) struct Wanted {
    directory: Directory,
    epoch: LeaderEpoch,
    /// Where the controller placed it.
    data_dir: Option<DirectoryId>,
    options: LogOptions,
    /// Whether an earlier run should have created it.
    should_exist: bool,
    /// Whether other replicas could be cut to match it, on the strength of what it once held.
    is_trusted: bool,
    /// The partition epoch, if a move is bringing the replica here.
    arrives_at: Option<i32>,
}

impl Wanted {
    pub(super) fn new(topic: &HostedTopic, index: usize, node: NodeId, should_exist: bool) -> Self {
        let assigned = &topic.metadata.partitions()[index];
        Self {
            directory: Directory::new(topic, index, node),
            epoch: assigned.leader_epoch(),
            data_dir: assigned.directory(node),
            options: options(&topic.config),
            should_exist,
            is_trusted: assigned.replicas().len() > 1
                && (assigned.isr().contains(&node) || assigned.eligible().contains(&node)),
            arrives_at: assigned.is_newcomer(node).then(|| assigned.partition_epoch()),
        }
    }

    /// Opens the log in whichever directory has it, so that an operator may move directories between
    /// the directories of a stopped node, or else puts it back if it was set aside. Creates it only in
    /// the directory where it was placed: if that one is gone, so may be the records, and starting
    /// empty would hide it.
    pub(super) fn open(self, data_dirs: &[Arc<DataDir>], image: &Image, now_ms: i64) -> Slot {
        let Directory { topic, index, .. } = self.directory;
        let (partition, mut holders) = (self.directory.name(), Vec::new());
        let usable = || data_dirs.iter().filter(|data_dir| !data_dir.is_failed());
        for data_dir in usable() {
            match self.find_in(data_dir, image) {
                Ok(name) => holders.extend(name.map(|name| (data_dir, name))),
                Err(error) => return self.failed(data_dir, &error),
            }
        }
        if holders.is_empty()
            && let Some((data_dir, log)) =
                usable().find_map(|data_dir| Some((data_dir, data_dir.whole_stray(topic, index)?)))
        {
            match self
                .under_a_free_name(data_dir, |name| data_dir.put_back(&log, name).map(|()| name))
            {
                Ok(name) => holders.push((data_dir, name)),
                Err(error) => return self.failed(data_dir, &error),
            }
        }
        let placed = data_dirs.iter().find(|data_dir| Some(data_dir.id) == self.data_dir);
        let (data_dir, log) = match (&holders[..], placed) {
            (&[(data_dir, name)], _) => {
                (data_dir, self.options.open_in(&data_dir.storage, name, now_ms))
            }
            ([], Some(_)) if self.should_exist && self.is_trusted => {
                tracing::warn!(partition, "has no directory, and will be copied anew");
                // It is created once the controller knows, so that no crash can hide the loss.
                return Slot::Offline { may_recover: true };
            }
            ([], Some(data_dir)) => {
                if self.should_exist {
                    tracing::warn!(partition, "has no directory, and starts empty");
                }
                let create =
                    |name| self.options.create_in(&data_dir.storage, name, topic.to_bytes());
                (data_dir, self.under_a_free_name(data_dir, create))
            }
            ([], None) => {
                return self.give_up("its directory is missing from log.dirs, or was emptied");
            }
            _ => return self.give_up("several of log.dirs hold it; remove all copies but one"),
        };
        let log = match log {
            Ok(log) => log,
            Err(error) => return self.failed(data_dir, &error),
        };
        if let bytes @ 1.. = log.recovery().truncated_bytes() {
            let end = log.end_offset().get();
            tracing::warn!(partition, bytes, end, "cut off a torn, unsynced tail");
        }
        match log.last_epoch() {
            Some(last_epoch) if last_epoch > self.epoch => {
                tracing::warn!(partition, "its log is newer than the metadata, which will follow");
                Slot::AheadOfMetadata { last_epoch }
            }
            _ => match self.replica(data_dir, log) {
                Ok(replica) => Slot::Open(Arc::new(Partition::new(data_dir.clone(), replica))),
                Err(error) => self.failed(data_dir, &error),
            },
        }
    }

    fn replica(&self, data_dir: &DataDir, log: Log) -> Result<Replica, Error> {
        let name = self.directory.names.iter().find(|name| log.path().ends_with(name));
        let mut replica = Replica::new(self.directory.node, log);
        if let Some((name, epoch)) = name.zip(self.arrives_at) {
            let epoch = epoch.to_be_bytes();
            data_dir.storage.write_log_state(name, ARRIVAL_FILE, ARRIVAL_MAGIC, 1, &epoch)?;
            // The log may date from before the replica was last moved away.
            replica.suspect_older_copy();
        }
        Ok(replica)
    }

    /// The log's name in `data_dir`, if it is there. Clears away the log of an earlier or a later
    /// topic that has its name.
    fn find_in(&self, data_dir: &DataDir, image: &Image) -> Result<Option<&str>, Error> {
        let Directory { topic, index, node, names } = &self.directory;
        for name in names {
            match data_dir.storage.log_id(name)?.map(TopicId::from_bytes) {
                Some(id) if id == *topic => return Ok(Some(name)),
                // The name stands for another topic's too, whose own opening sees to its log.
                Some(id) if image.topic_by_id(id).is_some() => {}
                Some(id) => dispose(data_dir, name, image, *node, (id, *index))?,
                None => {}
            }
        }
        Ok(None)
    }

    fn under_a_free_name<'a, T>(
        &'a self,
        data_dir: &DataDir,
        make: impl Fn(&'a str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let [usual, other] = &self.directory.names;
        // Asked afterwards, since the other topic's log may be created at this very moment.
        make(usual).or_else(|error| match data_dir.storage.log_id(usual)? {
            Some(id) if id != self.directory.topic.to_bytes() => make(other),
            _ => Err(error),
        })
    }

    fn failed(&self, data_dir: &DataDir, error: &Error) -> Slot {
        let may_recover = matches!(error.kind(), ErrorKind::Full | ErrorKind::Io);
        if may_recover || data_dir.is_failed() {
            data_dir.report(error);
            return Slot::Offline { may_recover };
        }
        match error.kind() {
            ErrorKind::Damaged => self.give_up(format_args!("{error}; {DAMAGE_ADVICE}")),
            _ => self.give_up(error),
        }
    }

    fn give_up(&self, why: impl std::fmt::Display) -> Slot {
        tracing::error!(partition = self.directory.name(), "stays offline: {why}");
        Slot::Offline { may_recover: false }
    }
}

/// Gets ahead with the logs that [`Wanted::open`] would create one by one.
pub(super) fn create_in_bulk(data_dirs: &[Arc<DataDir>], wanted: &[Wanted]) {
    let is_new = |it: &&Wanted| {
        let Directory { topic, index, names, .. } = &it.directory;
        let is_absent = |data_dir: &Arc<DataDir>| {
            names.iter().all(|name| matches!(data_dir.storage.has_file(name), Ok(false)))
                && data_dir.whole_stray(*topic, *index).is_none()
        };
        !it.should_exist && data_dirs.iter().all(is_absent)
    };
    for data_dir in data_dirs {
        let (placed, mut names) =
            (wanted.iter().filter(|it| it.data_dir == Some(data_dir.id)), BTreeSet::new());
        let logs: Vec<_> = (placed.filter(is_new).map(|it| &it.directory))
            .filter(|it| names.insert(it.name().to_ascii_lowercase()))
            .map(|it| (it.name().to_owned(), it.topic.to_bytes()))
            .collect();
        if let Err(error) = data_dir.storage.create_in_bulk(&logs) {
            data_dir.report(&error);
        }
    }
}

/// Deals with each log that `image` does not place on `node`, and points out directories that are no
/// log of ours.
pub(super) fn sweep(data_dir: &DataDir, image: &Image, node: NodeId) -> Result<(), Error> {
    data_dir.load_strays()?;
    for name in data_dir.storage.logs()?.into_iter().filter(|name| name != METADATA_LOG) {
        let parts = parse_name(&name);
        let assigned = parts.and_then(|(topic, index)| image.topic(topic)?.partitions().get(index));
        if assigned.is_some_and(|it| it.replicas().contains(&node)) && !name.contains('+') {
            continue;
        }
        let found = match (parts, data_dir.storage.log_id(&name)) {
            (Some((topic, index)), Ok(Some(id))) => Some((topic, TopicId::from_bytes(id), index)),
            _ => None,
        };
        // A copy that somebody made under another name is theirs.
        let is_ours = |&(topic, id, _): &(&str, TopicId, usize)| {
            name.contains('+') || image.topic_by_id(id).is_none_or(|it| **it.name() == *topic)
        };
        match found.filter(is_ours) {
            Some((_, id, index)) => dispose(data_dir, &name, image, node, (id, index))?,
            None => {
                tracing::warn!(path = ?data_dir.storage.path().join(&name), "is no partition; left alone")
            }
        }
    }
    Ok(())
}
