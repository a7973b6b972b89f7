//! Strays: records that are out of service, and are kept until somebody decides about them.
//!
//! A stray is a directory of the data directory under a reserved name. It holds a file that says
//! what it was.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, TryGetError};

use super::Log;
use super::state::State;
use crate::data_dir::{Folder, STRAY_PREFIX};
use crate::disk::Mode;
use crate::envelope::Envelope;
use crate::error::{Context, Error, Result};
use crate::segment::{FileKind, Span};
use crate::{LeaderEpoch, Offset};

const FILE: &str = "ottla.stray";
const ENVELOPE: Envelope = Envelope { magic: *b"OTST", version: 1 };
const COPY_BYTES: u64 = 1 << 20;

/// A log that was [set aside](Folder::set_aside), or the [end of one](Log::save_tail).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stray {
    /// Its directory.
    pub path: PathBuf,
    /// The name that the log had.
    pub name: String,
    /// The log's id.
    pub id: [u8; 16],
    /// Whether it is a whole log, which can be [put back](Folder::put_back).
    pub is_whole: bool,
    /// The offsets that it was kept for.
    pub offsets: Range<Offset>,
    /// The leader epoch of its last batch.
    pub last_epoch: Option<LeaderEpoch>,
    /// The size of its segments.
    pub bytes: u64,
}

impl Folder {
    /// Takes a log out of service and frees its name, durably. Nothing in it is deleted. Blocks.
    ///
    /// If the log is open, it fails from now on with [`Deleted`](crate::ErrorKind::Deleted).
    pub fn set_aside(&self, name: &str) -> Result<Stray> {
        let path = self.end_log(name)?;
        // The journal knows a log by its name, so the log's own files must hold everything first.
        if let Err(error) = Log::options().open_in(self, name, 0).and_then(|mut it| it.checkpoint())
        {
            tracing::warn!(%error, "a log is set aside as its last checkpoint describes it");
        }
        let state = State::read_in(self, &path)?;
        let extents = || state.segments.iter().map(|segment| segment.extent);
        let stray = Stray {
            path: self.stray_path(name),
            name: name.to_owned(),
            id: state.id,
            is_whole: true,
            offsets: state.start..extents().next_back().map_or(state.start, |last| last.end),
            last_epoch: state.epochs.last(),
            bytes: extents().map(|extent| extent.size).sum(),
        };
        self.publish_stray(&stray, &path)?;
        self.forget_journaled(name)?;
        Ok(stray)
    }

    /// The data directory's strays, in the order of their paths. Blocks.
    pub fn strays(&self) -> Result<Vec<Result<Stray>>> {
        let names = self.disk().list(self.path()).context("list", self.path())?;
        let read = |name: &String| {
            let (path, file) = (self.path().join(name), self.path().join(name).join(FILE));
            let payload = self.read_file(&file, ENVELOPE)?;
            let payload = payload.ok_or_else(|| Error::damaged(&file, "it is missing"))?;
            Stray::decode(path, &payload).map_err(|error| Error::damaged(&file, error))
        };
        Ok(names.iter().filter(|name| name.starts_with(STRAY_PREFIX)).map(read).collect())
    }

    /// Makes a whole stray a log again, under `name`. Blocks.
    ///
    /// # Errors
    /// `AlreadyExists` if the name is taken, and `InvalidInput` if the stray is only a log's end.
    pub fn put_back(&self, stray: &Stray, name: &str) -> Result<()> {
        if !stray.is_whole {
            return Err(Error::invalid(&stray.path, "it holds only the end of a log"));
        }
        let path = self.reserve_name(name)?;
        self.disk().rename(&stray.path, &path).context("put back", &stray.path)?;
        self.sync_names()
    }

    /// Deletes a stray, durably. A crash leaves all of it or none. Blocks.
    pub fn delete_stray(&self, stray: &Stray) -> Result<()> {
        let staging = self.staging_path();
        self.disk().rename(&stray.path, &staging).context("delete", &stray.path)?;
        self.sync_names()?;
        self.disk().remove_dir_all(&staging).context("remove", &staging)
    }

    /// The log's name is there for people, and is cut to fit.
    fn stray_path(&self, name: &str) -> PathBuf {
        let name = &name[..name.floor_char_boundary(200)];
        self.path().join(format!("{STRAY_PREFIX}{:016x}-{name}", self.disk().random()))
    }

    /// Turns the directory `from`, whose segments are synced, into `stray`.
    fn publish_stray(&self, stray: &Stray, from: &Path) -> Result<()> {
        self.write_file(&from.join(FILE), ENVELOPE, &stray.encode())?;
        self.sync_dir(from)?;
        self.disk().rename(from, &stray.path).context("set aside", from)?;
        self.sync_names()
    }
}

impl Log {
    /// Copies the segments that hold the offsets from `offset` on into a [`Stray`] of the log's
    /// data directory, durably, so that a truncation destroys nothing. Blocks.
    ///
    /// # Errors
    /// `OutOfRange` for an offset outside the log, and `InvalidInput` for a stand-alone log.
    pub fn save_tail(&self, offset: Offset) -> Result<Stray> {
        self.check_range(offset)?;
        let (dir, spans) = (&self.shared.dir, &self.spans[self.span_index(offset)..]);
        let stands_alone = || Error::invalid(self.path(), "a stand-alone log has no strays");
        let (name, data_dir) = (dir.name().ok_or_else(stands_alone)?, dir.data_dir());
        let stray = Stray {
            path: data_dir.stray_path(name),
            name: name.to_string(),
            id: self.id(),
            is_whole: false,
            offsets: offset..self.end_offset(),
            last_epoch: self.last_epoch(),
            bytes: spans.iter().map(|span| span.extent.size).sum(),
        };
        let staging = data_dir.staging_path();
        data_dir.disk().create_dir(&staging).context("create", &staging)?;
        let saved = (spans.iter().try_for_each(|span| copy_segment(data_dir, span, &staging)))
            .and_then(|()| data_dir.publish_stray(&stray, &staging));
        if saved.is_err() {
            // The first error is the one to report. The next `open` clears what stays behind.
            let _ = data_dir.disk().remove_dir_all(&staging);
        }
        saved.map(|()| stray)
    }
}

fn copy_segment(data_dir: &Folder, span: &Span, into: &Path) -> Result<()> {
    let (source, path) = (span.segment.file(), into.join(FileKind::Batches.name(span.extent.base)));
    let from = source.get_whole()?;
    let to = data_dir.disk().open(&path, Mode::Create).context("create", &path)?;
    let mut buffer = Vec::new();
    for position in (0..span.extent.size).step_by(COPY_BYTES as usize) {
        buffer.resize(COPY_BYTES.min(span.extent.size - position) as usize, 0);
        from.read_exact_at(&mut buffer, position).context("read", source.path())?;
        to.write_all_at([&buffer], position).context("write", &path)?;
    }
    data_dir.sync_file(&to, &path)
}

impl Stray {
    fn encode(&self) -> Vec<u8> {
        let mut out = self.id.to_vec();
        out.put_u8(self.is_whole.into());
        out.put_i64(self.offsets.start.get());
        out.put_i64(self.offsets.end.get());
        out.put_i32(self.last_epoch.map_or(-1, LeaderEpoch::get));
        out.put_u64(self.bytes);
        out.put_slice(self.name.as_bytes());
        out
    }

    fn decode(path: PathBuf, mut input: &[u8]) -> Result<Self, TryGetError> {
        Ok(Self {
            path,
            id: input.try_get_u128()?.to_be_bytes(),
            is_whole: input.try_get_u8()? == 1,
            offsets: Offset::new(input.try_get_i64()?)..Offset::new(input.try_get_i64()?),
            last_epoch: Some(input.try_get_i32()?).filter(|&it| it >= 0).map(LeaderEpoch::new),
            bytes: input.try_get_u64()?,
            name: String::from_utf8_lossy(input).into_owned(),
        })
    }
}
