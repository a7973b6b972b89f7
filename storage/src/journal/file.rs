//! One of the journal's two files, and the logs that rely on it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::format::{self, Cycle, PAGE};
use crate::data_dir::{FEW_FILES, Folder};
use crate::disk::{File, Mode};
use crate::error::{Context, Result};
use crate::log::JournaledSync;

/// A file grows by this much at a time. A write within its length changes no metadata, and so
/// costs a cheaper sync.
const GROWTH_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct JournalFile {
    path: PathBuf,
    /// With its length. `None` until it is first needed.
    file: Option<(File, u64)>,
    pub(super) cycle: Cycle,
    /// Where the next record goes.
    position: u64,
    /// Whether a record may be in it, even if the write failed.
    is_used: bool,
    /// By the names of their logs.
    pub(super) journaled: BTreeMap<Arc<str>, JournaledSync>,
}

/// How large the journal may grow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) file_bytes: u64,
    pub(super) keep_free_bytes: u64,
}

impl JournalFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            cycle: Cycle::default(),
            position: 0,
            is_used: false,
            journaled: BTreeMap::new(),
        }
    }

    pub(super) fn is_used(&self) -> bool {
        self.is_used
    }

    /// Whether a record of that size fits, within the file or with the room that it may still take.
    pub(super) fn has_room(
        &mut self,
        data_dir: &Folder,
        bytes: usize,
        limits: Limits,
    ) -> Result<bool> {
        let end = self.position + bytes.next_multiple_of(PAGE) as u64;
        if end > limits.file_bytes {
            return Ok(false);
        }
        let growth = end.next_multiple_of(GROWTH_BYTES).saturating_sub(self.open(data_dir)?);
        Ok(end <= self.open(data_dir)?
            || data_dir.free_bytes()? >= limits.keep_free_bytes.saturating_add(growth))
    }

    /// Makes `record` durable. It must [have room](Self::has_room).
    pub(super) fn append(
        &mut self,
        data_dir: &Folder,
        record: &mut Vec<u8>,
        limits: Limits,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.is_used, true) {
            self.cycle.salt = data_dir.disk().random();
        }
        format::seal(record, self.cycle);
        let (file, len) = self.file.as_mut().expect("it was opened to find the room");
        let end = self.position + record.len() as u64;
        if end > *len {
            let grown = end.next_multiple_of(GROWTH_BYTES).min(limits.file_bytes);
            record.resize((grown - self.position) as usize, 0);
        }
        file.write_all_at([record], self.position).context("write", &self.path)?;
        *len = (self.position + record.len() as u64).max(*len);
        data_dir.sync_file(file, &self.path)?;
        self.position = end;
        Ok(())
    }

    /// Syncs the segments that rely on it, and then empties it, durably.
    pub(super) fn retire(&mut self, data_dir: &Folder) -> Result<()> {
        if !self.is_used {
            return Ok(());
        }
        if self.journaled.len() > FEW_FILES && data_dir.can_syncfs() {
            data_dir.sync_all()?;
        } else {
            self.journaled.values().for_each(JournaledSync::start_writeback);
            self.journaled.values().try_for_each(|cover| cover.sync(data_dir))?;
        }
        // After a failed sync, a second one succeeds without the bytes.
        data_dir.check()?;
        self.journaled.values().for_each(JournaledSync::note_synced);
        empty(data_dir, &self.file.as_ref().expect("it has been used").0, &self.path)?;
        self.position = 0;
        self.is_used = false;
        self.journaled.clear();
        Ok(())
    }

    /// Gives the file's length.
    fn open(&mut self, data_dir: &Folder) -> Result<u64> {
        if let Some((_, len)) = &self.file {
            return Ok(*len);
        }
        let file = data_dir.disk().open(&self.path, Mode::Create).context("create", &self.path)?;
        let len = file.len().context("inspect", &self.path)?;
        data_dir.sync_names()?;
        Ok(self.file.insert((file, len)).1)
    }
}

/// Wipes the first header, without which no record counts. The mark that it leaves, in the same
/// sector, tells that from a sector that has been lost.
pub(super) fn empty(data_dir: &Folder, file: &File, path: &std::path::Path) -> Result<()> {
    wipe(data_dir, file, path, format::HEADER_BYTES + format::EMPTIED.len())
}

/// Like [`empty`], but writes `len` bytes.
pub(super) fn wipe(
    data_dir: &Folder,
    file: &File,
    path: &std::path::Path,
    len: usize,
) -> Result<()> {
    let mut start = [&[0; format::HEADER_BYTES], format::EMPTIED].concat();
    start.resize(file.len().context("inspect", path)?.min(len as u64) as usize, 0);
    file.write_all_at([&start], 0).context("write", path)?;
    data_dir.sync_file(file, path)
}
