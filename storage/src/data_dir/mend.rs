//! Checking and repairing the small files that end with their own checksum.

use std::path::Path;

use super::Folder;
use crate::bit_flip::{is_sealed, mend_sealed};
use crate::disk::Mode;
use crate::envelope::{Envelope, MAX_WHOLE_FILE_BYTES};
use crate::error::{Context, Error, ErrorKind, Result};

impl Folder {
    /// Corrects a file of [`write_state`](Self::write_state), if it has at most 64 KiB and one bit
    /// of it has flipped. Returns whether it is there and sound now. Blocks.
    pub fn mend_state(&self, name: &str) -> Result<bool> {
        self.mend_file(&self.child(name)?)
    }

    /// Checks a file of [`write_state`](Self::write_state) as the disk holds it, past the page
    /// cache. If it is damaged it is written again from the cache, or [repaired](Self::mend_state).
    /// Blocks.
    ///
    /// # Errors
    /// `Damaged` if that fails, or there is no such file.
    pub fn scrub_state(&self, name: &str) -> Result<()> {
        let path = self.child(name)?;
        match self.is_sound_on_disk(&path)? || self.mend_file(&path)? {
            true => Ok(()),
            false => Err(Error::damaged(&path, "it is missing, or its checksum does not match")),
        }
    }

    /// False also if it is missing or cannot be read.
    pub(crate) fn is_sound_on_disk(&self, path: &Path) -> Result<bool> {
        Ok(self.read_uncached(path, None)?.is_some_and(|bytes| is_sealed(&bytes)))
    }

    /// The first `len` bytes of a file or else all, from the disk. `None` if they cannot be read.
    pub(crate) fn read_uncached(&self, path: &Path, len: Option<u64>) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.disk().open(path, Mode::Uncached).optional("open", path)? else {
            return Ok(None);
        };
        let len = len.map_or_else(|| file.len().context("inspect", path), Ok)?;
        let mut bytes = vec![0; len.min(MAX_WHOLE_FILE_BYTES) as usize];
        Ok(file.read_uncached_at(&mut bytes, 0).is_ok().then_some(bytes))
    }

    /// Writes in place, and so needs no room and cannot undo a replacement that it races with. A
    /// torn write does no harm, since at most one bit changes.
    pub(crate) fn mend_file(&self, path: &Path) -> Result<bool> {
        self.check()?;
        let Some(file) = self.disk().open(path, Mode::Write).optional("open", path)? else {
            return Ok(false);
        };
        let len = file.len().context("inspect", path)?;
        let mut bytes = vec![0; len.min(MAX_WHOLE_FILE_BYTES) as usize];
        file.read_exact_at(&mut bytes, 0).context("read", path)?;
        if !mend_sealed(&mut bytes) {
            return Ok(false);
        }
        file.write_all_at([&bytes], 0).context("write", path)?;
        self.sync_file(&file, path)?;
        tracing::warn!(?path, "repaired a damaged file");
        Ok(true)
    }

    /// The payload of a file, or `None` if there is no such file. Repairs it if that is needed and
    /// possible.
    pub(crate) fn read_file(&self, path: &Path, envelope: Envelope) -> Result<Option<Vec<u8>>> {
        match envelope.read(self.disk(), path) {
            Err(error) if error.kind() == ErrorKind::Damaged && self.mend_file(path)? => {
                envelope.read(self.disk(), path)
            }
            outcome => outcome,
        }
    }
}
