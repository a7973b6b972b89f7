//! Putting batches from the journal back into a log that is not open.

use std::path::PathBuf;

use super::state::State;
use super::synced_point;
use crate::Offset;
use crate::data_dir::Folder;
use crate::disk::{File, Mode};
use crate::error::{Context, ErrorKind, Result};
use crate::journal::SegmentRange;
use crate::segment::{Extent, FileKind};

pub(crate) struct JournalRestore<'a> {
    data_dir: &'a Folder,
    directory: PathBuf,
    id: [u8; 16],
    /// The last segment of its checkpoint. Nothing before the end of that is touched: it is synced
    /// already, and may have been compacted or deleted since.
    checkpointed: Extent,
    syncs: bool,
    /// The segment that is being written.
    open: Option<(Offset, File, PathBuf)>,
    end: Option<Offset>,
}

/// A log whose records below `end` are all in its segments.
pub(crate) struct Restored {
    directory: PathBuf,
    end: Offset,
}

impl<'a> JournalRestore<'a> {
    /// `None` if the log is so damaged that it will not open. Unless `syncs` is set, the caller
    /// must sync the file system afterwards.
    pub(crate) fn begin(data_dir: &'a Folder, name: &str, syncs: bool) -> Result<Option<Self>> {
        let directory = data_dir.path().join(name);
        let state = match State::read_in(data_dir, &directory) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!(%error, "the journal's records for a log were dropped");
                return Ok(None);
            }
            state => state?,
        };
        let checkpointed = state.segments.last().expect("a state has a segment").extent;
        Ok(Some(Self {
            data_dir,
            directory,
            id: state.id,
            checkpointed,
            syncs,
            open: None,
            end: None,
        }))
    }

    /// Writes even what seems to be there: after a failed sync, that may be only in the cache.
    pub(crate) fn write(&mut self, range: SegmentRange, bytes: &[u8]) -> Result<()> {
        if range.log_id != self.id || range.end <= self.checkpointed.end {
            return Ok(());
        }
        if self.open.as_ref().is_none_or(|(base, ..)| *base != range.base) {
            self.close()?;
            let path = self.directory.join(FileKind::Batches.name(range.base));
            // On a full disk, retention unlinks segments before a checkpoint says so.
            let file = self.data_dir.disk().open(&path, Mode::Write).optional("open", &path)?;
            self.open = file.map(|file| (range.base, file, path));
        }
        let Some((_, file, path)) = &self.open else { return Ok(()) };
        // The directory is an older copy, which lacks what came before these batches.
        if file.len().context("inspect", path)? < range.position.into() {
            return Ok(());
        }
        let kept = if range.base == self.checkpointed.base { self.checkpointed.size } else { 0 };
        let skipped = kept.saturating_sub(range.position.into()).min(bytes.len() as u64);
        let position = u64::from(range.position) + skipped;
        file.write_all_at([&bytes[skipped as usize..]], position).context("restore", path)?;
        self.end = Some(range.end);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Option<Restored>> {
        self.close()?;
        Ok(self.end.map(|end| Restored { directory: self.directory, end }))
    }

    fn close(&mut self) -> Result<()> {
        match self.open.take().filter(|_| self.syncs) {
            Some((_, file, path)) => self.data_dir.sync_file(&file, &path),
            None => Ok(()),
        }
    }
}

impl Restored {
    /// Once it is synced, makes recovery take a flaw below its end for damage.
    pub(crate) fn note_synced(&self, data_dir: &Folder) {
        synced_point::raise_in(data_dir, &self.directory, self.end);
    }
}
