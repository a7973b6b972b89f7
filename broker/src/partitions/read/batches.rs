//! Batches that wait in a reply, and the bound on the files that they keep open.
//!
//! A region holds its file after the directory's cache has let go of it. Without a bound, one fetch
//! of thousands of partitions would take every descriptor, and the node could not write its
//! metadata.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ottla_network::FileRegion;
use ottla_storage::{Error, Folder, Region};

/// A copy is cut to this size, unless its first batch is larger.
const MAX_COPY_BYTES: usize = 1 << 20;
/// Replies may hold one file for every so many that the directory's cache does.
const CACHED_FILES_PER_REPLY_FILE: usize = 8;

/// Counts the regions of one directory that replies hold. Clones share the count.
#[derive(Clone)]
pub(in crate::partitions) struct ReplyFiles {
    /// Each such region has a clone of the inner `Arc`.
    #[expect(clippy::redundant_allocation, reason = "only the inner count is of regions")]
    holders: Arc<Arc<()>>,
    max: usize,
}

/// A region of a segment, in the form that the network sends.
pub(crate) struct Batches {
    source: Source,
    has_later_segment: bool,
}

enum Source {
    File { region: Region, _counted: Arc<()> },
    Copy(Vec<u8>),
}

impl ReplyFiles {
    pub(in crate::partitions) fn new(data_dir: &Folder) -> Self {
        let max = data_dir.max_open_files() / CACHED_FILES_PER_REPLY_FILE;
        Self { holders: Arc::default(), max }
    }

    /// Keeps the region if the bound allows, and otherwise copies it, so that its file can be
    /// closed.
    pub(in crate::partitions) fn hold(&self, region: Region) -> Result<Batches, Error> {
        let has_later_segment = region.has_later_segment();
        let counted = Arc::clone(&*self.holders);
        let source = if Arc::strong_count(&counted) <= 1 + self.max {
            Source::File { region, _counted: counted }
        } else {
            drop(counted);
            let mut copy = vec![0; region.len().min(MAX_COPY_BYTES).max(region.first_batch_len())];
            region.read_exact_at(&mut copy, 0)?;
            Source::Copy(copy)
        };
        Ok(Batches { source, has_later_segment })
    }
}

impl Batches {
    pub(crate) fn len(&self) -> usize {
        match &self.source {
            Source::File { region, .. } => region.len(),
            Source::Copy(copy) => copy.len(),
        }
    }

    /// How much of it is in memory.
    pub(crate) fn copied_bytes(&self) -> usize {
        if let Source::Copy(copy) = &self.source { copy.len() } else { 0 }
    }

    /// See [`Region::has_later_segment`].
    pub(crate) fn has_later_segment(&self) -> bool {
        self.has_later_segment
    }

    /// May block.
    pub(crate) fn into_bytes(self) -> Result<Vec<u8>, Error> {
        match self.source {
            Source::File { region, .. } => {
                let mut bytes = vec![0; region.len()];
                region.read_exact_at(&mut bytes, 0).map(|()| bytes)
            }
            Source::Copy(copy) => Ok(copy),
        }
    }
}

impl FileRegion for Batches {
    fn size(&self) -> usize {
        self.len()
    }

    fn heap_bytes(&self) -> usize {
        self.copied_bytes()
    }

    fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        let Source::File { region, .. } = &self.source else { return None };
        Some((region.as_fd()?, region.position()))
    }

    fn in_memory(&self, offset: usize) -> Option<&[u8]> {
        let Source::Copy(copy) = &self.source else { return None };
        Some(&copy[offset..])
    }

    fn before_send(&self, offset: usize) -> io::Result<()> {
        let Source::File { region, .. } = &self.source else { return Ok(()) };
        region.check_if_evicted(offset).map_err(io::Error::other)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        match &self.source {
            Source::File { region, .. } => {
                region.read_exact_at(buffer, offset).map_err(io::Error::other)
            }
            Source::Copy(copy) => {
                buffer.copy_from_slice(&copy[offset..offset + buffer.len()]);
                Ok(())
            }
        }
    }
}
