//! What the owner of a log or a state file needs in order to replace it.

use std::path::Path;

use super::Folder;
use crate::disk::{Mode, Stat};
use crate::error::{Context, Error, Result};

impl Folder {
    /// Gives a log or a state file another name, durably, whatever state it is in. Blocks.
    ///
    /// If the log is open, it fails from now on with [`Deleted`](crate::ErrorKind::Deleted).
    /// Records that only the journal holds do not go with it.
    ///
    /// # Errors
    /// `AlreadyExists` if `to` is taken.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let new = self.reserve_name(to)?;
        let old = self.end_log(from)?;
        self.disk().rename(&old, &new).context("rename", &old)?;
        self.sync_names()?;
        self.forget_journaled(from)
    }

    /// Checks that the disk holds what a read gives of a state file, or of each file of a log, so
    /// that the page cache hides no damage. Reads each file whole, twice. Blocks.
    ///
    /// # Errors
    /// `Damaged` if they differ. Nothing may write to the files meanwhile.
    pub fn check_cached(&self, name: &str) -> Result<()> {
        let path = self.child(name)?;
        match self.disk().stat(&path).optional("inspect", &path)? {
            Some(Stat::Directory) => {
                let names = self.disk().list(&path).context("list", &path)?;
                names.iter().try_for_each(|name| self.check_cached_file(&path.join(name)))
            }
            Some(Stat::File { .. }) => self.check_cached_file(&path),
            None => Ok(()),
        }
    }

    fn check_cached_file(&self, path: &Path) -> Result<()> {
        let Some(stored) = self.read_uncached(path, None)? else { return Ok(()) };
        let mut cached = vec![0; stored.len()];
        let file = self.disk().open(path, Mode::Read).context("open", path)?;
        file.read_exact_at(&mut cached, 0).context("read", path)?;
        if cached != stored {
            return Err(Error::damaged(path, "the disk does not hold what was written"));
        }
        Ok(())
    }
}
