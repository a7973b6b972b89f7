//! Creating thousands of logs for the price of two syncs.

use super::state::State;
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
            if self.has_file(name)? || self.journal().mentions(name) {
                return Ok(());
            }
            let staging = self.staging_path();
            self.disk().create_dir(&staging).context("create", &staging)?;
            staged.push((staging.clone(), self.path().join(name)));
            let segment = staging.join(FileKind::Batches.name(Offset::ZERO));
            self.disk().open(&segment, Mode::Create).context("create", &segment)?;
            State::empty(*id).write_unsynced(self, &staging)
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
}
