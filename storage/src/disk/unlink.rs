//! Freeing a large file in steps. Freed at once, it keeps the disk from other logs' syncs for as
//! long as that takes, which is seconds where freed blocks are discarded.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Mode, real};

/// No unit of the page cache is larger. A cut inside one would zero the rest of it, which
/// `sendfile` may have lent to a socket.
const STEP_PAGES: u64 = 2048;
/// Each step is followed by a pause as long as itself, up to this, so that what has queued behind
/// it, for the disk or for the core, is through before the next.
const MAX_PAUSE: Duration = Duration::from_millis(10);

/// A file that is about to lose its name, held so that its space is not freed by that.
#[derive(Debug, Default)]
#[must_use = "dropping it frees the space at once"]
pub(crate) struct UnlinkedFile(Option<File>);

impl UnlinkedFile {
    /// Holds nothing if the file is small or cannot be opened, since it can go at once all the
    /// same.
    pub(super) fn hold(path: &Path) -> Self {
        let is_large = fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.len() > step());
        Self(is_large.then(|| real::open(path, Mode::Write).ok()).flatten())
    }

    /// Blocks. A file that has another name or another reader is left whole to them.
    pub(crate) fn free(self) {
        let Some(file) = self.0 else { return };
        let Ok(metadata) = file.metadata() else { return };
        if metadata.nlink() == 0 && real::is_open_nowhere_else(&file) {
            // After an error, closing frees the rest.
            let _ = (1..metadata.len().div_ceil(step())).rev().try_for_each(|n| {
                let began = Instant::now();
                file.set_len(n * step()).map(|()| thread::sleep(began.elapsed().min(MAX_PAUSE)))
            });
        }
    }
}

fn step() -> u64 {
    STEP_PAGES * real::page_size() as u64
}

pub(super) fn remove_file(path: &Path) -> io::Result<()> {
    let unlinked = UnlinkedFile::hold(path);
    fs::remove_file(path).map(|()| unlinked.free())
}

/// A link to a directory goes without what it leads to.
pub(super) fn remove_dir_all(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                remove_file(&entry.path())?;
            }
        }
    }
    fs::remove_dir_all(path)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn large_file() -> (tempfile::TempDir, std::path::PathBuf) {
        let data_dir = tempfile::tempdir().unwrap();
        let path = data_dir.path().join("large");
        File::create(&path).unwrap().set_len(3 * step() + 5).unwrap();
        (data_dir, path)
    }

    #[test]
    fn a_file_that_nobody_can_reach_is_cut_down_before_it_is_closed() {
        let (_data_dir, path) = large_file();
        let unlinked = UnlinkedFile::hold(&path);
        // A duplicate is the same opening, not another.
        let witness = unlinked.0.as_ref().unwrap().try_clone().unwrap();
        fs::remove_file(&path).unwrap();
        unlinked.free();
        assert_eq!(witness.metadata().unwrap().len(), step());
    }

    #[test]
    fn a_removed_file_stays_whole_for_its_reader() {
        let (_data_dir, path) = large_file();
        let reader = File::open(&path).unwrap();
        remove_file(&path).unwrap();
        assert!(!path.exists());
        assert_eq!(reader.metadata().unwrap().len(), 3 * step() + 5);
    }

    #[test]
    fn a_removed_file_stays_whole_under_its_other_name() {
        let ((data_dir, path), backups) = (large_file(), tempfile::tempdir().unwrap());
        let backup = backups.path().join("backup");
        fs::hard_link(&path, &backup).unwrap();
        remove_dir_all(data_dir.path()).unwrap();
        assert!(!data_dir.path().exists());
        assert_eq!(backup.metadata().unwrap().len(), 3 * step() + 5);
    }
}
