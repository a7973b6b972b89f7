//! Reading a log's checkpoint with no lock and no repair, for tools that check its files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::state::State;
use super::synced_point;
use crate::Offset;
use crate::disk::Disk;
use crate::error::Result;
use crate::segment::{FileKind, StoredSegment, cleaned_name};

/// What recovery would expect to find in a log's directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogSummary {
    /// The segments as of the last checkpoint, oldest first. Never empty.
    pub segments: Vec<SegmentSummary>,
    /// Records from this offset on were never acknowledged as durable.
    pub synced: Offset,
}

/// A segment as it was at a checkpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentSummary {
    /// Its `.log` file.
    pub path: PathBuf,
    /// Where a compacted segment is instead, if a crash came before it was renamed to `path`.
    pub cleaned_path: Option<PathBuf>,
    /// From its base offset to that of the next segment.
    pub offsets: Range<Offset>,
    /// How much of the file had been synced.
    pub size_bytes: u64,
    /// The digest of the batches' base offsets. Only a compacted segment, which may have gaps in
    /// its offsets, has one.
    pub offsets_digest: Option<u64>,
    /// Its offset, time and transaction indexes.
    pub indexes: [IndexSummary; 3],
}

/// What an index file must begin with. Recovery rebuilds one that does not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IndexSummary {
    /// The file, which need not exist if `size_bytes` is 0.
    pub path: PathBuf,
    /// How many bytes `checksum` covers.
    pub size_bytes: u32,
    /// Their CRC-32C.
    pub checksum: u32,
}

impl LogSummary {
    /// The file that every log's directory has, and that [`Self::read`] fails without.
    pub const STATE_FILE: &str = State::FILE;

    /// Reads the summary of the log in `directory` as recovery does, but changes nothing. Blocks.
    pub fn read(disk: &Disk, directory: &Path) -> Result<Self> {
        let state = State::read_on(disk, directory)?;
        let last = state.segments.last().expect("a consistent state has a segment");
        let synced = last.extent.end.max(synced_point::read_on(disk, directory)?);
        let segments = state.segments.iter().map(|it| SegmentSummary::new(directory, it));
        Ok(Self { segments: segments.collect(), synced })
    }
}

impl SegmentSummary {
    fn new(directory: &Path, StoredSegment { extent, indexes, .. }: &StoredSegment) -> Self {
        let kinds = [FileKind::OffsetIndex, FileKind::TimeIndex, FileKind::AbortIndex];
        let cleaned_name = extent.rewrite.map(|it| cleaned_name(extent.base, it.revision));
        Self {
            path: directory.join(FileKind::Batches.name(extent.base)),
            cleaned_path: cleaned_name.map(|name| directory.join(name)),
            offsets: extent.base..extent.end,
            size_bytes: extent.size,
            offsets_digest: extent.rewrite.map(|rewrite| rewrite.offsets_digest),
            indexes: std::array::from_fn(|at| IndexSummary {
                path: directory.join(kinds[at].name(extent.base)),
                size_bytes: indexes[at].len,
                checksum: indexes[at].checksum,
            }),
        }
    }
}
