//! Opening a replica's log: finding it, recovering it or creating it.

use std::fmt::Display;
use std::sync::Arc;

use ottla_controller::{Image, Topic};
use ottla_ids::{NodeId, TopicId};
use ottla_replication::Replica;
use ottla_storage::{Error, ErrorKind, Log, LogOptions};

use super::dispose::dispose;
use super::missing::{Fate, MissingLog};
use super::{ARRIVAL_FILE, ARRIVAL_MAGIC, LogDirectory, options};
use crate::milestone;
use crate::partitions::data_dir::{DAMAGE_ADVICE, StrayLog};
use crate::partitions::topic::Slot;
use crate::partitions::{DataDir, HostedTopic, IoClass, Partition, PartitionId, Partitions};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::partitions) enum OpenReason {
    /// The node is starting, and an earlier run should have created the log.
    Recovery,
    /// The replica has come to this node while it ran.
    Assigned,
    /// The log did not open before.
    Retry,
}

/// A log that this node should have open.
pub(super) struct OpenLog {
    directory: LogDirectory,
    pub(super) reason: OpenReason,
    pub(super) metadata: Arc<Topic>,
    options: LogOptions,
    image: Arc<Image>,
    partitions: Arc<Partitions>,
    /// Where the controller placed it, if that is one of `log.dirs`.
    pub(super) placed: Option<Arc<DataDir>>,
    /// The other data directories that may hold it. An operator may move a log between the
    /// directories of a stopped node.
    pub(super) others: Vec<Arc<DataDir>>,
}

/// Where a log was found.
struct Location {
    data_dir: Arc<DataDir>,
    name: String,
}

impl OpenLog {
    pub(super) fn new(
        partitions: &Arc<Partitions>,
        topic: &HostedTopic,
        index: usize,
        node: NodeId,
        reason: OpenReason,
    ) -> Self {
        let (all, placed) =
            (partitions.data_dirs(), topic.metadata.partitions()[index].directory(node));
        let directory = LogDirectory::new(topic, index, node);
        let may_hold = |data_dir: &&Arc<DataDir>| {
            Some(data_dir.id) != placed && !data_dir.is_failed() && directory.may_be_in(data_dir)
        };
        let others = all.iter().filter(may_hold).cloned().collect();
        Self {
            directory,
            reason,
            metadata: topic.metadata.clone(),
            options: options(&topic.config),
            image: partitions.image(),
            partitions: partitions.clone(),
            placed: all.iter().find(|data_dir| Some(data_dir.id) == placed).cloned(),
            others,
        }
    }

    pub(super) fn index(&self) -> usize {
        self.directory.index
    }

    /// Opens the log in whichever data directory has it. Each is searched on its own pool.
    pub(super) async fn run(self: Arc<Self>) -> Slot {
        let mut found = Vec::new();
        for data_dir in &self.others {
            let (this, searched) = (self.clone(), data_dir.clone());
            match data_dir.run(IoClass::Background, move || this.find_in(&searched)).await {
                Ok(location) => found.extend(location),
                Err(error) => return self.failed(data_dir, &error),
            }
        }
        let home = found.first().map(|it| &it.data_dir).into_iter().chain(&self.placed);
        let home = home.chain(self.partitions.data_dirs()).next().expect("a node has a directory");
        home.clone().run(IoClass::Background, move || self.open(found)).await
    }

    /// Blocks. `found` is what the other data directories hold.
    fn open(&self, mut found: Vec<Location>) -> Slot {
        let is_searched = |it: &&Arc<DataDir>| {
            !it.is_failed() && (found.is_empty() || self.directory.may_be_in(it))
        };
        if let Some(data_dir) = self.placed.as_ref().filter(is_searched) {
            match self.find_in(data_dir) {
                Ok(location) => found.extend(location),
                Err(error) => return self.failed(data_dir, &error),
            }
        }
        match &found[..] {
            [] => self.open_missing(),
            [Location { data_dir, name }] => self.serve(data_dir, self.recover(data_dir, name)),
            _ => self.give_up("several of log.dirs hold it; remove all copies but one"),
        }
    }

    fn open_missing(&self) -> Slot {
        let (assigned, node, stray) = (self.assigned(), self.directory.node, self.stray());
        let missing = MissingLog {
            has_stray: stray.is_some(),
            has_data_dir: self.placed.is_some(),
            should_exist: self.reason == OpenReason::Recovery,
            is_replicated: assigned.replicas().len() > 1,
            is_electable: assigned.isr().contains(&node) || assigned.elr().contains(&node),
        };
        let partition = self.directory.name();
        match (missing.fate(), stray, &self.placed) {
            (Fate::PutBack, Some((data_dir, log)), _) => {
                let put_back = |name| data_dir.put_back(&log, name).map(|()| name);
                let name = self.under_a_free_name(data_dir, put_back);
                self.serve(data_dir, name.and_then(|name| self.recover(data_dir, name)))
            }
            (fate @ (Fate::Create | Fate::StartEmpty), _, Some(data_dir)) => {
                if fate == Fate::StartEmpty {
                    tracing::warn!(partition, "has no directory, and starts empty");
                }
                let id = self.directory.topic.to_bytes();
                let create = |name| self.options.create_in(&data_dir.storage, name, id);
                self.serve(data_dir, self.under_a_free_name(data_dir, create))
            }
            (Fate::CopyAnew, ..) => {
                tracing::warn!(partition, "has no directory, and will be copied anew");
                Slot::Offline { may_recover: true }
            }
            _ => self.give_up("its directory is missing from log.dirs, or was emptied"),
        }
    }

    fn recover(&self, data_dir: &DataDir, name: &str) -> Result<Log, Error> {
        self.options.open_in(&data_dir.storage, name, self.partitions.now_ms())
    }

    /// The slot for what opening or creating the log gave.
    fn serve(&self, data_dir: &Arc<DataDir>, log: Result<Log, Error>) -> Slot {
        let log = match log {
            Ok(log) => log,
            Err(error) => return self.failed(data_dir, &error),
        };
        let partition = self.directory.name();
        if let bytes @ 1.. = log.recovery().truncated_bytes() {
            let end = log.end_offset().get();
            tracing::warn!(partition, bytes, end, "cut off a torn, unsynced tail");
        }
        if let Some(last_epoch) = log.last_epoch().filter(|&it| it > self.assigned().leader_epoch())
        {
            tracing::warn!(partition, "its log is newer than the metadata, which will follow");
            return Slot::AheadOfMetadata { last_epoch };
        }
        let id = PartitionId { topic: self.directory.topic, index: self.index() as i32 };
        if let Some(offset) = log.recovery().damaged_offsets().first() {
            tracing::warn!(partition, %offset, "opened with damage, which is to be healed");
            tracing::debug!(milestone = milestone::DAMAGED_LOGS_OPENED);
        }
        match self.replica(data_dir, log) {
            Ok(replica) => Slot::Open(Partition::new(id, data_dir.clone(), replica)),
            Err(error) => self.failed(data_dir, &error),
        }
    }

    fn replica(&self, data_dir: &DataDir, log: Log) -> Result<Replica, Error> {
        let (assigned, node) = (self.assigned(), self.directory.node);
        let name = self.directory.names.iter().find(|name| log.path().ends_with(name));
        let mut replica = Replica::new(node, log);
        if let Some(name) = name.filter(|_| assigned.is_newcomer(node)) {
            let epoch = assigned.partition_epoch().to_be_bytes();
            data_dir.storage.write_log_state(name, ARRIVAL_FILE, ARRIVAL_MAGIC, 1, &epoch)?;
            // The log may date from before the replica was last moved away.
            replica.suspect_older_copy();
        }
        Ok(replica)
    }

    /// Blocks. Clears away the log of an earlier or a later topic that has this one's name.
    fn find_in(&self, data_dir: &Arc<DataDir>) -> Result<Option<Location>, Error> {
        let LogDirectory { topic, index, node, names } = &self.directory;
        for name in names {
            let id = match data_dir.storage.log_id(name) {
                // Whoever's it is, it can be made anew.
                Err(error)
                    if error.kind() == ErrorKind::Damaged
                        && data_dir.storage.is_unused_log(name)? =>
                {
                    tracing::warn!("{error}; its log never had a record, and is removed");
                    data_dir.storage.delete_log(name).map(|()| None)
                }
                id => id,
            };
            match id?.map(TopicId::from_bytes) {
                Some(id) if id == *topic => {
                    return Ok(Some(Location { data_dir: data_dir.clone(), name: name.clone() }));
                }
                // The name stands for another topic's too, whose own opening sees to its log.
                Some(id) if self.image.topic_by_id(id).is_some() => {}
                Some(id) => dispose(data_dir, name, &self.image, *node, id, *index)?,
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
        let make = |name: &'a String| {
            data_dir.note_log_name(name);
            make(name)
        };
        make(usual).or_else(|error| match data_dir.storage.log_id(usual)? {
            Some(id) if id != self.directory.topic.to_bytes() => make(other),
            _ => Err(error),
        })
    }

    fn assigned(&self) -> &ottla_controller::Partition {
        &self.metadata.partitions()[self.index()]
    }

    fn stray(&self) -> Option<(&Arc<DataDir>, StrayLog)> {
        let mut usable = self.partitions.data_dirs().iter().filter(|it| !it.is_failed());
        usable.find_map(|it| Some((it, it.whole_stray(self.directory.topic, self.index())?)))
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

    fn give_up(&self, why: impl Display) -> Slot {
        tracing::error!(partition = self.directory.name(), "stays offline: {why}");
        Slot::Offline { may_recover: false }
    }
}

/// Creates with one sync the new logs that [`OpenLog::run`] would create one by one. No other data
/// directory may hold any of them. Blocks.
pub(super) fn create_in_bulk(data_dir: &DataDir, logs: &[Arc<OpenLog>]) {
    let is_new = |log: &&Arc<OpenLog>| {
        let is_absent = |name: &String| matches!(data_dir.storage.has_file(name), Ok(false));
        log.directory.names.iter().all(is_absent) && log.stray().is_none()
    };
    let new = logs.iter().filter(is_new).map(|log| &log.directory);
    let new: Vec<_> = new.map(|it| (it.name().to_owned(), it.topic.to_bytes())).collect();
    new.iter().for_each(|(name, _)| data_dir.note_log_name(name));
    if let Err(error) = data_dir.storage.create_in_bulk(&new) {
        data_dir.report(&error);
    }
}
