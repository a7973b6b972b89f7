//! Checked bytes of a segment, which a server can send with zero copy (`sendfile`).

use std::ops::Range;
use std::os::fd::BorrowedFd;

use ottla_record::BatchHeader;

use crate::Offset;
use crate::disk::Blocking;
use crate::error::{Cause, Context, Error, Result};
use crate::segment::Cursor;

/// Bytes of a segment, never none, that begin with a whole batch.
///
/// It owns its open file, so it outlives the deletion of its segment or its log.
#[derive(Clone, Debug)]
pub struct Region {
    /// At the first batch. It has all that it takes to check the region again.
    pub(super) start: Box<Cursor>,
    pub(super) len: usize,
    pub(super) first_batch_len: usize,
    pub(super) segment_end: Offset,
    pub(super) bound: Offset,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl Region {
    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The length of the batch that it begins with.
    pub fn first_batch_len(&self) -> usize {
        self.first_batch_len
    }

    /// Where it begins in its file.
    pub fn position(&self) -> u64 {
        self.start.position()
    }

    /// The file, for `sendfile`. A truncation can make it end early. `None` on a simulated disk,
    /// and while some of the region has yet to be [written](crate::WriteMode::Behind) to the file.
    ///
    /// Call [`Self::check_if_evicted`] before each `sendfile`.
    pub fn as_fd(&self) -> Option<BorrowedFd<'_>> {
        let bytes = self.position()..self.position() + self.len as u64;
        self.start.file().as_fd().filter(|_| self.start.tail().in_file(bytes.clone()) == bytes)
    }

    /// Whether there is more below the bound in a later segment. No new record can then make the
    /// same read longer, so a reader should not wait for one.
    pub fn has_later_segment(&self) -> bool {
        self.bound > self.segment_end
    }

    /// If it begins with batches that hold no record, and more follows them below the bound, the
    /// offset to read from instead. Only then does it block, or refuse to.
    ///
    /// A copy of the log needs those batches. A consumer should be spared them: given nothing else,
    /// some take that for the end of the log, or for a batch that is too large to fetch.
    pub fn past_empty_batches(&self, blocking: Blocking) -> Result<Option<Offset>> {
        if self.first_batch_len > BatchHeader::LEN {
            return Ok(None);
        }
        if blocking == Blocking::Refused {
            return Err(Cause::WouldBlock.into());
        }
        let mut cursor = Cursor::clone(&self.start);
        while cursor.offset() < self.bound {
            match cursor.header()? {
                Some(header) if header.size() == BatchHeader::LEN => {
                    cursor.verified_header()?;
                    cursor.skip(&header);
                }
                Some(header) => {
                    return Ok((header.base_offset() < self.bound).then(|| cursor.offset()));
                }
                None => return Ok(self.has_later_segment().then_some(self.segment_end)),
            }
        }
        Ok(None)
    }

    /// Checks the region again, which blocks, if its bytes from `offset` on have left the page
    /// cache since it was made. Linux tells that cheaply from 6.5 on; elsewhere this does nothing.
    ///
    /// # Errors
    /// `Damaged` if the disk gives back other bytes, and `Deleted` if a truncation has cut them
    /// off.
    pub fn check_if_evicted(&self, offset: usize) -> Result<()> {
        self.check_if_any_evicted(offset.min(self.len)..self.len)
    }

    /// Fills `buffer` from `offset` bytes into the region. If they have left the cache, it blocks
    /// and checks them as [`Self::check_if_evicted`] does.
    ///
    /// # Errors
    /// `InvalidInput` if that goes past the end of the region, and `Io` or `Deleted` if a
    /// truncation has cut the bytes off.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> Result<()> {
        let (file, path) = (self.start.file(), self.start.path());
        if offset.saturating_add(buffer.len()) > self.len {
            return Err(Error::invalid(path, "the read goes past the end of the region"));
        }
        self.check_if_any_evicted(offset..offset + buffer.len())?;
        let position = self.position() + offset as u64;
        match self.start.tail().read(buffer, position) {
            [] => Ok(()),
            in_file => file.read_exact_at(in_file, position).context("read", path),
        }
    }

    fn check_if_any_evicted(&self, part: Range<usize>) -> Result<()> {
        let position = |offset: usize| self.position() + offset as u64;
        let in_file = self.start.tail().in_file(position(part.start)..position(part.end));
        if in_file.is_empty() || !self.start.file().is_evicted(in_file) {
            return Ok(());
        }
        let mut cursor = Cursor::clone(&self.start);
        while cursor.position() < position(self.len)
            && let Some(header) = cursor.verified_header()?
        {
            cursor.skip(&header);
        }
        Ok(())
    }
}
