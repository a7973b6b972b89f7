//! The records that this node keeps out of service until an operator adopts or deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use ottla_ids::{NodeId, TopicId};
use ottla_storage::{Error, Stray};

use super::{DataDir, Partitions, logs};
use ottla_quorum::{Quorum, QuorumError};

/// The strays of one data directory.
#[derive(Default)]
pub(super) struct Strays(Mutex<BTreeMap<(TopicId, usize, PathBuf), StrayLog>>);

#[derive(Clone)]
pub(crate) struct StrayLog {
    pub(crate) topic: String,
    pub(crate) id: TopicId,
    pub(crate) index: usize,
    pub(crate) stray: Stray,
}

impl Strays {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(TopicId, usize, PathBuf), StrayLog>> {
        self.0.lock().expect("no panic while listing strays")
    }
}

impl StrayLog {
    fn key(&self) -> (TopicId, usize, PathBuf) {
        (self.id, self.index, self.stray.path.clone())
    }
}

impl DataDir {
    /// Finds those of earlier runs. Blocks.
    pub(super) fn load_strays(&self) -> Result<(), Error> {
        for stray in self.storage.strays()? {
            match stray {
                Ok(stray) => self.note_stray(stray),
                Err(error) => tracing::warn!("a stray log is left alone: {error}"),
            }
        }
        Ok(())
    }

    pub(super) fn note_stray(&self, stray: Stray) {
        let Some((topic, index)) = logs::parse_name(&stray.name) else { return };
        let (topic, id) = (topic.to_owned(), TopicId::from_bytes(stray.id));
        let log = StrayLog { topic, id, index, stray };
        self.strays.lock().insert(log.key(), log);
    }

    /// Blocks.
    pub(super) fn set_aside(&self, name: &str) -> Result<(), Error> {
        let stray = self.storage.set_aside(name)?;
        tracing::warn!(
            partition = name,
            path = ?stray.path,
            "the metadata does not know this log, so it is set aside; see `ottla cluster strays`"
        );
        tracing::debug!(milestone = "logs set aside");
        self.note_stray(stray);
        Ok(())
    }

    /// The longest whole log of that partition that has been set aside here.
    pub(super) fn whole_stray(&self, id: TopicId, index: usize) -> Option<StrayLog> {
        let strays = self.strays.lock();
        let range = strays.range((id, index, PathBuf::new())..(id, index + 1, PathBuf::new()));
        let whole = range.map(|(_, log)| log).filter(|log| log.stray.is_whole);
        whole.max_by_key(|log| (log.stray.last_epoch, log.stray.offsets.end)).cloned()
    }

    /// Blocks.
    pub(super) fn put_back(&self, log: &StrayLog, name: &str) -> Result<(), Error> {
        self.storage.put_back(&log.stray, name)?;
        self.strays.lock().remove(&log.key());
        tracing::info!(partition = name, "a log that was set aside is back in service");
        Ok(())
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
                let data_dir = data_dir.clone();
                let delete = move || {
                    data_dir.storage.delete_stray(&log.stray)?;
                    data_dir.strays.lock().remove(&log.key());
                    tracing::info!(path = ?log.stray.path, "deleted a stray log, as asked");
                    Ok::<_, Error>(())
                };
                self.pool.run(delete).await?;
            }
        }
        Ok(())
    }
}
