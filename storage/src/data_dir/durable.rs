//! Durable steps on files and directories. Every sync goes through here, so that a failed one is
//! final.

use std::io;
use std::path::Path;

use super::{Folder, LOCK_FILE};
use crate::disk::{Disk, File, Mode, Stat};
use crate::envelope::{Envelope, MAX_WHOLE_FILE_BYTES};
use crate::error::{Cause, Context, Error, Result};

impl Folder {
    /// Fails once the data directory [has failed](Self::is_failed), with the error that took it
    /// offline.
    pub fn check(&self) -> Result<()> {
        self.0.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Writes one byte and syncs it, so that the caller can time the disk. Blocks.
    ///
    /// The byte goes to `.lock`, which is open already, so no descriptor is needed, and no space
    /// after the first time.
    pub fn probe(&self) -> Result<()> {
        self.check()?;
        let (file, path) = (&self.0.lock_file, self.path().join(LOCK_FILE));
        file.write_all_at([b"\n"], 0).context("write", &path)?;
        self.sync_file(file, &path)
    }

    /// Takes the data directory offline for good.
    pub(crate) fn fail(&self, action: &'static str, path: &Path, error: io::Error) -> Error {
        let failure = || Cause::DataDirFailed { action, path: path.to_owned(), error }.into();
        self.0.failure.get_or_init(failure).clone()
    }

    pub(crate) fn sync_file(&self, file: &File, path: &Path) -> Result<()> {
        file.sync_data().map_err(|error| self.fail("sync", path, error))
    }

    /// Failing to open the directory loses nothing, so only the sync's own failure is final.
    pub(crate) fn sync_dir(&self, path: &Path) -> Result<()> {
        self.check()?;
        let directory = self.disk().open(path, Mode::Read).context("open", path)?;
        directory.sync_entries().map_err(|error| self.fail("sync", path, error))
    }

    /// Makes the names in the data directory itself durable. Any failure is final.
    pub(crate) fn sync_names(&self) -> Result<()> {
        let directory = crate::lock(&self.0.directory);
        self.check()?;
        directory.sync_entries().map_err(|error| self.fail("sync", self.path(), error))
    }

    /// Writes and syncs a file, but not its name.
    pub(crate) fn write_file(&self, path: &Path, envelope: Envelope, payload: &[u8]) -> Result<()> {
        self.check()?;
        let bytes = envelope.wrap(payload);
        if bytes.len() as u64 > MAX_WHOLE_FILE_BYTES {
            return Err(Error::invalid(path, "a state file holds at most 1 GiB"));
        }
        let file = self.disk().open(path, Mode::Overwrite).context("create", path)?;
        file.write_all_at([&bytes], 0).context("write", path)?;
        self.sync_file(&file, path)
    }

    /// Replaces a file atomically. That is durable once its directory has been synced.
    pub(crate) fn replace_file(
        &self,
        path: &Path,
        envelope: Envelope,
        payload: &[u8],
    ) -> Result<()> {
        let temporary = path.with_added_extension("new");
        self.write_file(&temporary, envelope, payload)?;
        self.disk().rename(&temporary, path).context("replace", path)
    }
}

/// Creates a directory and its missing ancestors, durably.
pub(super) fn create_dirs(disk: &Disk, path: &Path) -> Result<()> {
    let parent = match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() && path != "." => Path::new("."),
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => return Ok(()),
    };
    let existed = match disk.stat(path).optional("inspect", path)? {
        Some(Stat::Directory) => true,
        Some(Stat::File { .. }) => {
            return Err(Error::io("use", path, io::ErrorKind::NotADirectory.into()));
        }
        None => {
            create_dirs(disk, parent)?;
            match disk.create_dir(path) {
                // Someone is creating a sibling, and needs the same ancestor.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                outcome => outcome.context("create", path)?,
            }
            false
        }
    };
    // One that exists is synced too: its creator may have been killed before this line.
    match disk.open(parent, Mode::Read).and_then(|parent| parent.sync_entries()) {
        Err(error) if existed && is_out_of_reach(&error) => Ok(()),
        outcome => outcome.context("sync", parent),
    }
}

/// Whether the error shows a directory that we cannot have created anything in.
fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput)
}
