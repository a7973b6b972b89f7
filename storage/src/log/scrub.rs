//! Scrubbing: reading all of a log from the disk, in small steps, to find rot that nobody reads.
//!
//! What can be had from the page cache, from memory or from other files is written again. Damage
//! to batches is otherwise only reported, since it takes another replica to heal it.

use std::sync::{Arc, Weak};

use super::state::State;
use super::{Log, Shared};
use crate::Offset;
use crate::data_dir::Generation;
use crate::disk::Blocking;
use crate::epochs::LeaderEpochCache;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::segment::{Bookmark, Cursor, LOOKUP_WINDOW, Segment, Span};

/// A step ends with the batch that takes it past this.
const STEP_BYTES: u64 = 1 << 20;
/// The most that a read for a producer or a consumer can find queued before it at the disk.
const READ_BYTES: usize = 128 << 10;

/// How far the scrub of a log has come. The default is its start.
#[derive(Clone, Debug)]
pub struct ScrubPosition {
    offset: Offset,
    /// The log's end at the first step, so that the scrub of a growing log ends.
    until: Option<Offset>,
    /// Good only for that very segment.
    bookmark: Option<(Weak<Segment>, Bookmark)>,
}

impl Default for ScrubPosition {
    fn default() -> Self {
        Self::at(Offset::new(0))
    }
}

impl ScrubPosition {
    /// Goes on from an [offset](Self::offset) that was stored, or from shortly before it.
    pub fn at(offset: Offset) -> Self {
        Self { offset, until: None, bookmark: None }
    }

    /// All below this offset has been scrubbed.
    pub fn offset(&self) -> Offset {
        self.offset
    }
}

/// One step of a scrub, which no longer needs the log.
#[derive(Debug)]
#[must_use = "run it"]
pub struct Scrub {
    shared: Arc<Shared>,
    generation: Generation,
    epochs: LeaderEpochCache,
    span: Span,
    previous: Option<Span>,
    active: Arc<Segment>,
    offset: Offset,
    until: Offset,
    bookmark: Option<Bookmark>,
}

/// What a step of a scrub did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scrubbed {
    /// Where to go on, or `None` at the end of the log.
    pub next: Option<ScrubPosition>,
    /// The size of the batches and indexes that were found sound.
    pub bytes: u64,
    /// What could not be read or repaired. The scrub goes on with the next segment.
    pub error: Option<Error>,
    /// Whether a damaged file waits for [a checkpoint](Log::begin_checkpoint) to write it anew.
    pub wants_checkpoint: bool,
}

impl Log {
    /// The next step of reading all the log's files from the disk, past the page cache: about
    /// 1 MiB of batches, and at the end of a segment its other files. `None` while the log is lent.
    ///
    /// The log may change in any way between steps and during them.
    pub fn begin_scrub(&self, from: &ScrubPosition) -> Option<Scrub> {
        if self.is_placeholder {
            return None;
        }
        let offset = from.offset.clamp(self.start, self.end_offset());
        let index = self.span_index(offset);
        let span = self.spans[index].clone();
        let bookmark =
            from.bookmark.as_ref().filter(|it| it.0.as_ptr() == Arc::as_ptr(&span.segment));
        Some(Scrub {
            shared: Arc::clone(&self.shared),
            generation: self.generation,
            epochs: self.epochs.clone(),
            previous: self.spans[..index].last().cloned(),
            active: Arc::clone(&self.active().segment),
            // From its first batch, a compacted segment is also held to its digest.
            offset: if offset == self.start { span.extent.base } else { offset },
            until: from.until.map_or(self.end_offset(), |it| it.min(self.end_offset())),
            bookmark: bookmark.map(|it| it.1),
            span,
        })
    }
}

impl Scrub {
    /// Does the step. Blocks.
    pub fn run(self) -> Scrubbed {
        let mut bytes = 0;
        let error = match self.scrub_batches(&mut bytes) {
            Ok(Some(next)) => {
                return Scrubbed { next: Some(next), bytes, error: None, wants_checkpoint: false };
            }
            Ok(None) => self.scrub_other_files(&mut bytes).err(),
            Err(error) => Some(error),
        };
        let end = self.span.extent.end;
        let (offset, error) = match error {
            // Another segment may have taken its place.
            Some(error) if error.kind() == ErrorKind::Deleted => (self.offset, None),
            error => (end, error),
        };
        let is_last = offset >= self.until || self.shared.dir.check().is_err();
        let state_error = if is_last { self.scrub_state().err() } else { None };
        let next = ScrubPosition { offset, until: Some(self.until), bookmark: None };
        Scrubbed {
            next: (!is_last).then_some(next),
            bytes,
            error: error.or(state_error),
            wants_checkpoint: self.span.segment.has_rebuilt_indexes()
                || self.active.has_rebuilt_indexes(),
        }
    }

    /// Gives where to go on, or `None` at the end of the segment.
    fn scrub_batches(&self, bytes: &mut u64) -> Result<Option<ScrubPosition>> {
        let Span { segment, extent } = &self.span;
        if extent.size == 0 {
            return Ok(None);
        }
        let mut cursor = Cursor::uncached(segment.file(), extent, READ_BYTES)?;
        cursor.verify_against(&self.epochs, None);
        match self.bookmark {
            Some(bookmark) => cursor.resume(bookmark),
            None => cursor.jump_to_indexed(self.span.floor(self.offset, Blocking::Allowed)?)?,
        }
        while *bytes < STEP_BYTES {
            match cursor.verified_header() {
                Ok(Some(header)) if header.base_offset() < self.until => {
                    cursor.skip(&header);
                    *bytes += header.size() as u64;
                }
                Ok(_) => return Ok(None),
                Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Io) => {
                    cursor.resume(self.rewrite_from_cache(cursor.bookmark())?.ok_or(error)?);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Some(ScrubPosition {
            // In a compacted segment, the end offset would name the next segment too soon.
            offset: cursor.offset().min(extent.end + -1),
            until: Some(self.until),
            bookmark: Some((Arc::downgrade(segment), cursor.bookmark())),
        }))
    }

    /// Writes the batch at `place` again if the page cache holds it whole, and gives its end.
    fn rewrite_from_cache(&self, place: Bookmark) -> Result<Option<Bookmark>> {
        let file = self.span.segment.file();
        let mut cursor = self.span.cursor(LOOKUP_WINDOW, Blocking::Allowed)?;
        cursor.verify_against(&self.epochs, None);
        cursor.resume(place);
        let Some(header) = cursor.verified_header()? else { return Ok(None) };
        let (position, descriptor) = (cursor.position(), Arc::clone(cursor.file()));
        let batch = cursor.batch(&header)?;
        // The pages may have left the cache since they were verified.
        if !ottla_record::Batch::parse(batch)
            .is_ok_and(|it| *it.header() == header && it.verify_checksum().is_ok())
        {
            return Ok(None);
        }
        // Otherwise this write could leave a hole in the file.
        file.write_tail()?;
        // After a truncation, the write would bring the batch back.
        let _entered = self.shared.dir.enter(self.generation)?.ok_or_else(|| self.gone())?;
        descriptor.write_all_at([batch], position).context("write", file.path())?;
        file.adopt_changes()?;
        file.sync()?;
        tracing::warn!(path = ?file.path(), position, "repaired a damaged batch from the page cache");
        cursor.skip(&header);
        Ok(Some(cursor.bookmark()))
    }

    /// The producer snapshot comes first, since rebuilding the indexes may need it.
    fn scrub_other_files(&self, bytes: &mut u64) -> Result<()> {
        let segment = &self.span.segment;
        let snapshot = self.scrub_snapshot();
        *bytes += segment.scrub_indexes()?;
        snapshot
    }

    fn scrub_snapshot(&self) -> Result<()> {
        let segment = &self.span.segment;
        if !segment.is_snapshot_damaged()? {
            return Ok(());
        }
        let producers = segment.load_or_replay_snapshot(self.previous.as_ref());
        let _entered = self.shared.dir.enter(self.generation)?.ok_or_else(|| self.gone())?;
        segment.file().check()?;
        segment.replace_snapshot(&producers?)?;
        tracing::warn!(segment = ?segment.file().path(), "replaced a damaged producer snapshot");
        Ok(())
    }

    fn scrub_state(&self) -> Result<()> {
        let (dir, path) = (&self.shared.dir, self.shared.dir.path().join(State::FILE));
        if !dir.data_dir().is_sound_on_disk(&path)? && dir.check().is_ok() {
            tracing::warn!(?path, "the file is damaged, and will be written again");
            self.active.request_checkpoint();
        }
        Ok(())
    }

    fn gone(&self) -> Error {
        Error::deleted(self.span.segment.file().path())
    }
}
