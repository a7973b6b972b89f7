//! A segment that compaction is writing.
//!
//! Its file is `<base>.<revision>.cleaned` until a checkpoint that names that revision is durable,
//! and is then renamed over `<base>.log`. So the bytes of a segment's inode never change.

use std::path::PathBuf;
use std::sync::Arc;

use ottla_record::BatchHeader;

use super::{Extent, FileKind, MAX_SEGMENT_BYTES, Rewrite, Segment, Span, parse_offset};
use crate::data_dir::{CachedFile, LogDir};
use crate::disk::{File, Mode};
use crate::error::{Context, Error, Result};
use crate::{AbortedTxn, Offset};

pub(crate) fn cleaned_name(base: Offset, revision: u64) -> String {
    format!("{:020}.{revision}.cleaned", base.get())
}

/// The base offset and revision in the name of a cleaned segment.
pub(crate) fn parse_cleaned_name(name: &str) -> Option<(Offset, u64)> {
    let (base, revision) = name.strip_suffix(".cleaned")?.split_once('.')?;
    Some((parse_offset(base)?, revision.parse().ok()?))
}

/// Dropping it before it is [taken](Self::take) unlinks its file, which blocks.
#[derive(Debug)]
pub(crate) struct CleanedSegment {
    span: Span,
    path: PathBuf,
    file: File,
    unwritten: Vec<u8>,
    is_taken: bool,
}

impl CleanedSegment {
    /// An empty successor to `first`, and to any segments after it.
    pub(crate) fn create(first: &Span) -> Result<Self> {
        let (dir, Extent { base, appended_ms, .. }) = (first.segment.file.dir(), first.extent);
        let revision = first.extent.rewrite.map_or(0, |rewrite| rewrite.revision) + 1;
        let name = cleaned_name(base, revision);
        let path = dir.path().join(&name);
        let _held = dir.hold()?;
        let file = dir.data_dir().disk().open(&path, Mode::Overwrite).context("create", &path)?;
        let segment = Segment {
            file: CachedFile::under_temporary_name(dir, &FileKind::Batches.name(base), &name),
            ..first.segment.successor()
        };
        let rewrite = Some(Rewrite::new(revision));
        let extent = Extent { appended_ms, rewrite, ..Extent::empty(base) };
        let span = Span { segment: Arc::new(segment), extent };
        Ok(Self { span, path, file, unwritten: Vec::new(), is_taken: false })
    }

    pub(crate) fn extent(&self) -> &Extent {
        &self.span.extent
    }

    /// Adds a whole batch, which came from the segment of `source`, and the transaction it aborts.
    pub(crate) fn push(
        &mut self,
        batch: &[u8],
        abort: Option<AbortedTxn>,
        source: &Extent,
    ) -> Result<()> {
        if self.span.extent.size + batch.len() as u64 > MAX_SEGMENT_BYTES {
            return Err(Error::invalid(&self.path, "the compacted segment would pass 2 GiB"));
        }
        if self.span.extent.size == 0 {
            self.span.extent.appended_ms.first = source.appended_ms.first;
        }
        self.span.push(&BatchHeader::parse(batch).expect("it was just read or built"), abort);
        self.span.extent.appended_ms.last = source.appended_ms.last;
        self.unwritten.extend_from_slice(batch);
        Ok(())
    }

    /// Writes what was pushed, and returns its size.
    pub(crate) fn flush(&mut self) -> Result<usize> {
        let len = self.unwritten.len();
        if len > 0 {
            let position = self.span.extent.size - len as u64;
            self.file.write_all_at([&self.unwritten], position).context("write", &self.path)?;
            // A whole segment of dirty pages would hold up the producers' syncs at the end.
            self.file.start_writeback();
            self.unwritten.clear();
        }
        Ok(len)
    }

    /// Makes what was flushed durable, and its name too. It stands for the offsets up to `end`.
    pub(crate) fn seal(&mut self, end: Offset) -> Result<()> {
        self.span.extent.end = end;
        let _held = self.dir().hold()?;
        self.dir().data_dir().sync_file(&self.file, &self.path)?;
        self.dir().sync()?;
        self.span.segment.set_name_durable();
        self.span.seal();
        Ok(())
    }

    /// Hands the sealed segment over to its log.
    pub(crate) fn take(mut self) -> Span {
        self.is_taken = true;
        self.span.clone()
    }

    fn dir(&self) -> &LogDir {
        self.span.segment.file.dir()
    }
}

impl Drop for CleanedSegment {
    fn drop(&mut self) {
        if !self.is_taken
            && let Ok(_held) = self.dir().hold()
        {
            // What stays behind is overwritten by the next round, or removed by recovery.
            let _ = self.dir().data_dir().disk().remove_file(&self.path);
        }
    }
}
