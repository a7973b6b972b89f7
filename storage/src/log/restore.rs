//! Putting batches from the journal back into a log that is not open.

use std::path::PathBuf;

use ottla_record::BatchHeader;

use super::state::State;
use super::{end_of_batches, synced_point};
use crate::data_dir::Folder;
use crate::disk::{File, Mode};
use crate::error::{Context, ErrorKind, Result};
use crate::journal::SegmentRange;
use crate::segment::{Extent, FileKind};
use crate::{LeaderEpoch, Offset, milestone};

/// What damage to the journal leaves of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    Sound,
    /// Its batches are sound, but it may have been voided by an entry that is lost, or may name the
    /// wrong place. It replaces nothing that is sound.
    Doubtful,
    /// Its batches are damaged. They go only past the segment's sound ones, where recovery finds
    /// the damage.
    Damaged,
}

pub(crate) struct JournalRestore<'a> {
    data_dir: &'a Folder,
    directory: PathBuf,
    id: [u8; 16],
    /// The last segment of its checkpoint. Nothing before the end of that is touched: it is synced
    /// already, and may have been compacted or deleted since.
    checkpointed: Extent,
    syncs: bool,
    open: Option<OpenSegment>,
    /// Whether the log has shown that doubtful entries were voided.
    is_contradicted: bool,
    /// With the leader epoch of the batch that ends there.
    end: Option<(Offset, Option<LeaderEpoch>)>,
}

/// The segment that is being written.
struct OpenSegment {
    base: Offset,
    file: File,
    path: PathBuf,
    /// How much of it the checkpoint covers.
    kept: u64,
    /// Looked up only for entries that are not sound.
    bounds: Option<(u64, Option<Offset>)>,
}

/// A log whose records below `end` were all synced.
pub(crate) struct Restored {
    directory: PathBuf,
    id: [u8; 16],
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
}

impl<'a> JournalRestore<'a> {
    /// `None` if the log is so damaged that it will not open. `id` is that in the journal's
    /// entries for it. Unless `syncs` is set, the caller must sync the file system afterwards.
    pub(crate) fn begin(
        data_dir: &'a Folder,
        name: &str,
        id: Option<[u8; 16]>,
        syncs: bool,
    ) -> Result<Option<Self>> {
        let directory = data_dir.path().join(name);
        let (id, checkpointed) = match State::read_in(data_dir, &directory) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                // A checkpoint raises the synced point, so that stands in for it.
                let mark = synced_point::read_in(data_dir, &directory)?;
                let Some(id) = mark.log_id.or(id) else {
                    tracing::warn!(%error, "the journal's records for a log were dropped");
                    return Ok(None);
                };
                (id, Extent::empty(mark.offset))
            }
            Err(error) => return Err(error),
            Ok(state) => (state.id, state.segments.last().expect("a state has a segment").extent),
        };
        let (open, is_contradicted, end) = (None, false, None);
        Ok(Some(Self { data_dir, directory, id, checkpointed, syncs, open, is_contradicted, end }))
    }

    /// Writes even what seems to be there: after a failed sync, that may be only in the cache. With
    /// `may_skip`, the batches before these may have been in entries that are lost.
    pub(crate) fn write(
        &mut self,
        range: SegmentRange,
        bytes: &[u8],
        trust: Trust,
        may_skip: bool,
    ) -> Result<()> {
        let (Some(len), Some(segment)) = (self.open_for(&range)?, &mut self.open) else {
            return Ok(());
        };
        // The directory is an older copy, which lacks what came before these batches.
        if len < range.position.into() && !may_skip {
            return Ok(());
        }
        let mut kept = segment.kept;
        if trust != Trust::Sound {
            let (sound_len, next_base) = segment.bounds(self.data_dir)?;
            // Either shows that the log was truncated after the entry was written.
            self.is_contradicted |= next_base.is_some_and(|base| base < range.end)
                || (trust == Trust::Doubtful && segment.differs(&range, bytes, sound_len)?);
            if self.is_contradicted {
                return Ok(());
            }
            kept = if trust == Trust::Damaged { sound_len } else { kept };
        }
        let skipped = kept.saturating_sub(range.position.into()).min(bytes.len() as u64);
        let (position, rest) = (u64::from(range.position) + skipped, &bytes[skipped as usize..]);
        segment.file.write_all_at([rest], position).context("restore", &segment.path)?;
        self.end = Some((range.end, last_epoch(bytes).filter(|_| trust == Trust::Sound)));
        Ok(())
    }

    /// Adds batches that were never synced, if their segment ends among them or just before them.
    pub(crate) fn extend(&mut self, range: &SegmentRange, bytes: &[u8]) -> Result<()> {
        let start = u64::from(range.position);
        match (self.open_for(range)?, &self.open) {
            (Some(len), Some(segment))
                if start >= segment.kept && (start..start + bytes.len() as u64).contains(&len) =>
            {
                tracing::debug!(milestone = milestone::RING_RESTORES);
                segment.file.write_all_at([bytes], start).context("restore", &segment.path)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn finish(mut self) -> Result<Option<Restored>> {
        self.close()?;
        let (directory, id) = (self.directory, self.id);
        Ok(self.end.map(|(end, last_epoch)| Restored { directory, id, end, last_epoch }))
    }

    /// Opens the segment of `range` and gives its length, unless the log has no use for the range.
    fn open_for(&mut self, range: &SegmentRange) -> Result<Option<u64>> {
        if range.log_id != self.id || range.end <= self.checkpointed.end {
            return Ok(None);
        }
        self.switch_to(range.base)?;
        self.open.as_ref().map(|it| it.file.len().context("inspect", &it.path)).transpose()
    }

    fn switch_to(&mut self, base: Offset) -> Result<()> {
        if self.open.as_ref().is_none_or(|open| open.base != base) {
            self.close()?;
            let path = self.directory.join(FileKind::Batches.name(base));
            // On a full disk, retention unlinks segments before a checkpoint says so.
            let file = self.data_dir.disk().open(&path, Mode::Write).optional("open", &path)?;
            let kept = if base == self.checkpointed.base { self.checkpointed.size } else { 0 };
            self.open = file.map(|file| OpenSegment { base, file, path, kept, bounds: None });
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        match self.open.take().filter(|_| self.syncs) {
            Some(segment) => self.data_dir.sync_file(&segment.file, &segment.path),
            None => Ok(()),
        }
    }
}

impl OpenSegment {
    /// Where its sound batches end, and the next segment's base.
    fn bounds(&mut self, data_dir: &Folder) -> Result<(u64, Option<Offset>)> {
        if let Some(bounds) = self.bounds {
            return Ok(bounds);
        }
        let directory = self.path.parent().expect("a segment lies in its log's directory");
        let names = data_dir.disk().list(directory).context("list", directory)?;
        let next_base = FileKind::segment_bases(&names).find(|&base| base > self.base);
        Ok(*self.bounds.insert((self.sound_len()?, next_base)))
    }

    /// Whether its first `len` bytes hold something else in the place of `bytes`.
    fn differs(&self, range: &SegmentRange, bytes: &[u8], len: u64) -> Result<bool> {
        let overlap = len.saturating_sub(range.position.into()).min(bytes.len() as u64) as usize;
        Ok(overlap > 0 && self.read(range.position.into(), overlap)? != bytes[..overlap])
    }

    fn sound_len(&self) -> Result<u64> {
        let (len, mut position) = (self.file.len().context("inspect", &self.path)?, self.kept);
        while position + BatchHeader::LEN as u64 <= len
            && let Ok(header) = BatchHeader::parse(&self.read(position, BatchHeader::LEN)?)
            && position + header.size() as u64 <= len
            && end_of_batches(&self.read(position, header.size())?).is_some()
        {
            position += header.size() as u64;
        }
        Ok(position)
    }

    fn read(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, position).context("read", &self.path)?;
        Ok(bytes)
    }
}

impl Restored {
    /// Once it is synced, makes recovery take a flaw below its end for damage.
    pub(crate) fn note_synced(&self, data_dir: &Folder) {
        synced_point::raise_in(data_dir, &self.directory, self.end, self.last_epoch, self.id);
    }
}

fn last_epoch(mut batches: &[u8]) -> Option<LeaderEpoch> {
    loop {
        let header = BatchHeader::parse(batches).ok()?;
        batches = batches.get(header.size()..)?;
        if batches.is_empty() {
            return Some(header.leader_epoch());
        }
    }
}
