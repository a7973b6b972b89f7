//! The records that this node keeps out of service until an operator adopts or deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use futures_util::future::select_all;
use ottla_ids::{NodeId, TopicId};
use ottla_storage::{Error, Stray};
use tokio::sync::Notify;

use super::{DataDir, IoClass};
use crate::milestone;
use crate::partitions::{Partitions, logs};
use ottla_quorum::{Quorum, QuorumError};

/// The strays of one data directory.
#[derive(Default)]
pub(super) struct Strays {
    logs: Mutex<BTreeMap<StrayKey, StrayLog>>,
    changed: Notify,
}

/// The topic, the partition's index, and where the log lies.
type StrayKey = (TopicId, usize, PathBuf);

#[derive(Clone)]
pub(crate) struct StrayLog {
    pub(crate) topic: String,
    pub(crate) id: TopicId,
    pub(crate) index: usize,
    pub(crate) stray: Stray,
}

impl Strays {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<StrayKey, StrayLog>> {
        self.logs.lock().expect("no panic while listing strays")
    }
}

impl StrayLog {
    fn key(&self) -> StrayKey {
        (self.id, self.index, self.stray.path.clone())
    }
}

impl DataDir {
    /// Finds those of earlier runs. Blocks.
    pub(in crate::partitions) fn load_strays(&self) -> Result<(), Error> {
        for stray in self.storage.strays()? {
            match stray {
                Ok(stray) => self.note_stray(stray),
                Err(error) => tracing::warn!("a stray log is left alone: {error}"),
            }
        }
        Ok(())
    }

    pub(crate) fn note_stray(&self, stray: Stray) {
        let Some((topic, index)) = logs::parse_name(&stray.name) else { return };
        let (topic, id) = (topic.to_owned(), TopicId::from_bytes(stray.id));
        let log = StrayLog { topic, id, index, stray };
        self.strays.lock().insert(log.key(), log);
        self.strays.changed.notify_one();
    }

    /// Blocks.
    pub(in crate::partitions) fn set_aside(&self, name: &str) -> Result<(), Error> {
        let stray = self.storage.set_aside(name)?;
        tracing::warn!(
            partition = name,
            path = ?stray.path,
            "the metadata does not know this log, so it is set aside; see `ottla cluster strays`"
        );
        tracing::debug!(milestone = milestone::LOGS_SET_ASIDE);
        self.note_stray(stray);
        Ok(())
    }

    /// The longest whole log of that partition that has been set aside here.
    pub(in crate::partitions) fn whole_stray(&self, id: TopicId, index: usize) -> Option<StrayLog> {
        let strays = self.strays.lock();
        let range = strays.range((id, index, PathBuf::new())..(id, index + 1, PathBuf::new()));
        let whole = range.map(|(_, log)| log).filter(|log| log.stray.is_whole);
        whole.max_by_key(|log| (log.stray.last_epoch, log.stray.offsets.end)).cloned()
    }

    /// Blocks.
    pub(in crate::partitions) fn put_back(&self, log: &StrayLog, name: &str) -> Result<(), Error> {
        self.storage.put_back(&log.stray, name)?;
        self.forget_stray(log);
        tracing::info!(partition = name, "a log that was set aside is back in service");
        Ok(())
    }

    /// A stray of a deleted topic no longer holds on to the topic's name.
    pub(in crate::partitions) fn on_topic_deleted(&self, id: TopicId) {
        let strays = self.strays.lock();
        if strays.range((id, 0, PathBuf::new())..).next().is_some_and(|(_, log)| log.id == id) {
            self.strays.changed.notify_one();
        }
    }

    fn forget_stray(&self, log: &StrayLog) {
        self.strays.lock().remove(&log.key());
        self.strays.changed.notify_one();
    }

    pub(crate) fn stray_count(&self) -> usize {
        self.strays.lock().len()
    }

    fn strays_where(&self, is_wanted: impl Fn(&StrayLog) -> bool) -> Vec<StrayLog> {
        self.strays.lock().values().filter(|log| is_wanted(log)).cloned().collect()
    }
}

impl Partitions {
    pub(crate) fn strays(&self) -> Vec<StrayLog> {
        self.data_dirs.iter().flat_map(|data_dir| data_dir.strays_where(|_| true)).collect()
    }

    /// Resolves if what [`Self::report_strays`] says may have changed since this last resolved.
    pub(crate) async fn strays_changed(&self) {
        select_all(self.data_dirs.iter().map(|it| Box::pin(it.strays.changed.notified()))).await;
    }

    /// Has the metadata name the topics whose logs wait here to be adopted, unless it does.
    pub(crate) async fn report_strays(
        &self,
        quorum: &Quorum,
        node: NodeId,
    ) -> Result<(), QuorumError> {
        let (image, mut names) = (quorum.image(), BTreeSet::new());
        for data_dir in &self.data_dirs {
            let strays = data_dir.strays.lock();
            let waiting =
                strays.values().filter(|it| it.stray.is_whole && !image.was_deleted(it.id));
            names.extend(waiting.map(|log| log.topic.clone()));
        }
        if image.report_stray_topics(node, &names).records.is_empty() {
            return Ok(());
        }
        quorum.submit(move |image| image.report_stray_topics(node, &names)).await
    }

    pub(crate) async fn delete_strays(&self, topic: TopicId) -> Result<(), Error> {
        for data_dir in &self.data_dirs {
            for log in data_dir.strays_where(|log| log.id == topic) {
                let holder = data_dir.clone();
                let delete = move || {
                    holder.storage.delete_stray(&log.stray)?;
                    holder.forget_stray(&log);
                    tracing::info!(path = ?log.stray.path, "deleted a stray log, as asked");
                    Ok::<_, Error>(())
                };
                data_dir.run(IoClass::Background, delete).await?;
            }
        }
        Ok(())
    }
}
