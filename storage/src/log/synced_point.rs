//! The synced point: a lower bound on how far the log is durable, rewritten after every sync.
//!
//! It tells recovery damage from a torn tail. Losing it costs only that, back to the last
//! checkpoint, so raising it needs no sync of its own.

use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::data_dir::{CachedFile, Folder, LogDir};
use crate::disk::{Blocking, Disk, File, Mode};
use crate::envelope::Envelope;
use crate::error::{Context, ErrorKind, Result};
use crate::{Offset, lock};

const FILE: &str = "ottla.synced";
const ENVELOPE: Envelope = Envelope { magic: *b"OTSY", version: 1 };

#[derive(Debug)]
pub(super) struct SyncedPoint {
    file: Arc<CachedFile>,
    written: Mutex<Offset>,
}

impl SyncedPoint {
    pub(super) fn new(dir: &Arc<LogDir>) -> Self {
        Self { file: CachedFile::new(dir, FILE), written: Mutex::new(Offset::ZERO) }
    }

    /// Reads the synced point. One that is missing or torn bounds nothing.
    pub(super) fn load(&self) -> Result<Offset> {
        let offset = read(self.file.dir().data_dir().disk(), self.file.path())?;
        *lock(&self.written) = offset;
        Ok(offset)
    }

    /// Notes that all below `offset` is durable. If that fails, the old bound is still true, and
    /// the records are no less durable, so it is only reported.
    pub(super) fn raise(&self, offset: Offset) {
        self.raise_by(offset, || self.write(offset).map(drop));
    }

    /// Like [`Self::raise`], for a log that will not do it again soon, and so needs no descriptor.
    pub(super) fn raise_once(&self, offset: Offset) {
        self.raise_by(offset, || write_once(self.file.dir().data_dir(), self.file.path(), offset));
    }

    fn raise_by(&self, offset: Offset, write: impl FnOnce() -> Result<()>) {
        let mut written = lock(&self.written);
        if offset > *written {
            match write() {
                Ok(()) => *written = offset,
                Err(error) => tracing::warn!(%error, "the synced point was not noted"),
            }
        }
    }

    /// Moves the synced point back to `offset` if it is past it, durably, so that the records from
    /// there on may be cut.
    pub(super) fn lower(&self, offset: Offset) -> Result<()> {
        let mut written = lock(&self.written);
        *written = offset.min(*written);
        let file = self.write(*written)?;
        self.file.dir().data_dir().sync_file(&file, self.file.path())
    }

    fn write(&self, offset: Offset) -> Result<Arc<File>> {
        let file = self.file.get(Blocking::Refused).or_else(|_| self.file.open(Mode::Create))?;
        let bytes = ENVELOPE.wrap(&offset.get().to_be_bytes());
        file.write_all_at([&bytes], 0).context("write", self.file.path())?;
        Ok(file)
    }
}

/// Like [`SyncedPoint::raise`], for a log that is not open.
pub(super) fn raise_in(data_dir: &Folder, directory: &Path, offset: Offset) {
    let path = directory.join(FILE);
    let raised = read(data_dir.disk(), &path)
        .and_then(|old| if offset > old { write_once(data_dir, &path, offset) } else { Ok(()) });
    if let Err(error) = raised {
        tracing::warn!(%error, "the synced point was not noted");
    }
}

/// Like [`SyncedPoint::load`], for a log that is not open.
pub(super) fn read_on(disk: &Disk, directory: &Path) -> Result<Offset> {
    read(disk, &directory.join(FILE))
}

fn read(disk: &Disk, path: &Path) -> Result<Offset> {
    let payload = match ENVELOPE.read(disk, path) {
        Err(error) if error.kind() == ErrorKind::Damaged => None,
        outcome => outcome?,
    };
    let bytes = payload.and_then(|payload| payload.try_into().ok());
    Ok(Offset::new(bytes.map_or(0, i64::from_be_bytes)))
}

fn write_once(data_dir: &Folder, path: &Path, offset: Offset) -> Result<()> {
    let file = data_dir.disk().open(path, Mode::Create).context("open", path)?;
    file.write_all_at([&ENVELOPE.wrap(&offset.get().to_be_bytes())], 0).context("write", path)
}
