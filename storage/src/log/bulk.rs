//! Creating or checkpointing thousands of logs for the price of a few syncs.

use super::checkpoint::StagedCheckpoint;
use super::job::{JobKind, JobOutcome};
use super::state::State;
use super::{IoJob, IoJobDone};
use crate::Offset;
use crate::data_dir::{FEW_FILES, Folder};
use crate::disk::Mode;
use crate::error::{Context, Result};
use crate::segment::FileKind;

impl Folder {
    /// Creates empty logs, given their names and ids, if they are many and the system can sync them
    /// all at once. Blocks. Each appears whole or not at all, and is then to be opened.
    ///
    /// This only saves time. It leaves out what it cannot do cheaply, and a name that is taken, so
    /// [create](super::LogOptions::create_in) whichever are still missing.
    pub fn create_in_bulk(&self, logs: &[(String, [u8; 16])]) -> Result<()> {
        if logs.len() <= FEW_FILES || !self.can_syncfs() {
            return Ok(());
        }
        let mut staged = Vec::new();
        let created = logs.iter().try_for_each(|(name, id)| {
            if self.has_file(name)? || self.journal().mentions(name) || self.ring().mentions(name) {
                return Ok(());
            }
            let staging = self.staging_path();
            self.disk().create_dir(&staging).context("create", &staging)?;
            staged.push((staging.clone(), self.path().join(name)));
            let segment = staging.join(FileKind::Batches.name(Offset::ZERO));
            self.disk().open(&segment, Mode::Create).context("create", &segment)?;
            State::empty(*id).write_unsynced(self, &staging.join(State::FILE))
        });
        let created = created.and_then(|()| self.sync_all()).and_then(|()| {
            staged
                .iter()
                .try_for_each(|(from, to)| self.disk().rename(from, to).context("create", to))
        });
        for (staging, _) in staged.iter().filter(|_| created.is_err()) {
            // The first error is the one to report. The next `open` clears what stays behind.
            let _ = self.disk().remove_dir_all(staging);
        }
        self.sync_names().and(created)
    }

    /// Runs [checkpoints](super::Log::begin_checkpoint) of this data directory's logs, if they are
    /// many and the system can sync them all at once. Blocks, and gives their results in order.
    ///
    /// This only saves time. It leaves out what it cannot do cheaply, so ask each log again for a
    /// checkpoint once it has [finished](super::Log::finish) this one.
    pub fn checkpoint_in_bulk(&self, jobs: Vec<IoJob>) -> Vec<Result<IoJobDone>> {
        let is_cheaper = jobs.len() > FEW_FILES && self.can_syncfs();
        let stage = |IoJob { shared, generation, kind }| {
            let staged = match kind {
                JobKind::Checkpoint(it) if is_cheaper && shared.dir.data_dir().is(self) => {
                    it.stage(&shared, generation)
                }
                _ => Ok(None),
            };
            (shared, generation, staged)
        };
        let sync_all = || if is_cheaper { self.sync_all() } else { Ok(()) };
        // Spares each log the sync of its segments.
        let synced = sync_all();
        let staged = Vec::from_iter(jobs.into_iter().map(stage));
        // No state may take its name before it and its indexes are durable.
        let synced = synced.and_then(|()| sync_all());
        let renamed = Vec::from_iter(staged.into_iter().map(|(shared, generation, staged)| {
            let rename = |it: StagedCheckpoint| it.rename(&shared, generation);
            let renamed = synced.clone().and(staged).and_then(|it| it.map_or(Ok(None), rename));
            (shared, generation, renamed)
        }));
        let synced = synced.and_then(|()| sync_all());
        let finish = |(shared, generation, renamed): (_, _, Result<Option<StagedCheckpoint>>)| {
            let outcome = synced.clone().and(renamed)?.map_or(JobOutcome::Nothing, |it| it.outcome);
            Ok(IoJobDone { shared, generation, outcome })
        };
        renamed.into_iter().map(finish).collect()
    }
}
