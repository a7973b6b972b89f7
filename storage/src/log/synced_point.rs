//! The synced point: a lower bound on how far the log is durable, rewritten after every sync.
//!
//! It tells recovery damage from a torn tail. Losing it costs only that, back to the last
//! checkpoint, so raising it needs no sync of its own.

use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut};

use crate::data_dir::{CachedFile, Folder, LogDir};
use crate::disk::{Blocking, Disk, File, Mode};
use crate::envelope::Envelope;
use crate::error::{Context, ErrorKind, Result};
use crate::{LeaderEpoch, Offset, lock};

const FILE: &str = "ottla.synced";
const ENVELOPE: Envelope = Envelope { magic: *b"OTSY", version: 1 };

#[derive(Debug)]
pub(super) struct SyncedPoint {
    file: Arc<CachedFile>,
    log_id: [u8; 16],
    written: Mutex<Offset>,
    /// What [`Self::store`] last made durable, unless the point was lowered since.
    stored: Mutex<Option<Offset>>,
}

/// What the file holds. Release 0.1.0 wrote only the offset.
#[derive(Clone, Copy, Debug)]
pub(super) struct SyncedMark {
    pub(super) offset: Offset,
    /// Of the batch that ends there. No checksum covers a batch's own leader epoch.
    pub(super) last_epoch: Option<LeaderEpoch>,
    /// Tells whose the log is when its state cannot.
    pub(super) log_id: Option<[u8; 16]>,
}

impl SyncedPoint {
    pub(super) fn new(dir: &Arc<LogDir>, log_id: [u8; 16]) -> Self {
        let (written, stored) = (Mutex::new(Offset::ZERO), Mutex::new(None));
        Self { file: CachedFile::new(dir, FILE), log_id, written, stored }
    }

    /// Reads the synced point. One that is missing or torn bounds nothing.
    pub(super) fn load(&self) -> Result<SyncedMark> {
        let mark = read_in(self.file.dir().data_dir(), self.file.dir().path())?;
        // A file without the id is written again at the first chance.
        *lock(&self.written) = mark.log_id.map_or(Offset::ZERO, |_| mark.offset);
        Ok(mark)
    }

    /// Notes that all below `offset` is durable. If that fails, the old bound is still true, and
    /// the records are no less durable, so it is only reported.
    pub(super) fn raise(&self, offset: Offset, last_epoch: Option<LeaderEpoch>) {
        self.raise_by(offset, || self.write(offset, last_epoch).map(drop));
    }

    /// Like [`Self::raise`], for a log that will not do it again soon, and so needs no descriptor.
    pub(super) fn raise_once(&self, offset: Offset, last_epoch: Option<LeaderEpoch>) {
        let (data_dir, bytes) =
            (self.file.dir().data_dir(), encode(offset, last_epoch, self.log_id));
        self.raise_by(offset, || write_once(data_dir, self.file.path(), &bytes));
    }

    /// Like [`Self::raise`], but durably.
    pub(super) fn store(&self, offset: Offset, last_epoch: Option<LeaderEpoch>) -> Result<()> {
        let (mut written, mut stored) = (lock(&self.written), lock(&self.stored));
        if *stored != Some(offset) {
            let file = self.write(offset, last_epoch)?;
            *written = offset;
            self.file.dir().data_dir().sync_file(&file, self.file.path())?;
            if stored.is_none() {
                self.file.dir().sync()?;
            }
            *stored = Some(offset);
        }
        Ok(())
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
        *lock(&self.stored) = None;
        let file = self.write(*written, None)?;
        self.file.dir().data_dir().sync_file(&file, self.file.path())
    }

    fn write(&self, offset: Offset, last_epoch: Option<LeaderEpoch>) -> Result<Arc<File>> {
        let file = self.file.get(Blocking::Refused).or_else(|_| self.file.open(Mode::Create))?;
        let bytes = encode(offset, last_epoch, self.log_id);
        file.write_all_at([&bytes], 0).context("write", self.file.path())?;
        Ok(file)
    }
}

/// Like [`SyncedPoint::raise`], for a log that is not open.
pub(super) fn raise_in(
    data_dir: &Folder,
    directory: &Path,
    offset: Offset,
    last_epoch: Option<LeaderEpoch>,
    log_id: [u8; 16],
) {
    let raised = read_in(data_dir, directory).and_then(|old| match offset > old.offset {
        true => write_once(data_dir, &directory.join(FILE), &encode(offset, last_epoch, log_id)),
        false => Ok(()),
    });
    if let Err(error) = raised {
        tracing::warn!(%error, "the synced point was not noted");
    }
}

/// Like [`SyncedPoint::load`], for a log that is not open.
pub(super) fn read_in(data_dir: &Folder, directory: &Path) -> Result<SyncedMark> {
    decode(data_dir.read_file(&directory.join(FILE), ENVELOPE))
}

/// Like [`read_in`], but repairs nothing.
pub(super) fn read_on(disk: &Disk, directory: &Path) -> Result<Offset> {
    Ok(decode(ENVELOPE.read(disk, &directory.join(FILE)))?.offset)
}

fn encode(offset: Offset, last_epoch: Option<LeaderEpoch>, log_id: [u8; 16]) -> Vec<u8> {
    let mut payload = [0; 28];
    let mut fields = &mut payload[..];
    fields.put_i64(offset.get());
    fields.put_i32(last_epoch.map_or(-1, LeaderEpoch::get));
    fields.put_slice(&log_id);
    ENVELOPE.wrap(&payload)
}

fn decode(read: Result<Option<Vec<u8>>>) -> Result<SyncedMark> {
    let payload = match read {
        Err(error) if error.kind() == ErrorKind::Damaged => None,
        outcome => outcome?,
    };
    let mut fields = payload.as_deref().unwrap_or_default();
    Ok(SyncedMark {
        offset: Offset::new(fields.try_get_i64().unwrap_or(0)),
        last_epoch: fields.try_get_i32().ok().filter(|&it| it >= 0).map(LeaderEpoch::new),
        log_id: fields.try_into().ok(),
    })
}

fn write_once(data_dir: &Folder, path: &Path, bytes: &[u8]) -> Result<()> {
    let file = data_dir.disk().open(path, Mode::Create).context("open", path)?;
    file.write_all_at([bytes], 0).context("write", path)
}
